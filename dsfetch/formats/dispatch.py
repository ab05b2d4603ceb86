"""What each format can do: a line for each writer, file format and dataset reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, get_args

from dsfetch.archives.compression import Codec
from dsfetch.errors import UsageError
from dsfetch.formats import archive_check, text_check
from dsfetch.formats.arrays import idx, mat, npy, published, safe_pickle
from dsfetch.formats.caffe import binary, net
from dsfetch.formats.cityscapes import scenes
from dsfetch.formats.cntk import read as cntk_read
from dsfetch.formats.cntk import write as cntk_write
from dsfetch.formats.detect import FormatName
from dsfetch.formats.entries import listed
from dsfetch.formats.entries import tables as published_tables
from dsfetch.formats.folders import photos
from dsfetch.formats.folders.file_set import scan
from dsfetch.formats.images import pictures, png
from dsfetch.formats.items import Items, Splits
from dsfetch.formats.lmdb import datums
from dsfetch.formats.lmdb import write as lmdb_write
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Facts, Samples
from dsfetch.formats.tables import (
    csv_images,
    delimited,
    json_rows,
    parquet,
    parquet_images,
    pixel_rows,
    plain,
)
from dsfetch.formats.tables.rows import Rows, arrow
from dsfetch.formats.tfrecord import examples, index_file
from dsfetch.formats.tfrecord import images as tfrecord_images
from dsfetch.text import nearest

T = TypeVar("T")


class Output(NamedTuple):
    images: Callable[[Splits, Path, str], None]  # takes the splits, a folder, and a name
    encoded: Callable[[Samples, Path, str], None] | None = None  # one split's picture files
    table: Callable[..., None] | None = None  # takes one split's batches, and `path`


# The values of `convert --to`.
WRITERS: dict[str, Output] = {
    "npy": Output(npy.write_npy),
    "npz": Output(npy.write_npz),
    "cntk": Output(cntk_write.write_text),
    "cntk-legacy": Output(cntk_write.write_legacy),
    "idx": Output(idx.write_idx),
    "csv": Output(csv_images.write_csv, table=parquet.write_csv),
    "png": Output(png.write_png),
    "tfrecord": Output(tfrecord_images.write_tfrecord, tfrecord_images.write_encoded),
    "lmdb": Output(lmdb_write.write_lmdb, lmdb_write.write_encoded),
    "parquet": Output(
        parquet_images.write_images, parquet_images.write_encoded, parquet.write_parquet
    ),
}


class Format(NamedTuple):
    inspect: Callable[[Path, ReadOptions], Facts]
    samples: Callable[[Path, ReadOptions], list[Samples]] | None = None  # labelled images
    arrays: Callable[[Path], dict[str, Items]] | None = None  # each may be images or labels
    rows: Callable[[list[Path], ReadOptions], Rows] | None = None  # takes one table's shards
    repair: Callable[[Path, IO[bytes], str], Facts] | None = None  # takes the output and its name


def _fixed(inspect: Callable[[Path], Facts]) -> Callable[[Path, ReadOptions], Facts]:
    """For a format whose check no flag can change."""
    return lambda path, _: inspect(path)


_DELIMITED = Format(text_check.inspect_delimited, pixel_rows.samples, rows=delimited.rows)
FORMATS: dict[FormatName, Format] = {
    "idx": Format(_fixed(idx.inspect), arrays=idx.arrays, repair=idx.repair),
    "npy": Format(_fixed(npy.inspect_npy), arrays=npy.arrays),
    "npz": Format(_fixed(npy.inspect_npz), arrays=npy.open_arrays),
    "pickle": Format(_fixed(safe_pickle.inspect), arrays=safe_pickle.arrays),
    "mat": Format(_fixed(mat.inspect)),
    "ctf": Format(_fixed(cntk_read.inspect_text), cntk_read.text_samples),
    "cntk_legacy": _DELIMITED,
    "csv": _DELIMITED,
    "json": Format(text_check.inspect_json, rows=json_rows.rows),
    "parquet": Format(text_check.inspect_parquet, rows=parquet.rows),
    "text": Format(text_check.inspect_text, rows=plain.lines),
    "tfrecord": Format(_fixed(examples.inspect), tfrecord_images.samples, repair=examples.repair),
    "tfrecord_index": Format(_fixed(index_file.inspect), rows=delimited.rows),
    "lmdb": Format(_fixed(datums.inspect), datums.samples),
    "images": Format(lambda path, options: photos.inspect(scan(path), options)),
    "cityscapes": Format(_fixed(scenes.inspect)),
    "prototxt": Format(_fixed(net.inspect)),
    "caffemodel": Format(_fixed(net.inspect)),
    "binaryproto": Format(_fixed(binary.inspect_blob)),
    "tar": Format(_fixed(archive_check.inspect_tar)),
    "zip": Format(_fixed(archive_check.inspect_zip)),
    "part": Format(_fixed(archive_check.inspect_part)),
    **dict.fromkeys(get_args(pictures.PictureKind), Format(_fixed(pictures.inspect_file))),
    **dict.fromkeys(get_args(Codec), Format(_fixed(archive_check.inspect_stream))),
}


class ArrayReader(NamedTuple):
    """Reads a split once. `load` then maps its arrays from the cache."""

    read: Callable[[published.SplitFiles], Items]


class ListReader(NamedTuple):
    """Reads a split once. `load` then maps its table, or the list of its pictures."""

    read: Callable[[listed.Published], Rows | Samples]
    check_packages: Callable[[], object] = arrow


class FolderReader(NamedTuple):
    """Reads each item from the dataset's folder when it is asked for."""

    open: Callable[..., Any]  # takes the folder, the split, and `keywords`
    keywords: Sequence[str]
    optional_files: Callable[[Mapping[str, Any]], list[str]]  # those that the keywords need
    check_packages: Callable[[], object] = pictures.pillow


# The values of an entry's `read.reader`.
READERS: dict[str, ArrayReader | ListReader | FolderReader] = {
    "idx": ArrayReader(published.read_idx_split),
    "npz": ArrayReader(published.read_npz),
    "cifar-python": ArrayReader(published.read_cifar_python),
    "cifar-binary": ArrayReader(published.read_cifar_binary),
    "stl10": ArrayReader(published.read_stl10),
    "svhn": ArrayReader(published.read_svhn),
    "usps": ArrayReader(published.read_usps),
    "photos": ListReader(listed.read_photos, pictures.pillow),
    "flowers102": ListReader(listed.read_flowers102, pictures.pillow),
    "table": ListReader(published_tables.read_table),
    "lines": ListReader(published_tables.read_lines),
    "texts": ListReader(published_tables.read_texts),
    "audio": ListReader(published_tables.read_audio),
    "vectors": ListReader(published_tables.read_vectors),
    "squad": ListReader(published_tables.read_squad),
    "cityscapes": FolderReader(scenes.read_cityscapes, scenes.KEYWORDS, scenes.optional_files),
}


def lookup(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        raise UsageError(
            f"{name!r} is not a known {kind}.",
            hint=f"{nearest(name, table)}Choose from: {', '.join(table)}.",
        )
    return table[name]
