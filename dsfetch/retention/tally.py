"""How large the cache is, without a look at every file each time.

`tally` in the cache has the last count, and the bytes that have been added since. It errs on the
high side: nothing is deleted on its word, and too large a number only brings the next count sooner.
"""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, owner
from dsfetch.retention.deletable import Inode, size_on_disk
from dsfetch.retention.leases import USED
from dsfetch.retention.own_names import own_files
from dsfetch.store.cache import Cache

FILE = "tally"
_LENGTH = 100  # it is rewritten in place, so a full disk cannot refuse it
_changing = threading.Lock()  # between processes an addition can be lost, until the next count


class Tally(NamedTuple):
    counted: int = 0  # bytes
    files: int = 0
    counted_at: int = 0  # in milliseconds; 0 if it must be counted again
    added: int = 0

    @property
    def size(self) -> int:
        return self.counted + self.added

    @property
    def age(self) -> float:
        return abs(time.time() - self.counted_at / 1000)


class Count(NamedTuple):
    size: int
    files: int
    names: Counter[Inode]  # how many the cache has for each file that has several
    to_come: int  # the part of `size` that running downloads have yet to write
    times: dict[str, dict[str, int]]  # of the blobs, and of the marks of use; each by name


def read(cache: Cache) -> Tally:
    with suppress(OSError, ValueError, TypeError):
        return Tally(*map(int, (cache.home / FILE).read_bytes().split()))
    return Tally()


def add(cache: Cache, size: int) -> Tally:
    """A cache that has never been counted gets no file."""
    with _changing:
        old = read(cache)
        new = old._replace(added=old.added + size)
        if size and old != Tally():
            _write(cache, new)
    return new


def record(cache: Cache, size: int, files: int, before: Tally) -> None:
    """What has been added since `before` may have been missed by the count, so it stays."""
    with _changing:
        added = max(0, read(cache).added - before.added)
        _write(cache, Tally(size, files, int(time.time() * 1000), added))


def expire(cache: Cache) -> None:
    """After a deletion, of which a server would otherwise not learn."""
    with _changing:
        if (old := read(cache)).counted_at:
            _write(cache, old._replace(counted_at=0))


def count(cache: Cache) -> Count:
    size = files = 0
    names = Counter[Inode]()
    times: dict[str, dict[str, int]] = {"blobs": {}, USED: {}}
    blobs, marks = (os.path.join(cache.home / folder, "") for folder in times)
    for entry in fs.walk(cache.home):
        with suppress(OSError):
            status, files = os.lstat(path := entry.path), files + 1
            if path.startswith(marks):
                times[USED][entry.name] = status.st_mtime_ns
            elif path.startswith(blobs) and path[len(blobs) : -65] == entry.name[:2]:
                times["blobs"][entry.name] = status.st_mtime_ns
            if status.st_nlink > 1:
                names[status.st_dev, status.st_ino] += 1
                if names[status.st_dev, status.st_ino] > 1:
                    continue
            size += size_on_disk(status)
    to_come = sum(map(_still_to_come, own_files(cache.home, "partial")))
    return Count(size + to_come, files, names, to_come, times)


def _still_to_come(folder: Path) -> int:
    from dsfetch.transfer.disk.partial import read_saved

    for saved in read_saved([folder]) if owner.is_running(folder.name) else ():
        with suppress(OSError):
            return max(0, (saved.progress.size or 0) - size_on_disk(os.lstat(folder / "data")))
    return 0


def _write(cache: Cache, tally: Tally) -> None:
    path = cache.home / FILE
    with suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | fs.BINARY | fs.NO_LINK, 0o666)
        try:
            os.write(descriptor, " ".join(map(str, tally)).encode().ljust(_LENGTH))
        finally:
            os.close(descriptor)
        cache.open_to_group(path)
