"""The policy of one run: events and the time go in, and actions come out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dsfetch.model import FileSpec, Route
from dsfetch.transfer.policy import corruption, outcomes
from dsfetch.transfer.policy.actions import (
    Action,
    Cancel,
    Clear,
    Prepare,
)
from dsfetch.transfer.policy.active_downloads import ActiveDownloads
from dsfetch.transfer.policy.download import Download, Phase, Stage, Stream
from dsfetch.transfer.policy.host import Host, Reputation
from dsfetch.transfer.policy.planner import Planner
from dsfetch.transfer.policy.retry_budget import RetryBudget
from dsfetch.transfer.policy.source import RangeSupport, Source
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import Ranges, Span
from dsfetch.transfer.replies import Answer, Fault, Kind
from dsfetch.transfer.urls import host_of


class Policy:
    """Call an event's method, then carry out `take_actions()`. Call `tick` by `next_tick`.

    Every run ends, because a request that adds no byte counts against its source.
    """

    def __init__(self, tuning: Tuning, reputations: Mapping[str, Reputation], now: float) -> None:
        self.tuning = tuning
        self.hosts: dict[str, Host] = {}
        self.received_at = now
        self._reputations = reputations
        self._retry_budget = RetryBudget(tuning, now)
        self._active = ActiveDownloads(tuning, now)
        self._planner = Planner(self._active)
        self.downloads = self._active.downloads

    @property
    def news_at(self) -> float:
        return self._active.news_at

    def take_actions(self) -> list[Action]:
        actions, self._active.actions = self._active.actions, []
        return actions

    @property
    def has_room(self) -> bool:
        tuning = self.tuning
        return (
            len(self._active.ahead) < tuning.files_ahead and len(self.downloads) < tuning.most_files
        )

    def next_tick(self, now: float) -> float:
        """Soon after any news, and less often as things stay the same."""
        tuning = self.tuning
        pause = (now - self._active.news_at) / tuning.ticks_per_lull
        due = now + min(max(pause, tuning.shortest_tick), tuning.longest_tick)
        for download, sources in self.downloads.items():
            if download.phase is Phase.LOCKED_OUT:
                due = min(due, now + tuning.lock_poll)
            for source in sources:
                if now < (ready_at := source.ready_at(download.retry_budget)) < due:
                    due = ready_at
        for stream in self._active.streams:  # the rest of a short reply is asked for in time
            if stream.limit < stream.span[1] and (speed := stream.speed):
                in_time = (stream.limit - stream.position) / speed - stream.source.host.latency
                due = min(due, now + max(in_time, tuning.shortest_tick)) if in_time > 0 else due
        return due

    # Events about files.

    def new_work(self, now: float) -> None:
        """The user has asked for more, so each host gets a new chance."""
        self._retry_budget.restart(now)
        self.received_at = self._active.news_at = now
        for host in self.hosts.values():
            if now - host.failures.failed_at > self.tuning.longest_back_off:
                host.failures.clear()

    def admit(
        self,
        file: FileSpec,
        groups: Sequence[Sequence[Route]],
        now: float,
        *,
        alone: bool = False,
        optional: bool = False,
    ) -> Download:
        """With `alone`, the progress of other files is no reason to wait for this one."""
        sources = [
            Source(route, group, self._host(route.url), file)
            for group, routes in enumerate(groups)
            for route in routes
        ]
        retry_budget = self._retry_budget
        if alone:
            is_proven = any(source.host.name and source.host.has_delivered for source in sources)
            retry_budget = RetryBudget(self.tuning, now, was_promised=is_proven)
        download = Download(
            file, sources, retry_budget, self.tuning, now, is_alone=alone, is_optional=optional
        )
        self.downloads[download] = []
        self._active.ahead.add(download)
        self._active.actions.append(Prepare(download))
        return download

    def locked_out(self, download: Download, now: float) -> None:
        download.enter(Phase.LOCKED_OUT, now)
        download.retry_budget.restart(now)
        self.received_at = now
        if download in self._active.cancelled:
            self._active.give_up(download, now)

    def prepared(
        self, download: Download, spans: list[Span], size: int | None, version: str, now: float
    ) -> None:
        download.resume(Ranges(spans), size, version)
        self._go_on(download, now)

    def resume(self, download: Download, now: float) -> None:
        download.retry_budget.restart(now)
        self.received_at = now
        self._go_on(download, now)

    def verified(self, download: Download, now: float) -> None:
        download.retry_budget.restart(now)  # an empty file is progress too
        for source in download.sources:
            if source.delivered and source.is_in_use:
                source.host.praise(
                    None if self._active.is_limited(now) else _speed_of(download, source)
                )
            elif source.failures.count:
                source.host.blame()
        self.remove(download, now)

    def is_one_version(self, download: Download, found: str, now: float) -> bool:
        """If several replies with no ETag or date made a file, a second try must give the same."""
        is_joined = download.lacks_a_version and len(download.arrived.pieces) > 1
        if not is_joined or found in download.joined_as[-1:]:
            return True
        download.joined_as.append(found)
        if len(download.joined_as) <= self.tuning.most_restarts:
            download.keep_only(None)
            self._active.act(Clear(download, {}, keep_copy=False), Phase.CLEARING, now)
        else:
            for source in download.sources:
                source.note_fault(Fault(Kind.REFUSED, "the file keeps changing on the server"))
            self._active.give_up(download, now)
        return False

    def mismatched(self, download: Download, found: str, now: float) -> None:
        if download.file.size == 0:  # no mirror could send anything else
            for source in download.sources:
                source.note_fault(Fault(Kind.WRONG, "the entry gives size 0, but another hash"))
            self._active.give_up(download, now)
        elif clear := corruption.after_mismatch(download, found):
            self._active.act(clear, Phase.CLEARING, now)
        else:
            self._go_on(download, now)

    def want(self, download: Download, position: int, now: float) -> None:
        """Somebody waits for the bytes from `position` on."""
        download.want(position)
        if download.phase is Phase.FETCHING and download in self.downloads:
            self._active.news_at = now
            self._planner.plan(download, now)

    def remove(self, download: Download, now: float) -> None:
        """It is done, or no longer wanted."""
        self._active.remove(download, now)

    def cancel(self, download: Download, now: float) -> None:
        """If an action on it is under way, it is given up when that action reports."""
        if download.phase in (Phase.FETCHING, Phase.LOCKED_OUT):
            self._active.give_up(download, now)
        else:
            self._active.cancelled.add(download)

    # Events about requests.

    def connects_slowly(self, stream: Stream, now: float) -> None:
        """The round trip is long, so the other connections should not wait for this one."""
        if not stream.source.host.is_far:
            stream.source.host.found_far()
            self.tick(now)

    def requesting(self, stream: Stream, now: float) -> Span | None:
        """The connection is ready. Returns the range to ask for, if any."""
        return stream.ask(now) if stream.stage is Stage.CONNECTING else None

    def answered(self, stream: Stream, answer: Answer, now: float) -> Answer | None:
        """Returns the answer as it should be read, or None if the reply is not wanted."""
        if stream.stage is Stage.ENDED:
            return None
        download, source, self._active.news_at = stream.download, stream.source, now
        source.host.answered(now, now - stream.active_at, multiplexed=answer.multiplexed)
        did_resume = source.ranges is RangeSupport.WORKS
        try:
            answer = outcomes.check_answer(stream, answer)
        except Fault as fault:
            self._active.actions.append(Cancel(stream))
            self.ended(stream, fault, now)
            return None
        if answer.pause:
            source.host.pause(now + answer.pause, Fault(Kind.BUSY, "its quota is used up"))
        if answer.pause or answer.may_pause:
            download.retry_budget.take_promise()
        skipped = stream.position - answer.start
        stream.accept(answer, now)
        download.start_measuring(now)
        source.host.ramp.start_measuring(source.host.totals(now, self._active.line.received))
        if skipped > self.tuning.repeat:
            if did_resume and not answer.ranged:  # perhaps only this reply ignored the range
                self._active.cancel(stream, now)
            self._planner.plan(download, now)
        return answer if stream.stage is Stage.ANSWERED else None

    def received(self, stream: Stream, count: int, now: float, pause: float = 0) -> list[Span]:
        """Returns the parts of these bytes to store. `pause` is what the rate limit imposes."""
        if stream.stage is Stage.ENDED:
            return []
        download, self.received_at = stream.download, now + pause
        if pause > 0:
            self._active.limited_until = now + pause + self.tuning.speed_window
        self._active.line.received += count
        overruns = stream.position + count > stream.limit
        fresh = download.take(stream, count, now, pause)
        if overruns:
            self._active.actions.append(Cancel(stream))
            self.ended(stream, None, now)
        elif (
            (download.missing == 0 and stream.position < stream.limit)
            or 0 <= stream.repeated - self.tuning.repeat < count
            or stream.repeated == count
            or (fresh and fresh[-1][1] < stream.position)  # it has just met another's bytes
        ):
            self._active.news_at = now
            self._planner.plan(download, now)
            self._planner.use_free_slots(stream.source.host, now)
        return fresh

    def held_back(self, stream: Stream, seconds: float, now: float) -> None:
        """Nobody wants its bytes for now. That silence is not the server's."""
        self.received_at = stream.active_at = now + seconds
        self._active.limited_until = now + seconds + self.tuning.speed_window
        stream.source.host.note_activity(now + seconds, 0)
        stream.download.retry_budget.restart(now + seconds)

    def ended(self, stream: Stream, fault: Fault | None, now: float) -> None:
        if stream.stage is not Stage.ENDED:
            self._active.finish(stream, fault, now)
            self._planner.plan(stream.download, now)
            self._planner.use_free_slots(stream.source.host, now)

    def tick(self, now: float) -> None:
        self._planner.tick(now)

    def _host(self, url: str) -> Host:
        name = host_of(url)
        if name not in self.hosts:
            reputation = self._reputations.get(name, Reputation(self.tuning.usual_speed))
            self.hosts[name] = Host(name, reputation, self.tuning)
        return self.hosts[name]

    def _go_on(self, download: Download, now: float) -> None:
        if download in self._active.cancelled:
            self._active.give_up(download, now)
            return
        download.enter(Phase.FETCHING, now)
        self._planner.plan(download, now)
        if download.streams and download.streams[0].source.host.is_far and not self._active.ahead:
            self._planner.share(now)


def _speed_of(download: Download, source: Source) -> float | None:
    return source.speed and source.speed * source.most_requests
