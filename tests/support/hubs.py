"""Stand-ins for the hubs, with their quirks and errors. One server answers for all their hosts."""

import base64
import hashlib
import json
import re
import time
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qs, parse_qsl, quote, unquote, urlsplit

from support.files import sha256, zip_bytes
from support.mirror import Mirror

TOKEN = "hf_aB3dE5gH7jK9mN1pQ3sT5"
EXPIRED = "hf_zY8xW6vU4tS2rQ0pO8nM6"
LARGE = 100_000  # bytes, from which the Hub keeps a file in LFS
PROVIDER = {"status": "live", "providerId": "lab/model", "task": "conversational"}
LAST_COMMIT = {"id": "c" * 40, "title": "Add data", "date": "2026-01-02T03:04:05.000Z"}


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def md5(data):
    return hashlib.md5(data).hexdigest()


@dataclass
class Repo:
    files: dict
    gated: bool = False
    private: bool = False
    masked: bool = False  # its listing hides the hashes of large files
    unhashed: bool = False  # the service states no hash
    older: list = field(default_factory=list)  # earlier versions of it

    @cached_property
    def commit(self):
        return git_id(repr(sorted((n, sha256(d)) for n, d in self.files.items())).encode())

    @cached_property
    def archive(self):
        return zip_bytes(self.files)

    @cached_property
    def paths(self):
        """Files and folders, as a tree lists them."""
        folders = {name[:at] for name in self.files for at, mark in enumerate(name) if mark == "/"}
        return sorted([*self.files, *folders])

    def at(self, revision):
        versions = {repo.commit: repo for repo in (self, *self.older)}
        return {"main": self, "master": self, "refs/pr/1": self, **versions}.get(revision)


