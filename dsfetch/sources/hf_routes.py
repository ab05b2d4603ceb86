"""The Hub's routes that its own clients need, for `serve` and `run` to answer."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from dsfetch.catalog.lookup.url_normalisation import site_in
from dsfetch.model import FileSpec
from dsfetch.sources import huggingface
from dsfetch.sources.address import Address, Problem

_NAME = r"(\w[\w.-]*(?:/\w[\w.-]*)??)"
_API = re.compile(
    rf"/api/(datasets|models)/{_NAME}(?:/(revision|tree|paths-info)/([^/]+)(?:/(.*))?)?", re.ASCII
)
_ABOUT = re.compile(rf"/api/(datasets|models)/{_NAME}/(refs|auth-check)", re.ASCII)
# What else a script may read of a repository. None of it is about the one who asks.
_READ_ONLY = re.compile(
    rf"/api/(?:datasets|models)/{_NAME}/(?:commits|discussions|parquet|croissant)(?:/.*)?", re.ASCII
)
_FILE = re.compile(rf"/(?!api/|spaces/)(?:(datasets)/)?{_NAME}/resolve/([^/]+)/(.+)", re.ASCII)
_OTHER_API = re.compile(
    rf"/api/(?:resolve-cache/)?(datasets|models)/{_NAME}/(?:paths-info|refs|commits|auth-check"
    r"|parquet|croissant|xet-read-token|[0-9a-f]{40})(?:/.*)?",
    re.ASCII,
)
_ALWAYS_GIVEN = {"recursive", "blobs", "sha", "siblings"}
_ERRORS = {
    "missing": (404, "RepoNotFound"),
    "private": (401, "RepoNotFound"),
    "revision": (404, "RevisionNotFound"),
    "gated": (401, "GatedRepo"),
}


Route = Literal["info", "tree", "file", "paths", "refs", "access"]
_ROUTES: dict[str, Route] = {
    "tree": "tree",
    "paths-info": "paths",
    "refs": "refs",
    "auth-check": "access",
}


class Question(NamedTuple):
    route: Route
    address: Address
    is_recursive: bool = False
    wants_hashes: bool = False  # of the files in a description
    extras: frozenset[str] = frozenset()  # what it wants that a listing lacks, in lower case
    paths: frozenset[str] = frozenset()  # those that it wants described

    @property
    def is_of_the_listing(self) -> bool:
        """Otherwise the Hub itself can say more, and should be asked if it can be."""
        return not self.extras and self.route not in ("refs", "access")


class HubReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def question_in(target: str) -> Question | None:
    """From a request's path and query, as they were sent."""
    path, _, query = target.partition("?")
    if found := _ABOUT.fullmatch(path):
        return Question(_ROUTES[found[3]], huggingface.address_of(found[1], found[2], ""))
    if found := _API.fullmatch(path):
        kind, name, route, revision, inner = found.groups("")
        address = huggingface.address_of(kind, name, revision, unquote(inner))
        fields = parse_qsl(query.lower())
        keys = {
            value if key in ("expand", "expand[]") else key
            for key, value in fields
            if value not in ("false", "0")
        }
        return Question(
            _ROUTES.get(route, "info"),
            address,
            is_recursive="recursive" in keys,
            wants_hashes="blobs" in keys,
            extras=frozenset(keys - _ALWAYS_GIVEN),
        )
    if found := _FILE.fullmatch(path):
        kind, name, revision, inner = found.groups("")
        return Question("file", huggingface.address_of(kind, name, revision, unquote(inner)))
    return None


def paths_in(body: bytes) -> frozenset[str]:
    """Those that a request for paths-info names, in a form or in JSON."""
    try:
        paths = json.loads(body)["paths"]
    except (ValueError, LookupError, TypeError, RecursionError):
        paths = [value for key, value in parse_qsl(body.decode(errors="replace")) if key == "paths"]
    return frozenset(
        str(path).strip("/") for path in (paths if isinstance(paths, list) else [paths])
    )


def is_of_a_repository(url: str) -> bool:
    """Whether it is a URL of the Hub that only reads one repository."""
    path = urlsplit(url).path
    is_plain = not {".", ".."} & set(unquote(path).split("/"))
    is_read = question_in(path) or _READ_ONLY.fullmatch(path)
    return site_in(url) == site_in(huggingface.ORIGIN) and is_plain and bool(is_read)


def repository_in(url: str) -> Address | None:
    """The repository that one of the Hub's URLs is about, with no revision."""
    path = urlsplit(url).path
    if found := _OTHER_API.fullmatch(path):
        return huggingface.address_of(found[1], found[2], "")
    question = question_in(path)
    address = question.address if question else huggingface.parse(url)
    return address and address._replace(revision="", path="")


