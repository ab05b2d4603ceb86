"""How many connections to one source are worth having."""

from __future__ import annotations

from dsfetch.transfer.policy.pace import WINDOW
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.stream import Stream


class Ramp:
    """Doubles the connections while each new one adds a fair share of speed."""

    def __init__(self) -> None:
        self._trial: tuple[int, float] | None = None  # connections and speed before the doubling
        self._full_since: float | None = None  # when all the connections allowed were flowing
        self._settle = 0.2
        self._next_trial = 0.0
        self._rest = 4.0

    def adjust(self, source: Source, streams: list[Stream], now: float) -> None:
        source.allowance = min(source.allowance, source.host.cap)
        settle = self._settle + 2 * source.latency  # TCP needs some round trips to reach speed
        if len(streams) != source.allowance or now < self._next_trial:
            return
        if self._full_since is None and all(stream.meter for stream in streams):
            self._full_since = now if self._trial else streams[0].asked_at + source.latency
        if self._full_since is None or now - self._full_since < settle:
            return
        self._full_since = None
        speed = sum(stream.speed(now) or source.stream_speed or 0 for stream in streams)
        if self._trial:
            count, before = self._trial
            self._trial = None
            if speed < before * (1 + 0.4 * (len(streams) / count - 1)):
                source.allowance = min(count, source.allowance)
                # Links change, so try again later, less and less often.
                self._next_trial, self._rest = now + self._rest, self._rest * 2
                self._settle = WINDOW
                return
        if speed and source.allowance < source.host.cap:
            self._trial = (source.allowance, speed)
            source.allowance = min(source.allowance * 2, source.host.cap)
