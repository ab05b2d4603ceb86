"""Giving images the shape, the type and the size that the user has named."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dsfetch.errors import UsageError
from dsfetch.formats.images.sequence import ImageSequence
from dsfetch.formats.items import Array, Items
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Sample, Samples
from dsfetch.formats.unclear import UnclearError, Way, as_planes


def is_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (3, 4)


def is_planes(shape: tuple[int, ...]) -> bool:
    """C x H x W: each colour is a whole picture."""
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] not in (1, 3, 4)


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
    if not (is_changed or drops_labels):
        return source

    def read() -> Iterator[Sample]:
        for image, found in source.read():
            image = _changed(image, options, label, is_picture=source.encoded is not None)
            yield image, None if drops_labels else found

    shown = source._replace(read=read, classes=() if drops_labels else source.classes)
    if drops_labels and (encoded := source.encoded):
        shown = shown._replace(encoded=lambda: ((data, None) for data, _ in encoded()))
    if is_changed:
        return shown._replace(encoded=None, opened=None)
    # A set of files was planned with no labels. A database would still give its own.
    return shown._replace(opened=None) if isinstance(source.opened, ImageSequence) else shown


def of_one_depth(source: Samples, label: object) -> Samples:
    """In one array, the white of 8 bits would be the dark grey of 16."""

    def read() -> Iterator[Sample]:
        depths = set()
        for image, found in source.read():
            depths.add(image.dtype.name)
            if len(depths) > 1:
                ways = [Way(f"For {name}", {"dtype": name}) for name in sorted(depths)]
                message = f"{label} mixes pictures of {' and '.join(sorted(depths))}."
                raise UnclearError(message, ways)
            yield image, found

    return source._replace(read=read)


def _mapped(items: Items, options: ReadOptions, label: object) -> Items:
    sample = _changed(np.zeros(items.shape, items.dtype), options, label)

    def read() -> Iterator[Array]:
        for batch in items.read():
            yield np.stack([_changed(image, options, label) for image in batch])

    return replace(items, shape=sample.shape, dtype=sample.dtype, read=read)


def _changed(image: Array, options: ReadOptions, label: object, is_picture: bool = False) -> Array:
    if options.shape and image.shape != options.shape:
        check_size(options.shape, image.size, label)
        has_sides = sum(side > 1 for side in image.shape) > 1
        if has_sides and sorted(image.shape) == sorted(options.shape):
            if is_planes(image.shape):
                raise as_planes(image.shape, label)
            hint = "--shape says how they are stored, and does not move axes. Leave it out."
            raise UsageError(f"The items of {label} have the shape {image.shape}.", hint=hint)
        image = image.reshape(options.shape)
    if is_planes(image.shape) and options.shape:
        image = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
    elif is_planes(image.shape) and options.size:
        raise as_planes(image.shape, label)
    if options.dtype and image.dtype != (dtype := np.dtype(options.dtype).newbyteorder("=")):
        image = _as_type(image, dtype, label, is_picture)
    if options.size:
        from dsfetch.formats.images.pictures import presented

        image = presented(image, options.size, pil=False)
    return image


def _as_type(image: Array, dtype: np.dtype[np.generic], label: object, is_picture: bool) -> Array:
    if is_picture and {image.dtype.name, dtype.name} == {"uint8", "uint16"}:  # white stays white
        return (image >> 8 if dtype == np.uint8 else image * np.uint16(257)).astype(dtype)
    with np.errstate(all="ignore"):
        cast = image.astype(dtype)
    if np.array_equal(*((np.isinf(cast), np.isinf(image)) if dtype.kind == "f" else (cast, image))):
        return cast
    low, high = image.min(), image.max()
    scale, hint = f"from {low} to {high}", ""
    if image.dtype.kind == "f" and low >= 0 and high <= 1:
        scale = "on a scale from 0 to 1"
        hint = "--dtype does not scale. For 0 to 255, multiply them by 255 and round them first."
    way = Way("To keep them", {"dtype": image.dtype.name})
    raise UnclearError(f"{label} has values {scale}, which {dtype} cannot hold.", [way], hint=hint)
