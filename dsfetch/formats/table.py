"""Every format, a line each. A format's module is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from dsfetch.errors import UsageError
from dsfetch.text import nearest

# write(splits, folder, name): the values of `convert --to`.
WRITERS = {
    "npy": "npy:write_npy",
    "npz": "npy:write_npz",
    "cntk": "cntk:write_text",
    "cntk-legacy": "cntk:write_legacy",
    "idx": "idx:write_idx",
    "csv": "csv_table:write_csv",
    "png": "pictures:write_png",
    "tfrecord": "tfrecord:write_tfrecord",
    "lmdb": "datums:write_lmdb",
}


class Format(NamedTuple):
    inspect: str  # (path) -> facts
    samples: str = ""  # (path) -> labelled images, by split
    arrays: str = ""  # (path) -> arrays by name, which may be images or labels
    repair: str = ""  # (path, out, name) -> facts


# By the names that `detect` gives.
FORMATS = {
    "idx": Format("idx:inspect", arrays="idx:arrays", repair="idx:repair"),
    "npy": Format("npy:inspect_npy", arrays="npy:arrays"),
    "npz": Format("npy:inspect_npz", arrays="npy:open_arrays"),
    "ctf": Format("cntk_read:inspect_text", "cntk_read:text_samples"),
    "cntk_legacy": Format("cntk_read:inspect_legacy", "cntk_read:legacy_samples"),
    "csv": Format("csv_table:inspect", "csv_table:samples"),
    "tfrecord": Format("tfrecord:inspect", "tfrecord:samples", repair="tfrecord:repair"),
    "tfrecord_index": Format("tfrecord_index:inspect"),
    "lmdb": Format("datums:inspect", "datums:samples"),
    "images": Format("pictures:inspect_folder", "pictures:folder_samples"),
    "cityscapes": Format("cityscapes:inspect"),
    "prototxt": Format("caffe_net:inspect"),
    "caffemodel": Format("caffe_net:inspect"),
    "binaryproto": Format("caffe_binary:inspect_blob"),
    "tar": Format("archive_check:inspect_tar"),
    "zip": Format("archive_check:inspect_zip"),
    **dict.fromkeys(("png", "jpeg", "webp"), Format("pictures:inspect_file")),
    **dict.fromkeys(
        ("gzip", "bzip2", "xz", "zstd", "text"), Format("archive_check:inspect_stream")
    ),
}

# read(folder, split, options) -> Items: the values of an entry's `read.reader`.
DATASET_READERS = {
    "idx": "published:read_idx",
    "npz": "published:read_npz",
    "cifar-python": "published:read_cifar_python",
    "cifar-binary": "published:read_cifar_binary",
    "stl10": "published:read_stl10",
    "svhn": "published:read_svhn",
    "usps": "published:read_usps",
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
