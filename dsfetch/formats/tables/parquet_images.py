"""Labelled images in Parquet, as the Hugging Face Hub stores them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.images import pictures, png
from dsfetch.formats.items import Items, Splits
from dsfetch.formats.samples import Sample, Samples, each
from dsfetch.formats.tables import parquet
from dsfetch.formats.tables.rows import Batches, arrow

_BATCH_BYTES = 8 << 20
USUAL_NAMES = ("image", "img", "picture", "photo", "jpg", "png")


class ImageColumns(NamedTuple):
    path: Path
    image: str
    label: str | None
    numbers: Mapping[str, int] | None  # for labels that are text
    classes: tuple[str, ...]
    is_tensor: bool

    def open(self) -> Samples:
        return Samples(self._decoded, self.classes, None if self.is_tensor else self._encoded)

    def _encoded(self) -> Iterator[tuple[bytes, Any]]:
        return ((data, label) for data, label, _ in self._stored())

    def _decoded(self) -> Iterator[Sample]:
        decoder = pictures.Decoder()
        for data, label, where in self._stored():
            yield decoder.array(data, where) if isinstance(data, bytes) else data, label

    def _stored(self) -> Iterator[tuple[Any, Any, str]]:
        path, label, columns = self.path, self.label, [self.image, *filter(None, [self.label])]
        if not set(columns) <= set(parquet.schema_of([path]).names):
            raise DataError(f"{path} has other columns than the first file.", hint="Give it alone.")
        row = missing = 0
        for table in parquet.rows([path], columns).batches():
            if is_tensor(table[0].type) and table.num_rows:
                images = table[0].combine_chunks().to_numpy_ndarray()
            else:
                images = list(map(_bytes, table[0].to_pylist()))
            labels = table[1].to_pylist() if label else [None] * table.num_rows
            for data, value in zip(images, labels, strict=True):
                row, missing = row + 1, missing + (bool(label) and value is None)
                yield data, label and _label(value, self.numbers, path), f"{path}: row {row:,}"
        if missing:
            text = f"{path} has no label for {missing:,} of its images. They get -1."
            notes.add(notes.Code.NO_LABELS, text)


def is_tensor(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.fixed_shape_tensor"


def image_columns(paths: list[Path], schema: Any) -> list[str]:
    names = [field.name for field in schema if "binary" in str(field.type)]
    tables = parquet.rows(paths, names).batches() if names else iter(())
    head: list[Any] = next(
        (table.slice(0, 5).to_pylist() for table in tables if table.num_rows), []
    )
    found = [name for name in names if any(pictures.kind_of(_bytes(row[name])) for row in head)]
    return found or [f.name for f in schema if is_tensor(f.type) and f.name in USUAL_NAMES]


def _bytes(value: Any) -> bytes:
    value = value.get("bytes") if isinstance(value, dict) else value
    return value if isinstance(value, bytes) else b""


def _label(value: Any, numbers: Mapping[str, int] | None, path: Path) -> Any:
    if value is None:
        return -1
    if numbers is not None:
        return numbers[str(value)]
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(v, int | float) and abs(v) < 1 << 62 and v == int(v) for v in values):
        hint = "Choose another column with --label, or none."
        raise UsageError(f"The label {value!r:.60} in {path} is not a class.", hint=hint)
    return np.array(value, np.int64) if isinstance(value, list) else int(value)


def write_images(splits: Splits, folder: Path, name: str) -> None:
    """Pictures as PNG. Any other array is a tensor, which keeps its shape and type."""
    for split, items in splits.items():
        if png.is_picture(items):
            batches = _picture_batches(((png.encoded(x), y) for x, y in each(items)), items.classes)
        else:
            batches = _tensor_batches(items)
        parquet.write_parquet(batches, folder / f"{split}.parquet")


def write_encoded(source: Samples, folder: Path, split: str) -> None:
    assert source.encoded
    batches = _picture_batches(source.encoded(), source.classes)
    parquet.write_parquet(batches, folder / f"{split}.parquet")


def _picture_batches(found: Iterable[tuple[bytes, Any]], classes: tuple[str, ...]) -> Batches:
    pa = arrow()
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    files, labels, size = list[Any](), list[Any](), 0
    for item in itertools.chain(found, [None]):
        if item is None or size > _BATCH_BYTES:
            yield _table(pa.array(files, kind), labels, classes, {"image": {"_type": "Image"}})
            files, labels, size = [], [], 0
        if item:
            files.append({"bytes": item[0]})
            labels.append(item[1])
            size += len(item[0])


def _tensor_batches(items: Items) -> Batches:
    if not items.count or not items.shape or items.dtype == bool:
        raise UsageError(
            f"parquet cannot hold {items.count} {items.dtype} items of shape {items.shape}.",
            hint="Use --to npy.",
        )
    for images, labels in items.batches():
        column = arrow().FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(images))
        yield _table(column, [] if labels is None else list(labels), items.classes, {})


def _table(
    images: Any, labels: list[Any], classes: tuple[str, ...], features: dict[str, Any]
) -> Any:
    columns = {"image": images}
    if labels and isinstance(labels[0], str):
        columns["text"] = labels
    elif labels and labels[0] is not None:
        columns["label"] = np.array(labels).astype(np.int64).tolist()
    has_classes = "label" in columns and not np.ndim(labels[0])
    return arrow().table(columns, metadata=parquet.hub_metadata(classes * has_classes, features))
