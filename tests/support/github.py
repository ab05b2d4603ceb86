"""A stand-in for GitHub. Real git holds the repositories, and so gives every id."""

import base64
import json
import re
import subprocess
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

from support.files import sha256
from support.hubs import Hubs

TOKEN = "ghp_aB3dE5gH7jK9mN1pQ3sT5"


class Link(str):
    pass


class Submodule(str):
    pass


class InLfs(bytes):
    @property
    def pointer(self):
        head = "version https://git-lfs.github.com/spec/v1"
        return f"{head}\noid sha256:{sha256(self)}\nsize {len(self)}\n".encode()


@dataclass(eq=False)
class GitRepo:
    folder: Path
    private: bool = False
    default_branch: str = "main"
    lfs: dict = field(default_factory=dict)  # by pointer
    releases: dict = field(default_factory=dict)  # each tag's files; the last is the latest

    def __post_init__(self):
        self.blob, self.tree = cache(self._blob), cache(self._tree)
        if not self.folder.exists():
            subprocess.run(["git", "init", "-q", "--bare", self.folder], check=True)

    def git(self, *words, given=None):
        done = subprocess.run(["git", "-C", self.folder, *words], input=given, capture_output=True)
        return None if done.returncode else done.stdout

    def commit(self, files, ref="heads/main"):
        lines = [f"commit refs/{ref}\ncommitter A <a@example.org> 0 +0000\ndata 0\n".encode()]
        for path, data in files.items():
            if isinstance(data, Submodule):
                lines.append(f"M 160000 {data} {path}\n".encode())
                continue
            mode = 120000 if isinstance(data, Link) else 100644
            if isinstance(data, InLfs):
                self.lfs[data.pointer], data = data, data.pointer
            data = data.encode() if isinstance(data, str) else data
            lines.append(f"M {mode} inline {path}\ndata {len(data)}\n".encode() + data + b"\n")
        assert self.git("fast-import", "--quiet", "--force", given=b"".join(lines)) is not None
        return self.git("rev-parse", f"refs/{ref}").decode().strip()

    def _blob(self, name):
        return self.git("cat-file", "blob", name)

    def _tree(self, tree_id, is_recursive):
        listed = self.git("ls-tree", "-lz", *["-rt"] * is_recursive, tree_id)
        items = []
        for line in listed.decode().split("\0")[:-1]:
            about, path = line.split("\t", 1)
            mode, kind, own_id, size = about.split()
            items.append({"path": path, "mode": mode, "type": kind, "sha": own_id})
            items[-1] |= {"size": int(size)} if kind == "blob" else {}
        return items


