"""Hashing what is cached, to find the files that are damaged."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.folders.inventory import Inventory
from dsfetch.fs import StrPath
from dsfetch.store import stamps
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import Record
from dsfetch.store.trees import Tree, read_manifest

_CLOSED = "cannot be read with your permissions"


class Damage(NamedTuple):
    path: Path
    problem: str  # empty if the file is whole
    owner: Blob | Tree
    record: Record | None  # what the file should be; None for a manifest
    is_closed: bool = False  # this user may not read it, so nothing is known of it


def check_each(inventory: Inventory) -> Iterator[Damage]:
    for blob in inventory.blobs:
        yield _checked(blob.location[:-65], blob.sha256, blob, Record(blob.sha256))
    for tree in inventory.trees:
        for path in tree.manifest_paths():
            if not fs.may(path, os.R_OK) and path.exists():
                yield Damage(path, _CLOSED, tree, None, is_closed=True)
            elif (manifest := read_manifest(path)) is None:
                yield Damage(path, "is not a readable manifest", tree, None)
            else:
                yield from (_checked(tree.path, n, tree, r) for n, r in manifest.files.items())


def _checked(folder: StrPath, name: str, owner: Blob | Tree, record: Record) -> Damage:
    try:
        return Damage(Path(folder, name), stamps.damage(folder, name, record), owner, record)
    except PermissionError:
        return Damage(Path(folder, name), _CLOSED, owner, record, is_closed=True)


def is_repaired(damage: Damage) -> bool:
    """Hash it again: a repair is reported only once it is seen to have worked."""
    if damage.record is None:
        return not damage.path.exists() or read_manifest(damage.path) is not None
    if isinstance(damage.owner, Tree) and damage.owner.name.startswith("arrays"):
        if not damage.owner.manifest_folder.exists():
            return True  # it was dropped, to be made again
    elif isinstance(damage.owner, Blob) and not damage.path.exists():
        return True  # its unpacked content has taken its place
    return not stamps.damage(damage.path.parent, damage.path.name, damage.record)
