"""CSV, TSV and their relatives, as typed columns."""

from __future__ import annotations

import csv
import io
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import ManyProblemsError, Problems
from dsfetch.formats.tables.column_types import ColumnState, Reading, doubts_about, typed
from dsfetch.formats.tables.dialect import SPACE, Dialect, QuoteError, rows_of, sniff
from dsfetch.formats.tables.header import column_names
from dsfetch.formats.tables.rows import Batches, ReadAgain, Rows, arrow, no_rows
from dsfetch.formats.text.encodings import BLOCK, blocks_of
from dsfetch.formats.text.lines import bad_line
from dsfetch.text import plural, some

_WORKERS = min(4, os.cpu_count() or 1)
_MOST_BLOCKS_A_ROW = 16
_COLUMNS_A_BLOCK = 1000
_SELDOM_QUOTED = ("\t", "|", SPACE)
_TOTALS = ("total", "totals", "sum", "合计", "总计")


class _NotRegular(Exception):
    """pyarrow would refuse this file, or misread it."""


class _MayBeUnquoted(Exception):
    """A quoted cell has a line end, or two quotes that are only letters have joined some rows."""


class _Block(NamedTuple):
    data: bytes
    separator: str
    is_quoted: bool


def rows(paths: list[Path], options: ReadOptions) -> Rows:
    def batches() -> Batches:
        if not table:
            sniffed = {path: sniff(path, options) for path in paths}
            doubts = {d.replace(str(p), ""): d for p, s in sniffed.items() for d in s.doubts}
            for doubt in doubts.values():  # once for all the shards
                progress.warn(doubt)
            table.append(DelimitedTable({path: one.dialect for path, one in sniffed.items()}))
        return table[0].batches()

    table: list[DelimitedTable] = []
    return Rows(batches)


