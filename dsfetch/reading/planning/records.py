"""Planning files that hold many images: TFRecord, LMDB, CNTK text, Parquet and arrays."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats.cntk import ctf
from dsfetch.formats.cntk import read as cntk
from dsfetch.formats.detect import FormatName
from dsfetch.formats.file_sets import numbering
from dsfetch.formats.lmdb import datums
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.shaping import check_size
from dsfetch.formats.tables import parquet, parquet_images
from dsfetch.formats.tfrecord import images as tfrecord
from dsfetch.formats.tfrecord.examples import LABELS, read_tfrecord
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code
from dsfetch.reading.files import Files
from dsfetch.reading.plan import ImageRecords, Shard
from dsfetch.reading.planning import arrays, shards
from dsfetch.reading.planning.label_columns import (
    PLACES,
    named_as_labels,
    stated_label,
    unclear_label,
    ways_to_label,
)
from dsfetch.reading.planning.shapes import assumed_square, check_not_planes, shape_in_name
from dsfetch.reading.splits import plain_split_in
from dsfetch.text import some

_IMAGE = re.compile(r"image|img|^(x|features|pixels)$")
_NOT_IMAGE = re.compile(r"mask|seg|name|source_id|key|format|object|class")
_ABOUT_IMAGE = re.compile(
    r"(image/)?(height|width|depth|channels|shape|dtype|encoding|format|colorspace)"
)
_RECORDS_SEEN, _LINES_SEEN = 20, 200


def plan(
    files: Files, formats: Mapping[str, FormatName], options: ReadOptions
) -> dict[str, ImageRecords]:
    of_arrays = {name: format for name, format in formats.items() if format in arrays.FORMATS}
    pairs = arrays.plan(files, of_arrays, options) if of_arrays else {}
    found = {split: ImageRecords([pair]) for split, pair in pairs.items()}
    groups = _by_split(files, [name for name in formats if name not in of_arrays], formats)
    for split, names in groups.items():
        all_names = [*names, *of_arrays] if split in found else names
        firsts = {formats[name]: name for name in reversed(all_names)}
        if len(firsts) > 1:
            rivals = sorted(firsts.values())
            raise files.unclear(f"{split} is in several formats", rivals, *files.each_alone(rivals))
        shards.check_whole(files, split, names)
        described = [_shard(files.path(n), formats[n], options, list(groups)) for n in names]
        found[split] = ImageRecords(described)
    is_named_by_key = pairs and not any(map(shards.split_of, formats))  # as x_test names it
    if len(found) == 1 and not is_named_by_key:
        return {_only_split(files, list(formats)): next(iter(found.values()))}
    return found


def _only_split(files: Files, names: list[str]) -> str:
    """Only a plain word in its own name renames a source's only split."""
    own = [_database_name(n) if n.endswith(".mdb") else n.rpartition("/")[2] for n in names]
    own += [files.title] if names == ["data.mdb"] else []
    return next(filter(None, map(plain_split_in, own)), "train")


def _database_name(name: str) -> str:
    """That of its folder, if it is in one."""
    return name.split("/")[-2:][0]


def _by_split(
    files: Files, names: list[str], formats: Mapping[str, FormatName]
) -> dict[str, list[str]]:
    databases = [name for name in names if formats[name] == "lmdb"]
    found = shards.by_split(files, [name for name in names if name not in databases])
    for name in databases:
        folder = _database_name(name)
        is_one_of_a_job = databases[1:] and folder.endswith(("_db", "_lmdb"))
        split = shards.split_of(name) or (folder.rpartition("_")[0] if is_one_of_a_job else "train")
        found.setdefault(split, []).append(name)
    return found


def _shard(path: Path, format: FormatName, options: ReadOptions, splits: list[str]) -> Shard:
    if format == "lmdb":
        return _database(path, options, splits if splits[1:] else [])
    return _cntk_text(path, options) if format == "ctf" else _examples(path, options)


def _database(path: Path, options: ReadOptions, splits: list[str]) -> Shard:
    first, order = datums.first_record(path), options.channel_order
    if first.has_boxes:
        notes.add(Code.LEFT_OUT_COLUMNS, f"Left out the boxes in {path}. Only its images are read.")
    # Caffe's convert_imageset and DIGITS put the picture's name in its key, and write BGR.
    is_bgr = re.match(rb"\d{8}_.", first.key) or path.with_name(datums.ORDER_FILE).exists()
    if first.is_raw_colour and not (order or is_bgr):
        ways = [
            Way("If it was written with OpenCV, as most are", {"channel_order": "bgr"}),
            Way("If Caffe's converter for CIFAR wrote it", {"channel_order": "rgb"}),
        ]
        raise UnclearError(f"{path} does not say its order of colours.", ways)
    return datums.DatabaseFile(path, order or "bgr", first.is_encoded, splits)


def _cntk_text(path: Path, options: ReadOptions) -> Shard:
    first = next(ctf.SequenceReader(path).sequences(), None)
    if not first:
        raise DataError(f"{path} holds no images.", hint="`dsfetch inspect` shows what it holds.")
    label = options.label
    wanted = cntk.LABEL_NAMES if label in (None, *PLACES) else [str(label).lower()]
    names = sorted(first, key=lambda name: (name.lower() in wanted, -len(first[name][0])))
    if label in ("first", "last"):
        names = list(first)[:: -1 if label == "first" else 1]
    elif label not in (None, "none") and names[-1].lower() not in wanted:
        raise UnclearError(f"{path} has no input {label!r}.", ways_to_label(names[1:]))
    elif len(names) == 2 and names[1].lower() not in wanted and not label:
        notes.add(Code.LABELS, f"{path} is read with --label {names[1]}, its shorter input.")
    # One row cannot tell one-hot labels from several labels of which one is set.
    rows = list(itertools.islice(cntk.pairs(ctf.SequenceReader(path), names), _LINES_SEEN))
    is_one_hot, width = all(cntk.is_one_hot(own) for _, own in rows), len(rows[0][0])
    amounts = (own for _, own in rows if isinstance(own, np.ndarray) and len(own) == 1)
    has_targets = any(own[0] % 1 for own in amounts)
    shape = options.shape or shape_in_name(path, width) or assumed_square(width, path)
    check_size(shape, width, path)
    labels = next(iter(names[1:]), None)
    return cntk.TextFile(path, names[0], labels, is_one_hot, shape, has_targets)