def description_reply(facts: Mapping[str, Any]) -> HubReply:
    """As the Hub gave it."""
    return _json(facts)


def info_reply(address: Address, files: Iterable[FileSpec], facts: Mapping[str, Any]) -> HubReply:
    """`address` has the commit."""
    name = address.repository.partition("/")[2]
    siblings = [_sibling(_tree_item(file)) for file in files]
    return _json({"id": name, **facts, "sha": address.revision, "siblings": siblings})


def tree_reply(question: Question, commit: str, files: Iterable[FileSpec]) -> HubReply:
    items = _tree(question, commit, files)
    return _json(list(items.values())) if items else no_such_file(commit)


def paths_reply(question: Question, commit: str, files: Iterable[FileSpec]) -> HubReply:
    """A path that does not exist is left out."""
    everything = Question("tree", question.address._replace(path=""), is_recursive=True)
    starts = tuple(question.paths)
    items = _tree(everything, commit, (file for file in files if file.name.startswith(starts)))
    return _json([item for path, item in items.items() if path in question.paths])


def refs_reply(commit: str) -> HubReply:
    """Of all its branches and tags, a listing knows only the one that it was made from."""
    main = {"name": "main", "ref": "refs/heads/main", "targetCommit": commit}
    return _json({"branches": [main], "tags": [], "converts": [], "pullRequests": []})


def access_reply() -> HubReply:
    return HubReply(200, {"Content-Type": "text/plain"}, b"OK")


def _tree(question: Question, commit: str, files: Iterable[FileSpec]) -> dict[str, Any]:
    start = f"{question.address.path}/".removeprefix("/")
    items: dict[str, Any] = {}
    for file in (file for file in files if file.name.startswith(start)):
        *folders, _ = file.name.removeprefix(start).split("/")
        for depth in range(len(folders) if question.is_recursive else min(len(folders), 1)):
            path = start + "/".join(folders[: depth + 1])
            oid = hashlib.sha1(f"{commit} {path}".encode(), usedforsecurity=False).hexdigest()
            items.setdefault(path, {"type": "directory", "oid": oid, "size": 0, "path": path})
        if question.is_recursive or not folders:
            items[file.name] = _tree_item(file)
    return items


def file_headers(file: FileSpec, commit: str) -> dict[str, str]:
    """The ETag names the file in the client's own cache, so it is the one that the Hub gives."""
    return {"x-repo-commit": commit, "etag": f'"{file.hashes.get("git_sha1", file.pin.hex)}"'}


def no_such_file(commit: str) -> HubReply:
    """With a bare 404, `load_dataset` would stop."""
    headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
    return _json({"error": "Entry not found"}, 404, headers)


def unknown_reply(message: str) -> HubReply:
    """For what may well exist. Its clients neither try this again, nor take it for "absent"."""
    return _json({"error": message}, 424, {"X-Error-Message": as_header(message)})


def as_header(message: str) -> str:
    return " ".join(message.encode("ascii", "replace").decode().split())


def refusal_reply(problem: Problem, message: str) -> HubReply:
    status, code = _ERRORS[problem]
    headers = {"X-Error-Code": code, "X-Error-Message": as_header(message)}
    return _json({"error": message}, status, headers)


def _tree_item(file: FileSpec) -> dict[str, Any]:
    """With no `xetHash`, or the client would go to another host for the bytes."""
    item = {"type": "file", "path": file.name, "size": file.size or 0}
    if "git_sha1" in file.hashes:
        return item | {"oid": file.hashes["git_sha1"]}
    sha256 = file.hashes.get("sha256", "*" * 64)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {file.size}\n"
    oid = hashlib.sha1(f"blob {len(pointer)}\0{pointer}".encode(), usedforsecurity=False)
    lfs = {"oid": sha256, "size": item["size"], "pointerSize": len(pointer)}
    return item | {"oid": oid.hexdigest(), "lfs": lfs}


def _sibling(item: dict[str, Any]) -> dict[str, Any]:
    sibling = {"rfilename": item["path"], "size": item["size"], "blobId": item["oid"]}
    if lfs := item.get("lfs"):
        sibling["lfs"] = {
            "sha256": lfs["oid"],
            "size": lfs["size"],
            "pointerSize": lfs["pointerSize"],
        }
    return sibling


def _json(value: object, status: int = 200, headers: Mapping[str, str] = {}) -> HubReply:
    kind = {"Content-Type": "application/json"}
    return HubReply(status, {**kind, **headers}, json.dumps(value).encode())
