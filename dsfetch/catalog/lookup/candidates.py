"""What a file's size, name and first bytes say about which registered file it may be."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsfetch.archives.compression import codec_of
from dsfetch.archives.kinds import unpacked_name
from dsfetch.archives.members import is_zip
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.model import Entry, FileSpec

_KIND_BY_SUFFIX = {
    **dict.fromkeys((".gz", ".tgz"), "gzip"),
    **dict.fromkeys((".zip", ".npz"), "zip"),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".json"), "text"),
    ".bz2": "bzip2",
    ".xz": "xz",
    ".zst": "zstd",
}


def traits_of(piece: FileSpec, *, is_content: bool, is_wider: bool) -> Iterator[str]:
    """A file that shows one of these may be `piece`."""
    if piece.size is not None:
        yield str(piece.size)
    elif (
        is_wider or piece.sha256_start
    ):  # so many have no size that every file would otherwise be hashed
        yield f"={plain_name(piece.name)}"
    else:
        yield _KIND_BY_SUFFIX.get(_suffix(piece.name), "pickle" if is_content else "anything")
        yield _name_trait(piece.name)


def traits_in(name: str, size: int, head: bytes) -> tuple[str, ...]:
    return str(size), "anything", _kind(head), _name_trait(name), f"={plain_name(name)}"


def plain_name(name: str) -> str:
    """A name without what browsers and unpackers do to it."""
    name = posixpath.basename(name).lower()
    return re.sub(r" ?\(\d+\)|\.(crdownload|part|download)$|[-._ ]", "", name)


def inner_files(entry: Entry) -> Iterator[tuple[str, list[str]]]:
    """Each file that an entry's `read` table names and no pin covers, with where it comes from."""
    for dataset in variants_of(entry):
        for split, keys in dataset.read.get("splits", {}).items():
            files = dataset.select([split])
            pinned = {posixpath.basename(p.name) for f in files for p in (f, *f.contents)}
            for path in _paths_in({**dataset.read, **keys}):
                name = posixpath.basename(path.replace("{variant}", dataset.variant))
                if name not in pinned and not re.search(r"[*?{:]", name):  # a pattern, or an array
                    packed = [file.name for file in files if file.unpack]
                    yield name, [one for one in packed if unpacked_name(one) == name] or packed


def _paths_in(keys: Mapping[str, Any]) -> Iterator[str]:
    for key in ("images", "labels", "files", "list", "exclude_lists"):
        value = keys.get(key, ())
        paths = [value] if isinstance(value, str) else value
        # A list with no suffix is an array in some other file.
        yield from (path for path in paths if key != "list" or _suffix(path))


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _name_trait(name: str) -> str:
    """A suffix or, since having none says nothing, the whole name."""
    return f"*{_suffix(name) or plain_name(name)}"


def _kind(head: bytes) -> str:
    if is_zip(head):
        return "zip"
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return "pickle"
    return codec_of(head) or ("" if re.search(rb"[\x00-\x08\x0e-\x19]", head) else "text")