def _examples(path: Path, options: ReadOptions) -> Shard:
    if not (records := list(itertools.islice(read_tfrecord(path), _RECORDS_SEEN))):
        return tfrecord.ExampleFile(path, "", None)
    try:
        return _features(records, path, options)
    except tfrecord.NOT_IMAGES as exc:
        message = f"{path} holds no image that dsfetch knows."
        raise DataError(message, hint=tfrecord.READ_THEM) from exc


def _features(records: list[Any], path: Path, options: ReadOptions) -> Shard:
    first = records[0]
    named = [k for k, v in first.items() if _IMAGE.search(k) and isinstance(v, bytes | np.ndarray)]
    image = max(named, key=lambda key: (not _NOT_IMAGE.search(key), len(first[key])))
    others = [key for key in first if key != image and not _ABOUT_IMAGE.fullmatch(key)]
    if options.label is None:
        label = next((key for key in LABELS if key in others), None)
    else:
        label = stated_label(others, options.label, path)
    _leave_out(path, [key for key in others if key != label], options)
    if tfrecord.is_encoded(first, image):
        return tfrecord.ExampleFile(path, image, label, is_encoded=True)
    size, dtype, stated = len(first[image]), np.dtype("u1"), tfrecord.stated_shape(first)
    if isinstance(first[image], bytes):
        if name := first.get("dtype", b"").decode() or options.dtype:
            dtype = np.dtype(name)
        else:
            _check_bytes([record[image] for record in records], stated or options.shape, path)
        if dtype.kind not in "buif":
            raise ValueError(dtype)
        size //= dtype.itemsize
    shape = stated or options.shape or assumed_square(size, path)
    found = tfrecord.ExampleFile(path, image, label, False, dtype.str, shape)
    if not stated:
        check_size(shape, size, path)
        check_not_planes((one for one, _ in found.open().read()), shape, path)
    return found


def _check_bytes(values: list[bytes], shape: tuple[int, ...] | None, path: Path) -> None:
    """Bytes are pixels, unless their count or their pattern suggests wider numbers."""
    size, data = len(values[0]), b"".join(values)
    if shape:
        counts = (math.prod(shape), 3 * math.prod(shape[:2]))
        wider = [t for t in ("float32", "float64", "uint16") if size / _width(t) in counts]
        rivals = [] if size in counts else wider or ["uint8"]
    else:
        rivals = [t for t in ("float32", "float64", "int64", "int32") if _looks_like(data, size, t)]
    if rivals:
        message = f"{path} does not say what kind of numbers the {size:,} bytes of an image are."
        ways = [Way(f"If they are {name}", {"dtype": name}) for name in rivals]
        raise UnclearError(message, ways)


def _width(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def _looks_like(data: bytes, size: int, dtype: str) -> bool:
    if size % _width(dtype) or len(data) % _width(dtype):
        return False
    with np.errstate(all="ignore"):
        values = np.frombuffer(data, dtype)
        sizes = abs(values[values != 0].astype(np.float64))
    return len(sizes) > 0 and bool(((sizes > 1e-12) & (sizes < 1 << 16)).all())


def images_in_parquet(
    paths: list[Path], peers: Callable[[], list[Path]], options: ReadOptions
) -> ImageRecords | None:
    """None if these files are better read as a table. `peers` gives the other splits' files."""
    schema = parquet.schema_of(paths)
    if not (columns := parquet_images.image_columns(paths, schema)):
        return None
    image = min(columns, key=lambda name: name.lower() not in parquet_images.USUAL_NAMES)
    others = [name for name in schema.names if name not in columns]
    if options.label is not None:
        label = stated_label(others, options.label, paths[0])
    elif len(claims := named_as_labels(others)) > 1:
        raise unclear_label(claims, paths[0])
    elif not (label := next(iter(claims), None)) and schema.names[1:] and not options.as_images:
        return None
    _leave_out(paths[0], [name for name in schema.names if name not in (image, label)], options)
    numbers, classes = None, parquet.stated_classes(schema).get(label, ())
    if label and str(schema.field(label).type).startswith(("string", "large_string", "dictionary")):
        labelled = (path for path in (*paths, *peers()) if label in parquet.schema_of([path]).names)
        tables = (table for path in labelled for table in parquet.rows([path], [label]).batches())
        values = {value for table in tables for value in table[0].to_pylist()} - {None}
        numbers, classes = numbering(set(map(str, values)))
    is_tensor = parquet_images.is_tensor(schema.field(image).type)
    facts = image, label, numbers, classes, is_tensor
    return ImageRecords([parquet_images.ImageColumns(path, *facts) for path in paths])


def _leave_out(path: Path, columns: Sequence[str], options: ReadOptions) -> None:
    if columns and options.label != "none":
        text = f"Left out these columns of {path}: {some(columns)}. --label names the label."
        notes.add(Code.LEFT_OUT_COLUMNS, text)
