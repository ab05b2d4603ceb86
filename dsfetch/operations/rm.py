"""`rm`: removing datasets from the writable cache."""

from __future__ import annotations

from dsfetch.errors import LocalError
from dsfetch.model import loose
from dsfetch.store import trees
from dsfetch.store.locks import locked
from dsfetch.workspace.inventory import (
    Removal,
    file_in_use,
    freed_by,
    pinned_blobs,
    sources_of,
    take_inventory,
)
from dsfetch.workspace.presence import can_share
from dsfetch.workspace.session import Session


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
        if loose(dataset.name) not in named and can_share(session, dataset, dataset.select()):
            shared |= pinned_blobs(session, dataset) - sources_of(doomed.trees)
    blobs = [blob for blob in doomed.blobs if blob not in shared]
    if busy := file_in_use([*(tree.path for tree in doomed.trees), *(b.path for b in blobs)]):
        raise LocalError(
            f"Nothing was removed, because a program is using {busy}.",
            hint="Close the script or notebook that loaded it, then run the same command.",
        )
    removals = []
    for tree in doomed.trees:
        with locked(cache, tree.name, f"working on {tree.dataset}"):
            removals.append(Removal(tree.path, freed_by(tree.path), tree.dataset))
            tree.remove()
    for blob in blobs:
        removals.append(Removal(blob.path, freed_by(blob.path), "a download"))
        session.blobs.drop(blob)
    return removals
