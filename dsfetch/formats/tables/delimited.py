"""CSV, TSV and their relatives, as typed columns."""

from __future__ import annotations

import csv
import io
import itertools
import os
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
from dsfetch.formats.tables.column_types import ColumnState, Reading, typed
from dsfetch.formats.tables.dialect import SPACE, Dialect, QuoteError, column_names, rows_of, sniff
from dsfetch.formats.tables.rows import Batches, ReadAgain, Rows, arrow, no_rows
from dsfetch.formats.text.encodings import BLOCK, blocks_of, next_line, open_text
from dsfetch.formats.text.lines import bad_line
from dsfetch.text import some

_WORKERS = min(4, os.cpu_count() or 1)
_MOST_BLOCKS_A_ROW = 16


class _NotRegular(Exception):
    """pyarrow would refuse this file, or misread it."""


class _Block(NamedTuple):
    data: bytes
    separator: str
    is_quoted: bool


def rows(paths: list[Path], options: ReadOptions) -> Rows:
    def batches() -> Batches:
        if not table:
            sniffed = {path: sniff(path, options) for path in paths}
            for doubt in (doubt for one in sniffed.values() for doubt in one.doubts):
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
        self._remarks: dict[str, None] = {}

    def batches(self) -> Batches:
        schema, is_void, last = None, False, None
        for path in self._dialects:
            for last in self._tables(path):
                schema = schema or last.schema
                is_void |= last.schema != schema
                if not is_void:
                    yield last
        if self._keep_unsure_as_text() or is_void:
            raise ReadAgain
        if last is None:
            yield no_rows([(name, "string") for name in self._names])
        self._report(last)

    def _tables(self, path: Path) -> Batches:
        dialect = self._dialects[path]
        blocks = self._rewritten(path) if path in self._irregular else _blocks(path, dialect)
        pending: deque[Future[tuple[Any, list[ColumnState]]]] = deque()
        try:
            with ThreadPoolExecutor(_WORKERS) as pool:
                for number, block in enumerate(itertools.chain(blocks, [None])):
                    if block:
                        pending.append(pool.submit(self._parse, block, dialect, self._states))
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
        except (QuoteError, ManyProblemsError):
            plain = dialect._replace(is_quoted=False)
            if plain == dialect or not _is_regular_with_no_quoting(path, plain):
                raise
            self._dialects[path] = plain
            self._remarks[f"{path} does not quote its cells, so its quotes are kept as text."] = (
                None
            )
            raise ReadAgain from None

    def _parse(
        self, block: _Block, dialect: Dialect, states: list[ColumnState]
    ) -> tuple[Any, list[ColumnState]]:
        pa, compute, pa_csv = arrow(), arrow("compute"), arrow("csv")
        if block.is_quoted and b'"' in block.data and not _has_sound_quotes(block):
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
        if _has_rows_to_drop(table, dialect.names, compute):
            raise _NotRegular("it has an empty row")
        columns = [column.combine_chunks() for column in table.columns]
        read = [
            typed(c, state, dialect.separator) for c, state in zip(columns, states, strict=True)
        ]
        arrays, states = (list(part) for part in zip(*read, strict=True))
        return pa.Table.from_arrays(arrays, self._names), states

    def _rewritten(self, path: Path) -> Iterator[_Block]:
        dialect, width, problems = self._dialects[path], len(self._names), Problems()
        header, out = list(dialect.names), io.StringIO()
        writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, row, count in rows_of(path, dialect):
            if len(row) > width or (count < width and not self._may_be_short):
                cause = f"it has {max(count, len(row))} values, not {width}"
                problems.add(bad_line(path, number, cause))
            elif [cell.strip().lstrip("\ufeff") for cell in row] == header:
                self._remarks[f"{path}: left out the header, which comes again."] = None
            elif not problems:
                writer.writerow(row + [""] * (width - len(row)))
                if out.tell() > BLOCK:
                    yield _Block(out.getvalue().encode(), ",", True)
                    out.truncate(out.seek(0))
        problems.raise_any()
        if out.tell():
            yield _Block(out.getvalue().encode(), ",", True)

    def _keep_unsure_as_text(self) -> bool:
        unsure = [
            at
            for at, s in enumerate(self._states)
            if s.reading == Reading.DECIMAL_COMMA and not s.is_sure
        ]
        for at in unsure:
            self._states[at] = ColumnState(Reading.TEXT)
            why = "its commas may mark decimals or thousands"
            self._remarks[f"{self._label}: {self._names[at]!r} is kept as text: {why}."] = None
        return bool(unsure)

    def _report(self, last: Any) -> None:
        found: dict[str, list[str]] = {}
        for name, state in zip(self._names, self._states, strict=True):
            if state.odd_value:
                found.setdefault("kept as text, since a value is no plain number", []).append(
                    f"{name} ({state.odd_value[:30]!r})"
                )
            elif state.reading == Reading.DECIMAL_COMMA:
                found.setdefault("read with a comma as the decimal mark", []).append(name)
            elif state.reading == Reading.DECIMAL and not state.is_sure:
                found.setdefault(
                    "read with a point as the decimal mark, though it may mark thousands", []
                ).append(name)
            if state.odd_marker and state.reading != Reading.TEXT:
                found.setdefault(f"read with {state.odd_marker!r} as a missing value", []).append(
                    name
                )
        for how, names in found.items():
            progress.warn(f"{self._label}: these columns are {how}: {some(names)}.")
        cells = last.slice(max(0, last.num_rows - 1)).columns[:2] if last else []
        if {str(v).strip(" :").lower() for c in cells for v in c.to_pylist()} & {
            "total",
            "totals",
            "sum",
            "合计",
            "总计",
        }:
            progress.warn(f"{self._label}: the last row may be a total. It is kept as a row.")
        for remark in self._remarks:
            progress.warn(remark)


