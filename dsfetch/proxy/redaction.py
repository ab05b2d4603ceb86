"""Tokens, cookies, passwords and signatures: seeing them, so that none is stored or shown."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from urllib.parse import quote

from dsfetch.redaction import holds_a_key, login_headers_in, looks_random, only_harmless
from dsfetch.text import quoted

_SECRET_NAME = re.compile(r"token|secret|passw|credential|auth|bearer|cookie|key$", re.I)
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD)$", re.I)
_KEY_VARIABLE = re.compile(r"(^|_)KEY(_ID)?$", re.I)  # which may also be a path in a bucket
_SHORTEST = 8  # a shorter value would be found by chance
_IN_A_BODY = re.compile(
    rb'"(?:(?:access|refresh|id|session|auth|bearer|cas|csrf)[-_]?)?token"\s*:\s*"([^"\s]{12,})"'
    rb'|"(?:(?:client|api)[-_]?secret|api[-_]?key|secret[-_]?access[-_]?key)"\s*:\s*"([^"\s]+)"'
    rb"|(?:[?&;]|\\u0026)(?:x-amz-|x-goog-|x-oss-)?sig(?:nature)?=([\w%+/=~-]{16,})",
    re.IGNORECASE,
)
_LOGIN_IN_A_COMMAND = re.compile(r"^-[bH]|^--(user|header)|^-u.|://[^/]*@|^[^/]+:[^/]+$")
_MOST_INFLATED = 8 << 20
_LONGEST_API_REPLY = 1 << 18  # a longer one is data, where a key's form may turn up by chance


def secrets_in(url: str, headers: Mapping[str, str]) -> list[str]:
    """What a request logs in with, other than cookies."""
    logins = login_headers_in(headers)
    values = [value.split()[-1] for name, value in logins.items() if name != "cookie"]
    return values + only_harmless(url).secrets


def cookies_in(header: str, separator: str) -> set[str]:
    """Each NAME=VALUE."""
    return {part.partition(";")[0].strip() for part in header.split(separator)} - {""}


def holds_a_secret(data: bytes, known: Iterable[str]) -> bool:
    """Whether a small reply repeats a known secret, or seems to hand out a new one."""
    if data.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            data += zlib.decompressobj(31).decompress(data, _MOST_INFLATED)
    values = (value for value in (*known, *_of_the_environment()) if len(value) >= _SHORTEST)
    spellings = {spelling for value in values for spelling in (value, quote(value, safe=""))}
    is_repeated = any(text.encode(errors="replace") in data for text in spellings)
    suspects = (b"".join(groups).decode("latin-1") for groups in _IN_A_BODY.findall(data))
    if is_repeated or any(map(looks_random, suspects)):
        return True
    return len(data) <= _LONGEST_API_REPLY and holds_a_key(data.decode("latin-1"))


def shown(url: str, known: Iterable[str] = ()) -> str:
    """A URL that is fit for a message. A secret may also stand in its path."""
    url = only_harmless(url).url
    for value in (*known, *_of_the_environment()):
        if len(value) >= _SHORTEST:
            url = url.replace(value, "***").replace(quote(value, safe=""), "***")
    return url


def shown_command(words: Sequence[str]) -> str:
    text = " ".join(map(quoted, words))
    is_risky = any(
        _LOGIN_IN_A_COMMAND.search(word)
        or any(map(_SECRET_NAME.search, re.split(r"[=\s]", os.path.basename(word))))
        or shown(word) not in (word, word.partition("#")[0])
        or looks_random(word, 16)
        for word in words
    )
    return "COMMAND" if is_risky or "\n" in text or len(text) > 200 else text


@cache
def _of_the_environment() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) or (_KEY_VARIABLE.search(name) and looks_random(value))
    ]
