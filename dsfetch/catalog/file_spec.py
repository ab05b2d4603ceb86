"""One file of an entry: from a table to a checked FileSpec, and back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from dsfetch.catalog.tables import Table
from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, is_hex
from dsfetch.model import FileSpec, HashStart, first_download_pin, inner_path
from dsfetch.text import is_encoding, without_login

_PIN_KEYS = ("name", "size", *ALGORITHMS)
_FILE_KEYS = ("urls", "unpack", "subfolder", "splits", "variants", "optional", "contents")
UNPINNED_KEYS = (FIRST_DOWNLOAD, "sha256_start", "start_may_be_false", "stamp")
# No others, since an entry may be a stranger's: it must not set a cookie or redirect.
REPLAYED_HEADERS = ("content-disposition", "content-encoding", "content-type", "link")


def parse_file(table: Table, variants: Iterable[str]) -> FileSpec:
    table.allow(*_PIN_KEYS, *_FILE_KEYS, "headers", "vary", "names_encoding", *UNPINNED_KEYS)
    subfolder = table.text("subfolder")
    for inner in (contents := table.tables("contents")):
        inner.allow(*_PIN_KEYS)
    return _parse_pin(table)._replace(
        urls=tuple(dict.fromkeys(checked_url(table, "urls", url) for url in table.texts("urls"))),
        unpack=table.get("unpack", bool, True),
        subfolder=subfolder and checked_path(table, "subfolder", subfolder),
        splits=table.texts("splits"),
        variants=table.among("variants", variants, "variants"),
        optional=table.get("optional", bool, False),
        contents=tuple(map(_parse_pin, contents)),
        headers=_parse_headers(table.table("headers")) if "headers" in table.values else (),
        names_encoding=checked_encoding(table, "names_encoding"),
        vary=_parse_vary(table.table("vary")) if "vary" in table.values else (),
    )


def checked_encoding(table: Table, key: str) -> str:
    if (name := table.text(key)) and not is_encoding(name):
        raise table.error(key, f"is {name!r}, which is no encoding", 'Use one such as "gbk".')
    return name


def _parse_headers(table: Table) -> tuple[tuple[str, str], ...]:
    table.allow(*REPLAYED_HEADERS)
    for name in table.values:
        if not is_header_value(table.text(name)):
            raise table.error(name, "must be one line of ASCII text")
    return tuple((name, table.text(name)) for name in sorted(table.values))


def _parse_vary(table: Table) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((name.lower(), table.text(name)) for name in table.values))


def is_header_value(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


def _parse_pin(table: Table) -> FileSpec:
    if "name" not in table.values:
        raise table.error("name", "is missing", "Every file needs a name and a hash.")
    name = checked_path(table, "name", table.get("name", str, ""))
    hashes = {}
    for algorithm, length in ALGORITHMS.items():
        if algorithm in table.values:
            hashes[algorithm] = table.text(algorithm).lower().removeprefix(f"{algorithm}:")
            if not is_hex(hashes[algorithm], algorithm):
                raise table.error(algorithm, f"must be {length} hex digits")
    size = table.get("size", int, 0) if "size" in table.values else None
    if (size or 0) < 0:
        raise table.error("size", "must not be negative")
    start, stamp = None, ""
    if not hashes and table.get(FIRST_DOWNLOAD, bool, False) and table.texts("urls"):
        start, stamp = _parse_start(table), table.text("stamp")
        hashes = first_download_pin(table.texts("urls")[0], size, start, stamp)
    if not hashes:
        raise table.error("sha256", "is missing", f"Give {name} a sha256, a sha1 or an md5.")
    if "git_sha1" in hashes and size is None:
        raise table.error("size", "is missing", "A git_sha1 cannot be checked without it.")
    return FileSpec(name, hashes, size, sha256_start=start, stamp=stamp)


def _parse_start(table: Table) -> HashStart | None:
    if "sha256_start" not in table.values:
        return None
    if not re.fullmatch(r"[0-9a-f]{8,63}", digits := table.text("sha256_start").lower()):
        raise table.error("sha256_start", "must be 8 to 63 hex digits")
    return HashStart(digits, table.get("start_may_be_false", bool, False))


def checked_path(table: Table, key: str, name: str) -> str:
    path = inner_path(name)
    if not path or "\n" in path or "\r" in path:
        raise table.error(
            key,
            f"is {name!r}, which is not a path inside the dataset's folder",
            "Use a relative path with no `..`.",
        )
    return path


def is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        _ = parts.port
    except ValueError:
        return False
    if parts.scheme == "package":  # a file that is shipped in the registry's folder
        return bool(inner_path(text.partition(":")[2]))
    if parts.scheme == "file":
        return bool(parts.path)
    return len(parts.scheme) > 1 and bool(parts.hostname)


def checked_url(table: Table, key: str, url: str) -> str:
    if not is_url(url):
        raise table.error(
            key,
            f"holds {without_login(url)!r}, which is not a URL",
            "Start it with https://, http:// or file://.",
        )
    return url


def dump_file(file: FileSpec) -> dict[str, Any]:
    table: dict[str, Any] = {"name": file.name}
    if file.size is not None:
        table["size"] = file.size
    table |= {name: name == FIRST_DOWNLOAD or value for name, value in file.hashes.items()}
    if start := file.sha256_start:
        table["sha256_start"] = start.hex
        table |= {"start_may_be_false": True} if start.may_be_false else {}
    if not file.unpack:
        table["unpack"] = False
    rest = {
        "stamp": FIRST_DOWNLOAD in file.hashes and file.stamp,
        "subfolder": file.subfolder,
        "splits": list(file.splits),
        "variants": list(file.variants),
        "optional": file.optional,
        "urls": [without_login(url) for url in file.urls],
        "contents": [dump_file(inner) for inner in file.contents],
        "headers": dict(file.headers),
        "vary": dict(file.vary),
        "names_encoding": file.names_encoding,
    }
    return table | {key: value for key, value in rest.items() if value}
