"""Sources that give one image at a time, and gathering those into Items."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError
from dsfetch.formats.items import Array, Items, batch_size

Facts = dict[str, Any]  # what `inspect` reports
Sample = tuple[Array, Any]  # an image, and its label or None
_MOST_LABELS_COUNTED = 1000


class ReadOptions(NamedTuple):
    """What the user says about files, where the files themselves cannot say it."""

    channel_order: str = "bgr"


class Samples(NamedTuple):
    split: str  # empty if the source does not say
    read: Callable[[], Iterator[Sample]]
    classes: tuple[str, ...] = ()


def each(items: Items) -> Iterator[Sample]:
    for images, labels in items.batches():
        yield from zip(images, [None] * len(images) if labels is None else labels, strict=True)


def gather(samples: Iterable[Sample], classes: tuple[str, ...], source: object) -> Items:
    """Count and check the images, keeping them in a temporary file rather than in memory."""
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    labels: list[Any] = []
    shape: tuple[int, ...] = ()
    dtype = None
    pending = iter(samples)
    for first in pending:
        shape = shape if labels else first[0].shape
        batch = [first, *itertools.islice(pending, batch_size(shape, first[0].dtype) - 1)]
        for image, label in batch:
            if image.shape != shape:
                raise DataError(
                    f"{source}: item {len(labels) + 1:,} has the shape {image.shape}, but those "
                    f"before it have {shape}.",
                    hint="Only images of one size can be converted.",
                )
            labels.append(label)
        images = np.stack([image for image, _ in batch])
        dtype = images.dtype if dtype is None else np.result_type(dtype, images.dtype)
        np.save(spool, images)
    if dtype is None:
        raise DataError(f"{source} holds no images.", hint="`dsfetch inspect` shows what it holds.")
    end = spool.tell()

    def read() -> Iterator[Array]:
        spool.seek(0, os.SEEK_SET)
        while spool.tell() < end:
            yield np.load(spool).astype(dtype, copy=False)

    weakref.finalize(read, spool.close)
    items = Items(len(labels), shape, dtype, read, classes=classes)
    kinds = {None if label is None else np.shape(label) for label in labels}
    if len(kinds) > 1:
        raise DataError(f"{source} does not label all of its images in the same way.")
    return items if kinds == {None} else items.with_labels(np.array(labels), source)


def narrowed(values: Array) -> Array:
    """Numbers read from text, as uint8 if that is what they are, and otherwise as float32."""
    with np.errstate(all="ignore"):
        small = values.astype(np.uint8)
        return small if np.array_equal(small, values) else values.astype(np.float32)


def square_shape(size: int) -> tuple[int, ...] | None:
    """The shape of a square image, grey or RGB, with this many values."""
    for channels in (1, 3):
        if size >= 4 and channels * (side := math.isqrt(size // channels)) ** 2 == size:
            return (side, side) if channels == 1 else (side, side, 3)
    return None


def label_counts(labels: Iterable[Any]) -> Facts:
    counts = Counter(int(label) for label in labels if label is not None and not np.ndim(label))
    is_useful = 0 < len(counts) <= _MOST_LABELS_COUNTED
    return {"label_counts": {str(k): counts[k] for k in sorted(counts)}} if is_useful else {}


def sample_facts(samples: Iterable[Sample]) -> Facts:
    """Read every sample, and report their count, shape and labels."""
    shapes: Counter[tuple[int, ...]] = Counter()

    def labels() -> Iterator[Any]:
        for image, label in samples:
            shapes[image.shape] += 1
            yield label

    facts = label_counts(labels())
    if len(shapes) == 1:
        return {"records": shapes.total(), "shape": [shapes.total(), *min(shapes)], **facts}
    return {"records": shapes.total(), "shapes": [list(s) for s in sorted(shapes)[:8]], **facts}


def array_facts(items: Items) -> Facts:
    facts = {
        "records": items.count,
        "shape": [items.count, *items.shape],
        "dtype": items.dtype.name,
    }
    if items.dtype.kind in "iu" and items.shape in ((), (1,)) and items.count < 50_000_000:
        values, counts = np.unique(items.whole(), return_counts=True)
        if len(values) <= _MOST_LABELS_COUNTED:
            facts["label_counts"] = dict(zip(map(str, values), counts.tolist(), strict=True))
    else:
        for _ in items.read():
            pass
    return facts
