"""Writing images as PNG files, in a folder for each label."""

from __future__ import annotations

import io
import re
from pathlib import Path

import numpy as np

from dsfetch.errors import UsageError
from dsfetch.formats.images.pictures import pillow
from dsfetch.formats.items import Array, Items, Splits
from dsfetch.formats.samples import each
from dsfetch.formats.unclear import as_planes

OWN_NAME = re.compile(r"(-?\d+/)?\d{5,}\.png")  # in a split's folder


def is_picture(items: Items) -> bool:
    """Whether a PNG file can hold each image."""
    if len(items.shape) == 2:
        return items.dtype in (np.uint8, np.uint16)
    return items.dtype == np.uint8 and items.shape[2:] == (3,)


def encoded(image: Array) -> bytes:
    pillow().fromarray(image).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def check_writable(items: Items, split: str, format: str, dtypes: tuple[type, ...]) -> None:
    has_sides = len(items.shape) == 2 or items.shape[2:] == (3,)
    has_one_label = items.labels is None or items.labels.ndim == 1
    if not has_sides and len(items.shape) == 3 and items.shape[0] == 3:
        raise as_planes(items.shape, repr(split))
    if not (has_sides and has_one_label and items.dtype in dtypes):
        raise UsageError(
            f"{format} cannot hold {split!r}: {items.dtype} items of shape {items.shape}.",
            hint="It takes grey or RGB images of whole numbers, with one label each. If they are "
            "flat, give their --shape. --to npy takes any.",
        )


def write_png(splits: Splits, folder: Path, name: str) -> None:
    # Padded, so that readers which sort the folders' names get the same labels.
    labels = (items.labels for items in splits.values() if items.count)
    most = max((int(own.max()) for own in labels if own is not None), default=0)
    for split, items in splits.items():
        check_writable(items, split, "png", (items.dtype.type,) if is_picture(items) else ())
        digits = max(5, len(str(items.count)))
        for index, (image, label) in enumerate(each(items)):
            inner = folder / split / ("" if label is None else f"{label:0{len(str(most))}}")
            inner.mkdir(parents=True, exist_ok=True)
            (inner / f"{index:0{digits}}.png").write_bytes(encoded(image))