class DelimitedTable:
    """pyarrow reads a regular file in parallel. Any other goes through `csv` first."""

    def __init__(self, dialects: dict[Path, Dialect], *, may_be_short: bool = False) -> None:
        self._dialects, self._may_be_short = dialects, may_be_short
        self._label, first = next(iter(dialects.items()))
        for path, dialect in dialects.items():
            if dialect.names != first.names:
                raise DataError(
                    f"{path} and {self._label} have different columns.", hint="Give one of them."
                )
        self._names = column_names(first.names, self._label)
        self._states = [ColumnState()] * len(self._names)
        self._irregular = {
            path
            for path, (_, separator, _, _, _, is_padded) in dialects.items()
            if is_padded or separator == SPACE or len(separator.encode()) > 1
        }
        self._surely_quoted = {p for p, d in dialects.items() if d.separator not in _SELDOM_QUOTED}
        self._remarks: dict[str, None] = {}

    def batches(self) -> Batches:
        schema, is_void, last = None, False, None
        for path in self._dialects:
            try:
                for last in self._tables(path):
                    schema = schema or last.schema
                    is_void |= last.schema != schema
                    if not is_void:
                        yield last
            except ReadAgain:  # only after the other files have shown what they need
                is_void = True
        if self._keep_unsure_as_text() or is_void:
            raise ReadAgain
        if last is None:
            yield no_rows([(name, "string") for name in self._names])
        self._report(last)

    def _tables(self, path: Path) -> Batches:
        dialect = self._dialects[path]
        blocks = self._rewritten(path) if path in self._irregular else _blocks(path, dialect)
        blocks = _joined(blocks, min(len(self._names) // _COLUMNS_A_BLOCK, _MOST_BLOCKS_A_ROW))
        pending: deque[Future[tuple[Any, list[ColumnState]]]] = deque()
        try:
            with ThreadPoolExecutor(_WORKERS) as pool:
                for number, block in enumerate(itertools.chain(blocks, [None])):
                    if block:
                        pending.append(pool.submit(self._parse, block, path, self._states))
                    # The first block shows most of the types, which saves the others work.
                    while len(pending) > (_WORKERS if block and number else 0):
                        table, states = pending.popleft().result()
                        self._states = list(map(ColumnState.merged, self._states, states))
                        yield table
        except _NotRegular as exc:
            if path in self._irregular:
                raise DataError(f"{path} cannot be read as a table: {exc}.") from exc
            self._irregular.add(path)
            raise ReadAgain from None
        except (QuoteError, ManyProblemsError, _MayBeUnquoted) as exc:
            plain = dialect._replace(is_quoted=False)
            if plain != dialect and _is_regular_with_no_quoting(path, plain):
                self._dialects[path] = plain
                self._remark(f"{path} does not quote its cells, so its quotes are kept as text.")
            elif isinstance(exc, _MayBeUnquoted):
                self._surely_quoted.add(path)
            else:
                raise
            raise ReadAgain from None

    def _remark(self, message: str) -> None:
        self._remarks[message] = None

    def _parse(
        self, block: _Block, path: Path, states: list[ColumnState]
    ) -> tuple[Any, list[ColumnState]]:
        pa, compute, pa_csv = arrow(), arrow("compute"), arrow("csv")
        dialect, has_quotes = self._dialects[path], block.is_quoted and b'"' in block.data
        if len(self._names) == 1 and (b"\n\n" in block.data or block.data.startswith(b"\n")):
            raise _NotRegular("it has an empty line")
        if has_quotes and not _has_sound_quotes(block):
            raise _NotRegular("its quotes do not pair up")
        try:
            table = pa_csv.read_csv(
                pa.BufferReader(block.data),
                pa_csv.ReadOptions(
                    use_threads=False, block_size=len(block.data) + 1, column_names=self._names
                ),
                pa_csv.ParseOptions(delimiter=block.separator, quote_char=block.is_quoted and '"'),
                pa_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(self._names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as exc:
            raise _NotRegular(str(exc)[:200]) from exc
        if _has_rows_to_drop(table, dialect.names):
            raise _NotRegular("it has an empty row")
        is_joined = has_quotes and path not in self._surely_quoted and dialect.is_quoted
        if is_joined and any(compute.any(compute.match_substring(c, "\n")).as_py() for c in table):
            raise _MayBeUnquoted
        columns = [column.combine_chunks() for column in table.columns]
        read = [typed(c, state) for c, state in zip(columns, states, strict=True)]
        arrays, states = (list(part) for part in zip(*read, strict=True))
        return pa.Table.from_arrays(arrays, self._names), states

    def _rewritten(self, path: Path) -> Iterator[_Block]:
        dialect, width, problems = self._dialects[path], len(self._names), Problems()
        header, out = list(dialect.names), io.StringIO()
        writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
        empty_lines, dropped, narrowest = list[int](), list[int](), sys.maxsize
        for number, row, count in rows_of(path, dialect, with_empty=True):
            if not row and not count == width == 1:  # "" is how a lone column has a missing value
                empty_lines += [number] * (count > 1 or width == 1)
                continue
            dropped += empty_lines  # those at the end are only what a spreadsheet leaves
            empty_lines = []
            if width < len(row) <= narrowest < sys.maxsize:  # a column that was empty so far
                self._widen(len(row))
            narrowest = min(narrowest, count)
            if len(row) > width or (count < width and not self._may_be_short):
                cause = f"it has {plural(max(count, len(row)), 'value')}, not {width}"
                problems.add(bad_line(path, number, cause, "--separator none reads whole lines."))
            elif row and [cell.strip().lstrip("\ufeff") for cell in row] == header:
                self._remark(f"{path}: left out the header, which comes again.")
            elif not problems:
                writer.writerow(row + [""] * (width - len(row)))
                if out.tell() > BLOCK:
                    yield _Block(out.getvalue().encode(), ",", True)
                    out.truncate(out.seek(0))
        problems.raise_any()
        if dropped:
            count_of_rows = plural(len(dropped), "empty row")
            self._remark(f"{path}: left out {count_of_rows}, from line {dropped[0]} on.")
        if out.tell():
            yield _Block(out.getvalue().encode(), ",", True)

    def _widen(self, width: int) -> None:
        names = next(iter(self._dialects.values())).names
        if any(names):
            self._remark(f"{self._label} has more columns than its first row has names.")
        names += ("",) * (width - len(names))
        for path, dialect in self._dialects.items():
            self._dialects[path] = dialect._replace(names=names)
        self._names = column_names(names, self._label)
        self._states = [ColumnState()] * width
        raise ReadAgain

    def _keep_unsure_as_text(self) -> bool:
        unsure = [
            at
            for at, s in enumerate(self._states)
            if s.reading == Reading.DECIMAL_COMMA and not s.is_sure
        ]
        for at in unsure:
            self._states[at] = ColumnState(Reading.TEXT)
            why = "its commas may mark decimals or thousands"
            self._remark(f"{self._label}: {self._names[at]!r} is kept as text: {why}.")
        return bool(unsure)

    def _report(self, last: Any) -> None:
        is_european = self._dialects[self._label].separator == ";"
        for how, names in doubts_about(self._names, self._states, is_european).items():
            progress.warn(f"{self._label}: these columns are {how}: {some(names)}.")
        cells = last.slice(max(0, last.num_rows - 1)).columns[:2] if last else []
        if any(str(v).strip(" :").lower() in _TOTALS for c in cells for v in c.to_pylist()):
            progress.warn(f"{self._label}: the last row may be a total. It is kept as a row.")
        for remark in self._remarks:
            progress.warn(remark)


def _blocks(path: Path, dialect: Dialect) -> Iterator[_Block]:
    """Whole rows. A block with an odd number of quotes ends inside a cell."""
    rest, skip = b"", dialect.skip
    for data in blocks_of(path, dialect.encoding):
        if skip:
            *skipped, data = data.split(b"\n", skip)
            data, skip = data * (len(skipped) == skip), skip - len(skipped)
        data, rest = rest + data, b""
        letters = np.frombuffer(data, np.uint8)
        if dialect.is_quoted and np.count_nonzero(letters == ord('"')) % 2:
            ends = np.flatnonzero(letters == ord("\n"))
            ends = ends[np.searchsorted(np.flatnonzero(letters == ord('"')), ends) % 2 == 0]
            cut = int(ends[-1]) + 1 if len(ends) else 0
            data, rest = data[:cut], data[cut:]
        if len(rest) > _MOST_BLOCKS_A_ROW * BLOCK:
            break
        if data and not data.isspace():
            yield _Block(data, dialect.separator, dialect.is_quoted)
    if rest:
        raise _NotRegular


def _joined(blocks: Iterator[_Block], further: int) -> Iterator[_Block]:
    """Each column of each block costs time, so a wide table needs larger ones."""
    for first in blocks:
        more = itertools.islice(blocks, further)
        yield first._replace(data=b"".join([first.data, *(block.data for block in more)]))


def _has_sound_quotes(block: _Block) -> bool:
    """Each must open or close a cell, or be doubled. pyarrow drops any other, or joins rows."""
    letters, is_fit = np.frombuffer(block.data, np.uint8), np.zeros(256, bool)
    is_fit[list(f'\n"{block.separator}'.encode())] = True
    quotes = np.flatnonzero(letters == ord('"'))
    quotes[::2] -= 1
    quotes[1::2] += 1
    return bool(is_fit[letters.take(quotes, mode="clip")].all())


def _has_rows_to_drop(table: Any, header: tuple[str, ...]) -> bool:
    """A row of bare separators, or the header again."""
    compute = arrow("compute")
    if header[1:] and all(column.null_count for column in table.columns):
        is_empty = compute.is_null(table[0])
        for column in table.columns[1:]:
            is_empty = compute.and_(is_empty, compute.is_null(column))
        if compute.any(is_empty).as_py():
            return True
    if (
        not header[-1]
        or not compute.any(is_like := compute.starts_with(table[-1], header[-1])).as_py()
    ):
        return False
    suspects = table.filter(is_like)
    return any(
        [str(v or "").lstrip("\ufeff") for v in row.values()] == list(header)
        for row in suspects.filter(compute.ends_with(suspects[0], header[0]))
        .slice(0, 100)
        .to_pylist()
    )


def _is_regular_with_no_quoting(path: Path, plain: Dialect) -> bool:
    """Tab-separated text often has no quoting, so that a quote is just a letter."""
    return plain.separator in _SELDOM_QUOTED and all(
        row.width == len(plain.names) for row in rows_of(path, plain)
    )
