"""The downloader's time, which stands still while the machine sleeps."""

from __future__ import annotations

import threading
import time

_LONGEST_GAP = 5.0  # while work is under way, the clock is read several times a second


class Clock:
    """Some systems' clocks count sleep, and all count the time that a process is stopped."""

    def __init__(self) -> None:
        self.is_watched = False  # so a long gap between two readings is sleep, and not idleness
        self._lock = threading.Lock()
        self._read_at = time.perf_counter()  # on Windows, time.monotonic ticks only every 15.6 ms
        self._slept = 0.0

    def now(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.perf_counter()
            if self.is_watched and self._read_at - before > _LONGEST_GAP:
                self._slept += self._read_at - before
            return self._read_at - self._slept
