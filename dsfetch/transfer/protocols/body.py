"""A file's bytes on their way in, and what a reply's status and headers say about them."""

from __future__ import annotations

import itertools
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from dsfetch.access import OPEN, Access
from dsfetch.transfer.protocols.client import Reply
from dsfetch.transfer.protocols.host_messages import message_in
from dsfetch.transfer.protocols.network.errors import proxy_refusal
from dsfetch.transfer.replies import Answer, Cause, Fault, Kind

PULLING_HEADER = "x-dsfetch-pulling"
WRONG_UPSTREAM_HEADER = "x-dsfetch-wrong-upstream"
Chunks = Iterator[bytes]
_LENGTH = re.compile(r"[0-9]{1,18}")
_RANGE = re.compile(r"bytes[ =]*([0-9]{1,18})-([0-9]{1,18})/(?:([0-9]{1,18})|\*)")
_CHALLENGE_HEADERS = ("x-amzn-waf-action", "cf-mitigated")  # of AWS and of Cloudflare
_UNIX_TIME = 1e9  # a reset time past this is a date, and not a number of seconds


class Body(NamedTuple):
    answer: Answer
    chunks: Chunks
    close: Callable[[], None]
    headers: Mapping[str, str] = {}
    url: str = ""  # after any redirects
    logged_in_at: str = ""  # the first URL on the way that was sent a login, if any was
    access: Access = OPEN  # of a file on this machine
    codings: tuple[str, ...] = ()  # how it is said to be compressed on the way


def check_status(reply: Reply, requested_range: bool) -> None:
    status, headers = reply.status, reply.headers
    if status in (200, 203, 206):
        return
    if any(headers.get(name) in ("challenge", "captcha") for name in _CHALLENGE_HEADERS):
        reason = f"sent a challenge that only a browser passes (HTTP {status})"
        raise Fault(Kind.INTERCEPTED, reason, cause=Cause.CHALLENGE)
    if status == 407:
        raise proxy_refusal(status, headers, None)
    reason = f"HTTP {status}"
    with suppress(ValueError):
        reason += f" {HTTPStatus(status).phrase}"
    if why := message_in(headers):
        reason += f" ({why})"
    pause = _retry_after(headers)
    if pause is None:
        pause = _quota_reset(headers)
    if status == 503:
        raise Fault(Kind.BUSY, reason, pause=pause, cause=Cause.QUOTA if pause else Cause.PASSING)
    # Zenodo puts Retry-After on ordinary replies too.
    if status == 429 or (status == 403 and pause is not None and not _has_quota_left(headers)):
        raise Fault(Kind.BUSY, reason, pause=pause or 0)
    if status in (403, 404, 410):
        raise Fault(Kind.FORBIDDEN if status == 403 else Kind.MISSING, reason)
    if requested_range and status in (400, 406, 416, 501):
        raise Fault(Kind.BAD_RANGE, reason)
    if WRONG_UPSTREAM_HEADER in headers:
        raise Fault(Kind.REFUSED, f"{reason}; its own mirrors have wrong bytes")
    if status == 511:  # from a network that wants a login
        raise Fault(Kind.INTERCEPTED, reason)
    if status == 401:
        raise Fault(Kind.REFUSED, reason, cause=Cause.LOGIN)
    is_passing = status == 408 or (status >= 500 and status != 507)
    raise Fault(Kind.TRANSIENT if is_passing else Kind.REFUSED, reason)


def codings_in(headers: Mapping[str, str]) -> tuple[str, ...]:
    """In the order in which they were applied. Servers also put words such as `utf-8` there."""
    if not (value := headers.get("content-encoding")):
        return ()
    words = (word.strip().removeprefix("x-") for word in value.lower().split(","))
    return tuple(word for word in words if word in ("gzip", "deflate", "br", "zstd", "compress"))


def version_in(headers: Mapping[str, str]) -> str:
    return headers.get("etag") or headers.get("last-modified", "")


