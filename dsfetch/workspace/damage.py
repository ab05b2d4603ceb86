"""Hashing what is cached, to find the files that are damaged."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch.store import stamps
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree, read_manifest
from dsfetch.workspace.inventory import Inventory


class Damage(NamedTuple):
    path: Path
    problem: str  # empty if the file is whole
    owner: Blob | Tree


def check_each(inventory: Inventory) -> Iterator[Damage]:
    for blob in inventory.blobs:
        yield Damage(blob.path, blob.damage(), blob)
    for tree in inventory.trees:
        for path in tree.manifest_paths():
            manifest = read_manifest(path)
            if manifest is None:
                yield Damage(path, "is not a readable manifest", tree)
                continue
            for name, record in manifest.files.items():
                yield Damage(tree.path / name, stamps.damage(tree.path, name, record), tree)
