"""Text in whatever encoding it was saved, with no letter replaced in silence."""

from __future__ import annotations

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dsfetch import progress
from dsfetch.archives.compression import head_of, open_content
from dsfetch.errors import DataError
from dsfetch.text import encoding_of, likely_encoding

BLOCK = 4 << 20
LONGEST_LINE = 64 << 20
_MOST_SEARCHED = 64 << 20  # for a sign of the encoding. A later one is an error that names it
_WIDEST = {"gb2312": "gb18030", "gbk": "gb18030", "utf-8": "cp1252"}


def encoding_for(path: Path, stated: str | None) -> str:
    """UTF-8 or UTF-16 by evidence. Any other is a guess, which is reported."""
    with open_content(path) as stream:
        marked = encoding_of(head := head_of(stream))
        if stated:
            return "utf-8-sig" if codecs.lookup(stated).name == "utf-8" else stated
        if marked != "utf-8-sig" or head.startswith(codecs.BOM_UTF8):
            return marked
        is_partly_utf8 = False
        for block in itertools.islice(_whole_lines(stream), _MOST_SEARCHED // BLOCK):
            if not block.isascii() and not (is_partly_utf8 := _is_utf8(block) or is_partly_utf8):
                return _guess(block, path)
            if is_partly_utf8:  # so a later byte that is not UTF-8 is damage
                break
    return marked


def _whole_lines(stream: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: stream.read(BLOCK) + stream.readline(LONGEST_LINE), b"")


def _is_utf8(block: bytes) -> bool:
    text = block.decode(errors="replace")
    others = len(text) - len(text.encode("ascii", "ignore"))
    return 4 * (len(text) - len(block.decode(errors="ignore"))) < others


def _guess(block: bytes, path: Path) -> str:
    lines = [line for line in block.splitlines() if not line.isascii()][:2000]
    encoding = likely_encoding(lines, "cp1252")
    encoding = _WIDEST.get(encoding, encoding)
    runs = re.findall(rb"([a-z]?)[\x80-\xff]+([a-z]?)", b"\n".join(lines))
    if encoding == "gb18030" and 2 * sum(map(any, runs)) > len(runs):  # inside Latin words
        encoding = "cp1252"
    start = max(0, len(re.split(rb"[\x80-\xff]", lines[0], maxsplit=1)[0]) - 20)
    if encoding == "cp1252" and "\ufffd" in block.decode(encoding, "replace"):
        encoding = "latin-1"
    progress.warn(
        f"{path} is not UTF-8. It is read as {encoding}: "
        f"{lines[0][start:].decode(encoding, 'replace')[:60]}\nIf that is wrong, give --encoding."
    )
    return encoding


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Every kind of line end becomes LF."""
    try:
        with open_content(path) as stream:
            yield io.TextIOWrapper(stream, encoding)
    except UnicodeError as exc:
        raise DataError(
            f"{path}: line {_first_bad_line(path, encoding):,} is not "
            f"{encoding.removesuffix('-sig')} text.",
            hint="Correct that line, or say the file's --encoding.",
        ) from exc


def _first_bad_line(path: Path, encoding: str) -> int:
    number, mark = 1, "\udfff"  # no text holds it, but text from the web often holds U+FFFD
    codecs.register_error(__name__, lambda error: (mark, error.end))
    with open_content(path) as stream:
        text = io.TextIOWrapper(stream, encoding, errors=__name__)
        try:
            while (block := text.read(BLOCK)) and mark not in block:
                number += block.count("\n")
        except UnicodeError:  # UTF-16 with no BOM
            return number
    return number + block.partition(mark)[0].count("\n")


def next_line(text: io.TextIOWrapper, path: Path) -> str:
    if len(line := text.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise _too_long(path)
    return line


def blocks_of(path: Path, encoding: str) -> Iterator[bytes]:
    """Whole lines that end in LF, as UTF-8."""
    with open_text(path, encoding) as text:
        if encoding != "utf-8-sig" or b"\n" not in text.buffer.peek():  # type: ignore[attr-defined]
            while block := text.read(BLOCK):
                yield (block if block.endswith("\n") else block + next_line(text, path)).encode()
            return
        # Decoding and encoding again would take a large part of reading a table.
        for number, data in enumerate(_whole_lines(text.buffer)):  # type: ignore[arg-type]
            if len(data) >= BLOCK + LONGEST_LINE:
                raise _too_long(path)
            data = data if data.isascii() else data.decode("utf-8" if number else encoding).encode()
            yield data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _too_long(path: Path) -> DataError:
    return DataError(f"{path} has a line of over 64 MiB, which is the limit.")
