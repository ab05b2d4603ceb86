"""Answering a request with a file, whether it is whole or still arriving."""

from __future__ import annotations

import mimetypes
import posixpath
import re
import time
from collections.abc import Callable
from urllib.parse import quote, unquote

import h11

from dsfetch.catalog import trust
from dsfetch.fetching.relay import Arrival, Follower, Prefix, Relay, is_dsfetch
from dsfetch.model import FileSpec
from dsfetch.proxy.peer import QUIET, Peer, Request
from dsfetch.store.blobs import Blob

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.IGNORECASE | re.ASCII)
_STEP = 1 << 20
_POLL = 0.02
_KEPT_BACK = 4096  # bytes, to send one by one while no mirror delivers


def requested_span(header: str, size: int) -> range | None:
    """The bytes that a Range header means; empty if there are none. None stands for all."""
    if not (found := _RANGE.fullmatch(header.replace(" ", ""))) or not any(found.groups()):
        return None
    first, last = (int(number) if number else None for number in found.groups())
    if first is None:
        return range(max(0, size - (last or 0)), size)
    if last is not None and last < first:
        return None
    return range(first, size if last is None else min(last + 1, size))


class KeptBack:
    """Sends a body but for its end, and that a byte at a time, so that no timeout fires."""

    def __init__(self, client: Peer, *, is_kept: bool = True) -> None:
        self.is_kept = is_kept
        self._client, self._kept, self._sent_at = client, b"", time.monotonic()

    def send(self, data: bytes) -> None:
        """Call it often, also with nothing. The last byte waits for `flush`."""
        self._kept += data
        count = len(self._kept) - _KEPT_BACK * self.is_kept
        if count <= 0 and time.monotonic() >= self._sent_at + QUIET:
            count = min(1, len(self._kept) - 1)
        if count > 0:
            self._client.send_data(self._kept[:count])
            self._kept, self._sent_at = self._kept[count:], time.monotonic()

    def flush(self) -> None:
        self._client.send_data(self._kept)
        self._kept = b""


class FileReply:
    def __init__(self, client: Peer, request: Request, file: FileSpec, relay: Relay) -> None:
        self._client, self._request, self._file, self._relay = client, request, file, relay
        self._address = None if is_dsfetch(request.headers.get("user-agent", "")) else "127.0.0.1"
        own = dict(file.headers)
        of_pin = f'"{file.pin.algorithm}-{file.pin.hex}"' if trust.has_pin(file) else ""
        self._etag = own.get("etag", of_pin)
        versions = None, self._etag, own.get("last-modified")
        is_current = request.method == "GET" and request.headers.get("if-range") in versions
        self._range = request.headers.get("range", "") if is_current else ""

    def span_in(self, size: int) -> range | None:
        return requested_span(self._range, size)

    def head_only(self) -> None:
        self.start(self._file.size)
        self._client.send(h11.EndOfMessage())

    def from_blob(self, blob: Blob) -> bool:
        """False if the child must not have this range."""
        size = blob.path.stat().st_size
        span = requested_span(self._range, size)
        if span and not self._relay.allows(self._address, self._file.pin, blob, span.start):
            return False
        if (span := self.start(size)) is not None:
            self._finish(blob, span.start, span.stop if self._request.method == "GET" else 0)
        return True

    def from_arrival(self, arrival: Arrival, is_stopped: Callable[[], bool]) -> Blob | None:
        """None if the reply cannot be finished. Its last byte waits for the hash."""
        if not self.wait_for_bytes(arrival, is_stopped):
            blob = arrival.blob()
            return blob if blob and self.from_blob(blob) else None
        span = self.start(size := arrival.size) or range(0)
        follower = self._relay.follow(arrival, self._file.pin, span.start, self._address)
        out = KeptBack(self._client)
        return self._follow(arrival, follower, out, size, span.stop, is_stopped)

    def after(
        self,
        had: Prefix,
        out: KeptBack,
        size: int | None,
        arrival: Arrival,
        is_stopped: Callable[[], bool],
    ) -> Blob | None:
        """The rest of a reply that began from another source. The file must start with `had`."""
        follower = self._relay.follow(arrival, self._file.pin, 0, self._address, had)
        out.is_kept = True
        return self._follow(arrival, follower, out, size, size or 0, is_stopped)

    def wait_for_bytes(self, arrival: Arrival, is_stopped: Callable[[], bool]) -> bool:
        """False if it ends first."""
        while not arrival.wait(_POLL) and not is_stopped():
            size = arrival.size
            span = None if size is None else requested_span(self._range, size)
            can_start = not self._range if size is None else span is None or len(span) > 1
            if len(arrival.read(span.start if span else 0, 2)[0]) == 2 and can_start:
                return True
            self._client.show_life()
        return False

    def _follow(
        self,
        arrival: Arrival,
        follower: Follower,
        out: KeptBack,
        size: int | None,
        stop: int,
        is_stopped: Callable[[], bool],
    ) -> Blob | None:
        while arrival.ended_at is None and not is_stopped():
            out.send(
                data := follower.read(_STEP if size is None else min(_STEP, stop - follower.at))
            )
            if not data:
                arrival.wait(_POLL)
        blob = None if arrival.ended_at is None else follower.verified()
        if not blob or size not in (None, blob.path.stat().st_size):
            return None
        out.flush()
        self._finish(blob, follower.at, blob.path.stat().st_size if size is None else stop)
        return blob

    def start(self, size: int | None) -> range | None:
        """Send the head. None if that is the whole reply, because the range is past the end."""
        headers: dict[str, object] = {**self._described(), "Accept-Ranges": "bytes"}
        if size is None:
            self._client.start_reply(200, headers)
            return range(0)
        if (span := requested_span(self._range, size)) is None:
            self._client.start_reply(200, headers | {"Content-Length": size})
            return range(size)
        if not span:
            self._client.start_reply(416, {"Content-Range": f"bytes */{size}", "Content-Length": 0})
            self._client.send(h11.EndOfMessage())
            return None
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        self._client.start_reply(206, headers | {"Content-Length": len(span)})
        return span

    def _described(self) -> dict[str, str]:
        headers = {"Content-Type": "application/octet-stream"}
        headers |= {"Etag": self._etag} if self._etag else {}
        if self._file.headers:
            return headers | {name.title(): value for name, value in self._file.headers}
        name = posixpath.basename(self._file.name)
        kind, coding = mimetypes.guess_type(name)
        if kind and not coding:
            headers["Content-Type"] = kind
        if unquote(self._request.path.partition("?")[0]).rpartition("/")[2] != name:
            headers["Content-Disposition"] = f'attachment; filename="{quote(name)}"'
        return headers

    def _finish(self, blob: Blob, at: int, stop: int) -> None:
        buffer = memoryview(bytearray(min(_STEP, max(0, stop - at))))
        with blob.open() as stream:
            stream.seek(at)
            while at < stop and (count := stream.readinto(buffer[: stop - at])):
                self._client.send_data(buffer[:count])
                at += count
        self._client.send(h11.EndOfMessage())
