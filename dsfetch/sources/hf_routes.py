"""The Hub's three routes that its own clients need, for `serve` and `run` to answer."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from dsfetch.model import FileSpec
from dsfetch.sources import huggingface
from dsfetch.sources.address import Address, Problem

_NAME = r"(\w[\w.-]*(?:/\w[\w.-]*)??)"
_API = re.compile(
    rf"/api/(datasets|models)/{_NAME}(?:/(revision|tree)/([^/]+)(?:/(.*))?)?", re.ASCII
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


class Question(NamedTuple):
    route: Literal["info", "tree", "file"]
    address: Address
    is_recursive: bool = False
    wants_hashes: bool = False  # of the files in a description
    extras: frozenset[str] = frozenset()  # what it wants that a listing lacks, in lower case


class HubReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def question_in(target: str) -> Question | None:
    """From a request's path and query, as they were sent."""
    path, _, query = target.partition("?")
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
            "tree" if route == "tree" else "info",
            address,
            is_recursive="recursive" in keys,
            wants_hashes="blobs" in keys,
            extras=frozenset(keys - _ALWAYS_GIVEN),
        )
    if found := _FILE.fullmatch(path):
        kind, name, revision, inner = found.groups("")
        return Question("file", huggingface.address_of(kind, name, revision, unquote(inner)))
    return None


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
    return _json(list(items.values())) if items else no_such_file(commit)


def file_headers(file: FileSpec, commit: str) -> dict[str, str]:
    """The ETag names the file in the client's own cache, so it is the one that the Hub gives."""
    return {"x-repo-commit": commit, "etag": f'"{file.hashes.get("git_sha1", file.pin.hex)}"'}


def no_such_file(commit: str) -> HubReply:
    """With a bare 404, `load_dataset` would stop."""
    headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
    return _json({"error": "Entry not found"}, 404, headers)


def unknown_reply(message: str) -> HubReply:
    """For what may well exist. Its clients neither try this again, nor take it for "absent"."""
    return _json({"error": message}, 424, {"X-Error-Message": _as_header(message)})


def _as_header(message: str) -> str:
    return " ".join(message.encode("ascii", "replace").decode().split())


def refusal_reply(problem: Problem, message: str) -> HubReply:
    status, code = _ERRORS[problem]
    headers = {"X-Error-Code": code, "X-Error-Message": _as_header(message)}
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
