"""A download's bytes so far: in memory while it is small and quick, and otherwise on disk."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, owner
from dsfetch.access import OPEN, Access, restrict
from dsfetch.digest import CHUNK, Digest, Hasher
from dsfetch.model import FileSpec
from dsfetch.transfer.disk.partial import (
    PartialFile,
    Progress,
    read_saved,
)
from dsfetch.transfer.ranges import Ranges, Span


class Spool:
    def __init__(self, parent: Path, file: FileSpec, most_in_memory: int) -> None:
        self.lock = threading.RLock()
        self.size = file.size
        self.version = ""
        self.written = Ranges()  # replaced by a new object whenever bytes are dropped
        self.is_worth_keeping = True  # if it is left unfinished
        self._parent = parent
        self._file = file
        self._most_in_memory = most_in_memory
        self._memory = bytearray()
        self._partial: PartialFile | None = None
        self._leftovers: list[Path] = []
        self._snapshot = Progress(file.size, "", [])
        self._is_closed = False
        self._access = OPEN

    @property
    def is_in_memory(self) -> bool:
        return self._partial is None

    def resume(self, leftovers: list[Path]) -> None:
        """Take over the fullest partial file that an earlier run left."""
        pinned = self._file.size
        self._leftovers = leftovers
        for saved in read_saved(self._leftovers):
            size, version, spans = saved.progress
            fits = pinned is None or (size in (None, pinned) and Ranges(spans).extent <= pinned)
            # With no hash and no version, nothing would show that the file has since changed.
            if spans and fits and (self._file.shows_damage or version):
                partial = PartialFile(self._parent, self._file)
                if partial.adopt(saved):
                    self.size = size if pinned is None else pinned
                    self.version, self.written, self._partial = version, Ranges(spans), partial
                    partial.open(self._take_snapshot())
                    partial.hash_up_to(self.written.prefix)
                    return
                partial.remove()

    def restrict(self, access: Access) -> None:
        """Call this with the lock held, before bytes that not everyone may read are written."""
        self._access = access
        if self._partial and not self._is_closed:
            restrict(self._partial.path, access)

    def write(self, offset: int, data: memoryview) -> None:
        """Call this with the lock held, and only for bytes that are not yet written."""
        if (
            self._partial is None
            and max(offset + len(data), self.size or 0) <= self._most_in_memory
        ):
            self._memory += bytes(max(0, offset - len(self._memory)))
            self._memory[offset : offset + len(data)] = data
            self.written.add(offset, offset + len(data))
            return
        partial = self._on_disk()
        while data:
            count = partial.write(offset, data)
            self.written.add(offset, offset + count)
            offset, data = offset + count, data[count:]
        partial.hash_up_to(self.written.prefix)

    def read(self, offset: int, most: int) -> bytes:
        """The bytes from `offset` on that have arrived, if any. They are not yet verified."""
        with self.lock:
            gaps = self.written.gaps(offset, offset + most)
            count = (gaps[0][0] if gaps else offset + most) - offset
            if count <= 0 or self._is_closed:
                return b""
            if self._partial:
                return self._partial.read(offset, count)
            return bytes(self._memory[offset : offset + count])

    def checksum(self, spans: Iterable[Span]) -> int:
        """A cheap fingerprint of some bytes, to see later whether they were replaced."""
        crc = 0
        for start, stop in spans:
            for offset in range(start, stop, CHUNK):
                crc = zlib.crc32(self.read(offset, min(CHUNK, stop - offset)), crc)
        return crc

    def digest(self, is_cancelled: Callable[[], bool]) -> Digest | None:
        with self.lock:  # a request may still be writing its last bytes
            size, partial = self.written.prefix, self._partial
            if partial is None:
                del self._memory[size:]
                hasher = Hasher(self._file.hashes, size)
                hasher.update(memoryview(self._memory))
                return hasher.digest()
        return partial.digest(size, is_cancelled)

    def keep_only(self, progress: Progress, set_aside: Path | None) -> None:
        with self.lock:
            if set_aside:
                self._on_disk()
            self.size, self.version, self.written = *progress[:2], Ranges(progress.spans)
            self._snapshot = progress
            if self._partial:
                self._partial.start_again(progress, set_aside)
                self.restrict(self._access)
                self._partial.hash_up_to(self.written.prefix)

    def save(self) -> None:
        """Make what has arrived survive a kill."""
        with self.lock:
            if self._is_closed or not self.written.total:
                return
            partial = self._on_disk()
            self._take_snapshot()
        partial.save(lambda: self._snapshot)

    def finish(self) -> Path | bytearray:
        """The verified bytes, for the caller to commit. Then call `remove`, or `release`."""
        with self.lock:
            if self._partial:
                self.save()  # so that a failed commit costs no second download
                self._partial.close()
            self._is_closed = True
            return self._partial.path if self._partial else self._memory

    def release(self) -> None:
        """Leave what has arrived for a later run."""
        with self.lock, suppress(OSError):  # the failure that led here is the one to report
            with suppress(OSError):
                self.save()
            self._is_closed, self._memory = True, bytearray()
            is_wanted = self.is_worth_keeping and self.written.total
            if self._partial and is_wanted and self._partial.path.exists():
                self._partial.leave_for_later()
            elif self._partial:
                self._partial.remove()

    def remove(self) -> None:
        """Delete the bytes and, now that they are useless, those that dead processes left."""
        with self.lock, suppress(OSError):
            self._is_closed, self._memory = True, bytearray()
            if self._partial:
                self._partial.remove()
            for folder in self._leftovers:
                if owner.is_running(folder.name) is False:
                    fs.remove(folder)

    def _take_snapshot(self) -> Progress:
        self._snapshot = Progress(self.size, self.version, self.written.spans())
        return self._snapshot

    def _on_disk(self) -> PartialFile:
        if self._partial is None:
            partial = PartialFile(self._parent, self._file)
            try:
                partial.open(Progress(self.size, self.version, []))
                restrict(partial.path, self._access)
                for start, stop in self.written.spans():
                    while start < stop:
                        start += partial.write(start, memoryview(self._memory)[start:stop])
            except OSError:  # the bytes are still in memory
                partial.remove()
                raise
            self._partial, self._memory = partial, bytearray()
        return self._partial
