"""The policy of one run: events and the time go in, and actions come out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dsfetch.model import FileSpec, Route
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy import choosing, outcomes, sharing, stalls, verdict
from dsfetch.transfer.policy.actions import (
    Action,
    Cancel,
    Check,
    Clear,
    Fetch,
    GiveUp,
    Prepare,
    Report,
    TryContents,
)
from dsfetch.transfer.policy.download import Download, Phase, Stage, Stream
from dsfetch.transfer.policy.host import Host, Reputation
from dsfetch.transfer.policy.patience import Patience
from dsfetch.transfer.policy.source import RangeSupport, Source, Standing
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import Ranges, Span
from dsfetch.transfer.replies import Answer
from dsfetch.transfer.urls import host_of


class Policy:
    """Call an event's method, then carry out `take_actions()`. Call `tick` by `next_tick`.

    Every run ends, because a request that adds no byte counts against its source.
    """

    def __init__(self, tuning: Tuning, reputations: Mapping[str, Reputation], now: float) -> None:
        self.tuning = tuning
        self.hosts: dict[str, Host] = {}
        self.downloads: dict[Download, list[Source]] = {}  # each with the sources chosen for it
        self.received_at = now
        self._reputations = reputations
        self._patience = Patience(tuning, now)
        self._actions: list[Action] = []
        self._streams: dict[Stream, None] = {}  # these dicts are ordered sets
        self._queues: defaultdict[Host, dict[Download, None]] = defaultdict(dict)
        self._ahead: set[Download] = set()  # admitted, and so far waiting only for their turn
        self._cancelled: set[Download] = set()
        self.news_at = now
        self._limited_until = -math.inf

    def take_actions(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions

    @property
    def has_room(self) -> bool:
        tuning = self.tuning
        return len(self._ahead) < tuning.files_ahead and len(self.downloads) < tuning.most_files

    def next_tick(self, now: float) -> float:
        """Soon after any news, and less often as things stay the same."""
        tuning = self.tuning
        pause = (now - self.news_at) / tuning.ticks_per_lull
        due = now + min(max(pause, tuning.shortest_tick), tuning.longest_tick)
        for download, sources in self.downloads.items():
            if download.phase is Phase.LOCKED_OUT:
                due = min(due, now + tuning.lock_poll)
            for source in sources:
                if now < (ready_at := source.ready_at(download.patience)) < due:
                    due = ready_at
        return due

    # Events about files.

    def new_work(self, now: float) -> None:
        """The user has asked for more, so each host gets a new chance."""
        self._patience.restart(now)
        self.received_at = self.news_at = now
        for host in self.hosts.values():
            if now - host.failures.failed_at > self.tuning.longest_back_off:
                host.failures.clear()

    def admit(
        self, file: FileSpec, groups: Sequence[Sequence[Route]], now: float, *, alone: bool = False
    ) -> Download:
        """With `alone`, the progress of other files is no reason to wait for this one."""
        sources = [
            Source(route, group, self._host(route.url), file, self.tuning)
            for group, routes in enumerate(groups)
            for route in routes
        ]
        patience = self._patience
        if alone:
            is_proven = any(source.host.name and source.host.has_delivered for source in sources)
            patience = Patience(self.tuning, now, was_promised=is_proven)
        download = Download(file, sources, patience, self.tuning, now)
        self.downloads[download] = []
        self._ahead.add(download)
        self._actions.append(Prepare(download))
        return download

    def locked_out(self, download: Download, now: float) -> None:
        download.enter(Phase.LOCKED_OUT, now)
        download.patience.restart(now)
        self.received_at = now
        if download in self._cancelled:
            self._give_up(download, now)

    def prepared(
        self, download: Download, held: list[Span], size: int | None, version: str, now: float
    ) -> None:
        download.resume(Ranges(held), size, version)
        self._go_on(download, now)

    def resume(self, download: Download, now: float) -> None:
        download.patience.restart(now)
        self.received_at = now
        self._go_on(download, now)

    def verified(self, download: Download, now: float) -> None:
        for source in download.sources:
            if source.delivered and source.is_in_use:
                source.host.praise(None if self._is_limited(now) else _speed_of(download, source))
            elif source.failures.count:
                source.host.blame()
        self.remove(download, now)

    def mismatched(self, download: Download, found: str, now: float) -> None:
        if download.file.size == 0:  # no mirror could send anything else
            for source in download.sources:
                source.note_fault(Fault(Kind.WRONG, "the entry gives size 0, but another hash"))
            self._give_up(download, now)
        elif clear := verdict.after_mismatch(download, found):
            self._act(clear, Phase.CLEARING, now)
        else:
            self._go_on(download, now)

    def remove(self, download: Download, now: float) -> None:
        """It is done, or no longer wanted."""
        self._leave(download, Phase.ENDED, now)
        self.downloads.pop(download, None)
        self._cancelled.discard(download)

    def cancel(self, download: Download, now: float) -> None:
        """If an action on it is under way, it is given up when that action reports."""
        if download.phase in (Phase.FETCHING, Phase.LOCKED_OUT):
            self._give_up(download, now)
        else:
            self._cancelled.add(download)

    # Events about requests.

    def connects_slowly(self, stream: Stream, now: float) -> None:
        """The round trip is long, so the other connections should not wait for this one."""
        if not stream.source.host.is_far:
            stream.source.host.found_far()
            self.tick(now)

    def asking(self, stream: Stream, now: float) -> Span | None:
        """The connection is ready. Returns the range to ask for, if any."""
        return stream.ask(now) if stream.stage is Stage.CONNECTING else None

    def answered(self, stream: Stream, answer: Answer, now: float) -> Answer | None:
        """Returns the answer as it should be read, or None if the reply is not wanted."""
        if stream.stage is Stage.ENDED:
            return None
        download, source, self.news_at = stream.download, stream.source, now
        source.host.answered(now, now - stream.heard_at, multiplexed=answer.multiplexed)
        did_resume = source.ranges is RangeSupport.WORKS
        try:
            answer = outcomes.check_answer(stream, answer)
        except Fault as fault:
            self._actions.append(Cancel(stream))
            self.ended(stream, fault, now)
            return None
        if answer.pause:
            source.host.pause(now + answer.pause, Fault(Kind.BUSY, "its quota is used up"))
        if answer.pause or answer.may_pause:
            download.patience.take_promise()
        skipped = stream.position - answer.start
        stream.accept(answer, now)
        download.start_measuring(now)
        source.ramp.start_measuring(source.received, now)
        if skipped > self.tuning.repeat:
            if did_resume and not answer.ranged:  # perhaps only this reply ignored the range
                self._cancel(stream, now)
            self._plan(download, now)
        return answer if stream.stage is Stage.ANSWERED else None

    def received(self, stream: Stream, count: int, now: float, pause: float = 0) -> list[Span]:
        """Returns the parts of these bytes to store. `pause` is what the rate limit imposes."""
        if stream.stage is Stage.ENDED:
            return []
        download, self.received_at = stream.download, now + pause
        if pause > 0:
            self._limited_until = now + pause + self.tuning.speed_window
        overruns = stream.position + count > stream.limit
        fresh = download.take(stream, count, now, pause)
        if overruns:
            self._actions.append(Cancel(stream))
            self.ended(stream, None, now)
        elif (
            (download.missing == 0 and stream.position < stream.limit)
            or 0 <= stream.repeated - self.tuning.repeat < count
            or stream.repeated == count
        ):
            self.news_at = now
            self._plan(download, now)
            self._use_free_slots(stream.source.host, now)
        return fresh

    def ended(self, stream: Stream, fault: Fault | None, now: float) -> None:
        if stream.stage is not Stage.ENDED:
            self._finish(stream, fault, now)
            self._plan(stream.download, now)
            self._use_free_slots(stream.source.host, now)

    def tick(self, now: float) -> None:
        by_host = defaultdict(list)
        for stream in self._streams:
            by_host[stream.source.host].append(stream)
        for host, streams in by_host.items():
            is_wanted = bool(self._queues[host])
            if not host.has_slot(now) and (
                stream_to_drop := stalls.one_to_replace(host, streams, is_wanted, now)
            ):
                self._cancel(stream_to_drop, now)
        # Where a failing host takes one request at a time, the files take turns.
        for download in sorted(self.downloads, key=_turn):
            if download.phase is Phase.LOCKED_OUT:
                if now - download.phase_since >= self.tuning.lock_poll:
                    self._act(Prepare(download), Phase.PREPARING, now)
            else:
                self._plan(download, now)
        self._share(now)

    # Planning.

    def _plan(self, download: Download, now: float) -> None:
        """End the requests that should end, and start one for any bytes that none is after."""
        if download.phase is Phase.FETCHING and download.streams:
            self._review(download, now)
        if download.phase is not Phase.FETCHING:
            return
        if download.missing == 0:
            if not download.streams:
                self._act(Check(download), Phase.CHECKING, now)
            return
        if (live := self._live_sources(download, now)) is None:
            return
        chosen = choosing.choose(download, live, now, self._is_limited(now)) if live else []
        self.downloads[download] = chosen
        is_queued = False
        for source in chosen:
            self._set_connections(download, source, now)
            while True:
                claims = sharing.claims_of(download, now) if download.streams else []
                span = sharing.first_unclaimed(download, claims)
                if not span or not sharing.may_start(download, source, claims, now):
                    break
                if not self._has_slot(source.host, now, is_first=not claims):
                    if not download.streams:
                        self._queues[source.host][download], is_queued = None, True
                    break
                self._start(download, source, span, now)
        if not is_queued:
            self._ahead.discard(download)

    def _review(self, download: Download, now: float) -> None:
        download.measure(now)
        for stream in list(download.streams):
            source = stream.source
            if stream.stage is Stage.ENDED:
                continue
            if fault := stalls.fault_in(stream, now):
                self._actions.append(Cancel(stream))
                self._finish(stream, fault, now)
                continue
            if stalls.seems_endless(stream, now):
                source.note_fault(Fault(Kind.OTHER_SIZE, "keeps sending, and gives no size"))
                source.become(Standing.ENDLESS)
            is_dismissed = not source.is_in_use or stream.route is not source.route
            if is_dismissed or sharing.is_needless(stream, now):
                self._cancel(stream, now)
                if not (is_dismissed or stream.added or download.streams or download.missing == 0):
                    outcomes.note_failure(stream, Fault(Kind.HICCUP, "sent nothing new"), now)

    def _live_sources(self, download: Download, now: float) -> list[Source] | None:
        """None if the download has had to turn to something other than requests."""
        live = []
        for source in download.sources:
            if source.standing is Standing.ABSENT and download.file.contents:
                source.become(Standing.DEAD)
                self._act(TryContents(download, source), Phase.ELSEWHERE, now)
                return None
            if source.is_live(download.patience):
                live.append(source)
        if len(live) < len(download.sources) and verdict.bring_one_back(download, live, now):
            return self._live_sources(download, now)
        if not live and not download.streams:
            self._give_up(download, now)
            return None
        return live

    def _set_connections(self, download: Download, source: Source, now: float) -> None:
        host, tuning = source.host, self.tuning
        if not host.name or not source.can_resume or download.size is None:
            return
        cap = min(host.cap, tuning.connections)
        if host.is_far:
            source.ramp.open_fully(cap)
        elif download.size > tuning.small and self._is_worth_sharing(download, now):
            own, before = download.streams_of(source), source.ramp.allowed
            flowing = sum(stream.is_flowing(now) for stream in own)
            source.ramp.adjust(flowing, source.received, host.latency, cap, now)
            if source.ramp.allowed < before:
                for stream in stalls.surplus_of(own, source.ramp.allowed):
                    self._cancel(stream, now)

    def _share(self, now: float) -> None:
        """Give free connections to the files that have the most left for each of theirs."""
        eager = [
            download
            for download in self.downloads
            if download.phase is Phase.FETCHING and download.streams and download.missing != 0
        ]
        while eager and not self._is_limited(now):
            download = max(eager, key=lambda one: (one.missing or 0) / len(one.streams))
            if choosing.is_held_back(download) or not self._add_connection(download, now):
                eager.remove(download)

    def _add_connection(self, download: Download, now: float) -> bool:
        sources = [
            s for s in self.downloads[download] if self._has_slot(s.host, now, is_first=False)
        ]
        claims = sharing.claims_of(download, now) if sources else []
        for source in sources:
            if sharing.may_start(download, source, claims, now) and (
                cut := sharing.best_cut(download, source, claims, now)
            ):
                if cut.owner and cut.owner.stage is Stage.CONNECTING and cut.owner.source is source:
                    cut.owner.shorten(cut.span[0])
                download.note_waste(cut.waste)
                self._start(download, source, cut.span, now)
                return True
        return False

    def _use_free_slots(self, host: Host, now: float) -> None:
        queue = self._queues[host]
        for _ in range(len(queue)):
            if not queue or not host.has_slot(now):
                return
            del queue[download := next(iter(queue))]
            self._plan(download, now)
        if host.has_slot(now):
            self._share(now)

    def _has_slot(self, host: Host, now: float, *, is_first: bool) -> bool:
        """A file's first connection comes before another file's second."""
        is_full = len(self._streams) >= self.tuning.most_streams
        return not is_full and host.has_slot(now) and (is_first or not self._queues[host])

    def _is_worth_sharing(self, download: Download, now: float) -> bool:
        is_long = download.seconds_left() > self.tuning.share_if_left
        return is_long and not (self._is_limited(now) or choosing.is_held_back(download))

    def _is_limited(self, now: float) -> bool:
        return now < self._limited_until

    # Bookkeeping.

    def _host(self, url: str) -> Host:
        name = host_of(url)
        if name not in self.hosts:
            reputation = self._reputations.get(name, Reputation(self.tuning.usual_speed))
            self.hosts[name] = Host(name, reputation, self.tuning)
        return self.hosts[name]

    def _start(self, download: Download, source: Source, span: Span, now: float) -> None:
        stream = Stream(download, source, span if source.takes_ranges else (0, download.end), now)
        download.streams.append(stream)
        download.patience.count_stream(+1)
        source.failures.note_try(now, self.tuning)
        source.host.started(now)
        self._streams[stream] = None
        self._dequeue(download)
        self._actions.append(Fetch(stream))

    def _release(self, stream: Stream, now: float) -> None:
        download, source = stream.download, stream.source
        stream.end()
        download.streams.remove(stream)
        download.patience.count_stream(-1)
        source.host.ended(now)
        del self._streams[stream]
        if stream.added:
            self.news_at = now
        if stream.speed is None and stream.received >= self.tuning.least_first_share:
            source.learn_speed(stream.received / max(now - stream.started_at, 1e-3))
        if source.standing is Standing.DRAINING and not download.streams_of(source):
            source.become(Standing.ACTIVE)  # if it refuses again, with none open, it is dead

    def _cancel(self, stream: Stream, now: float) -> None:
        self._release(stream, now)
        self._actions.append(Cancel(stream))
        if not stream.added:
            stream.source.failures.add_miss(now, self.tuning)

    def _finish(self, stream: Stream, fault: Fault | None, now: float) -> None:
        if fault and fault.kind not in (Kind.SILENT, Kind.UNREACHABLE, Kind.HICCUP):
            stream.source.host.heard(now, 0)
        self._release(stream, now)
        if not (fault := fault or outcomes.check_end(stream)):
            return
        download, source, clear = stream.download, stream.source, None
        self._actions.append(Report(download, source, fault))
        if fault.kind is Kind.WRONG and stream.added:
            clear = verdict.mark_wrong(download, source, fault)
        elif fault.kind is Kind.OTHER_SIZE and source.is_in_use:
            source.note_fault(fault)
            clear = verdict.after_disagreement(download, source, now)
        if clear:
            self._act(clear, Phase.CLEARING, now)
        else:
            outcomes.note_failure(stream, fault, now)

    def _go_on(self, download: Download, now: float) -> None:
        if download in self._cancelled:
            self._give_up(download, now)
            return
        download.enter(Phase.FETCHING, now)
        self._plan(download, now)
        if download.streams and download.streams[0].source.host.is_far and not self._ahead:
            self._share(now)

    def _act(self, action: Prepare | Check | Clear | TryContents, phase: Phase, now: float) -> None:
        if phase is Phase.PREPARING:
            action.download.enter(phase, now)
        else:
            self._leave(action.download, phase, now)
        self._actions.append(action)

    def _give_up(self, download: Download, now: float) -> None:
        for source in download.sources:
            if source.failures.count:
                source.host.blame()
        self.remove(download, now)
        self._actions.append(GiveUp(download))

    def _leave(self, download: Download, phase: Phase, now: float) -> None:
        for stream in list(download.streams):
            self._cancel(stream, now)
        self._dequeue(download)
        download.enter(phase, now)

    def _dequeue(self, download: Download) -> None:
        self._ahead.discard(download)
        for source in download.sources:
            self._queues[source.host].pop(download, None)


def _turn(download: Download) -> float:
    return max(source.failures.tried_at for source in download.sources)


def _speed_of(download: Download, source: Source) -> float | None:
    return source.speed and source.speed * source.ramp.allowed
