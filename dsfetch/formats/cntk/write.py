"""Images as CNTK text: `|labels ... |features ...`, and the older label-first layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from dsfetch.errors import DataError, UsageError
from dsfetch.formats.items import Array, Items, Splits
from dsfetch.formats.shaping import is_colour
from dsfetch.formats.text.numbers import write_rows

_MOST_CLASSES = 100_000


def write_text(splits: Splits, folder: Path, name: str) -> None:
    width = _class_count(splits)

    @lru_cache(maxsize=1024)
    def one_hot(label: int) -> bytes:
        return b"|labels" + b" 0" * label + b" 1" + b" 0" * (width - label - 1) + b" |features"

    def prefixes(labels: Array | None, count: int) -> Sequence[bytes]:
        if labels is None:
            return [b"|features"] * count
        if _are_classes(labels):
            return [one_hot(label) for label in labels.tolist()]
        rows = labels.reshape(count, -1).tolist()
        return [b"|labels %s |features" % _numbers(row) for row in rows]

    for split, items in splits.items():
        _write(items, folder / f"{_stem(split, items)}_cntk_text.txt", prefixes)


def write_legacy(splits: Splits, folder: Path, name: str) -> None:
    def prefixes(labels: Array | None, count: int) -> Sequence[bytes]:
        assert labels is not None
        return [_numbers([label]) for label in labels.tolist()]

    for split, items in splits.items():
        if items.labels is None or items.labels.ndim != 1:
            raise UsageError(
                f"cntk-legacy needs one label for each image, but the split {split!r} does not.",
                hint="Use --to cntk, give a labels file too, or choose a --split.",
            )
    for split, items in splits.items():
        _write(items, folder / f"{_stem(split, items)}.txt", prefixes)


def _write(
    items: Items, path: Path, prefixes: Callable[[Array | None, int], Sequence[bytes]]
) -> None:
    with open(path, "wb") as out:
        for images, labels in items.batches():
            if images.dtype.kind == "f" and not np.isfinite(images).all():
                raise DataError(
                    f"The values for {path.name} have a NaN or an infinity. CNTK reads neither.",
                    hint="Replace or remove those values, or use --to npy.",
                )
            if is_colour(items.shape):  # CNTK takes whole planes: red, then green, then blue
                images = images.transpose(0, 3, 1, 2)
            rows = images.reshape(len(images), math.prod(items.shape))
            write_rows(out, prefixes(labels, len(rows)), rows, b" ")


def _are_classes(labels: Array) -> bool:
    return labels.ndim == 1 and labels.dtype.kind == "i"


def _numbers(values: Sequence[float]) -> bytes:
    return " ".join(str(value).removesuffix(".0") for value in values).encode()


def _stem(split: str, items: Items) -> str:
    """The names that CNTK's own MNIST and CIFAR-10 examples use."""
    size = "" if items.shape == (32, 32, 3) else "-" + "x".join(map(str, items.shape))
    return split.capitalize() + size


def _class_count(splits: Splits) -> int:
    count = 2  # a lone `1` would read back as the label 1
    for items in splits.values():
        labels = items.labels
        if labels is not None and labels.size and _are_classes(labels):
            low, high = labels.min(), labels.max()
            if low < 0 or high >= _MOST_CLASSES:
                raise UsageError(
                    f"Labels from {low} to {high} cannot be written one-hot.",
                    hint=f"They must be from 0 to {_MOST_CLASSES - 1:,}. Or use --to cntk-legacy.",
                )
            count = max(count, len(items.classes), int(high) + 1)
    return count
