"""Planning arrays: which are images, which are their labels, and which name the classes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsfetch import notes
from dsfetch.formats.arrays import idx, npy, safe_pickle
from dsfetch.formats.detect import FormatName
from dsfetch.formats.file_sets import numbering
from dsfetch.formats.items import Array, Items
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.unclear import UnclearError
from dsfetch.reading.files import Files
from dsfetch.reading.planning import shards
from dsfetch.reading.planning.label_columns import ways_to_label
from dsfetch.reading.planning.shapes import check_not_planes
from dsfetch.reading.splits import split_in
from dsfetch.text import some

FORMATS = ("idx", "npy", "npz", "pickle")
_OF_LABELS = re.compile(r"label|target|(?<![a-z])y(?![a-z])")
_OF_CLASSES = re.compile(r"(?i)class|categor|label_?names|target_?names")
_SPLIT_IN_KEY = re.compile(r"(?i)[_.-]?(train|test|val\w*)[_.-]?")
_CIFAR_ROW = 3 * 32 * 32


class _Named(NamedTuple):
    file: str
    key: str  # in that file; or the file's own name
    items: Items

    def __str__(self) -> str:
        return self.file if self.file.endswith(self.key) else f"{self.file}:{self.key}"

    @property
    def split(self) -> str:
        return split_in(self.key) or shards.split_of(self.file)

    @property
    def is_text(self) -> bool:
        return self.items.dtype.kind in "SU"

    @property
    def is_labels(self) -> bool:
        shape = self.items.shape
        return shape in ((), (1,)) or (
            len(shape) == 1 and bool(_OF_LABELS.search(self.key.lower()))
        )


class ArrayPair(NamedTuple):
    images: Items  # not read yet
    labels: Array | None
    classes: tuple[str, ...]
    labels_name: str

    def open(self) -> Items:
        items = replace(self.images, classes=self.classes)
        return items if self.labels is None else items.with_labels(self.labels, self.labels_name)


def plan(
    files: Files, formats: Mapping[str, FormatName], options: ReadOptions
) -> dict[str, ArrayPair]:
    arrays = [
        _Named(name, key, items)
        for name, format in formats.items()
        for key, items in _arrays_in(files.path(name), format).items()
    ]
    texts = [one for one in arrays if one.is_text]
    lists = [one for one in texts if _OF_CLASSES.search(one.key) and not one.items.shape]
    unused = [one for one in texts if one in lists or not _OF_LABELS.search(one.key)]
    pairs = _paired(files, [one for one in arrays if one not in unused], options.label)
    if left_out := [str(one) for one in unused if one not in lists[:1]]:
        notes.add(notes.Code.LEFT_OUT_COLUMNS, f"Left out these arrays of text: {some(left_out)}.")
    values = {split: _values(mate) for split, (_, mate) in pairs.items() if mate}
    values, classes = _numbered(values, tuple(_values(lists[0]).tolist()) if lists else ())
    found = {}
    for split, (one, mate) in pairs.items():
        images = _images(one, formats[one.file], options)
        found[split] = ArrayPair(images, values.get(split), classes, str(mate))
    return found


def _numbered(
    labels: dict[str, Array], classes: tuple[str, ...]
) -> tuple[dict[str, Array], tuple[str, ...]]:
    """Each split's labels as numbers, and the classes. `classes` are those that a file lists."""
    texts = (own.ravel().tolist() for own in labels.values() if own.dtype.kind == "U")
    if not (names := set[str]().union(*texts)):
        ends = [end for own in labels.values() if own.size for end in (own.min(), own.max())]
        low, high = min(ends, default=0), max(ends, default=0)
        # Where the labels do not count from 0, the list may be off by one.
        is_shifted = high >= len(classes) or (low < 0 <= high < len(classes) - 1)
        return labels, () if is_shifted else classes
    if names.issubset(classes):
        numbers = {name: at for at, name in enumerate(classes)}
    else:
        numbers, classes = numbering(names)
    return {s: np.array([numbers[str(v)] for v in own.flat]) for s, own in labels.items()}, classes


def _arrays_in(path: Path, format: FormatName) -> dict[str, Items]:
    if format in ("idx", "npy"):
        return {path.name: (idx if format == "idx" else npy).open_array(path)}
    return npy.open_arrays(path) if format == "npz" else safe_pickle.arrays(path)


def _values(array: _Named) -> Array:
    values = array.items.whole()
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _images(array: _Named, format: FormatName, options: ReadOptions) -> Items:
    items = array.items
    if format == "pickle" and array.key == "data" and items.shape == (_CIFAR_ROW,):  # as CIFAR has
        if options.shape != (3, 32, 32):
            return items.mapped(lambda rows: rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    elif options.shape and len(items.shape) == 1:
        check_not_planes(next(items.read(), ()), options.shape, array)
    return items


def _paired(
    files: Files, arrays: Sequence[_Named], stated: str | None
) -> dict[str, tuple[_Named, _Named | None]]:
    """By the split in their names, or else by count. `stated` is a part of the labels' names."""
    images = [array for array in arrays if not array.is_labels]
    labels = every = [array for array in arrays if array.is_labels]
    # The same key serves each split, as y_train and y_test do.
    choices = list(dict.fromkeys(_SPLIT_IN_KEY.sub("", one.key) or one.key for one in every))
    if stated and images:
        by_place = {"first": labels[:1], "last": labels[-1:], "none": []}
        by_name = [a for a in labels if a.key == stated] or [a for a in labels if stated in str(a)]
        if not (labels := by_place.get(stated, by_name)) and stated != "none":
            raise UnclearError(f"No array of labels is called {stated!r}.", ways_to_label(choices))
    pairs: dict[str, tuple[_Named, _Named | None]] = {}
    for found in images:
        mates = labels if len(images) == 1 else [m for m in labels if m.split == found.split]
        if len(mates) > 1 or not (mates or found.split):
            mates = [mate for mate in mates or labels if mate.items.count == found.items.count]
        split = found.split or (mates[0].split if mates else "") or "train"
        if split in pairs:
            raise _both_give(files, split, [pairs[split][0], found], every)
        if len(mates) > 1:
            doubt = f"it is not clear which labels belong to {found}"
            raise files.unclear(doubt, map(str, mates), *ways_to_label(choices))
        pairs[split] = found, next(iter(mates), None)
        labels = [other for other in labels if all(other is not mate for mate in mates)]
    if labels or not pairs:
        doubt = "no images go with these arrays"
        raise files.unclear(doubt, map(str, labels or arrays), hint="Give the file of images too.")
    return pairs


def _both_give(files: Files, split: str, rivals: list[_Named], labels: list[_Named]) -> Exception:
    def with_its_labels(images: _Named) -> list[str]:
        mates = [one.file for one in labels if one.items.count == images.items.count]
        return list(dict.fromkeys([images.file, *mates[:1]]))

    doubt, names = f"two arrays of images both give {split}", map(str, rivals)
    one, other = map(with_its_labels, rivals)
    if one == other:
        hint = "Save each array of images, with its labels, in a file of its own."
        return files.unclear(doubt, names, hint=hint)
    return files.unclear(doubt, names, *(files.only(f"For {own[0]}", *own) for own in (one, other)))
