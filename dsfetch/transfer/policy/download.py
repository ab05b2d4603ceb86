"""What is known of one file that is being downloaded, and of each request for it."""

from __future__ import annotations

import math
from collections import deque
from enum import Enum, auto

from dsfetch.model import FileSpec
from dsfetch.transfer.policy.retry_budget import RetryBudget
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.ranges import OPEN_END, Ranges, Span
from dsfetch.transfer.replies import Answer

_MOST_WANTED = 4


class Meter:
    """Bytes a second, over the last `window` seconds."""

    __slots__ = ("_samples", "_window", "started")

    def __init__(self, started: float, count: int, window: float) -> None:
        self.started = started
        self._window = window
        self._samples = deque([(started, count)])

    def speed(self, now: float, count: int) -> float:
        """The speed, given the `count` of bytes so far."""
        samples = self._samples
        if now > samples[-1][0]:
            samples.append((now, count))
        while len(samples) > 2 and now - samples[1][0] >= self._window:
            samples.popleft()
        then, before = samples[0]
        return (count - before) / (now - then) if now > then else 0.0


class Phase(Enum):
    PREPARING = auto()  # its lock and its partial file are being looked for
    LOCKED_OUT = auto()  # another process is downloading it
    FETCHING = auto()
    CHECKING = auto()  # all its bytes are in, and are being hashed
    CLEARING = auto()  # bytes that may be wrong are being dropped
    ELSEWHERE = auto()  # its unpacked content is being tried in its place
    ENDED = auto()


class Stage(Enum):
    CONNECTING = auto()  # nothing has been sent, so its span can still change
    REQUESTED = auto()
    ANSWERED = auto()
    ENDED = auto()


class Stream:
    """One request. It runs to its limit, unless others get those bytes first."""

    def __init__(self, download: Download, source: Source, span: Span, now: float) -> None:
        self.download = download
        self.source = source
        self.route = source.route
        self.stage = Stage.CONNECTING
        self.position, self.limit = span
        self.started_at = self.active_at = now
        self.span = span
        self.requested_range = False
        self.answer: Answer | None = None
        self.received = 0
        self.added = 0  # the received bytes that were new
        self.repeated = 0  # those since the last new one
        self.last_read = 0
        self.waste = 0.0  # what its start is thought to cost, by cutting another short
        self.speed: float | None = None  # None until there has been time to tell
        self._meter: Meter | None = None

    @property
    def is_ranged(self) -> bool:
        return self.answer.ranged if self.answer else self.source.can_resume

    @property
    def may_pause(self) -> bool:
        return self.answer is not None and self.answer.may_pause

    def is_quiet(self, now: float) -> bool:
        """Whether it has been silent for so long that its bytes are asked for elsewhere too."""
        tuning = self.download.tuning
        least = tuning.quiet_after if self.received else tuning.hedge_after
        return now - self.active_at >= self.source.host.allow(least) and not self.may_pause

    def is_flowing(self, now: float) -> bool:
        return self.stage is Stage.ANSWERED and not self.is_quiet(now)

    def shorten(self, limit: int) -> None:
        self.span = self.position, self.limit = self.position, limit

    def ask(self, now: float) -> Span | None:
        """The range to send, if any."""
        size = self.download.size
        is_whole = self.position == 0 and self.limit == size
        is_plain = is_whole and self.limit <= self.download.tuning.small
        self.requested_range = self.source.takes_ranges and not is_plain
        self.stage, self.active_at = Stage.REQUESTED, now
        return (self.position, self.limit) if self.requested_range else None

    def accept(self, answer: Answer, now: float) -> None:
        self.stage, self.answer, self.active_at = Stage.ANSWERED, answer, now
        if answer.may_pause:
            self.source.host.relaying.add(self)
        self.position = answer.start
        self.limit = OPEN_END if answer.stop is None else answer.stop
        self._meter = Meter(now, 0, self.download.tuning.speed_window)

    def advance(self, count: int, added: int, active_at: float) -> None:
        self.position = min(self.position + count, self.limit)
        self.received += count
        self.added += added
        self.repeated = 0 if added else self.repeated + count
        self.last_read, self.active_at = count, active_at

    def measure(self, now: float) -> None:
        if self._meter and now - self._meter.started >= self.download.tuning.first_measure:
            self.speed = self._meter.speed(now, self.received)
            if self.speed:
                self.source.learn_speed(self.speed)

    def end(self) -> None:
        self.stage = Stage.ENDED


