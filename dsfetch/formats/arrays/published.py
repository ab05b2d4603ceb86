"""Datasets as their authors published them, read as an entry's `read` table says."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError
from dsfetch.formats.arrays import idx, mat, npy
from dsfetch.formats.items import Array, Items, from_array, read_batches


class SplitFiles(NamedTuple):
    images: list[Path]
    labels: Path | None
    options: Mapping[str, Any]


def read_split(reader: Callable[[SplitFiles], Items], files: SplitFiles) -> Items:
    """One split, with the corrections that the options ask for."""
    options = files.options
    if not files.images:
        raise DataError(
            "The entry names no `images` for this split.", hint="Check its `read.splits`."
        )
    try:
        items = reader(files)
    except FileNotFoundError as exc:
        raise DataError(
            f"The dataset has no file {exc.filename}.", hint="Check the entry's `read.splits`."
        ) from exc
    if options.get("transpose") and len(items.shape) >= 2:
        items = items.mapped(lambda images: images.swapaxes(1, 2))
    if items.labels is None:
        return items
    labels = items.labels
    if 0 <= (column := options.get("label_column", -1)) < sum(labels.shape[1:]):
        labels = labels[:, column]
    return items.with_labels(labels - options.get("label_offset", 0), files.images[0])


def read_idx_split(files: SplitFiles) -> Items:
    return _labelled(idx.open_array(files.images[0]), files, idx.read_idx)


def read_npz(files: SplitFiles) -> Items:
    """Paths are `FILE:KEY`, or FILE alone for its first array."""

    def array(path: Path) -> Items:
        name, _, key = path.name.partition(":")
        arrays = npy.open_arrays(path.with_name(name))
        if (found := arrays.get(key or next(iter(arrays), ""))) is None:
            raise DataError(f"{path.with_name(name)} has no array {key!r}, only {list(arrays)}.")
        return found

    return _labelled(array(files.images[0]), files, lambda path: array(path).whole())


def read_cifar_python(files: SplitFiles) -> Items:
    from dsfetch.formats.arrays.safe_pickle import load_dict

    images, labels = [], []
    for path in files.images:
        batch = load_dict(path)
        try:
            images.append(batch["data"].reshape(-1, 3, 32, 32))
            labels.append(np.array(batch[files.options.get("label_key", "labels")], np.int64))
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as exc:
            raise DataError(f"{path} is not a CIFAR batch ({exc!r}).") from exc
    items = from_array(np.concatenate(images).transpose(0, 2, 3, 1))
    return items.with_labels(np.concatenate(labels), files.images[0])


def read_cifar_binary(files: SplitFiles) -> Items:
    """Each record is its label bytes, the wanted one last, and then three planes."""
    width = max(0, files.options.get("label_column", 0)) + 1
    rows = np.concatenate([_records(path, (width + 3072,)).whole() for path in files.images])
    images = rows[:, width:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return from_array(images).with_labels(rows[:, :width], files.images[0])


def read_stl10(files: SplitFiles) -> Items:
    planes = _records(files.images[0], (3, 96, 96))  # each is column-major
    images = planes.mapped(lambda batch: batch.transpose(0, 3, 2, 1))
    return _labelled(images, files, lambda path: _records(path, ()).whole())


def read_svhn(files: SplitFiles) -> Items:
    path = files.images[0]
    arrays = mat.read_arrays(path)
    try:
        images, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"].reshape(-1)
    except (KeyError, ValueError) as exc:
        raise DataError(f"{path} is not an SVHN file: it has {list(arrays)}.") from exc
    return from_array(images).with_labels(labels % 10, path)  # the digit zero is stored as 10


def read_usps(files: SplitFiles) -> Items:
    """LIBSVM text: a label, then `index:value` pairs counted from 1. Absent values are zero."""
    path = files.images[0]
    lines = [line.split() for line in path.read_bytes().splitlines() if line.strip()]
    images, labels = np.zeros((len(lines), 256)), np.zeros(len(lines))
    for row, (label, *pairs) in enumerate(lines):
        try:
            labels[row] = float(label)
            for index, value in (pair.split(b":") for pair in pairs):
                images[row, range(1, 257).index(int(index))] = float(value)
        except ValueError as exc:
            raise DataError(f"{path}: row {row + 1} is not LIBSVM text of 256 values.") from exc
    if not (abs(images) < np.finfo(np.float32).max).all():
        raise DataError(f"{path} holds a value that is no number, or too large.")
    return from_array(images.astype(np.float32).reshape(-1, 16, 16)).with_labels(labels, path)


def _records(path: Path, shape: tuple[int, ...]) -> Items:
    """A file of bytes with no header."""
    count, extra = divmod(path.stat().st_size, math.prod(shape))
    if extra:
        raise DataError(f"{path} does not hold whole records of {math.prod(shape):,} bytes.")

    def read() -> Iterator[Array]:
        with open(path, "rb") as stream:
            yield from read_batches(stream, count, shape, np.dtype(np.uint8), path)

    return Items(count, shape, np.dtype(np.uint8), read)


def _labelled(images: Items, files: SplitFiles, read: Callable[[Path], Array]) -> Items:
    return images.with_labels(read(files.labels), files.labels) if files.labels else images
