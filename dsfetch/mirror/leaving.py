"""How far the volumes of an unfinished bundle have been written. They may since have been moved."""

from __future__ import annotations

from contextlib import suppress

from dsfetch import fs
from dsfetch.store.cache import Cache

FOLDER = "leaving"


class Written:
    """Losing it costs only time and room, so a cache that is full or read-only is no failure."""

    def __init__(self, cache: Cache, bundle: str) -> None:
        self._cache, self._path = cache, cache.home / FOLDER / bundle
        self.count = 0
        with suppress(OSError, ValueError):
            self.count = int(self._path.read_bytes())

    def reach(self, number: int) -> None:
        if number > self.count:
            self.count = number
            with suppress(OSError):
                self._cache.folder(FOLDER)
                fs.write_atomically(self._path, str(number).encode(), durable=False)

    def forget(self) -> None:
        with suppress(OSError):
            fs.remove(self._path)
