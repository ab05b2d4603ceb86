"""One request, in a thread: it carries a span of a file from a source to the partial file."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from dsfetch.errors import DsfetchError
from dsfetch.model import FileSpec
from dsfetch.progress import Advance
from dsfetch.transfer.disk.partial import Partial
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.pace import Limiter, Meter
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.protocols.body import Body, decoded
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.ranges import Span

OPEN_END = 1 << 62
# With no size in the pin or the reply, nothing else would stop a server that never ends.
MOST_UNSIZED = 8 << 30


class Context(NamedTuple):
    """What the streams of one download share."""

    file: FileSpec
    partial: Partial
    opener: Opener
    limiter: Limiter
    advance: Advance
    wake: threading.Event


class Stream:
    def __init__(self, context: Context, source: Source, span: Span, *, ask_range: bool) -> None:
        self.source = source
        self.start = span[0]
        self.position, self.stop = span  # the planner moves `stop` to share the work
        self.limit = self.stop  # where the server will stop sending
        self.asked_at = self.heard_at = time.monotonic()
        self.body: Body | None = None
        self.meter: Meter | None = None
        self.received = 0
        self.added = 0  # the received bytes that were new
        self.storing = 0.0  # seconds spent on the disk and the hash, not on the network
        self.reached_end = False  # a reply of no stated size ended cleanly
        self.error: BaseException | None = None
        self.done = False
        self._context = context
        self._asked = span if ask_range else None
        self._cancelled = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        """After this returns, the stream writes nothing more."""
        with self._context.partial.lock:
            self._cancelled.set()
        if self.body and not self.done:
            self.body.interrupt()

    def speed(self, now: float) -> float | None:
        """Bytes a second; None until there has been time to tell."""
        if self.meter is None:
            return None
        speed = self.meter.speed(now, self.received)
        return speed if now - self.meter.started >= 0.2 else None

    def _run(self) -> None:
        try:
            body = self._context.opener.open(self.source.route, self._context.file, self._asked)
            try:
                self._copy(self._accept(body))
            finally:
                self.body = self.body and self.body._replace(interrupt=lambda: None)
                body.close()
        except Exception as exc:  # raised again, or weighed, in the download's own thread
            self.error = exc
        finally:
            self.done = True
            self._context.wake.set()

    def _accept(self, body: Body) -> Body:
        """Check a reply against what is known of the file, before any of it is stored."""
        source, partial = self.source, self._context.partial
        if body.gzip_label:
            body = self._undo_encoding(body)
        with partial.lock:
            if self._cancelled.is_set():
                raise DsfetchError("cancelled")
            self._check_size(body)
            if not self._context.file.hashes:
                if partial.held.total and partial.version != body.version:
                    raise Fault(Kind.OTHER_SIZE, "the file keeps changing on the server")
                partial.version = body.version
            if self._asked and source.ranges is not False:
                source.ranges = body.ranged
            self.position = body.start
            self.limit = OPEN_END if body.stop is None else body.stop
            self.stop = min(self.stop, self.limit) if body.ranged else self.limit
            if partial.size is not None:
                self.stop = min(self.stop, partial.size)
            self.heard_at = time.monotonic()
            source.latency = self.heard_at - self.asked_at
            self.meter, self.body = Meter(self.heard_at), body
        return body

    def _undo_encoding(self, body: Body) -> Body:
        """Many servers label a stored .gz as compressed on the way; a few really compress."""
        file, source = self._context.file, self.source
        if source.decode is None:
            if file.size is not None and body.total is not None:
                source.decode = body.total != file.size
            else:
                source.decode = not file.name.lower().endswith(("gz", ".gzip"))
        if not source.decode:
            return body
        if body.ranged:
            raise Fault(Kind.BAD_RANGE, "compresses parts of the file")
        return decoded(body)

    def _check_size(self, body: Body) -> None:
        pinned, partial, total = self._context.file.size, self._context.partial, body.total
        if total is None or total == partial.size:
            return
        if self._asked and not body.ranged:
            start, stop = self._asked
            if total == stop - start or (start and start + total == partial.size):
                raise Fault(Kind.BAD_RANGE, "sent a part as if it were the whole")
        if pinned is not None:
            raise Fault(Kind.WRONG, f"has {total:,} bytes, not {pinned:,}")
        if partial.size is not None:
            raise Fault(Kind.OTHER_SIZE, f"has {total:,} bytes; another mirror, {partial.size:,}")
        if partial.held.extent > total:
            raise Fault(Kind.OTHER_SIZE, f"has {total:,} bytes; another mirror sent more")
        partial.size = total

    def _copy(self, body: Body) -> None:
        _, partial, _, limiter, advance, _ = self._context
        for chunk in body.chunks:
            wanted = chunk[: max(0, self.limit - self.position)]
            arrived_at = time.monotonic()
            added = partial.write(self.position, wanted, self.source, self._cancelled)
            self.storing += time.monotonic() - arrived_at
            self.position += len(wanted)
            self.received += len(chunk)
            self.added += added
            advance(added)
            pause = max(0, limiter.delay(len(chunk)))
            self.heard_at = time.monotonic() + pause  # our own pause is not the server's silence
            # At the reply's own end, read on: that frees the connection for the next request.
            is_through = self.position >= self.stop and self.position != self.limit
            if self._cancelled.wait(pause) or is_through or len(wanted) < len(chunk):
                return
            if partial.size is None and self.position > MOST_UNSIZED and not body.ranged:
                raise Fault(Kind.WRONG, "sent over 8 GiB with no size; give the file's size")
        if partial.size is None and not self._cancelled.is_set():
            self.reached_end = not self._asked or not body.ranged or self.position < self._asked[1]
        elif self.position < self.stop:
            raise Fault(Kind.HICCUP, "the reply ended early")
