"""Which sources work on a file, and which bytes each is asked for."""

from __future__ import annotations

import math
import time
from collections import defaultdict

from dsfetch import progress
from dsfetch.transfer.policy.pace import WINDOW, Meter
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.ramp import Ramp
from dsfetch.transfer.ranges import Span, subtract
from dsfetch.transfer.stream import OPEN_END, Context, Stream

SMALL = 2 << 20  # a file up to this size takes one request
_CRAWL = 20_000  # bytes a second
_HEDGE_AFTER = 1.0  # seconds of silence before another source is asked too
_STALL_AFTER = 2.0  # the same in mid-reply, and before a later tier is asked
_MOST_SOURCES = 4
_LEAST_SHARE = 16 << 10
_OVERTAKEN_BY = 256 << 10
_GUESSED_SPEED = 250_000


class Planner:
    def __init__(self, context: Context, sources: list[Source]) -> None:
        self.sources = sources
        self.streams: list[Stream] = []
        self.solo: Source | None = None  # the only source to use, while a bad one is sought
        self._context = context
        self._partial = context.partial
        self._open_tier = 0
        self._ramps: defaultdict[Source, Ramp] = defaultdict(Ramp)
        self._meter: Meter | None = None
        self._recruited_at = 0.0
        self._speed = 0.0

    def live(self) -> list[Source]:
        if self.solo and self.solo.is_live:
            return [self.solo]
        return [source for source in self.sources if source.is_live]

    def restart_clock(self) -> None:
        self._meter = None

    def plan(self, now: float) -> None:
        self._measure(now)
        if self.crawls(now):
            self.solo = None
        self._open_tiers(now)
        usable = sorted((s for s in self.live() if s.tier <= self._open_tier), key=self._rank)
        self._recruit(usable, now)
        working = [source for source in usable if source.allowance]
        working.sort(key=lambda source: -(source.stream_speed or math.inf))
        if self._is_worth_sharing(now):
            for source in working:
                if source.ranges and (source.stream_speed or 0) > self._speed / 32:
                    self._ramps[source].adjust(source, self._streams_of(source), now)
        self._give_back(now)
        for source in working:
            while self._may_start(source, now) and self._start(source, now):
                pass

    def is_pointless(self, stream: Stream, now: float) -> bool:
        """Whether other streams have got, or will sooner get, what this one is after."""
        with self._partial.lock:
            gaps = self._partial.held.gaps(stream.position, stream.stop)
        if not gaps:
            return stream.position < stream.limit or stream.body is None
        if gaps[0][0] == stream.position:
            return False
        if stream.body.ranged if stream.body else stream.source.ranges is not False:
            return gaps[0][0] - max(stream.position, stream.start) > _OVERTAKEN_BY
        # It ignores Range, and is repeating what we have.
        others = [s for s in self.live() if s is not stream.source and s.tier <= self._open_tier]
        return stream.source.ranges is False and self._can_resume(others, now)

    def _measure(self, now: float) -> None:
        if self._meter is None and any(s.delivered for s in self.sources if s.is_live):
            self._meter = Meter(now)
        for stream in self.streams:
            if self._meter is None and stream.meter:
                self._meter = Meter(stream.meter.started)
            if speed := stream.speed(now):
                stream.source.stream_speed = speed
        count = sum(s.delivered for s in self.sources) + sum(s.added for s in self.streams)
        self._speed = self._meter.speed(now, count) if self._meter else 0.0

    def _measured_for(self, now: float) -> float:
        return now - self._meter.started if self._meter else 0.0

    def _seconds_left(self) -> float:
        missing = self._partial.missing
        return missing / self._speed if self._speed and missing is not None else math.inf

    def _is_held_back(self) -> bool:
        """Whether the limit is here or upstream, where another mirror cannot help."""
        now = time.monotonic()
        return (
            self._context.limiter.is_binding
            or (
                self._speed > 30e6
                and any(s.storing > 0.3 * (now - s.asked_at) for s in self.streams)
            )
            or any(stream.body and stream.body.pulling for stream in self.streams)
        )

    def _is_worth_sharing(self, now: float) -> bool:
        is_large = (self._partial.size or 0) > SMALL
        is_long = self._measured_for(now) >= 0.2 and self._seconds_left() > 0.8
        return is_large and is_long and not self._is_held_back()

    def crawls(self, now: float) -> bool:
        is_settled = min(self._measured_for(now), now - self._recruited_at) >= WINDOW
        # A stream that is repeating the start of the file is busy, though it adds nothing.
        speed = max(self._speed, sum(stream.speed(now) or 0 for stream in self.streams))
        is_slow = speed < _CRAWL * max(1, len(self.streams) / 2) and self._seconds_left() > 3
        return is_settled and is_slow and bool(self.streams) and not self._is_held_back()

    def _streams_of(self, source: Source) -> list[Stream]:
        return [stream for stream in self.streams if stream.source is source]

    def _is_quiet(self, stream: Stream, now: float, at_least: float = 0) -> bool:
        if stream.body and stream.body.pulling:
            return False
        allowed = max(_STALL_AFTER if stream.received else _HEDGE_AFTER, at_least)
        return now - stream.heard_at >= allowed

    def _is_silent(self, source: Source, now: float, at_least: float = 0) -> bool:
        streams = self._streams_of(source)
        if streams and all(self._is_quiet(stream, now, at_least) for stream in streams):
            return True
        return source.host.silent and not any(stream.received for stream in streams)

    def _open_tiers(self, now: float) -> None:
        def is_failing(source: Source) -> bool:
            stuck = source.strikes >= 3 or source.ready_at > now + 5
            return stuck or self._is_silent(source, now, _STALL_AFTER)

        while later := [source.tier for source in self.live() if source.tier > self._open_tier]:
            current = [source for source in self.live() if source.tier <= self._open_tier]
            hopeful = [source for source in current if not is_failing(source)]
            if hopeful and not (all(s.allowance for s in hopeful) and self.crawls(now)):
                return
            self._open_tier = min(later)
            if hopeful:
                progress.detail(f"{self._context.file.name} crawls; trying further mirrors.")
                return

    def _rank(self, source: Source) -> tuple[object, ...]:
        host = source.host
        cannot_resume = source.ranges is False and self._partial.held.total > 0
        is_remote = bool(host.name)
        speed = round(math.log2(host.speed))  # near-equal hosts keep the entry's order
        return (host.silent, source.tier, cannot_resume, is_remote, host.failures >= 0.5, -speed)

    def _recruit(self, usable: list[Source], now: float) -> None:
        """Bring in another source if none is working, or if it would save time."""
        idle = [source for source in usable if not source.allowance]
        healthy = [
            source
            for source in usable
            if source.allowance and not source.strikes and not self._is_silent(source, now)
        ]
        is_slow = (
            min(self._measured_for(now), now - self._recruited_at) >= _HEDGE_AFTER
            and self._seconds_left() > 3
            and self._partial.size is not None
            and not self._is_held_back()
        )
        must_restart = self._partial.held.total and not self.streams
        if must_restart and any(source.ranges is not False for source in idle):
            healthy = [source for source in healthy if source.ranges is not False]
        if not healthy or self.crawls(now):
            chosen = idle[:1]
        elif self._is_worth_sharing(now) or is_slow:
            trusted = [s for s in idle if not s.host.silent and s.host.failures < 2]
            chosen = trusted[: max(0, _MOST_SOURCES - len(healthy))]
        else:
            return
        for source in chosen:
            source.allowance, self._recruited_at = 1, now

    def _can_resume(self, sources: list[Source], now: float) -> bool:
        """Whether one of `sources` will finish sooner than starting again from the first byte."""
        is_slow = self._seconds_left() > (self._partial.size or 0) / _GUESSED_SPEED
        return not (is_slow and self._measured_for(now) >= WINDOW) and any(
            source.ranges is not False and not source.strikes and not self._is_silent(source, now)
            for source in sources
        )

    def _may_start(self, source: Source, now: float) -> bool:
        running = len(self._streams_of(source))
        if now < source.ready_at or running >= (source.allowance if source.ranges else 1):
            return False
        if source.ranges is False and self._partial.held.total:
            others = [other for other in self.live() if other.allowance and other is not source]
            return not self._can_resume(others, now)
        return True

    def _unclaimed(self, now: float) -> list[Span]:
        """The missing bytes that no working stream is heading for."""
        size = self._partial.size
        working = [stream for stream in self.streams if not self._is_quiet(stream, now)]
        if size is None and working and not self.crawls(now):
            return []
        claims = sorted((s.position, s.stop) for s in working if size is not None)
        with self._partial.lock:
            gaps = self._partial.held.gaps(0, OPEN_END if size is None else size)
        return [span for gap in gaps for span in subtract(gap, claims)]

    def _give_back(self, now: float) -> None:
        """Let a stream run on into bytes that were taken from it for a source that failed."""
        for start, stop in self._unclaimed(now):
            for stream in self.streams:
                if stream.body and stream.stop == start and not self._is_quiet(stream, now):
                    stream.stop = min(stop, stream.limit)

    def _start(self, source: Source, now: float) -> bool:
        victim = None
        if unclaimed := self._unclaimed(now):
            start, stop = unclaimed[0]
            span = start, min(stop, start + self._piece_size(source))
        elif share := self._best_share(source, now):
            victim, span = share
        else:
            return False
        if not source.host.take_slot(now, extra=bool(self.streams)):
            return False
        size = self._partial.size
        is_whole_and_small = size is not None and size <= SMALL and span == (0, size)
        ask_range = source.ranges is not False and not is_whole_and_small
        if not ask_range:
            span = 0, OPEN_END if size is None else size
        elif victim:
            victim.stop = span[0]
        self.streams.append(Stream(self._context, source, span, ask_range=ask_range))
        return True

    def _piece_size(self, source: Source) -> int:
        """A few seconds' worth.

        Asking in pieces from the front lets the hash keep up. It also means that a new
        connection seldom has to cut another short, which wastes all that is in flight.
        """
        size = self._partial.size
        if size is not None and (size <= SMALL or source.host.cap == len(self.sources) == 1):
            return size
        least = SMALL if size is None else min(max(size // 16, 1 << 20), 32 << 20)
        return max(least, int(max(4, 40 * source.latency) * (source.stream_speed or 0)))

    def _best_share(self, source: Source, now: float) -> tuple[Stream, Span] | None:
        """The end of another stream's work that `source` should take, so both finish together."""
        best, most_saved = None, 0.1
        if self._partial.size is None or self._is_held_back():
            return None
        for stream in self.streams:
            position, stop = stream.position, stream.stop
            theirs = stream.speed(now)
            theirs = stream.source.stream_speed if theirs is None else max(theirs, 1)
            if theirs is None or stop <= position or self._is_quiet(stream, now):
                continue
            ours = source.stream_speed or max(theirs, _GUESSED_SPEED)
            left = stop - position
            together = (left + ours * source.latency) / (ours + theirs)
            kept = int(theirs * together)
            if kept < _LEAST_SHARE:
                # Between equals, taking everything would only pass it back and forth.
                if ours < 4 * theirs:
                    continue
                kept = 0
            if (saved := left / theirs - together) > most_saved:
                best, most_saved = (stream, (position + kept, stop)), saved
        return best
