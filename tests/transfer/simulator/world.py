"""Links and hosts, as far as a download can tell them apart."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dsfetch.transfer.ranges import OPEN_END
from dsfetch.transfer.replies import Answer, Fault, Kind

SEGMENT = 1448


class Outage(NamedTuple):
    start: float
    stop: float
    # refuse: connections are reset. drop: packets vanish, and open connections never recover.
    # silent: it accepts requests and never answers them. 503 and 500: that status.
    kind: str


@dataclass(eq=False)
class Site:
    name: str = "a"
    round_trip: float = 0.002
    loss: float = 0
    first_byte: float = 0
    rate: float = 5e6  # for each connection
    total_rate: float = math.inf
    # Then a connection starts slowly, has its own luck, and when cut loses what is on the way.
    has_tcp: bool = False
    record: int = 1  # bytes arrive in blocks of this size, as over TLS
    outages: list = field(default_factory=list)
    quota: tuple = ()  # requests, and the seconds in which they are allowed
    most_connections: int = 0
    expires: float = math.inf  # later requests get 403, as for a presigned URL
    status: int = 0
    ignores_range: object = False  # or the numbers of the requests for which it does
    breaks_range: bool = False
    same_part: bool = False
    short_range: int = 0
    cut_after: int = 0
    no_length: bool = False
    wrong: bool = False
    size_factor: float = 1
    endless: bool = False
    # What it has seen.
    requests: list = field(default_factory=list)  # their times
    sent: float = 0
    peak: int = 0
    paused_until: float = -1  # as it has told the client
    _used: tuple = (-1, 0)

    @property
    def is_honest(self):
        return not (self.wrong or self.endless) and self.size_factor == 1

    @property
    def is_good(self):
        """Whether it can give a whole file, outside its outages."""
        cannot_finish = self.cut_after and (self.ignores_range is True or self.breaks_range)
        is_broken = self.status or self.same_part or cannot_finish or self.expires < math.inf
        return self.is_honest and not is_broken

    @property
    def connection_rate(self):
        if not self.loss:
            return self.rate
        return min(self.rate, 1.22 * SEGMENT / self.round_trip / math.sqrt(self.loss))  # Mathis

    def rate_after(self, received):
        """In slow start, each byte that arrives widens the window by one."""
        return (10 * SEGMENT + received) / self.round_trip if self.has_tcp else math.inf

    def outage_at(self, now):
        return next((o.kind for o in self.outages if o.start <= now < o.stop), None)

    def reply(self, size, span, running, now):
        """The answer and the offset at which its bytes really end, or a Fault."""
        status = self.status or {"503": 503, "500": 500}.get(self.outage_at(now), 0)
        if status or now >= self.expires:
            kinds = {404: Kind.MISSING, 500: Kind.TRANSIENT, 503: Kind.BUSY}
            raise Fault(kinds.get(status, Kind.FORBIDDEN), f"HTTP {status or 403}")
        if 0 < self.most_connections < running:
            raise Fault(Kind.BUSY, "HTTP 429", pause=0)
        if self.quota:
            window = now // self.quota[1]
            self._used = window, 1 + self._used[1] * (self._used[0] == window)
            if self._used[1] > self.quota[0]:
                self.paused_until = (window + 1) * self.quota[1]
                raise Fault(Kind.BUSY, "HTTP 429", pause=math.ceil(self.paused_until - now))
        return self._content(int(size * self.size_factor), span)

    def _content(self, size, span):
        ignores = self.ignores_range is True or len(self.requests) in (self.ignores_range or ())
        if self.endless:
            return Answer(), OPEN_END
        if self.same_part and size > 1:
            return Answer(0, size // 2, size, ranged=True), size // 2
        if not span or ignores:
            return Answer() if self.no_length else Answer(0, size, size), size
        if self.breaks_range or span[0] >= size:
            raise Fault(Kind.BAD_RANGE, "HTTP 416")
        stop = min(span[1], size, span[0] + (self.short_range or size))
        return Answer(span[0], stop, size, ranged=True), stop
