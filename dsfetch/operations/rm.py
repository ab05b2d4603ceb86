"""`rm`: removing datasets from the writable cache."""

from __future__ import annotations

from dsfetch import fs
from dsfetch.catalog.registry import HUBS_FOLDER
from dsfetch.errors import LocalError
from dsfetch.model import loose, split_name
from dsfetch.store import holds
from dsfetch.workspace.hub.choosing import cached_name
from dsfetch.workspace.keeping.inventory import Inventory, known_names
from dsfetch.workspace.keeping.ledger import Ledger
from dsfetch.workspace.keeping.removal import Cleanup, Scale, delete, file_in_use, tidy
from dsfetch.workspace.session import Session


def remove(session: Session, names: list[str], *, dry_run: bool, force: bool) -> Cleanup:
    """Delete datasets with their variants and earlier pins, but nothing that another needs."""
    names = known_names(session, [cached_name(session, name) for name in names])
    if not session.cache.exists:
        return Cleanup([], [])
    if dry_run:
        return _measured(session, names, force)[0]
    with holds.frozen(session.cache):
        cleanup, doomed = _measured(session, names, force)
        if busy := file_in_use([*doomed.trees, *doomed.blobs]):
            raise LocalError(
                f"Nothing was removed, because a program is using {busy}.",
                hint="Close the script or notebook that loaded it, then run the same command.",
            )
        delete(session, doomed)
        if force:
            _forget_bundled_entries(session, names)
    tidy(session)
    return cleanup


def _measured(session: Session, names: list[str], force: bool) -> tuple[Cleanup, Inventory]:
    doomed, kept = Ledger(session).judge_names(names, force=force)
    scale = Scale()
    staying = scale.kept(kept)
    return Cleanup(scale.removals(doomed), staying), doomed


def _forget_bundled_entries(session: Session, names: list[str]) -> None:
    for name, version, _ in map(split_name, names):
        for folder in ("entries", "bundled", HUBS_FOLDER):
            for path in fs.children(session.cache.home / folder):
                if loose(split_name(path.stem)[0]) == loose(name) and not version:
                    fs.remove(path)
