"""CSV, TSV and their relatives, as typed columns."""

from __future__ import annotations

import csv
import functools
import io
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats.problems import Problems
from dsfetch.formats.tables.column_types import ColumnState, Seen, clashes, typed, unclear_columns
from dsfetch.formats.tables.dialect import SPACE, Dialect, QuoteError, Row, rows_of, split_lines
from dsfetch.formats.tables.header import UNUSUAL_MISSING, column_names
from dsfetch.formats.tables.rows import Batches, ReadAgain, Rows, arrow, no_rows
from dsfetch.formats.text.encodings import BLOCK, LONGEST_LINE, bad_line, blocks_of
from dsfetch.notes import Code, Note
from dsfetch.text import plural, some

_WORKERS = min(4, os.cpu_count() or 1)
_BYTES_A_COLUMN = 1000  # each column of each block costs time, so a wide table has larger blocks
_SELDOM_QUOTED = ("\t", "|")
_REWRITTEN = Dialect("", ",")
_OPEN_CELL = rb'"[^"]*+(?:""[^"]*+)*+'


class _Irregular(Exception):
    """A row has the wrong length, or a quote is not closed."""


class _MoreColumns(Exception):
    """A column at the end, which was empty in the first rows, has a value."""


class _Cells(NamedTuple):
    columns: list[Any]
    states: list[ColumnState]  # after these cells
    empty_rows: int  # that were left out
    empty_at_end: int  # of those
    has_header: bool  # again


def rows(
    dialects: Mapping[Path, Dialect],
    peers: Sequence[Mapping[Path, Dialect]] = (),
    *,
    may_be_short: bool = False,
) -> Rows:
    """One table from its shards. `peers` are the other splits, which get the same types."""
    return Rows(_Table(_Split(dialects, may_be_short), peers).batches)


class _Table:
    """A split, with types that fit the whole dataset."""

    def __init__(self, own: _Split, peers: Sequence[Mapping[Path, Dialect]]) -> None:
        self._own, self._unread = own, list(filter(None, peers))
        self._peers: list[_Split] = []
        self._is_settled = False

    def batches(self) -> Batches:
        own, types, is_void = self._own, None, False
        while self._unread:
            with suppress(DataError, OSError):  # that is for its own `load` to report
                self._peers.append(_surveyed(_Split(self._unread.pop(), own.may_be_short)))
        if not self._is_settled:
            merged = self._merged()
            own.states = [merged[name] for name in own.names]
        for columns in own.blocks():
            types = types or [column.type for column in columns]
            is_void = is_void or types != [column.type for column in columns]
            if not is_void:
                yield arrow().Table.from_arrays(columns, own.names)
        if not self._is_settled:
            self._settle()
        if types is None:
            kinds = (state.type if state.seen else "string" for state in own.states)
            yield no_rows(list(zip(own.names, kinds, strict=True)))
        elif is_void or list(map(str, types)) != [state.type for state in own.states]:
            raise ReadAgain
        notes.say([*_notes_on_types(own), *own.notes])

    def _splits(self) -> list[_Split]:
        """Columns with no names are the same ones only if they are as many."""
        own, is_named = self._own, any(self._own.dialect.names)
        return [own, *(peer for peer in self._peers if is_named or peer.names == own.names)]

    def _merged(self) -> dict[str, ColumnState]:
        merged: dict[str, ColumnState] = {}
        for split in self._splits():
            for name, state in zip(split.names, split.states, strict=True):
                merged[name] = merged.get(name, state).merged(state)
        return merged

    def _settle(self) -> None:
        """Only all the cells together can show that a column of numbers must stay text."""

        def cells() -> Iterator[dict[str, Any]]:
            for split in self._splits():
                for columns in split.blocks(as_text=True):
                    yield dict(zip(split.names, columns, strict=True))

        own, merged = self._own, self._merged()
        unclear = unclear_columns(merged, own.dialect.separator == ";")
        doubtful = {state for state in set(own.states) if state.may_clash}
        states = {name: merged[name] for name in own.names if merged[name] in doubtful}
        merged |= unclear | (clashes(cells, states) if states else {})
        own.states, self._is_settled = [merged[name] for name in own.names], True


