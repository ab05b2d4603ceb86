"""The rules of RFC 9111 for a shared cache that always asks the host before it reuses a reply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from dsfetch.redaction import fingerprint, login_headers_in, looks_random
from dsfetch.transfer.protocols.body import codings_in, length_in, version_in

Headers = Mapping[str, str]  # names in lower case
HeaderPairs = tuple[tuple[str, str], ...]
_NOT_FOR_OTHERS = re.compile(r"(?i)\b(private|no-store)\b")
# Another client has other values for these, and still wants the same reply.
_NO_VARIANTS = re.compile(
    r"\*|accept-encoding|user-agent|(x-)?origin|referer|authorization|cookie|range|host"
    r"|access-control-.*|sec-.*|x-forwarded-.*|"
)
_FRAMING = re.compile(
    r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|content-(length|range)"
    r"|accept-ranges"
)
_OF_ONE_REPLY = ("alt-svc", "age", "date", "location")
_MAY_BE_A_LOGIN = re.compile(r"token|secret|auth|key|session|cookie|csrf|passw|signature")
_LEADS_ON = re.compile(r"^link$|next|cursor|continu|marker|token")  # a reply is wrong without it
_NAMES_THE_FILE = re.compile(r"etag|^content-|hash|checksum|digest|md5|commit")


def is_private(headers: Headers) -> bool:
    return bool(_NOT_FOR_OTHERS.search(headers.get("cache-control", "")))


def may_share(headers: Headers) -> bool:
    """Whether others may have a reply to a request that had no login."""
    return not is_private(headers) and "*" not in _varied(headers)


def may_keep(headers: Headers) -> bool:
    """Of a reply with status 200, to a request that had no login."""
    if any(map(_LEADS_ON.search, headers.keys() - worth_keeping(headers).keys())):
        return False
    return bool(version_in(headers)) and may_share(headers)


def conditions_for(headers: Headers) -> dict[str, str]:
    """The request headers that ask whether such a reply has changed."""
    if etag := headers.get("etag"):
        return {"if-none-match": etag}
    return {"if-modified-since": headers["last-modified"]}


def is_unchanged(old: Headers, size: int, status: int, new: Headers) -> bool:
    """Some hosts ignore conditions, and some take an older date for no change."""
    name = "etag" if "etag" in old else "last-modified"
    is_same = new.get(name, "").removeprefix("W/") == old[name].removeprefix("W/")
    if status == 304:
        return is_same or name not in new
    return status == 200 and is_same and length_in(new) == size


def client_has(request: Headers, reply: Headers) -> bool:
    """Whether its conditions name just that version."""
    if "if-none-match" in request:
        return request["if-none-match"] == reply.get("etag")
    return request.get("if-modified-since", "") == reply.get("last-modified")


def vary_of(reply: Headers, request: Headers) -> HeaderPairs:
    return varied_by((n for n in _varied(reply) if not _NO_VARIANTS.fullmatch(n)), request)


def varied_by(names: Iterable[str], headers: Headers) -> HeaderPairs:
    """A request's values for the headers that a reply depends on, fit to be stored."""
    values = {name: "".join(headers.get(name, "").split()) for name in names}
    values |= {"accept": "*/*"} if values.get("accept") == "" else {}
    values |= {name: fingerprint(value) for name, value in login_headers_in(values).items()}
    return tuple(sorted(values.items()))


def is_framing(name: str) -> bool:
    """Whether a header is about one connection or one range."""
    return bool(_FRAMING.fullmatch(name))


def is_of_body(name: str) -> bool:
    return is_framing(name) or name.startswith("content-")


def worth_keeping(headers: Headers) -> dict[str, str]:
    """Those that describe the file, and cannot hold a secret."""
    return {
        name: value
        for name, value in headers.items()
        if not (is_framing(name) or name in _OF_ONE_REPLY or _MAY_BE_A_LOGIN.search(name))
        if _NAMES_THE_FILE.search(name) or not looks_random(value)
    }


def is_compressed_on_the_way(headers: Headers, name: str) -> bool:
    """Many servers say that of a stored .gz file too, whatever the client accepts."""
    is_a_label = _is_gzip(name) and "accept-encoding" not in _varied(headers)
    return bool(codings_in(headers)) and not is_a_label


def as_decoded(headers: Headers, name: str) -> dict[str, str]:
    """For what the downloader has stored, which undoes such compression."""
    dropped = "" if _is_gzip(name) else "content-encoding"
    return {key: value for key, value in headers.items() if key != dropped}


def _is_gzip(name: str) -> bool:
    return name.lower().endswith(("gz", ".gzip"))


def _varied(headers: Headers) -> list[str]:
    return [name.strip() for name in headers.get("vary", "").lower().split(",")]
