"""The files and requests that are under way, and the actions that their changes call for."""

from __future__ import annotations

import math
from collections import defaultdict

from dsfetch.transfer.policy import corruption, outcomes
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
from dsfetch.transfer.policy.download import Download, Meter, Phase, Stream
from dsfetch.transfer.policy.host import Host
from dsfetch.transfer.policy.source import Source, Standing
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Fault, Kind


class Line:
    """The user's own line, which all hosts share."""

    def __init__(self, tuning: Tuning, now: float) -> None:
        self.received = 0
        self.is_full = True  # as far as the speeds so far show
        self._tuning = tuning
        self._steady = Meter(now, 0, tuning.speed_window)
        self._recent = Meter(now, 0, tuning.speed_window / 4)
        self._best = 0.0

    def measure(self, now: float) -> None:
        self._best = max(self._best, self._steady.speed(now, self.received))
        self.is_full = self._recent.speed(now, self.received) >= self._tuning.full_line * self._best


class ActiveDownloads:
    def __init__(self, tuning: Tuning, now: float) -> None:
        self.tuning = tuning
        self.actions: list[Action] = []
        self.downloads: dict[Download, list[Source]] = {}  # each with the sources chosen for it
        self.streams: dict[Stream, None] = {}  # these dicts are ordered sets
        self.queues: defaultdict[Host, dict[Download, None]] = defaultdict(dict)
        self.ahead: set[Download] = set()  # admitted, and so far waiting only for their turn
        self.cancelled: set[Download] = set()
        self.news_at = now
        self.limited_until = -math.inf
        self.line = Line(tuning, now)

    def has_slot(self, host: Host, now: float, *, is_first: bool) -> bool:
        """A file's first connection comes before another file's second."""
        is_full = len(self.streams) >= self.tuning.most_streams
        return not is_full and host.has_slot(now) and (is_first or not self.queues[host])

    def is_limited(self, now: float) -> bool:
        return now < self.limited_until

    def start(
        self, download: Download, source: Source, span: Span, now: float, waste: float = 0
    ) -> None:
        stream = Stream(download, source, span if source.takes_ranges else (0, download.end), now)
        stream.waste = waste
        download.note_waste(waste)
        download.streams.append(stream)
        download.retry_budget.count_stream(+1)
        source.failures.note_try(now, self.tuning)
        source.host.started(now)
        self.streams[stream] = None
        self.dequeue(download)
        self.actions.append(Fetch(stream))

    def release(self, stream: Stream, now: float) -> None:
        download, source = stream.download, stream.source
        stream.end()
        download.streams.remove(stream)
        source.host.relaying.discard(stream)
        download.retry_budget.count_stream(-1)
        source.host.ended(now)
        del self.streams[stream]
        if stream.added:
            self.news_at = now
        else:  # so it has cut no other short
            download.note_waste(-stream.waste)
        if stream.added == download.size:
            source.host.took(now - stream.started_at)
        if stream.speed is None and stream.received >= self.tuning.least_first_share:
            source.learn_speed(stream.received / max(now - stream.started_at, 1e-3))
        if source.standing is Standing.DRAINING and not download.streams_of(source):
            source.become(Standing.ACTIVE)  # if it refuses again, with none open, it is dead

    def cancel(self, stream: Stream, now: float) -> None:
        self.release(stream, now)
        self.actions.append(Cancel(stream))
        if not stream.added:
            stream.source.failures.add_miss(stream.started_at, now, self.tuning)

    def finish(self, stream: Stream, fault: Fault | None, now: float) -> None:
        if fault and fault.kind not in (Kind.SILENT, Kind.UNREACHABLE, Kind.TRANSIENT):
            stream.source.host.note_activity(now, 0)
        self.release(stream, now)
        if not (fault := fault or outcomes.check_end(stream)):
            return
        download, source, clear = stream.download, stream.source, None
        self.actions.append(Report(download, source, fault))
        if fault.kind is Kind.WRONG and stream.added:
            clear = corruption.mark_wrong(download, source, fault)
        elif fault.kind is Kind.OTHER_SIZE and source.is_in_use:
            source.note_fault(fault)
            clear = corruption.after_disagreement(download, source, now)
        if clear:
            self.act(clear, Phase.CLEARING, now)
        else:
            outcomes.note_failure(stream, fault, now)

    def act(self, action: Prepare | Check | Clear | TryContents, phase: Phase, now: float) -> None:
        if phase is Phase.PREPARING:
            action.download.enter(phase, now)
        else:
            self.leave(action.download, phase, now)
        self.actions.append(action)

    def give_up(self, download: Download, now: float) -> None:
        for source in download.sources:
            if source.failures.count:
                source.host.blame()
        self.remove(download, now)
        self.actions.append(GiveUp(download))

    def leave(self, download: Download, phase: Phase, now: float) -> None:
        for stream in list(download.streams):
            self.cancel(stream, now)
        self.dequeue(download)
        download.enter(phase, now)

    def dequeue(self, download: Download) -> None:
        self.ahead.discard(download)
        for source in download.sources:
            self.queues[source.host].pop(download, None)

    def remove(self, download: Download, now: float) -> None:
        """It is done, or no longer wanted."""
        self.leave(download, Phase.ENDED, now)
        self.downloads.pop(download, None)
        self.cancelled.discard(download)
