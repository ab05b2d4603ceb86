"""The registry indexed by hash, size and name: which files could these bytes be?"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dsfetch.archives.compression import codec_of
from dsfetch.archives.members import is_zip
from dsfetch.digest import Digest, Pin
from dsfetch.model import Dataset, FileSpec

_KIND_BY_SUFFIX = {
    **dict.fromkeys((".gz", ".tgz"), "gzip"),
    **dict.fromkeys((".zip", ".npz"), "zip"),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".json"), "text"),
    ".bz2": "bzip2",
    ".xz": "xz",
    ".zst": "zstd",
}


class Match(NamedTuple):
    dataset: Dataset
    file: FileSpec
    piece: FileSpec  # the file itself, or one of its contents

    @property
    def is_content(self) -> bool:
        return self.piece is not self.file


class PinIndex:
    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self._by_pin: defaultdict[Pin, list[Match]] = defaultdict(list)
        self._by_name: defaultdict[str, list[Match]] = defaultdict(list)
        # The algorithms worth computing for a size or, where none is pinned, for a kind of file.
        self._by_size: defaultdict[int, set[str]] = defaultdict(set)
        self._unsized: defaultdict[str, set[str]] = defaultdict(set)
        for dataset in datasets:
            for file in dataset.files:
                for piece in (file, *file.contents):
                    self._add(Match(dataset, file, piece))

    def _add(self, match: Match) -> None:
        piece = match.piece
        self._by_pin[piece.pin].append(match)
        self._by_name[_plain_name(piece.name)].append(match)
        if piece.size is not None:
            self._by_size[piece.size].add(piece.pin.algorithm)
            return
        suffix = _suffix(piece.name)
        kind = _KIND_BY_SUFFIX.get(suffix, "pickle" if match.is_content else "anything")
        for key in (kind, _name_key(piece.name)):
            self._unsized[key].add(piece.pin.algorithm)

    def has_size(self, size: int) -> bool:
        return size in self._by_size

    def algorithms(self, name: str, size: int, head: bytes, *, thorough: bool = False) -> set[str]:
        """The hashes that could show what a file is. None, if it can be ruled out unread."""
        keys = self._unsized if thorough else ("anything", _kind(head), _name_key(name))
        return set().union(self._by_size.get(size, ()), *(self._unsized.get(k, ()) for k in keys))

    def matches(self, digest: Digest) -> list[Match]:
        pins = (Pin(*item) for item in digest.hashes.items())
        return [match for pin in pins for match in self._by_pin.get(pin, ())]

    def same_name(self, name: str) -> list[Match]:
        return self._by_name.get(_plain_name(name), [])


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _name_key(name: str) -> str:
    """A suffix or, since having none says nothing, the whole name."""
    return f"*{_suffix(name) or _plain_name(name)}"


def _kind(head: bytes) -> str:
    if is_zip(head):
        return "zip"
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return "pickle"
    return codec_of(head) or ("" if re.search(rb"[\x00-\x08\x0e-\x19]", head) else "text")


def _plain_name(name: str) -> str:
    """A name without what browsers and unpackers do to it."""
    name = posixpath.basename(name).lower()
    return re.sub(r" ?\(\d+\)|\.(crdownload|part|download)$|[-._ ]", "", name)
