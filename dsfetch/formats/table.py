"""Every format, a line each. A format's module is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import Any

from dsfetch.errors import UsageError
from dsfetch.text import nearest

# write(splits, folder, name): the values of `convert --to`.
WRITERS = {
    "npy": "npy:write_npy",
    "npz": "npy:write_npz",
    "cntk": "cntk:write_text",
    "cntk-legacy": "cntk:write_legacy",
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
