"""The text of a wanted list, which may be a plain list of URLs.

    NAME, ADDRESS or URL...  [for:CLIENT]  [HASH]  [SIZE]  [FILE NAME]  [# comment]

What is written is ASCII, with %XX for the rest: PowerShell's `>` garbles any other text.
"""

from __future__ import annotations

import re
import string
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from dsfetch.catalog.file_spec import is_url
from dsfetch.digest import ALGORITHMS, Pin, is_hex
from dsfetch.errors import UsageError
from dsfetch.model import inner_path, is_dataset_name, is_version, split_name
from dsfetch.sources.address import Address
from dsfetch.sources.hf_clients import CLIENTS
from dsfetch.sources.services import parse_address
from dsfetch.text import encoding_of, human_size, is_web, printable, some, without_login
from dsfetch.transfer.share_links import by_hand

_LARGEST = 256 << 20
_MOST_NAMED = 10
_FORM = (
    "A line is a dataset's name, an address or a URL. A hash, a size in bytes and a file name may "
    "follow, in that order. # starts a comment."
)
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_HASH = re.compile(r"(?:(sha-?\d+|git_sha1|md5)[:=](.*)|([0-9a-f]{24,}))")
_SIZE = re.compile(r"[0-9]{1,18}|[0-9]{1,3}(,[0-9]{3}){1,5}")
_BY_LENGTH = {length: name for name, length in ALGORITHMS.items() if name != "git_sha1"}
_PLAIN_IN_A_NAME = re.sub('[%"#]', "", string.punctuation)


class Line(NamedTuple):
    what: str  # a name, an address or a URL
    pin: Pin | None = None
    size: int | None = None
    file: str = ""  # of a dataset, also a folder or a pattern; for a URL, what to call its file
    other_urls: tuple[str, ...] = ()  # of the same file
    client: str = ""  # also the files that this client of Hugging Face would take
    number: int = 0
    is_a_file: bool = False  # although its URL looks like a folder's

    @property
    def address(self) -> Address | None:
        """With a hash or a file name, a web address is taken as the URL of that file.

        But some addresses have no other spelling, and there a name is of a file inside.
        """
        is_marked = self.is_a_file or (self.what.endswith("/") and self.file == "download")
        if self.is_a_name or by_hand(self.what) or (is_marked and is_web(self.what)):
            return None
        may_be_a_file = is_web(self.what) and not self.client
        address = None if may_be_a_file and self.pin else parse_address(self.what)
        return None if may_be_a_file and self.file and str(address) != self.what else address

    @property
    def is_a_name(self) -> bool:
        return "/" not in self.what

    @property
    def urls(self) -> tuple[str, ...]:
        """Empty for a name or an address."""
        return () if self.is_a_name or self.address else (self.what, *self.other_urls)

    def __str__(self) -> str:
        words = list(map(_in_ascii, (self.what, *self.other_urls)))
        words += [f"for:{self.client}"] * bool(self.client)
        words += [str(field) for field in (self.pin, self.size) if field is not None]
        if self.file:
            name = quote(self.file, _PLAIN_IN_A_NAME + " ", errors="replace")
            is_clear = re.fullmatch(r"(?!(?i:for|sha|md5|git_))[^\s:]*\.[A-Za-z]\w*", name)
            words.append(name if is_clear else f'"{name}"')
        return " ".join(words)


def _in_ascii(place: str) -> str:
    if is_web(place) and not (host := urlsplit(place).netloc).isascii():
        place = place.replace(host, host.encode("idna").decode(), 1)
    return quote(place, string.punctuation, errors="replace")


def read_list(path: Path) -> list[Line]:
    return parse_list(*list_bytes(path))


def list_bytes(path: Path) -> tuple[bytes, str]:
    """Those of a list, and what to call it. `-` is standard input."""
    if str(path) == "-":
        return sys.stdin.buffer.read(_LARGEST + 1), "The list"
    try:
        with open(path, "rb") as stream:
            return stream.read(_LARGEST + 1), str(path)
    except (FileNotFoundError, IsADirectoryError) as exc:
        hint = "Give a text file, such as the one from: dsfetch wanted > want.txt"
        raise UsageError(f"{path} is not a file.", hint=hint) from exc


