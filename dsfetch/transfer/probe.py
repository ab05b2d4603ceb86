"""Trying a URL briefly, to report on its mirror."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from dsfetch.model import FileSpec, Route
from dsfetch.transfer.policy.host import Reputation
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Fault, Kind

DEFAULT_TIMEOUT = 8  # seconds, unless the user gives a timeout
_SAMPLE = 2 << 20
_SAMPLE_SECONDS = 2
_STATES = {
    Kind.UNREACHABLE: "unreachable",
    Kind.SILENT: "silent",
    Kind.BUSY: "busy",
    Kind.MISSING: "missing",
    Kind.WRONG: "wrong",
    **dict.fromkeys((Kind.REFUSED, Kind.FORBIDDEN, Kind.INTERCEPTED), "refused"),
}


class Probe(NamedTuple):
    state: str  # `ok`, `failing`, or one of _STATES
    reason: str = ""
    latency: float | None = None  # seconds to the reply's headers
    speed: float | None = None  # bytes a second, on one connection
    ranges: bool | None = None

    def applied_to(self, reputation: Reputation, file: FileSpec) -> Reputation:
        if self.state != "ok":
            is_excused = self.state == "missing"
            return reputation if is_excused else reputation.with_failure(Tuning().most_failures)
        is_measured = self.speed and (file.size or 0) > _SAMPLE // 8
        return Reputation(
            (reputation.with_speed(self.speed or 0) if is_measured else reputation).speed
        )


def probe(opener: Opener, route: Route, file: FileSpec, control: Control, seconds: float) -> Probe:
    """Read the start of a file."""
    opener.prepare(route.url)
    timer = threading.Timer(min(seconds + _SAMPLE_SECONDS, threading.TIMEOUT_MAX), control.cancel)
    timer.start()
    try:
        return _sample(opener, route, file, (0, _SAMPLE), control)
    except Fault as fault:
        if control.is_cancelled:
            return Probe("silent", f"no data in {seconds:g} s")
        return Probe(_STATES.get(fault.kind, "failing"), fault.reason)
    finally:
        timer.cancel()


def _sample(
    opener: Opener, route: Route, file: FileSpec, span: Span | None, control: Control
) -> Probe:
    asked_at = time.perf_counter()
    try:
        body = opener.scheme_of(route.url).open(route, file, lambda: span, control)
    except Fault as fault:
        if fault.kind is not Kind.BAD_RANGE:
            raise
        return _sample(opener, route, file, None, control)
    try:
        answered_at, answer = time.perf_counter(), body.answer
        if (
            None not in (answer.total, file.size)
            and answer.total != file.size
            and not answer.gzipped
        ):
            raise Fault(Kind.WRONG, f"has {answer.total:,} bytes, not {file.size:,}")
        received = 0
        for chunk in body.chunks:
            received += len(chunk)
            if received >= _SAMPLE or time.perf_counter() - answered_at > _SAMPLE_SECONDS:
                break
        if not received:
            control.check()
        speed = received / max(time.perf_counter() - answered_at, 1e-3)
        return Probe("ok", "", round(answered_at - asked_at, 4), round(speed), answer.ranged)
    finally:
        body.close()