def _surveyed(split: _Split) -> _Split:
    Rows(split.blocks).feed(lambda blocks: deque(blocks, maxlen=0))
    return split


def _notes_on_types(split: _Split) -> Iterator[Note]:
    texts, ways = [], defaultdict(list)
    for name, state in zip(split.names, split.states, strict=True):
        if state.why_text:
            texts.append(f"{name} ({state.why_text})")
        if Seen.COMMA in state.seen and state.reading == Seen.COMMA:
            ways["a comma as the decimal mark"].append(name)
        for word in sorted(state.words.intersection(UNUSUAL_MISSING)):
            if state.reading != Seen.TEXT:
                ways[f"{word!r} as a missing value"].append(name)
    start = f"{split.label}: these columns are"
    if texts:
        text = f"{start} not plain numbers, and are kept as text: {some(texts)}."
        yield Note(Code.KEPT_AS_TEXT, text)
    for how, names in ways.items():
        yield Note(Code.NUMBERS, f"{start} read with {how}: {some(names)}.")


class _Split:
    """The shards of one split, read in parallel blocks."""

    def __init__(self, dialects: Mapping[Path, Dialect], may_be_short: bool) -> None:
        self.label, self.may_be_short = next(iter(dialects)), may_be_short
        # Tab-separated text often has no quoting, so that a quote is just a letter. If quotes
        # join or break its rows, it is tried without; and if that fails too, with them again.
        self._may_be_unquoted = {
            path for path, d in dialects.items() if d.is_quoted and d.separator in _SELDOM_QUOTED
        }
        self._tried_unquoted: set[Path] = set()
        self._given = dict(dialects)
        self._start(dialects)
        if odd := [path for path, d in dialects.items() if d.names != self.dialect.names]:
            message = f"{odd[0]} and {self.label} have different columns."
            raise DataError(message, hint="Give one of them.")

    def _start(self, dialects: Mapping[Path, Dialect]) -> None:
        self._dialects, self.dialect = dict(dialects), dialects[self.label]
        with notes.collected() as self._renamed:
            self.names = column_names(self.dialect.names, self.label)
        self.states = [ColumnState()] * len(self.names)

    def blocks(self, *, as_text: bool = False) -> Iterator[list[Any]]:
        self.notes = list(self._renamed)
        for path, dialect in self._dialects.items():
            try:
                yield from self._read(path, dialect, as_text)
            except _MoreColumns:
                self._start({p: d.widened() for p, d in self._dialects.items()})
                raise ReadAgain from None
            except _Irregular as exc:
                if path in self._tried_unquoted:
                    self._tried_unquoted.remove(path)
                elif path in self._may_be_unquoted:
                    self._may_be_unquoted.remove(path)
                    self._tried_unquoted.add(path)
                else:
                    _raise_bad_rows(path, dialect, self.may_be_short)
                    raise DataError(f"{path} cannot be read as a table: {exc}.") from exc
                plain = {p: self._given[p]._replace(is_quoted=False) for p in self._tried_unquoted}
                self._start(self._given | plain)
                raise ReadAgain from None

    def _read(self, path: Path, dialect: Dialect, as_text: bool) -> Iterator[list[Any]]:
        left_out, at_end, has_header = 0, 0, False
        for cells in self._parsed(path, dialect, as_text):
            left_out += cells.empty_rows
            has_header |= cells.has_header
            if not len(cells.columns[0]):
                at_end += cells.empty_rows
                continue
            at_end = cells.empty_at_end
            if not as_text:
                self.states = list(map(ColumnState.merged, self.states, cells.states))
            yield cells.columns
        if count := left_out - at_end:  # those at the end are only what a spreadsheet leaves
            text = f"{path}: left out {plural(count, 'empty row')}."
            self.notes.append(Note(Code.LEFT_OUT_LINES, text))
        if has_header:
            text = f"{path}: left out the header, which comes again."
            self.notes.append(Note(Code.LEFT_OUT_LINES, text))
        if path in self._tried_unquoted:
            text = f"{path} does not quote its cells, so its quotes are kept as text."
            self.notes.append(Note(Code.KEPT_AS_TEXT, text))

    def _parsed(self, path: Path, dialect: Dialect, as_text: bool) -> Iterator[_Cells]:
        may_be_short = self.may_be_short and path not in self._tried_unquoted
        parser = _Parser(dialect, may_be_short, may_span_lines=path not in self._may_be_unquoted)
        pending: deque[Future[_Cells]] = deque()
        with ThreadPoolExecutor(_WORKERS) as pool:
            for number, data in enumerate(parser.blocks(path)):
                pending.append(pool.submit(parser.parse, data, [] if as_text else self.states))
                # The first block shows most of the types, which saves the others work.
                if number == 0 or len(pending) > _WORKERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


