"""Images in LMDB databases: Caffe's Datums, DIGITS jobs, and bare image files."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from dsfetch import fs
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats import protobuf
from dsfetch.formats.images import pictures
from dsfetch.formats.items import Array, Splits
from dsfetch.formats.lmdb import lmdb_file
from dsfetch.formats.samples import Facts, ReadOptions, Sample, Samples, each, sample_facts
from dsfetch.formats.text.lines import read_lines
from dsfetch.fs import StrPath


class NotAnImageError(DataError):
    """A value is no image at all, as opposed to a damaged one."""


@local_errors()
def read_lmdb(path: StrPath, split: str | None = None, *, channel_order: str = "bgr") -> LmdbImages:
    """A sequence of `(image, label)` from a database, or from one split of a DIGITS job.

    Images are H x W (x C, in RGB): uint8, or float for float Datums. `channel_order` says how
    raw Datums are stored, which nothing in a database records. With no label, it is -1.
    """
    found = databases_in(Path(path))
    name = split or ("train" if "train" in found else next(iter(found), ""))
    if not found:
        raise DataError(f"{path} holds no data.mdb.", hint="Give an LMDB folder or a DIGITS job.")
    if name not in found or channel_order.lower() not in ("bgr", "rgb"):
        hint = f"Its splits: {', '.join(found) or 'none'}. The channel order is 'bgr' or 'rgb'."
        raise UsageError(f"{path} has no split {name!r} in the order {channel_order!r}.", hint=hint)
    return LmdbImages(found[name].absolute(), channel_order.lower(), list(filter(None, found)))


def databases_in(path: Path) -> dict[str, Path]:
    """The data files at a path, by split. A lone database's split has no name."""
    if not path.is_dir() or (path / "data.mdb").exists():
        return {"": path / "data.mdb" if path.is_dir() else path}
    return {
        inner.name.rpartition("_")[0]: inner / "data.mdb"
        for inner in fs.children(path)
        if inner.name.endswith(("_db", "_lmdb")) and (inner / "data.mdb").exists()
    }


