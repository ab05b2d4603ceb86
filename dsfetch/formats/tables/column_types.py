"""Giving a column of text the narrowest type that changes none of its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from dsfetch.formats.tables.header import MISSING, UNUSUAL_MISSING
from dsfetch.formats.tables.rows import arrow

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = r"^[-+(\x{2212}]?\s*\p{Sc}?\s*-?[\d.,'\x{a0}\x{202f} ]*\d[.,]?\s*[%\p{Sc})-]?$"
_NUMBER_LIKE += r"|^#[A-Z/0]+[!?]$"  # a spreadsheet's #DIV/0! stands where a number would
_LONG_ID = r"^[-+]?\d{16,}$|^\d{4,}[eE]\d+$"  # as a float, it would lose digits
_THOUSANDS = r"^[-+]?([1-9]\d{0,2}%s\d{3}|\d+)$"


class Reading(IntEnum):
    """In the order in which they are tried."""

    WHOLE = 0
    DECIMAL = 1
    DECIMAL_COMMA = 2
    TRUTH = 3
    TEXT = 4


class ColumnState(NamedTuple):
    """What a column's values so far have shown."""

    reading: Reading = Reading.WHOLE
    is_untidy: bool = False  # it has padding, or words for a missing value
    has_numbers: bool = False
    is_sure: bool = False  # some value's mark cannot be one between thousands
    odd_value: str = ""  # it keeps a column of numbers from being one
    odd_marker: str = ""  # an unusual word that was read as a missing value

    def merged(self, other: ColumnState) -> ColumnState:
        is_sure = {self.reading: self.is_sure}.get(
            reading := max(self.reading, other.reading), False
        )
        return ColumnState(
            reading,
            self.is_untidy or other.is_untidy,
            self.has_numbers or other.has_numbers,
            is_sure or (other.reading == reading and other.is_sure),
            self.odd_value or other.odd_value,
            self.odd_marker or other.odd_marker,
        )


def typed(texts: Any, state: ColumnState) -> tuple[Any, ColumnState]:
    """The values, and the state after them. Empty cells are already null."""
    if state.reading == Reading.TEXT:
        return texts, state
    values = None if state.is_untidy else _read_as(texts, state.reading)
    if values is None:
        tidy, marker = _tidied(texts)
        state = state._replace(is_untidy=not tidy.equals(texts), odd_marker=marker)
        for reading in list(Reading)[state.reading : Reading.TEXT]:
            if (values := _read_as(tidy, reading)) is not None:
                state, texts = state._replace(reading=reading, is_sure=False), tidy
                break
        else:
            odd_value = _odd_value(tidy, state.has_numbers)
            return texts, ColumnState(Reading.TEXT, odd_value=odd_value)
    if not state.is_sure and state.reading in (Reading.DECIMAL, Reading.DECIMAL_COMMA):
        mark = "," if state.reading == Reading.DECIMAL_COMMA else r"\."
        state = state._replace(is_sure=not _all_match(texts, _THOUSANDS % mark))
    has_numbers = state.reading != Reading.TRUTH and values.null_count < len(values)
    return values, state._replace(has_numbers=state.has_numbers or has_numbers)


def doubts_about(
    names: Sequence[str], states: Sequence[ColumnState], is_european: bool
) -> dict[str, list[str]]:
    """Each way of reading that needs a word, and the columns that were read so."""
    is_european |= any(state.reading == Reading.DECIMAL_COMMA for state in states)
    found = defaultdict(list)
    for name, state in zip(names, states, strict=True):
        if state.odd_value:
            example = f"{name} ({state.odd_value[:30]!r})"
            found["kept as text, since a value is no plain number"].append(example)
        elif state.reading == Reading.DECIMAL_COMMA:
            found["read with a comma as the decimal mark"].append(name)
        elif state.reading == Reading.DECIMAL and is_european and not state.is_sure:
            found["read with a point as the decimal mark, though it may mark thousands"].append(
                name
            )
        if state.odd_marker and state.reading != Reading.TEXT:
            found[f"read with {state.odd_marker!r} as a missing value"].append(name)
    return found


def _read_as(texts: Any, reading: Reading) -> Any | None:
    pa, compute = arrow(), arrow("compute")
    if reading == Reading.TRUTH:
        lower = compute.ascii_lower(texts)
        return compute.cast(lower, pa.bool_()) if _all_match(lower, "^(true|false)$") else None
    if _has_ids(texts):
        return None
    if reading == Reading.DECIMAL_COMMA:
        if not _all_match(texts, r"^[^.]*$"):
            return None
        texts = compute.replace_substring(texts, ",", ".")
    kind = pa.int64() if reading == Reading.WHOLE else pa.float64()
    try:
        compute.cast(texts.slice(0, 64), kind)  # a cast that fails is slow, so first try a few
        values = compute.cast(texts, kind)
    except pa.ArrowInvalid:
        return None
    if reading != Reading.WHOLE and (compute.max(compute.abs(values)).as_py() or 0) >= 2**53:
        return None if _any_match(texts, _LONG_ID) else values
    return values


def _has_ids(texts: Any) -> bool:
    """Leading zeros, a telephone number, or 0x1F. Arrow would take each for a number."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return False
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    letters = np.frombuffer(data, np.uint8)
    starts = starts[:-1][np.diff(starts) > 1]
    first = letters[starts]
    if (first == ord("+")).any() and _any_match(texts, r"^\+\d{8,}$"):
        return True
    second = letters[starts[first == ord("0")] + 1]
    return bool(((second != ord(".")) & (second != ord(",")) & (second | 32 != ord("e"))).any())


def _tidied(texts: Any) -> tuple[Any, str]:
    pa, compute = arrow(), arrow("compute")
    trimmed = compute.utf8_trim_whitespace(texts)
    is_missing = compute.is_in(trimmed, _strings(MISSING + UNUSUAL_MISSING))
    if not compute.any(is_missing).as_py():
        return trimmed, ""
    found = compute.unique(compute.filter(trimmed, is_missing)).to_pylist()
    marker = next((word for word in found if word in UNUSUAL_MISSING), "")
    return compute.if_else(is_missing, pa.nulls(len(texts), pa.string()), trimmed), marker


def _strings(words: tuple[str, ...]) -> Any:
    """`pyarrow.array` would import pandas, which takes longer than most tables do."""
    pa, offsets = arrow(), np.cumsum([0, *map(len, words)], dtype=np.int32)
    data = pa.py_buffer("".join(words).encode())
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(offsets), data)


def _odd_value(texts: Any, has_numbers: bool) -> str:
    """In a column that is nearly all numbers, the first value that is not one."""
    compute, texts = arrow("compute"), texts.drop_null()
    sample = texts.slice(0, 1000)
    alike = compute.sum(compute.match_substring_regex(sample, _NUMBER_LIKE)).as_py() or 0
    if not has_numbers and (
        len(sample) - alike > max(1, len(sample) // 10) or 2 * alike < len(sample)
    ):
        return ""
    others = compute.filter(texts, compute.invert(compute.match_substring_regex(texts, _PLAIN)))
    return str(others[0].as_py()) if len(others) else ""


def _all_match(texts: Any, pattern: str) -> bool:
    compute = arrow("compute")
    parts = (texts.slice(0, 64), texts)
    return all(
        compute.all(compute.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in parts
    )


def _any_match(texts: Any, pattern: str) -> bool:
    compute = arrow("compute")
    return bool(compute.any(compute.match_substring_regex(texts, pattern)).as_py())
