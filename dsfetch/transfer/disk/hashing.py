"""Hashing a file while it is still being downloaded."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsfetch.digest import CHUNK, Digest, Hasher

_MOST_QUEUED = 8 * CHUNK


class TrailingHasher:
    """Follows the unbroken start of a file, in a thread of its own.

    Bytes that arrive in order are hashed from memory. The others are read back from the file
    once the gap before them closes, so memory stays bounded whatever the order.
    """

    def __init__(self, path: Path, algorithms: Iterable[str]) -> None:
        self._path = path
        self._hasher = Hasher(algorithms)
        self._ready = 0  # every byte before this is in the file
        self._queue: deque[tuple[int, memoryview]] = deque()
        self._queued = 0
        self._changed = threading.Condition()
        self._stopping = False
        self._thread: threading.Thread | None = None

    def advance(self, ready: int, offset: int = -1, data: memoryview | None = None) -> None:
        """Note how far the file is unbroken, and the bytes that were just written."""
        with self._changed:
            if data is not None and offset == self._ready:
                self._queue.append((offset, data))
                self._queued += len(data)
            self._ready = ready
            if (
                ready - self._hasher.size >= CHUNK and not self._stopping
            ):  # else, not worth a thread
                if self._thread is None:
                    self._thread = threading.Thread(target=self._follow, daemon=True)
                    self._thread.start()
                self._changed.notify_all()

    def wait_for_room(self) -> None:
        with self._changed:
            if self._queued > _MOST_QUEUED:
                # Behind a long stretch that must be read back, waiting would stall the download.
                if self._queue and self._queue[0][0] - self._hasher.size <= CHUNK:
                    self._changed.wait_for(lambda: self._queued <= _MOST_QUEUED // 2, timeout=1)
                if self._queued > _MOST_QUEUED:
                    self._queue.clear()
                    self._queued = 0

    def finish(self, cancel: threading.Event) -> Digest:
        self.stop()
        self._stopping = False
        while self._step():
            if cancel.is_set():
                raise KeyboardInterrupt
        return self._hasher.digest()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join()
            self._thread = None

    def _follow(self) -> None:
        with suppress(OSError):  # `finish` will meet the same error, and can report it
            while not self._stopping:
                if not self._step():
                    with self._changed:
                        self._changed.wait(0.05)

    def _step(self) -> bool:
        """Hash the next chunk, if there is one."""
        at = self._hasher.size
        data: bytes | memoryview = b""
        with self._changed:
            stop = self._queue[0][0] if self._queue else self._ready
            if self._queue and stop == at:
                data = self._queue.popleft()[1]
                self._queued -= len(data)
                if self._queued <= _MOST_QUEUED // 2:
                    self._changed.notify_all()
        if at < stop:
            with open(self._path, "rb", buffering=0) as stream:
                stream.seek(at)
                data = stream.read(min(CHUNK, stop - at))
        self._hasher.update(data)
        return bool(data)
