"""Planning a dataset whose items are files: pictures, recordings or texts."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dsfetch import notes
from dsfetch.errors import UsageError
from dsfetch.formats.file_sets import FileSet, numbering, whole_number
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code
from dsfetch.reading.files import Files, folders_in
from dsfetch.reading.kinds import is_clutter, stem_of
from dsfetch.reading.planning import structure
from dsfetch.reading.planning.label_columns import PLACES
from dsfetch.reading.planning.structure import AS_CLASSES, NO_LABELS, Groups
from dsfetch.reading.splits import plain_split_in
from dsfetch.text import some

# Loaders that need a folder for each class get unlabelled files in one of these.
_NO_CLASS = re.compile(r"(?i)unknown|unlabell?ed|none|all|dummy")
_AS_DIFFERENT = AS_CLASSES._replace(purpose="If they are different classes")


def file_sets(
    files: Files, items: Sequence[str], others: Sequence[str], options: ReadOptions
) -> dict[str, FileSet]:
    """`others` are the rest of the files."""
    label, used, more = options.label, list[str](), set[str]()
    splits = structure.by_split(files, items, label)
    groups: Mapping[str, Groups] = {}
    stated: str | None = "first"  # the --label that gives the same labels
    if others:
        from dsfetch.reading.planning import label_tables, side_files

        stems = set(map(stem_of, items))
        tables = [name for name in others if stem_of(name) not in stems or plain_split_in(name)]
        if found := list(label_tables.listings_among(files, tables, splits, options)):
            groups, more, stated = label_tables.grouped(files, splits, found, label)
            used = [listing.name for listing in found]
    if not used:
        if label not in (None, *PLACES):
            message = f"No table in {files.label} names its files, so it has no column {label!r}."
            raise UnclearError(message, [AS_CLASSES, NO_LABELS])
        if label is None and files.elsewhere:
            structure.check_archives(files, items)
        groups = {s: sorted(structure.by_class(files, f, label).items()) for s, f in splits.items()}
    has_labels = any(one for own in groups.values() for one, _ in own)
    unused = sorted(set(others).difference(used))
    if unused and label is None:
        way = Way("Move them away.")
        if stated:
            way = Way("To read it without them", {"label": stated})
        placed = [name for folders in splits.values() for name in structure.files_in(folders)]
        side_files.check_explained(files, unused, used, placed, groups, way if has_labels else None)
    files.leave_out(unused, ", as not items and not a table that names them")
    if label in ("first", "last") and not has_labels:
        message = f"Nothing in {files.label} gives classes for --label {label}."
        hint = "Or put the files in a folder for each class, or beside a table that names them."
        raise UnclearError(message, [NO_LABELS], hint=hint)
    usual = plain_split_in(files.title) or "train"
    named: defaultdict[str, Groups] = defaultdict(list)
    for split, own in groups.items():
        named[split or usual] += own
    more |= set() if used or label else _empty_classes(files, named)
    return _numbered(files, named, more, label)


def _empty_classes(files: Files, splits: Mapping[str, Groups]) -> set[str]:
    """They get numbers, so that the others' are the same as in a fuller folder."""
    groups = [(one, Path(*files.place(names[0]))) for own in splits.values() for one, names in own]
    parents = {up.parent for one, path in groups for up in path.parents[:2] if up.name == one}
    classes = {one for one, _ in groups}
    empty = {
        name
        for parent in parents
        for name in folders_in(parent)
        if name not in classes and all(is_clutter(path.name) for path in (parent / name).iterdir())
    }
    if empty:
        text = f"These folders of {files.label} are empty, but count as classes"
        notes.add(Code.LABELS, f"{text}: {some(sorted(empty))}.")
    return empty


