"""An unfinished download on disk: its bytes, and a record of which are there.

Its folder is named for the file's hash and for the one process that may write to it. Another
process takes it over only once that one is gone, and otherwise copies it. So, even with no
locks, nobody can still be writing to a file that has been verified and published.
"""

from __future__ import annotations

import json
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, owner
from dsfetch.digest import CHUNK, Digest, key_of
from dsfetch.model import FileSpec
from dsfetch.transfer.disk.hashing import TrailingHasher
from dsfetch.transfer.ranges import Ranges, Span

# The record is rewritten in place, in space taken at the start, so a full disk cannot refuse it.
_RECORD_SIZE = 4096


class Progress(NamedTuple):
    """What the record holds."""

    size: int | None
    version: str
    spans: list[Span]


class Saved(NamedTuple):
    folder: Path
    progress: Progress

    @property
    def total(self) -> int:
        return sum(stop - start for start, stop in self.progress.spans)


class PartialFile:
    def __init__(self, parent: Path, file: FileSpec) -> None:
        self._key, self._file = partial_key(file), file
        self._folder = parent / f"{self._key}.{owner.new_token()}"
        self.path = self._folder / "data"
        self._data = self._record = -1
        self._record_lock = threading.Lock()
        self._hasher = TrailingHasher(self.path, self._file.hashes, self._file.size)

    def adopt(self, saved: Saved) -> bool:
        """Before `open`: take an earlier run's bytes. False if they cannot be had after all."""
        extent = max((stop for _, stop in saved.progress.spans), default=0)
        with suppress(FileNotFoundError, PermissionError):  # another process was quicker
            data = saved.folder / "data"
            if data.stat().st_size < extent:
                return False
            if owner.is_running(saved.folder.name) is False and _is_ours(data):
                fs.replace(saved.folder, self._folder)
            else:
                self._folder.mkdir(exist_ok=True)
                if shutil.disk_usage(self._folder).free > (saved.progress.size or 2 * extent):
                    fs.clone(data, self.path)
                else:
                    _move_in_steps(data, self.path)
            return self.path.stat().st_size >= extent
        return False

    def open(self, progress: Progress) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._data = _open(self.path)
        self._record = _open(self._folder / "record")
        self._write_record(progress)

    def write(self, offset: int, data: memoryview) -> int:
        """Returns how much was written, which on a full disk is less than all."""
        try:
            os.lseek(self._data, offset, os.SEEK_SET)
            return os.write(self._data, data)
        except OSError as exc:
            exc.filename = str(self._folder.parent)
            raise

    def read(self, offset: int, most: int) -> bytes:
        os.lseek(self._data, offset, os.SEEK_SET)
        return os.read(self._data, most)

    def hash_up_to(self, prefix: int) -> None:
        self._hasher.advance(prefix)

    def digest(self, size: int, is_cancelled: Callable[[], bool]) -> Digest | None:
        os.ftruncate(self._data, size)
        self._hasher.advance(size)
        return self._hasher.finish(is_cancelled)

    def save(self, snapshot: Callable[[], Progress]) -> None:
        with self._record_lock:
            if self._data >= 0:
                # Snapshot first: requests write on during the sync, and a range that is recorded
                # before it is on disk would resume as a run of zeros after a power cut.
                progress = snapshot()
                os.fsync(self._data)
                self._write_record(progress)

    def start_again(self, progress: Progress, set_aside: Path | None) -> None:
        """Keep only what `progress` lists. The old file moves to `set_aside`, if that is given."""
        self._hasher.stop()
        self._hasher = TrailingHasher(self.path, self._file.hashes, self._file.size)
        with self._record_lock:
            self._write_record(progress)
            if set_aside:
                os.close(self._data)
                try:
                    set_aside.parent.mkdir(exist_ok=True)
                    fs.replace(self.path, set_aside)
                finally:
                    self._data = _open(self.path)
            os.ftruncate(self._data, max((stop for _, stop in progress.spans), default=0))

    def close(self) -> None:
        self._hasher.stop()
        with self._record_lock:
            for descriptor in (self._data, self._record):
                if descriptor >= 0:
                    os.close(descriptor)
            self._data = self._record = -1

    def leave_for_later(self) -> None:
        """Give up the folder, so that any process may take it over at once."""
        self.close()
        fs.replace(self._folder, self._folder.with_name(f"{self._key}.{os.urandom(4).hex()}"))

    def remove(self) -> None:
        self.close()
        fs.remove(self._folder)

    def _write_record(self, progress: Progress) -> None:
        body = json.dumps(progress).encode()
        os.lseek(self._record, 0, os.SEEK_SET)
        os.write(self._record, (b"%d %s\n" % (zlib.crc32(body), body)).ljust(_RECORD_SIZE))


def partial_key(file: FileSpec) -> str:
    return file.pin.hex[:32] if file.hashes else key_of(file.urls)


def folders_by_key(parent: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    with suppress(FileNotFoundError):
        for name in os.listdir(parent):
            found.setdefault(name.partition(".")[0], []).append(parent / name)
    return found


def read_saved(folders: Iterable[Path]) -> list[Saved]:
    """Those whose records can be read, fullest first."""
    found = []
    for folder in folders:
        with suppress(OSError, ValueError, TypeError):
            crc, _, body = (folder / "record").read_bytes().partition(b"\n")[0].partition(b" ")
            if int(crc) == zlib.crc32(body):
                size, version, spans = json.loads(body)
                found.append(Saved(folder, Progress(size, version, Ranges(spans).spans())))
    return sorted(found, key=lambda saved: -saved.total)


def _move_in_steps(source: Path, target: Path) -> None:
    """With no room for a copy. A rename would be unsafe: its owner may still be writing."""
    with open(source, "r+b") as reader, open(target, "wb") as writer:
        stop = reader.seek(0, os.SEEK_END)
        while stop:
            start = reader.seek(max(0, stop - CHUNK))
            data = reader.read(stop - start)
            reader.truncate(start)
            writer.seek(start)
            if data.count(0) == len(data):  # a gap takes no space, and must not take any here
                writer.truncate(max(stop, writer.seek(0, os.SEEK_END)))
            else:
                writer.write(data)
            stop = start


def _is_ours(path: Path) -> bool:
    """Whether we can write to a file now, and make it read-only later."""
    status = path.stat()
    return bool(status.st_mode & 0o200) and getattr(os, "geteuid", int)() == status.st_uid


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | fs.BINARY, 0o666)
