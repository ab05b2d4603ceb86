"""A part of a file that is not cached. No hash can check it, so it is passed on, and resumed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import h11

from dsfetch import progress
from dsfetch.fetching.urls import ASKING_SECONDS
from dsfetch.model import FileSpec, Route
from dsfetch.proxy.answer import FileReply
from dsfetch.proxy.peer import Peer, Request
from dsfetch.proxy.upstream import limited
from dsfetch.session import Session
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import host_of

_WORTH_A_PART = 4 << 20  # a smaller file is fetched whole, and verified


def part_asked(request: Request, answer: FileReply, file: FileSpec) -> range | None:
    """Of a pinned file. A client that resumes asks for all the rest, and that must be checked."""
    if (size := file.size or 0) <= _WORTH_A_PART or not (span := answer.span_in(size)):
        return None
    is_the_rest = request.headers["range"].rstrip().endswith("-")
    return None if is_the_rest or len(span) > size / 2 else span


class Part:
    def __init__(self, session: Session, client: Peer, file: FileSpec, span: range) -> None:
        self._session, self._client, self._file, self._span = session, client, file, span
        self._at, self._version = span.start, ""

    def send(self, data: bytes, version: str) -> None:
        self._client.send_data(data := data[: self._span.stop - self._at])
        self._at, self._version = self._at + len(data), version

    def finish(self, routes: Sequence[Route], send_head: Callable[[], object]) -> Route | None:
        """Returns the route that gave the end. With None, the reply has not begun, or is cut."""
        for route in routes:
            tried_at = -1
            while tried_at < self._at < self._span.stop:  # for as long as each try adds something
                try:
                    tried_at = self._at
                    self._copy_from(route, send_head)
                except Fault as fault:
                    progress.detail(f"dsfetch: {host_of(route.url)}: {fault.reason}")
            if self._at == self._span.stop:
                self._client.send(h11.EndOfMessage())
                return route
        return None

    def _copy_from(self, route: Route, send_head: Callable[[], object]) -> None:
        start, stop = self._at, self._span.stop
        with limited(control := Control(), ASKING_SECONDS, self._client) as heard:
            body = self._session.web.open(
                route, self._file, lambda: (start, stop), control, wants=""
            )
            try:
                got = body.answer
                if (
                    not got.ranged
                    or got.gzipped
                    or (got.start, got.total) != (start, self._file.size)
                ):
                    raise Fault(Kind.BAD_RANGE, "did not send that part")
                if start > self._span.start and not (got.version and got.version == self._version):
                    raise Fault(Kind.OTHER_SIZE, "may have another version now")
                for chunk in body.chunks:
                    heard()
                    if self._client.http.our_state is h11.SEND_RESPONSE:
                        send_head()
                    self.send(chunk, got.version)
                    if self._at == stop != got.stop:
                        break
            finally:
                body.close()
