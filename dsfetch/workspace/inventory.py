"""What the caches hold of some datasets, under today's pins and earlier ones."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, windows
from dsfetch.model import Dataset, loose
from dsfetch.store import trees
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree
from dsfetch.workspace.session import Session


class Inventory(NamedTuple):
    blobs: list[Blob]
    trees: list[Tree]


def take_inventory(session: Session, names: Sequence[str], roots: Sequence[Path]) -> Inventory:
    """With no names, everything. A name need not be registered if it has a folder."""
    every_tree = [tree for root in roots for tree in trees.everything(session.cache, root)]
    if not names:
        return Inventory([b for root in roots for b in session.blobs.everything(root)], every_tree)
    blobs: set[Blob] = set()
    found: list[Tree] = []
    for name in names:
        bare = name.partition(":")[0]
        own = [tree for tree in every_tree if loose(tree.dataset) == loose(bare)]
        found += own
        blobs |= sources_of(own)
        if not own or name in session.registry:
            session.registry.resolve(name)
            blobs |= pinned_blobs(session, session.registry.entry(bare))
    present = sorted(blob for blob in blobs if blob.root in roots and blob.path.exists())
    return Inventory(present, list(dict.fromkeys(found)))


def pinned_blobs(session: Session, dataset: Dataset) -> set[Blob]:
    pins = [piece.pin for file in dataset.files for piece in (file, *file.contents)]
    return {blob for pin in pins for blob in session.blobs.candidates(pin)}


def sources_of(made: Sequence[Tree]) -> set[Blob]:
    """The blobs that some trees were made from."""
    return {
        Blob(tree.root, sha256)
        for tree in made
        for manifest in tree.manifests()
        for sha256 in manifest.sources
    }


class Removal(NamedTuple):
    path: Path
    size: int
    what: str


def freed_by(path: Path) -> int:
    """The size of what is under `path`, less any files that also have another name."""
    try:
        stats = list(map(os.stat, _files_at(path)))
    except FileNotFoundError:
        return 0
    return sum(status.st_size for status in stats if status.st_nlink <= 1)


def file_in_use(paths: Iterable[Path]) -> str | None:
    """A file under `paths` that cannot be deleted now. Only Windows has such files."""
    files = (file for path in paths for file in _files_at(path))
    return next(filter(windows.is_in_use, files), None) if sys.platform == "win32" else None


def _files_at(path: Path) -> list[str]:
    return [entry.path for entry in fs.walk(path)] if path.is_dir() else [str(path)]
