"""`rm`: removing datasets from the writable cache."""

from __future__ import annotations

import re
from pathlib import Path

from dsfetch.catalog.lab_folder import TAKEN
from dsfetch.catalog.registry import ENTRY_FOLDERS
from dsfetch.fetching import remembered
from dsfetch.folders.inventory import entries_named, known_names
from dsfetch.folders.pinning_in_place import forget_removed
from dsfetch.folders.removal import can_be_had_again, candidates_for, within_reach
from dsfetch.model import loose, split_name
from dsfetch.resolving.names import cached_name
from dsfetch.retention import leftovers
from dsfetch.retention.deletable import Candidates, Holdings
from dsfetch.retention.deletion import Cleanup, OnlyCopiesError, delete
from dsfetch.retention.holds import Hold, hashes_in
from dsfetch.retention.own_names import own_files
from dsfetch.session import Session
from dsfetch.text import plural, some

_BESIDE_AN_ENTRY = re.compile(r"\+(rest|earlier)$")


def remove(
    session: Session, names: list[str], *, dry_run: bool, force: bool, yes: bool, can_ask: bool
) -> Cleanup:
    """Delete datasets with their variants and earlier pins, but nothing that another needs.

    Only copies need `yes` or `force`. Without it, this raises OnlyCopiesError. If a person can
    be asked, so do the files that have a URL, but may be out of this machine's reach.
    """
    names = known_names(session, [cached_name(session, name) for name in names])

    released: list[Hold] = []

    def choose(holdings: Holdings) -> Candidates:
        candidates = candidates_for(session, holdings, names, force=force)
        released.extend(candidates.holds)
        if can_ask:
            near = within_reach(session, holdings, names)
            return candidates._replace(replaceable={h for h in near if h in candidates.replaceable})
        return candidates

    try:
        cleanup = delete(
            session.cache, choose, dry_run=dry_run, force=force, only_copies=yes or force
        )
    except OnlyCopiesError as error:
        error.message = describe_only_copies(session, names, error.hashes)
        error.hint = (
            "Nothing was removed. To delete, add --yes. To keep a copy of what is pinned now, "
            "run `dsfetch bundle` first."
        )
        raise
    bare = {split_name(name)[0] for name in names}
    records = forget_removed(session, bare, released, dry_run=dry_run)
    cleanup = cleanup._replace(
        removed=cleanup.removed + records.removed, kept=cleanup.kept + records.kept
    )
    if not dry_run and session.cache.exists:
        if force and not cleanup.is_partly_in_use:
            delete(session.cache, dict.fromkeys(_stored_entries(session, names), "an entry"))
        if not cleanup.is_partly_in_use:
            delete(session.cache, dict.fromkeys(_versions_in_use(session, names), "a record"))
        delete(session.cache, dict.fromkeys(remembered.needless_records(session), "a record"))
        leftovers.tidy(session.cache)
    return cleanup


def describe_only_copies(session: Session, names: list[str], hashes: set[str]) -> str:
    holdings = Holdings(session.cache)
    lost = hashes.difference(*(can_be_had_again(session, holdings, name) for name in names))
    parts = []
    if lost:
        count, files = plural(len(lost), "file"), _listed(session, names, lost)
        why = "which no URL is known to give"
        parts.append(f"The cache may have the only copy of {count}, {why}:{files}")
    if far := hashes - lost:
        count, files = plural(len(far), "file"), _listed(session, names, far)
        parts.append(f"This machine may not be able to download {count} again:{files}")
    return "\n".join(parts)


def _listed(session: Session, names: list[str], hashes: set[str]) -> str:
    lines, named = [], set[str]()
    for entry in (entry for name in names for entry in entries_named(session, name)):
        pieces = (piece for file in entry.files for piece in (file, *file.contents))
        found = {p.name: hashes & hashes_in(session.cache.home, [p.pin.key]) for p in pieces}
        if files := [name for name in found if found[name]]:
            lines.append(f"\n  {entry.full_name}: {some(files, 4)}")
            named.update(*found.values())
    for copy in remembered.everything(session.cache.home):
        if copy.sha256 in hashes and (copy.is_imported or copy.sha256 not in named):
            how = "what was imported for" if copy.is_imported else "the copy of"
            lines.append(f"\n  {how} {copy.url}")
            named.add(copy.sha256)
    if earlier := len(hashes - named):
        lines.append(f"\n  {plural(earlier, 'file')} of earlier pins")
    return "".join(lines)


def _versions_in_use(session: Session, names: list[str]) -> list[Path]:
    """What labs' names mean here. Without these, the next `get` takes the newest version."""
    registry, home = session.registry, session.cache.home
    whole = [name for name, version, _ in map(split_name, names) if not version]
    found = filter(None, map(registry.taken, filter(registry.is_open_to_labs, whole)))
    paths = (home / lab.name / (loose(taken.name) + TAKEN) for lab, taken in found)
    return [path for path in paths if path.exists()]


def _stored_entries(session: Session, names: list[str]) -> list[Path]:
    """Those that bundles and hubs gave, for each name that stands for all its versions."""
    whole = {loose(name) for name, version, _ in map(split_name, names) if not version}
    paths = (path for folder in ENTRY_FOLDERS for path in own_files(session.cache.home, folder))
    return [p for p in paths if loose(split_name(_BESIDE_AN_ENTRY.sub("", p.stem))[0]) in whole]
