"""Images in LMDB databases: Caffe's Datums, DIGITS jobs, bare image files, and text recognition."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import fs
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats import protobuf
from dsfetch.formats.images import pictures
from dsfetch.formats.images.sequence import ImageSequence, ImageTransforms
from dsfetch.formats.items import Array
from dsfetch.formats.lmdb.pages import Database
from dsfetch.formats.options import Sides
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import Facts, Sample, Samples, sample_facts
from dsfetch.formats.text.encodings import read_lines
from dsfetch.fs import StrPath

ORDER_FILE = "channel-order.txt"  # beside a database that dsfetch wrote


class NotAnImageError(DataError):
    """A value is no image at all, as opposed to a damaged one."""


@local_errors()
def read_lmdb(
    path: StrPath,
    split: str | None = None,
    *,
    channel_order: str = "bgr",
    size: Sides | None = None,
    pil: bool = False,
    transform: Callable[[Any], Any] | None = None,
    target_transform: Callable[[Any], Any] | None = None,
) -> LmdbImages:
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
    images = LmdbImages(found[name].absolute(), channel_order.lower(), list(filter(None, found)))
    return ImageTransforms(size, pil, transform, target_transform).of(images)


def databases_in(path: Path) -> dict[str, Path]:
    """The data files at a path, by split. A lone database's split has no name."""
    if not path.is_dir() or (path / "data.mdb").exists():
        return {"": path / "data.mdb" if path.is_dir() else path}
    return {
        inner.name.rpartition("_")[0]: inner / "data.mdb"
        for inner in fs.children(path)
        if inner.name.endswith(("_db", "_lmdb")) and (inner / "data.mdb").exists()
    }


class LmdbImages(ImageSequence):
    def __init__(self, path: Path, channel_order: str, splits: list[str]) -> None:
        self._path, self._order, self.splits = path, channel_order, splits
        self._database, self._decoder = Database(path), pictures.Decoder()
        self._has_texts = next(self._database.records(), (b"",))[0].startswith(b"image-0") and any(
            key.startswith(b"label-") for key, _, _ in self._database.records()
        )
        names = path.parent.parent / "labels.txt"
        has_names = path.parent.name.endswith("_db") and names.is_file()
        self.classes = list(filter(None, map(str.strip, read_lines(names)))) if has_names else []

    def __len__(self) -> int:
        return len(self._places) if self._has_texts else self._database.count

    def __iter__(self) -> Iterator[Any]:
        return (self._shown(*item) for item in self._in_order())

    def __reduce__(self) -> tuple[Any, ...]:
        return LmdbImages, (self._path, self._order, self.splits), self._transforms_state()

    @cached_property
    def keys(self) -> list[bytes]:
        return [key for key, _, _ in self._database.records()]

    @cached_property
    def _places(self) -> Array:
        """For each item, where its value starts and stops; and then its text, if it has one."""
        if not self._has_texts:
            spans = array("q", (at for _, *span in self._database.records() for at in span))
            return np.array(spans).reshape(-1, 2)
        places = {key: span for key, *span in self._database.records()}
        try:
            keys = [key for key in places if key.startswith(b"image-")]
            rows = [places[key] + places[b"label-" + key[6:]] for key in keys]
        except KeyError as exc:
            raise DataError(f"{self._path} is damaged: it has no {exc}.") from exc
        stated = self._database.data[slice(*places.get(b"num-samples", (0, 0)))]
        if stated and stated.strip() != b"%d" % len(rows):
            raise DataError(f"{self._path} has {len(rows):,} images, but says {stated[:20]!r}.")
        return np.array(rows)

    def _item(self, index: int) -> Sample:
        return self._decoded(index, *self._stored(index))

    def _stored(self, index: int) -> tuple[bytes, str | None]:
        start, stop, *text = self._places[index].tolist()
        data = self._database.data
        return data[start:stop], data[slice(*text)].decode(errors="replace") if text else None

    def _in_order(self) -> Iterator[Sample]:
        if self._has_texts:
            yield from map(self._item, range(len(self)))
            return
        # Raw Datums mostly differ only in their pixels, so the bytes around those are parsed once.
        head, size, shape, data = b"\xff", 0, (0, 0, 0), self._database.data
        labels: dict[bytes, int] = {}
        for index, (_, start, stop) in enumerate(self._database.records()):
            value = data[start:stop]
            label = labels.get(value[size:]) if value.startswith(head) else None
            if label is not None and len(value) >= size:
                planes: Array = np.ndarray(shape, np.uint8, value, len(head))
                yield planes.copy() if len(shape) == 2 else self._pixels(planes), label
                continue
            image, number = self._decoded(index, value, None)
            yield image, number
            datum = protobuf.parse("Datum", value) if value[:1] == b"\x08" else None
            if datum and not datum.encoded and len(datum.data) == image.size == image.nbytes:
                if not value.startswith(head) and datum.SerializeToString() == value:
                    sides = {key: getattr(datum, key) for key in ("channels", "height", "width")}
                    size = type(datum)(**sides, data=datum.data).ByteSize()
                    head, labels = value[: size - image.size], {}
                    shape = image.shape[2:] + image.shape[:2]
                if value.startswith(head) and value[len(head) : size] == datum.data:
                    labels[value[size:]] = number

    def _pixels(self, planes: Array) -> Array:
        if len(planes) == 1:
            return np.array(planes[0])
        order = [2, 1, 0] if len(planes) == 3 and self._order == "bgr" else range(len(planes))
        image = np.empty((*planes.shape[1:], len(planes)), planes.dtype)
        for channel, plane in enumerate(order):  # much faster than copying a transposed view
            image[:, :, channel] = planes[plane]
        return image

    def _decoded(self, index: int, value: bytes, text: str | None) -> Sample:
        where = f"{self._path}: record {index + 1:,}"
        stored, label = _unwrapped(value, text, where)
        if isinstance(stored, bytes):
            return self._decoder.array(stored, where), label
        return self._pixels(stored), label


