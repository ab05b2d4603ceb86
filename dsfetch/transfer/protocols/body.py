"""A file's bytes on their way in, and what a reply's status and headers say about them."""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.protocols.client import Reply
from dsfetch.transfer.replies import Answer

PULLING_HEADER = "x-dsfetch-pulling"
WRONG_UPSTREAM_HEADER = "x-dsfetch-wrong-upstream"
Chunks = Iterator[bytes | memoryview]  # each is valid only until the next is taken
_LENGTH = re.compile(r"[0-9]{1,18}")
_RANGE = re.compile(r"bytes[ =]*([0-9]{1,18})-([0-9]{1,18})/(?:([0-9]{1,18})|\*)")
_UNIX_TIME = 1e9  # a reset time past this is a date, and not a number of seconds


class Body(NamedTuple):
    answer: Answer
    chunks: Chunks
    close: Callable[[], None]
    disposition: str = ""  # the Content-Disposition header


def check_status(reply: Reply, asked_range: bool) -> None:
    status = reply.status
    if status in (200, 203, 206):
        return
    reason = f"HTTP {status}"
    with suppress(ValueError):
        reason += f" {HTTPStatus(status).phrase}"
    if why := reply.headers.get("x-error-message"):
        reason += f" ({why[:200]})"
    pause = _retry_after(reply.headers)
    if pause is None:
        pause = _quota_reset(reply.headers)
    if status in (429, 503) or (status == 403 and pause is not None):
        raise Fault(Kind.BUSY, reason, pause=0 if status == 429 and pause is None else pause)
    if status in (403, 404, 410):
        raise Fault(Kind.FORBIDDEN if status == 403 else Kind.MISSING, reason)
    if asked_range and status in (400, 406, 416, 501):
        raise Fault(Kind.BAD_RANGE, reason)
    if WRONG_UPSTREAM_HEADER in reply.headers:
        raise Fault(Kind.REFUSED, f"{reason}; its own mirrors have wrong bytes")
    if status in (407, 511):  # from a proxy, or from a network that wants a login
        advice = "; check the user name and password in HTTP_PROXY" * (status == 407)
        raise Fault(Kind.INTERCEPTED, reason + advice)
    is_passing = status == 408 or (status >= 500 and status != 507)
    raise Fault(Kind.HICCUP if is_passing else Kind.REFUSED, reason)


def answer_in(reply: Reply, asked_range: bool) -> Answer:
    """Work out where a reply's bytes belong. A reply that contradicts itself is refused."""
    headers = reply.headers
    stated = headers.get("content-length", "").partition(",")[0].strip()
    length = (
        int(stated) if _LENGTH.fullmatch(stated) and "transfer-encoding" not in headers else None
    )
    answer = Answer(
        stop=length,
        total=length,
        gzipped="gzip" in headers.get("content-encoding", "").lower(),
        version=headers.get("etag") or headers.get("last-modified", ""),
        may_pause=PULLING_HEADER in headers,
        multiplexed=reply.multiplexed,
        pause=_quota_reset(headers) or 0,
    )
    if found := _RANGE.fullmatch(headers.get("content-range", "").strip()):
        start, stop = int(found[1]), int(found[2]) + 1
        total = int(found[3]) if found[3] else None
        # Some servers send a part with status 200. Only its length shows that it is one.
        fits = length == stop - start or (length is None and reply.status == 206)
        if fits and start < stop <= (stop if total is None else total):
            return answer._replace(start=start, stop=stop, total=total, ranged=True)
    if reply.status == 206 or (found and length is None and asked_range):
        kind = Kind.BAD_RANGE if asked_range else Kind.REFUSED
        raise Fault(kind, "sent a part without saying clearly which")
    return answer


def gunzipped(chunks: Any) -> Chunks:
    """The file in a reply that was compressed on the way."""
    from dsfetch.archives.compression import GZIP, inflate

    try:
        yield from inflate(chunks, GZIP)
    except zlib.error as exc:
        raise Fault(Kind.WRONG, "sent damaged gzip data") from exc
    except EOFError as exc:
        raise Fault(Kind.HICCUP, "the connection was cut") from exc


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if not (value := headers.get("retry-after", "").strip()):
        return None
    from email.utils import parsedate_to_datetime

    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - _server_time(headers))
    return None


def _quota_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until a quota that is used up starts again, in any of the usual spellings."""
    resets = []
    if value := headers.get("ratelimit"):
        for policy in [value] if "remaining=" in value else value.split(","):
            numbers = dict(re.findall(r"(\w+)=([0-9]{1,18})", policy))
            if numbers.get("r", numbers.get("remaining")) == "0":
                resets.append(numbers.get("t", numbers.get("reset", "")))
    for prefix in ("ratelimit-", "x-ratelimit-"):
        if headers.get(f"{prefix}remaining", "").strip() == "0":
            resets.append(headers.get(f"{prefix}reset", "").strip().partition(".")[0])
    seconds = [float(reset) for reset in resets if _LENGTH.fullmatch(reset)]
    if not seconds:
        return None
    return max(0.0, *(s - _server_time(headers) if s > _UNIX_TIME else s for s in seconds))


def _server_time(headers: Mapping[str, str]) -> float:
    """Dates are measured against the server's clock, since ours may be wrong."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(headers.get("date", "")).timestamp()
    return time.time()
