"""The parts of a URL that must not be stored or shown."""

from __future__ import annotations

import hashlib
import re
from urllib.parse import unquote

from dsfetch.text import without_login

# These say only who asks, so they are dropped.
_LOGIN = re.compile(
    r"x-(amz|goog|oss|obs|cos|bce)-.*|q-(ak|sign.*|key-time)|sig|hmac|pwd|pass|auth(orization)?"
    r"|.*(signature|secret|passw(or)?d|credentials?|session_?id)"
    r"|.*(api|access|auth|secret|private|license|security|subscription)[-_]?(key(id)?|token)"
)
# These may also say which file is meant, as in a share link. A fingerprint takes their place.
_TICKET = re.compile(r".*token|jwt|rlkey|private_link")
_TICKET_IF_RANDOM = re.compile(r".*key|code|ticket|session|sid|appid")
_PLACE_IN_A_LIST = re.compile(r"page|next|continu|cursor")
_FINGERPRINT = re.compile(r"~[0-9a-f]{12}")
# These are part of a signature, but mean something else where there is none.
_WITH_A_SIGNATURE = re.compile(
    r"expires|policy|key-pair-id|googleaccessid|response-.*|s(k?[a-z]{1,3})|rsc[a-z]"
)
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")
_SESSION_IN_PATH = re.compile(r";jsessionid=([^/;]*)", re.IGNORECASE)


def split_secrets(url: str) -> tuple[str, list[str]]:
    """The URL with no login, token or signature; and the values that were taken out."""
    address, mark, query = without_login(url).partition("#")[0].partition("?")
    fields = [(field, *_decoded(field)) for field in query.split("&")] if mark else []
    is_signed = any(name in _SIGNATURES for _, name, _ in fields)
    kept, secrets = [], _SESSION_IN_PATH.findall(address)
    for field, name, value in fields:
        if value and _LOGIN.fullmatch(name):
            secrets.append(value)
        elif _is_ticket(name, value):
            secrets.append(value)
            fingerprint = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:12]
            kept.append(f"{field.partition('=')[0]}=~{fingerprint}")
        elif not (is_signed and _WITH_A_SIGNATURE.fullmatch(name)):
            kept.append(field)
    return _SESSION_IN_PATH.sub("", address) + "?" * bool(kept) + "&".join(kept), secrets


def looks_random(text: str) -> bool:
    """Unlike words and paths, it has a long run of letters with digits or capitals among them."""
    runs = re.findall(r"[A-Za-z0-9]{12,}", text)
    return any(re.search(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]", run) for run in runs)


def _decoded(field: str) -> tuple[str, str]:
    name, _, value = field.partition("=")
    return unquote(name).lower(), unquote(value)


def _is_ticket(name: str, value: str) -> bool:
    if not value or _FINGERPRINT.fullmatch(value) or _PLACE_IN_A_LIST.search(name):
        return False
    return bool(
        _TICKET.fullmatch(name) or (_TICKET_IF_RANDOM.fullmatch(name) and looks_random(value))
    )