class Download:
    def __init__(
        self,
        file: FileSpec,
        sources: list[Source],
        retry_budget: RetryBudget,
        tuning: Tuning,
        now: float,
        *,
        is_alone: bool,
        is_optional: bool,
    ) -> None:
        self.file = file
        self.is_alone = is_alone  # its errors and its progress say nothing about other files
        self.is_optional = is_optional  # there is another way to get its bytes
        self.sources = sources
        self.retry_budget = retry_budget
        self.tuning = tuning
        self.phase = Phase.PREPARING
        self.phase_since = now
        self.streams: list[Stream] = []
        self.arrived = Ranges()  # each piece's origin is the stream that added it
        self.size = file.size
        self.size_from: Source | None = None  # where the entry pins none
        self.size_is_guess = False
        self.version = ""  # the server's ETag or date; it matters only to a file with no pin
        self.joined_as: list[str] = []  # the hash of each try that took several replies
        self.wanted: list[int] = []  # missing bytes that somebody waits for
        self.open_group = 0
        self.only_source: Source | None = None  # used alone, to find out whose bytes are wrong
        self.tried_alone: list[Source] = []
        self.speed = 0.0
        self.waste = 0.0  # an estimate of the bytes lost by cutting requests short
        self.recruited_at = now
        self._received = 0
        self._meter: Meter | None = None

    @property
    def needs_a_version(self) -> bool:
        """What is optional is only a way to other files, and those are checked."""
        return not (self.file.shows_damage or self.is_optional)

    @property
    def lacks_a_version(self) -> bool:
        return self.needs_a_version and not self.version

    @property
    def missing(self) -> int | None:
        return None if self.size is None else self.size - self.arrived.total

    @property
    def end(self) -> int:
        return OPEN_END if self.size is None else self.size

    def measured_for(self, now: float) -> float:
        """The time for which the present sources have been watched."""
        return now - max(self._meter.started, self.recruited_at) if self._meter else 0.0

    def seconds_left(self) -> float:
        missing = self.missing
        return missing / self.speed if self.speed and missing is not None else math.inf

    def streams_of(self, source: Source) -> list[Stream]:
        return [stream for stream in self.streams if stream.source is source]

    def enter(self, phase: Phase, now: float) -> None:
        self.phase, self.phase_since = phase, now

    def resume(self, arrived: Ranges, size: int | None, version: str) -> None:
        self.arrived, self.size, self.version = arrived, size, version

    def learn_size(
        self, size: int | None, source: Source | None, *, is_guess: bool = False
    ) -> None:
        self.size, self.size_from, self.size_is_guess = size, source, is_guess

    def learn_version(self, version: str) -> None:
        self.version = version

    def keep_only(self, source: Source | None) -> None:
        """Forget the bytes, and the size, that came from anywhere else."""
        self.arrived = self.arrived.only(lambda origin: source_of(origin) is source is not None)
        self._meter = None
        if source is None or self.size_from is not source:
            self.learn_size(self.file.size, None)
            self.version = ""

    def use_alone(self, source: Source | None, *, is_a_test: bool = False) -> None:
        self.only_source = source
        if source and is_a_test:
            self.tried_alone.append(source)

    def want(self, position: int) -> None:
        """Only the latest few count. Whoever still waits asks again."""
        if position not in self.wanted:
            self.wanted = [*self.still_wanted(), position][-_MOST_WANTED:]

    def still_wanted(self) -> list[int]:
        return [at for at in self.wanted if at < self.end and self.arrived.gaps(at, at + 1)]

    def widen(self, group: int) -> None:
        self.open_group = group

    def note_recruit(self, now: float) -> None:
        self.recruited_at = now

    def note_waste(self, count: float) -> None:
        self.waste += count

    def start_measuring(self, now: float) -> None:
        self._meter = self._meter or Meter(now, self._received, self.tuning.speed_window)

    def measure(self, now: float) -> None:
        for stream in self.streams:
            stream.measure(now)
        self.speed = self._meter.speed(now, self._received) if self._meter else 0.0

    def take(self, stream: Stream, count: int, now: float, pause: float) -> list[Span]:
        """Count a stream's next bytes, and return the parts of them that are new."""
        fresh = self.arrived.gaps(
            stream.position, min(stream.position + count, stream.limit, self.end)
        )
        added = 0
        for start, stop in fresh:
            self.arrived.add(start, stop, stream)
            added += stop - start
        source = stream.source
        source.host.note_activity(now + pause, now - stream.active_at)
        source.host.received += count
        source.count(added, is_first=not stream.added)
        stream.advance(count, added, now + pause)  # our own pause is not the server's silence
        self._received += count
        if added:
            self.retry_budget.add_progress(added if source.host.name else 0, now + pause)
        return fresh


def source_of(origin: object) -> Source | None:
    """None for bytes from an earlier run."""
    return origin.source if isinstance(origin, Stream) else None
