"""The one shape that every reader gives and every writer takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.errors import DataError
from dsfetch.text import human_size

Array = NDArray[Any]
_BATCH_BYTES = 1 << 19
_LARGEST_ITEM = 1 << 30


@dataclass(frozen=True, slots=True)
class Items:
    """Labelled images. Only the labels are in memory; `read` streams the images in batches."""

    count: int
    shape: tuple[int, ...]  # of one image: H x W, or H x W x C in RGB
    dtype: np.dtype[Any]
    read: Callable[[], Iterator[Array]]
    labels: Array | None = None  # int64, N or N x K. Amounts, as for regression, are float64
    classes: tuple[str, ...] = ()

    def batches(self) -> Iterator[tuple[Array, Array | None]]:
        start = 0
        for images in self.read():
            stop = start + len(images)
            yield images, None if self.labels is None else self.labels[start:stop]
            start = stop

    def whole(self) -> Array:
        """All of it in memory: for an array of labels, not for images."""
        empty = np.empty((0, *self.shape), self.dtype)
        return np.concatenate([empty, *self.read()])

    def mapped(self, change: Callable[[Array], Array]) -> Items:
        """These items with `change` applied to each batch of images."""
        sample = change(np.empty((0, *self.shape), self.dtype))
        read = self.read
        return replace(
            self, shape=sample.shape[1:], dtype=sample.dtype, read=lambda: map(change, read())
        )

    def with_labels(self, labels: Array, label: object) -> Items:
        if len(labels) != self.count:
            raise DataError(
                f"{label} has {len(labels):,} labels for {self.count:,} images.",
                hint="Give the labels that belong to these images.",
            )
        return replace(self, labels=whole_labels(labels, label))


Splits = Mapping[str, Items]


def batch_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, _BATCH_BYTES // max(1, math.prod(shape) * dtype.itemsize))


def from_array(array: Array) -> Items:
    step = batch_size(array.shape[1:], array.dtype)

    def read() -> Iterator[Array]:
        return (array[start : start + step] for start in range(0, len(array), step))

    return Items(len(array), array.shape[1:], array.dtype, read)


def read_batches(
    stream: IO[bytes], count: int, shape: tuple[int, ...], dtype: np.dtype[Any], label: object
) -> Iterator[Array]:
    """Rows that lie back to back in a stream, in the machine's byte order."""
    item_size = math.prod(shape) * dtype.itemsize
    if item_size > _LARGEST_ITEM:
        message = f"{label} has items of {human_size(item_size)}; the limit is 1 GiB."
        raise DataError(message, hint="Its header may be damaged. If not, save smaller items.")
    step = batch_size(shape, dtype) if item_size else max(count, 1)
    for start in range(0, count, step):
        wanted = min(step, count - start)
        data = read_up_to(stream, wanted * item_size)
        if len(data) < wanted * item_size:
            raise CutOffError(
                f"{label} is cut off: it holds {start + len(data) // item_size:,} of its "
                f"{count:,} items.",
                hint=COPY_AGAIN,
            )
        batch = np.frombuffer(data, dtype).reshape(wanted, *shape)
        yield batch.astype(dtype.newbyteorder("="), copy=False)


def read_up_to(stream: IO[bytes], size: int) -> bytes | bytearray:
    """Read `size` bytes or to the end. Memory follows what is there, not what a header claims."""
    most = 1 << 22
    if size <= most:
        return stream.read(size)
    data = bytearray()
    while len(data) < size and (chunk := stream.read(min(most, size - len(data)))):
        data += chunk
    return data


def check_shape(shape: tuple[int, ...], label: object) -> None:
    """Refuse a shape that NumPy cannot hold, even with no items."""
    if len(shape) > 16 or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 56:
        raise DataError(f"{label} is damaged: its header gives an impossible shape.")


def whole_labels(labels: Array, source: object) -> Array:
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    if labels.ndim > 2 or not np.array_equal(whole, labels):
        raise DataError(
            f"{source} does not hold labels.",
            hint="Labels are whole numbers: one for each image, or one row for each image.",
        )
    return whole


def compact_labels(labels: Array) -> Array:
    """Labels as uint8 where they fit, as the MNIST family and Keras store them."""
    for dtype in (np.uint8, np.int32) if labels.dtype.kind == "i" else ():
        if np.array_equal(narrow := labels.astype(dtype), labels):
            return narrow
    return labels
