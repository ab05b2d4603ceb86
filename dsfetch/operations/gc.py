"""`gc`: removing leftovers from the writable cache, and what can be made again."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from dsfetch import progress
from dsfetch.store import holds, leftovers, stamps
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree
from dsfetch.workspace.cache_keys import LOADED_FILES
from dsfetch.workspace.keeping.inventory import Inventory
from dsfetch.workspace.keeping.ledger import UNKNOWN, Ledger
from dsfetch.workspace.keeping.removal import Cleanup, Removal, Scale, delete, file_in_use, tidy
from dsfetch.workspace.session import Session

_Reasons = defaultdict[str, list[Blob | Tree]]


def collect(
    session: Session, *, dry_run: bool, archives: bool, arrays: bool, force: bool
) -> Cleanup:
    """Delete what no running job is using. If asked, also unpacked archives, and arrays."""
    cache, scale = session.cache, Scale()
    if not cache.exists:
        return Cleanup([], [])
    # These come first, and need no lock: on a full disk, even a lock may not fit.
    removed = [
        Removal(path, scale.size(path), what)
        for path, what in leftovers.find(cache)
        if _is_free(path)
    ]
    for removal in () if dry_run else removed:
        cache.discard(Path(removal.path))
    with nullcontext() if dry_run else holds.frozen(cache):
        ledger, kept = Ledger(session), _Reasons(list)
        doomed = _of_failed_runs(session, ledger)
        removed += (
            one._replace(what="a file of an unfinished `add`") for one in scale.removals(doomed)
        )
        for blob, what in (
            _unpacked_archives(session, ledger, kept, force).items() if archives else ()
        ):
            if _is_free(blob):
                doomed.blobs.append(blob)
                removed.append(Removal(blob.path, scale.size(blob), what))
        for tree in _arrays(ledger, kept) if arrays else ():
            if _is_free(tree):
                doomed.trees.append(tree)
                removed.append(Removal(tree.path, scale.size(tree), f"arrays of {tree.dataset}"))
        if not dry_run:
            delete(session, doomed)
    if not dry_run:
        tidy(session)
    return Cleanup(removed, scale.kept(kept))


def _is_free(item: Blob | Tree | Path) -> bool:
    if busy := file_in_use([item]):
        progress.warn(f"Kept {busy}, because a program is using it.")
    return not busy


def _of_failed_runs(session: Session, ledger: Ledger) -> Inventory:
    journals = [h for h in ledger.holds if h.is_journal and leftovers.is_abandoned(h.path)]
    blobs = (Blob(session.cache.home, h) for h in set().union(*map(ledger.hashes, journals)))
    stored = [blob for blob in blobs if os.path.exists(blob.location)]
    return ledger.judge(Inventory(stored, [], journals), force=False).free


def _unpacked_archives(
    session: Session, ledger: Ledger, kept: _Reasons, force: bool
) -> dict[Blob, str]:
    """Those that are whole in the folder of everyone who needs them."""
    home = session.cache.home
    archives: dict[str, str] = {}
    unpacked_in: defaultdict[str, set[str]] = defaultdict(set)
    needed = set()
    for tree in ledger.trees:
        for manifest in tree.manifests():
            sources = {h for h in manifest.sources if os.path.exists(Blob(home, h).location)}
            is_plain = not sources.isdisjoint(record.sha256 for record in manifest.files.values())
            # Hashed, not just stamped: after this, the unpacked files are the only copy.
            damage = (stamps.damage(tree.path, *item) for item in manifest.files.items())
            if not sources or is_plain or any(damage):
                needed |= sources
                continue
            for sha256 in sources:
                archives[sha256] = f"{manifest.part} of {tree.dataset}"
                unpacked_in[sha256].add(tree.name)
    found = {}
    for sha256 in archives.keys() - needed:
        users = [
            hold for hold in ledger.holds if hold.pins is None or sha256 in ledger.hashes(hold)
        ]
        recorded = [hold for hold in users if hold.holder.dataset != holds.UNRECORDED]
        if waiting := next((h for h in recorded if unpacked_in[sha256].isdisjoint(h.trees)), None):
            kept[f"{waiting.holder} needs this, and has not unpacked it"].append(Blob(home, sha256))
        elif (users != recorded or not users) and not force:
            kept[UNKNOWN].append(Blob(home, sha256))
        else:
            found[Blob(home, sha256)] = archives[sha256]
    return found


def _arrays(ledger: Ledger, kept: _Reasons) -> list[Tree]:
    """Those whose dataset still has a folder to make them from."""
    folders = {LOADED_FILES} | {
        tree.dataset
        for tree in ledger.trees
        if tree.name.startswith("datasets") and tree.path.exists()
    }
    arrays = [tree for tree in ledger.trees if tree.name.startswith("arrays")]
    for tree in arrays:
        if tree.dataset not in folders:
            kept["its dataset's files are no longer in this cache"].append(tree)
    return [tree for tree in arrays if tree.dataset in folders]
