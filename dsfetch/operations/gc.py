"""`gc`: removing leftovers from the writable cache."""

from __future__ import annotations

from collections.abc import Iterator

from dsfetch import progress
from dsfetch.store import leftovers, stamps, trees
from dsfetch.store.blobs import Blob
from dsfetch.workspace.inventory import Removal, file_in_use, freed_by
from dsfetch.workspace.session import Session


def collect(session: Session, *, dry_run: bool, archives: bool) -> list[Removal]:
    """Delete leftovers that no running job is using and, if asked, archives that are unpacked."""
    removals = []
    for removal in [*_leftovers(session), *(_unpacked_archives(session) if archives else ())]:
        if busy := file_in_use([removal.path]):
            progress.warn(f"Kept {busy}, because a program is using it.")
            continue
        removals.append(removal)
        if not dry_run:
            session.cache.discard(removal.path)
    return removals


def _leftovers(session: Session) -> Iterator[Removal]:
    for path, what in leftovers.find(session.cache):
        yield Removal(path, freed_by(path), what)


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
        yield Removal(path, freed_by(path), archives[sha256])
