"""One run of the policy. It stands where the scheduler stands, and checks the policy's manners."""

import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field

from dsfetch.model import FileSpec, Route
from dsfetch.transfer.policy import actions
from dsfetch.transfer.policy.policy import Policy
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import Ranges
from dsfetch.transfer.replies import Fault, Kind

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
    def __init__(self, stream, site, file, luck):
        self.stream, self.site, self.file = stream, site, file
        self.luck = luck  # its share of a bottleneck, and its window under loss
        self.received = 0  # also for earlier requests
        self.due, self.step = math.inf, None  # what happens next, apart from bytes
        self.at = self.stop = 0
        self.rate = self.carried = 0.0
        self.is_flowing = self.is_cut = self.is_lost = self.was_useful = False
        self.answer = self.span = None


class Run:
    def __init__(self, files, *, link_rate=math.inf, queue=0.0, seed=0, **tuning):
        """All sites share `link_rate`. While it is full, packets wait for `queue` seconds."""
        self.now = self.progress_at = 0.0
        self.is_earned = False  # an honest host has delivered, or a host has asked for a pause
        self.on_give_up = lambda file: None
        self.on_tick = lambda: None
        self.files = files
        self.policy = Policy(Tuning(**tuning), {}, 0)
        self.connection_seconds = 0.0
        self._link_rate, self._queue, self._delay = link_rate, queue, 0.0
        self._random = random.Random(seed)
        self._abandoned = []  # cut connections, whose last bytes still take up the link
        self._sites = {s.name: s for file in files for group in file.groups for s in group}
        self._waiting = deque(files)
        self._files = {}
        self._connections = {}
        self._idle = defaultdict(list)  # what each open connection has received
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
                self.on_tick()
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
                    self._abandon(self._connections[stream])
            case actions.Check(download):
                self._check(download)
            case actions.Clear(download):
                file, kept = self._files[download], Ranges()
                for start, stop in download.arrived.spans():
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
        luck = self._random.uniform(0.7, 1.3) if site.has_tcp else 1
        connection = Connection(stream, site, self._files[stream.download], luck)
        self._connections[stream] = connection
        site.peak = max(site.peak, self._running(site))
        assert site.peak <= self.policy.tuning.connections, "too many connections"
        outage, tuning = site.outage_at(self.now), self.policy.tuning
        if outage == "refuse":
            self._fail_in(site.round_trip, connection, Fault(Kind.UNREACHABLE, "refused"))
        elif outage == "drop":
            self._fail_in(tuning.connect_timeout, connection, Fault(Kind.UNREACHABLE, "timed out"))
        elif self._idle[site]:
            connection.received = self._idle[site].pop()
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
        connection.span = self.policy.requesting(connection.stream, self.now)
        if site.outage_at(self.now) not in ("silent", "drop"):
            self._after(site.round_trip + self._delay + site.first_byte, connection, self._answer)

    def _answer(self, connection):
        site = connection.site
        site.requests.append(self.now)
        try:
            answer, stop = site.reply(
                connection.file.size, connection.span, self._running(site), self.now
            )
        except Fault as fault:
            self.is_earned |= fault.pause is not None
            self._idle[site].append(connection.received)
            self._end(connection, fault)
            return
        if self.policy.answered(connection.stream, answer, self.now):
            connection.answer, connection.at, connection.is_flowing = answer, answer.start, True
            connection.stop = min(stop, answer.start + (site.cut_after or stop))
            connection.is_cut = connection.stop < stop

    def _next_event(self):
        """Share the bandwidth, and find the next moment at which anything changes."""
        flowing = [c for c in self._connections.values() if c.is_flowing and not c.is_lost]
        self._abandoned = [
            connection for connection in self._abandoned if connection.due > self.now
        ]
        self._share([*flowing, *self._abandoned])
        times = [c.due for c in (*self._connections.values(), *self._abandoned)]
        for connection in flowing:
            if connection.rate >= connection.site.rate_after(connection.received):
                times.append(self.now + connection.site.round_trip / 2)

            # The policy must hear at once that a request has met the bytes of another.
            gaps = connection.file.disk.gaps(connection.at, connection.stop)
            stop = gaps[0][1] if gaps else connection.stop
            left = min(stop + connection.site.record, connection.stop) - connection.at
            left -= connection.carried
            times.append(self.now + max(left, 0) / connection.rate + 1e-6)
            times += (o.start for o in connection.site.outages if o.start > self.now)
        return min(times, default=math.inf)

    def _share(self, connections):
        for one in connections:
            limit = one.site.connection_rate * (one.luck if one.site.loss else 1)
            one.rate = min(limit, one.site.rate_after(one.received))
        for site in {connection.site for connection in connections}:
            _squeeze([one for one in connections if one.site is site], site.total_rate)
        self._delay = self._queue * _squeeze(connections, self._link_rate)

    def _advance(self, until):
        elapsed, self.now = until - self.now, until
        self.connection_seconds += elapsed * len(self._connections)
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
        # A large last read would tell the policy that this machine is the limit.
        last = min(count, 65536) if site.has_tcp else count
        for piece in filter(None, (count - last, last)):
            if self._is_open(connection):
                self._deliver(connection, piece)
        outage = site.outage_at(self.now)
        if connection.at == connection.stop:
            looks_whole = not connection.is_cut or connection.answer.stop is None
            self._idle[site] += [connection.received] * (not connection.is_cut)
            self._end(connection, None if looks_whole else Fault(Kind.TRANSIENT, "cut"))
        elif outage in ("silent", "drop"):
            connection.is_lost = True
        elif outage:
            self._end(connection, Fault(Kind.TRANSIENT, "cut"))

    def _deliver(self, connection, count):
        site, disk = connection.site, connection.file.disk
        site.sent += count
        connection.received += count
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

    def _abandon(self, connection):
        self._close(connection)
        if connection.site.has_tcp and connection.is_flowing and connection.rate:
            on_the_way = connection.rate * (connection.site.round_trip + self._delay)
            lost = min(on_the_way, connection.stop - connection.at)
            connection.site.sent += lost
            connection.due = self.now + lost / connection.rate
            self._abandoned.append(connection)

    def _close(self, connection):
        del self._connections[connection.stream]
        if not connection.was_useful:
            recent = self._fruitless[connection.site]
            recent.append(self.now)
            while recent[0] < self.now - 10:
                recent.popleft()
            assert len(recent) <= _FLOOD + 3 * len(self.files), "a host is flooded"


def _squeeze(connections, total):
    """Lower their rates to fit, as TCP does: the slow keep theirs. True if they did not fit."""
    if sum(connection.rate for connection in connections) <= total:
        return False
    luck = sum(connection.luck for connection in connections)
    for connection in sorted(connections, key=lambda one: one.rate / one.luck):
        connection.rate = min(connection.rate, total * connection.luck / luck)
        total, luck = total - connection.rate, luck - connection.luck
    return True
