"""Hashing a file while it is still being downloaded."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsfetch.digest import CHUNK, Digest, Hasher


class TrailingHasher:
    """Follows the unbroken start of a file in a thread of its own.

    It reads back what was written, so ranges may arrive in any order with nothing held in
    memory, and the hash is of the bytes that will be published.
    """

    def __init__(self, path: Path, algorithms: Iterable[str]) -> None:
        self._path = path
        self._hasher = Hasher(algorithms)
        self._ready = 0
        self._wake = threading.Event()
        self._stopping = False
        self._thread: threading.Thread | None = None

    @property
    def backlog(self) -> int:
        return self._ready - self._hasher.size

    def advance(self, ready: int) -> None:
        self._ready = ready
        if self.backlog >= CHUNK:  # a small file is not worth a thread
            if self._thread is None:
                self._thread = threading.Thread(target=self._follow, daemon=True)
                self._thread.start()
            self._wake.set()

    def finish(self, cancel: threading.Event) -> Digest:
        self.stop()
        self._stopping = False
        self._catch_up(cancel)
        if cancel.is_set():
            raise KeyboardInterrupt
        return self._hasher.digest()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._thread is not None:
            self._thread.join()
            self._thread = None

    def _follow(self) -> None:
        with suppress(OSError):  # `finish` will meet the same error, and can report it
            while self._wake.wait() and not self._stopping:
                self._wake.clear()
                self._catch_up(threading.Event())
                if self._stopping:
                    return

    def _catch_up(self, cancel: threading.Event) -> None:
        buffer = memoryview(bytearray(min(CHUNK, max(self.backlog, 1))))
        with open(self._path, "rb", buffering=0) as stream:
            stream.seek(self._hasher.size)
            while self.backlog > 0 and not self._stopping and not cancel.is_set():
                count = stream.readinto(buffer[: self.backlog])
                if not count:
                    return
                self._hasher.update(buffer[:count])
