"""How many connections to one host help, found by trying more.

Under loss, or a limit on each connection, another connection adds its share of speed. Behind a
shared bottleneck it only takes that share from the others, which may be another host's.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dsfetch.transfer.policy.tuning import Tuning


class Totals(NamedTuple):
    """Running sums, up to `now`."""

    now: float
    connection_seconds: float  # of the host
    received: int  # from the host
    received_by_all: int


class _Rates(NamedTuple):
    connections: float
    speed: float
    speed_of_all: float


class Ramp:
    def __init__(self, tuning: Tuning) -> None:
        self.proven = 1  # so many are known to help
        self.allowed = 1  # more than `proven` during a trial
        self.has_gained = False  # a trial has succeeded
        self._tuning = tuning
        self._start: Totals | None = None  # of the window that is being measured
        self._last: _Rates | None = None  # the window before; in a trial, the one before that began
        self._wait_until = self._trial_since = -math.inf
        self._setbacks = 0

    @property
    def is_on_trial(self) -> bool:
        return self.allowed > self.proven

    @property
    def is_eager(self) -> bool:
        """One connection is seldom the best number, so the first trial does not wait."""
        return self.proven == 1 and not self._setbacks

    def assume(self, count: int) -> None:
        """On a long link one connection never fills the line, and a trial would cost too long."""
        if count > self.proven:
            self.proven = self.allowed = count
            self._start = self._last = None

    def start_measuring(self, totals: Totals) -> None:
        """At the first reply, so that the first trial need not wait for a tick."""
        if self._start is None and self._wait_until == -math.inf:
            self._start = totals

    def rest(self) -> None:
        """More connections are of no use at the moment, so a measure would mean nothing."""
        self.allowed, self._start, self._last = self.proven, None, None

    def adjust(self, totals: Totals, latency: float, cap: int, *, is_connecting: bool) -> None:
        tuning, now = self._tuning, totals.now
        if self._start is None:
            # A trial's requests are short, so after a while one is always connecting.
            is_young = now < self._trial_since + self.trial_time(latency)
            if self.is_on_trial and is_connecting and is_young:
                self._wait_until = max(self._wait_until, now + 2 * latency)
            elif now >= self._wait_until:
                self._start = totals
            return
        if (seconds := now - self._start.now) < self._window(latency):
            return
        pairs = zip(totals[1:], self._start[1:], strict=True)
        rates = _Rates(*((total - before) / seconds for total, before in pairs))
        last, self._last, self._start = self._last, rates, totals
        if self.is_on_trial and last:
            self._conclude(last, rates, cap, now)
        elif self.is_eager and latency >= tuning.long_latency:
            self._try_more(rates, tuning.usual_connections, cap)
        elif latency < tuning.brief or (last and rates.speed < tuning.slow_start * last.speed):
            self._try_more(rates, tuning.first_ramp if self.is_eager else 2, cap)

        if self._start is None:  # the new requests must connect, ask, and get past slow start
            self._trial_since = now
            self._wait_until = max(self._wait_until, now + 4 * latency)

    def trial_time(self, latency: float) -> float:
        """How long the requests of a trial should last."""
        return 1.5 * self._window(latency) + 2 * latency

    def _window(self, latency: float) -> float:
        # A server that throttles in bursts may have spoilt a short measure.
        tuning = self._tuning
        return (tuning.speed_window if self._setbacks else tuning.first_measure) + 2 * latency

    def _conclude(self, before: _Rates, after: _Rates, cap: int, now: float) -> None:
        tuning = self._tuning
        added = after.connections - before.connections
        gain = min(after.speed - before.speed, after.speed_of_all - before.speed_of_all)
        if added < 0.5:  # no request was worth starting, so nothing has been learnt
            self.rest()
        elif (share := gain * before.connections / before.speed / added) >= tuning.least_gain:
            self.proven, self.has_gained = self.allowed, True
            self._try_more(after, 4 if share >= tuning.full_gain else 2, cap)
        else:  # links change, so try again later, less and less often
            self.rest()
            self._wait_until = now + tuning.ramp_rest * 2**self._setbacks
            self._setbacks += 1

    def _try_more(self, rates: _Rates, factor: int, cap: int) -> None:
        # Many files have a connection each, however few are proven.
        count = min(cap, factor * max(self.proven, round(rates.connections)))
        if rates.speed and count > max(self.proven, round(rates.connections)):
            self.allowed, self._start = count, None
