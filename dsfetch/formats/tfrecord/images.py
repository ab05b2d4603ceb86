"""Images that are kept in a TFRecord file's Examples."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats import protobuf
from dsfetch.formats.images import pictures
from dsfetch.formats.items import Array, Splits
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Sample, Samples, assumed_square, each, square_shape
from dsfetch.formats.shaping import check_size
from dsfetch.formats.tfrecord import framing
from dsfetch.formats.tfrecord.examples import LABELS, read_tfrecord
from dsfetch.text import some

_Example = dict[str, Any]
_IMAGE = re.compile(r"image|img|^(x|features|pixels)$")
_NOT_IMAGE = re.compile(r"mask|seg|name|source_id|key|format|object|class")
_ABOUT = re.compile(
    r"(image/)?(height|width|depth|channels|shape|dtype|encoding|format|colorspace)"
)
_READ_THEM = "`dsfetch inspect` shows its features, and dsfetch.read_tfrecord reads them."
_SAMPLE = 20
_DIGITS_CODES = {"png": 1, "jpeg": 2}


class _Features(NamedTuple):
    image: str
    label: str | None
    dtype: np.dtype[Any]  # of raw bytes
    shape: tuple[int, ...]  # for records that do not give theirs


def samples(path: Path, options: ReadOptions) -> list[Samples]:
    first = list(itertools.islice(read_tfrecord(path), _SAMPLE))
    if not first:
        return [Samples("", lambda: iter(()))]
    try:
        features = _features(first, path, options)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as exc:
        raise DataError(f"{path} holds no image that dsfetch knows.", hint=_READ_THEM) from exc

    def stored() -> Iterator[tuple[Any, Any, str]]:
        for number, record in enumerate(read_tfrecord(path), 1):
            where = f"{path}: record {number:,}"
            try:
                yield _image(record, features), _label(record, features.label), where
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as exc:
                raise DataError(f"{where} is not like the first records.", hint=_READ_THEM) from exc

    def read() -> Iterator[Sample]:
        decoder = pictures.Decoder()
        for image, label, where in stored():
            yield decoder.array(image, where) if isinstance(image, bytes) else image, label

    def encoded() -> Iterator[tuple[bytes, Any]]:
        for image, label, where in stored():
            if not isinstance(image, bytes):
                raise DataError(f"{where} is not encoded, though the first record is.")
            yield image, label

    return [Samples("", read, encoded=encoded if _is_encoded(first[0], features.image) else None)]


def _features(records: list[_Example], path: Path, options: ReadOptions) -> _Features:
    first = records[0]
    named = [k for k, v in first.items() if _IMAGE.search(k) and isinstance(v, bytes | np.ndarray)]
    image = max(named, key=lambda key: (not _NOT_IMAGE.search(key), len(first[key])))
    others = [key for key in first if key != image and not _ABOUT.fullmatch(key)]
    label = _label_feature(others, path, options)
    if others := [key for key in others if key != label and options.label != "none"]:
        progress.warn(
            f"Left out these features of {path}: {some(others)}. --label names the label."
        )
    if _is_encoded(first, image):
        return _Features(image, label, np.dtype("u1"), ())
    size, dtype = len(first[image]), np.dtype("u1")
    shape = _stated_shape(first) or options.shape
    if isinstance(first[image], bytes):
        stated = first.get("dtype", b"").decode() or options.dtype
        dtype = np.dtype(stated) if stated else _bytes_type(records, image, shape, path)
        if dtype.kind not in "buif":
            raise ValueError(dtype)
        size //= dtype.itemsize
    if not _stated_shape(first):
        check_size(shape := shape or assumed_square(size, path), size, path)
    return _Features(image, label, dtype, shape or ())


def _label_feature(names: list[str], path: Path, options: ReadOptions) -> str | None:
    if options.label is None:
        return next((key for key in LABELS if key in names), None)
    if options.label != "none" and options.label not in names:
        hint = f"Its other features: {some(names, 20)}."
        raise UsageError(f"{path} has no feature {options.label!r}.", hint=hint)
    return options.label if options.label in names else None


def _bytes_type(
    records: list[_Example], key: str, shape: tuple[int, ...] | None, path: Path
) -> np.dtype[Any]:
    """Bytes are pixels, unless their count or their pattern suggests wider numbers."""
    size, data = len(records[0][key]), b"".join(record[key] for record in records)
    if shape:
        is_sure = size in (math.prod(shape), 3 * math.prod(shape[:2]))
        rivals = [t for t in ("float32", "float64", "uint16") if _fit(size, t, shape)] or ["uint8"]
    else:
        rivals = [t for t in ("float32", "float64", "int64", "int32") if _looks_like(data, size, t)]
        is_sure = not rivals
    if not is_sure:
        raise UsageError(
            f"{path} does not say what kind of numbers the {size:,} bytes of {key} are.",
            hint=f"Say it, as in --dtype {rivals[0]}.",
        )
    return np.dtype("u1")


def _fit(size: int, dtype: str, shape: tuple[int, ...]) -> bool:
    return size / np.dtype(dtype).itemsize in (math.prod(shape), 3 * math.prod(shape[:2]))


def _looks_like(data: bytes, size: int, dtype: str) -> bool:
    if size % np.dtype(dtype).itemsize or len(data) % np.dtype(dtype).itemsize:
        return False
    with np.errstate(all="ignore"):
        values = np.frombuffer(data, dtype)
        sizes = abs(values[values != 0].astype(np.float64))
    return len(sizes) > 0 and bool(((sizes > 1e-12) & (sizes < 1 << 16)).all())


def _is_encoded(record: _Example, key: str) -> bool:
    is_raw = "dtype" in record or ("encoding" in record and not _number(record, "encoding"))
    return isinstance(record[key], bytes) and not is_raw and bool(pictures.kind_of(record[key]))


def _number(record: _Example, name: str) -> int:
    value = record.get(name, record.get(f"image/{name}"))
    return 0 if value is None else int(value[0])


def _stated_shape(record: _Example) -> tuple[int, ...]:
    if isinstance(shape := record.get("shape", record.get("image/shape")), np.ndarray):
        return tuple(map(int, shape))
    depth = _number(record, "depth") or _number(record, "channels")
    sides = (_number(record, "height"), _number(record, "width"))
    return (*sides, *[depth] * (depth > 1)) if sides[0] else ()


def _image(record: _Example, features: _Features) -> bytes | Array:
    data = record[features.image]
    if _is_encoded(record, features.image):
        return bytes(data)
    if isinstance(data, bytes):
        data = np.frombuffer(data, features.dtype).astype(features.dtype.newbyteorder("="))
    shape = _stated_shape(record) or features.shape or square_shape(len(data)) or (-1,)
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
