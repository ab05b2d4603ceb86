"""The plain tars that bundles are: written and read in one pass, with no seeking."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from dsfetch.digest import CHUNK

OWNER = "dsfetch"
BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)
_MAGIC, _MAGIC_AT = b"ustar", 257
_LARGEST_PAX = 1 << 16
_PAX_RECORD = re.compile(rb"(?m)^\d+ (path|size)=(.*)$")


class Member(NamedTuple):
    name: str
    size: int
    chunks: Iterator[bytes]  # fewer than `size` bytes if it is cut. Valid until the next member
    is_first: bool  # of its tar; people join tars with `cat`


def header(name: str, size: int, mode: int = 0o644) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.uname = size, mode, OWNER
    with suppress(ValueError):  # PAX takes two more blocks, so it is only for what needs it
        return info.tobuf(tarfile.USTAR_FORMAT, "ascii", "strict")
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def padded(size: int) -> int:
    return size + -size % BLOCK


def add(tar: IO[bytes], name: str, size: int, chunks: Iterable[bytes], mode: int) -> None:
    tar.write(header(name, size, mode))
    for chunk in chunks:
        tar.write(chunk)
    tar.write(bytes(-size % BLOCK))


def members(stream: IO[bytes]) -> Iterator[Member]:
    """Each file whose header can be read. After damage, it goes on at the next header."""
    extended: dict[bytes, bytes] = {}
    is_first = True
    while len(block := stream.read(BLOCK)) == BLOCK:
        info = _parsed(block)
        is_first = is_first if info else block == END[:BLOCK]
        while not info:
            extended = {}
            found = block.find(_MAGIC, _MAGIC_AT + 1)
            step = (found if found > 0 else BLOCK - len(_MAGIC)) - _MAGIC_AT
            if len(block := block[step:] + stream.read(step)) < BLOCK:
                return
            info = _parsed(block)
        if info.type == tarfile.XHDTYPE and info.size <= _LARGEST_PAX:
            extended = dict(_PAX_RECORD.findall(stream.read(padded(info.size))))
            continue
        name = extended.get(b"path", b"").decode(errors="replace") or info.name
        stated = extended.get(b"size", b"")[:18]
        body = _Body(stream, int(stated) if stated.isdigit() else info.size)
        if info.isreg():
            yield Member(name, body.size, body, is_first)
        body.skip()
        extended, is_first = {}, False


def _parsed(block: bytes) -> tarfile.TarInfo | None:
    if block.startswith(_MAGIC, _MAGIC_AT):
        with suppress(tarfile.TarError, ValueError):
            info = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            return info if info.size >= 0 else None
    return None


class _Body(Iterator[bytes]):
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._left, self.size = stream, size, size

    def __next__(self) -> bytes:
        if not (chunk := self._stream.read(min(self._left, CHUNK))):
            raise StopIteration
        self._left -= len(chunk)
        return chunk

    def skip(self) -> None:
        for _ in self:
            pass
        self._stream.read(-self.size % BLOCK)
