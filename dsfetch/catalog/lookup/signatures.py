"""The parts of a URL that say who asks, and not which file is meant."""

from __future__ import annotations

import re
from urllib.parse import unquote

from dsfetch.text import without_login

_SECRET = re.compile(
    r"x-(amz|goog|oss|obs|cos|bce)-.*|q-(ak|sign.*|key-time)|sig|hmac|jwt|pwd|pass|auth(orization)?"
    r"|.*(token|signature|secret|passw(or)?d|credentials?|session_?id)"
    r"|.*(api|access|auth|secret|private|license|subscription)[-_]?key(id)?"
)
_PLACE_IN_A_LIST = re.compile(r"page|next|continu|cursor")
_SECRET_IF_LONG = ("key", "code", "ticket", "session", "sid", "appid")
_LONG_AND_OPAQUE = re.compile(r"[\w+=~-]{16,}")
# These are part of a signature, but mean something else where there is none.
_WITH_A_SIGNATURE = re.compile(
    r"expires|policy|key-pair-id|googleaccessid|response-.*|s(k?[a-z]{1,3})|rsc[a-z]"
)
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")


def split_secrets(url: str) -> tuple[str, list[str]]:
    """The URL with no login, token or signature; and the values that were taken out."""
    address, mark, query = without_login(url).partition("#")[0].partition("?")
    fields = [(field, *_decoded(field)) for field in query.split("&")] if mark else []
    is_signed = any(name in _SIGNATURES for _, name, _ in fields)
    kept, secrets = [], []
    for field, name, value in fields:
        if _is_secret(name, value):
            secrets.append(value)
        elif not (is_signed and _WITH_A_SIGNATURE.fullmatch(name)):
            kept.append(field)
    return address + "?" * bool(kept) + "&".join(kept), secrets


def _decoded(field: str) -> tuple[str, str]:
    name, _, value = field.partition("=")
    return unquote(name).lower(), unquote(value)


def _is_secret(name: str, value: str) -> bool:
    if name in _SECRET_IF_LONG:
        return bool(_LONG_AND_OPAQUE.fullmatch(value))
    return bool(value and _SECRET.fullmatch(name) and not _PLACE_IN_A_LIST.search(name))
