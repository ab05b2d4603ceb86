"""An unfinished download on disk: its bytes, and a record of which are there.

Its folder is named for the file's hash and for the one process that may write to it. Another
process takes it over only once that one is gone, and otherwise copies it. So, even with no
locks, nobody can still be writing to a file that has been verified and published.
"""

from __future__ import annotations

import json
import os
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, owner
from dsfetch.digest import CHUNK, Digest
from dsfetch.transfer.disk.hashing import TrailingHasher
from dsfetch.transfer.ranges import Ranges, Span

# The record is rewritten in place, in space taken at the start, so a full disk cannot refuse it.
_RECORD_SIZE = 4096


class Saved(NamedTuple):
    folder: Path
    size: int | None
    version: str
    held: Ranges


class Partial:
    def __init__(self, parent: Path, key: str, size: int | None, algorithms: Iterable[str]) -> None:
        self.lock = threading.RLock()
        self.size = size
        self.version = ""  # the server's ETag or date; it matters only to a file with no pin
        self.held = Ranges()
        self._key = key
        self._algorithms = list(algorithms)
        self._folder = parent / f"{key}.{owner.new_token()}"
        self.path = self._folder / "data"
        self._saving = threading.Lock()
        self._adopt()
        self._folder.mkdir(exist_ok=True)
        self._data = _open(self.path)
        self._record = _open(self._folder / "record")
        self._write_record(self._snapshot())
        self._restart_hash()

    @property
    def missing(self) -> int | None:
        return None if self.size is None else self.size - self.held.total

    def write(self, offset: int, data: bytes, origin: object, cancelled: threading.Event) -> int:
        """Store the part of `data` that is not yet in hand, and return how much that was."""
        with self.lock:
            if cancelled.is_set():
                return 0
            stop = offset + len(data) if self.size is None else min(offset + len(data), self.size)
            before = self.held.total
            for start, end in self.held.gaps(offset, stop):
                os.lseek(self._data, start, os.SEEK_SET)
                while start < end:
                    view = memoryview(data)[start - offset : end - offset]
                    count = self._write(view)
                    self.held.add(start, start + count, origin)
                    self.hasher.advance(self.held.prefix, start, view[:count])
                    start += count
            added = self.held.total - before
        self.hasher.wait_for_room()
        return added

    def digest(self, cancel: threading.Event) -> Digest:
        os.ftruncate(self._data, self.held.prefix)
        return self.hasher.finish(cancel)

    def checksum(self, spans: Iterable[Span]) -> int:
        """A cheap fingerprint of some bytes, to see later whether they were replaced."""
        crc = 0
        with open(self.path, "rb") as stream:
            for start, stop in spans:
                stream.seek(start)
                for offset in range(start, stop, CHUNK):
                    crc = zlib.crc32(stream.read(min(CHUNK, stop - offset)), crc)
        return crc

    def keep_only(self, origin: object) -> None:
        self._hold(self.held.only_from(origin))

    def reset(self, size: int | None, *, set_aside: Path | None = None) -> None:
        """Start again, moving the old bytes to `set_aside` if that is given."""
        with self.lock:
            self.size, self.version = size, ""
            self._hold(Ranges())
            with self._saving:
                os.close(self._data)
                try:
                    if set_aside:
                        set_aside.parent.mkdir(exist_ok=True)
                        fs.replace(self.path, set_aside)
                finally:
                    self._data = _open(self.path)
                os.ftruncate(self._data, 0)

    def save(self) -> None:
        # Snapshot first: streams write on during the sync, and a range that is recorded before
        # it is on disk would resume as a run of zeros after a power cut.
        with self.lock:
            held, snapshot = self.held, self._snapshot()
        with self._saving:
            if self._data >= 0 and held is self.held:
                os.fsync(self._data)
                self._write_record(snapshot)

    def close(self) -> None:
        self.hasher.stop()
        with self.lock, self._saving:
            if self._data >= 0:
                os.close(self._data)
                os.close(self._record)
                self._data = -1

    def release(self) -> None:
        """Leave what is in hand for a later run."""
        with suppress(OSError):  # the failure that brought us here is the one to report
            self.save()
        self.close()
        with suppress(OSError):
            if self.held.total and self.path.exists():
                self._folder.rename(self._folder.with_name(f"{self._key}.{os.urandom(4).hex()}"))
            else:
                fs.remove(self._folder)

    def remove(self) -> None:
        """Delete this partial file and, now that they are useless, its abandoned twins."""
        self.close()
        for folder in _folders_for(self._folder.parent, self._key):
            if folder == self._folder or owner.is_running(folder.name) is False:
                with suppress(OSError):
                    fs.remove(folder)

    def _hold(self, held: Ranges) -> None:
        with self.lock:
            self.hasher.stop()
            self.held = held
            self._restart_hash()
            with self._saving:
                self._write_record(self._snapshot())

    def _restart_hash(self) -> None:
        self.hasher = TrailingHasher(self.path, self._algorithms)
        self.hasher.advance(self.held.prefix)

    def _write(self, data: memoryview) -> int:
        try:
            return os.write(self._data, data)
        except OSError as exc:
            exc.filename = str(self._folder.parent)
            raise

    def _snapshot(self) -> bytes:
        return json.dumps([self.size, self.version, self.held.spans()]).encode()

    def _write_record(self, body: bytes) -> None:
        os.lseek(self._record, 0, os.SEEK_SET)
        os.write(self._record, (b"%d %s\n" % (zlib.crc32(body), body)).ljust(_RECORD_SIZE))

    def _adopt(self) -> None:
        for saved in find_saved(self._folder.parent, self._key):
            if self.size is not None and (
                saved.size not in (None, self.size) or saved.held.extent > self.size
            ):
                continue
            with suppress(FileNotFoundError, PermissionError):  # another process was quicker
                data = saved.folder / "data"
                gone = owner.is_running(saved.folder.name) is False
                if gone and _is_ours(data):
                    saved.folder.rename(self._folder)
                else:
                    self._folder.mkdir(exist_ok=True)
                    fs.clone(data, self.path)
                if self.path.stat().st_size >= saved.held.extent:
                    self.held, self.version = saved.held, saved.version
                    self.size = saved.size if self.size is None else self.size
                return


def find_saved(parent: Path, key: str) -> list[Saved]:
    """The partial files for `key` whose records can be read, fullest first."""
    found = []
    for folder in _folders_for(parent, key):
        with suppress(OSError, ValueError, TypeError):
            crc, _, body = (folder / "record").read_bytes().partition(b"\n")[0].partition(b" ")
            if int(crc) == zlib.crc32(body):
                size, version, spans = json.loads(body)
                found.append(Saved(folder, size, version, Ranges(spans)))
    return sorted(found, key=lambda saved: -saved.held.total)


def _folders_for(parent: Path, key: str) -> list[Path]:
    return [parent / name for name in os.listdir(parent) if name.startswith(f"{key}.")]


def _is_ours(path: Path) -> bool:
    """Whether we can write to a file now, and make it read-only later."""
    status = path.stat()
    return bool(status.st_mode & 0o200) and getattr(os, "geteuid", int)() == status.st_uid


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | fs.BINARY, 0o666)
