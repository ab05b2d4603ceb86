"""One URL of one file, and how it has behaved."""

from __future__ import annotations

from enum import Enum, auto

from dsfetch.model import FileSpec, Route
from dsfetch.redaction import without_secrets
from dsfetch.transfer.policy.host import Host
from dsfetch.transfer.policy.retry_budget import Failures, RetryBudget
from dsfetch.transfer.replies import Fault, Kind


class Standing(Enum):
    SPARE = auto()  # not needed so far
    ACTIVE = auto()
    DRAINING = auto()  # it refuses new requests, but its open ones still run
    OTHER_SIZE = auto()  # set aside: it disagrees about the size, and no pin says who is right
    ENDLESS = auto()  # set aside: it gives no size, and keeps sending
    SUSPECT = auto()  # set aside: its bytes were wrong, perhaps only through ranges or gzip
    ABSENT = auto()  # a dsfetch mirror without the file; it may have the unpacked content
    DEAD = auto()


class RangeSupport(Enum):
    UNKNOWN = auto()
    WORKS = auto()
    IGNORED = auto()  # the last reply was the whole file; asking again does no harm
    BROKEN = auto()  # ask for the whole file, until that fails too
    FORBIDDEN = auto()  # its ranges may have caused wrong bytes


_IN_USE = (Standing.SPARE, Standing.ACTIVE, Standing.DRAINING)


class Source:
    def __init__(self, route: Route, group: int, host: Host, file: FileSpec):
        self.route = route
        self.group = group  # a later group is used only when those before it fail or crawl
        self.host = host
        self.standing = Standing.SPARE
        self.ranges = RangeSupport.UNKNOWN
        self.failures = Failures()
        self.most_requests = 1  # at once
        self.decodes: bool | None = None  # whether its `Content-Encoding: gzip` is true
        self.is_believed = False  # it seemed endless once, and may now go on
        self.restarts = 0  # how often the file was started again, to take its size
        self.speed: float | None = None  # of one request
        self.delivered = 0  # the received bytes that were new
        self.version = ""  # the ETag or date of its last reply
        self._first_url = route.url
        self._fault: Fault | None = None
        self._by_hash = route.by_hash + file.pin.hex if route.by_hash and file.hashes else ""

    @property
    def label(self) -> str:
        return without_secrets(self._first_url.partition("?")[0]).url  # a query may hold anything

    @property
    def fault(self) -> Fault | None:
        """The one to report."""
        if self._fault is None and (shared := self.host.fault):
            return shared.for_untried_file()
        return self._fault

    @property
    def is_in_use(self) -> bool:
        return self.standing in _IN_USE

    @property
    def is_wrong(self) -> bool:
        return not self.is_in_use and self._fault is not None and self._fault.kind is Kind.WRONG

    @property
    def can_resume(self) -> bool:
        return self.ranges is RangeSupport.WORKS or self.ranges is RangeSupport.UNKNOWN

    @property
    def takes_ranges(self) -> bool:
        return self.can_resume or self.ranges is RangeSupport.IGNORED

    @property
    def has_other_url(self) -> bool:
        return bool(self._by_hash) and self.route.url != self._by_hash

    @property
    def strikes(self) -> int:
        return max(self.failures.count, self.host.failures.count)

    def is_live(self, retry_budget: RetryBudget) -> bool:
        return self.standing in _IN_USE and not (
            retry_budget.has_run_out(self.failures) or self.host.is_given_up(retry_budget)
        )

    def ready_at(self, retry_budget: RetryBudget) -> float:
        own, hosts = retry_budget.ready_at(self.failures), retry_budget.ready_at(self.host.failures)
        return max(own, hosts, self.host.paused_until)

    def become(self, standing: Standing) -> None:
        self.standing = standing

    def learn_ranges(self, support: RangeSupport) -> None:
        if self.ranges is not RangeSupport.FORBIDDEN:
            self.ranges = support

    def learn_encoding(self, file: FileSpec, total: int | None, *, deflated: bool) -> bool:
        """Many servers label a stored .gz as compressed on the way. A few really compress."""
        if self.decodes is None:
            if file.size is not None and total is not None:
                self.decodes = total != file.size
            else:
                self.decodes = deflated or not file.name.lower().endswith(("gz", ".gzip"))
        return self.decodes

    def learn_speed(self, speed: float) -> None:
        self.speed = speed

    def count(self, added: int, *, is_first: bool) -> None:
        """`is_first`: the request had added nothing before."""
        if added:
            self.delivered += added
            if is_first or self.failures.count:
                self.failures.clear()
            self.host.delivered()

    def note_fault(self, fault: Fault) -> None:
        if self._fault is None or self._fault.kind is not Kind.WRONG:
            self._fault = fault

    def reject(self, fault: Fault) -> None:
        """This URL does not hold the file. A dsfetch mirror may still have it by its hash."""
        if self.route.url != self._by_hash or self._fault is None or fault.kind is Kind.WRONG:
            self._fault = fault
        if self.has_other_url:
            self.route = self.route._replace(url=self._by_hash)
            return
        self.standing = Standing.ABSENT if self._by_hash else Standing.DEAD
        if self._fault.kind is Kind.WRONG:
            self.host.blame()

    def note_restart(self) -> None:
        self.restarts += 1

    def bring_back(self) -> None:
        if self.standing is Standing.SUSPECT:
            self.ranges = RangeSupport.FORBIDDEN
            self.decodes = None if self.decodes is None else not self.decodes
        elif self.standing is Standing.ENDLESS:
            self.is_believed = True
        self.standing = Standing.ACTIVE
