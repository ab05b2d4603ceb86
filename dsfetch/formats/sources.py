"""From a user's files to splits of labelled images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch.errors import UsageError
from dsfetch.formats import idx
from dsfetch.formats.items import Items
from dsfetch.model import is_dataset_name
from dsfetch.text import some

_SPLIT_WORDS = {
    "train": "train|training",
    "test": "test|testing|t10k",
    "val": "val|valid|validation",
}


class Loose(NamedTuple):
    """An array that may be images or labels."""

    name: str
    label: str
    array: Items

    @property
    def is_labels(self) -> bool:
        is_named = re.search(r"label|target|(?<![a-z])y(?![a-z])", self.name.lower())
        return self.array.shape in ((), (1,)) or (len(self.array.shape) == 1 and bool(is_named))


def read(paths: Sequence[Path]) -> dict[str, Items]:
    return pair([Loose(path.name, str(path), idx.open_array(path)) for path in paths])


def split_in(name: str) -> str:
    """The split that a file's name suggests, or nothing."""
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return ""


def pair(arrays: Sequence[Loose]) -> dict[str, Items]:
    """Give each array of images its labels: by the split in their names, or else by count."""
    images = [array for array in arrays if not array.is_labels]
    labels = [array for array in arrays if array.is_labels]
    splits: dict[str, Items] = {}
    for found in images:
        split = split_in(found.name)
        mates = labels if len(images) == 1 else [m for m in labels if split_in(m.name) == split]
        if len(mates) > 1 or not (mates or split):
            mates = [mate for mate in mates or labels if mate.array.count == found.array.count]
        split = split or (split_in(mates[0].name) if mates else "") or "train"
        if len(mates) > 1 or split in splits:
            raise UsageError(
                f"Cannot tell which belong together: {some([array.label for array in arrays])}.",
                hint="Convert one file of images and its labels at a time, with --split NAME.",
            )
        splits[split] = found.array
        for mate in mates:
            splits[split] = found.array.with_labels(mate.array.whole(), mate.label)
            labels = [other for other in labels if other is not mate]
    if labels:
        raise UsageError(
            f"{labels[0].label} holds labels, but no images go with it.",
            hint="Give the file of images too.",
        )
    return splits


def choose_splits(splits: dict[str, Items], wanted: Sequence[str]) -> dict[str, Items]:
    """Apply --split: it picks among several splits, and names a lone one."""
    if len(splits) == len(wanted) == 1:
        if not is_dataset_name(wanted[0]):
            raise UsageError(f"{wanted[0]!r} cannot name a split.", hint="Use letters and digits.")
        return dict(zip(wanted, splits.values(), strict=True))
    for name in wanted:
        if name not in splits:
            raise UsageError(f"There is no split {name!r}.", hint=f"Found: {', '.join(splits)}.")
    return {name: splits[name] for name in wanted or splits}
