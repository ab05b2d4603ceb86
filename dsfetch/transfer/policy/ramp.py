"""How many connections to one source are worth having, on a short link."""

from __future__ import annotations

import math

from dsfetch.transfer.policy.tuning import Tuning


class Ramp:
    """Tries more connections, and keeps them while each adds a fair share of speed."""

    __slots__ = ("_before", "_mark", "_next_trial", "_setbacks", "_tuning", "allowed")

    def __init__(self, tuning: Tuning) -> None:
        self.allowed = 1
        self._tuning = tuning
        self._mark: tuple[float, int] | None = None  # time and bytes when all were flowing
        self._before: tuple[int, float] | None = None  # connections and speed before this trial
        self._next_trial = -math.inf
        self._setbacks = 0

    def open_fully(self, cap: int) -> None:
        """On a long link one connection never fills the line, and a trial would cost too long."""
        self.allowed = cap

    def adjust(self, flowing: int, received: int, latency: float, cap: int, now: float) -> None:
        tuning = self._tuning
        self.allowed = min(self.allowed, cap)
        if self._mark is None:
            if flowing >= self.allowed and now >= self._next_trial:
                self._mark = now, received
            return
        # TCP needs some round trips to reach its speed.
        settle = (tuning.speed_window if self._setbacks else tuning.first_measure) + 2 * latency
        if now - self._mark[0] < settle:
            return
        speed = (received - self._mark[1]) / (now - self._mark[0])
        before, self._before, self._mark = self._before, None, None
        if before and speed < before[1] * (1 + tuning.least_gain * (self.allowed / before[0] - 1)):
            # Links change, so try again later, less and less often.
            self.allowed = before[0]
            self._next_trial = now + tuning.ramp_rest * 2**self._setbacks
            self._setbacks += 1
        elif speed and self.allowed < cap:
            self._before = self.allowed, speed
            self.allowed = min(
                cap, max(2 * self.allowed, 0 if self._setbacks else tuning.first_ramp)
            )

    def start_measuring(self, received: int, now: float) -> None:
        """At the first reply, so that the first trial need not wait for a tick."""
        if self.allowed == 1 and self._mark is None and not self._setbacks:
            self._mark = now, received