def parse_list(data: bytes, source: str) -> list[Line]:
    """If any line is bad, the error names the first few."""
    if len(data) > _LARGEST:
        message = f"{source} is too long for a list: it has over {human_size(_LARGEST)}."
        raise UsageError(message, hint="Check that it is the right file, or split it.")
    text = data.decode(encoding_of(data), "replace")
    if "\0" in text:
        raise UsageError(f"{source} is not a text file.", hint="Save the list as UTF-8 text.")
    lines, problems = [], []
    for number, written in enumerate(re.split(r"\r*\n|\r", text), 1):
        try:
            if line := parse_line(written):
                lines.append(line._replace(number=number))
        except ValueError as problem:
            problems.append(printable(f"{source}, line {number}: {problem}"))
            if len(problems) == _MOST_NAMED:
                break
    if problems:
        raise UsageError("\n".join(problems), hint=_FORM)
    return lines


def parse_line(text: str) -> Line | None:
    """None if it is blank or a comment. A ValueError says what is wrong, and quotes no URL."""
    words = []
    # Lists that were joined have a BOM inside.
    for word in _WORD.findall(text.replace("\ufeff", "").replace("\u200b", "")):
        if word.startswith("#"):
            break
        words.append(word)
    if not words:
        return None
    if any("\ufffd" in word for word in words):
        raise ValueError("it is not in UTF-8 or UTF-16. Save the list as UTF-8.")
    what, *rest = words
    line = Line(_checked_start(what.strip('"')))
    while rest and "://" in rest[0]:
        line = line._replace(other_urls=(*line.other_urls, rest.pop(0).strip('"')))
    if rest and rest[0].lower().startswith("for:"):
        line = line._replace(client=rest.pop(0)[4:].lower())
    if rest and (found := _HASH.fullmatch(rest[0].lower())):
        line, rest = line._replace(pin=_pin_in(found)), rest[1:]
    if rest and _SIZE.fullmatch(rest[0]):
        line = line._replace(size=int(rest.pop(0).replace(",", "")))
    if any(_HASH.fullmatch(word.lower()) or "://" in word for word in rest):
        raise ValueError("a hash or a URL is out of place. Write a space in a URL as %20.")
    if name := unquote(" ".join(rest).strip('"')):
        if not (inner := inner_path(name)) or re.search("[\r\n]", inner):
            raise ValueError(f"{name!r:.80} is not a file's name inside a folder.")
        line = line._replace(file=inner)
    _check_together(line)
    return line


def _checked_start(what: str) -> str:
    if "/" not in what:
        name, version, variant = split_name(what := unquote(what))
        if _HASH.fullmatch(what.lower()):
            raise ValueError("it starts with a hash. Put the name or the URL first.")
        is_named = is_dataset_name(name) and (not version or is_version(version))
        if is_named and re.fullmatch(r"[\w.+-]*", variant):
            return what
    else:
        try:
            if parse_address(what) or (is_url(what) and ":/" in what):
                return what
        except UsageError as error:
            raise ValueError(f"its address is not whole. {error.hint}") from error
    shown = without_login(what).partition("?")[0]
    raise ValueError(f"{shown!r:.80} is not a dataset's name, an address or a URL.")


def _pin_in(found: re.Match[str]) -> Pin:
    stated, digits = (found[1] or "").replace("-", ""), found[3] or found[2]
    algorithm = stated or _BY_LENGTH.get(len(digits), "")
    if not algorithm:
        raise ValueError(f"its hash has {len(digits)} digits. A sha256 has 64.")
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{algorithm} is not one of {some(list(ALGORITHMS))}.")
    if not is_hex(digits, algorithm):
        raise ValueError(f"its {algorithm} must be {ALGORITHMS[algorithm]} hex digits.")
    return Pin(algorithm, digits)


def _check_together(line: Line) -> None:
    if line.other_urls and not (line.pin and line.urls and all(map(is_url, line.urls))):
        raise ValueError("it has several URLs, so a hash must show that they hold the same file.")
    if line.client and not (line.client in CLIENTS and line.address):
        raise ValueError(f"for: takes one of {some(CLIENTS)}, and must follow an address.")
    if line.pin and line.pin.algorithm == "git_sha1" and line.size is None:
        raise ValueError("a git_sha1 cannot be checked without the size.")
