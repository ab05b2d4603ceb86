"""Whether a table's first row has the names of its columns."""

from __future__ import annotations

import re
from collections.abc import Sequence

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


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(NUMBER.fullmatch(cell.strip()))


def evidence_of_header(rows: Sequence[list[str]]) -> bool | None:
    """True for a row that is unlike those below it, False for one like them, or None."""
    top, below = [cell.strip() for cell in rows[0][:2000]], rows[1:50]
    numbers = [cell for cell in top if is_number(cell)]
    is_counted = numbers in ([str(n + start) for n in range(len(numbers))] for start in (0, 1))
    if is_counted and (len(numbers) > 8 or (top[0] == "" and len(numbers) == len(top) - 1 > 1)):
        return True  # pandas' default names
    like_below = above_numbers = 0
    is_named = is_above_mixed = False
    for at, cell in enumerate(top):
        column = [row[at].strip() for row in below if at < len(row) and row != rows[0]]
        column = [value for value in column if value.lower() not in _NO_NAMES]
        amounts = sum(map(_is_amount, column))
        is_numeric = 2 * amounts > len(column)
        if is_numeric and not _is_amount(cell) and cell.lower() not in _NO_NAMES:
            above_numbers += amounts == len(column)
            # A ticket `A/5 21171` stands above numbers too, but so do others like it.
            is_above_mixed |= not re.search(r"\d", cell) and cell not in column
        is_year = re.fullmatch(r"(19|20)\d\d", cell) and not any(map(_is_like_year, column))
        is_missing = is_numeric and cell.lower() in _NO_NAMES and at > 0 and bool(cell)
        like_below += bool((is_number(cell) and not is_year) or cell in column or is_missing)
        is_named |= bool(_USUAL_NAME.fullmatch(cell)) and cell not in column
    if above_numbers:
        return is_named or above_numbers >= like_below or None
    return False if like_below else is_above_mixed or is_named or None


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
