"""Hashing what is cached, to find the files that are damaged."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch.store import stamps
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import Record
from dsfetch.store.trees import Tree, read_manifest
from dsfetch.workspace.keeping.inventory import Inventory


class Damage(NamedTuple):
    path: Path
    problem: str  # empty if the file is whole
    owner: Blob | Tree
    record: Record | None  # what the file should be; None for a manifest


def check_each(inventory: Inventory) -> Iterator[Damage]:
    for blob in inventory.blobs:
        yield Damage(blob.path, blob.damage(), blob, Record(blob.sha256))
    for tree in inventory.trees:
        for path in tree.manifest_paths():
            manifest = read_manifest(path)
            if manifest is None:
                yield Damage(path, "is not a readable manifest", tree, None)
                continue
            for name, record in manifest.files.items():
                yield Damage(tree.path / name, stamps.damage(tree.path, name, record), tree, record)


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