def _numbered(
    files: Files, splits: dict[str, Groups], more: set[str], label: str | None
) -> dict[str, FileSet]:
    """Every split gets the same numbers, whichever classes it has."""
    own = {split: {one for one, _ in groups} - {""} for split, groups in splits.items()}
    keys = {_key(one) for names in own.values() for one in names}
    for split, beside in files.classes_beside.items():
        if not keys.isdisjoint(map(_key, beside)):
            own[f"../{split}"] = set(beside)
    for split, names in own.items():
        others = (own[other] for other in own if other != split)
        is_alone = len(names) == 1 and all(map(names.isdisjoint, others))
        if is_alone and len(own) > 1 and _NO_CLASS.fullmatch(min(names)):
            splits[split], own[split] = [("", names) for _, names in splits[split]], set()
    spelling = _one_spelling(files, own, more, label)
    numbers, classes = numbering(set(spelling.values()))
    found = {}
    for split, groups in splits.items():
        labels = np.array([numbers[spelling[one]] if one else -1 for one, _ in groups], np.int64)
        found[split] = FileSet(
            *_placed(files, [name for _, some in groups for name in some]),
            np.repeat(labels, [len(some) for _, some in groups]) if own[split] else None,
            classes,
            highest=max(numbers.values(), default=-1),
        )
    return found


def _key(name: str) -> str:
    """The same for two ways to write one class."""
    if (number := whole_number(name)) is not None:
        return str(number)
    return re.sub(r"[\s_.。\u200b-]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def _one_spelling(
    files: Files, own: Mapping[str, set[str]], more: set[str], label: str | None
) -> dict[str, str]:
    """Each class as the training split writes it. In one split, two spellings are two classes."""
    order = sorted(own, key=lambda split: "train" not in split.lower())
    composed = [
        {name: unicodedata.normalize("NFC", name) for name in sorted(own[s])} for s in order
    ]
    alike: list[str] = []
    for names in composed:
        by_key = defaultdict(set)
        for name in names.values():
            by_key[_key(name)].add(name)
        alike += (name for same in by_key.values() if len(same) > 1 for name in sorted(same))
    # The letters a and A are two classes; Cat and cat hardly are.
    if label is None and any(len(name) > 1 and not name.isdecimal() for name in alike):
        hint = "If they are one class, give them one name."
        doubt = "some classes differ only in spelling"
        raise files.unclear(doubt, map(repr, alike), _AS_DIFFERENT, hint=hint)
    kept_apart, first = set(map(_key, alike)), dict[str, str]()
    spelling = {}
    for names in [*composed, {name: name for name in sorted(more)}]:
        for name, plain in names.items():
            key = _key(name)
            spelling[name] = plain if key in kept_apart else first.setdefault(key, plain)
    _check_new_classes(files, {split: {spelling[n] for n in own[split]} for split in order}, label)
    return spelling


def _check_new_classes(files: Files, own: Mapping[str, set[str]], label: str | None) -> None:
    """A class that the first split has not may be another name for one that it has."""
    (first, usual), *others = own.items()
    singulars = {_key(name).removesuffix("s") for name in usual}
    for split, names in others if usual else ():
        if not (new := sorted(names - usual)):
            continue
        is_other_kind = {name.isdecimal() for name in new}.isdisjoint(n.isdecimal() for n in usual)
        is_plural = any(_key(name).removesuffix("s") in singulars for name in new)
        if label is None and (is_other_kind or is_plural):
            doubt = f"{split} may have other names for the classes of {first}"
            raise files.unclear(doubt, new, _AS_DIFFERENT, hint="If not, give them the same names.")
        if not split.startswith("../"):
            text = f"{files.label}: {split} has classes that {first} has not: {some(new)}."
            notes.add(Code.LABELS, text)


def _placed(files: Files, names: list[str]) -> tuple[Path, list[str]]:
    """The one folder that holds a split's files, and their real names there."""
    if not files.elsewhere:
        return files.root, names
    places = list(map(files.place, names))
    if len(roots := {root: name for (root, _), name in zip(places, names, strict=True)}) > 1:
        raise UsageError(
            f"{files.label}: one split lies in different places: {some(list(roots.values()))}.",
            hint="Unpack its archives beside its other files, and move the archives away.",
        )
    return places[0][0], [name for _, name in places]