def _unwrapped(value: bytes, text: str | None, where: str) -> tuple[bytes | Array, Any]:
    """A picture's file or its planes, and its label."""
    if pictures.kind_of(value) or text is not None:
        return value, -1 if text is None else text
    is_annotated = value[:1] == b"\x0a"
    datum = protobuf.parse("AnnotatedDatum" if is_annotated else "Datum", value)
    datum = datum.datum if datum and is_annotated else datum
    if datum is None or not (datum.data or datum.float_data):
        raise NotAnImageError(f"{where} is neither a Datum nor an image.")
    label = datum.label if datum.HasField("label") else -1
    shape = (datum.channels, datum.height, datum.width)
    data, count = datum.data, math.prod(shape)
    if datum.encoded or (len(data) != count and pictures.kind_of(data)):
        return data, label
    if not data:
        values = np.array(datum.float_data, np.float32)
    else:  # some scripts store floats' bytes
        values = np.frombuffer(data, {4 * count: "<f4", 8 * count: "<f8"}.get(len(data), "u1"))
    if min(shape) < 1 or len(values) != count:
        raise DataError(f"{where} has {len(values):,} values, which do not fit {shape}.")
    return values.reshape(shape), label


class FirstRecord(NamedTuple):
    key: bytes
    is_encoded: bool = False
    is_raw_colour: bool = False
    has_boxes: bool = False


def first_record(path: Path) -> FirstRecord:
    database = Database(path)
    key, start, stop = next(database.records(), (b"", 0, 0))
    value = database.data[start:stop]
    with suppress(DataError):  # reading it gives the cause
        stored, _ = _unwrapped(value, None, "")
        is_encoded = isinstance(stored, bytes)
        is_raw_colour = not is_encoded and len(stored) == 3
        return FirstRecord(key, is_encoded, is_raw_colour, has_boxes=value[:1] == b"\x0a")
    return FirstRecord(key)


class DatabaseFile(NamedTuple):
    path: Path
    channel_order: str
    is_encoded: bool
    splits: list[str]  # of the job that it is part of

    def open(self) -> Samples:
        images = LmdbImages(self.path.absolute(), self.channel_order, self.splits)
        encoded = partial(_encoded, images) if self.is_encoded else None
        return Samples(partial(_labelled, images), tuple(images.classes), encoded, images)


def _labelled(images: LmdbImages) -> Iterator[Sample]:
    return ((image, None if label == -1 else label) for image, label in images._in_order())


def _encoded(images: LmdbImages) -> Iterator[tuple[bytes, Any]]:
    for index in range(len(images)):
        where = f"{images._path}: record {index + 1:,}"
        stored, label = _unwrapped(*images._stored(index), where)
        if not isinstance(stored, bytes):
            raise DataError(f"{where} is not encoded, though the first record is.")
        yield stored, None if label == -1 else label


def inspect(path: Path) -> Facts:
    found = {split: _facts(read_lmdb(path, split)) for split in databases_in(path)}
    records = sum(facts["records"] for facts in found.values())
    return found.get("") or {"records": records, "splits": found}


def _facts(images: LmdbImages) -> Facts:
    more: Facts = {"classes": images.classes} if images.classes else {}
    more |= {"keys": images._database.count} if images._has_texts else {}
    with suppress(DataError):
        return sample_facts(_labelled(images)) | more
    problems, has_labels = Problems(), False
    for index in range(len(images._places)):  # again, slowly, to find each problem
        try:
            has_labels |= images._item(index)[1] != -1
        except DataError as exc:
            if isinstance(exc, NotAnImageError) and not has_labels and not problems:
                return {"records": len(images), "values": "not all images"}
            problems.add(exc)
    problems.raise_any()
    return {"records": len(images)} | more
