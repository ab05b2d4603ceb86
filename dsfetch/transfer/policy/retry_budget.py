"""When to try again after a failure, and when to stop."""

from __future__ import annotations

import math

from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.replies import Fault, Kind


class Failures:
    """The failures of a host or of a source, since it last added a byte."""

    __slots__ = (
        "asked_at",
        "count",
        "failed_at",
        "fault",
        "missed_at",
        "misses",
        "ready_at",
        "since",
        "tried_at",
    )

    def __init__(self) -> None:
        self.count = 0
        self.misses = 0  # requests that did not fail, but were stopped before they added a byte
        self.fault: Fault | None = None
        self.ready_at = self.tried_at = self.missed_at = -math.inf
        self.since = self.failed_at = -math.inf  # the first request's start, and the last failure
        self.asked_at = -math.inf  # the start of the newest request that failed

    def add(self, fault: Fault, asked_at: float, now: float, tuning: Tuning) -> None:
        if not self.count:
            self.since = asked_at
        if not self.count or asked_at >= self.failed_at:  # requests that fail together count once
            self.count += 1
            self.failed_at = now
            self.ready_at = now + tuning.back_off(self.count)
        self.fault = fault
        self.asked_at = max(self.asked_at, asked_at)

    def note_try(self, now: float, tuning: Tuning) -> None:
        """While it fails, one request at a time finds out whether it works again."""
        self.tried_at = now
        if self.count:
            self.ready_at = now + tuning.back_off(self.count)

    def add_miss(self, asked_at: float, now: float, tuning: Tuning) -> None:
        if not self.misses or asked_at >= self.missed_at:  # those that miss together count once
            self.misses, self.missed_at = self.misses + 1, now
        self.ready_at = max(self.ready_at, now + tuning.back_off(self.misses))

    def clear(self) -> None:
        self.count = self.misses = 0
        self.ready_at = self.asked_at = -math.inf


class RetryBudget:
    """The time of the last progress, for a group of downloads that wait together."""

    __slots__ = ("_tuning", "delivered", "progress_at", "running", "was_promised")

    def __init__(self, tuning: Tuning, now: float, *, was_promised: bool = False) -> None:
        self._tuning = tuning
        self.progress_at = now
        self.delivered = 0  # bytes from other machines, less those that proved wrong
        self.was_promised = was_promised  # a host has said, in effect, that waiting will help
        self.running = 0

    @property
    def deadline(self) -> float:
        """Infinite until a mirror has earned a long wait. Before that, tries are counted."""
        is_earned = self.delivered > 0 or self.was_promised
        return self.progress_at + self._tuning.wait if is_earned else math.inf

    def restart(self, now: float) -> None:
        self.progress_at = max(self.progress_at, now)

    def add_progress(self, count: int, now: float) -> None:
        self.delivered += count
        self.progress_at = now

    def take_back(self, count: int) -> None:
        self.delivered -= count

    def take_promise(self) -> None:
        self.was_promised = True

    def count_stream(self, change: int) -> None:
        self.running += change

    def ready_at(self, failures: Failures) -> float:
        """One try is always made at the deadline, however long the pause has grown."""
        if failures.tried_at < (deadline := self.deadline):
            return min(failures.ready_at, deadline)
        return failures.ready_at

    def can_outlast(self, pause_end: float) -> bool:
        return bool(self.running) or pause_end <= self.progress_at + self._tuning.longest_pause

    def has_run_out(self, failures: Failures, least_retries: int = 0) -> bool:
        if failures.asked_at >= self.deadline:
            return True
        if not failures.count:
            return False
        tuning = self._tuning
        if tuning.retries is not None:
            return failures.count > max(tuning.retries, least_retries)
        return not (self.delivered > 0 or self.was_promised) and (
            failures.count > tuning.first_retries
            or failures.failed_at - failures.since >= tuning.first_contact
            or (failures.fault is not None and failures.fault.kind is Kind.SILENT)
        )
