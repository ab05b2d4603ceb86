"""Choosing a table's column of labels."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from dsfetch.formats.file_sets import whole_number
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.text import nearest, some

PLACES = ("first", "last", "none")  # the values of --label that name no column
FOR_ROWS = "For its rows, use --to parquet or dsfetch.load, with no --label or --shape."
_USUAL = re.compile(
    r"(labels?|class|classes|target|category|digit|y|标签|类别)([ _]?(id|name|index|idx))?"
)
_OF_CLASSES = re.compile(r"(labels?|class|digit)[ _]?\d*")
_LIKELY = re.compile(r"label|class|categor|target")
# Where a table has no other column, these are its labels too.
_OF_A_SUBJECT = re.compile(
    r"(breed|species|diagnosis|disease|dx|genre|emotion|sentiment|level|grade|type|kind|tag|word"
    r"|character|action|activity|scene|style|animal|(has|is)_\w+)s?([ _]?(id|name))?"
)
_MOST_WAYS = 6


def is_label_name(name: str) -> bool:
    return bool(_USUAL.fullmatch(name.lower()))


def are_amounts(column: str, cells: Collection[str]) -> bool:
    """Classes are whole numbers from 0, with few gaps between them."""
    numbers = {whole_number(cell.removesuffix(",0")) for cell in cells}
    whole = [number for number in numbers if number is not None]
    if len(whole) < len(numbers):
        return True
    is_sparse = min(whole, default=0) < 0 or max(whole, default=0) > 2 * len(whole) + 20
    return is_sparse and not _OF_CLASSES.fullmatch(column.lower())


def named_as_labels(names: Sequence[str], *, is_sole_source: bool = True) -> list[str]:
    """The columns with the best claim. More than one is a doubt."""
    tests = (
        re.compile("label").fullmatch,
        _USUAL.fullmatch,
        _LIKELY.search,
        *([_OF_A_SUBJECT.fullmatch] if is_sole_source and not names[1:] else []),
    )
    claims = ([name for name in names if fits(name.lower())] for fits in tests)
    return next(filter(None, claims), [])


def stated_label(names: Sequence[str], stated: str, source: object) -> str | None:
    by_word = {name.lower(): name for name in names} | {name: name for name in names}
    places = {"first": names[0], "last": names[-1]} if names else {}
    if found := (places | by_word).get(stated) or by_word.get(stated.lower()):
        return found
    if stated == "none":
        return None
    message = f"{source} has no column {stated!r} for the labels. {nearest(stated, names)}"
    raise UnclearError(message.strip(), ways_to_label(names))


def ways_to_label(names: Sequence[str]) -> list[Way]:
    likely_first = sorted(names, key=lambda name: not named_as_labels([name]))[:_MOST_WAYS]
    ways = [Way(f"If they are in {name}", {"label": name}) for name in likely_first]
    return [*ways, Way("For no labels", {"label": "none"})]


def unclear_label(names: Sequence[str], source: object) -> UnclearError:
    message = f"It is not clear which column of {source} has the labels: {some(names, 12)}."
    return UnclearError(message, ways_to_label(names))
