"""What a file's size, name and first bytes say about the hashes that are worth computing."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from dsfetch.archives.compression import codec_of
from dsfetch.archives.members import is_zip
from dsfetch.model import FileSpec

_KIND_BY_SUFFIX = {
    **dict.fromkeys((".gz", ".tgz"), "gzip"),
    **dict.fromkeys((".zip", ".npz"), "zip"),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".json"), "text"),
    ".bz2": "bzip2",
    ".xz": "xz",
    ".zst": "zstd",
}


def clues_to(piece: FileSpec, *, is_content: bool, is_wider: bool) -> Iterator[str]:
    """A file that shows one of these may be `piece`."""
    if piece.size is not None:
        yield str(piece.size)
    elif is_wider:  # so many have no size that every file would otherwise be hashed
        yield f"={plain_name(piece.name)}"
    else:
        yield _KIND_BY_SUFFIX.get(_suffix(piece.name), "pickle" if is_content else "anything")
        yield _name_clue(piece.name)


def clues_in(name: str, size: int, head: bytes) -> tuple[str, ...]:
    return str(size), "anything", _kind(head), _name_clue(name), f"={plain_name(name)}"


def plain_name(name: str) -> str:
    """A name without what browsers and unpackers do to it."""
    name = posixpath.basename(name).lower()
    return re.sub(r" ?\(\d+\)|\.(crdownload|part|download)$|[-._ ]", "", name)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _name_clue(name: str) -> str:
    """A suffix or, since having none says nothing, the whole name."""
    return f"*{_suffix(name) or plain_name(name)}"


def _kind(head: bytes) -> str:
    if is_zip(head):
        return "zip"
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return "pickle"
    return codec_of(head) or ("" if re.search(rb"[\x00-\x08\x0e-\x19]", head) else "text")
