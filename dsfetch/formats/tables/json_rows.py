"""JSON Lines, and JSON that is a list of objects."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats.problems import Problems
from dsfetch.formats.tables import json_types
from dsfetch.formats.tables.json_types import Converter, Shape
from dsfetch.formats.tables.rows import Batches, ReadAgain, Rows, arrow
from dsfetch.formats.text.encodings import BLOCK, bad_line, blocks_of, lines_of, open_text
from dsfetch.text import some

_LARGEST_DOCUMENT = 256 << 20
_Blocks = Callable[[], Iterator[tuple[Path, bytes]]]


class NotRowsError(DataError):
    """Whole JSON that is no table."""


def rows(encodings: Mapping[Path, str], peers: Sequence[Mapping[Path, str]] = ()) -> Rows:
    """One table from its shards. `peers` are the other splits, which get the same types."""

    def blocks(files: Mapping[Path, str]) -> Iterator[tuple[Path, bytes]]:
        for path, encoding in files.items():
            yield from ((path, block) for block in _blocks(path, encoding))

    others = {min(peer): partial(blocks, peer) for peer in peers if peer}
    return Rows(_Table(min(encodings), partial(blocks, encodings), others).batches)


def from_objects(objects: Callable[[], Iterable[Any]], path: Path) -> Rows:
    return Rows(_Table(path, lambda: ((path, block) for block in _as_lines(objects())), {}).batches)


def load_document(path: Path, encoding: str = "utf-8-sig") -> Any:
    most = _LARGEST_DOCUMENT // BLOCK
    with open_text(path, encoding) as text:
        pieces = list(itertools.islice(iter(lambda: text.read(BLOCK), ""), most + 1))
    if len(pieces) > most:
        message = f"{path} is over 256 MiB, which is the limit for one JSON value."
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
        first = list(itertools.islice(filter(str.strip, lines_of(path, encoding)), 2))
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
    keys = [key for key in document if is_rows(document[key])] if isinstance(document, dict) else []
    if len(keys) != 1:
        raise NotRowsError(f"{path} is JSON, but not one list of objects.", hint="Use json.load.")
    if others := [key for key in document if key not in keys]:
        text = f"{path}: the rows are those under {keys[0]!r}. Left out: {some(others)}."
        notes.add(notes.Code.LEFT_OUT_COLUMNS, text)
    return list(document[keys[0]])


def _as_lines(objects: Iterable[Any]) -> Iterator[bytes]:
    lines, size = [], 0
    for value in objects:
        lines.append(line := json.dumps(value) + "\n")
        if (size := size + len(line)) > BLOCK:
            yield "".join(lines).encode()
            lines, size = [], 0
    yield "".join(lines).encode()


class _Table:
    """A split, with types that fit the whole dataset."""

    def __init__(self, label: Path, blocks: _Blocks, peers: Mapping[Path, _Blocks]) -> None:
        self._label, self._blocks, self._unread = label, blocks, dict(peers)
        self._peers: dict[Path, Shape] = {}
        self._own: Shape = {}
        self._converter = Converter()

    def batches(self) -> Batches:
        while self._unread:
            label, blocks = self._unread.popitem()
            # A peer's damage, and its notes, are for its own `load` to report.
            with suppress(DataError, OSError), notes.collected():
                peer = _Table(label, blocks, {})
                deque(peer._tables(is_wanted=False), maxlen=0)
                self._peers[label] = peer._own
        yield from self._tables(is_wanted=True)
        notes.say(self._converter.notes(self._label))

    def _shape(self) -> Shape:
        """Splits are merged in one order, so that each gets the same order of nested keys."""
        splits = sorted((self._peers | {self._label: self._own}).items())
        merged = reduce(json_types.wider, (shape for _, shape in splits))
        return {key: merged[key] for key in self._own}

    def _tables(self, *, is_wanted: bool) -> Batches:
        problems, is_void, has_yielded = Problems(), False, False
        line, current, shape = 1, None, self._shape()
        for path, block in self._blocks():
            line, current = line if path == current else 1, path
            if (table := _read_quickly(block, shape)) is None:
                objects = list(_objects(block, path, line, problems))
                try:
                    self._own = json_types.wider(self._own, json_types.of_rows(objects, self._own))
                except json_types.TooDeepError as exc:
                    raise DataError(f"{path}: {exc}.", hint="Use json.loads.") from exc
                before, shape = shape, self._shape()
                is_void |= has_yielded and repr(shape) != repr(before)  # order counts too
                if is_wanted and shape and objects and not (is_void or problems):
                    table = _read_quickly(block, shape)
                    table = self._converter.table(objects, shape) if table is None else table
                has_yielded |= bool(objects)
            if table is not None and not (is_void or problems):
                has_yielded = True
                yield table
            line += block.count(b"\n")
        problems.raise_any()
        if not shape:
            raise DataError(f"{current} has no rows.", hint="Check that it is the file you meant.")
        if is_wanted and (self._converter.start_again() or is_void):
            raise ReadAgain


def _read_quickly(block: bytes, shape: Shape) -> Any:
    """With pyarrow, which takes only what fits the types so far. Otherwise None."""
    pa, pa_json = arrow(), arrow("json")
    lines = [line for line in map(bytes.strip, block.split(b"\n")) if line]
    if not (lines and shape and json_types.is_plain(shape, len(lines), len(block))):
        return None
    if not all(line[0] == ord("{") and line[-1] == ord("}") for line in lines):
        return None
    if b"NaN" in block and re.search(rb"[:,[]\s*NaN", block):  # some versions read it as a float
        return None
    schema = pa.schema(json_types.arrow_type(shape))
    with suppress(pa.ArrowException):
        table = pa_json.read_json(
            pa.BufferReader(block),
            pa_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pa_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
        if table.num_rows == len(lines) and not json_types.may_lose_digits(table, shape):
            return table
    return None


def _objects(block: bytes, path: Path, first: int, problems: Problems) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_with_each_key_once,
        parse_constant=lambda word: None if word == "NaN" else float(word),  # as pandas means it
    )
    for number, line in enumerate(block.decode().split("\n"), first):
        try:
            if line.strip():
                if not isinstance(value := decoder.decode(line), dict):
                    raise ValueError("it is not an object")
                if "\\ud" in line or "\\uD" in line:
                    json.dumps(value, ensure_ascii=False).encode()
                yield value
        except UnicodeError:
            problems.add(bad_line(path, number, "it has half of a pair of \\u escapes"))
        except (ValueError, RecursionError) as exc:
            problems.add(bad_line(path, number, getattr(exc, "msg", exc)))


def _with_each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return found