class LmdbImages:
    def __init__(self, path: Path, channel_order: str, splits: list[str]) -> None:
        self._path, self._order, self.splits = path, channel_order, splits
        self._pid, self._environment = os.getpid(), lmdb_file.environment(path)
        names = path.parent.parent / "labels.txt"
        has_names = path.parent.name.endswith("_db") and names.is_file()
        self.classes = (
            [line.strip() for line in read_lines(names) if line.strip()] if has_names else []
        )

    def __len__(self) -> int:
        with self._reading() as transaction:
            return int(transaction.stat()["entries"])

    def __getitem__(self, index: SupportsIndex) -> tuple[Array, int]:
        key = self.keys[operator.index(index)]
        with self._reading() as transaction:
            return self._decode(key, transaction.get(key) or b"")

    def __iter__(self) -> Iterator[tuple[Array, int]]:
        # Raw Datums mostly differ only in their pixels, so the bytes around those are parsed once.
        head, size, shape = b"\xff", 0, (0, 0, 0)
        labels: dict[bytes, int] = {}
        with self._reading() as transaction:
            for key, value in transaction.cursor():
                label = labels.get(value[size:]) if value.startswith(head) else None
                if label is not None and len(value) >= size:
                    planes: Array = np.ndarray(shape, np.uint8, value, len(head))
                    yield planes.copy() if len(shape) == 2 else self._pixels(planes), label
                    continue
                image, label = self._decode(key, value)
                yield image, label
                datum = protobuf.parse("Datum", value) if value[:1] == b"\x08" else None
                if datum and not datum.encoded and len(datum.data) == image.size == image.nbytes:
                    if not value.startswith(head) and datum.SerializeToString() == value:
                        front = type(datum)(
                            channels=datum.channels,
                            height=datum.height,
                            width=datum.width,
                            data=datum.data,
                        )
                        size = front.ByteSize()
                        head, labels = value[: size - image.size], {}
                        shape = image.shape[2:] + image.shape[:2]
                    if value.startswith(head) and value[len(head) : size] == datum.data:
                        labels[value[size:]] = label

    def __reduce__(self) -> tuple[Any, ...]:
        return LmdbImages, (self._path, self._order, self.splits)

    @cached_property
    def keys(self) -> list[bytes]:
        with self._reading() as transaction:
            return list(transaction.cursor().iternext(values=False))

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        if self._pid != os.getpid():  # a forked DataLoader worker needs a handle of its own
            self._environment.close()
            self._pid, self._environment = os.getpid(), lmdb_file.environment(self._path)
        try:
            with self._environment.begin() as transaction:
                yield transaction
        except lmdb_file.library().Error as exc:
            raise DataError(f"{self._path} is damaged: {exc}.", hint="Get it again.") from exc

    def _pixels(self, planes: Array) -> Array:
        if len(planes) == 1:
            return np.array(planes[0])
        order = [2, 1, 0] if len(planes) == 3 and self._order == "bgr" else range(len(planes))
        image = np.empty((*planes.shape[1:], len(planes)), planes.dtype)
        for channel, plane in enumerate(order):  # much faster than copying a transposed view
            image[:, :, channel] = planes[plane]
        return image

    def _decode(self, key: bytes, value: bytes) -> tuple[Array, int]:
        where = f"{self._path}: the value at {key[:60]!r}"
        if pictures.kind_of(value):
            return pictures.decode(value, where), -1
        is_annotated = value[:1] == b"\x0a"
        datum = protobuf.parse("AnnotatedDatum" if is_annotated else "Datum", value)
        datum = datum.datum if datum and is_annotated else datum
        if datum is None or not (datum.data or datum.float_data):
            raise NotAnImageError(f"{where} is neither a Datum nor an image.")
        label = datum.label if datum.HasField("label") else -1
        shape = (datum.channels, datum.height, datum.width)
        data, count = datum.data, math.prod(shape)
        if datum.encoded or (len(data) != count and pictures.kind_of(data)):
            return pictures.decode(data, where), label
        if not data:
            values = np.array(datum.float_data, np.float32)
        else:  # some scripts store floats' bytes
            widths = {4 * count: "<f4", 8 * count: "<f8"}
            values = np.frombuffer(data, widths.get(len(data), "u1"))
        if min(shape) < 1 or len(values) != count:
            raise DataError(f"{where} has {len(values):,} values, which do not fit {shape}.")
        return self._pixels(values.reshape(shape)), label


def samples(path: Path, options: ReadOptions) -> list[Samples]:
    def read(images: LmdbImages) -> Iterator[Sample]:
        return ((image, None if label == -1 else label) for image, label in images)

    found = {
        name: read_lmdb(path, name, channel_order=options.channel_order)
        for name in databases_in(path)
    }
    return [Samples(name, partial(read, db), tuple(db.classes)) for name, db in found.items()]


def inspect(path: Path) -> Facts:
    found: dict[str, Facts] = {}
    for split, read, classes in samples(path, ReadOptions()):
        try:
            found[split] = sample_facts(read()) | ({"classes": list(classes)} if classes else {})
        except NotAnImageError:
            database = read_lmdb(path, split)
            if _starts_with_a_datum(database):
                raise
            found[split] = {"records": len(database), "values": "not all images"}
    records = sum(facts["records"] for facts in found.values())
    return found.get("") or {"records": records, "splits": found}


def _starts_with_a_datum(database: LmdbImages) -> bool:
    try:
        return database[0][1] != -1
    except NotAnImageError:
        return False


def write_lmdb(splits: Splits, folder: Path, name: str) -> None:
    """Raw Datums in BGR, as Caffe's convert_imageset writes them."""
    for split, items in splits.items():
        pictures.check_writable(items, split, "lmdb", (np.uint8, np.float32))
        lmdb_file.write(folder / f"{split}_lmdb", map(_datum, each(items)))


def _datum(sample: Sample) -> bytes:
    image, label = sample
    planes = image[None] if image.ndim == 2 else image.transpose(2, 0, 1)[::-1]
    channels, height, width = planes.shape
    datum = protobuf.message_class("Datum")(
        channels=channels, height=height, width=width, label=label
    )
    if image.dtype == np.uint8:
        datum.data = planes.tobytes()
    else:
        datum.float_data.extend(planes.ravel().tolist())
    return bytes(datum.SerializeToString())
