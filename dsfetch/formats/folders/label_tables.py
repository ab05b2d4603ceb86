"""The labels and the splits that tables give to the files that they name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.folders.listings import FileTable, stem_of
from dsfetch.formats.splits import is_split_word, name_for, split_in
from dsfetch.formats.tables.header import MISSING, is_number
from dsfetch.formats.tables.label_column import is_label_name, label_among, unclear
from dsfetch.formats.text.lines import bad_line
from dsfetch.text import some

_NO_LABEL = frozenset(MISSING) - {"NA", "None"}
_PROSE = re.compile(r"(?i)text|caption|sentence|transcri|prompt|description")
_NOT_A_CLASS = re.compile(r"-?\d*[.,]\d*[1-9]\d*|\[.*\]|\{.*\}|\([-\d.,\s]+\)", re.DOTALL)
_Cell = Callable[[list[str]], str]  # from a row's cells


class LabelTable(NamedTuple):
    name: str
    labels: dict[str, str | None]  # by file. None: the table has no labels; empty: this has none
    splits: dict[str, str]  # by file, where the table or its name says


def labelled(root: Path, listings: Sequence[FileTable], stated: str | None) -> list[LabelTable]:
    """The fullest table chooses the column for all, since that of a test split may have none."""
    for listing in listings:
        for doubt in listing.doubts:
            progress.warn(doubt)
        listing.problems.raise_any()
    splits = {listing.name: _split_column(listing) for listing in listings}
    free = {one.name: [c for c in one.columns if c != splits[one.name]] for one in listings}
    fullest = max(listings, key=lambda one: (stated in one.columns, len(free[one.name])))
    chosen = _label_columns(root / fullest.name, fullest, free[fullest.name], stated)
    tables = []
    for listing in listings:
        own, columns = chosen, free[listing.name]
        if not set(chosen) <= set(columns):
            usual = label_among(columns, None, root / listing.name)
            own = [usual] if usual and not stated else []
            if columns and not own and split_in(stem_of(listing.name)) != "test":
                progress.warn(f"{root / listing.name} has no column {chosen[0]}, so no labels.")
        tables.append(_table(root / listing.name, listing, own, splits[listing.name]))
    return tables


def agrees_with(listing: FileTable, classes: Mapping[str, str]) -> bool:
    """Whether a column has one value for each of these files' classes."""
    rows = [row for row in listing.rows if row.name in classes]
    for at in listing.columns.values():
        pairs = {(classes[row.name], row.cells[at]) for row in rows}
        if len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}):
            return True
    return not listing.columns


def _values(listing: FileTable, column: str) -> set[str]:
    return {row.cells[listing.columns[column]] for row in listing.rows}


def _split_column(listing: FileTable) -> str | None:
    for name in listing.columns:
        if name.lower() in ("split", "set", "subset", "is_valid"):
            return name
        values = _values(listing, name) - {""}
        if len(values) > 1 and all(map(is_split_word, values)):
            return name
    return None


def _label_columns(
    path: Path, listing: FileTable, free: list[str], stated: str | None
) -> list[str]:
    """One; or one for each class, where a 1 marks a file's own."""
    if stated is not None:
        return list(filter(None, [label_among(free, stated, path)]))
    places = [listing.columns[name] for name in free]
    marks = ([row.cells[at].removesuffix(".0") for at in places] for row in listing.rows)
    one_hot = ["0"] * (len(free) - 1) + ["1"]
    may_be_one_hot = free[1:] and listing.has_header and not any(map(is_label_name, free))
    if may_be_one_hot and all(sorted(row) == one_hot for row in marks):
        return free
    if label := label_among(free, None, path):
        return [label]
    if listing.has_header and (free[1:] or any(map(_PROSE.search, free))):
        progress.warn(
            f"No labels are read from {path}. For some, give --label COLUMN: {some(free)}."
        )
        return []
    if free[1:] and all(map(is_number, _values(listing, free[0]) - {""})):  # it may be a count
        raise unclear(free, path)
    if free[1:] or (free and listing.has_header):
        progress.warn(f"{path} does not name its labels. It is read with --label {free[0]}.")
    return free[:1]


def _table(path: Path, listing: FileTable, columns: list[str], split: str | None) -> LabelTable:
    table, stem = LabelTable(listing.name, {}, {}), stem_of(listing.name)
    label_of = _label_in(listing, columns)
    split_of = _split_in(listing, split) if split else None
    for line, name, cells in listing.rows:
        label = label_of(cells) if columns else None
        if table.labels.setdefault(name, label) != label:
            other_way = "Boxes are not read; --label none takes the files alone."
            listing.problems.add(bad_line(path, line, f"it gives {name} a second label", other_way))
        table.splits[name] = split_of(cells) if split_of else split_in(stem) and name_for(stem)
        if split and not table.splits[name]:
            listing.problems.add(bad_line(path, line, f"its {split} is empty"))
    listing.problems.raise_any()
    _check_classes(path, {label for label in table.labels.values() if label})
    return table


def _label_in(listing: FileTable, columns: list[str]) -> _Cell:
    places = {name: listing.columns[name] for name in columns}
    if len(places) > 1:
        return lambda cells: next((n for n, at in places.items() if cells[at][:1] == "1"), "")
    return lambda cells: "" if (label := cells[places[columns[0]]]) in _NO_LABEL else label


def _split_in(listing: FileTable, column: str) -> _Cell:
    names = {value: name_for(value) for value in _values(listing, column)}
    if column.lower() == "is_valid":  # fastai's
        names = {value: "val" if value.lower() in ("true", "1") else "train" for value in names}
    return lambda cells: names[cells[listing.columns[column]]]


def _check_classes(path: Path, labels: Collection[str]) -> None:
    if odd := min(filter(_NOT_A_CLASS.fullmatch, labels), default=None):
        hint = "Choose another column with --label, or load the table by itself."
        raise UsageError(f"The label {odd:.60} in {path} is not a class.", hint=hint)
    parts = {label: re.split(r"\s*[ ,;|]\s*", label) for label in sorted(labels)}
    tags = {tag for own in parts.values() for tag in own}
    if sets := [
        label
        for label, own in parts.items()
        if own[1:] and (len(tags) < len(parts) or all(t in parts or t.isdecimal() for t in own))
    ]:
        progress.warn(f"{path} may give a file several labels. Each is one class: {some(sets, 3)}.")
