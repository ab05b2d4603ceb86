"""Giving each array of images its array of labels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from dsfetch.errors import UsageError
from dsfetch.formats.items import Items
from dsfetch.formats.splits import split_in
from dsfetch.text import some


class NamedArray(NamedTuple):
    """An array that may be images or labels."""

    name: str
    label: str
    array: Items

    @property
    def is_labels(self) -> bool:
        is_named = re.search(r"label|target|(?<![a-z])y(?![a-z])", self.name.lower())
        return self.array.shape in ((), (1,)) or (len(self.array.shape) == 1 and bool(is_named))


def pair(arrays: Sequence[NamedArray], stated: str | None) -> dict[str, Items]:
    """By the split in their names, or else by count. `stated` is a part of the labels' names."""
    images = [array for array in arrays if not array.is_labels]
    labels = [array for array in arrays if array.is_labels]
    if stated and images:
        hint = f"Choose from: {some([array.label for array in labels])}; or none."
        by_place = {"first": labels[:1], "last": labels[-1:], "none": []}
        labels = by_place.get(stated, [array for array in labels if stated in array.name])
        if not labels and stated != "none":
            raise UsageError(f"No array of labels is called {stated!r}.", hint=hint)
    splits: dict[str, Items] = {}
    for found in images:
        split = split_in(found.name)
        mates = labels if len(images) == 1 else [m for m in labels if split_in(m.name) == split]
        if len(mates) > 1 or not (mates or split):
            mates = [mate for mate in mates or labels if mate.array.count == found.array.count]
        split = split or (split_in(mates[0].name) if mates else "") or "train"
        if len(mates) > 1 or split in splits:
            raise UsageError(
                f"It is not clear which images and labels belong together: "
                f"{some([array.label for array in arrays])}.",
                hint="Name the labels with --label NAME. Or convert one file of images and its "
                "labels at a time, with --split NAME.",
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
