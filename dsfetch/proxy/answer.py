"""Answering a request with a pinned file, whether it is whole or still arriving."""

from __future__ import annotations

import mimetypes
import posixpath
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import h11

from dsfetch.model import FileSpec
from dsfetch.proxy.peer import QUIET, Asked, Peer
from dsfetch.store.blobs import Blob

if TYPE_CHECKING:
    from dsfetch.workspace.pulls import Follower, Pull

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.IGNORECASE | re.ASCII)
_STEP = 1 << 20
_POLL = 0.02
_KEPT_BACK = 4096  # bytes, to send one by one while no mirror delivers


def span_asked(header: str, size: int) -> range | None:
    """The bytes that a Range header means; empty if there are none. None stands for all."""
    if not (found := _RANGE.fullmatch(header.replace(" ", ""))) or not any(found.groups()):
        return None
    first, last = (int(number) if number else None for number in found.groups())
    if first is None:
        return range(max(0, size - (last or 0)), size)
    if last is not None and last < first:
        return None
    return range(first, size if last is None else min(last + 1, size))


class PinnedReply:
    def __init__(
        self, client: Peer, asked: Asked, file: FileSpec, unchecked: list[Follower]
    ) -> None:
        """`unchecked` is what earlier replies sent of this file before they broke off."""
        self._unchecked = unchecked
        self._client, self._asked, self._file = client, asked, file
        self._etag = dict(file.headers).get("etag", f'"{file.pin.algorithm}-{file.pin.hex}"')
        is_current = (
            asked.method == "GET" and asked.headers.get("if-range", self._etag) == self._etag
        )
        self._range = asked.headers.get("range", "") if is_current else ""

    def head_only(self) -> None:
        self._start(self._file.size)
        self._client.send(h11.EndOfMessage())

    def from_blob(self, blob: Blob) -> bool:
        """False if the child must not have this range."""
        size = blob.path.stat().st_size
        if self._builds_on_wrong_bytes(blob):
            return False
        if (span := self._start(size)) is not None:
            self._finish(blob, span.start, span.stop if self._asked.method == "GET" else 0)
        return True

    def from_pull(self, pull: Pull, is_stopped: Callable[[], bool]) -> Blob | None:
        """None if the reply cannot be finished. Its last byte waits for the hash."""
        from dsfetch.workspace.pulls import Follower

        if not self._wait_for_bytes(pull, is_stopped):
            blob = pull.blob()
            return blob if blob and self.from_blob(blob) else None
        span = self._start(size := pull.size) or range(0)
        follower = Follower(pull, span.start)
        is_checked = False
        try:
            kept = self._relay(pull, follower, None if size is None else span.stop, is_stopped)
            blob = pull.blob()
            if not blob or size not in (None, blob.path.stat().st_size):
                return None
            if not (is_checked := follower.agrees_with(blob)) or self._builds_on_wrong_bytes(blob):
                return None
        finally:
            if not is_checked:
                self._unchecked.append(follower)
        self._client.send_data(kept)
        self._finish(blob, follower.at, blob.path.stat().st_size if size is None else span.stop)
        return blob

    def _builds_on_wrong_bytes(self, blob: Blob) -> bool:
        """A client that resumes would add the right end to the wrong start that it has."""
        span = span_asked(self._range, blob.path.stat().st_size)
        return bool(span and span.start) and not all(f.agrees_with(blob) for f in self._unchecked)

    def _wait_for_bytes(self, pull: Pull, is_stopped: Callable[[], bool]) -> bool:
        """False if the pull ends first."""
        while not pull.wait(_POLL) and not is_stopped():
            size, spool = pull.size, pull.spool
            span = None if size is None else span_asked(self._range, size)
            can_start = not self._range if size is None else span is None or len(span) > 1
            if can_start and spool and len(spool.read(span.start if span else 0, 2)) == 2:
                return True
            self._client.show_life()
        return False

    def _relay(
        self, pull: Pull, follower: Follower, stop: int | None, is_stopped: Callable[[], bool]
    ) -> bytes:
        """Send what arrives until the pull ends. Returns the bytes that were kept back."""
        kept, sent_at = b"", time.monotonic()
        while pull.ended_at is None and not is_stopped():
            data = follower.read(_STEP if stop is None else min(_STEP, stop - follower.at))
            kept += data
            count = len(kept) - _KEPT_BACK
            if count <= 0 and time.monotonic() >= sent_at + QUIET:
                count = min(1, len(kept) - 1)
            if count > 0:
                self._client.send_data(kept[:count])
                kept, sent_at = kept[count:], time.monotonic()
            if not data:
                pull.wait(_POLL)
        return kept

    def _start(self, size: int | None) -> range | None:
        """Send the head. None if that is the whole reply, because the range is past the end."""
        headers: dict[str, object] = {**self._described(), "Accept-Ranges": "bytes"}
        if size is None:
            self._client.start_reply(200, headers)
            return range(0)
        if (span := span_asked(self._range, size)) is None:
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
        headers = {"Content-Type": "application/octet-stream", "Etag": self._etag}
        if self._file.headers:
            return headers | {name.title(): value for name, value in self._file.headers}
        name = posixpath.basename(self._file.name)
        kind, coding = mimetypes.guess_type(name)
        if kind and not coding:
            headers["Content-Type"] = kind
        if unquote(self._asked.path.partition("?")[0]).rpartition("/")[2] != name:
            headers["Content-Disposition"] = f'attachment; filename="{quote(name)}"'
        return headers

    def _finish(self, blob: Blob, at: int, stop: int) -> None:
        buffer = memoryview(bytearray(min(_STEP, max(0, stop - at))))
        with open(blob.location, "rb", buffering=0) as stream:
            stream.seek(at)
            while at < stop and (count := stream.readinto(buffer[: stop - at])):
                self._client.send_data(buffer[:count])
                at += count
        self._client.send(h11.EndOfMessage())
