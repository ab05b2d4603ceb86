"""From a route to a Body, by the route's scheme."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from typing import IO, Protocol

from dsfetch.access import access_in
from dsfetch.model import FileSpec, Route
from dsfetch.transfer.protocols import buckets
from dsfetch.transfer.protocols.body import Body
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Answer, Cause, Fault, Kind
from dsfetch.transfer.share_links import by_hand
from dsfetch.transfer.urls import local_path

Ask = Callable[[], Span | None]  # gives the span to ask for, or None for the whole file


class Scheme(Protocol):
    def prepare(self, url: str) -> None:
        """Load what `url` needs, so that the time this takes is not held against a mirror."""

    def open(self, route: Route, file: FileSpec, ask: Ask, control: Control) -> Body:
        """The Body may hold other bytes than were asked for. Its answer says which."""

    def close(self) -> None: ...


class Opener:
    def __init__(self, web: Callable[[], Scheme], read_size: int) -> None:
        """`web` is called at the first http URL. A folder mirror needs no HTTP code."""
        self._makers: dict[str, Callable[[], Scheme]] = {
            "http": web,
            "https": web,
            "file": lambda: _Files(read_size),
            **dict.fromkeys(buckets.SCHEMES, lambda: _Objects(read_size)),
        }
        self._made: dict[Callable[[], Scheme], Scheme] = {}
        self._lock = threading.Lock()

    def scheme_of(self, url: str) -> Scheme:
        if link := by_hand(url):
            fault = Fault(Kind.REFUSED, link.reason)
            fault.steps = link.steps
            raise fault
        name = url.partition(":")[0].lower()
        if (make := self._makers.get(name)) is None:
            raise Fault(Kind.REFUSED, f"{name}: URLs are not supported")
        if make not in self._made:
            with self._lock:
                self._made[make] = self._made.get(make) or make()
        return self._made[make]

    def prepare(self, url: str) -> None:
        if url.partition(":")[0].lower() in self._makers and not by_hand(url):
            self.scheme_of(url).prepare(url)

    def close(self) -> None:
        for scheme in self._made.values():
            scheme.close()


class _Files:
    def __init__(self, read_size: int) -> None:
        self._read_size = read_size

    def prepare(self, url: str) -> None:
        pass

    def open(self, route: Route, file: FileSpec, ask: Ask, control: Control) -> Body:
        try:
            stream = open(local_path(route.url), "rb", buffering=0)  # noqa: SIM115
            status = os.fstat(stream.fileno())
        except FileNotFoundError as exc:
            raise Fault(
                Kind.MISSING, "no such file or directory", cause=Cause.NOT_IN_FOLDER
            ) from exc
        except OSError as exc:
            raise Fault(Kind.REFUSED, str(exc.strerror).lower()) from exc
        body = _body_of(stream, status.st_size, ask(), self._read_size)
        return body._replace(access=access_in(status).as_original())

    def close(self) -> None:
        pass


class _Objects:
    def __init__(self, read_size: int) -> None:
        self._read_size, self._reader = read_size, buckets.Reader()

    def prepare(self, url: str) -> None:
        buckets.filesystem(url)

    def open(self, route: Route, file: FileSpec, ask: Ask, control: Control) -> Body:
        span = ask()
        found = self._reader.open(route.url, with_md5=not file.shows_damage)
        body = _body_of(found.stream, found.size, span, self._read_size)
        return body._replace(
            # fsspec reads whole blocks, so a slow link would pass for a silent one.
            answer=body.answer._replace(may_pause=True, version=found.version),
            headers={buckets.MD5_HEADER: found.md5},
            logged_in_at=route.url if found.used_keys else "",
        )

    def close(self) -> None:
        pass


def _body_of(stream: IO[bytes], total: int, span: Span | None, read_size: int) -> Body:
    start, stop = (min(edge, total) for edge in span or (0, total))

    def chunks() -> Iterator[bytes]:
        try:
            offset = stream.seek(start)
            while offset < stop and (chunk := stream.read(min(read_size, stop - offset))):
                offset += len(chunk)
                yield chunk
        except Exception as exc:  # an object store's library has its own classes
            raise Fault(Kind.TRANSIENT, f"cannot be read ({exc})") from exc

    return Body(Answer(start, stop, total, ranged=span is not None), chunks(), stream.close)
