"""A copy of one reply's body, made as it passes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from dsfetch.digest import Hasher
from dsfetch.store.blobs import SMALL
from dsfetch.store.cache import Cache


class Capture:
    """A small body stays in memory, so that it can be searched for secrets before it is stored."""

    def __init__(self, cache: Cache, on_close: Callable[[Capture], None]) -> None:
        self.hasher = Hasher()
        self.memory = bytearray()
        self.path: Path | None = None
        self.is_whole = False
        self.error: OSError | None = None  # the child gets its reply even if the disk is full
        self._cache, self._on_close = cache, on_close
        self._stack = ExitStack()
        self._file: BinaryIO | None = None

    def take(self, data: bytes | None) -> None:
        """None marks the end."""
        if self.error:
            return
        try:
            if data is None:
                if self._file:
                    self._file.close()
                self.is_whole = True
            else:
                self._write(data)
        except OSError as exc:
            self.error = exc

    def close(self) -> None:
        with suppress(OSError), self._stack:
            self._on_close(self)

    def _write(self, data: bytes) -> None:
        self.hasher.update(data)
        if self._file is None and self.hasher.size > SMALL:
            self.path = self._stack.enter_context(self._cache.scratch()) / "reply"
            self._file = self._stack.enter_context(self.path.open("wb"))
            self._file.write(self.memory)
        if self._file:
            self._file.write(data)
        else:
            self.memory += data