class Hubs(Mirror):
    """Fill `hf`, `modelscope`, `kaggle` and `records`. `canned` has replies by URL pattern."""

    def __init__(self, **faults):
        self.hf, self.modelscope, self.kaggle, self.records, self.canned = {}, {}, {}, {}, {}
        self.old_names = {}  # of repositories on Hugging Face, and where they now lead
        self.false_hashes = set()  # the files on Dataverse whose stated hash is not theirs
        self.page_size, self.link_lifetime, self.quota = 1000, 3600, None  # quota: (count, seconds)
        self.limited = self.expired = 0
        self.heads = []  # paths; `requests` has only GET and POST
        self._window, self._used, self._refused_once = 0, 0, set()
        super().__init__(hook=self._answer, **faults)

    def asked(self, host):
        return [seen for seen in self.requests if seen.host == host]

    def listings(self):
        """The paths of the requests for descriptions and trees."""
        return [
            s.path for s in self.requests if s.path.startswith(("/api/models", "/api/datasets"))
        ]

    def _answer(self, handler):
        if handler.command == "HEAD":
            self.heads.append(handler.path)
        host, parts = handler.headers["Host"], urlsplit(handler.path)
        handler.route, handler.query = parts.path, dict(parse_qsl(parts.query))
        for pattern, reply in self.canned.items():
            if re.search(pattern, f"{host}{parts.path}?{parts.query}"):
                reply = reply(handler) if callable(reply) else reply
                if reply:
                    return handler.reply(*reply)
        if parts.path.startswith("/blob/"):
            return self._storage(handler)
        for word in ("modelscope", "kaggle", "zenodo", "figshare", "dataverse", "doi"):
            if word in host:
                return getattr(self, f"_{word}")(handler)
        return self._hugging_face(handler, host)

    def _stored(self, data):
        self.files.setdefault(path := f"blob/{sha256(data)}", data)
        return path

    def _redirect(self, handler, data, status=302, headers=()):
        is_local = handler.headers["Host"].startswith("127.")
        base = f"http://localhost:{self.port}" if is_local else "https://storage.example"
        expiry = time.time() + self.link_lifetime
        link = f"{base}/{self._stored(data)}?Expires={expiry}&Signature=s1gn3d"
        return handler.reply(status, b"", {"Location": link, **dict(headers)})

    def _send(self, handler, data):
        handler.path = "/" + self._stored(data)
        handler.send_file(self.faults)
        return True

    def _storage(self, handler):
        assert not handler.headers["Authorization"], "a token followed a redirect"
        if float(handler.query["Expires"]) < time.time():
            self.expired += 1
            return handler.reply(403)
        data = self.files[handler.route[1:]]
        if handler.command == "HEAD":
            return handler.reply(200, data)
        handler.extra = (
            {"x-goog-hash": f"crc32c=AAAAAA==, md5={_base64_md5(data)}"} if self.kaggle else {}
        )
        return self._send(handler, data)

    def _over_quota(self, handler):
        """After each `count` requests, it refuses all for `seconds`."""
        count, seconds = self.quota
        with self.lock:
            if self._used == count:
                self._window, self._used = time.monotonic() + seconds, 0
            is_over = (now := time.monotonic()) < self._window
            self._used += not is_over
            self.limited += is_over
        left = int(self._window - now) + 1
        return is_over and handler.reply(429, b"", {"RateLimit": f'"resolvers";r=0;t={left}'})

    def _hugging_face(self, handler, host):
        if handler.headers["Authorization"] == f"Bearer {EXPIRED}":
            why = {"X-Error-Message": 'User Access Token "laptop" is expired'}
            return _hub_error(handler, 401, "", why)
        named = re.fullmatch(
            r"(/api/models/|/api/|/)(.+?)(/(?:revision|tree|resolve)/.*|\?.*|)", handler.path
        )
        if named and named[2] in self.old_names:
            location = named[1] + self.old_names[named[2]] + named[3]
            return handler.reply(307, b"", {"Location": location})
        api = re.fullmatch(
            r"/api/(\w+/[^/]+/[^/]+)(?:/(revision|tree)/([^/]+)/?(.*))?", handler.route
        )
        file = re.fullmatch(r"/((?:datasets/)?[^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", handler.route)
        if not (found := api or file):
            return handler.reply(404)
        name, route, revision, path = map(unquote, found.groups(""))
        name, is_known = name.removeprefix("models/"), _has_token(handler)
        latest = self.hf.get(name)
        if latest is None or (latest.private and not is_known):
            return _hub_error(handler, *((404, "RepoNotFound") if is_known else (401, "")))
        if (repo := latest.at(revision or "main")) is None:
            return _hub_error(handler, 404, "RevisionNotFound")
        if route == "tree":
            return self._tree(handler, repo, path)
        if api:
            about = {
                "id": name.removeprefix("datasets/"),
                "sha": repo.commit,
                "private": repo.private,
            }
            siblings = [{"rfilename": path} for path in list(repo.files)[:1000]]
            tags = {"tags": ["license:mit"], "gated": repo.gated and "manual"}
            info = about | tags | {"siblings": siblings}
            if fields := parse_qs(urlsplit(handler.path).query).get("expand"):
                more = {"inferenceProviderMapping": {"lab": PROVIDER}, "downloadsAllTime": 7}
                info = {key: (info | more)[key] for key in ("id", *fields)}
            return _json(handler, info)
        if self.quota and self._over_quota(handler):
            return True
        if repo.gated and not is_known:
            return _hub_error(handler, 401, "GatedRepo")
        headers = {"X-Repo-Commit": repo.commit}
        if (data := repo.files.get(path)) is None:
            return _hub_error(handler, 404, "EntryNotFound", headers)
        if len(data) >= LARGE:
            linked = {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
            return self._redirect(handler, data, 302, headers | linked)
        if handler.command == "HEAD":
            return handler.reply(200, data, headers | {"ETag": f'"{git_id(data)}"'})
        return self._send(handler, data)

    def _tree(self, handler, repo, folder):
        is_recursive = handler.query.get("recursive", "").lower() == "true"
        start = f"{folder}/".removeprefix("/")
        paths = [
            p
            for p in repo.paths
            if p.startswith(start) and (is_recursive or "/" not in p[len(start) :])
        ]
        if not paths:
            return _hub_error(handler, 404, "EntryNotFound")
        at, items = int(handler.query.get("cursor", 0)), []
        for path in paths[at : at + self.page_size]:
            data = repo.files.get(path)
            kind = "directory" if data is None else "file"
            items.append(
                {"type": kind, "path": path, "size": len(data or b""), "oid": git_id(data or b"")}
            )
            if handler.query.get("expand", "").lower() == "true":
                items[-1]["lastCommit"] = LAST_COMMIT
            if len(data or b"") >= LARGE:
                oid = "*" * 64 if repo.masked else sha256(data)
                items[-1] |= {
                    "oid": git_id(oid.encode()),
                    "lfs": {"oid": oid, "size": len(data), "pointerSize": 131},
                }
        # Also from a mirror, this names the origin.
        host = handler.headers["Host"]
        origin = f"http://{host}" if host.startswith("127.") else "https://huggingface.co"
        link = f"<{origin}{handler.route}?recursive={is_recursive}&cursor={at + self.page_size}>"
        more = {"Link": f'{link}; rel="next"'} if at + self.page_size < len(paths) else {}
        return _json(handler, items, headers=more)

    def _modelscope(self, handler):
        found = re.fullmatch(r"/api/v1/(\w+/[^/]+/[^/]+)/repo(?:/(files|tree))?", handler.route)
        latest, query = (
            found and self.modelscope.get(found[1].removeprefix("models/")),
            handler.query,
        )
        has_cookie = f"m_session_id={TOKEN}" in handler.headers.get("Cookie", "")
        if not latest or (latest.private and not has_cookie) or handler.command == "HEAD":
            return _json(handler, {"Code": 10010205001, "Success": False}, 404)
        repo = latest.at(query.get("Revision") or "master")
        if not found[2]:
            data = repo.files[query["FilePath"]]
            return (
                self._redirect(handler, data) if len(data) >= LARGE else self._send(handler, data)
            )
        if repo is None:
            return _json(handler, {"Code": 200, "Data": {"Files": None}, "Success": True})
        start = f"{query.get('Root', '')}/".lstrip("/")
        paths = [
            p
            for p in repo.paths
            if p.startswith(start)
            and (query.get("Recursive") == "True" or "/" not in p[len(start) :])
        ]
        if found[2] == "tree":
            page, size = int(query.get("PageNumber", 1)), int(query.get("PageSize", 100))
            if page == 2 and found[1] not in self._refused_once:
                self._refused_once.add(found[1])
                return _json(handler, {"Code": 403}, 403)
            paths = paths[(page - 1) * size : page * size]
        items = [
            {
                "Path": path,
                "Name": path.rpartition("/")[2],
                "Type": "blob" if path in repo.files else "tree",
                "Size": len(repo.files.get(path, b"")),
                "Sha256": ""
                if repo.unhashed or path not in repo.files
                else sha256(repo.files[path]),
                "Revision": repo.commit,
            }
            for path in paths[:3000]
        ]
        return _json(handler, {"Code": 200, "Data": {"Files": items}, "Success": True})

    def _kaggle(self, handler):
        if handler.command == "POST":  # as kagglehub asks
            asked = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
            name, version = (
                f"{asked['ownerSlug']}/{asked['datasetSlug']}",
                asked.get("datasetVersionNumber"),
            )
            action = "view" if handler.route.endswith("GetDataset") else "download"
        else:
            found = re.fullmatch(
                r"(?:/api/v1)?/datasets/(?:(view|download)/)?([^/]+/[^/]+).*", handler.route
            )
            action, name, version = found[1], found[2], handler.query.get("datasetVersionNumber")
        latest = self.kaggle.get(name)
        if latest is None or (latest.private and not _has_token(handler)):
            return _json(handler, {"code": 403, "message": "Permission denied"}, 403)
        versions = [*latest.older, latest]
        if action == "download":
            return self._redirect(handler, versions[int(version or 0) - 1].archive)
        if action == "view":
            return _json(handler, {"currentVersionNumber": len(versions), "title": "Cars"})
        archive = {"name": "archive.zip", "md5": _base64_md5(latest.archive), "contentSize": "1 KB"}
        return _json(handler, {"name": "Cars", "version": len(versions), "distribution": [archive]})

    def _zenodo(self, handler):
        found = re.fullmatch(
            r"(?:/api)?/records/(\d+)(?:/files/(.+?)(?:/content)?)?", handler.route
        )
        if not found or (repo := self.records.get(found[1])) is None:
            return _json(handler, {"status": 404}, 404)
        if found[2]:
            return self._send(handler, repo.files[unquote(found[2])])
        base = f"https://zenodo.org/api/records/{found[1]}/files"
        files = [
            {
                "key": name,
                "size": len(data),
                "checksum": f"md5:{md5(data)}",
                "links": {"self": f"{base}/{quote(name)}/content"},
            }
            for name, data in repo.files.items()
        ]
        about = {"title": "A record", "access_right": "restricted" if repo.gated else "open"}
        record = {"id": int(found[1]), "metadata": about, "files": [] if repo.gated else files}
        return _json(handler, record, headers={"Retry-After": "60"})

    def _figshare(self, handler):
        if handler.route.startswith("/ndownloader"):
            return handler.reply(202, b"", {"x-amzn-waf-action": "challenge"})
        number = (re.findall(r"\d{5,}", handler.path) or [""])[0]
        if (repo := self.records.get(number[:5])) is None:
            return _json(handler, {"code": "EntityNotFound"}, 404)
        versions = [*repo.older, repo]
        if handler.route.startswith("/files/"):
            files = versions[int(number[5]) - 1].files
            return self._redirect(handler, list(files.values())[int(number[6:])])
        version = int([*re.findall(r"/versions/(\d)", handler.route), len(versions)][0])
        if "doi" in handler.query:
            return _json(handler, [{"id": int(number)}])
        files = [
            {
                "id": int(f"{number}{version}{at:03}"),
                "name": name,
                "size": len(data),
                "computed_md5": "" if repo.unhashed else md5(data),
                "download_url": f"https://ndownloader.figshare.com/files/{number}{version}{at:03}",
            }
            for at, (name, data) in enumerate(versions[version - 1].files.items())
        ]
        if handler.route.endswith("/files"):
            return _json(handler, files)
        size = sum(file["size"] for file in files)
        about = {"id": int(number), "version": version, "size": size}
        return _json(handler, about | {"files": files[:10]})

    def _dataverse(self, handler):
        """A table's original is a .csv. Its files have a SHA-512."""
        repo = self.records.get("dataverse")
        if found := re.fullmatch(r"/api/access/datafile/(\d+)", handler.route):
            name, data = list(repo.files.items())[int(found[1])]
            is_converted = name.endswith(".csv") and handler.query.get("format") != "original"
            return self._redirect(handler, data.replace(b",", b"\t") if is_converted else data, 303)
        if not handler.route.startswith(("/api/datasets/", "/api/files/")):
            return handler.reply(200, b"<html>A dataset</html>")
        items = []
        for at, (path, data) in enumerate(repo.files.items()):
            folder, _, name = path.rpartition("/")
            hashed = b"" if path in self.false_hashes else data
            checksum = {"type": "SHA-512", "value": hashlib.sha512(hashed).hexdigest()}
            file = {"id": at, "filename": name, "filesize": len(data), "checksum": checksum}
            file["persistentId"] = f"doi:10.7910/DVN/X/FILE{at}"
            if name.endswith(".csv"):
                original = {"originalFileFormat": "text/csv", "originalFileSize": len(data)}
                file, name = file | original | {"filesize": 1}, name.replace(".csv", ".tab")
            closed = name.startswith("secret")
            items.append(
                {"label": name, "directoryLabel": folder, "restricted": closed, "dataFile": file}
            )
        _, is_of_a_file, number = handler.query.get("persistentId", "").partition("/FILE")
        if is_of_a_file:
            if not handler.route.startswith("/api/files/") or int(number) >= len(items):
                return _json(handler, {"status": "ERROR", "message": "Not found."}, 404)
            return _json(handler, {"data": items[int(number)]})
        if "/versions/" in handler.route:
            at = int(handler.query["offset"])
            return _json(handler, {"data": items[at : at + 2], "totalCount": len(items)})
        latest = {"versionNumber": 2, "versionMinorNumber": 0, "files": items}
        return _json(handler, {"data": {"id": 7, "latestVersion": latest}})

    def _doi(self, handler):
        doi = unquote(handler.route).removeprefix("/api/handles").removeprefix("/")
        number = (re.findall(r"\d{5}", doi) or [""])[0]
        pages = {
            "10.5281": f"https://zenodo.org/records/{number}",
            "10.6084": f"https://figshare.com/articles/dataset/A_title/{number}/1",
            "10.7910": f"https://dataverse.example/citation?persistentId=doi:{doi}",
            "10.57745": f"https://dataverse.example/file.xhtml?persistentId=doi:{doi}",
            "10.1000": "https://journal.example/paper",
        }
        if not (page := pages.get(doi.partition("/")[0])):
            return _json(handler, {"responseCode": 100}, 404)
        if not handler.route.startswith("/api/"):
            return handler.reply(302, b"", {"Location": page})
        values = [
            {"type": "HS_ADMIN", "data": {"value": {}}},
            {"type": "URL", "data": {"value": page}},
        ]
        return _json(handler, {"values": values})


def _has_token(handler):
    basic = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    return handler.headers["Authorization"] in (f"Bearer {TOKEN}", f"Basic {basic}")


def _base64_md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def _json(handler, value, status=200, headers=()):
    kind = {"Content-Type": "application/json"}
    return handler.reply(status, json.dumps(value).encode(), kind | dict(headers))


def _hub_error(handler, status, code, headers=()):
    marks = {"X-Error-Code": code} if code else {"X-Error-Message": "Invalid username or password."}
    return _json(handler, {"error": code}, status, marks | dict(headers))
