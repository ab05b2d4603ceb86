"""Giving a column of text the narrowest type in which no two of its cells become one value."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np

from dsfetch.formats.tables.header import MISSING, UNUSUAL_MISSING
from dsfetch.formats.tables.rows import arrow

_PLAIN = r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = r"^[-+(\x{2212}]?\s*\p{Sc}?\s*-?[\d.,'\x{a0}\x{202f} ]*\d[.,]?\s*[%\p{Sc})-]?$"
_NUMBER_LIKE += r"|^#[A-Z/0]+[!?]$"  # a spreadsheet's #DIV/0! stands where a number would
_LONG_ID = r"^[-+]?\d{16,}$|^\d{4,}[eE]\d+$"  # as a float, it would lose digits
_THOUSANDS = r"^[-+]?([1-9]\d{0,2}[.,]\d{3}|\d+)$"
_WHOLE, _FRACTION = re.compile(r"-?\d+"), re.compile(r"-?\d+\.\d+")
_WORDS_FOR_VALUES = ("true", "false", "inf", "infinity")
_SAFE_DIGITS = 15  # numbers of so many digits are all different floats
_FEW_ROWS = 10_000
_ANY_PLACES = 1 << 30


class Seen(IntFlag):
    WHOLE = auto()
    POINT = auto()
    COMMA = auto()  # as the decimal mark
    NO_MARK = auto()  # floats such as 1e3, which go with either mark
    TRUTH = auto()
    TEXT = auto()
    LONG = auto()  # a whole number that a float cannot hold
    UNTIDY = auto()  # padding, or words for a missing value
    SURE = auto()  # a mark that cannot be one between thousands
    ODD = auto()  # a spelling such as +1, .5 or 1E3, whose value may also have another
    EXPONENT = auto()  # as Python writes it, for a tiny or a huge number
    TINY = auto()  # a number that Python would write with an exponent


_READINGS = (Seen.WHOLE, Seen.POINT, Seen.COMMA, Seen.TRUTH)  # in the order they are tried
_TYPES = dict(zip(_READINGS, ("int64", "double", "double", "bool"), strict=True))
_FLOATS = Seen.POINT | Seen.COMMA | Seen.NO_MARK
_CONFLICTS = (
    (Seen.TRUTH, Seen.WHOLE | _FLOATS),
    (Seen.LONG, _FLOATS),
    (Seen.POINT, Seen.COMMA),
)


class ColumnState(NamedTuple):
    """What a column's cells have shown. Blocks and splits may be merged in any order."""

    seen: Seen = Seen(0)
    # Of 8.2 and 8.20, one has more places than the other, and ends in a zero. 8 has -1 places.
    fewest_places: int = _ANY_PLACES
    most_padded_places: int = -1
    words: frozenset[str] = frozenset()  # for true, for false and, if unusual, for a missing value
    why_text: str = ""  # if it looks like numbers

    def merged(self, other: ColumnState) -> ColumnState:
        if self == other:
            return self
        return ColumnState(
            self.seen | other.seen,
            min(self.fewest_places, other.fewest_places),
            max(self.most_padded_places, other.most_padded_places),
            self.words | other.words,
            self.why_text or other.why_text,
        )

    @property
    def reading(self) -> Seen:
        return _reading(self.seen)

    @property
    def type(self) -> str:
        return _TYPES.get(self.reading, "string")

    @property
    def may_clash(self) -> bool:
        """False if the spellings alone show that no value is written in two ways."""
        if self.reading == Seen.TEXT:
            return False
        if self.reading == Seen.TRUTH:
            return len({word.lower() for word in self.words}) < len(self.words)
        is_uneven = self.most_padded_places > self.fewest_places
        return is_uneven or Seen.ODD in self.seen or Seen.EXPONENT | Seen.TINY in self.seen


@functools.cache
def _reading(seen: Seen) -> Seen:
    if Seen.TEXT in seen or any(seen & one and seen & other for one, other in _CONFLICTS):
        return Seen.TEXT
    plain = Seen.POINT if Seen.NO_MARK in seen else Seen.WHOLE
    return next((reading for reading in _READINGS[1:] if reading in seen), plain)


