"""Whether a table's first row has the names of its columns."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from enum import Enum, auto

from dsfetch import notes
from dsfetch.text import some

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-nan", "NULL", "null", "None", "\\N")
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


class FirstRow(Enum):
    NAMES = auto()
    DATA = auto()
    TEXT = auto()  # above text, so that nothing shows which it is
    UNCLEAR = auto()  # it has signs of both


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(NUMBER.fullmatch(cell.strip()))


def first_row(rows: Sequence[list[str]]) -> FirstRow:
    """Each cell is compared with those below it."""
    top, below = [cell.strip() for cell in rows[0][:2000]], _columns(rows)
    numbers = [cell for cell in top if is_number(cell)]
    is_counted = numbers in ([str(n + start) for n in range(len(numbers))] for start in (0, 1))
    if is_counted and (len(numbers) > 8 or (top[0] == "" and len(numbers) == len(top) - 1 > 1)):
        return FirstRow.NAMES  # pandas' default names
    words = weak_words = repeats = years = 0
    has_corner = False  # a word above numbers, in the first column
    for at, (cell, column) in enumerate(zip(top, below, strict=True)):
        amounts, is_missing = sum(map(_is_amount, column)), cell.lower() in _NO_NAMES
        is_numeric = 2 * amounts > len(column)
        if is_number(cell):
            years += _is_year(cell) and 2 * sum(map(_is_year, column)) <= len(column)
        elif cell in column or (is_numeric and is_missing and cell and at):
            repeats += 1
        elif is_numeric and _is_amount(cell):  # a date may name a column of numbers, not of dates
            repeats += 2 * sum(map(is_number, column)) < len(column)
        elif is_numeric and not is_missing:
            words += amounts == len(column)
            is_word = not re.search(r"\d", cell) or len(cell.split()) > 3  # A/5 21171 is a code
            weak_words += amounts < len(column) and is_word
            has_corner |= at == 0 and bool(words or weak_words)
    has_name = any(map(_USUAL_NAME.fullmatch, top))
    like_data = len(numbers) - years + repeats
    if words + weak_words > like_data or (words and not numbers and has_name):
        return FirstRow.NAMES
    if numbers and not repeats and _is_a_scale(numbers):  # numbers may name columns too
        if (has_corner and numbers[1:]) or (years == len(numbers) and (has_name or years > 1)):
            return FirstRow.NAMES
        is_series = len(numbers) > 2 and is_counted and not is_number(top[0])
        if has_name or is_series or not like_data:
            return FirstRow.UNCLEAR
    if words or has_corner:
        return FirstRow.UNCLEAR
    if numbers or repeats:
        return FirstRow.DATA
    if has_name:
        return FirstRow.NAMES
    return FirstRow.UNCLEAR if rows[0] in rows[1:] else FirstRow.TEXT


def has_second_header(rows: Sequence[list[str]]) -> bool:
    """Such as units: no number, and words above several columns of numbers, or only there."""
    if len(rows) < 4 or any(map(_is_amount, rows[1])):
        return False
    above_numbers = [
        cell.strip().lower() not in _NO_NAMES and len(column) > 1 and all(map(_is_amount, column))
        for cell, column in zip(rows[1], _columns(rows[1:]), strict=False)
    ]
    is_alone = len(rows[0]) > 1 and sum(map(bool, rows[1])) == 1
    return rows[1] != rows[0] and sum(above_numbers) >= (1 if is_alone else 2)


def _columns(rows: Sequence[list[str]]) -> list[list[str]]:
    """The values below each cell of the first row."""
    below = [row for row in rows[1:50] if row != rows[0]]
    columns = (
        [row[at].strip() for row in below if at < len(row)] for at in range(len(rows[0][:2000]))
    )
    return [[cell for cell in column if cell.lower() not in _NO_NAMES] for column in columns]


def _is_a_scale(numbers: list[str]) -> bool:
    """Whole numbers that rise or fall in equal steps, or years in order."""
    if not all(map(str.isdecimal, numbers)):
        return False
    steps = {b - a for a, b in itertools.pairwise(map(int, numbers))}
    is_sorted = min(steps, default=1) > 0 or max(steps) < 0
    return is_sorted and (len(steps) < 2 or all(map(_is_year, numbers)))


def _is_amount(cell: str) -> bool:
    return len(cell) < 100 and bool(_AMOUNT.fullmatch(cell))


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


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
        text = f"{label} repeats names of columns. The later ones are: {some(renamed)}."
        notes.add(notes.Code.RENAMED, text)
    return list(found)
