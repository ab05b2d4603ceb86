"""A file's bytes on their way in, and the checks on a reply that come before any is stored."""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dsfetch.archives.compression import GZIP, inflate
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.protocols.client import Reply

PULLING_HEADER = "X-Dsfetch-Pulling"


class Body(NamedTuple):
    chunks: Iterator[bytes]
    close: Callable[[], None]
    interrupt: Callable[[], None] = lambda: None
    start: int = 0  # where the server says that the first byte belongs
    stop: int | None = None
    total: int | None = None  # the whole file's size
    ranged: bool = False  # the server honoured a Range
    gzip_label: bool = False
    version: str = ""
    pulling: bool = False  # it is still being fetched from further away, so it may pause


def check_status(reply: Reply, asked_range: bool) -> None:
    status = reply.status
    if status in (200, 203, 206):
        return
    from http.client import responses

    reason = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in (429, 503):
        raise Fault(Kind.BUSY, reason, retry_after=_retry_after(reply.headers.get("Retry-After")))
    if status in (404, 410):
        raise Fault(Kind.MISSING, reason)
    if asked_range and status in (400, 406, 416, 501):
        raise Fault(Kind.BAD_RANGE, reason)
    is_passing = status == 408 or (status >= 500 and status != 507)
    raise Fault(Kind.HICCUP if is_passing else Kind.REFUSED, reason)


def body_of(reply: Reply, chunks: Iterator[bytes], asked_range: bool) -> Body:
    """Work out where a reply's bytes belong. A reply that contradicts itself is refused."""
    headers = reply.headers
    stated = headers.get("Content-Length", "").partition(",")[0].strip()
    has_length = re.fullmatch(r"[0-9]{1,18}", stated) and "Transfer-Encoding" not in headers
    length = int(stated) if has_length else None
    body = Body(
        chunks,
        reply.close,
        reply.interrupt,
        stop=length,
        total=length,
        gzip_label="gzip" in headers.get("Content-Encoding", "").lower(),
        version=headers.get("ETag") or headers.get("Last-Modified", ""),
        pulling=PULLING_HEADER in headers,
    )
    number = r"([0-9]{1,18})"
    found = re.fullmatch(
        rf"bytes[ =]*{number}-{number}/(?:{number}|\*)", headers.get("Content-Range", "").strip()
    )
    if found:
        start, stop = int(found[1]), int(found[2]) + 1
        total = int(found[3]) if found[3] else None
        # Some servers send a part with status 200. Only its length shows that it is one.
        fits = length == stop - start or (length is None and reply.status == 206)
        if fits and start < stop <= (stop if total is None else total):
            return body._replace(start=start, stop=stop, total=total, ranged=True)
    if reply.status == 206 or (found and length is None and asked_range):
        kind = Kind.BAD_RANGE if asked_range else Kind.REFUSED
        raise Fault(kind, "sent a part without saying clearly which")
    return body


def decoded(body: Body) -> Body:
    """The file in a reply that was compressed on the way."""

    def chunks() -> Iterator[bytes]:
        try:
            yield from inflate(body.chunks, GZIP)
        except zlib.error as exc:
            raise Fault(Kind.WRONG, "sent damaged gzip data") from exc
        except EOFError as exc:
            raise Fault(Kind.HICCUP, "the connection was cut") from exc

    return body._replace(chunks=chunks(), stop=None, total=None)


def _retry_after(value: str | None) -> float:
    from email.utils import parsedate_to_datetime

    try:
        if value and value.strip().isdigit():
            return float(value)
        return max(0.0, parsedate_to_datetime(value or "").timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