def length_in(headers: Mapping[str, str]) -> int | None:
    stated = headers.get("content-length", "").partition(",")[0].strip()
    return int(stated) if _LENGTH.fullmatch(stated) and "transfer-encoding" not in headers else None


def range_in(headers: Mapping[str, str]) -> tuple[range, int | None] | None:
    """The bytes that Content-Range states, and the whole file's size."""
    if not (found := _RANGE.fullmatch(headers.get("content-range", "").strip())):
        return None
    return range(int(found[1]), int(found[2]) + 1), int(found[3]) if found[3] else None


def answer_in(reply: Reply, requested_range: bool, codings: tuple[str, ...]) -> Answer:
    """Work out where a reply's bytes belong. A reply that contradicts itself is refused."""
    headers = reply.headers
    length = length_in(headers)
    answer = Answer(
        stop=length,
        total=length,
        gzipped=bool(codings),
        deflated=any(coding != "gzip" for coding in codings),
        version=version_in(headers),
        may_pause=PULLING_HEADER in headers,
        multiplexed=reply.multiplexed,
        pause=_quota_reset(headers) or 0,
    )
    if found := range_in(headers):
        start, stop, total = found[0].start, found[0].stop, found[1]
        # Some servers send a part with status 200. Only its length shows that it is one.
        fits = length == stop - start or (length is None and reply.status == 206)
        if fits and start < stop <= (stop if total is None else total):
            return answer._replace(start=start, stop=stop, total=total, ranged=True)
    if reply.status == 206 or (found and length is None and requested_range):
        kind = Kind.BAD_RANGE if requested_range else Kind.REFUSED
        raise Fault(kind, "sent a part without saying clearly which")
    return answer


def decoded(chunks: Chunks, codings: tuple[str, ...]) -> Chunks:
    """The file in a reply that was compressed on the way, though we asked for it as it is.

    urllib3 can do this too, but takes a stream that is cut short for a whole one.
    """
    for coding in reversed(codings):
        if coding not in ("gzip", "deflate"):
            raise Fault(Kind.REFUSED, f"compresses the file with {coding}, which was not asked for")
        chunks = _inflated(chunks, coding)
    return chunks


def _inflated(chunks: Chunks, coding: str) -> Chunks:
    from dsfetch.archives.compression import GZIP, inflate

    head = b""
    while len(head) < 2 and (chunk := next(chunks, b"")):
        head += chunk
    # Some servers leave out the zlib header that deflate should have.
    has_header = head[:1] and head[0] & 15 == 8 and int.from_bytes(head[:2]) % 31 == 0
    wbits = GZIP if coding == "gzip" else zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
    try:
        yield from inflate(itertools.chain([head], chunks), wbits, joined=coding == "gzip")
    except zlib.error as exc:
        raise Fault(Kind.WRONG, f"sent damaged {coding} data") from exc
    except EOFError as exc:
        raise Fault(Kind.TRANSIENT, "the connection was cut") from exc


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if not (value := headers.get("retry-after", "").strip()):
        return None
    from email.utils import parsedate_to_datetime

    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - _server_time(headers))
    return None


def _quotas(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What is left of each quota, and when it starts again, in any of the usual spellings."""
    if value := headers.get("ratelimit"):
        for policy in [value] if "remaining=" in value else value.split(","):
            numbers = dict(re.findall(r"(\w+)=([0-9]{1,18})", policy))
            if left := numbers.get("r", numbers.get("remaining")):
                yield left, numbers.get("t", numbers.get("reset", ""))
    for prefix in ("ratelimit-", "x-ratelimit-"):
        if left := headers.get(f"{prefix}remaining", "").strip():
            yield left, headers.get(f"{prefix}reset", "").strip().partition(".")[0]


def _has_quota_left(headers: Mapping[str, str]) -> bool:
    amounts = [left for left, _ in _quotas(headers)]
    return bool(amounts) and "0" not in amounts


def _quota_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until a quota that is used up starts again."""
    resets = (reset for left, reset in _quotas(headers) if left == "0")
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
