"""Measuring speed."""

from __future__ import annotations

from collections import deque


class Meter:
    """Bytes a second, over the last `window` seconds."""

    __slots__ = ("_samples", "_window", "started")

    def __init__(self, started: float, count: int, window: float) -> None:
        self.started = started
        self._window = window
        self._samples = deque([(started, count)])

    def speed(self, now: float, count: int) -> float:
        """The speed, given the `count` of bytes so far."""
        samples = self._samples
        if now > samples[-1][0]:
            samples.append((now, count))
        while len(samples) > 2 and now - samples[1][0] >= self._window:
            samples.popleft()
        then, before = samples[0]
        return (count - before) / (now - then) if now > then else 0.0
