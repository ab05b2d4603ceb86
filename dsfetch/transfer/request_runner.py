"""Carrying out one request: from a source, through the policy, to the spool."""

from __future__ import annotations

from collections.abc import Callable

from dsfetch.access import OPEN
from dsfetch.digest import CHUNK
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.locked_policy import LockedPolicy
from dsfetch.transfer.policy.download import Stream
from dsfetch.transfer.protocols.body import Body, decoded
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Fault

_HELD_SECONDS = 0.2
_BURST = 0.25  # seconds of unused allowance that may be caught up


class Limiter:
    """One limit on the speed of all connections."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._free_at: float | None = None
        self.read_size = int(min(CHUNK, max(1024, rate / 20))) if rate else CHUNK

    def pause_after(self, count: int, now: float) -> float:
        """How long to pause after receiving `count` bytes. Call it from one thread at a time."""
        if not self._rate:
            return 0
        start = now if self._free_at is None else max(self._free_at, now - _BURST)
        self._free_at = start + count / self._rate
        return max(0.0, self._free_at - now)


class RequestRunner:
    def __init__(
        self,
        locked: LockedPolicy,
        opener: Opener,
        limiter: Limiter,
        on_size: Callable[[Spool], None],
    ) -> None:
        """`on_size` is called when a reply first tells the size of a file."""
        self._locked = locked
        self._opener = opener
        self._limiter = limiter
        self._on_size = on_size

    def carry(self, stream: Stream, job: Job, control: Control) -> Fault | None:
        """Returns what the request failed with, if anything. A local failure is raised."""
        locked = self._locked
        requested: list[Span | None] = []

        def ask() -> Span | None:
            if not requested:  # every hop of a redirect asks for the same
                requested.append(locked.tell(locked.policy.requesting, stream))
            return requested[0]

        try:
            control.check()
            scheme = stream.route.opener or self._opener.scheme_of(stream.route.url)
            body = scheme.open(stream.route, job.file, ask, control)
            try:
                self._copy(stream, job, body, control)
            finally:
                body.close()
        except Fault as fault:
            return fault
        finally:
            locked.forget(stream)
        return None

    def _copy(self, stream: Stream, job: Job, body: Body, control: Control) -> None:
        locked, download = self._locked, stream.download
        if (spool := job.spool_so_far) is None:  # another request has finished the file
            return
        access = body.access
        if body.logged_in_at:
            access &= job.batch.privacy.after_login(body.logged_in_at)
        with spool.lock:
            if not (answer := locked.tell(locked.policy.answered, stream, body.answer)):
                return
            stream.source.version = body.answer.version
            if access != OPEN or job.access != OPEN:
                job.access &= access
                spool.restrict(job.access)
            if not job.file.shows_damage or "content-disposition" in body.headers:
                job.headers, job.url = body.headers, body.url
            is_news = spool.size is None and download.size is not None
            spool.size, spool.version = download.size, download.version
        if is_news:
            self._on_size(spool)
        offset = answer.start
        for chunk in decoded(body.chunks, body.codings) if answer.gzipped else body.chunks:
            view = memoryview(chunk)
            # The policy counts these bytes as arrived, so nobody may look before they are written.
            with spool.lock:
                fresh, pause = locked.tell(self._received, stream, len(view))
                for start, stop in fresh:
                    spool.write(start, view[start - offset : stop - offset])
                    job.batch.advance(stop - start)
            offset += len(view)
            if pause:
                control.sleep(pause)
            while job.batch.should_pause() and not control.is_cancelled:
                locked.tell(locked.policy.held_back, stream, _HELD_SECONDS)
                control.sleep(_HELD_SECONDS)
            if control.is_cancelled:
                return

    def _received(self, stream: Stream, count: int, now: float) -> tuple[list[Span], float]:
        pause = self._limiter.pause_after(count, now)
        return self._locked.policy.received(stream, count, now, pause), pause
