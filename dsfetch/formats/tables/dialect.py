"""How a table was saved as text: its encoding, separator, titles and header."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch.errors import DataError
from dsfetch.formats.options import NO_SEPARATOR, ReadOptions
from dsfetch.formats.tables.header import (
    FirstRow,
    first_row,
    has_second_header,
    is_like_names,
    is_number,
)
from dsfetch.formats.text.encodings import LONGEST_LINE, encoding_for, lines_of
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code, Note
from dsfetch.text import plural, some

SPACE = " "  # any run of white space
_SEPARATORS = ("\t", ";", "::", "|", ",")
_IN_A_CELL = r'"[^"]*"|(?<=\d),(?=\d)|, '  # quoted text, a decimal comma, and a comma in prose
_SAMPLE_LINES, _SAMPLE_SIZE = 300, 1 << 20
_MOST_COLUMNS = 100_000
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?![^ \t\n])|([^ \t\n]+)')


class QuoteError(DataError):
    """A quote is not closed, or text follows it."""


class Dialect(NamedTuple):
    encoding: str
    separator: str
    names: tuple[str, ...] = ()  # with no header, each is empty
    skip: int = 0  # the lines before the first row
    is_quoted: bool = True
    is_padded: bool = False  # a space follows each separator
    spare: int = 0  # columns at the end that are empty in the first rows, and so have no name

    def widened(self) -> Dialect:
        return self._replace(names=(*self.names, ""), spare=max(0, self.spare - 1))


class Row(NamedTuple):
    line: int  # its last
    cells: list[str]  # without the empty ones at its end
    width: int  # with them


class Sniffed(NamedTuple):
    dialect: Dialect
    rows: list[list[str]]  # the first few
    is_regular: bool  # nearly all of those have one width
    notes: list[Note]  # to be said by a caller that relies on this


def sniff(path: Path, options: ReadOptions) -> Sniffed:
    encoding = encoding_for(path, options.encoding)
    lines, size = [], 0
    for line in islice(lines_of(path, encoding), _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) >= _SAMPLE_SIZE and len(lines) >= 3:
            break
    stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's
    lines[:1] = ["\n"] if stated else lines[:1]
    separator = options.separator or (stated[1] if stated else _separator(path, lines))
    if separator == "," and not (options.separator or stated):
        separator = _comma_or_none(path, lines)
    dialect = Dialect(encoding, separator, is_padded=_is_padded(lines, separator))
    rows = _sample(lines, dialect)
    if not rows:
        raise DataError(f"{path} has no rows.", hint="Check that it is the file you meant.")
    return _with_header(path, dialect, rows, options.header)


def rows_of(path: Path, dialect: Dialect, *, with_empty: bool = False) -> Iterator[Row]:
    number = dialect.skip
    try:
        with closing(lines_of(path, dialect.encoding)) as lines:
            for row in split_lines(islice(lines, dialect.skip, None), dialect, strict=True):
                number = row.line
                if row.cells or with_empty:
                    yield row
    except csv.Error as exc:
        raise QuoteError(
            f"{path}: after line {number}, a quote is not closed, or text follows it.",
            hint='Correct that row. Inside quotes, a quote is written twice: "".',
        ) from exc


def split_lines(lines: Iterable[str], dialect: Dialect, strict: bool) -> Iterator[Row]:
    separator = dialect.separator
    numbered: Iterator[tuple[int, list[str]]]
    if separator == SPACE:
        numbered = enumerate((_spaced_cells(line, dialect.is_quoted) for line in lines), 1)
    elif len(separator) > 1 or not dialect.is_quoted:
        numbered = enumerate((line.removesuffix("\n").split(separator) for line in lines), 1)
    else:
        reader = _reader(lines, separator, skipinitialspace=dialect.is_padded, strict=strict)
        numbered = ((reader.line_num, row) for row in reader)
    for number, row in numbered:
        width = len(row)
        while row and not row[-1].strip(" \t\x1a"):
            row.pop()
        yield Row(number + dialect.skip, row, width)


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    return csv.reader(lines, delimiter=separator, **options)


def _spaced_cells(line: str, is_quoted: bool) -> list[str]:
    if is_quoted and '"' in line:
        return [bare or inside.replace('""', '"') for inside, bare in _SPACED_CELL.findall(line)]
    return line.split() if line.isascii() else re.findall(r"[^ \t\n]+", line)


def _sample(lines: list[str], dialect: Dialect) -> list[Row]:
    def filled(dialect: Dialect, strict: bool) -> list[Row]:
        return [row for row in split_lines(lines, dialect, strict) if row.cells]

    with suppress(csv.Error):
        return filled(dialect, strict=True)
    loose = filled(dialect, strict=False)  # the sample may end inside quotes
    plain = filled(dialect._replace(is_quoted=False), strict=False)
    is_plain = len({row.width for row in plain}) == 1 and plain[0].width > 1
    return plain if is_plain else loose


def _separator(path: Path, lines: list[str]) -> str:
    """The one that cuts the most rows into the usual number of cells."""
    text = "".join(line for line in lines if not line.startswith("#")) or "".join(lines)
    filled = [line for line in text.split("\n") if line.strip()]
    scores = {}
    for mark in (mark for mark in _SEPARATORS if mark in text):
        letter = mark if len(mark) == 1 else NO_SEPARATOR
        reader = _reader(io.StringIO(text.replace(mark, letter)), letter, skipinitialspace=True)
        widths = [len(row) for row in reader if len(row) > 1 or "".join(row).strip()]
        common = Counter(width for width in widths if width > 1).most_common(1)
        if common and (widths[0] > 1 or 2 * common[0][1] > len(widths)):
            scores[mark] = common[0][1] / len(widths)
    top = max(scores.values(), default=0)
    is_named_csv = bool(re.search(r"(?i)\.[ct]sv\b", path.name))
    if top < 0.5 and _is_spaced(filled, is_named_csv):
        return SPACE
    if not scores:
        return NO_SEPARATOR
    best = _one_of(path, [mark for mark in scores if scores[mark] == top], text)
    # Tabs that only line columns up come in runs, or mixed with spaces.
    is_lined_up = (
        best == "\t" and scores[best] < 1 and len({len(row.split()) for row in filled}) == 1
    )
    return SPACE if is_lined_up else best


def _one_of(path: Path, tied: list[str], text: str) -> str:
    """Of marks that cut the rows equally well, the one that cannot be a part of the cells."""
    if not tied[1:] or tied[0] in ("\t", "::"):
        return tied[0]
    bare = re.sub(_IN_A_CELL, "_", text)
    likely = [mark for mark in tied if mark in bare] or tied[:1]
    if likely[1:]:
        line = next(line for line in text.split("\n") if likely[0] in line)
        ways = [Way(f"If it is {mark!r}", {"separator": mark}) for mark in likely]
        raise UnclearError(f"{path}: it is not clear what separates the cells: {line[:200]}", ways)
    return likely[0]


def _comma_or_none(path: Path, lines: list[str]) -> str:
    """Excel writes no separator for one column, so there `21,5` may be one number."""
    first, *others = cells = [line.strip() for line in lines if line.strip()]
    has_name = "," not in first and not is_number(first) and not first.startswith("#")
    found = [
        re.fullmatch(r"(-?[\d.]+)(?:,(\d+))?", cell) for cell in (others if has_name else cells)
    ]
    pairs = [one.groups("") for one in found if one]
    fractions = [fraction for _, fraction in pairs]
    is_even = len(set(map(len, fractions))) == 1 or not any(f.endswith("0") for f in fractions)
    if not all(found) or not is_even or (not has_name and any("." in whole for whole, _ in pairs)):
        return ","
    if has_name and not all(fractions):
        return ";"
    wholes = [whole.zfill(20) for whole, _ in pairs]
    if not has_name and wholes == sorted(wholes) and pairs[0][0] in ("0", "1"):  # numbered rows
        return ","
    shown = next(cell for cell in cells if "," in cell)
    ways = [Way("If the comma is a decimal mark", {"separator": ";"})]
    if all(fractions):
        ways.append(Way("If it separates two columns", {"separator": ","}))
    raise UnclearError(f"{path} has lines such as {shown!r}, which may be one number or two.", ways)


def _is_spaced(lines: list[str], is_named_csv: bool) -> bool:
    """Rows that are mostly numbers. A CSV file may as well have one column, with `Apollo 11`."""
    rows = [line.split() for line in lines]
    if lines[2:] and len(set(map(len, rows))) == 1 and all("  " in line.strip() for line in lines):
        return True  # lined up
    count = sum(
        2 * sum(map(is_number, row[:200])) > len(row[:200])
        or (is_number(row[-1]) and not is_named_csv)
        for row in rows
        if row[1:]
    )
    return 2 * count >= len(rows) > 0


def _is_padded(lines: list[str], separator: str) -> bool:
    quoted_cell = rf'(?<![^\n {re.escape(separator)}])"(?:[^"]|"")*+"'  # and not the quote in 5"
    outside_quotes = re.sub(quoted_cell, '""', "".join(lines))
    bare = outside_quotes.replace(f'{separator}""', "")  # a writer may leave a quoted cell unpadded
    return 10 * bare.count(separator + " ") > 9 * bare.count(separator) > 0


def _with_header(
    path: Path, dialect: Dialect, sample: list[Row], has_header: bool | None
) -> Sniffed:
    found, titles = [], _count_titles(sample)
    if has_header:  # a row with all its separators is then the header, however empty
        titles = next(at for at, row in enumerate(sample) if row.width >= len(sample[titles].cells))
    if titles:
        title = dialect.separator.join(sample[0].cells)[:60]
        text = f"{path}: left out {plural(titles, 'line')} above the table: {title}"
        found.append(Note(Code.LEFT_OUT_LINES, text))
    first, sample = sample[titles], sample[titles:]
    rows = [row.cells for row in sample]
    if dialect.separator in ("\t", SPACE) and _is_in_groups(sample):
        text = f"{path}: left out the blank lines between groups of rows."
        found.append(Note(Code.LEFT_OUT_LINES, f"{text} --separator none keeps them."))
    if has_header is None:
        has_header = _has_header(path, rows, found)
    width = min(first.width, max(map(len, rows)))  # a column at the end that is empty is none
    if width > _MOST_COLUMNS:
        raise DataError(
            f"{path} has over {_MOST_COLUMNS:,} columns, which is the limit.",
            hint="Save it as Parquet, or its numbers as a .npy file.",
        )
    names, skip = [], first.line - 1 - sum(cell.count("\n") for cell in first.cells)
    if has_header:
        names, skip = [name.strip() for name in rows.pop(0)], first.line
        names[0] = re.sub(r"^# (?=\S+$)", "", names[0])  # as NumPy writes it
        if rows and all(len(row) == first.width + 1 for row in rows):  # as R does
            names, width = ["", *names], width + 1
            text = f"{path}: the header lacks one name. It is taken to be the first."
            found.append(Note(Code.HEADER, text))
    spare = max(0, min(row.width for row in sample[-2:]) - width)
    dialect = dialect._replace(names=(*names, *[""] * (width - len(names))), skip=skip, spare=spare)
    fitting = sum(len(row.cells) <= width <= row.width for row in sample)
    return Sniffed(dialect, rows, fitting >= 0.9 * len(sample), found)


def _has_header(path: Path, rows: list[list[str]], found: list[Note]) -> bool:
    kind = first_row(rows)
    if kind != FirstRow.DATA and has_second_header(rows):
        raise UnclearError(
            f"{path} may have a header of two rows. The second is: {some(rows[1])[:200]}",
            [Way("To read the second as data, which makes its columns text", {"header": True})],
            hint="Otherwise remove one of the two rows.",
        )
    if kind == FirstRow.UNCLEAR:
        raise UnclearError(
            f"{path}: it is not clear whether the first row is a header: {some(rows[0])[:200]}",
            [
                Way("If it has the names of the columns", {"header": True}),
                Way("If it is data", {"header": False}),
            ],
        )
    if kind == FirstRow.TEXT and is_like_names(rows[0]):
        text = f"{path}: the first row is read as the header. If not, give --no-header."
        found.append(Note(Code.HEADER, text))
    elif kind != FirstRow.NAMES:
        text = f"{path} seems to have no header. If it has one, give --header."
        found.append(Note(Code.NO_HEADER, text))
        return False
    return True


def _is_in_groups(sample: list[Row]) -> bool:
    """As CoNLL's sentences are. A blank line after every row means nothing."""
    gaps = sum(
        row.line - above.line > 1 + sum(cell.count("\n") for cell in row.cells)
        for above, row in pairwise(sample)
    )
    return 2 < gaps < len(sample) // 2


def _count_titles(sample: list[Row]) -> int:
    """A title is a short row above the header, or a remark or a single cell above any row."""
    counts = Counter(len(row.cells) for row in sample)
    width = max(counts, key=lambda size: (counts[size], size))
    rows = [row.cells for row in sample]
    is_remark = [row[0].startswith("#") and len(row) != width for row in rows]
    full = next(at for at, row in enumerate(rows) if len(row) >= width and not is_remark[at])
    is_header = first_row(rows[full:]) == FirstRow.NAMES
    for at, row in enumerate(rows[:full]):
        is_single = sum(bool(cell.strip()) for cell in row) == 1 and not is_number(row[0])
        if not (is_header or is_single or is_remark[at]):
            return at
    return full
