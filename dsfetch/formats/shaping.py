"""Giving images the shape, the type and the size that the user has named."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsfetch.errors import UsageError
from dsfetch.formats.images.pictures import presented
from dsfetch.formats.items import Array, Items
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Sample, Samples


def shape_in_name(path: Path, size: int) -> tuple[int, ...] | None:
    """From a name like Train-28x28. CNTK's CIFAR files have no shape in their names."""
    named = re.search(r"\d{1,9}(x\d{1,9}){1,2}", path.name)
    shape = tuple(map(int, named[0].split("x"))) if named else ()
    if re.fullmatch(r"[A-Z][a-z]+(_cntk_text)?\.txt", path.name):
        shape = (32, 32, 3)
    return shape if shape and math.prod(shape) == size else None


def is_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (3, 4)


def from_planes(values: Array, shape: tuple[int, ...]) -> Array:
    if is_colour(shape):
        return values.reshape(shape[2], *shape[:2]).transpose(1, 2, 0)
    return values.reshape(shape)


def check_size(shape: tuple[int, ...], size: int, label: object) -> None:
    if math.prod(shape) != size:
        raise UsageError(
            f"Each item of {label} has {size:,} values, but the shape {shape} has "
            f"{math.prod(shape):,}.",
            hint="Check --shape, --label and --dtype. To resize pictures, use --size.",
        )


def shaped(source: Items | Samples, options: ReadOptions, label: object) -> Items | Samples:
    is_changed = options.shape or options.dtype or options.size
    drops_labels = options.label == "none"
    if isinstance(source, Items):
        items = replace(source, labels=None, classes=()) if drops_labels else source
        return _mapped(items, options, label) if is_changed else items

    stored, is_picture = source.read, source.encoded is not None

    def read() -> Iterator[Sample]:
        depths = set()
        for image, found in stored():
            depths.add(image.dtype)
            if len(depths) > 1 and is_picture and not options.dtype:
                raise UsageError(
                    f"{label} mixes pictures of {' and '.join(sorted(map(str, depths)))}.",
                    hint="Choose one depth with --dtype uint8 or --dtype uint16.",
                )
            image = _changed(image, options, label, is_picture)
            yield image, None if drops_labels else found

    if drops_labels and (encoded := source.encoded):
        source = source._replace(encoded=lambda: ((data, None) for data, _ in encoded()))
    shown = source._replace(read=read, classes=() if drops_labels else source.classes)
    return shown._replace(encoded=None, opened=None) if is_changed else shown


def _mapped(items: Items, options: ReadOptions, label: object) -> Items:
    sample = _changed(np.zeros(items.shape, items.dtype), options, label)

    def read() -> Iterator[Array]:
        for batch in items.read():
            yield np.stack([_changed(image, options, label) for image in batch])

    return replace(items, shape=sample.shape, dtype=sample.dtype, read=read)


def _changed(image: Array, options: ReadOptions, label: object, is_picture: bool = False) -> Array:
    if options.shape and image.shape != options.shape:
        check_size(options.shape, image.size, label)
        if sum(side > 1 for side in image.shape) > 1 and sorted(image.shape) == sorted(
            options.shape
        ):
            hint = "--shape does not move axes. Transpose the array with NumPy."
            raise UsageError(f"The items of {label} have the shape {image.shape}.", hint=hint)
        image = image.reshape(options.shape)
    if options.dtype and image.dtype != (dtype := np.dtype(options.dtype).newbyteorder("=")):
        image = _as_type(image, dtype, label, is_picture)
    return presented(image, options.size, pil=False) if options.size else image


def _as_type(image: Array, dtype: np.dtype[np.generic], label: object, is_picture: bool) -> Array:
    if is_picture and {image.dtype.name, dtype.name} == {"uint8", "uint16"}:  # white stays white
        return (image >> 8 if dtype == np.uint8 else image * np.uint16(257)).astype(dtype)
    with np.errstate(all="ignore"):
        cast = image.astype(dtype)
    if not np.array_equal(
        *((np.isinf(cast), np.isinf(image)) if dtype.kind == "f" else (cast, image))
    ):
        raise UsageError(
            f"{label} has values from {image.min()} to {image.max()}, which {dtype} cannot hold.",
            hint="Choose another --dtype, or leave it out.",
        )
    return cast
