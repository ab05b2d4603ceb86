"""`rm` and `gc`: freeing space in the writable cache."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.model import loose
from dsfetch.operations.inventory import pinned_blobs, sources_of, take_inventory
from dsfetch.operations.session import Session
from dsfetch.store import leftovers, stamps, trees
from dsfetch.store.blobs import Blob
from dsfetch.store.locks import locked


class Removal(NamedTuple):
    path: Path
    size: int
    what: str


def remove(session: Session, names: list[str]) -> list[Removal]:
    """Delete datasets with all their variants, but no blob that another dataset uses."""
    cache = session.cache
    doomed = take_inventory(session, names, [cache.home])
    if not cache.exists:
        return []
    others = [tree for tree in trees.everything(cache, cache.home) if tree not in doomed.trees]
    shared = sources_of(others)
    named = {loose(name.partition(":")[0]) for name in names}
    for dataset in session.registry:
        # An imported file has no folder yet, and may be the only copy there is.
        if loose(dataset.name) not in named and all(map(session.blobs.has, dataset.select())):
            shared |= pinned_blobs(session, dataset) - sources_of(doomed.trees)
    removals = []
    for tree in doomed.trees:
        with locked(cache, tree.name, f"working on {tree.dataset}"):
            removals.append(Removal(tree.path, _freed_by(tree.path), tree.dataset))
            tree.remove()
    for blob in doomed.blobs:
        if blob not in shared:
            removals.append(Removal(blob.path, _freed_by(blob.path), "a download"))
            session.blobs.drop(blob)
    return removals


def collect(session: Session, *, dry_run: bool, archives: bool) -> list[Removal]:
    """Delete leftovers that no running job is using and, if asked, archives that are unpacked."""
    removals = [*_leftovers(session), *(_unpacked_archives(session) if archives else ())]
    if not dry_run:
        for removal in removals:
            session.cache.discard(removal.path)
    return removals


def _leftovers(session: Session) -> Iterator[Removal]:
    for path, what in leftovers.find(session.cache):
        yield Removal(path, _freed_by(path), what)


def _unpacked_archives(session: Session) -> Iterator[Removal]:
    home = session.cache.home
    archives: dict[str, str] = {}
    needed = set()
    for tree in trees.everything(session.cache, home):
        for manifest in tree.manifests():
            sources = {sha256 for sha256 in manifest.sources if Blob(home, sha256).path.exists()}
            is_plain = not sources.isdisjoint(record.sha256 for record in manifest.files.values())
            # Hashed, not just stamped: after this, the unpacked files are the only copy.
            damage = (stamps.damage(tree.path, *item) for item in manifest.files.items())
            if not sources or is_plain or any(damage):
                needed |= sources
            else:
                archives |= dict.fromkeys(sources, f"{manifest.part} of {tree.dataset}")
    for sha256 in archives.keys() - needed:
        path = Blob(home, sha256).path
        yield Removal(path, _freed_by(path), archives[sha256])


def _freed_by(path: Path) -> int:
    """The size of what is under `path`, less any files that also have another name."""
    try:
        stats = [entry.stat() for entry in fs.walk(path)] if path.is_dir() else [path.stat()]
    except FileNotFoundError:
        return 0
    return sum(status.st_size for status in stats if status.st_nlink <= 1)
