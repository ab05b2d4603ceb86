"""Which requests to end, and which to start."""

from __future__ import annotations

from collections import defaultdict

from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy import choosing, outcomes, sharing, stalls, verdict
from dsfetch.transfer.policy.actions import (
    Cancel,
    Check,
    Prepare,
    TryContents,
)
from dsfetch.transfer.policy.download import Download, Phase, Stage
from dsfetch.transfer.policy.host import Host
from dsfetch.transfer.policy.roster import Roster
from dsfetch.transfer.policy.source import Source, Standing


class Planner:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._tuning = roster.tuning

    def tick(self, now: float) -> None:
        by_host = defaultdict(list)
        for stream in self._roster.streams:
            by_host[stream.source.host].append(stream)
        for host, streams in by_host.items():
            is_wanted = bool(self._roster.queues[host])
            if not host.has_slot(now) and (
                stream_to_drop := stalls.one_to_replace(host, streams, is_wanted, now)
            ):
                self._roster.cancel(stream_to_drop, now)
        # Where a failing host takes one request at a time, the files take turns.
        for download in sorted(self._roster.downloads, key=_turn):
            if download.phase is Phase.LOCKED_OUT:
                if now - download.phase_since >= self._tuning.lock_poll:
                    self._roster.act(Prepare(download), Phase.PREPARING, now)
            else:
                self.plan(download, now)
        self.share(now)

    def plan(self, download: Download, now: float) -> None:
        """End the requests that should end, and start one for any bytes that none is after."""
        if download.phase is Phase.FETCHING and download.streams:
            self._review(download, now)
        if download.phase is not Phase.FETCHING:
            return
        if download.missing == 0:
            if not download.streams:
                self._roster.act(Check(download), Phase.CHECKING, now)
            return
        if (live := self._live_sources(download, now)) is None:
            return
        chosen = choosing.choose(download, live, now, self._roster.is_limited(now)) if live else []
        self._roster.downloads[download] = chosen
        is_queued = False
        for source in chosen:
            self._set_connections(download, source, now)
            while True:
                claims = sharing.claims_of(download, now) if download.streams else []
                span = sharing.first_unclaimed(download, claims)
                if not span or not sharing.may_start(download, source, claims, now):
                    break
                if not self._roster.has_slot(source.host, now, is_first=not claims):
                    if not download.streams:
                        self._roster.queues[source.host][download], is_queued = None, True
                    break
                self._roster.start(download, source, span, now)
        if not is_queued:
            self._roster.ahead.discard(download)

    def _review(self, download: Download, now: float) -> None:
        download.measure(now)
        for stream in list(download.streams):
            source = stream.source
            if stream.stage is Stage.ENDED:
                continue
            if fault := stalls.fault_in(stream, now):
                self._roster.actions.append(Cancel(stream))
                self._roster.finish(stream, fault, now)
                continue
            if stalls.seems_endless(stream, now):
                source.note_fault(Fault(Kind.OTHER_SIZE, "keeps sending, and gives no size"))
                source.become(Standing.ENDLESS)
            is_dismissed = not source.is_in_use or stream.route is not source.route
            if is_dismissed or sharing.is_needless(stream, now):
                self._roster.cancel(stream, now)
                if not (is_dismissed or stream.added or download.streams or download.missing == 0):
                    outcomes.note_failure(stream, Fault(Kind.HICCUP, "sent nothing new"), now)

    def _live_sources(self, download: Download, now: float) -> list[Source] | None:
        """None if the download has had to turn to something other than requests."""
        live = []
        for source in download.sources:
            if source.standing is Standing.ABSENT and download.file.contents:
                source.become(Standing.DEAD)
                self._roster.act(TryContents(download, source), Phase.ELSEWHERE, now)
                return None
            if source.is_live(download.patience):
                live.append(source)
        if len(live) < len(download.sources) and verdict.bring_one_back(download, live, now):
            return self._live_sources(download, now)
        is_hopeless = download.is_optional and all(
            not source.host.has_delivered and choosing.is_failing(download, source, now)
            for source in live
        )
        if is_hopeless or not (live or download.streams):
            self._roster.give_up(download, now)
            return None
        return live

    def _set_connections(self, download: Download, source: Source, now: float) -> None:
        host, tuning = source.host, self._tuning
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
                    self._roster.cancel(stream, now)

    def share(self, now: float) -> None:
        """Give free connections to the files that have the most left for each of theirs."""
        eager = [
            download
            for download in self._roster.downloads
            if download.phase is Phase.FETCHING and download.streams and download.missing != 0
        ]
        while eager and not self._roster.is_limited(now):
            download = max(eager, key=lambda one: (one.missing or 0) / len(one.streams))
            if choosing.is_held_back(download) or not self._add_connection(download, now):
                eager.remove(download)

    def _add_connection(self, download: Download, now: float) -> bool:
        sources = [
            s
            for s in self._roster.downloads[download]
            if self._roster.has_slot(s.host, now, is_first=False)
        ]
        claims = sharing.claims_of(download, now) if sources else []
        for source in sources:
            if sharing.may_start(download, source, claims, now) and (
                cut := sharing.best_cut(download, source, claims, now)
            ):
                if cut.owner and cut.owner.stage is Stage.CONNECTING and cut.owner.source is source:
                    cut.owner.shorten(cut.span[0])
                download.note_waste(cut.waste)
                self._roster.start(download, source, cut.span, now)
                return True
        return False

    def use_free_slots(self, host: Host, now: float) -> None:
        queue = self._roster.queues[host]
        for _ in range(len(queue)):
            if not queue or not host.has_slot(now):
                return
            del queue[download := next(iter(queue))]
            self.plan(download, now)
        if host.has_slot(now):
            self.share(now)

    def _is_worth_sharing(self, download: Download, now: float) -> bool:
        is_long = download.seconds_left() > self._tuning.share_if_left
        return is_long and not (self._roster.is_limited(now) or choosing.is_held_back(download))


def _turn(download: Download) -> float:
    return max(source.failures.tried_at for source in download.sources)
