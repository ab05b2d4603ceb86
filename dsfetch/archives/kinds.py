"""Which files are unpacked."""

from __future__ import annotations

import posixpath
from typing import Literal

from dsfetch.archives.compression import SUFFIXES, codec_of
from dsfetch.archives.members import is_tar, is_zip

ARCHIVE_SUFFIX = r"\.(zip|7z|rar|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zst))"
_TAR_SUFFIXES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", *(f".tar{s}" for s in SUFFIXES))


def is_packed(name: str, head: bytes) -> bool:
    """Names decide first, since an .npz, a .pt or a .docx is a zip that must stay whole."""
    lower = posixpath.basename(name).lower()
    may_be = lower.endswith((".zip", ".7z", ".rar", *_TAR_SUFFIXES, *SUFFIXES)) or "." not in lower
    is_archive = is_zip(head) or holds_a_tar(name, head) or libarchive_kind(head) is not None
    return may_be and (is_archive or codec_of(head) is not None)


def libarchive_kind(head: bytes) -> Literal["7z", "rar"] | None:
    if head.startswith(b"7z\xbc\xaf'\x1c"):
        return "7z"
    return "rar" if head.startswith(b"Rar!\x1a\7") else None


def holds_a_tar(name: str, head: bytes) -> bool:
    """An empty tar has no header, so only its name can show what it is."""
    return is_tar(head) or (head == bytes(512) and name.lower().endswith(_TAR_SUFFIXES))


def unpacked_name(name: str) -> str:
    """`x` for `x.gz`."""
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name
