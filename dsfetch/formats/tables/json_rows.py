"""JSON Lines, and JSON that is a list of objects."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import Problems
from dsfetch.formats.tables.rows import Batches, ReadAgain, Rows, arrow
from dsfetch.formats.text.encodings import BLOCK, blocks_of, encoding_for, next_line, open_text
from dsfetch.formats.text.lines import bad_line
from dsfetch.text import some

_LARGEST_DOCUMENT = 1 << 30
_DEEPEST = 50
_MOST_FIELDS = 10_000
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')


class NotRowsError(DataError):
    """Whole JSON that is no table."""


def rows(paths: list[Path], options: ReadOptions) -> Rows:
    def blocks() -> Iterator[tuple[Path, bytes]]:
        for path in paths:
            encoding = encodings[path] = encodings.get(path) or encoding_for(path, options.encoding)
            yield from ((path, block) for block in _blocks(path, encoding))

    encodings: dict[Path, str] = {}
    return Rows(_JsonTable(blocks).batches)


def from_objects(objects: Callable[[], Iterable[Any]], path: Path) -> Rows:
    return Rows(_JsonTable(lambda: ((path, block) for block in _as_lines(objects()))).batches)


def load_document(path: Path, encoding: str = "utf-8-sig") -> Any:
    with open_text(path, encoding) as text:
        pieces = list(
            itertools.islice(iter(lambda: text.read(BLOCK), ""), _LARGEST_DOCUMENT // BLOCK + 1)
        )
    if len(pieces) > _LARGEST_DOCUMENT // BLOCK:
        message = f"{path} is over 1 GiB, which is the limit for one JSON value."
        raise DataError(message, hint="Save it as JSON Lines, with an object on each line.")
    try:
        return json.loads("".join(pieces))
    except (ValueError, RecursionError) as exc:
        raise DataError(f"{path} is not valid JSON: {exc}.", hint="Correct that place.") from exc


def _blocks(path: Path, encoding: str) -> Iterator[bytes]:
    with open_text(path, encoding) as text:
        start = text.read(1 << 12).lstrip()
    is_named = bool(re.search(r"(?i)\.(jsonl|ndjson)", path.name))
    if not start.startswith("["):
        with open_text(path, encoding) as text:
            lines = filter(str.strip, iter(lambda: next_line(text, path), ""))
            first = list(itertools.islice(lines, 2))
        has_objects = any(re.fullmatch(r"\{.*\}", line.strip(), re.S) for line in first)
        if has_objects and (is_named or first[1:]):
            yield from blocks_of(path, encoding)
            return
    yield from _as_lines(_objects_in(load_document(path, encoding), path))


def _objects_in(document: Any, path: Path) -> list[Any]:
    def is_rows(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)

    if is_rows(document):
        return list(document)
    keys = (
        [k for k, value in document.items() if is_rows(value)] if isinstance(document, dict) else []
    )
    if len(keys) != 1:
        raise NotRowsError(f"{path} is JSON, but not one list of objects.", hint="Use json.load.")
    if others := [key for key in document if key not in keys]:
        progress.warn(f"{path}: the rows are those under {keys[0]!r}. Left out: {some(others)}.")
    return list(document[keys[0]])


def _as_lines(objects: Iterable[Any]) -> Iterator[bytes]:
    lines, size = [], 0
    for value in objects:
        lines.append(line := json.dumps(value) + "\n")
        if (size := size + len(line)) > BLOCK:
            yield "".join(lines).encode()
            lines, size = [], 0
    yield "".join(lines).encode()


class _JsonTable:
    def __init__(self, blocks: Callable[[], Iterator[tuple[Path, bytes]]]) -> None:
        self._blocks = blocks
        self._schema: Any = None

    def batches(self) -> Batches:
        pa, problems, is_void = arrow(), Problems(), False
        line, current, has_long_numbers = 1, None, False
        for path, block in self._blocks():
            line, current = line if path == current else 1, path
            try:
                table = self._parse(block) if block.strip() else None
                if table is not None and table.schema != self._schema:
                    is_void |= self._schema is not None
                    schemas = [self._schema or table.schema, table.schema]
                    self._schema = pa.unify_schemas(schemas, promote_options="permissive")
            except (pa.ArrowException, ValueError) as exc:
                table = None
                _explain(block, path, line, exc, problems)
            if table is not None and not (is_void or problems):
                has_long_numbers |= _has_long_numbers(table, block)
                yield table
            line += block.count(b"\n")
        problems.raise_any()
        if self._schema is None or not len(self._schema):
            raise DataError(f"{current} has no rows.", hint="Check that it is the file you meant.")
        if is_void:
            raise ReadAgain
        if has_long_numbers:
            progress.warn(f"{current} has whole numbers that are too long. They lose digits.")

    def _parse(self, block: bytes) -> Any:
        """With the types so far where they fit, and otherwise with the block's own."""
        pa, pa_json = arrow(), arrow("json")
        _check_depth(block)
        if b"NaN" in block:  # Python writes it, but it is not JSON
            block = re.sub(
                _STRING.pattern + b"|NaN", lambda m: m[0] if m[0][:1] == b'"' else b"null", block
            )

        def read(schema: Any, others: str = "infer") -> Any:
            options = (
                pa_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pa_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
            )
            table = pa_json.read_json(pa.BufferReader(block), *options)
            plain = pa.schema(
                [field.with_type(_with_text_dates(field.type)) for field in table.schema]
            )
            if plain != table.schema:
                return read(plain)
            table.validate(full=True)
            return table

        if self._schema is not None:
            with suppress(pa.ArrowException):
                return read(self._schema, "error")
        if len(set(re.findall(rb'"([^"]*)"\s*:', block))) > _MOST_FIELDS:  # each takes a column
            raise ValueError(f"it has over {_MOST_FIELDS:,} different keys")
        if self._schema is not None:
            with suppress(pa.ArrowException):
                return read(self._schema)
        return read(None)


