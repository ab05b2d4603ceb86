"""Text in whatever encoding it was saved, with no letter replaced in silence."""

from __future__ import annotations

import codecs
import io
import itertools
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsfetch import notes
from dsfetch.archives.compression import head_of, open_content
from dsfetch.errors import DataError
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.text import encoding_of, encodings_of

BLOCK = 2 << 20  # with larger ones, each takes fresh memory from the system
LONGEST_LINE = 64 << 20
_MOST_SEARCHED = 64 << 20  # for a sign of the encoding. A later one is an error that names it
_CODE_PAGES = {
    "cp1252": "Western European",
    "gb18030": "Simplified Chinese",
    "cp950": "Traditional Chinese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp1257": "Baltic",
    "cp874": "Thai",
}
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257")
_CYRILLIC = r"[\u0400-\u04ff]"
# A sign such as £ or ³ beside a Latin letter, or letters of one alphabet inside the other's.
_ODD_WORD = re.compile(
    rf"(?i)[a-zà-ÿ][£¥¯³¹¿]|[£¥¯³¹][a-zà-ÿ]|[a-z]{_CYRILLIC}+[a-z]|{_CYRILLIC}[a-z]+{_CYRILLIC}"
)
_LONGEST = 16 << 20


def encoding_for(path: Path, stated: str | None) -> str:
    """UTF-8 or UTF-16 by evidence, or else the one code page that fits."""
    with open_content(path) as stream:
        marked = encoding_of(head := head_of(stream))
        if stated:
            return "utf-8-sig" if codecs.lookup(stated).name == "utf-8" else stated
        if marked != "utf-8-sig" or head.startswith(codecs.BOM_UTF8):
            return marked
        start = itertools.islice(_whole_lines(stream), _MOST_SEARCHED // BLOCK)
        blocks = itertools.filterfalse(bytes.isascii, start)
        if not (first := next(blocks, b"")) or _is_utf8(first):  # then any other byte is damage
            return marked
        lines = (line for block in itertools.chain([first], blocks) for line in block.splitlines())
        sample = list(itertools.islice(itertools.filterfalse(bytes.isascii, lines), 2000))
    return _code_page(path, sample)


def _whole_lines(stream: io.BufferedIOBase) -> Iterator[bytes]:
    def block() -> bytes:
        if not stream.seekable():
            return stream.read(BLOCK) + stream.readline(LONGEST_LINE)
        start = stream.tell()  # adding the two would take longer than reading them
        stream.seek(start + BLOCK)
        size = BLOCK + len(stream.readline(LONGEST_LINE))
        stream.seek(start)
        return stream.read(size)

    return iter(block, b"")


def _is_utf8(block: bytes) -> bool:
    text = block.decode(errors="replace")
    others = len(text) - len(text.encode("ascii", "ignore"))
    return 4 * (len(text) - len(block.decode(errors="ignore"))) < others


def _fitting(sample: bytes) -> list[str]:
    """The library counts many accents against a word. So it may prefer £ódŸ to the true Łódź."""
    found = {sample.decode(name): name for name in encodings_of(sample, list(_CODE_PAGES))}
    odd_words = max((len(_ODD_WORD.findall(text)) for text in found), default=0)
    if 10 * odd_words > sample.count(b"\n"):  # a few may be slips of typing
        for name in _LATIN:
            with suppress(UnicodeError):
                if len(_ODD_WORD.findall(text := sample.decode(name))) < odd_words:
                    found.setdefault(text, name)
    return list(found.values())


def _code_page(path: Path, lines: list[bytes]) -> str:
    best = _fitting(b"\n".join(lines))
    if not best:
        way = Way("To read each byte as a letter", {"encoding": "latin-1"})
        message = f"{path} is not text in UTF-8, UTF-16 or a common Windows code page."
        raise UnclearError(message, [way], hint="If you know its encoding, give that.")
    line = max(lines, key=lambda line: len({line.decode(name) for name in best}))
    start = next((at for at, byte in enumerate(line) if byte > 0x7F), 0)
    shown = [line[max(0, start - 20) :].decode(name)[:80] for name in best]
    if best[1:]:
        ways = [
            Way(f"If it is {_CODE_PAGES[name]} ({text!r})", {"encoding": name})
            for name, text in zip(best, shown, strict=True)
        ]
        if "cp1252" not in best:  # text that was garbled before it was saved fits nothing well
            ways.insert(0, Way("To read each byte as a letter", {"encoding": "latin-1"}))
        message = f"{path} is not UTF-8, and several encodings fit it."
        raise UnclearError(message, ways, hint="If none is right, give the encoding that it has.")
    notes.add(notes.Code.ENCODING, f"{path} is not UTF-8. It is read as {best[0]}: {shown[0]}")
    return best[0]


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


def lines_of(path: Path, encoding: str) -> Generator[str, None, None]:
    with open_text(path, encoding) as text:
        while line := _next_line(text, path):
            yield line


def _next_line(text: io.TextIOWrapper, path: Path) -> str:
    if len(line := text.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise _too_long(path)
    return line


def blocks_of(path: Path, encoding: str) -> Iterator[bytes]:
    """Whole lines that end in LF, as UTF-8."""
    with open_text(path, encoding) as text:
        if encoding != "utf-8-sig" or b"\n" not in text.buffer.peek():  # type: ignore[attr-defined]
            while block := text.read(BLOCK):
                yield (block if block.endswith("\n") else block + _next_line(text, path)).encode()
            return
        # Decoding and encoding again would take a large part of reading a table.
        for number, data in enumerate(_whole_lines(text.buffer)):  # type: ignore[arg-type]
            if len(data) >= BLOCK + LONGEST_LINE:
                raise _too_long(path)
            data = data if data.isascii() else data.decode("utf-8" if number else encoding).encode()
            yield data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _too_long(path: Path) -> DataError:
    message = f"{path} has a line of over 64 MiB, which is the limit."
    return DataError(message, hint="Save it with a row on each line.")


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its LF, if it has an end. A byte that is not text becomes U+FFFD."""
    with open_content(path) as stream:
        text = io.TextIOWrapper(stream, encoding_of(head_of(stream)), errors="replace")
        while line := text.readline(_LONGEST):
            if len(line) == _LONGEST:
                raise DataError(f"{path} has a line of over 16 MiB, which is the limit.")
            yield line


def bad_line(path: Path, number: int, cause: object, other_way: str = "") -> DataError:
    hint = f"Correct or remove that line. {other_way}".rstrip()
    return DataError(f"{path}: line {number}: {cause}.", hint=hint)
