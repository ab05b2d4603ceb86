"""A lab's administrator, who publishes datasets in each of the ways that a lab may."""

import functools
import os
import shutil
import time
from http.server import SimpleHTTPRequestHandler

import requests

from support.files import write_all
from support.mirror import Server

KINDS = ["folder", "http", "folder with only an index", "http with only an index", "serve"]


class Static(Server):
    """A folder behind a plain web server."""

    def __init__(self, folder):
        self.paths = paths = []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                paths.append(self.path)

            def log_error(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/"


class Lab:
    def __init__(self, kind, folder, cli, serve, closing):
        self.kind, self.project, self.site = kind, folder / "project", folder / "site"
        self._cli, self._syncs = cli, 0
        self._place = {
            "cwd": self.project,
            "env": {"DSFETCH_HOME": folder / "cache", "HOME": folder, "XDG_CONFIG_HOME": folder},
        }
        write_all(self.project, {"dsfetch.toml": b"format = 1\n"})
        self.site.mkdir()
        self.url = str(self.site)
        if kind == "serve":
            self.server = serve(**self._place)
        elif kind.startswith("http"):
            self.server = closing(Static(self.site))
        if not kind.startswith("folder"):
            self.url = self.server.url

    def admin(self, *arguments):
        return self._cli(*arguments, **self._place)

    def publish(self, name, files, *flags):
        shutil.rmtree(self.project / "new", ignore_errors=True)
        write_all(self.project / "new", files)
        self.change(lambda: self.admin("add", name, "new", "--replace", "--force", *flags))

    def withdraw_all_but(self, name):
        def start_again():
            (self.project / "dsfetch.toml").write_text("format = 1\n")
            self.admin("add", name, "new")

        self.change(start_again, "--prune")

    def edit(self, old, new):
        path = self.project / "dsfetch.toml"
        assert old in path.read_text()
        self.change(lambda: path.write_text(path.read_text().replace(old, new)))

    def change(self, step, *flags):
        if self.kind == "serve":
            before, deadline = self._names(), time.monotonic() + 30
            step()
            while self._names() in (before, b'{"dsfetch_names":1,"datasets":{}}'):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            return
        step()
        self.admin("mirror", "sync", self.site, "--force", *flags)
        if "only an index" in self.kind:
            (self.site / "by-hash/names.json").unlink()
            shutil.rmtree(self.site / "by-hash/entries")
            self._syncs += 1  # as if each were a minute after the last
            os.utime(self.site / "index.json", (10**9 + 60 * self._syncs,) * 2)

    def stop(self):
        if self.kind == "serve":
            self.server.kill()
            self.server.wait()
        elif self.kind.startswith("http"):
            self.server.close()
        else:
            self.site.rename(self.site.with_name("unmounted"))

    def _names(self):
        return requests.get(self.url + "by-hash/names.json").content
