"""Sources that give one image at a time, and gathering those into Items."""

from __future__ import annotations

import itertools
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError, UsageError
from dsfetch.formats.items import Array, Items, batch_size

Facts = dict[str, Any]  # what `inspect` reports
Sample = tuple[Array, Any]  # an image, and its label or None
_MOST_LABELS_COUNTED = 1000


class Samples(NamedTuple):
    read: Callable[[], Iterator[Sample]]
    classes: tuple[str, ...] = ()
    encoded: Callable[[], Iterator[tuple[bytes, Any]]] | None = None  # the pictures' own files
    opened: Any = None  # what `load` can index as it is: a FileSet or an ImageSequence
    has_targets: bool = False  # its labels are amounts, and not classes


class MixedSizesError(DataError):
    """Images cannot share one array."""


def each(items: Items) -> Iterator[Sample]:
    for images, labels in items.batches():
        yield from zip(images, [None] * len(images) if labels is None else labels, strict=True)


def gather(data: Samples, source: object) -> Items:
    """Count and check the images, keeping them in a temporary file rather than in memory."""
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    labels: list[Any] = []
    shape: tuple[int, ...] = ()
    dtype = None
    pending = data.read()
    for first in pending:
        shape = shape if labels else first[0].shape
        batch = [first, *itertools.islice(pending, batch_size(shape, first[0].dtype) - 1)]
        for image, label in batch:
            if image.shape != shape:
                shape = _common_shape(shape, image.shape, f"{source}: item {len(labels) + 1:,}")
            labels.append(label)
        images = np.stack([_filling(shape, image[None])[0] for image, _ in batch])
        dtype = images.dtype if dtype is None else np.result_type(dtype, images.dtype)
        np.save(spool, images)
    if dtype is None:
        raise DataError(f"{source} holds no images.", hint="`dsfetch inspect` shows what it holds.")
    end = spool.tell()

    def read() -> Iterator[Array]:
        spool.seek(0, os.SEEK_SET)
        while spool.tell() < end:
            yield _filling(shape, np.load(spool).astype(dtype, copy=False))

    weakref.finalize(read, spool.close)
    items = Items(len(labels), shape, dtype, read, classes=data.classes)
    if (found := label_array(labels, source)) is None:
        return items
    if data.has_targets:
        return replace(items, labels=found.astype(np.float64))
    return items.with_labels(found, source)


def label_array(labels: list[Any], source: object) -> Array | None:
    if text := next((label for label in labels if isinstance(label, str | bytes)), None):
        raise UsageError(
            f"The labels of {source} are text, such as {text!r:.60}.",
            hint="Keep them with --to parquet --keep-encoded, or drop them with --label none.",
        )
    kinds = {None if label is None else np.shape(label) for label in labels}
    if len(kinds) > 1:
        message = f"{source} does not label all of its images in the same way."
        raise DataError(message, hint="Choose another column with --label, or none.")
    return None if kinds <= {None} else np.array(labels)


def _common_shape(shape: tuple[int, ...], other: tuple[int, ...], label: str) -> tuple[int, ...]:
    """Grey images among colour ones become RGB."""
    shorter, longer = sorted((shape, other), key=len)
    if len(shorter) != 2 or longer != (*shorter, 3):
        raise MixedSizesError(
            f"{label} has the shape {other}, but those before it have {shape}.",
            hint="Only images of one size fit in one array. Resize them with --size HxW.",
        )
    return longer


def _filling(shape: tuple[int, ...], images: Array) -> Array:
    return images if images.shape[1:] == shape else np.stack([images] * 3, axis=-1)


def narrowed(values: Array) -> Array:
    """Numbers read from text, as uint8 if that is what they are, and otherwise as floats."""
    with np.errstate(all="ignore"):
        small = values.astype(np.uint8)
        if np.array_equal(small, values):
            return small
        single = values.astype(np.float32)
    return values if ((single != values) & (abs(values) > 1 << 24)).any() else single


def label_counts(labels: Iterable[Any]) -> Facts:
    counts = Counter(int(label) for label in labels if isinstance(label, int | float | np.number))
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