def as_text(why: str = "") -> ColumnState:
    return ColumnState(Seen.TEXT, why_text=why)


def typed(columns: Sequence[Any], states: Sequence[ColumnState]) -> list[tuple[Any, ColumnState]]:
    """Each column's values, and its state after them. Empty cells are already null."""
    found: dict[int, tuple[Any, ColumnState]] = {}
    groups, count = defaultdict(list), len(columns[0])
    # Each call has a cost, so short columns that start alike are first tried as one.
    for at, column in enumerate(columns if 0 < count < _FEW_ROWS else ()):
        if shown := _shown_by(column[0].as_py() or ""):
            groups[states[at], shown].append(at)
    for (state, shown), places in groups.items():
        joined = arrow().concat_arrays([columns[at] for at in places])
        if shown == Seen.TEXT and (state.seen or _any_match(joined, _NUMBER_LIKE)):
            continue  # a note may have to name one of them
        values, after = _typed(joined, state)
        if after.seen == state.seen | shown:
            found |= {at: (values.slice(n * count, count), after) for n, at in enumerate(places)}
    return [found.get(at) or _typed(column, states[at]) for at, column in enumerate(columns)]


def _shown_by(cell: str) -> Seen | None:
    """What one cell alone shows, if that is plain to see."""
    if _WHOLE.fullmatch(cell):
        return Seen.WHOLE
    if _FRACTION.fullmatch(cell):
        return Seen.POINT if re.match(_THOUSANDS, cell) else Seen.POINT | Seen.SURE
    is_value = cell.strip() in MISSING or cell.strip().lower() in _WORDS_FOR_VALUES
    return Seen.TEXT if cell[:1].isalpha() and not is_value else None


def _typed(texts: Any, state: ColumnState) -> tuple[Any, ColumnState]:
    if (reading := state.reading) == Seen.TEXT:
        return texts, state
    cells = texts
    values = None if Seen.UNTIDY in state.seen else _read_as(cells, reading)
    if values is None:
        cells, markers = _tidied(texts)
        if not cells.equals(texts):
            state = state.merged(ColumnState(Seen.UNTIDY, words=markers))
        for reading in _READINGS[_READINGS.index(state.reading) :]:
            if (values := _read_as(cells, reading)) is not None:
                break
        else:
            return texts, as_text(_odd_value(cells, bool(state.seen & (Seen.WHOLE | _FLOATS))))
    if values.null_count < len(values):
        state = state.merged(_spellings(cells.drop_null(), values.drop_null(), reading, state))
    return (texts if state.reading == Seen.TEXT else values), state


def _read_as(texts: Any, reading: Seen) -> Any | None:
    pa, compute = arrow(), arrow("compute")
    if reading == Seen.TRUTH:
        lower = compute.ascii_lower(texts)
        return compute.cast(lower, pa.bool_()) if _all_match(lower, "^(true|false)$") else None
    if reading == Seen.COMMA:
        if not _all_match(texts, r"^[^.]*$"):
            return None
        texts = compute.replace_substring(texts, ",", ".")
    try:
        texts.slice(0, 64).cast(_TYPES[reading])  # a cast that fails is slow, so first try a few
        values = texts.cast(_TYPES[reading])
    except pa.ArrowInvalid:
        return None
    has_nan = reading != Seen.WHOLE and compute.is_nan(values).true_count
    return None if has_nan else values


