"""One host, as all the files of a run see it."""

from __future__ import annotations

import math
from typing import NamedTuple

from dsfetch.transfer.policy.ramp import Ramp, Totals
from dsfetch.transfer.policy.retry_budget import Failures, RetryBudget
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.replies import Fault, Kind

_FADE = 1.02


class Reputation(NamedTuple):
    """What is remembered of a host from one run to the next."""

    speed: float
    failures: float = 0.0

    def with_speed(self, speed: float) -> Reputation:
        return Reputation((self.speed * speed**3) ** 0.25, self.failures)

    def with_failure(self, most: float) -> Reputation:
        return Reputation(self.speed, min(self.failures + 1, most))


class Host:
    def __init__(self, name: str, reputation: Reputation, tuning: Tuning) -> None:
        self.name = name  # empty for this machine
        self.reputation = reputation
        self.failures = Failures()
        self.ramp = Ramp(tuning)
        self.running = self.received = 0
        self.relaying: set[object] = set()  # the replies for which it waits on its own source
        self.cap = self._most = tuning.connections
        self.paused_until = -math.inf
        self.fault: Fault | None = None  # the latest that concerns all its files
        self._last_failed: object = None
        self.has_answered = self.has_delivered = False
        self.is_far = False
        self.latency = 0.0  # from a request to its reply's headers
        self.last_latency = 0.0  # longer than that while packets wait in a queue
        self._tuning = tuning
        self._connection_seconds = self._counted_at = 0.0
        self._most_unproven = tuning.usual_connections
        self._usual_gap = 0.0  # the longest recent silence that ended in data
        self._active_at = self._started_at = 0.0
        self._quickest = math.inf  # the shortest time that a whole file has lately taken
        self._unanswered_for = 0.0  # by requests that have since ended
        self._relax_at = math.inf
        self._relax_after = tuning.relax_after / 2

    def allow(self, seconds: float) -> float:
        """A limit on silence, made longer for a host that is usually slow."""
        return max(seconds, self._tuning.slowness * self._usual_gap)

    def silence(self, now: float) -> float:
        if self.relaying:
            return 0.0
        return max(self._unanswered_for, now - self._active_at if self.running else 0.0)

    def probe_interval(self, now: float) -> float:
        """How long a request may stall before another is sent. It grows with the silence."""
        grown = min(self.silence(now) / 2, self._tuning.longest_back_off)
        return max(self.allow(self._tuning.stall_after), grown)

    def has_slot(self, now: float) -> bool:
        if now >= self._relax_at:
            self.cap += 1
            self._relax_at = now + self._tuning.relax_after if self.cap < self._most else math.inf
        if self.running and now - self._started_at >= self._tuning.brief:
            self._quickest = math.inf
        # On a very short link, more requests at once would only make the threads queue.
        is_useful = self.running * self._tuning.own_time <= self._quickest
        most = min(self.cap, max(self._most_unproven, self.ramp.allowed))
        return is_useful and self.running < most

    def totals(self, now: float, received_by_all: int) -> Totals:
        self._count_connections(now)
        return Totals(now, self._connection_seconds, self.received, received_by_all)

    def _count_connections(self, now: float) -> None:
        self._connection_seconds += self.running * (now - self._counted_at)
        self._counted_at = now

    def is_given_up(self, retry_budget: RetryBudget) -> bool:
        if fault := self.failures.count and self.failures.fault:
            # An error status may be about one file. No connection is about them all.
            is_certain = fault.kind in (Kind.UNREACHABLE, Kind.SILENT)
            if retry_budget.has_run_out(
                self.failures, 0 if is_certain else self._tuning.first_retries
            ):
                return True
        return not retry_budget.can_outlast(self.paused_until)

    def started(self, now: float) -> None:
        if not self.running:
            if now - self._counted_at > self._tuning.forget_after:
                self.ramp = Ramp(self._tuning)
            self._active_at = now
        self._count_connections(now)
        self.running += 1
        self._started_at = now
        self.failures.note_try(now, self._tuning)

    def ended(self, now: float) -> None:
        silence, limit = self.silence(now), self.allow(self._tuning.hedge_after)
        if silence >= limit:
            if not self._unanswered_for:
                self.blame()
            self._unanswered_for = silence
        self._count_connections(now)
        self.running -= 1

    def took(self, seconds: float) -> None:
        self._quickest = min(self._quickest * _FADE, seconds)

    def note_activity(self, now: float, gap: float) -> None:
        self._active_at, self._unanswered_for = now, 0.0
        self._usual_gap = max(self._usual_gap, gap)

    def answered(self, now: float, latency: float, *, multiplexed: bool) -> None:
        self.has_answered = True
        self._usual_gap /= 2
        self.note_activity(now, latency)
        self.latency = min(latency, (self.latency + latency) / 2) if self.latency else latency
        self.last_latency = latency
        if self.name and self.latency >= self._tuning.long_latency:
            self.is_far = True
        if multiplexed and self.is_far and self.cap == self._most == self._tuning.connections > 1:
            usual = min(self._most, self._tuning.usual_connections)
            self.cap = self._most = self._most_unproven = usual * self._tuning.multiplexed

    def delivered(self) -> None:
        self.has_delivered = True
        self._last_failed = None
        if self.failures.count:
            self.failures.clear()

    def failed(self, fault: Fault, file: object, asked_at: float, now: float) -> None:
        is_about_one_file = fault.kind is Kind.TRANSIENT and file is self._last_failed
        self._last_failed = file
        if is_about_one_file:
            return
        self.fault = fault
        self.failures.add(fault, asked_at, now, self._tuning)
        if self.failures.count >= self._tuning.failing_after:
            # It fails with one connection too, so their number was not the cause.
            self.cap, self._relax_at = self._most, math.inf

    def found_far(self) -> None:
        self.is_far = True

    def pause(self, until: float, fault: Fault) -> None:
        if until > self.paused_until:
            self.paused_until, self.fault = until, fault

    def shrink(self, now: float) -> None:
        """Allow only the connections that are open now. One more is tried later."""
        if now + self._relax_after > self._relax_at + self._tuning.quota_pause or (
            self._relax_at == math.inf
        ):
            self._relax_after = min(2 * self._relax_after, self._tuning.longest_relax)
        self.cap = max(1, min(self.cap, self.running))
        self._relax_at = now + self._relax_after if self.cap < self._most else math.inf

    def blame(self) -> None:
        self.reputation = self.reputation.with_failure(self._tuning.most_failures)

    def praise(self, speed: float | None) -> None:
        reputation = self.reputation.with_speed(speed) if speed else self.reputation
        self.reputation = Reputation(reputation.speed, reputation.failures / 2)
