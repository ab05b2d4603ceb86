"""The splits and labels of a user's folder, from its folders or from its tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.folders import label_tables, structure
from dsfetch.formats.folders.file_set import Contents, FileSet, report_left_out
from dsfetch.formats.folders.label_tables import LabelTable
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.splits import same_split, split_in
from dsfetch.formats.tables.label_column import numbering
from dsfetch.text import some

_Groups = list[tuple[str, list[str]]]  # files in order, under their class; empty for none


def file_sets(contents: Contents, items: Sequence[str], options: ReadOptions) -> dict[str, FileSet]:
    """`items` are those of the folder's files that are pictures, recordings or texts."""
    root, taken = contents.root, set(items)
    others = [name for name in contents.names if name not in taken]
    splits = structure.by_split(root, items)
    tables = _tables(root, others, splits, options)
    if not tables and options.label not in (None, "first", "last", "none"):
        raise UsageError(
            f"No table in {root} names its files, so there is no column {options.label!r}.",
            hint="For classes from folders, --label is first, last or none.",
        )
    groups: dict[str, _Groups] = {}
    for split, folders in splits.items():
        files = [name for names in folders.values() for name in names]
        if about := [table for table in tables if not table.labels.keys().isdisjoint(files)]:
            groups |= _by_tables(root, split, files, about)
        else:
            label = options.label if options.label in ("first", "last", "none") else None
            groups[split or "train"] = sorted(structure.by_class(root, folders, label).items())
    used = {table.name for table in tables}
    report_left_out(root, (name for name in others if name not in used), " that are of other kinds")
    classes = {label for own in groups.values() for label, _ in own} - {""}
    if len(classes) == 1 and options.label is None:
        progress.warn(f"{root} has one class, {min(classes)}. If it is none, give --label none.")
    return _numbered(root, groups)


def _tables(
    root: Path, others: list[str], splits: dict[str, structure.Folders], options: ReadOptions
) -> list[LabelTable]:
    """Folders win over tables, unless --label names a column."""
    is_asked = options.label not in (None, "first", "last", "none")
    flat = {
        split: [name for names in folders.values() for name in names]
        for split, folders in splits.items()
        if is_asked or not structure.has_classes(folders)
    }
    found = []
    for name in label_tables.tables_among(others) if flat and options.label != "none" else ():
        own = same_split(split_in(name.rpartition("/")[2]) or "?", splits)
        files = flat.get(own, []) if own else [file for files in flat.values() for file in files]
        if files and (table := label_tables.read(root, name, files, options)):
            found.append(table)
    return found


def _by_tables(
    root: Path, split: str, files: list[str], tables: list[LabelTable]
) -> dict[str, _Groups]:
    progress.note(f"The labels are from {some([table.name for table in tables])}.")
    groups: defaultdict[str, _Groups] = defaultdict(list)
    unlisted, unlabelled = [], []
    for name in files:
        about = [table for table in tables if name in table.labels]
        labels = {label for table in about if (label := table.labels[name]) is not None}
        places = {place for table in about if (place := split or table.splits[name])}
        if len(labels) > 1 or len(places) > 1:
            raise DataError(
                f"{some([table.name for table in about])} in {root} disagree about {name}.",
                hint="Correct them, or move away the one that is not meant.",
            )
        if about:
            groups[min(places, default="train")].append((min(labels, default=""), [name]))
        unlisted += [name] * (not about)
        unlabelled += [name] * (labels == {""})
    report_left_out(root, unlisted, " that no table lists")
    if unlabelled:
        progress.warn(f"These files of {root} have no label, and get -1: {some(unlabelled, 4)}.")
    return groups


def _numbered(root: Path, splits: dict[str, _Groups]) -> dict[str, FileSet]:
    """Every split gets the same numbers, whichever classes it has."""
    own = {split: {label for label, _ in groups} - {""} for split, groups in splits.items()}
    numbers, classes = numbering(set[str]().union(*own.values()))
    _report_odd_classes(root, own, numbers, classes)
    found = {}
    for split, groups in splits.items():
        labels = np.array([numbers.get(label, -1) for label, _ in groups], np.int64)
        found[split] = FileSet(
            root,
            [name for _, names in groups for name in names],
            np.repeat(labels, [len(names) for _, names in groups]) if own[split] else None,
            classes,
            highest=max(numbers.values(), default=-1),
        )
    return found


def _report_odd_classes(
    root: Path, own: dict[str, set[str]], numbers: dict[str, int], classes: tuple[str, ...]
) -> None:
    for split, names in own.items():
        if own.get("train") and (new := sorted(names - own["train"])):
            progress.warn(f"{root}: {split} has classes that train has not: {some(new)}.")
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold().strip()].append(name)
    if twins := next((names for names in spellings.values() if len(names) > 1), None):
        progress.warn(
            f"{root}: these are read as different classes: {', '.join(map(repr, twins))}."
        )
    if numbers and not classes and sorted(numbers.values()) != list(range(len(numbers))):
        low, high = min(numbers.values()), max(numbers.values())
        progress.warn(f"{root}: the labels are the classes' own numbers, from {low} to {high}.")
