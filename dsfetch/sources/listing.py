"""Checking what a service lists. It is outside input, like any download."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from dsfetch.catalog.file_spec import is_url
from dsfetch.digest import ALGORITHMS, is_hex
from dsfetch.errors import UnavailableError
from dsfetch.model import FileSpec, first_download_pin
from dsfetch.sources.address import Address, Response, quoted, refusal

MOST_FILES = 1_000_000
MOST_LEVELS = 50
_MOST_PAGES = 6000
_SPLITS = {
    **{word: word for word in ("train", "test", "validation", "dev", "unsupervised", "unlabeled")},
    "training": "train",
    "testing": "test",
    "t10k": "test",
    "val": "validation",
    "valid": "validation",
}
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNSAFE = re.compile(_NOT_TEXT.pattern + r"|\\|^[ -~]:|(?:^|/)\.?(?:/|\Z)")
_OUTSIDE = re.compile(r"^(?:[A-Za-z]:)?[/\\]|^(?:\.?[/\\])*\.?\Z|(?:^|[/\\])\.\.(?:[/\\]|\Z)")
_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")


class BadListingError(Exception):
    """Its text finishes the sentence "The listing ..."."""


def check_path(name: Any) -> None:
    """Of a file, or of a folder before it is listed."""
    if not isinstance(name, str) or _OUTSIDE.search(name):
        raise BadListingError(f"names {name!r:.200}, which is not a path inside its folder")
    if name.count("/") + name.count("\\") > MOST_LEVELS:
        raise BadListingError(f"has more than {MOST_LEVELS} levels of folders, at {name!r:.200}")


def check_count(count: int) -> None:
    """Of the files and folders that have been seen so far."""
    if count > MOST_FILES:
        raise BadListingError(f"has more than {MOST_FILES:,} files")


def listed_file(
    name: Any, size: Any, algorithm: str, value: Any, *urls: Any, stamp: str = ""
) -> FileSpec:
    """`name` is the service's own. With no hash, or a masked one, its first download pins it.

    `stamp` then tells it from another file of that size, which its URL may give later.
    """
    check_path(name)
    if size is not None and (type(size) is not int or not 0 <= size < 1 << 60):
        raise BadListingError(f"gives {name} the size {size!r:.40}")
    if not all(isinstance(url, str) and _is_a_site(*url.split("/", 3)[:3]) for url in urls):
        raise BadListingError(f"gives {name} a link that is not a web URL")
    if value is None or (isinstance(value, str) and not value.strip("*")):
        hashes = first_download_pin(urls[0], size, stamp=stamp)
    elif algorithm in ALGORITHMS and isinstance(value, str) and is_hex(value.lower(), algorithm):
        hashes, stamp = {algorithm: value.lower()}, ""
    else:
        raise BadListingError(f"gives {name} a {algorithm} that is not one: {value!r:.140}")
    return FileSpec(name, hashes, size, urls, unpack=False, stamp=stamp)


@lru_cache(maxsize=64)
def _is_a_site(*parts: str) -> bool:
    return bool(re.match("https?://", site := "/".join(parts))) and is_url(site)


def pages(
    read: Callable[[int], tuple[list[Any], bool]], key: Callable[[Any], Any]
) -> Iterator[Any]:
    """The items of all pages. `read` takes a page's number from 0, and says if another follows."""
    seen: set[Any] = set()
    for number in range(_MOST_PAGES):
        items, has_more = read(number)
        if not isinstance(items, list):
            raise TypeError(items)
        keys = set(map(key, items))
        if number and keys <= seen and (items or has_more):
            break
        yield from (item for item in items if key(item) not in seen)
        seen |= keys
        check_count(len(seen))
        if not has_more:
            return
    raise BadListingError("has pages without end")


def data_in(response: Response, address: Address) -> Any:
    """For a service whose statuses mean the usual things."""
    if response.status in (404, 410):
        raise refusal("revision" if address.revision else "missing", address)
    if response.status in (401, 403):
        raise refusal("private", address, had_login=response.had_login, said=response.message)
    if response.status != 200:
        message = f"{address.service.name} answered HTTP {response.status} for {address}."
        hint = f"{quoted(address, response.message)}Check the address, or try again later."
        raise UnavailableError(message, hint=hint)
    return response.data


def check_names(files: Sequence[FileSpec]) -> None:
    check_count(len(files))
    names: set[str] = set()
    for file in files:
        if file.name in names:
            raise BadListingError(f"has {file.name} twice")
        names.add(file.name)
    if both := names & _folders_of(names):
        raise BadListingError(f"has {min(both)} as a file and as a folder")


def with_safe_names(files: list[FileSpec]) -> list[FileSpec]:
    """Names that an entry can hold, each at a path of its own. A name that is safe stays."""
    unsafe = sorted(file.name for file in files if _UNSAFE.search(file.name))
    if not unsafe:
        return files
    taken = {file.name for file in files}.difference(unsafe)
    folders, given = _folders_of(taken), {}
    next_number: dict[str, int] = {}
    for name in unsafe:
        *parents, last = _safe_spelling(name).split("/")
        path = ""
        for part in parents:
            while path + part in taken:
                part += "_"
            folders.add(path + part)
            path += f"{part}/"
        path = wanted = path + last
        stem, suffix = posixpath.splitext(wanted)
        while path in taken or path in folders:
            next_number[wanted] = next_number.get(wanted, 1) + 1
            path = f"{stem}_{next_number[wanted]}{suffix}"
        taken.add(path)
        given[name] = path
    return [file._replace(name=given[file.name]) if file.name in given else file for file in files]


def path_among(files: Iterable[FileSpec], path: str) -> str:
    """What an entry calls a file or folder that the service calls `path`."""
    if not _UNSAFE.search(path) or not (safe := _safe_spelling(path)):
        return path
    ends, depth = (f"/{path}", f"={path}"), safe.count("/")
    alike = (file for file in files if file.urls and file.name.count("/") == depth)
    return next((file.name for file in alike if unquote(file.urls[0]).endswith(ends)), safe)


def _safe_spelling(name: str) -> str:
    parts = (part for part in re.split(r"[/\\]", name) if part not in ("", "."))
    return re.sub("^([ -~]):", r"\1_", _NOT_TEXT.sub("_", "/".join(parts)))


def _folders_of(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def splits_in(name: str) -> tuple[str, ...]:
    """The outermost name decides, since a class may be called `train` or `test_tube`."""
    parts = name.split("/")
    if whole := next((part.lower() for part in parts[:-1] if part.lower() in _SPLITS), None):
        return (_SPLITS[whole],)
    for part in parts:
        if found := _splits_named(part):
            return found
        if name.startswith("data/") and (shard := _SHARD.match(part)):
            return (shard[1],)
    return ()


@lru_cache(maxsize=256)
def _splits_named(part: str) -> tuple[str, ...]:
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
    return tuple(dict.fromkeys(_SPLITS[word] for word in words if word in _SPLITS))