class GitHub(Hubs):
    """Fill `repos`. Mirrors that put GitHub's URL after their own name are answered too."""

    def __init__(self, **faults):
        self.repos, self.renamed, self.assets = {}, {}, []
        self.most_entries, self.requests_left, self.states_digests = 100_000, 60, True
        self.tokens_sent_to = set()
        super().__init__(**faults)

    def api_routes(self):
        return [seen.path for seen in self.asked("api.github.com")]

    def _hugging_face(self, handler, host):
        """Every host that is no other hub's comes here."""
        login = handler.headers["Authorization"]
        self.tokens_sent_to.update([host] * bool(login))
        handler.is_known = login == f"Bearer {TOKEN}"
        if host == "api.github.com":
            return self._api(handler, login)
        url = re.sub(r"^files\.m\.daocloud\.io/", "", host + unquote(handler.route))
        if login and not handler.is_known:
            return handler.reply(404)
        if found := re.fullmatch(r"github\.com/(.+?)/releases/download/(.+)/([^/]+)", url):
            repo = self.repos[found[1]]
            data = repo.releases[found[2]][found[3]]
            return handler.reply(404) if repo.private else self._redirect(handler, data)
        found = re.fullmatch(
            r"(raw|media|github)\.[\w.]+(?:/media)?/([^/]+/[^/]+)(?:/raw)?/(\w{40})/(.+)", url
        )
        repo = found and self._readable(handler, found[2])
        data = repo.blob(f"{found[3]}:{found[4]}") if repo else None
        if data is not None and found[1] != "raw":
            data = repo.lfs.get(data)
        return handler.reply(404) if data is None else self._send(handler, data)

    def _readable(self, handler, name):
        repo = self.repos.get(name.lower())
        return repo if repo and (handler.is_known or not repo.private) else None

    def _api(self, handler, login):
        if login and not handler.is_known:
            return _error(handler, 401, "Bad credentials")
        if not login and not self.requests_left:
            limit = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 2430}
            return _error(handler, 403, "API rate limit exceeded for 203.0.113.7.", limit)
        self.requests_left -= not login
        name, route = re.fullmatch(r"/repos/([^/]+/[^/]+)/?(.*)", unquote(handler.route)).groups()
        if name in self.renamed:
            moved = handler.path.replace(name, self.renamed[name])
            return _error(handler, 301, "Moved Permanently", {"Location": moved})
        if not (repo := self._readable(handler, name)):
            return _error(handler, 404, "Not Found")
        if not route:
            about = {"full_name": name.lower(), "private": repo.private, "description": None}
            more = {"default_branch": repo.default_branch, "license": {"spdx_id": "MIT"}}
            return _json(handler, about | more)
        kind, _, rest = route.removeprefix("git/").partition("/")
        return getattr(self, f"_{kind}")(handler, repo, name, rest)

    def _commits(self, handler, repo, _name, _rest):
        if found := repo.git("log", "-1", "--format=%H %T", handler.query["sha"], "--"):
            commit, tree = found.decode().split()
            return _json(handler, [{"sha": commit, "commit": {"tree": {"sha": tree}}}])
        if not repo.git("for-each-ref"):
            return _error(handler, 409, "Git Repository is empty.")
        return _error(handler, 404, "Not Found")

    def _trees(self, handler, repo, _name, tree_id):
        items = repo.tree(tree_id, "recursive" in handler.query)
        is_cut = len(items) > self.most_entries
        reply = {"sha": tree_id, "tree": items[: self.most_entries], "truncated": is_cut}
        return _json(handler, reply)

    def _blobs(self, handler, repo, _name, blob_id):
        content = base64.encodebytes(repo.blob(blob_id)).decode()
        return _json(handler, {"sha": blob_id, "content": content, "encoding": "base64"})

    def _releases(self, handler, repo, name, rest):
        tags = list(repo.releases)
        if found := re.fullmatch(r"assets/(\d+)", rest):
            if handler.headers["Accept"] != "application/octet-stream":
                return _json(handler, {"id": int(found[1])})
            return self._redirect(handler, self.assets[int(found[1])])
        if found := re.fullmatch(r"(\d+)/assets", rest):
            tag = tags[int(found[1])]
            items = [self._asset(name, tag, *file) for file in repo.releases[tag].items()]
            size, page = min(int(handler.query["per_page"]), 100), int(handler.query["page"])
            link = f'<https://api.github.com{handler.route}?page={page + 1}>; rel="next"'
            more = {"Link": link} if page * size < len(items) else {}
            return _json(handler, items[(page - 1) * size : page * size], headers=more)
        tag = tags[-1] if tags and rest == "latest" else rest.removeprefix("tags/")
        if tag not in tags:
            return _error(handler, 404, "Not Found")
        return _json(handler, {"id": tags.index(tag), "tag_name": tag, "name": None})

    def _asset(self, repo_name, tag, name, data):
        self.assets += [data] * (data not in self.assets)
        number, path = self.assets.index(data), quote(f"{tag}/{name}")
        return {
            "id": number,
            "url": f"https://api.github.com/repos/{repo_name}/releases/assets/{number}",
            "browser_download_url": f"https://github.com/{repo_name}/releases/download/{path}",
            "name": name,
            "state": "uploaded",
            "size": len(data),
            "digest": f"sha256:{sha256(data)}" if self.states_digests else None,
        }


def _json(handler, value, status=200, headers=()):
    kind = {"Content-Type": "application/json; charset=utf-8"}
    return handler.reply(status, json.dumps(value).encode(), kind | dict(headers))


def _error(handler, status, message, headers=()):
    return _json(handler, {"message": message, "status": str(status)}, status, headers)