def _blocks(path: Path, dialect: Dialect) -> Iterator[_Block]:
    """Whole rows. A block with an odd number of quotes ends inside a cell."""
    with open_text(path, dialect.encoding) as text:
        for _ in range(dialect.skip):
            next_line(text, path)
        rest = b""
        for data in blocks_of(text, path):
            data, rest = rest + data, b""
            if dialect.is_quoted and data.count(b'"') % 2:
                letters = np.frombuffer(data, np.uint8)
                ends = np.flatnonzero(letters == ord("\n"))
                ends = ends[np.searchsorted(np.flatnonzero(letters == ord('"')), ends) % 2 == 0]
                cut = int(ends[-1]) + 1 if len(ends) else 0
                data, rest = data[:cut], data[cut:]
            if len(rest) > _MOST_BLOCKS_A_ROW * BLOCK:
                break
            if data.strip(b"\n"):
                yield _Block(data, dialect.separator, dialect.is_quoted)
        if rest:
            raise _NotRegular


def _has_sound_quotes(block: _Block) -> bool:
    """Each must open or close a cell, or be doubled. pyarrow drops any other, or joins rows."""
    letters = np.frombuffer(b"\n" + block.data + b"\n", np.uint8)
    quotes = np.flatnonzero(letters == ord('"'))
    neighbours = np.concatenate([letters[quotes[::2] - 1], letters[quotes[1::2] + 1]])
    return bool(np.isin(neighbours, list(f'\n"{block.separator}'.encode())).all())


def _has_rows_to_drop(table: Any, header: tuple[str, ...], compute: Any) -> bool:
    """A row of bare separators, or the header again."""
    if all(column.null_count for column in table.columns):
        is_empty = compute.is_null(table[0])
        for column in table.columns[1:]:
            is_empty = compute.and_(is_empty, compute.is_null(column))
        if compute.any(is_empty).as_py():
            return True
    if not header[-1]:
        return False
    suspects = table.filter(
        compute.match_like(table[-1], header[-1].replace("\\", "\\\\").replace("%", "\\%"))
    )
    return any(
        [str(v or "").lstrip("\ufeff") for v in row.values()] == list(header)
        for row in suspects.slice(0, 100).to_pylist()
    )


def _is_regular_with_no_quoting(path: Path, plain: Dialect) -> bool:
    """Tab-separated text often has no quoting, so that a quote is just a letter."""
    return plain.separator in ("\t", "|") and all(
        row.width == len(plain.names) for row in rows_of(path, plain)
    )
