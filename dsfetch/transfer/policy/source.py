"""One URL of one file: how it has behaved, and whether to ask it again."""

from __future__ import annotations

import random

from dsfetch import progress
from dsfetch.model import FileSpec, Route
from dsfetch.text import without_login
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.hosts import Host

_RETRIES = 4
_RETRIES_ONCE_PROVEN = 7  # a host that has worked is probably behind a link that will return
_PATIENCE = (4, 8, 18)  # seconds of silence allowed, by how often the host has timed out
_LONGEST_WAIT = 45  # for Retry-After, summed since the last progress


class Source:
    def __init__(self, route: Route, tier: int, host: Host, file: FileSpec, retries: int | None):
        self.route = route
        self.tier = tier
        self.host = host
        self.label = without_login(route.url).partition("?")[0]  # a query may hold a signature
        self.fault: Fault | None = None  # the one to report
        self.dead = False
        self.benched = False  # passed over while another source may tell the file's size
        self.may_be_endless = False
        self.last_chance = False  # it has come off the bench, and is believed
        self.ranges: bool | None = None  # None: not known yet
        self.decode: bool | None = None  # whether its `Content-Encoding: gzip` is true
        self.second_chance = True
        self.absent = False  # a dsfetch mirror that has the file under neither name
        self.strikes = 0  # failures since the last progress
        self.ready_at = 0.0
        self.allowance = 0  # how many streams it may run
        self.stream_speed: float | None = None
        self.latency = 0.0
        self.delivered = 0
        self._retries = retries
        self._timeouts = 0
        self._waited = 0.0
        self._by_hash = route.by_hash + file.pin.hex if route.by_hash and file.hashes else ""

    @property
    def is_live(self) -> bool:
        return not (self.dead or self.benched)

    @property
    def patience(self) -> float:
        # Without ranges, hanging up would lose all that was sent.
        level = -1 if self.ranges is False else min(self.host.timeouts, len(_PATIENCE) - 1)
        return _PATIENCE[level]

    def progressed(self, count: int) -> None:
        self.delivered += count
        self.strikes, self._timeouts, self._waited = 0, 0, 0
        self.host.delivered = True

    def fail(self, fault: Fault, now: float, *, progressed: bool, others_flow: bool) -> None:
        """Decide what follows a failed request. `others_flow`: its other streams still work."""
        progress.detail(f"{self.label}: {fault.reason}")
        kind = fault.kind
        if kind in (Kind.MISSING, Kind.WRONG):
            self.reject(fault)
            return
        self.fault = self.fault if self.fault and self.fault.kind is Kind.WRONG else fault
        if kind is Kind.BAD_RANGE:
            self.ranges = False
        elif kind is Kind.OTHER_SIZE:
            self.benched = True
        elif progressed and kind is not Kind.REFUSED:
            return
        elif (kind is Kind.BUSY or others_flow) and self.host.shrink(now):
            self.ready_at = now + min(max(fault.retry_after, 0.1), _LONGEST_WAIT)
        elif kind is Kind.REFUSED:
            self._give_up()
        elif not self.strikes or now >= self.ready_at:  # streams that fail together count once
            self._back_off(fault, now)

    def reject(self, fault: Fault) -> None:
        """This URL does not hold the file; a dsfetch mirror may still have it by its hash."""
        if self.route.url != self._by_hash or self.fault is None or fault.kind is Kind.WRONG:
            self.fault = fault
        if self._by_hash and self.route.url != self._by_hash:
            self.route = self.route._replace(url=self._by_hash)
            return
        self.dead = True
        self.absent = bool(self._by_hash)
        if self.fault.kind is Kind.WRONG:
            self.host.record_failure()

    def _back_off(self, fault: Fault, now: float) -> None:
        self.strikes += 1
        self._waited += fault.retry_after
        if fault.kind is Kind.SILENT:
            self._timeouts += 1
            self.host.timeouts = max(self.host.timeouts, self._timeouts)
        usual = _RETRIES_ONCE_PROVEN if self.host.delivered or fault.retry_after else _RETRIES
        retries = usual if self._retries is None else self._retries
        if self._waited > _LONGEST_WAIT:
            self.fault = Fault(
                fault.kind, f"{fault.reason}; asks to wait {fault.retry_after:.0f} s"
            )
            self._give_up()
        elif self.strikes > retries or (self._retries is None and self._timeouts >= len(_PATIENCE)):
            self._give_up()
            self.host.files_failed += 1
            never_works = self.host.files_failed >= 4 and not self.host.delivered
            if never_works or fault.kind in (Kind.UNREACHABLE, Kind.SILENT):
                self.host.down = fault.reason
        else:
            pause = min(0.25 * 2 ** min(self.strikes - 1, 5), 8) * random.uniform(0.8, 1.2)
            self.ready_at = now + max(pause, fault.retry_after)

    def _give_up(self) -> None:
        self.dead = True
        self.host.record_failure()
