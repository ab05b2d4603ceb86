"""Opening an LMDB database safely, and writing one."""

from __future__ import annotations

import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.errors import DataError
from dsfetch.extras import require
from dsfetch.formats import not_data

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_META = struct.Struct("<16x4s20xI84xQQQ")  # magic, page size, root page, last page, transaction
_BATCH = 4 << 20  # bytes; a transaction is held in memory
_SPARE = 1 << 20
# The library refuses to open one database twice in a process.
_open: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def library() -> Any:
    return require("lmdb", extra="records", purpose="LMDB")


def matches(head: bytes) -> bool:
    return head[16:20] == _MAGIC


def check(path: Path) -> None:
    """The library maps the file, so touching a missing page would kill the process."""
    size = path.stat().st_size
    with open(path, "rb") as stream:
        head = stream.read(512)
        if not matches(head):
            raise not_data.not_a("a 64-bit little-endian LMDB database", path, head)
        first = _META.unpack_from(head.ljust(_META.size, b"\0"))
        page_size = first[1]
        stream.seek(page_size)
        second = _META.unpack(stream.read(_META.size).ljust(_META.size, b"\0"))
    _, _, root, last_page, _ = max(first, second, key=lambda meta: meta[4])
    needed = (max(last_page, 1) + 1) * max(page_size, 512)
    if size < needed:
        raise CutOffError(
            f"{path} is cut off: it has {size:,} of {needed:,} bytes.", hint=COPY_AGAIN
        )
    is_sound = second[:2] == first[:2] and page_size.bit_count() == 1 and page_size >= 512
    if not is_sound or not (2 <= root <= last_page or root == 2**64 - 1):
        raise DataError(f"{path} is damaged: its header is not valid.", hint="Get it again.")


def environment(path: Path) -> Any:
    check(path)
    status = path.stat()
    key = (os.getpid(), status.st_dev, status.st_ino)
    if (opened := _open.get(key)) is None:
        lmdb = library()
        try:
            # With a lock, the library would write a file beside the user's.
            _open[key] = opened = lmdb.open(
                str(path), subdir=False, readonly=True, lock=False, map_size=status.st_size
            )
        except lmdb.Error as exc:
            raise DataError(f"{path} cannot be opened: {exc}.") from exc
    return opened


def write(folder: Path, values: Iterable[bytes]) -> None:
    """A new database, whose keys count from 00000000."""
    with library().open(str(folder), lock=False, sync=False, mode=0o777) as database:

        def used() -> int:
            return int((database.info()["last_pgno"] + 1) * database.stat()["psize"])

        count = 0
        for batch in _batches(values):
            # On Windows the file is as large as the map, so the map grows only as needed.
            database.set_mapsize(used() + _SPARE + 3 * sum(64 + len(value) for value in batch))
            with database.begin(write=True) as transaction:
                for value in batch:
                    transaction.put(b"%08d" % count, value, append=True)
                    count += 1
        size = used()
    os.truncate(folder / "data.mdb", size)


def _batches(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for value in values:
        batch.append(value)
        if (size := size + len(value)) >= _BATCH:
            yield batch
            batch, size = [], 0
    yield batch
