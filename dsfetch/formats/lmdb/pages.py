"""Reading an LMDB file. The C library trusts each page, so a damaged one would kill the process."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.errors import DataError
from dsfetch.formats import foreign

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
# The magic and the format, page size and flags; then records, root, last page and transaction.
_META = struct.Struct("<4sI16xIH74xQQQQ")
_ENCRYPTED = 0x2000
_NODE = struct.Struct("<IHH")  # a value's size or a child's number, flags, and the key's size
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_IS_LARGE, _HAS_DUPLICATES = 1, 4
_NO_ROOT = 2**64 - 1
_DEEPEST = 32


class _Layout(NamedTuple):
    version: int  # of the format
    page: struct.Struct  # a page's own number, its kind, and where its list of nodes ends
    base: int  # where in a page its offsets count from
    key_padding: int  # 1 if keys are padded to an even size


_LMDB_0_9 = _Layout(1, struct.Struct("<Q2xHH2x"), base=0, key_padding=0)
_LMDB_1_0 = _Layout(3, struct.Struct("<Q10xHH2x"), base=24, key_padding=1)


def matches(head: bytes) -> bool:
    return _layout_of(head) is not None


def _layout_of(head: bytes) -> _Layout | None:
    layouts = (_LMDB_0_9, _LMDB_1_0)
    return next((one for one in layouts if head.startswith(_MAGIC, one.page.size)), None)


class Database:
    def __init__(self, path: Path) -> None:
        self._path, size = path, path.stat().st_size
        with open(path, "rb") as stream:
            head = stream.read(512)
            if not (layout := _layout_of(head)):
                raise foreign.not_a("a 64-bit little-endian LMDB database", path, head)
            first = _META.unpack_from(head.ljust(512, b"\0"), layout.page.size)
            _, version, page_size, flags = first[:4]
            stream.seek(page_size + layout.page.size)
            second = _META.unpack(stream.read(_META.size).ljust(_META.size, b"\0"))
            self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        count, root, last_page, _ = max(first, second, key=lambda meta: meta[-1])[4:]
        if size < (needed := (max(last_page, 1) + 1) * max(page_size, 512)):
            message = f"{path} is cut off: it has {size:,} of {needed:,} bytes."
            raise CutOffError(message, hint=COPY_AGAIN)
        is_sound = second[:3] == first[:3] and page_size.bit_count() == 1 and page_size >= 512
        if not is_sound or count > size or not (2 <= root <= last_page or root == _NO_ROOT):
            raise self._damaged("its header is not valid")
        if version != layout.version:
            raise DataError(
                f"{path} has LMDB's format {version}. Only those of LMDB 0.9 and 1.0 are read.",
                hint="Dump it with the mdb_dump of the LMDB that wrote it, then use mdb_load.",
            )
        if layout is _LMDB_1_0 and flags & _ENCRYPTED:
            hint = "Write a copy with no encryption, with the program that made it."
            raise DataError(f"{path} is an encrypted LMDB database.", hint=hint)
        self.count: int = count
        self._layout = layout
        self._root, self._last_page, self._page_size = root, last_page, page_size

    def records(self) -> Iterator[tuple[bytes, int, int]]:
        """Each key in order, and where its value starts and stops in `data`."""
        data, unpack, count, previous = self.data, _NODE.unpack_from, 0, b""
        padding = self._layout.key_padding
        for start, offsets in self._leaves(self._root, 0) if self._root != _NO_ROOT else ():
            end = start + self._page_size
            start += self._layout.base
            for offset in offsets:
                size, flags, key_size = unpack(data, start + offset)
                at = start + offset + 8 + key_size
                key = data[at - key_size : at]
                at += key_size & padding
                if flags & _HAS_DUPLICATES:
                    raise DataError(
                        f"{self._path} has keys with several values, which is not read."
                    )
                if flags & _IS_LARGE:
                    at = self._large_value(int.from_bytes(data[at : at + 8], "little"), size)
                elif at + size > end:
                    raise self._damaged(f"the value at {key[:60]!r} leaves its page")
                if key <= previous:
                    raise self._damaged(f"the key {key[:60]!r} is out of order")
                count, previous = count + 1, key
                yield key, at, at + size
        if count != self.count:
            raise self._damaged(f"it holds {count:,} of the {self.count:,} records in its header")

    def _leaves(self, number: int, depth: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        start, kind, lower = self._page(number)
        header, base = self._layout.page.size, self._layout.base
        count, room = (base + lower - header) // 2, self._page_size - base
        if kind not in (_BRANCH, _LEAF) or count < 1 or lower > room or depth > _DEEPEST:
            raise self._damaged(f"page {number:,} is not a page of records")
        offsets = struct.unpack_from(f"<{count}H", self.data, start + header)
        if not lower <= min(offsets) <= max(offsets) <= room - _NODE.size:
            raise self._damaged(f"page {number:,} points outside itself")
        if kind == _LEAF:
            yield start, offsets
            return
        for offset in offsets:
            low, high, _ = _NODE.unpack_from(self.data, start + base + offset)
            yield from self._leaves(low + (high << 32), depth + 1)

    def _large_value(self, number: int, size: int) -> int:
        start, kind, _ = self._page(number)
        start += self._layout.page.size
        if kind != _OVERFLOW or start + size > len(self.data):
            raise self._damaged(f"page {number:,} does not hold a value")
        return start

    def _page(self, number: int) -> tuple[int, int, int]:
        if 2 <= number <= self._last_page:
            stated, flags, lower = self._layout.page.unpack_from(
                self.data, number * self._page_size
            )
            if stated == number:
                return number * self._page_size, flags & (_BRANCH | _LEAF | _OVERFLOW), lower
        raise self._damaged(f"page {number:,} is lost")

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self._path} is damaged: {cause}.", hint="Get it again.")
