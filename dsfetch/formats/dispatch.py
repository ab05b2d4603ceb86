"""What each format can do: a line for each writer, and for each check of a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, NamedTuple, TypeVar, get_args

from dsfetch.archives.compression import Codec
from dsfetch.errors import UsageError
from dsfetch.formats import archive_check, cityscapes
from dsfetch.formats.arrays import idx, mat, npy, safe_pickle
from dsfetch.formats.caffe import binary, net
from dsfetch.formats.cntk import read as cntk_read
from dsfetch.formats.cntk import write as cntk_write
from dsfetch.formats.detect import FormatName
from dsfetch.formats.images import pictures, png
from dsfetch.formats.items import Splits
from dsfetch.formats.lmdb import datums
from dsfetch.formats.lmdb import write as lmdb_write
from dsfetch.formats.samples import Facts, Samples
from dsfetch.formats.tables import parquet, parquet_images, pixel_rows
from dsfetch.formats.tfrecord import examples, framing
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
    "csv": Output(pixel_rows.write_csv, table=parquet.write_csv),
    "png": Output(png.write_png),
    "tfrecord": Output(tfrecord_images.write_tfrecord, tfrecord_images.write_encoded),
    "lmdb": Output(lmdb_write.write_lmdb, lmdb_write.write_encoded),
    "parquet": Output(
        parquet_images.write_images, parquet_images.write_encoded, parquet.write_parquet
    ),
}


class Format(NamedTuple):
    inspect: Callable[[Path], Facts]
    repair: Callable[[Path, IO[bytes]], Facts] | None = None  # takes the output too


# Tables and folders are not here. They are checked by reading them as `load` does.
FORMATS: dict[FormatName, Format] = {
    "idx": Format(idx.inspect, idx.repair),
    "npy": Format(npy.inspect_npy),
    "npz": Format(npy.inspect_npz),
    "pickle": Format(safe_pickle.inspect),
    "mat": Format(mat.inspect),
    "ctf": Format(cntk_read.inspect_text),
    "tfrecord": Format(examples.inspect, examples.repair),
    "tfrecord_index": Format(framing.inspect),
    "lmdb": Format(datums.inspect),
    "cityscapes": Format(cityscapes.inspect),
    "prototxt": Format(net.inspect),
    "caffemodel": Format(net.inspect),
    "binaryproto": Format(binary.inspect_blob),
    "tar": Format(archive_check.inspect_tar),
    "zip": Format(archive_check.inspect_zip),
    **dict.fromkeys(("7z", "rar"), Format(archive_check.inspect_libarchive)),
    "part": Format(archive_check.inspect_part),
    **dict.fromkeys(get_args(pictures.PictureKind), Format(pictures.inspect_file)),
    **dict.fromkeys(get_args(Codec), Format(archive_check.inspect_stream)),
}


def lookup(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        raise UsageError(
            f"{name!r} is not a known {kind}.",
            hint=f"{nearest(name, table)}Choose from: {', '.join(table)}.",
        )
    return table[name]
