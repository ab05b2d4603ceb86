"""Measuring speed, and capping it."""

from __future__ import annotations

import threading
import time
from collections import deque

from dsfetch.digest import CHUNK
from dsfetch.text import parse_size

WINDOW = 2.0  # seconds; long enough to span the bursts of a throttling server


class Meter:
    """Bytes a second, over the last few seconds."""

    def __init__(self, started: float) -> None:
        self.started = started
        self._samples = deque([(started, 0)])

    def speed(self, now: float, count: int) -> float:
        """The speed, given the `count` of bytes so far."""
        if now > self._samples[-1][0]:
            self._samples.append((now, count))
        while len(self._samples) > 2 and now - self._samples[1][0] >= WINDOW:
            self._samples.popleft()
        then, before = self._samples[0]
        return max(count - before, 0) / max(now - then, 1e-3)


class Limiter:
    """One cap on the sum of all connections."""

    def __init__(self, rate: int | float | str | None) -> None:
        self._rate = None if rate is None else parse_size(rate)
        self._lock = threading.Lock()
        self._free_at = 0.0
        self.read_size = int(min(CHUNK, max(1024, self._rate / 20))) if self._rate else CHUNK

    @property
    def is_binding(self) -> bool:
        """Whether the cap, not the network, is what holds the speed down."""
        return time.monotonic() < self._free_at + 0.25

    def delay(self, count: int) -> float:
        """How long to pause after receiving `count` bytes."""
        if not self._rate:
            return 0
        with self._lock:
            now = time.monotonic()
            due = max(self._free_at, now - 0.5) + count / self._rate if self._free_at else now
            self._free_at = due
            return due - now
