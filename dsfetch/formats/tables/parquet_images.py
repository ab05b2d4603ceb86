"""Labelled images in Parquet, as the Hugging Face Hub stores them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.images import pictures, png
from dsfetch.formats.items import Items, Splits
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Sample, Samples, each
from dsfetch.formats.tables import parquet
from dsfetch.formats.tables.label_column import label_among, numbering
from dsfetch.formats.tables.rows import Batches, arrow
from dsfetch.text import some

_BATCH_BYTES = 8 << 20
_USUAL_NAMES = ("image", "img", "picture", "photo", "jpg", "png")


def samples(shards: Mapping[str, list[Path]], options: ReadOptions) -> dict[str, Samples] | None:
    """For each split. None if these files are better read as tables."""
    paths = [path for some_paths in shards.values() for path in some_paths]
    schema = parquet.schema_of(first := next(iter(shards.values())))
    if not (columns := _image_columns(first, schema)):
        return None
    image = min(columns, key=lambda name: name.lower() not in _USUAL_NAMES)
    others = [name for name in schema.names if name != image]
    label = label_among([name for name in others if name not in columns], options.label, first[0])
    others = [name for name in others if name != label]
    if others and options.label is None and not label and not options.as_images:
        return None
    if others and options.label != "none":
        progress.warn(
            f"Left out these columns of {first[0]}: {some(others)}. --label names the label."
        )
    numbers, classes = None, parquet.stated_classes(schema, label)
    if label and str(schema.field(label).type).startswith(("string", "large_string", "dictionary")):
        tables = parquet.rows(paths, options, [label]).batches()
        numbers, classes = numbering(
            {str(v) for t in tables for v in t[0].to_pylist() if v is not None}
        )
    is_tensor = _is_tensor(schema.field(image).type)
    found = {}
    for split, own in shards.items():
        stored = partial(_stored, own, image, label, numbers)
        encoded = None if is_tensor else partial(_encoded, stored)
        found[split] = Samples(
            split,
            partial(_decoded, stored),
            classes,
            encoded,
            has_own_classes=bool(numbers and classes),
        )
    return found


def _is_tensor(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.fixed_shape_tensor"


def _image_columns(paths: list[Path], schema: Any) -> list[str]:
    names = [field.name for field in schema if "binary" in str(field.type)]
    tables = parquet.rows(paths, ReadOptions(), names).batches() if names else iter(())
    head: list[Any] = next(
        (table.slice(0, 5).to_pylist() for table in tables if table.num_rows), []
    )
    found = [name for name in names if any(pictures.kind_of(_bytes(row[name])) for row in head)]
    return found or [f.name for f in schema if _is_tensor(f.type) and f.name in _USUAL_NAMES]


def _bytes(value: Any) -> bytes:
    value = value.get("bytes") if isinstance(value, dict) else value
    return value if isinstance(value, bytes) else b""


def _stored(
    paths: list[Path], image: str, label: str | None, numbers: dict[str, int] | None
) -> Iterator[tuple[Any, Any, str]]:
    for path in paths:
        if not {image, label or image} <= set(parquet.schema_of([path]).names):
            raise DataError(f"{path} has other columns than the first file.", hint="Give it alone.")
        row = missing = 0
        for table in parquet.rows([path], ReadOptions(), [image, *filter(None, [label])]).batches():
            if _is_tensor(table[0].type) and table.num_rows:
                images = table[0].combine_chunks().to_numpy_ndarray()
            else:
                images = list(map(_bytes, table[0].to_pylist()))
            labels = table[1].to_pylist() if label else [None] * table.num_rows
            for data, value in zip(images, labels, strict=True):
                row, missing = row + 1, missing + (bool(label) and value is None)
                yield data, label and _label(value, numbers, path), f"{path}: row {row:,}"
        if missing:
            progress.warn(f"{path} has no label for {missing:,} of its images. They get -1.")


def _label(value: Any, numbers: dict[str, int] | None, path: Path) -> Any:
    if value is None:
        return -1
    if numbers is not None:
        return numbers[str(value)]
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(v, int | float) and abs(v) < 1 << 62 and v == int(v) for v in values):
        hint = "Choose another column with --label, or none."
        raise UsageError(f"The label {value!r:.60} in {path} is not a class.", hint=hint)
    return np.array(value, np.int64) if isinstance(value, list) else int(value)


def _encoded(stored: Any) -> Iterator[tuple[bytes, Any]]:
    return ((data, label) for data, label, _ in stored())


def _decoded(stored: Any) -> Iterator[Sample]:
    decoder = pictures.Decoder()
    for data, label, where in stored():
        yield decoder.array(data, where) if isinstance(data, bytes) else data, label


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
