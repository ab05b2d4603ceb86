"""Deleting from the writable cache, and measuring what that frees."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress, windows
from dsfetch.store import changes, holds, locks, stamps, trees
from dsfetch.store.blobs import Blob, read_alias
from dsfetch.store.trees import Tree
from dsfetch.workspace.keeping.holding import hashes_held
from dsfetch.workspace.keeping.inventory import Inventory
from dsfetch.workspace.session import Session

_BLOCK = 512


class Removal(NamedTuple):
    path: Path | str
    size: int
    what: str


class Kept(NamedTuple):
    reason: str
    files: int
    size: int


class Cleanup(NamedTuple):
    removed: list[Removal]
    kept: list[Kept]

    @property
    def freed(self) -> int:
        return sum(removal.size for removal in self.removed)


class Scale:
    """Measures space on the disk. A file with several names counts once."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, int]] = set()

    def size(self, item: Blob | Tree | Path) -> int:
        total = 0
        for path in files_of(item):
            with suppress(FileNotFoundError):
                status = os.lstat(path)
                if status.st_nlink > 1:
                    if (status.st_dev, status.st_ino) in self._seen:
                        continue
                    self._seen.add((status.st_dev, status.st_ino))
                total += getattr(status, "st_blocks", 0) * _BLOCK or status.st_size
        return total

    def kept(self, by_reason: dict[str, list[Blob | Tree]]) -> list[Kept]:
        """Measure these first, so that a file they share is not counted as freed."""
        return [
            Kept(reason, sum(len(files_of(item)) for item in items), sum(map(self.size, items)))
            for reason, items in by_reason.items()
        ]

    def removals(self, doomed: Inventory) -> list[Removal]:
        found = [Removal(tree.path, self.size(tree), tree.dataset) for tree in doomed.trees]
        return found + [Removal(b.location, self.size(b), "a download") for b in doomed.blobs]


def files_of(item: Blob | Tree | Path) -> list[str]:
    if isinstance(item, Blob):
        return [item.location]
    if isinstance(item, Tree):
        return files_of(item.path) + files_of(item.manifest_folder)
    return [entry.path for entry in fs.walk(item)] if item.is_dir() else [str(item)] * item.exists()


def file_in_use(items: Iterable[Blob | Tree | Path]) -> str | None:
    """A file that cannot be deleted now. Only Windows has such files."""
    files = (file for item in items for file in files_of(item))
    return next(filter(windows.is_in_use, files), None) if sys.platform == "win32" else None


def delete(session: Session, doomed: Inventory) -> None:
    """The holds go last, so that a second run finishes what a killed one began."""
    cache = session.cache
    for tree in doomed.trees:
        with locks.locked(cache, tree.name, f"working on {tree.dataset}"):
            if tree.name.startswith("datasets"):
                changes.before_removing(tree)
            tree.remove()
    with progress.bar("Removing", len(doomed.blobs), unit=" files") as advance:
        for blob in doomed.blobs:
            fs.remove(blob.location)
            advance(1)
    for hold in doomed.holds:
        fs.remove(hold.path)


def tidy(session: Session) -> None:
    """Delete the locks, stamps, aliases and records of files that are gone."""
    cache, home = session.cache, session.cache.home
    stored = {blob.sha256 for blob in session.blobs.everything(home)}
    for path in fs.children(home / "aliases"):
        if not path.name.startswith(".") and read_alias(home, path.name) not in stored:
            fs.remove(path)
    for path in fs.children(home / "names"):
        if not path.name.startswith(".") and path.name.partition("-")[0] not in stored:
            fs.remove(path)
    if old_stamps := fs.children(home / "stamps"):
        useful = {name for root in cache.roots for name in _stamp_names(session, root)}
        for path in old_stamps:
            if path.name not in useful and not path.name.startswith("."):
                fs.remove(path)
    for hold in holds.everything(home):
        if hold.holder.dataset == holds.UNRECORDED and hold.pins is not None:
            pins = sorted(hashes_held(home, [hold]) & stored)
            made = [name for name in hold.trees if (home / name).exists()]
            if (pins, made) != (hold.pins, hold.trees):
                if pins or made:
                    holds.write(cache, hold.holder, os.urandom(8).hex(), made, pins)
                fs.remove(hold.path)
    locks.remove_unused(cache)


def _stamp_names(session: Session, root: Path) -> Iterable[str]:
    foreign = root != session.cache.home and root
    for blob in session.blobs.everything(root):
        yield stamps.stamp_name(blob.folder, {blob.sha256: stamps.Record(blob.sha256)}, foreign)
    for tree in trees.everything(session.cache, root):
        for manifest in filter(None, map(trees.read_manifest, tree.manifest_paths())):
            yield stamps.stamp_name(tree.name, manifest.files, foreign)
