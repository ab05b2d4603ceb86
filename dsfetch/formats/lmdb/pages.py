"""Reading an LMDB file. The C library trusts each page, so a damaged one would kill the process."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.errors import DataError
from dsfetch.formats import not_data

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_META = struct.Struct(
    "<16x4s20xI76xQQQQ"
)  # magic, page size, records, root, last page, transaction
_PAGE = struct.Struct("<Q2xHH2x")  # its own number, its kind, and where its list of nodes ends
_NODE = struct.Struct("<IHH")  # a value's size or a child's number, flags, and the key's size
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_IS_LARGE, _HAS_DUPLICATES = 1, 4
_NO_ROOT = 2**64 - 1
_DEEPEST = 32


def matches(head: bytes) -> bool:
    return head[16:20] == _MAGIC


class Database:
    def __init__(self, path: Path) -> None:
        self._path, size = path, path.stat().st_size
        with open(path, "rb") as stream:
            head = stream.read(512)
            if not matches(head):
                raise not_data.not_a("a 64-bit little-endian LMDB database", path, head)
            first = _META.unpack_from(head.ljust(_META.size, b"\0"))
            stream.seek(page_size := first[1])
            second = _META.unpack(stream.read(_META.size).ljust(_META.size, b"\0"))
            self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        _, _, count, root, last_page, _ = max(first, second, key=lambda meta: meta[-1])
        if size < (needed := (max(last_page, 1) + 1) * max(page_size, 512)):
            message = f"{path} is cut off: it has {size:,} of {needed:,} bytes."
            raise CutOffError(message, hint=COPY_AGAIN)
        is_sound = second[:2] == first[:2] and page_size.bit_count() == 1 and page_size >= 512
        if not is_sound or count > size or not (2 <= root <= last_page or root == _NO_ROOT):
            raise self._damaged("its header is not valid")
        self.count: int = count
        self._root, self._last_page, self._page_size = root, last_page, page_size

    def records(self) -> Iterator[tuple[bytes, int, int]]:
        """Each key in order, and where its value starts and stops in `data`."""
        data, unpack, count, previous = self.data, _NODE.unpack_from, 0, b""
        for start, offsets in self._leaves(self._root, 0) if self._root != _NO_ROOT else ():
            end = start + self._page_size
            for offset in offsets:
                size, flags, key_size = unpack(data, start + offset)
                at = start + offset + 8 + key_size
                key = data[at - key_size : at]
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
        count = (lower - _PAGE.size) // 2
        if kind not in (_BRANCH, _LEAF) or count < 1 or lower > self._page_size or depth > _DEEPEST:
            raise self._damaged(f"page {number:,} is not a page of records")
        offsets = struct.unpack_from(f"<{count}H", self.data, start + _PAGE.size)
        if not lower <= min(offsets) <= max(offsets) <= self._page_size - _NODE.size:
            raise self._damaged(f"page {number:,} points outside itself")
        if kind == _LEAF:
            yield start, offsets
            return
        for offset in offsets:
            low, high, _ = _NODE.unpack_from(self.data, start + offset)
            yield from self._leaves(low + (high << 32), depth + 1)

    def _large_value(self, number: int, size: int) -> int:
        start, kind, _ = self._page(number)
        if kind != _OVERFLOW or start + _PAGE.size + size > len(self.data):
            raise self._damaged(f"page {number:,} does not hold a value")
        return start + _PAGE.size

    def _page(self, number: int) -> tuple[int, int, int]:
        if 2 <= number <= self._last_page:
            stated, flags, lower = _PAGE.unpack_from(self.data, number * self._page_size)
            if stated == number:
                return number * self._page_size, flags & (_BRANCH | _LEAF | _OVERFLOW), lower
        raise self._damaged(f"page {number:,} is lost")

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self._path} is damaged: {cause}.", hint="Get it again.")
