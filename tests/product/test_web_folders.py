"""A folder on a web server, with `max_size` and with an offline server."""

import functools
import http.server
import os
import threading
from pathlib import Path

import pytest

from support.files import contents, noise, sha256, write

pytestmark = pytest.mark.slow
OLD, NEW = noise(500_000), noise(500_000, 1)
ROOM_FOR_ONE_COPY = {"DSFETCH_MAX_SIZE": "800k"}
NO_ROOM = {"DSFETCH_MAX_SIZE": "20k"}


def upload(data):
    date = 1_600_000_000 + (data == NEW)
    os.utime(write(Path("site/d/x.bin"), data), (date, date))


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    upload(OLD)
    handler = functools.partial(Quiet, directory=os.path.abspath("site"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/d/"
        server.shutdown()


@pytest.fixture
def download(cache):
    return cache / "blobs" / sha256(OLD)[:2] / sha256(OLD)


@pytest.mark.parametrize("command", [["get"], ["add", "mine"]], ids=["address", "project"])
@pytest.mark.parametrize("has_sums", [False, True])
def test_a_file_goes_only_while_its_host_has_it(cli, url, download, command, has_sums):
    if has_sums:
        write(Path("site/d/SHA256SUMS"), f"{sha256(OLD)}  x.bin\n".encode())
    cli(*command, url)
    cli("get", "mine" if command[1:] else url)

    upload(NEW)
    cli("gc", env=NO_ROOM)
    assert download.exists()

    upload(OLD)
    cli("gc", env=NO_ROOM)
    assert not download.exists()


def test_update_sees_a_change_after_the_download_was_dropped(cli, url, download):
    cli("get", url, env=ROOM_FOR_ONE_COPY)
    assert not download.exists()
    upload(NEW)

    assert contents(cli.path("get", url, "--update")) == {"x.bin": NEW}


@pytest.mark.parametrize("step", ["--update", "rm"])
def test_a_first_download_still_pins_a_file_after_it_was_dropped(cli, url, step):
    folder = cli.path("get", url, env=ROOM_FOR_ONE_COPY)
    (folder / "x.bin").unlink()
    upload(NEW)

    refused = cli("get", url, exit=4)

    assert sha256(OLD) in refused.err and step in refused.err and not contents(folder)
    cli(*(["rm", url] if step == "rm" else ["get", url, step]))
    assert contents(cli.path("get", url)) == {"x.bin": NEW}


def test_an_offline_server_gets_the_folder_that_a_student_asked_for(cli, serve, url):
    lab = ("--cache", "lab")
    server = serve("--offline", "--allow-host", url.split("/")[2], *lab)
    student = ("get", url, "--mirror", server.url, "--no-fallback", "--retries", "0")
    cli(*student, exit=3)
    Path("want.txt").write_text(cli("wanted", *lab).out)

    cli("bundle", "--for", "want.txt", "--out", "in.tar", "--cache", "outside")
    cli("import", "in.tar", *lab)

    assert not cli("wanted", *lab).out
    restarted = serve("--offline", *lab)
    assert contents(cli.path(*student[:3], restarted.url, *student[4:])) == {"x.bin": OLD}


def test_a_chinese_folder_keeps_its_name_and_needs_no_slash_through_a_server(cli, serve, url):
    write(Path("site/d/猫 图/x.bin"), OLD)
    cli("bundle", folder := f"{url}猫%20图", "--out", "in.tar", "--cache", "outside")
    cli("import", "in.tar", "--cache", "lab")
    server = serve("--offline", "--allow-host", url.split("/")[2], "--cache", "lab")

    got = cli.path("get", folder, "--mirror", server.url, "--no-fallback", "--retries", "0")

    assert contents(got) == {"x.bin": OLD} and not cli("wanted").out
    assert "-d-猫-图-" in cli.json("du")["datasets"][0]["name"]
