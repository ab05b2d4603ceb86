"""Text from people and for people."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Iterable, Sequence

from dsfetch.errors import UsageError

# Control characters and the marks that reorder text; a line feed is left to the caller.
_UNPRINTABLE = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_MOST_JUDGED = 1 << 14
# With exact ties alone, French, Portuguese and Turkish are often read in a wrong code page.
_NEARLY_TIED = 0.05
# English with curly quotes or dashes ties with Chinese, where such a byte and a letter make a pair.
_ONLY_MARKS = re.compile(rb"[\x00-\x7f\x85\x91-\x97]+")
# A few Chinese words tie with Korean. These are GB 2312's marks and common letters, of which one
# must lie past the rows that Korean uses.
_COMMON_CHINESE = re.compile(
    rb"(?:[\x00-\x7f]|[\xa1-\xa3\xb0-\xc8][\xa1-\xfe])*+[\xc9-\xd7][\xa1-\xfe]"
    rb"(?:[\x00-\x7f]|[\xa1-\xa3\xb0-\xd7][\xa1-\xfe])*+"
)


def encoding_of(head: bytes) -> str:
    """The codec for a text file that starts with `head`: UTF-8, or what Windows tools write."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(head) >= 4 and head[0] and head[2] and not head[1] and not head[3]:
        return "utf-16-le"
    return "utf-8-sig"


def encodings_of(data: bytes, candidates: Sequence[str]) -> list[str]:
    """The candidates that fit `data` best, in their order. Each gives a different text.

    More than one is a tie, and none means that none fits. `data` is not UTF-8 or UTF-16.
    """
    import charset_normalizer

    # Only lines that differ between encodings say anything, and each says it once. Without the
    # spaces, the currency sign in a short line would count as garbled text. So would a tab beside
    # a letter that is not Latin.
    lines = dict.fromkeys(line for line in data.splitlines() if not line.isascii())
    sample = b"".join(line + b" " * 8 for line in lines).replace(b"\t", b" ")
    matches = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=min(len(sample), _MOST_JUDGED),
        threshold=1,
        cp_isolation=list(candidates),
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    lowest = min((match.chaos for match in matches), default=0)
    best = {
        codecs.lookup(name).name: str(match)
        for match in matches
        if match.chaos <= lowest + _NEARLY_TIED
        for name in match.could_be_from_charset
    }
    if _COMMON_CHINESE.fullmatch(sample):
        best = {name: text for name, text in best.items() if name.startswith("gb")} or best
    if _ONLY_MARKS.fullmatch(sample):
        best = {name: text for name, text in best.items() if name.startswith("cp125")} or best
    by_text: dict[str, str] = {}
    for name in candidates:
        if (text := best.get(codecs.lookup(name).name)) is not None:
            by_text.setdefault(text, name)
    return list(by_text.values())


def is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError):
        return False


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a file's name stays a name."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def human_size(size: float | None) -> str:
    if size is None:
        return "size unknown"
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"


def parse_size(text: int | float | str) -> float:
    """Bytes from `500k` or `2M`. The units are powers of 1024, as in curl and wget."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])i?)?b?(?:/s)?", str(text).strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not a number of bytes.", hint="Write it like 500k or 2M.")
    return float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " "))


def parse_duration(text: float | str) -> float:
    """Seconds from `90`, `90s`, `30m`, `1h30m`, `2d` or `forever`."""
    spelled = str(text).lower().replace(" ", "")
    if spelled in ("forever", "inf"):
        return float("inf")
    part = r"(\d+\.?\d*|\.\d+)(?:(s)(?:ecs?)?|(m)(?:ins?)?|(h)|(d)|$)"
    if not re.fullmatch(f"(?:{part})+", spelled, re.ASCII):
        hint = "Write it like 90s, 30m, 2h or forever."
        raise UsageError(f"{text!r} is not a length of time.", hint=hint)
    seconds = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(n) * seconds["".join(unit)] for n, *unit in re.findall(part, spelled))


def human_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def total_size(sizes: Iterable[int | None]) -> str:
    """A sum of sizes, some of which may be unknown."""
    listed = list(sizes)
    known = sum(size for size in listed if size is not None)
    if None not in listed:
        return human_size(known)
    return f"over {human_size(known)}" if known else human_size(None)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[str], limit: int = 8) -> str:
    """Join the first few of `items`, and count the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choices, with a space after it, or nothing."""
    import difflib

    close = difflib.get_close_matches(word.lower(), list(choices), n=3)
    return f"Did you mean {' or '.join(close)}? " if close else ""


def quoted(argument: str | os.PathLike[str]) -> str:
    """An argument as it must be typed in a command that we suggest."""
    import shlex

    text = os.fspath(argument)
    if sys.platform == "win32":  # cmd.exe knows only double quotes, and PowerShell takes them too
        return text if re.fullmatch(r"[\w+:./\\-]+", text) else f'"{text}"'
    return shlex.quote(text)


def is_web(text: object) -> bool:
    return isinstance(text, str) and text.lower().startswith(("http://", "https://"))


def without_login(url: str) -> str:
    """A URL that is fit for a message or a stored file: no `user:password@`."""
    return re.sub(r"(?<=://)[^/?#\s]*@", "", url) if "@" in url else url


def looks_like_html(head: bytes) -> bool:
    start = head[:1024].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    tags = (b"<!doctype html", b"<html", b"<head", b"<body", b"<script", b"<meta", b"<title")
    return start.startswith((*tags, b"<h1", b"<form", b"<div", b"<p>", b"<!--")) or (
        start.startswith(b"<") and b"<html" in start
    )
