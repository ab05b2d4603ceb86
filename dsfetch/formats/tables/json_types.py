"""One type for all the JSON values under a key, in which no two of them become one."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from dsfetch.formats.tables.rows import arrow
from dsfetch.notes import Code, Note
from dsfetch.text import some

Shape = Any  # a key of _TYPES; a list of one shape; or a dict of them
_TYPES = {
    "null": "null",
    "bool": "bool",
    "int": "int64",
    "long": "int64",  # with more digits than a float has
    "float": "double",
    "str": "string",
    "mixed": "string",
}
_WIDER = {frozenset(("int", "long")): "long", frozenset(("int", "float")): "float"}
_OTHER_KEYS = "other_keys"
_REST = "\udc80"  # in a shape, the keys that have no column. No real key is this one
_DEEPEST = 50
# A key takes a cell in every row, also in those that lack it.
_FREE_CELLS, _CELLS_A_VALUE = 2_000_000, 50
_LIKE_JSON = re.compile(r"[-\d[{]|(true|false|Infinity)$")


class TooDeepError(Exception):
    """Arrow cannot store it."""


def of_rows(rows: list[dict[str, Any]], known: Shape) -> Shape:
    """If there are very many keys that few rows have, those share one column."""
    by_key = _by_key(rows)
    if _REST in known or _is_sparse(by_key, len(rows), known):
        kept = {
            k: v for k, v in by_key.items() if k in known or len(v) * _CELLS_A_VALUE >= len(rows)
        }
        by_key = kept | ({_REST: []} if len(kept) < len(by_key) else {})
    return {key: _shape_of(values, known.get(key), 1) for key, values in by_key.items()}


def _shape_of(values: list[Any], known: Shape, depth: int) -> Shape:
    if depth > _DEEPEST:
        raise TooDeepError(f"its values are nested over {_DEEPEST} deep, which is the limit")
    kinds = set(map(type, values)) - {type(None)}
    if known == "mixed" or (len(kinds) > 1 and kinds != {int, float}):
        return "mixed"
    if kinds == {list}:
        items = list(chain.from_iterable(filter(None, values)))
        return [_shape_of(items, known[0] if isinstance(known, list) else None, depth + 1)]
    if kinds == {dict}:
        by_key, known = _by_key(values), known if isinstance(known, dict) else {}
        if _is_sparse(by_key, len(values), known):
            return "mixed"
        return {key: _shape_of(inner, known.get(key), depth + 1) for key, inner in by_key.items()}
    if int not in kinds:
        return kinds.pop().__name__ if kinds else "null"
    wholes = [value for value in values if type(value) is int]
    largest = max(max(wholes), -1 - min(wholes))
    whole = "int" if largest < 2**53 else "long" if largest < 2**63 else "mixed"
    return wider(whole, "float" if float in kinds else "null")


def _by_key(objects: list[Any]) -> dict[str, list[Any]]:
    by_key = defaultdict(list)
    for one in filter(None, objects):
        for key, value in one.items():
            by_key[key].append(value)
    return by_key


def _is_sparse(by_key: dict[str, list[Any]], count: int, known: Shape) -> bool:
    cells = count * len(by_key.keys() | known.keys())
    return cells > max(_FREE_CELLS, _CELLS_A_VALUE * sum(map(len, by_key.values())))


def wider(one: Shape, other: Shape) -> Shape:
    if "null" in (one, other) or one == other:
        return other if one == "null" else one
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: wider(one.get(key, "null"), other.get(key, "null")) for key in one | other}
    if isinstance(one, list) and isinstance(other, list):
        return [wider(one[0], other[0])]
    return _WIDER.get(frozenset(map(str, (one, other))), "mixed")


def arrow_type(shape: Shape) -> Any:
    pa = arrow()
    if isinstance(shape, dict):
        return pa.struct([(key, arrow_type(inner)) for key, inner in shape.items()])
    if isinstance(shape, list):
        return pa.list_(arrow_type(shape[0]))
    return pa.type_for_alias(_TYPES[shape])


def _leaves(shape: Shape) -> Iterator[str]:
    if isinstance(shape, str):
        yield shape
    else:
        for inner in shape.values() if isinstance(shape, dict) else shape:
            yield from _leaves(inner)


def is_plain(shape: Shape, count: int, size: int) -> bool:
    """Whether `count` rows of `size` bytes in all need no conversion, and cannot be sparse."""
    leaves = list(_leaves(shape))
    is_small = count * len(leaves) <= max(_FREE_CELLS, size)
    return is_small and "mixed" not in leaves and _REST not in shape


def may_lose_digits(values: Any, shape: Shape) -> bool:
    compute = arrow("compute")
    if isinstance(shape, dict):
        parts = values.columns if hasattr(values, "columns") else values.flatten()
        return any(map(may_lose_digits, parts, shape.values()))
    if isinstance(shape, list):
        return may_lose_digits(compute.list_flatten(values), shape[0])
    ends = compute.min_max(values).as_py().values() if shape in ("int", "float") else ()
    return any(abs(end or 0) >= 2**53 for end in ends)


class Converter:
    """Where types differ, a string stays as it is and any other value becomes its JSON text."""

    def __init__(self) -> None:
        self._is_string: dict[str, dict[int, bool]] = defaultdict(dict)  # by key, and text's hash
        self._quoted: set[str] = set()  # keys with both 1 and "1", whose strings keep their quotes
        self._clashing: set[str] = set()
        self._rest = ""

    def table(self, rows: list[dict[str, Any]], shape: Shape) -> Any:
        pa, columns = arrow(), {}
        for key, inner in shape.items():
            if key != _REST:
                values = [row.get(key) for row in rows]
                if "mixed" in _leaves(inner):
                    values = [self._fitted(value, inner, key) for value in values]
                columns[key] = pa.array(values, arrow_type(inner))
        if _REST in shape:
            self._rest = _OTHER_KEYS
            while self._rest in shape:
                self._rest += "_"
            rests = ({key: row[key] for key in row if key not in shape} for row in rows)
            columns[self._rest] = pa.array([_dumps(r) if r else None for r in rests], pa.string())
        return pa.table(columns)

    def _fitted(self, value: Any, shape: Shape, key: str) -> Any:
        if value is None:
            return None
        if isinstance(shape, dict):
            return {k: self._fitted(inner, shape[k], f"{key}.{k}") for k, inner in value.items()}
        if isinstance(shape, list):
            return [self._fitted(item, shape[0], key) for item in value]
        if shape != "mixed":
            return value
        seen, is_string = self._is_string[key], isinstance(value, str)
        text = value if is_string and key not in self._quoted else _dumps(value)
        if _LIKE_JSON.match(text) and seen.setdefault(hash(text), is_string) != is_string:
            self._clashing.add(key)
        return text

    def start_again(self) -> bool:
        """Whether two values have become one text. They do not, the next time."""
        if is_needed := not self._clashing <= self._quoted:
            self._quoted |= self._clashing
            self._is_string.clear()
        return is_needed

    def notes(self, label: Path) -> Iterator[Note]:
        if keys := list(self._is_string):
            text = "these keys are kept as text, since no other type holds all their values"
            yield Note(Code.KEPT_AS_TEXT, f"{label}: {text}: {some(keys)}.")
        if keys := sorted(self._quoted):
            text = 'strings keep their quotes, to tell "1" from 1, under'
            yield Note(Code.KEPT_AS_TEXT, f"{label}: {text}: {some(keys)}.")
        if self._rest:
            text = f"{label} has many keys that few rows have. They are in {self._rest!r}, as JSON."
            yield Note(Code.KEPT_AS_TEXT, text)


_dumps = json.JSONEncoder(ensure_ascii=False).encode
