"""Whether a table's first row has the names of its columns."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from dsfetch import progress
from dsfetch.text import some

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")
UNUSUAL_MISSING = ("?", "-", "--", ".")
NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_AMOUNT = re.compile(r"[-+]?[$€£¥]?[0-9.,/:-]*[0-9][0-9.,]*([eE][-+]?[0-9]+)? ?%?")
_NO_NAMES = frozenset(
    word.lower() for word in (*MISSING, *UNUSUAL_MISSING, "inf", "-inf", "unknown")
)
_USUAL_NAME = re.compile(
    r"(?i)(\w+[ _])?(id|name|date|time|year|text|label|class|category|type|title|file|path|url|code"
    r"|value|country|state|city|question|answer|sentence\d?|description|target|source|word|image)s?"
    r"|filename|名称|姓名|文本|标签|类别|日期"
)


class _Sign(Enum):
    """What a cell of the first row shows."""

    LIKE_BELOW = auto()
    ABOVE_NUMBERS = auto()
    ABOVE_MOSTLY_NUMBERS = auto()
    IN_THE_CORNER = auto()  # a word above numbers, in the first column
    USUAL_NAME = auto()


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(NUMBER.fullmatch(cell.strip()))


def evidence_of_header(rows: Sequence[list[str]]) -> bool | None:
    """True for a row that is unlike those below it, False for one like them, or None."""
    top, below = [cell.strip() for cell in rows[0][:2000]], rows[1:50]
    numbers = [cell for cell in top if is_number(cell)]
    is_counted = numbers in ([str(n + start) for n in range(len(numbers))] for start in (0, 1))
    if is_counted and (len(numbers) > 8 or (top[0] == "" and len(numbers) == len(top) - 1 > 1)):
        return True  # pandas' default names
    signs = Counter[_Sign]()
    for at, cell in enumerate(top):
        column = [row[at].strip() for row in below if at < len(row) and row != rows[0]]
        column = [value for value in column if value.lower() not in _NO_NAMES]
        signs.update(_signs(cell, column, is_first=at == 0))
    like_below, above_numbers = signs[_Sign.LIKE_BELOW], signs[_Sign.ABOVE_NUMBERS]
    if above_numbers + signs[_Sign.ABOVE_MOSTLY_NUMBERS] > like_below:
        return True
    if above_numbers:  # numbers may name columns too, as in `age,1,2,3`
        is_named = signs[_Sign.USUAL_NAME] or signs[_Sign.IN_THE_CORNER]
        return bool(is_named and like_below <= len(numbers) and _is_a_scale(numbers)) or None
    if like_below:
        return None if signs[_Sign.IN_THE_CORNER] else False
    return bool(signs[_Sign.USUAL_NAME]) or None


def _signs(cell: str, column: list[str], is_first: bool) -> Iterator[_Sign]:
    amounts, is_missing = sum(map(_is_amount, column)), cell.lower() in _NO_NAMES
    is_numeric = 2 * amounts > len(column)
    is_year = re.fullmatch(r"(19|20)\d\d", cell) and not any(map(_is_like_year, column))
    is_gap = is_numeric and is_missing and cell and not is_first
    if (is_number(cell) and not is_year) or cell in column or is_gap:
        yield _Sign.LIKE_BELOW
    elif is_numeric and not (_is_amount(cell) or is_missing):
        is_word = not re.search(r"\d", cell) or len(cell.split()) > 3  # not a code, as A/5 21171
        if is_word or amounts == len(column):
            yield _Sign.ABOVE_NUMBERS if amounts == len(column) else _Sign.ABOVE_MOSTLY_NUMBERS
        if is_word and is_first:
            yield _Sign.IN_THE_CORNER
    if _USUAL_NAME.fullmatch(cell) and cell not in column:
        yield _Sign.USUAL_NAME


def _is_a_scale(numbers: list[str]) -> bool:
    """Two or more that rise, or three or more that fall."""
    try:
        steps = [b - a for a, b in itertools.pairwise(map(float, numbers))]
    except ValueError:
        return False
    return min(steps, default=0) > 0 or (len(steps) > 1 and max(steps) < 0)


def _is_amount(cell: str) -> bool:
    return len(cell) < 100 and bool(_AMOUNT.fullmatch(cell))


def _is_like_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal()


def is_like_names(row: list[str]) -> bool:
    is_short = all(len(cell) <= 60 and len(cell.split()) <= 6 for cell in row)
    return is_short or (len(row) > 3 and any(map(_USUAL_NAME.fullmatch, row)))


def column_names(names: Sequence[str], label: object) -> list[str]:
    """A name for each column, none of them twice."""
    found, renamed = dict[str, None](), []
    for place, given in enumerate(names, 1):
        name = given or f"column{place}"
        while name in found:
            renamed.append(name := f"{name}_{place}")
        found[name] = None
    if renamed:
        progress.warn(f"{label} repeats names of columns. The later ones are: {some(renamed)}.")
    return list(found)
