"""One run of the policy. It stands where the scheduler stands, and checks the policy's manners."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from dsfetch.model import FileSpec, Route
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy import actions
from dsfetch.transfer.policy.policy import Policy
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import Ranges

_MOST_STEPS = 20_000
_FLOOD = 60  # fruitless requests to one host in ten seconds, beside a few for each file


@dataclass(eq=False)
class File:
    size: int
    groups: list  # of lists of sites
    is_sized: bool = True
    saved: list = field(default_factory=list)  # the spans that an earlier run left
    is_done: bool = False
    ended_at: float = math.nan
    disk: Ranges = None  # each piece's origin says whether its bytes are right


class Connection:
    def __init__(self, stream, site, file):
        self.stream, self.site, self.file = stream, site, file
        self.due, self.step = math.inf, None  # what happens next, apart from bytes
        self.at = self.stop = 0
        self.rate = self.carried = 0.0
        self.is_flowing = self.is_cut = self.is_lost = self.was_useful = False
        self.answer = self.span = None


class Run:
    def __init__(self, files, *, link_rate=math.inf, **tuning):
        self.now = self.progress_at = 0.0
        self.is_earned = False  # an honest host has delivered, or a host has asked for a pause
        self.on_give_up = lambda file: None
        self.files = files
        self.policy = Policy(Tuning(**tuning), {}, 0)
        self._link_rate = link_rate
        self._sites = {s.name: s for file in files for group in file.groups for s in group}
        self._waiting = deque(files)
        self._files = {}
        self._connections = {}
        self._idle = Counter()
        self._fruitless = {site: deque() for site in self._sites.values()}

    @property
    def succeeded(self):
        return all(file.is_done for file in self.files)

    def play(self):
        tick_at = 0.0
        for _ in range(_MOST_STEPS):
            self._act()
            if not self._files:
                assert not self._connections, "a request outlives its file"
                return self
            tick_at = min(tick_at, self.policy.next_tick(self.now))
            self._advance(min(tick_at, self._next_event()))
            if self.now >= tick_at:
                self.policy.tick(self.now)
                tick_at = math.inf
        raise AssertionError(f"the run has not ended after {self.now:.0f} s")

    def _act(self):
        policy = self.policy
        for _ in range(100_000):
            while self._waiting and policy.has_room:
                self._admit(self._waiting.popleft())
            if not (asked := policy.take_actions()):
                return
            for action in asked:
                self._carry_out(action)
        raise AssertionError("the policy acts without end")

    def _admit(self, file):
        spec = FileSpec("f", {"sha256": "0" * 64}, file.size if file.is_sized else None)
        groups = [[Route(f"http://{site.name}/f") for site in group] for group in file.groups]
        self._files[self.policy.admit(spec, groups, self.now)] = file

    def _carry_out(self, action):
        policy, now = self.policy, self.now
        match action:
            case actions.Prepare(download):
                file = self._files[download]
                file.disk = Ranges()
                for span in file.saved:
                    file.disk.add(*span, True)
                policy.prepared(download, file.saved, download.file.size, "", now)
            case actions.Fetch(stream):
                self._connect(stream)
            case actions.Cancel(stream):
                if stream in self._connections:
                    self._close(self._connections[stream])
            case actions.Check(download):
                self._check(download)
            case actions.Clear(download):
                file, kept = self._files[download], Ranges()
                for start, stop in download.held.spans():
                    for piece in file.disk.pieces:
                        if max(start, piece.start) < min(stop, piece.stop):
                            kept.add(max(start, piece.start), min(stop, piece.stop), piece.origin)
                file.disk = kept
                policy.resume(download, now)
            case actions.GiveUp(download):
                file = self._files.pop(download)
                file.ended_at = now
                self.on_give_up(file)

    def _check(self, download):
        file = self._files[download]
        assert file.disk.prefix == download.size, "a file is checked before it is complete"
        if download.size == file.size and all(piece.origin for piece in file.disk.pieces):
            file.is_done, file.ended_at = True, self.now
            self.progress_at = self.now
            del self._files[download]
            self.policy.verified(download, self.now)
        else:
            self.policy.mismatched(download, "another hash", self.now)

    def _connect(self, stream):
        site = self._sites[stream.route.url.split("/")[2]]
        assert self.now >= site.paused_until, "a request is made during a pause"
        connection = Connection(stream, site, self._files[stream.download])
        self._connections[stream] = connection
        site.peak = max(site.peak, self._running(site))
        assert site.peak <= self.policy.tuning.connections, "too many connections"
        outage, tuning = site.outage_at(self.now), self.policy.tuning
        if outage == "refuse":
            self._fail_in(site.round_trip, connection, Fault(Kind.UNREACHABLE, "refused"))
        elif outage == "drop":
            self._fail_in(tuning.connect_timeout, connection, Fault(Kind.UNREACHABLE, "timed out"))
        elif self._idle[site]:
            self._idle[site] -= 1
            self._after(0, connection, self._ask)
        elif site.round_trip > tuning.long_round_trip:
            self._after(tuning.long_round_trip, connection, self._notice_distance)
        else:
            self._after(site.round_trip, connection, self._ask)

    def _notice_distance(self, connection):
        rest = connection.site.round_trip - self.policy.tuning.long_round_trip
        self._after(rest, connection, self._ask)
        self.policy.connects_slowly(connection.stream, self.now)

    def _ask(self, connection):
        site = connection.site
        connection.span = self.policy.asking(connection.stream, self.now)
        if site.outage_at(self.now) not in ("silent", "drop"):
            self._after(site.round_trip + site.first_byte, connection, self._answer)

    def _answer(self, connection):
        site = connection.site
        site.requests.append(self.now)
        try:
            answer, stop = site.reply(
                connection.file.size, connection.span, self._running(site), self.now
            )
        except Fault as fault:
            self.is_earned |= fault.pause is not None
            self._idle[site] += 1
            self._end(connection, fault)
            return
        if self.policy.answered(connection.stream, answer, self.now):
            connection.answer, connection.at, connection.is_flowing = answer, answer.start, True
            connection.stop = min(stop, answer.start + (site.cut_after or stop))
            connection.is_cut = connection.stop < stop

    def _next_event(self):
        """Share the bandwidth, and find the next moment at which anything changes."""
        flowing = [c for c in self._connections.values() if c.is_flowing and not c.is_lost]
        counts = Counter(connection.site for connection in flowing)
        for connection in flowing:
            site = connection.site
            connection.rate = min(site.connection_rate, site.total_rate / counts[site])
        squeeze = min(1, self._link_rate / (sum(c.rate for c in flowing) or 1))
        times = [connection.due for connection in self._connections.values()]
        for connection in flowing:
            connection.rate *= squeeze
            left = connection.stop - connection.at - connection.carried
            times.append(self.now + max(left, 0) / connection.rate + 1e-6)
            times += (o.start for o in connection.site.outages if o.start > self.now)
        return min(times, default=math.inf)

    def _advance(self, until):
        elapsed, self.now = until - self.now, until
        for connection in list(self._connections.values()):
            if connection.is_flowing and not connection.is_lost and self._is_open(connection):
                self._flow(connection, elapsed)
                self._act()
        for connection in list(self._connections.values()):
            if connection.due <= until and self._is_open(connection):
                connection.due = math.inf
                connection.step(connection)
                self._act()

    def _flow(self, connection, elapsed):
        site, left = connection.site, connection.stop - connection.at
        connection.carried += connection.rate * elapsed
        count = left if connection.carried >= left else int(connection.carried)
        count -= count % site.record * (count < left)
        connection.carried -= count
        if count:
            self._deliver(connection, count)
        outage = site.outage_at(self.now)
        if connection.at == connection.stop:
            looks_whole = not connection.is_cut or connection.answer.stop is None
            self._idle[site] += not connection.is_cut
            self._end(connection, None if looks_whole else Fault(Kind.HICCUP, "cut"))
        elif outage in ("silent", "drop"):
            connection.is_lost = True
        elif outage:
            self._end(connection, Fault(Kind.HICCUP, "cut"))

    def _deliver(self, connection, count):
        site, disk = connection.site, connection.file.disk
        site.sent += count
        for start, stop in self.policy.received(connection.stream, count, self.now):
            assert connection.at <= start < stop <= connection.at + count, "a wrong offset"
            assert disk.gaps(start, stop) == [(start, stop)], "a byte is written twice"
            disk.add(start, stop, site.is_honest)
            connection.was_useful, self.progress_at = True, self.now
            self.is_earned |= site.is_honest
        connection.at += count

    def _is_open(self, connection):
        return connection.stream in self._connections

    def _running(self, site):
        return sum(connection.site is site for connection in self._connections.values())

    def _after(self, delay, connection, step):
        connection.due, connection.step = self.now + delay, step

    def _fail_in(self, delay, connection, fault):
        self._after(delay, connection, lambda connection: self._end(connection, fault))

    def _end(self, connection, fault):
        self._close(connection)
        self.policy.ended(connection.stream, fault, self.now)

    def _close(self, connection):
        del self._connections[connection.stream]
        if not connection.was_useful:
            recent = self._fruitless[connection.site]
            recent.append(self.now)
            while recent[0] < self.now - 10:
                recent.popleft()
            assert len(recent) <= _FLOOD + 3 * len(self.files), "a host is flooded"
