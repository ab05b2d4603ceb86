"""What a name stands for when it is removed: this project's holds, and what can be had again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property

from dsfetch.catalog import trust
from dsfetch.catalog.cache_keys import folder_name, variants_of
from dsfetch.catalog.project_state import ProjectState
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.fetching import remembered
from dsfetch.fetching.holding import holder_of
from dsfetch.folders.inventory import entries_named, is_for, named
from dsfetch.model import UNREGISTERED, Entry, Provenance, split_name
from dsfetch.retention import holds
from dsfetch.retention.deletable import Candidates, Holdings
from dsfetch.retention.holds import Hold
from dsfetch.retention.on_labs import pins_on_labs
from dsfetch.retention.receipts import Receipts
from dsfetch.retention.replaceable import downloadable_pins, lasting_urls
from dsfetch.session import Session
from dsfetch.store import arriving


def candidates_for(
    session: Session, holdings: Holdings, names: Sequence[str], *, force: bool
) -> Candidates:
    """What `rm` asks for. `force`: also for other projects."""
    found = named(session, session.cache.home, names, holdings.trees, holdings.holds)
    ours = _Ours(session)
    released = [
        hold
        for hold in found.holds
        if not hold.is_closed
        and (force or hold.pins is None or any(ours.has(hold, name) for name in names))
    ]
    replaceable = set().union(*(can_be_had_again(session, holdings, name) for name in names))
    waiting = (path for name in names for path in arriving.kept_for(session.cache, name))
    spare = dict.fromkeys(waiting, "a part of a bundle")
    return Candidates(released, found.trees, found.blobs, replaceable, dict(spare.items()))


def can_be_had_again(session: Session, holdings: Holdings, text: str) -> set[str]:
    """The sha256 of each file under a name that a URL or a lab should still give."""
    name = split_name(text)[0]
    if name == UNREGISTERED:
        own = [hold for hold in holdings.holds if is_for(hold, name)]
        imported = [hold for hold in own if hold.holder.place == remembered.IMPORTED]
        return set().union(*map(holdings.hashes, own)).difference(*map(holdings.hashes, imported))
    pins, home = downloadable_pins(entries := entries_named(session, name)), session.cache.home
    claimed = {pin for pin, (entry, _) in pins.items() if _only_claims_its_urls(entry)}
    found = holds.hashes_in(home, pins.keys() - claimed)
    is_a_labs = bool(entries) and all(entry.provenance is Provenance.LAB for entry in entries)
    if claimed:
        receipts = Receipts.read(session.cache)
        was_seen = receipts.came_by_its_url if is_a_labs else receipts.__contains__
        found.update(filter(was_seen, holds.hashes_in(home, claimed)))
    if is_a_labs:
        found |= holds.hashes_in(home, pins_on_labs(session.registry.labs, name))
    return found


def _only_claims_its_urls(entry: Entry) -> bool:
    """Whether `add` may have written it. That takes a URL for files that were never uploaded."""
    if entry.provenance is Provenance.BUNDLE:
        return not entry.addresses
    return entry.provenance in (Provenance.PROJECT, Provenance.LAB)


def within_reach(session: Session, holdings: Holdings, names: Iterable[str]) -> set[str]:
    """What a host gave to this machine, or dsfetch brings. The rest may need a stick again."""
    entries = (entry for name in names for entry in entries_named(session, name))
    files = (
        file for entry in entries if trust.is_shipped(entry.provenance) for file in entry.files
    )
    near = {file.pin.hex for file in files if any(u.startswith("package:") for u in file.urls)}
    receipts = Receipts.read(session.cache)
    if session.settings.offline or not receipts.are_from(session.cache):
        return near
    imported = map(holdings.hashes, filter(holds.is_imported, holdings.holds))
    return near | set(receipts).difference(*imported)


class _Ours:
    """Tells which holds this project, or this user's registry, may give up."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._file = os.path.realpath(session.settings.project_file or PROJECT_FILE)

    def has(self, hold: Hold, text: str) -> bool:
        if not is_for(hold, text):
            return False
        if hold.holder.dataset == UNREGISTERED:
            return True
        holder, registry = hold.holder, self._session.registry
        if os.path.basename(holder.place) == os.path.basename(self._file) and self._is_this(hold):
            return True
        # A name that is no longer registered is looked for in every place that is in use here.
        ours = holder_of(self._session, split_name(text)[0], holder.version)
        if (f"{ours.dataset}@{ours.version}" if ours.version else ours.dataset) in registry:
            return not ours.project and holder.place == ours.place != self._file
        folders = self._session.settings.registry_folders
        return holder.place in ("", *map(os.path.realpath, folders))

    @cached_property
    def _id(self) -> str:
        return ProjectState(self._file).id()

    def _is_this(self, hold: Hold) -> bool:
        """Whether its project is this one, here or where it was before it moved."""
        _, _, place, project = hold.holder
        if place == self._file:
            return project == self._id
        if project:
            return project == self._id and ProjectState(place).id() != project
        # With no id it has only downloaded, so a wrong guess costs no more than a download.
        entries = entries_named(self._session, hold.holder.dataset)
        return not os.path.exists(place) and any(
            folder_name(form) in hold.trees and all(any(lasting_urls(entry, f)) for f in form.files)
            for entry in entries
            for form in variants_of(entry)
        )