class _Parser:
    """pyarrow reads a block if it can. Otherwise `csv` first writes that block again."""

    def __init__(self, dialect: Dialect, may_be_short: bool, *, may_span_lines: bool) -> None:
        self._saved, self._width = dialect, len(dialect.names)
        self._may_be_short, self._may_span_lines = may_be_short, may_span_lines
        self._keys = list(map(str, range(self._width + dialect.spare)))
        separator = dialect.separator
        self._is_foreign = dialect.is_padded or separator == SPACE or len(separator.encode()) > 1
        self._dialect = _REWRITTEN if self._is_foreign else dialect._replace(skip=0)

    def blocks(self, path: Path) -> Iterator[bytes]:
        """Whole rows."""
        if self._is_foreign:  # to pyarrow
            yield from self._rewritten(rows_of(path, self._saved, with_empty=True))
            return
        rest, skip = b"", self._saved.skip
        for data in blocks_of(path, self._saved.encoding):
            if skip:
                *skipped, data = data.split(b"\n", skip)
                skip -= len(skipped)
                data = b"" if skip else data
            if len(data := rest + data) >= self._width * _BYTES_A_COLUMN and data.endswith(b"\n"):
                cut = self._end_of_rows(data)
                if len(data) - cut > LONGEST_LINE:
                    raise _Irregular("a row is over 64 MiB, which is the limit")
                if cut:
                    yield data[:cut]
                data = data[cut:]
            rest = data
        if rest:
            rest += b"" if rest.endswith(b"\n") else b"\n"
            if self._end_of_rows(rest) < len(rest):
                raise _Irregular("a quote is not closed")
            yield rest

    def _end_of_rows(self, data: bytes) -> int:
        """Where the last row ends that is not cut off inside quotes."""
        if not self._dialect.is_quoted or b'"' not in data:
            return len(data)
        separator, letters = self._dialect.separator.encode(), np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(letters == ord('"'))
        quotes[::2] -= 1
        quotes[1::2] += 1
        outside = letters.take(quotes, mode="wrap")
        is_sound = (outside == separator[0]) | (outside == ord("\n")) | (outside == ord('"'))
        if len(quotes) % 2 == 0 and is_sound.all():  # each opens or closes a cell, or is doubled
            return len(data)
        # pyarrow would drop a quote that text follows, so that is found here too.
        ends = re.escape(separator) + rb"\n"
        sound = re.compile(
            rb'[^"]*+(?:(?:(?<=[^%b])"|%b"(?=[%b]))[^"]*+)*+' % (ends, _OPEN_CELL, ends)
        )
        cut = len(data)
        while (stop := sound.match(data, 0, cut).end()) < cut:  # type: ignore[union-attr]
            if not re.compile(_OPEN_CELL).fullmatch(data, stop, cut):
                raise _Irregular("text follows a quote")
            cut = data.rfind(b"\n", 0, stop) + 1
        return cut

    def parse(self, data: bytes, states: list[ColumnState]) -> _Cells:
        """With no `states`, the columns stay text."""
        compute = arrow("compute")
        try:
            table = self._table(data, self._dialect)
        except arrow().ArrowInvalid:
            found = split_lines(io.StringIO(data.decode()), self._dialect, strict=True)
            data = b"".join(self._rewritten(found))
            table = self._table(data, _REWRITTEN)
        if any(column.null_count < len(column) for column in table.columns[self._width :]):
            raise _MoreColumns
        columns = [_whole(column) for column in table.columns[: self._width]]
        has_line_end = (compute.any(compute.match_substring(c, "\n")).as_py() for c in columns)
        if not self._may_span_lines and b'"' in data and any(has_line_end):
            raise _Irregular("a cell has a line end")
        has_header = False
        if self._width == 1:  # its missing value is "", and pyarrow has left out the blank lines
            empty_rows, at_end = _count_blank_lines(data, table.num_rows)
        else:
            columns, empty_rows, at_end = _without_empty_rows(columns)
            if has_header := (is_header := _is_header(columns, self._saved.names)) is not None:
                columns = [column.filter(compute.invert(is_header)) for column in columns]
        if states:
            columns, states = map(list, zip(*typed(columns, states), strict=True))
        return _Cells(columns, states, empty_rows, at_end, has_header)

    def _table(self, data: bytes, dialect: Dialect) -> Any:
        pa, pa_csv = arrow(), arrow("csv")
        return pa_csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pa_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self._keys
            ),
            pa_csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.is_quoted and '"',
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(f" \t{dialect.separator}") else "skip"
                ),
            ),
            pa_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(self._keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _rewritten(self, found: Iterable[Row]) -> Iterator[bytes]:
        out, width = io.StringIO(), len(self._keys)
        writer = csv.writer(out, lineterminator="\n")
        try:
            for row in found:
                if row.cells and not _fits(row, self._saved, self._may_be_short):
                    raise _Irregular("a row has the wrong length")
                if row.cells or row.width >= self._width:
                    writer.writerow(row.cells + [""] * (width - len(row.cells)))
                if out.tell() > BLOCK:
                    yield out.getvalue().encode()
                    out.truncate(out.seek(0))
        except (csv.Error, QuoteError) as exc:
            raise _Irregular("a quote is not closed") from exc
        if out.tell():
            yield out.getvalue().encode()


def _whole(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _count_blank_lines(data: bytes, row_count: int) -> tuple[int, int]:
    """All of them, and those at the end."""
    if b"\n\n" not in data and not data.startswith(b"\n"):
        return 0, 0
    line_count = re.sub(rb'"[^"]*"', b"", data).count(b"\n")
    return line_count - row_count, len(data) - len(data.rstrip(b"\n")) - 1


def _without_empty_rows(columns: list[Any]) -> tuple[list[Any], int, int]:
    """With how many there were, and how many of those were at the end."""
    if not all(column.null_count for column in columns):
        return columns, 0, 0
    compute = arrow("compute")
    is_filled = functools.reduce(compute.or_, map(compute.is_valid, columns))
    if not is_filled.false_count:
        return columns, 0, 0
    filled = compute.indices_nonzero(is_filled)
    at_end = len(is_filled) - (filled[-1].as_py() + 1 if len(filled) else 0)
    return [column.filter(is_filled) for column in columns], is_filled.false_count, at_end


def _is_header(columns: list[Any], names: tuple[str, ...]) -> Any:
    """The rows that repeat the header, as where files were joined end to end; or None."""
    compute, mask = arrow("compute"), None
    for column, name in zip(reversed(columns), reversed(names), strict=True):
        if name:
            if not compute.any(compute.ends_with(column, name)).as_py():  # quicker than a pattern
                return None
            is_same = compute.match_substring_regex(column, rf"^\x{{feff}}?\s*\Q{name}\E$")
            is_same = compute.and_kleene(is_same, compute.is_valid(column))
            mask = is_same if mask is None else compute.and_(mask, is_same)
    return mask if mask is not None and all(names[1:]) and mask.true_count else None


def _fits(row: Row, dialect: Dialect, may_be_short: bool) -> bool:
    width = len(dialect.names)
    return len(row.cells) <= width + dialect.spare and (row.width >= width or may_be_short)


def _raise_bad_rows(path: Path, dialect: Dialect, may_be_short: bool) -> None:
    problems = Problems()
    for row in rows_of(path, dialect):
        if not _fits(row, dialect, may_be_short):
            cause = f"it has {plural(row.width, 'value')}, not {len(dialect.names)}"
            problems.add(bad_line(path, row.line, cause, "--separator none reads whole lines."))
    problems.raise_any()
