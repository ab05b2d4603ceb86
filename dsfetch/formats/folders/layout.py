"""The splits and labels of a user's folder, from its folders or from its tables."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dsfetch import fs, progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.folders import file_names, label_tables, listings, structure
from dsfetch.formats.folders.file_set import Contents, FileSet, is_clutter, report_left_out
from dsfetch.formats.folders.label_tables import LabelTable
from dsfetch.formats.folders.listings import FileTable
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.splits import plain_split_in, same_split, split_in
from dsfetch.formats.tables.label_column import numbering
from dsfetch.text import some

_Groups = list[tuple[str, list[str]]]  # files in order, under their class; empty for none
_PLACES = ("first", "last", "none")
_MOST_TABLES_CHECKED = 16  # against folders for classes. More are each about one class


def file_sets(contents: Contents, items: Sequence[str], options: ReadOptions) -> dict[str, FileSet]:
    """`items` are those of the folder's files that are pictures, recordings or texts."""
    root, taken, label = contents.root, set(items), options.label
    others = [name for name in contents.names if name not in taken]
    items = items if label in _PLACES else file_names.without_masks(root, items)
    splits = structure.by_split(root, items, label)
    found = list(_listings(root, listings.tables_among(others, items), splits, options))
    used = [listing for listing in found if _is_used(root, listing, splits, label)]
    if not used and label not in (None, *_PLACES):
        raise UsageError(
            f"No table in {root} names its files, so there is no column {label!r}.",
            hint="For classes from folders, --label is first, last or none.",
        )
    tables = label_tables.labelled(root, used, label) if used else []
    groups: defaultdict[str, _Groups] = defaultdict(list)
    usual = plain_split_in(contents.title) or "train"
    for split, folders in splits.items():
        files = _files_in(folders)
        if about := [table for table in tables if not table.labels.keys().isdisjoint(files)]:
            for name, own in _by_tables(root, split, files, about).items():
                groups[name or usual] += own
        else:
            classes = structure.by_class(root, folders, label if label in _PLACES else None)
            groups[split or usual] += sorted(classes.items())
    unread = sorted(set(others).difference(listing.name for listing in found))
    report_left_out(root, unread, ", as not items and not a table that names them")
    _report_class_count(root, groups, label)
    return _numbered(root, groups, [] if tables or label else _empty_classes(root, groups))


def _files_in(folders: structure.Folders) -> list[str]:
    return [name for names in folders.values() for name in names]


def _listings(
    root: Path, tables: list[str], splits: dict[str, structure.Folders], options: ReadOptions
) -> Iterator[FileTable]:
    is_asked = options.label not in (None, *_PLACES)
    flat = {split for split, folders in splits.items() if not structure.has_classes(folders)}
    is_checked = is_asked or (options.label is None and len(tables) <= _MOST_TABLES_CHECKED)
    files = {s: _files_in(splits[s]) for s in splits if tables and (is_checked or s in flat)}
    for name in tables if options.label != "none" else ():
        own = same_split(split_in(name.rpartition("/")[2]) or "?", splits)
        near = files.get(own, []) if own else [file for some in files.values() for file in some]
        if near and (listing := listings.read(root, name, near, options)):
            yield listing


def _is_used(
    root: Path, listing: FileTable, splits: dict[str, structure.Folders], label: str | None
) -> bool:
    """Folders for classes win over a table, unless --label names a column."""
    classes = {
        name: path[0]
        for folders in splits.values()
        for path, names in folders.items()
        if path
        for name in names
    }
    if not listing.columns and not split_in(listing.name):
        return False
    if label is not None or not any(row.name in classes for row in listing.rows):
        return True
    if listing.columns and any(map(structure.is_for_storage, set(classes.values()))):
        return True
    if label_tables.agrees_with(listing, classes):
        return False
    progress.warn(
        f"The classes of {root} are its folders, though {listing.name} names its files too. "
        f"To use that, give --label COLUMN: {some(list(listing.columns))}."
    )
    return False


def _by_tables(
    root: Path, split: str, files: list[str], tables: list[LabelTable]
) -> dict[str, _Groups]:
    """A table may move a file from the training folder to another split."""
    progress.note(f"The labels are from {some([table.name for table in tables])}.")
    groups: defaultdict[str, _Groups] = defaultdict(list)
    unlisted, unlabelled = [], []
    for name in files:
        about = [table for table in tables if name in table.labels]
        labels = {label for table in about if (label := table.labels[name]) is not None}
        places = {table.splits[name] for table in about} - {"", split and "trainval"}
        places = places if split in ("", "train") else {split}
        if len(labels) > 1 or len(places - {"trainval"}) > 1:
            raise DataError(
                f"{some([table.name for table in about])} in {root} disagree about {name}.",
                hint="Correct them, or move away the one that is not meant.",
            )
        for place in sorted(places or {split}) if about else ():
            groups[place].append((min(labels, default=""), [name]))
        unlisted += [name] * (not about)
        unlabelled += [name] * (labels == {""})
    report_left_out(root, unlisted, " that no table lists")
    if unlabelled:
        progress.warn(f"These files of {root} have no label, and get -1: {some(unlabelled, 4)}.")
    return groups


def _report_class_count(root: Path, splits: dict[str, _Groups], label: str | None) -> None:
    classes = {name for groups in splits.values() for name, _ in groups} - {""}
    if len(classes) == 1 and label is None:
        progress.warn(f"{root} has one class, {min(classes)}. If it is none, give --label none.")
    if not classes and label in ("first", "last"):
        hint = "Put the files in a folder for each class, or beside a table that names them."
        raise UsageError(f"Nothing in {root} gives classes for --label {label}.", hint=hint)


def _empty_classes(root: Path, splits: dict[str, _Groups]) -> list[str]:
    """They get numbers, so that the others' are the same as in a fuller folder."""
    groups = [group for groups in splits.values() for group in groups if group[0]]
    parents = {f"/{names[0]}".rpartition(f"/{label}/")[0][1:] for label, names in groups}
    classes = {label for label, _ in groups}
    beside = (path for parent in sorted(parents) for path in fs.children(root / parent))
    if empty := [
        path.name
        for path in beside
        if path.name not in classes and path.is_dir() and not is_clutter(path.name)
        if all(is_clutter(inner.name) for inner in fs.children(path))
    ]:
        progress.warn(f"These folders of {root} are empty, but count as classes: {some(empty)}.")
    return empty


def _numbered(root: Path, splits: dict[str, _Groups], empty: list[str]) -> dict[str, FileSet]:
    """Every split gets the same numbers, whichever classes it has."""
    own = {split: {label for label, _ in groups} - {""} for split, groups in splits.items()}
    numbers, classes = numbering(set(empty).union(*own.values()))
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
        plain = unicodedata.normalize("NFKC", name).casefold()
        spellings[plain.strip(" \0\u200b").rstrip(".。")].append(name)
    if twins := next((names for names in spellings.values() if len(names) > 1), None):
        progress.warn(
            f"{root}: these are read as different classes: {', '.join(map(repr, twins))}."
        )
    if numbers and not classes and sorted(numbers.values()) != list(range(len(numbers))):
        low, high = min(numbers.values()), max(numbers.values())
        progress.warn(f"{root}: the labels are the classes' own numbers, from {low} to {high}.")