def _with_text_dates(kind: Any) -> Any:
    """pyarrow takes text that looks like a date for one, and drops its time zone."""
    pa = arrow()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_text_dates(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_with_text_dates(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _check_depth(block: bytes) -> None:
    """pyarrow would overflow its stack on deep values. It also reads an object across lines."""
    for line in filter(None, map(bytes.strip, block.split(b"\n"))):
        if line[0] != ord("{") or line[-1] != ord("}"):
            raise ValueError("a line is not an object")
        if line.count(b"{") + line.count(b"[") > _DEEPEST:
            letters = np.frombuffer(_STRING.sub(b"", line), np.uint8) | 32  # so that [ is {
            steps = (letters == ord("{")).astype(np.int8) - (letters == ord("}"))
            if steps.cumsum().max() > _DEEPEST:
                raise ValueError(f"its values are nested over {_DEEPEST} deep")


def _has_long_numbers(table: Any, block: bytes) -> bool:
    pa, compute = arrow(), arrow("compute")

    def is_large(values: Any) -> bool:
        if pa.types.is_struct(values.type):
            return any(map(is_large, values.flatten()))
        if pa.types.is_list(values.type):
            return is_large(compute.list_flatten(values))
        is_float = pa.types.is_floating(values.type)
        return is_float and (compute.max(compute.abs(values)).as_py() or 0) >= 2**53

    return any(map(is_large, table.columns)) and bool(re.search(rb"[:,[] ?-?\d{16,} ?[],}]", block))


def _explain(block: bytes, path: Path, first: int, error: Exception, problems: Problems) -> None:
    before = len(problems)
    for number, line in enumerate(block.split(b"\n"), first):
        try:
            if line.strip() and not isinstance(json.loads(line), dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as exc:
            problems.add(bad_line(path, number, getattr(exc, "msg", exc)))
    if len(problems) == before:
        row = re.search(r" in row (\d+)", cause := str(error).removeprefix("JSON parse error: "))
        where = f"near row {first + int(row[1]):,}" if row else f"from row {first:,} on"
        message = f"{path}, {where}: {cause[: row.start() if row else 300]}."
        hint = (
            "Each key needs one type in all the rows. Infinity and broken \\u escapes are not read."
        )
        problems.add(DataError(message, hint=hint))
