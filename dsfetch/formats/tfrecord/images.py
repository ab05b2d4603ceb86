"""Images that are kept in a TFRecord file's Examples."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError
from dsfetch.formats import protobuf
from dsfetch.formats.images import pictures
from dsfetch.formats.items import Array, Splits
from dsfetch.formats.samples import Sample, Samples, each
from dsfetch.formats.tfrecord import framing
from dsfetch.formats.tfrecord.examples import read_tfrecord

_Example = dict[str, Any]
READ_THEM = "`dsfetch inspect` shows its features, and dsfetch.read_tfrecord reads them."
NOT_IMAGES = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
_DIGITS_CODES = {"png": 1, "jpeg": 2}


class ExampleFile(NamedTuple):
    path: Path
    image: str  # the names of two features
    label: str | None
    is_encoded: bool = False
    dtype: str = "u1"  # of raw bytes
    shape: tuple[int, ...] = ()  # for records that do not give theirs

    def open(self) -> Samples:
        return Samples(self._decoded, encoded=self._encoded if self.is_encoded else None)

    def _stored(self) -> Iterator[tuple[Any, Any, str]]:
        for number, record in enumerate(read_tfrecord(self.path), 1):
            where = f"{self.path}: record {number:,}"
            try:
                image, label = _image(record, self), _label(record, self.label)
            except NOT_IMAGES as exc:
                raise DataError(f"{where} is not like the first records.", hint=READ_THEM) from exc
            if isinstance(label, np.floating | np.ndarray) and (label != label.round()).any():
                hint = f"Choose another feature with --label, or none. {READ_THEM}"
                raise DataError(f"{where}: the label {label!s:.60} is not a class.", hint=hint)
            yield image, label, where

    def _decoded(self) -> Iterator[Sample]:
        decoder = pictures.Decoder()
        for image, label, where in self._stored():
            yield decoder.array(image, where) if isinstance(image, bytes) else image, label

    def _encoded(self) -> Iterator[tuple[bytes, Any]]:
        for image, label, where in self._stored():
            if not isinstance(image, bytes):
                raise DataError(f"{where} is not encoded, though the first record is.")
            yield image, label


def is_encoded(record: _Example, key: str) -> bool:
    is_raw = "dtype" in record or ("encoding" in record and not _number(record, "encoding"))
    return isinstance(record[key], bytes) and not is_raw and bool(pictures.kind_of(record[key]))


def _number(record: _Example, name: str) -> int:
    value = record.get(name, record.get(f"image/{name}"))
    return 0 if value is None else int(value[0])


def stated_shape(record: _Example) -> tuple[int, ...]:
    if isinstance(shape := record.get("shape", record.get("image/shape")), np.ndarray):
        return tuple(map(int, shape))
    depth = _number(record, "depth") or _number(record, "channels")
    sides = (_number(record, "height"), _number(record, "width"))
    return (*sides, *[depth] * (depth > 1)) if sides[0] else ()


def _image(record: _Example, features: ExampleFile) -> bytes | Array:
    data = record[features.image]
    if is_encoded(record, features.image):
        return bytes(data)
    if isinstance(data, bytes):
        data = np.frombuffer(data, features.dtype)
        data = data.astype(data.dtype.newbyteorder("="))
    shape = stated_shape(record) or features.shape or (-1,)
    if len(shape) == 2 and len(data) == 3 * math.prod(shape):
        shape += (3,)
    image: Array = data.reshape(shape)
    return image


def _label(record: _Example, key: str | None) -> Any:
    if key is None or (value := record[key]) is None:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value[0] if len(value) == 1 else np.array(value, np.float64)


def write_tfrecord(splits: Splits, folder: Path, name: str) -> None:
    """With the features that DIGITS uses, and `shape` and `dtype` for what those cannot say."""
    for split, items in splits.items():
        height, width, depth = (*items.shape, 1, 1, 1)[:3]
        numbers = {"height": [height], "width": [width], "depth": [depth], "encoding": [0]}
        example = protobuf.message_class("SequenceExample")()
        add = example.context.entries.add
        for key, values in (numbers | {"shape": list(items.shape)}).items():
            add(key=key.encode()).value.int64.value.extend(values)
        add(key=b"dtype").value.bytes.value.append(items.dtype.str.encode())
        pixels = add(key=b"image_raw").value.bytes.value
        labels = None if items.labels is None else add(key=b"label").value.int64.value
        with open(folder / f"{split}.tfrecord", "wb") as out:
            for image, label in each(items):
                pixels[:] = [image.tobytes()]
                if labels is not None:
                    labels[:] = label.reshape(-1).tolist()
                out.write(framing.frame(example.SerializeToString()))


def write_encoded(source: Samples, folder: Path, split: str) -> None:
    """`image_raw` holds each picture's own file, and `encoding` is DIGITS' number for its kind."""
    assert source.encoded
    with open(folder / f"{split}.tfrecord", "wb") as out:
        for data, label in source.encoded():
            example = protobuf.message_class("SequenceExample")()
            add = example.context.entries.add
            add(key=b"image_raw").value.bytes.value.append(data)
            code = _DIGITS_CODES.get(pictures.kind_of(data) or "", -1)
            add(key=b"encoding").value.int64.value.append(code)
            if isinstance(label, str):
                add(key=b"label").value.bytes.value.append(label.encode())
            elif label is not None:
                add(key=b"label").value.int64.value.extend(map(int, np.ravel(label)))
            out.write(framing.frame(example.SerializeToString()))
