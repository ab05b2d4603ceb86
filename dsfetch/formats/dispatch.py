"""Every format, a line each. A format's module is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from dsfetch.errors import UsageError
from dsfetch.text import nearest

# write(splits, folder, name): the values of `convert --to`.
WRITERS = {
    "npy": "arrays.npy:write_npy",
    "npz": "arrays.npy:write_npz",
    "cntk": "cntk.write:write_text",
    "cntk-legacy": "cntk.write:write_legacy",
    "idx": "arrays.idx:write_idx",
    "csv": "tables.csv_images:write_csv",
    "png": "images.pictures:write_png",
    "tfrecord": "tfrecord.examples:write_tfrecord",
    "lmdb": "lmdb.datums:write_lmdb",
}


class Format(NamedTuple):
    inspect: str  # (path) -> facts
    samples: str = ""  # (path) -> labelled images, by split
    arrays: str = ""  # (path) -> arrays by name, which may be images or labels
    repair: str = ""  # (path, out, name) -> facts


# By the names that `detect` gives.
FORMATS = {
    "idx": Format("arrays.idx:inspect", arrays="arrays.idx:arrays", repair="arrays.idx:repair"),
    "npy": Format("arrays.npy:inspect_npy", arrays="arrays.npy:arrays"),
    "npz": Format("arrays.npy:inspect_npz", arrays="arrays.npy:open_arrays"),
    "ctf": Format("cntk.read:inspect_text", "cntk.read:text_samples"),
    "cntk_legacy": Format("cntk.read:inspect_legacy", "cntk.read:legacy_samples"),
    "csv": Format("tables.csv_images:inspect", "tables.csv_images:samples"),
    "tfrecord": Format(
        "tfrecord.examples:inspect", "tfrecord.examples:samples", repair="tfrecord.examples:repair"
    ),
    "tfrecord_index": Format("tfrecord.index_file:inspect"),
    "lmdb": Format("lmdb.datums:inspect", "lmdb.datums:samples"),
    "images": Format("images.pictures:inspect_folder", "images.pictures:folder_samples"),
    "cityscapes": Format("cityscapes.scenes:inspect"),
    "prototxt": Format("caffe.net:inspect"),
    "caffemodel": Format("caffe.net:inspect"),
    "binaryproto": Format("caffe.binary:inspect_blob"),
    "tar": Format("archive_check:inspect_tar"),
    "zip": Format("archive_check:inspect_zip"),
    **dict.fromkeys(("png", "jpeg", "webp"), Format("images.pictures:inspect_file")),
    **dict.fromkeys(
        ("gzip", "bzip2", "xz", "zstd", "text"), Format("archive_check:inspect_stream")
    ),
}

# read(folder, split, options) -> Items: the values of an entry's `read.reader`.
DATASET_READERS = {
    "idx": "arrays.published:read_idx",
    "npz": "arrays.published:read_npz",
    "cifar-python": "arrays.published:read_cifar_python",
    "cifar-binary": "arrays.published:read_cifar_binary",
    "stl10": "arrays.published:read_stl10",
    "svhn": "arrays.published:read_svhn",
    "usps": "arrays.published:read_usps",
}


def lookup(table: dict[str, str], name: str, kind: str) -> Any:
    if name not in table:
        raise UsageError(
            f"{name!r} is not a known {kind}.",
            hint=f"{nearest(name, table)}Choose from: {', '.join(table)}.",
        )
    return resolve(table[name])


def resolve(reference: str) -> Any:
    module, _, function = reference.partition(":")
    return getattr(importlib.import_module(f"dsfetch.formats.{module}"), function)
