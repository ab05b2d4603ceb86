"""Which requests to end, and which to start."""

from __future__ import annotations

from collections import defaultdict

from dsfetch.transfer.policy import choosing, corruption, outcomes, sharing, stalls
from dsfetch.transfer.policy.actions import (
    Cancel,
    Check,
    Prepare,
    TryContents,
)
from dsfetch.transfer.policy.active_downloads import ActiveDownloads
from dsfetch.transfer.policy.download import Download, Phase, Stage, Stream
from dsfetch.transfer.policy.host import Host
from dsfetch.transfer.policy.source import Source, Standing
from dsfetch.transfer.replies import Fault, Kind


class Planner:
    def __init__(self, active: ActiveDownloads) -> None:
        self._active = active
        self._tuning = active.tuning

    def tick(self, now: float) -> None:
        self._active.line.measure(now)
        by_host = defaultdict(list)
        for stream in self._active.streams:
            by_host[stream.source.host].append(stream)
        for host, streams in by_host.items():
            is_wanted = bool(self._active.queues[host])
            if not host.has_slot(now) and (
                stream_to_drop := stalls.one_to_replace(host, streams, is_wanted, now)
            ):
                self._active.cancel(stream_to_drop, now)
        # Where a failing host takes one request at a time, the files take turns.
        for download in sorted(self._active.downloads, key=_turn):
            if download.phase is Phase.LOCKED_OUT:
                if now - download.phase_since >= self._tuning.lock_poll:
                    self._active.act(Prepare(download), Phase.PREPARING, now)
            else:
                self.plan(download, now)
        for host, streams in by_host.items():
            self._adjust_ramp(host, streams, now)
        self.share(now)

    def _adjust_ramp(self, host: Host, streams: list[Stream], now: float) -> None:
        downloads = {stream.download for stream in streams if stream.source.can_resume}
        # A late trial would only leave its slow new requests to the end.
        least = self._tuning.trials_left * host.ramp.trial_time(host.latency)
        least = 0 if host.ramp.is_on_trial or host.ramp.is_eager else least
        has_more = self._active.queues[host] or any(
            self._may_share(one, host, now) and one.seconds_left() > least for one in downloads
        )
        is_well = host.has_answered and host.silence(now) < host.allow(self._tuning.hedge_after)
        if not (host.name and is_well and has_more) or self._active.is_limited(now):
            host.ramp.rest()
            return
        # With many files, some request is always connecting.
        is_connecting = not self._active.queues[host] and any(
            s.stage in (Stage.CONNECTING, Stage.REQUESTED) and not s.is_quiet(now) for s in streams
        )
        totals = host.totals(now, self._active.line.received)
        host.ramp.adjust(totals, host.latency, host.cap, is_connecting=is_connecting)
        self._use_queue(host, now)

    def plan(self, download: Download, now: float) -> None:
        """End the requests that should end, and start one for any bytes that none is after."""
        if download.phase is Phase.FETCHING and download.streams:
            self._review(download, now)
        if download.phase is not Phase.FETCHING:
            return
        if download.missing == 0:
            if not download.streams:
                self._active.act(Check(download), Phase.CHECKING, now)
            return
        if (live := self._live_sources(download, now)) is None:
            return
        chosen = choosing.choose(download, live, now, self._active.is_limited(now)) if live else []
        self._active.downloads[download] = chosen
        is_queued = False
        for source in chosen:
            self._set_connections(download, source, now)
            while True:
                claims = sharing.claims_of(download, now) if download.streams else []
                span = sharing.first_unclaimed(download, claims)
                if not span or not sharing.may_start(download, source, claims, now):
                    break
                if not self._active.has_slot(source.host, now, is_first=not claims):
                    if not download.streams:
                        self._active.queues[source.host][download], is_queued = None, True
                    break
                self._active.start(download, source, span, now)
        if not is_queued:
            self._active.ahead.discard(download)
        for position in download.still_wanted() if download.wanted else ():
            self._fetch_next(download, position, now)

    def _fetch_next(self, download: Download, position: int, now: float) -> None:
        """Start a request at bytes that somebody waits for, unless one will soon be there."""
        if not (cut := sharing.cut_at(download, position, now)) or not cut.owner:
            return
        owner, source = cut.owner, cut.owner.source
        if not self._active.has_slot(source.host, now, is_first=True):
            if not owner.added or source.host.running > source.host.cap:
                return
            self._active.cancel(owner, now)
        elif owner.stage is Stage.CONNECTING:
            owner.shorten(position)
        self._active.start(download, source, cut.span, now, cut.waste)

    def _review(self, download: Download, now: float) -> None:
        download.measure(now)
        for stream in list(download.streams):
            source = stream.source
            if stream.stage is Stage.ENDED:
                continue
            if fault := stalls.fault_in(stream, now):
                self._active.actions.append(Cancel(stream))
                self._active.finish(stream, fault, now)
                continue
            if stalls.seems_endless(stream, now):
                source.note_fault(Fault(Kind.OTHER_SIZE, "keeps sending, and gives no size"))
                source.become(Standing.ENDLESS)
            is_dismissed = not source.is_in_use or stream.route is not source.route
            if is_dismissed or sharing.is_needless(stream, now):
                self._active.cancel(stream, now)
                if not (is_dismissed or stream.added or download.streams or download.missing == 0):
                    outcomes.note_failure(stream, Fault(Kind.TRANSIENT, "sent nothing new"), now)

    def _live_sources(self, download: Download, now: float) -> list[Source] | None:
        """None if the download has had to turn to something other than requests."""
        live = []
        for source in download.sources:
            if source.standing is Standing.ABSENT and download.file.contents:
                source.become(Standing.DEAD)
                self._active.act(TryContents(download, source), Phase.ELSEWHERE, now)
                return None
            if source.is_live(download.retry_budget):
                live.append(source)
        if len(live) < len(download.sources) and corruption.bring_one_back(download, live, now):
            return self._live_sources(download, now)
        is_hopeless = download.is_optional and all(
            not source.host.has_delivered and choosing.is_failing(download, source, now)
            for source in live
        )
        if is_hopeless or not (live or download.streams):
            self._active.give_up(download, now)
            return None
        return live

    def _set_connections(self, download: Download, source: Source, now: float) -> None:
        host, tuning = source.host, self._tuning
        source.most_requests = 1
        if host.name and source.can_resume and self._may_share(download, host, now):
            if host.is_far and all(
                s.stage is Stage.CONNECTING for s in download.streams_of(source)
            ):
                host.ramp.assume(min(_at_once(download, source), tuning.connections))

            source.most_requests = min(host.ramp.allowed, host.cap)

    def share(self, now: float) -> None:
        """Give free connections to the files that have the most left for each of theirs."""
        eager = [
            download
            for download in self._active.downloads
            if download.phase is Phase.FETCHING and download.streams and download.missing != 0
        ]
        while eager and not self._active.is_limited(now):
            download = max(eager, key=lambda one: (one.missing or 0) / len(one.streams))
            if choosing.is_held_back(download) or not self._add_connection(download, now):
                eager.remove(download)

    def _add_connection(self, download: Download, now: float) -> bool:
        sources = [
            s
            for s in self._active.downloads[download]
            if self._active.has_slot(s.host, now, is_first=False)
        ]
        claims = sharing.claims_of(download, now) if sources else []
        for source in sources:
            self._set_connections(download, source, now)
            if sharing.may_start(download, source, claims, now) and (
                cut := sharing.best_cut(download, source, claims, now, self._active.line.is_full)
            ):
                if cut.owner and cut.owner.stage is Stage.CONNECTING and cut.owner.source is source:
                    cut.owner.shorten(cut.span[0])
                self._active.start(download, source, cut.span, now, cut.waste)
                return True
        return False

    def use_free_slots(self, host: Host, now: float) -> None:
        self._use_queue(host, now)
        if host.has_slot(now) and not self._active.queues[host]:
            self.share(now)

    def _use_queue(self, host: Host, now: float) -> None:
        queue = self._active.queues[host]
        for _ in range(len(queue)):
            if not queue or not host.has_slot(now):
                return
            del queue[download := next(iter(queue))]
            self.plan(download, now)

    def _may_share(self, download: Download, host: Host, now: float) -> bool:
        """Whether more connections to `host` could help this file."""
        if download.lacks_a_version:  # it would have to be fetched twice
            return False
        if download.size is None or host.is_far:
            return download.size is not None
        is_long = download.seconds_left() > self._tuning.share_if_left
        if download.size > self._tuning.small:
            is_long = is_long or host.ramp.proven > 1
        else:
            is_long = is_long and download.speed > 0 and host.ramp.has_gained

        return is_long and not (self._active.is_limited(now) or choosing.is_held_back(download))


def _at_once(download: Download, source: Source) -> int:
    """How many connections to open on a long link. Until they ask, dividing a file is free."""
    tuning = download.tuning
    is_short = tuning.small < (download.missing or 0) <= tuning.connections * tuning.short_share
    is_alone = all(stream.source is source for stream in download.streams)
    return tuning.connections if is_short and is_alone else tuning.usual_connections


def _turn(download: Download) -> float:
    return max(source.failures.tried_at for source in download.sources)
