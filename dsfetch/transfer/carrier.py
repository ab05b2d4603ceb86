"""Carrying out one request: from a source, through the policy, to the spool."""

from __future__ import annotations

from collections.abc import Callable

from dsfetch.transfer.board import Board
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.faults import Fault
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.limiter import Limiter
from dsfetch.transfer.policy.download import Stream
from dsfetch.transfer.protocols.body import Body, gunzipped
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.ranges import Span


class Carrier:
    def __init__(
        self, board: Board, opener: Opener, limiter: Limiter, on_size: Callable[[Spool], None]
    ) -> None:
        """`on_size` is called when a reply first tells the size of a file."""
        self._board = board
        self._opener = opener
        self._limiter = limiter
        self._on_size = on_size

    def carry(self, stream: Stream, job: Job, control: Control) -> Fault | None:
        """Returns what the request failed with, if anything. A local failure is raised."""
        board = self._board
        asked: list[Span | None] = []

        def ask() -> Span | None:
            if not asked:  # every hop of a redirect asks for the same
                asked.append(board.tell(board.policy.asking, stream))
            return asked[0]

        try:
            control.check()
            url = stream.route.url
            body = self._opener.scheme_of(url).open(stream.route, job.file, ask, control)
            job.disposition = body.disposition or job.disposition
            try:
                self._copy(stream, job, body, control)
            finally:
                body.close()
        except Fault as fault:
            return fault
        finally:
            board.forget(stream)
        return None

    def _copy(self, stream: Stream, job: Job, body: Body, control: Control) -> None:
        board, download = self._board, stream.download
        if (spool := job.spool_so_far) is None:  # another request has finished the file
            return
        with spool.lock:
            if not (answer := board.tell(board.policy.answered, stream, body.answer)):
                return
            is_news = spool.size is None and download.size is not None
            spool.size, spool.version = download.size, download.version
        if is_news:
            self._on_size(spool)
        offset = answer.start
        for chunk in gunzipped(body.chunks) if answer.gzipped else body.chunks:
            view = memoryview(chunk)
            # The policy counts these bytes as held, so nobody may look before they are written.
            with spool.lock:
                fresh, pause = board.tell(self._received, stream, len(view))
                for start, stop in fresh:
                    spool.write(start, view[start - offset : stop - offset])
                    job.batch.advance(stop - start)
            offset += len(view)
            if pause:
                control.sleep(pause)
            if control.is_cancelled:
                return

    def _received(self, stream: Stream, count: int, now: float) -> tuple[list[Span], float]:
        pause = self._limiter.pause_after(count, now)
        return self._board.policy.received(stream, count, now, pause), pause