class _Letters(NamedTuple):
    """The bytes of some cells, end to end. NumPy searches them much faster than a pattern does."""

    codes: Any
    starts: Any  # after any minus sign
    ends: Any

    @classmethod
    def of(cls, cells: Any) -> _Letters:
        offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)
        codes = np.frombuffer(cells.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
        offsets = np.subtract(offsets, offsets[0], dtype=np.intp)
        starts = offsets[:-1]
        if codes.min() <= ord("-"):
            starts = starts + (codes.take(starts) == ord("-"))
        return cls(codes, starts, offsets[1:])


def _spellings(cells: Any, values: Any, reading: Seen, before: ColumnState) -> ColumnState:
    """What the cells of one block show. None of them is null."""
    if reading == Seen.TRUTH:
        return ColumnState(reading, words=frozenset(cells.unique().to_pylist()))
    codes, starts, ends = letters = _Letters.of(cells)
    first, numbers = codes.take(starts), _as_numpy(values)
    zeros = np.flatnonzero(first == ord("0"))
    seconds = starts.take(zeros) + 1
    after_zero = codes.take(seconds[seconds < ends.take(zeros)])
    if ((after_zero >= ord("0")) & (after_zero | 32 != ord("e"))).any():  # 007, or 0x1F
        return as_text()
    is_odd = first.min() < ord("0")
    if is_odd and _any_match(cells, r"^\+\d{8,}$"):  # a telephone number
        return as_text()
    is_large = max(-float(numbers.min()), float(numbers.max())) >= 2**53
    if reading == Seen.WHOLE:
        # Before a cell with no sign is another's last digit.
        has_minus_zero = bool((codes[starts.take(zeros) - 1] == ord("-")).any())
        return ColumnState(reading | Seen.LONG * is_large | Seen.ODD * has_minus_zero, -1)
    if is_large and _any_match(cells, _LONG_ID):
        return as_text(_odd_value(cells, True))
    known = before.seen & (Seen.SURE | Seen.ODD) | Seen.ODD * bool(is_odd)
    return _float_spellings(cells, values, letters, reading, known)


def _float_spellings(
    cells: Any, values: Any, letters: _Letters, reading: Seen, seen: Seen
) -> ColumnState:
    """`seen` is what is known already, and need not be looked for."""
    codes, starts, ends = letters
    mark = "," if reading == Seen.COMMA else "."
    count = int(np.count_nonzero(codes == ord(mark)))
    seen |= reading if count else Seen.NO_MARK
    if Seen.SURE not in seen and not _all_match(cells, _THOUSANDS):
        seen |= Seen.SURE
    places = _places(cells, letters, mark, count)
    sizes, last, magnitudes = ends - starts, codes.take(ends - 1), np.abs(_as_numpy(values))
    if codes.max() > ord("9"):
        is_plain = np.ones(len(cells), bool)
        is_plain[np.searchsorted(ends, np.flatnonzero(codes > ord("9")), "right")] = False
        others = _where(cells, ~is_plain).unique().to_pylist()
        is_odd = any(cell != repr(float(cell.replace(",", "."))) for cell in others)
        seen |= Seen.EXPONENT | Seen.ODD * is_odd
        cells, values = _where(cells, is_plain), _where(values, is_plain)
        places, sizes, last, magnitudes = (a[is_plain] for a in (places, sizes, last, magnitudes))
    if magnitudes[magnitudes < 1e-4].any():
        seen |= Seen.TINY
    if Seen.ODD not in seen and sizes.max(initial=0) > _SAFE_DIGITS:
        is_long = sizes > _SAFE_DIGITS + (places >= 0)
        if not _where(values, is_long).cast("string").equals(_where(cells, is_long)):
            seen |= Seen.ODD
    padded = places.compress(last <= ord("0"))
    return ColumnState(seen, int(places.min(initial=_ANY_PLACES)), int(padded.max(initial=-1)))


def _places(cells: Any, letters: _Letters, mark: str, count: int) -> Any:
    """How many letters follow each cell's mark; -1 for none. The cells have `count` marks."""
    codes, starts, ends = letters
    if count < len(cells):
        compute = arrow("compute")
        at = _as_numpy(compute.find_substring(cells, mark))
        return np.where(at < 0, -1, _as_numpy(compute.binary_length(cells)) - at - 1)
    usual = len(cells[0].as_py().partition(mark)[2])  # many programs give each number as many
    marks = ends - (usual + 1)
    if not ((marks >= starts).all() and (codes.take(marks) == ord(mark)).all()):
        marks = np.flatnonzero(codes == ord(mark))
    return ends - marks - 1


def clashes(
    blocks: Callable[[], Iterable[dict[str, Any]]], states: dict[str, ColumnState]
) -> dict[str, ColumnState]:
    """New states for those columns in which two different cells would become one value."""

    def different_cells() -> Iterable[tuple[str, Any, Any]]:
        for block in blocks():
            for name in block.keys() & states.keys():
                cells = _tidied(block[name].unique())[0].drop_null()
                # 8 and 8.0 are one number: pandas writes either, by what else its column has.
                cells = arrow("compute").replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
                cells = cells.unique()
                yield name, cells, _bits(cells, states[name].reading)

    # The cells would take too much memory, so first find the values that come again.
    parts = defaultdict(list)
    for name, _, bits in different_cells():
        parts[name].append(bits)
    again = {name: _repeated(np.concatenate(parts.pop(name))) for name in list(parts)}
    found, suspects = {}, defaultdict(list)
    for name, cells, bits in different_cells() if any(map(len, again.values())) else ():
        suspects[name].append(_where(cells, np.isin(bits, again[name])))
    for name, pieces in suspects.items():
        cells = arrow().chunked_array(pieces).unique()
        if len(twice := _repeated(bits := _bits(cells, states[name].reading))):
            one, other = sorted(_where(cells, bits == twice[0]).to_pylist())[:2]
            found[name] = as_text(f"{one[:40]!r} and {other[:40]!r} would become one value")
    return found


def _bits(cells: Any, reading: Seen) -> Any:
    values: Any = _read_as(cells, reading)
    return _as_numpy(values.cast("int64") if reading == Seen.TRUTH else values).view(np.int64)


def _repeated(numbers: Any) -> Any:
    numbers = np.sort(numbers)
    return numbers[1:][numbers[1:] == numbers[:-1]]


def unclear_columns(states: dict[str, ColumnState], has_semicolons: bool) -> dict[str, ColumnState]:
    """New states for those columns of a whole dataset that are not surely numbers."""
    marks = {
        (state.reading, Seen.SURE in state.seen)
        for state in {*states.values()}
        if state.reading in state.seen
    }
    is_european = (Seen.COMMA, True) in marks or (
        has_semicolons and (Seen.POINT, True) not in marks
    )
    verdicts = {}
    for state in {*states.values()}:
        reading = state.reading
        is_sure = Seen.SURE in state.seen or reading not in state.seen
        if state.seen == Seen.UNTIDY:  # with no number beside it, NA is a word
            verdicts[state] = as_text()
        elif not is_sure and (reading == Seen.COMMA or (reading == Seen.POINT and is_european)):
            mark = "commas" if reading == Seen.COMMA else "points"
            verdicts[state] = as_text(f"its {mark} may mark decimals or thousands")
        elif reading == Seen.COMMA and state.most_padded_places > state.fewest_places:
            verdicts[state] = as_text("its commas may mark decimals or separate a list's items")
    return {name: verdicts[state] for name, state in states.items() if state in verdicts}


def _tidied(texts: Any) -> tuple[Any, frozenset[str]]:
    pa, compute = arrow(), arrow("compute")
    trimmed = compute.utf8_trim_whitespace(texts)
    is_missing = compute.is_in(trimmed, _strings(MISSING + UNUSUAL_MISSING))
    found = frozenset(compute.filter(trimmed, is_missing).unique().to_pylist())
    if found:
        trimmed = compute.if_else(is_missing, pa.nulls(len(texts), pa.string()), trimmed)
    return trimmed, found.intersection(UNUSUAL_MISSING)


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
    return repr(others[0].as_py()[:30]) if len(others) else ""


# pyarrow's own conversions import pandas, which takes longer than most tables do.


def _strings(words: tuple[str, ...]) -> Any:
    pa, offsets = arrow(), np.cumsum([0, *map(len, words)], dtype=np.int32)
    data = pa.py_buffer("".join(words).encode())
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(offsets), data)


def _as_numpy(values: Any) -> Any:
    kind = np.dtype(str(values.type))
    return np.frombuffer(values.buffers()[1], kind, len(values), kind.itemsize * values.offset)


def _where(values: Any, mask: Any) -> Any:
    pa = arrow()
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return values.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))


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
