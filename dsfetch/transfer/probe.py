"""Trying a URL briefly, to report on its mirror."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from dsfetch.errors import DsfetchError
from dsfetch.model import FileSpec, Route
from dsfetch.transfer.engine import Engine
from dsfetch.transfer.faults import Fault, Kind

_SAMPLE = 2 << 20
_SAMPLE_SECONDS = 2
_PATIENCE = 8
_STATES = {
    Kind.UNREACHABLE: "unreachable",
    Kind.SILENT: "silent",
    Kind.BUSY: "busy",
    Kind.MISSING: "missing",
    Kind.WRONG: "wrong",
    Kind.REFUSED: "refused",
}


class Probe(NamedTuple):
    state: str  # `ok`, `failing`, or one of _STATES
    reason: str = ""
    latency: float | None = None  # seconds to the reply's headers
    speed: float | None = None  # bytes a second, on one connection
    ranges: bool | None = None


def probe(engine: Engine, route: Route, file: FileSpec) -> Probe:
    """Read the start of a file, and let the engine remember how that went."""
    outcome: list[Probe | DsfetchError] = []

    def attempt() -> None:
        try:
            outcome.append(_sample(engine, route, file, (0, _SAMPLE)))
        except Fault as fault:
            outcome.append(Probe(_STATES.get(fault.kind, "failing"), fault.reason))
        except DsfetchError as error:
            outcome.append(error)

    engine.opener.prepare(route.url)
    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    result = outcome[0] if outcome else Probe("silent", f"no data in {_PATIENCE} s")
    if isinstance(result, DsfetchError):
        raise result
    host = engine.hosts[route.url]
    if result.state == "ok":
        host.failures, host.used = 0, True
        if result.speed and (file.size or 0) > _SAMPLE // 8:
            host.record_speed(result.speed)
    elif result.state != "missing":
        host.record_failure()
    return result


def _sample(engine: Engine, route: Route, file: FileSpec, span: tuple[int, int] | None) -> Probe:
    asked_at = time.monotonic()
    try:
        body = engine.opener.open(route, file, span)
    except Fault as fault:
        if fault.kind is not Kind.BAD_RANGE:
            raise
        return _sample(engine, route, file, None)
    try:
        answered_at = time.monotonic()
        if None not in (body.total, file.size) and body.total != file.size and not body.gzip_label:
            raise Fault(Kind.WRONG, f"has {body.total:,} bytes, not {file.size:,}")
        received = 0
        for chunk in body.chunks:
            received += len(chunk)
            if received >= _SAMPLE or time.monotonic() - answered_at > _SAMPLE_SECONDS:
                break
        speed = received / max(time.monotonic() - answered_at, 1e-3)
        return Probe("ok", "", round(answered_at - asked_at, 4), round(speed), body.ranged)
    finally:
        body.close()
