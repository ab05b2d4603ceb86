"""The parts of a URL or a reply that must not be stored or shown.

A URL that a person wrote loses what is known to be a secret. One that a program asked for keeps
only what is known to be harmless, since nobody reads those.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import NamedTuple
from urllib.parse import unquote

from dsfetch.text import without_login

# These say only who asks, so they are dropped.
_LOGIN = re.compile(
    r"x-(amz|goog|oss|obs|cos|bce)-.*|q-(ak|sign.*|key-time)|sig|hmac|pwd?|pass|auth(orization)?"
    r"|.*(signature|secret|passw(or)?d|credentials?|session_?id)"
    r"|.*(api|access|auth|secret|private|license|security|subscription)[-_]?(key(id)?|token)"
)
# These are part of a signature, but mean something else where there is none.
_WITH_A_SIGNATURE = re.compile(
    r"expires|policy|key-pair-id|googleaccessid|response-.*|s(k?[a-z]{1,3})|rsc[a-z]"
)
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")
# These may also say which file is meant, so a fingerprint takes their place.
_TICKET = re.compile(r".*token|jwt|private_link")
_TICKET_IF_RANDOM = re.compile(r".*key|code|ticket|session|sid|appid")
# Whoever pins a link with one of these means others to use it.
_OF_A_SHARE_LINK = ("rlkey", "resourcekey", "redeem", "resid")
_PLACE_IN_A_LIST = re.compile(r"page|next|continu|cursor")
_HARMLESS = re.compile(
    r"download|dl|raw|inline|export|confirm|alt|media|api|format|fmt|type|lang(uage)?|locale"
    r"|(per_?)?page(_?(size|number))?|limit|offset|start|count|length|sort|order|fields"
    r"|recursive|expand|blobs|full|v|version(id)?|datasetversionnumber|modificationdate|year"
    r"|rev(ision)?|ref|branch|tag|commit|sha|(data_?|package|persistent)?id"
    r"|f|file(_?(name|path))?|name|path|root|dataset|config|split|subset"
)
_TOO_SHORT_FOR_A_KEY = re.compile(r"(?i)\d{0,3}|true|false|yes|no")
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_HAS_A_SUFFIX = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{0,10}")
# Their paths and ids only name things.
_PUBLIC_SITES = (
    r"huggingface\.co|hf\.co|hf-mirror\.com|github\.com|githubusercontent\.com|zenodo\.org"
    r"|(drive|docs|drive\.usercontent)\.google\.com|modelscope\.(cn|ai)|kaggle\.com"
)
_PUBLIC_HOSTS = re.compile(rf"(.*\.)?({_PUBLIC_SITES})")
_PLAIN_AND_PUBLIC = re.compile(rf"(?=[^?@;#]*\Z)https://(?:[\w-]+\.)*(?:{_PUBLIC_SITES})/.*")
_FINGERPRINT = re.compile(r"~[0-9a-f]{12}")
_SESSION_IN_PATH = re.compile(r";jsessionid=([^/;]*)", re.IGNORECASE)
_NAME_AND_KEY = re.compile(r"[^:]*\w:[\w-]{16,}", re.ASCII)
_MAY_HOLD_A_SECRET = re.compile(r"[?@;#]|[\w-]{16}")
# The detectors of detect-secrets that go by a key's own form, and seldom match data.
_DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "openai": "OpenAIDetector",
    "private_key": "PrivateKeyDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
}
_HUGGING_FACE_TOKEN = r"\bhf_[A-Za-z]{34}\b"
_ORDINARY_HEADER = re.compile(
    r"host|user-agent|accept(-.*)?|connection|keep-alive|te|expect|upgrade(-insecure-requests)?"
    r"|range|if-.*|cache-control|pragma|priority|referer|origin|dnt|date|via|proxy-.*|sec-.*"
    r"|content-(type|length|encoding)|transfer-encoding|x-requested-with|git-protocol"
    r"|x-(amzn-trace|request|correlation)-id|trace(parent|state)|x-(github-api|ms)-version"
    r"|x-goog-api-client|amz-sdk-.*|x-hf-download-counter"
)


class Redacted(NamedTuple):
    url: str
    secrets: list[str]  # what the URL logged in with


def without_secrets(url: str) -> Redacted:
    """For a URL that a person wrote."""
    if _PLAIN_AND_PUBLIC.fullmatch(url) or not _MAY_HOLD_A_SECRET.search(url):
        return Redacted(url, [])
    return _redacted(url, only_harmless=False)


def only_harmless(url: str) -> Redacted:
    """For a URL that a program asked for. Two URLs that differ in a value still differ."""
    return _redacted(url, only_harmless=True)


def has_a_secret(url: str) -> bool:
    """Or a login, or the key of a share link."""
    is_shared_by_key = any(f"{name}=" in url for name in _OF_A_SHARE_LINK)
    return is_shared_by_key or url != without_login(url) or bool(without_secrets(url).secrets)


def is_redacted(url: str) -> bool:
    """Then no host would answer it."""
    return "~" in url and bool(re.search(rf"[/=?&]{_FINGERPRINT.pattern}([/?&]|$)", url))


def login_headers_in(headers: Mapping[str, str]) -> dict[str, str]:
    """Any header outside the ordinary few counts as a login."""
    return {
        name: value
        for name, value in headers.items()
        if value.strip() and not _ORDINARY_HEADER.fullmatch(name.lower())
    }


def fingerprint(value: str) -> str:
    if _FINGERPRINT.fullmatch(value):
        return value
    return "~" + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:12]


def looks_random(text: str, shortest: int = 12) -> bool:
    """Unlike words and paths, it has a long run of letters with digits or capitals among them."""
    runs = re.findall(rf"[A-Za-z0-9]{{{shortest},}}", text)
    return any(re.search(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]", run) for run in runs)


def holds_a_key(text: str) -> bool:
    """Whether it has a key or a token of a known form."""
    return any(pattern.search(text) for pattern in _key_patterns())


@cache
def _key_patterns() -> list[re.Pattern[str]]:
    modules = ((import_module(f"detect_secrets.plugins.{m}"), n) for m, n in _DETECTORS.items())
    patterns = [pattern for module, name in modules for pattern in getattr(module, name).denylist]
    return [*patterns, re.compile(_HUGGING_FACE_TOKEN)]


def _redacted(url: str, *, only_harmless: bool) -> Redacted:
    address, _, query = without_login(url).partition("#")[0].partition("?")
    secrets = _SESSION_IN_PATH.findall(address)
    scheme, _, rest = _SESSION_IN_PATH.sub("", address).partition("://")
    if not rest or scheme == "file":
        return Redacted(without_login(url), [])
    host, *folders = rest.split("/")
    is_public = bool(_PUBLIC_HOSTS.fullmatch(host.lower()))
    for at, part in enumerate(() if is_public else map(unquote, folders)):
        is_a_key = _NAME_AND_KEY.fullmatch(part) or _is_of_a_known_form(part)
        if is_a_key or (only_harmless and _is_opaque(part, 20)):
            secrets += [part, part.rpartition(":")[2]] if is_a_key else []
            folders[at] = fingerprint(part)
    fields = [(field, *_decoded(field)) for field in query.split("&") if field]
    is_signed = any(name in _SIGNATURES for _, name, _ in fields)
    kept = []
    for field, name, value in fields:
        if value and _LOGIN.fullmatch(name):
            secrets.append(value)
        elif not (is_signed and _WITH_A_SIGNATURE.fullmatch(name)):
            is_a_secret = _is_a_ticket(name, value)
            secrets += [value] * is_a_secret
            if is_a_secret or (only_harmless and not _is_harmless(name, value, is_public)):
                field = f"{field.partition('=')[0]}=" * bool(name) + fingerprint(value)
            kept.append(field)
    clean = "/".join([f"{scheme}://{host}", *folders]) + "?" * bool(kept) + "&".join(kept)
    return Redacted(clean, list(dict.fromkeys(secrets)))


def _decoded(field: str) -> tuple[str, str]:
    """A field with no `=` is a name, or else a value with no name."""
    name, has_value, value = map(unquote, field.partition("="))
    return (name.lower(), value) if has_value or _HARMLESS.fullmatch(name.lower()) else ("", name)


def _is_a_ticket(name: str, value: str) -> bool:
    is_for_others = name in _OF_A_SHARE_LINK or _PLACE_IN_A_LIST.search(name)
    if not value or is_for_others or _FINGERPRINT.fullmatch(value):
        return False
    if _TICKET.fullmatch(name) or (_TICKET_IF_RANDOM.fullmatch(name) and looks_random(value)):
        return True
    is_unexplained = not _HARMLESS.fullmatch(name) and len(value) >= 16 and _is_opaque(value, 12)
    return is_unexplained or _is_of_a_known_form(value)


def _is_harmless(name: str, value: str, is_public: bool) -> bool:
    is_an_id = is_public or name == "versionid"
    is_known = _HARMLESS.fullmatch(name) and (is_an_id or not _is_opaque(value, 12))
    return bool(is_known or _TOO_SHORT_FOR_A_KEY.fullmatch(value))


def _is_opaque(text: str, shortest: int) -> bool:
    """Random, and not a hash or a file's name."""
    is_explained = _HASH.fullmatch(text) or _HAS_A_SUFFIX.fullmatch(text)
    runs = [] if is_explained else re.findall(rf"[A-Za-z0-9]{{{shortest},}}", text)
    # WordsLikeThese have few capitals, and no digit.
    return any(
        looks_random(run) and (not run.isalpha() or 4 * sum(map(str.isupper, run)) > len(run))
        for run in runs
    )


def _is_of_a_known_form(text: str) -> bool:
    """The scanner takes long to import, so it sees only what could be a key."""
    if len(text) < 20 or _HASH.fullmatch(text) or not re.search(r"[A-Za-z0-9]{16}", text):
        return False
    return not _HAS_A_SUFFIX.fullmatch(text) and holds_a_key(text)
