"""One file, from its sources to verified bytes."""

from __future__ import annotations

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dsfetch import progress
from dsfetch.digest import Digest
from dsfetch.errors import DataError, DsfetchError, LocalError, UnavailableError
from dsfetch.model import Route
from dsfetch.text import human_size
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.planner import SMALL, Planner
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.stream import Context, Stream

_TICK = 0.025
_SAVE_EVERY = 0.7  # seconds; what `kill -9` can cost
_CHEAP = 256 << 20  # a file this small is worth a second try, or the space to keep a bad copy
_PULL_PATIENCE = 120


class Download:
    def __init__(
        self,
        context: Context,
        sources: list[Source],
        *,
        cancel: threading.Event,
        quarantine: Path,
        space_check: bool,
        try_instead: Callable[[Route], bool] | None,
    ) -> None:
        self._context = context
        self._file = context.file
        self._partial = context.partial
        self._planner = Planner(context, sources)
        self._sources = sources
        self._cancel = cancel
        self._quarantine = quarantine
        self._space_check = space_check
        self._try_instead = try_instead
        self._saver: threading.Thread | None = None
        self._saved_at = self._started_at = time.monotonic()
        self._requests: Counter[Source] = Counter()  # that added bytes since the last fresh start
        self._size_is_guess = False
        self._suspects: list[tuple[Source, list[Span], int]] = []
        self._second_chances: list[Source] = []
        self._kept_bad_copy = False

    def run(self) -> Digest | None:
        """The digest of the finished partial file; None if `try_instead` did the job."""
        try:
            while not self._cancel.is_set():
                self._context.wake.clear()
                now = time.monotonic()
                self._review_streams(now)
                if self._partial.missing == 0:
                    if digest := self._judge():
                        return digest
                    continue
                if self._found_another_form():
                    return None
                if not self._planner.live():
                    if not self._revive(is_last_hope=True):
                        raise self._failure()
                elif self._planner.crawls(now):
                    self._revive(is_last_hope=False)
                self._check_space()
                self._planner.plan(now)
                self._save_now_and_then(now)
                self._context.wake.wait(_TICK)
            raise KeyboardInterrupt
        finally:
            self._end_streams()
            self._record_hosts()

    def _review_streams(self, now: float) -> None:
        for stream in list(self._planner.streams):
            source, silence = stream.source, now - stream.heard_at
            is_pulling = bool(stream.body and stream.body.pulling)
            if stream.received or is_pulling:
                source.host.silent = False
            if stream.done:
                self._finish(stream, now, stream.error)
            elif silence > (_PULL_PATIENCE if is_pulling else source.patience):
                self._finish(stream, now, Fault(Kind.SILENT, f"silent for {silence:.0f} s"))
            elif not source.is_live or self._planner.is_pointless(stream, now):
                self._drop(stream, now)
                if not stream.added:  # whatever the planner thinks, never a storm of requests
                    source.ready_at = max(source.ready_at, now + 0.2)
            elif self._may_be_endless(stream, now):
                source.may_be_endless = True
                self._finish(stream, now, Fault(Kind.OTHER_SIZE, "sends on and on, with no size"))
        for source in self._sources:
            if source.host.down and not source.dead and not source.delivered:
                source.dead, source.fault = True, Fault(Kind.UNREACHABLE, source.host.down)

    def _may_be_endless(self, stream: Stream, now: float) -> bool:
        if self._partial.size is not None or not stream.body or stream.source.last_chance:
            return False
        is_long = stream.received > 8 * SMALL or now - stream.asked_at > 2
        is_open = stream.body.stop is None and not stream.body.pulling
        return is_long and is_open and len(self._planner.live()) > 1

    def _drop(self, stream: Stream, now: float) -> None:
        stream.cancel()
        self._planner.streams.remove(stream)
        source = stream.source
        source.host.free_slot()
        if stream.added:
            source.progressed(stream.added)
            self._requests[source] += 1
        if stream.meter and stream.received >= 64 << 10 and stream.speed(now) is None:
            source.stream_speed = stream.received / max(now - stream.asked_at, 1e-3)
        if not stream.received and now - stream.heard_at >= 1 and not source.host.silent:
            source.host.silent = True
            source.host.record_failure()

    def _finish(self, stream: Stream, now: float, error: BaseException | None) -> None:
        self._drop(stream, now)
        source = stream.source
        if error is None and stream.reached_end and self._partial.size is None:
            if stream.position < self._partial.held.extent:
                error = Fault(Kind.OTHER_SIZE, "ends sooner than another reply did")
            else:
                # A cut looks just like the end, so only the hash can confirm this size.
                self._partial.size, self._size_is_guess = stream.position, stream.added > 0
        elif error is None and not stream.added and stream.position >= stream.limit:
            wrong_part = source.ranges and self._partial.missing != 0
            error = Fault(Kind.BAD_RANGE, "sends the wrong part") if wrong_part else None
        if error is None:
            return
        if not isinstance(error, Fault):
            raise error
        siblings = [other for other in self._planner.streams if other.source is source]
        flowing = any(other.received and now - other.heard_at < 2 for other in siblings)
        if error.kind is Kind.OTHER_SIZE and source.last_chance:
            error = Fault(Kind.HICCUP, error.reason)
        source.fail(error, now, progressed=stream.added > 0, others_flow=flowing)

    def _judge(self) -> Digest | None:
        """Check the complete file. If it is wrong, find out whose fault that is."""
        self._end_streams()
        saver = self._start_saving()  # hashing may take a while, and a kill must not undo this
        digest = self._partial.digest(self._cancel)
        if saver:
            saver.join()
        if not self._file.hashes or digest.meets(self._file.pin):
            self._name_bad_mirrors()
            return digest
        if self._size_is_guess:
            self._partial.size, self._size_is_guess = None, False
            return None
        shares: Counter[object] = Counter()
        for piece in self._partial.held.pieces:
            shares[piece.origin] += piece.stop - piece.start
        senders = [origin for origin, _ in shares.most_common() if isinstance(origin, Source)]
        if len(shares) == 1 and senders:
            self._convict(senders[0], digest)
        elif witness := next((source for source in senders if source.is_live), None):
            self._hear_alone(witness, senders)
        elif self._file.size == 0:
            raise DataError(f"{self._file.name} has size 0, but not the hash of an empty file.")
        else:
            self._start_over()
        return None

    def _hear_alone(self, witness: Source, senders: list[Source]) -> None:
        """Get the whole file from one source. The result convicts either it or others."""
        for sender in senders:
            if sender is not witness:
                spans = self._partial.held.only_from(sender).spans()
                self._suspects.append((sender, spans, self._partial.checksum(spans)))
        before = self._partial.held.total
        self._partial.keep_only(witness)
        self._context.advance(self._partial.held.total - before)
        self._planner.solo = witness
        self._planner.restart_clock()

    def _convict(self, source: Source, digest: Digest) -> None:
        algorithm = self._file.pin.algorithm
        source.reject(Fault(Kind.WRONG, f"sent {algorithm}:{digest.hashes[algorithm]}"))
        # Its ranges, or its Content-Encoding, may be at fault rather than its copy.
        in_doubt = self._requests[source] > 1 or source.decode is not None
        if source.dead and source.second_chance and in_doubt and digest.size <= _CHEAP:
            self._second_chances.append(source)
        keep = digest.size <= _CHEAP or not self._planner.live()
        self._start_over(self._quarantine if keep else None)
        self._kept_bad_copy |= keep

    def _start_over(self, set_aside: Path | None = None) -> None:
        self._end_streams()
        self._context.advance(-self._partial.held.total)
        self._partial.reset(self._file.size, set_aside=set_aside)
        self._requests.clear()
        self._planner.solo = None
        self._planner.restart_clock()

    def _name_bad_mirrors(self) -> None:
        bad = {s for s, spans, crc in self._suspects if self._partial.checksum(spans) != crc}
        for source in bad:
            source.host.record_failure()
        bad |= {s for s in self._sources if s.dead and s.fault and s.fault.kind is Kind.WRONG}
        for source in bad:
            progress.warn(f"{source.label} has wrong bytes; {self._file.name} came from elsewhere.")
        if self._kept_bad_copy:
            self._quarantine.unlink(missing_ok=True)

    def _found_another_form(self) -> bool:
        for source in self._sources:
            if source.absent and self._try_instead:
                source.absent = False
                if self._try_instead(source.route):
                    return True
        return False

    def _revive(self, *, is_last_hope: bool) -> bool:
        """Bring back a source that was set aside on suspicion, now that the others are no good."""
        benched = [source for source in self._sources if source.benched and not source.dead]
        if not is_last_hope:  # only those that can join in without a fresh start
            benched = [s for s in benched if s.may_be_endless and self._partial.size is not None]
        if benched:
            source = min(benched, key=lambda source: source.may_be_endless)
            source.benched, source.last_chance = False, True
        elif self._second_chances:
            source = self._second_chances.pop(0)
            source.dead = source.second_chance = source.ranges = False
            source.decode = None if source.decode is None else not source.decode
        else:
            return False
        if is_last_hope:
            self._start_over()
        return True

    def _failure(self) -> DsfetchError:
        faults = [(source.label, source.fault) for source in self._sources if source.fault]
        lines = "".join(f"\n  {label}: {fault.reason}" for label, fault in faults)
        if not any(fault.kind is Kind.WRONG for _, fault in faults):
            return UnavailableError(f"Could not download {self._file.name}:{lines}")
        pin = f"{self._file.pin}" if self._file.hashes else "size given"
        kept = f"\nThe last bad copy is kept at {self._quarantine}" if self._kept_bad_copy else ""
        return DataError(f"No mirror has {self._file.name} as pinned ({pin}):{lines}{kept}")

    def _check_space(self) -> None:
        if self._space_check and self._file.size is None and self._partial.missing is not None:
            self._space_check = False
            check_space(self._partial.path.parent.parent, self._partial.missing)

    def _save_now_and_then(self, now: float) -> None:
        if now - self._saved_at >= _SAVE_EVERY:
            self._saved_at = now
            self._start_saving()

    def _start_saving(self) -> threading.Thread | None:
        """Save in a thread, since a sync can take seconds."""

        def save() -> None:
            with suppress(OSError):  # a failing disk will also fail a write, or the commit
                self._partial.save()

        is_brief = time.monotonic() - self._started_at < 0.1
        if not is_brief and not (self._saver and self._saver.is_alive()):
            self._saver = threading.Thread(target=save, daemon=True)
            self._saver.start()
        return self._saver

    def _end_streams(self) -> None:
        for stream in list(self._planner.streams):
            self._drop(stream, time.monotonic())

    def _record_hosts(self) -> None:
        elapsed = max(time.monotonic() - self._started_at, 0.01)  # a clock may tick slowly
        for source in self._sources:
            if source.strikes and not source.dead:
                source.host.record_failure()
            elif source.delivered and not source.dead:
                source.host.failures /= 2
                if source.stream_speed and not self._context.limiter.is_binding:
                    source.host.record_speed(max(source.stream_speed, source.delivered / elapsed))


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise LocalError(
            f"Not enough space in {folder.parent}: {human_size(needed)} needed, "
            f"{human_size(free)} free.",
            hint="Free some (`dsfetch gc`, `dsfetch rm NAME`), choose another disk with --cache, "
            "or go ahead anyway with --no-space-check.",
        )
