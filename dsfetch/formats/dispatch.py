"""What each format can do: a line for each writer, file format and dataset reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from dsfetch.errors import UsageError
from dsfetch.formats import archive_check
from dsfetch.formats.arrays import idx, npy, published
from dsfetch.formats.caffe import binary, net
from dsfetch.formats.cityscapes import scenes
from dsfetch.formats.cntk import read as cntk_read
from dsfetch.formats.cntk import write as cntk_write
from dsfetch.formats.detect import FormatName
from dsfetch.formats.images import pictures
from dsfetch.formats.images.grid import Cell
from dsfetch.formats.items import Items, Splits
from dsfetch.formats.lmdb import datums
from dsfetch.formats.samples import Facts, ReadOptions, Samples
from dsfetch.formats.tables import csv_images
from dsfetch.formats.tfrecord import examples, index_file
from dsfetch.text import nearest

T = TypeVar("T")

# The values of `convert --to`. Each takes the splits, a folder, and the dataset's name.
WRITERS: dict[str, Callable[[Splits, Path, str], None]] = {
    "npy": npy.write_npy,
    "npz": npy.write_npz,
    "cntk": cntk_write.write_text,
    "cntk-legacy": cntk_write.write_legacy,
    "idx": idx.write_idx,
    "csv": csv_images.write_csv,
    "png": pictures.write_png,
    "tfrecord": examples.write_tfrecord,
    "lmdb": datums.write_lmdb,
}


class Format(NamedTuple):
    inspect: Callable[[Path], Facts]
    samples: Callable[[Path, ReadOptions], list[Samples]] | None = None  # labelled images
    arrays: Callable[[Path], dict[str, Items]] | None = None  # each may be images or labels
    repair: Callable[[Path, IO[bytes], str], Facts] | None = None  # takes the output and its name
    preview: Callable[[Path, str | None, int], list[Cell]] | None = None  # if it has no labels


_PICTURE = Format(pictures.inspect_file)
_STREAM = Format(archive_check.inspect_stream)
FORMATS: dict[FormatName, Format] = {
    "idx": Format(idx.inspect, arrays=idx.arrays, repair=idx.repair),
    "npy": Format(npy.inspect_npy, arrays=npy.arrays),
    "npz": Format(npy.inspect_npz, arrays=npy.open_arrays),
    "ctf": Format(cntk_read.inspect_text, cntk_read.text_samples),
    "cntk_legacy": Format(cntk_read.inspect_legacy, cntk_read.legacy_samples),
    "csv": Format(csv_images.inspect, csv_images.samples),
    "tfrecord": Format(examples.inspect, examples.samples, repair=examples.repair),
    "tfrecord_index": Format(index_file.inspect),
    "lmdb": Format(datums.inspect, datums.samples),
    "images": Format(pictures.inspect_folder, pictures.folder_samples),
    "cityscapes": Format(scenes.inspect, preview=scenes.preview),
    "prototxt": Format(net.inspect),
    "caffemodel": Format(net.inspect),
    "binaryproto": Format(binary.inspect_blob),
    "tar": Format(archive_check.inspect_tar),
    "zip": Format(archive_check.inspect_zip),
    "part": Format(archive_check.inspect_part),
    "png": _PICTURE,
    "jpeg": _PICTURE,
    "webp": _PICTURE,
    "gzip": _STREAM,
    "bzip2": _STREAM,
    "xz": _STREAM,
    "zstd": _STREAM,
    "text": _STREAM,
}


class ArrayReader(NamedTuple):
    """Reads a split once. `load` then maps its arrays from the cache."""

    read: Callable[[published.SplitFiles], Items]


class FolderReader(NamedTuple):
    """Reads each item from the dataset's folder when it is asked for."""

    open: Callable[..., Any]  # takes the folder, the split, and `keywords`
    keywords: Sequence[str]
    optional_files: Callable[[Mapping[str, Any]], list[str]]  # those that the keywords need


# The values of an entry's `read.reader`.
READERS: dict[str, ArrayReader | FolderReader] = {
    "idx": ArrayReader(published.read_idx_split),
    "npz": ArrayReader(published.read_npz),
    "cifar-python": ArrayReader(published.read_cifar_python),
    "cifar-binary": ArrayReader(published.read_cifar_binary),
    "stl10": ArrayReader(published.read_stl10),
    "svhn": ArrayReader(published.read_svhn),
    "usps": ArrayReader(published.read_usps),
    "cityscapes": FolderReader(scenes.read_cityscapes, scenes.KEYWORDS, scenes.optional_files),
}


def lookup(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        raise UsageError(
            f"{name!r} is not a known {kind}.",
            hint=f"{nearest(name, table)}Choose from: {', '.join(table)}.",
        )
    return table[name]
