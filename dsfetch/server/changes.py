"""Noticing changes on disk, and making the next offer from what is left of the last.

It compares the files' times, because change notifications do not work on network disks.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.catalog.registry import ENTRY_FOLDERS, MAIN_FOLDER
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import DsfetchError, UsageError
from dsfetch.folders.inventory import names_in_use
from dsfetch.mirror import contents
from dsfetch.model import Entry, LongList, Provenance
from dsfetch.server.offer import Listed, Offer, Replaced, Version
from dsfetch.session import Session
from dsfetch.text import some

_SETTLES_IN = 2  # seconds. Within them, a second change may leave a file's time the same
_WRITTEN_IN = 0.2  # seconds, for an editor that empties a file and then fills it
_RETRIES = 2, 300  # seconds apart. What mends an entry may be a file that is not watched
_REPLACED_SECONDS, _MOST_REPLACED = 3600, 16


class _Stamp(NamedTuple):
    mtime_ns: int
    size: int
    inode: int
    is_recent: bool  # so each change counts once more, a little later


_Stamps = dict[str, _Stamp | None]


class _State(NamedTuple):
    entries: _Stamps
    gates: _Stamps
    stored: _Stamps


class Changes:
    """One thread at a time may use it."""

    def __init__(self, new_session: Callable[[], Session], *, include_gated: bool) -> None:
        self._new_session, self._include_gated = new_session, include_gated
        self._sources: dict[str, _Stamps] = {}  # by name: the files that its entries were read from
        self._complaints: set[str] = set()
        self._retry_at = self._complained_at = 0.0
        session = new_session()
        self._watch(session)
        self._state = self._look(session)
        self.offer = Offer(session, {}, [], None, include_gated=include_gated)
        complaints: set[str] = set()
        self.offer = self._next_offer(session, self._state, complaints)
        self._complain(complaints)

    def follow(self, afresh: bool) -> Offer:
        """The offer as it is now. With `afresh`, nothing of the last is taken on trust."""
        last, state = self.offer, self._look(self.offer.session)
        is_retry = bool(self._complaints) and time.monotonic() > self._retry_at
        is_edited = state.entries != self._state.entries
        if state == self._state and not (afresh or is_retry):
            return last
        if is_edited and any(_age(stamp) < _WRITTEN_IN for stamp in state.entries.values()):
            time.sleep(_WRITTEN_IN)
            state = self._look(last.session)
        session, complaints = last.session, set()
        if afresh:
            self._sources.clear()
        if is_edited or afresh or is_retry:
            try:
                session = self._read_again(last.session, afresh=afresh)
            except (DsfetchError, OSError) as error:
                complaints.add(f"{_cause(error)} The server goes on with what it offered before.")
        else:
            complaints |= self._complaints
        self.offer = self._next_offer(session, state, complaints, keeps_replaced=not afresh)
        self._state = state
        self._complain(complaints)
        _say_what_changed(last, self.offer)
        return self.offer

    def _read_again(self, last: Session, *, afresh: bool) -> Session:
        path = last.settings.project_file
        if path and last.registry.project_names() and not (afresh or _has_text(path)):
            raise UsageError(f"{path} is empty or missing. If you meant that, send SIGHUP.")
        session = self._new_session()
        session.registry.names()  # which reads the project and lists the folders
        self._watch(session)
        return session

    def _watch(self, session: Session) -> None:
        settings, here = session.settings, Path.cwd()
        self._folders = [folder for folder in settings.registry_folders if folder != MAIN_FOLDER]
        self._files = [settings.user_file, settings.site_file]
        self._files += [folder / PROJECT_FILE for folder in (here, *here.parents)]
        # The cache's own entries are only ever replaced, which their folder's time shows.
        self._files += [root / name for root in session.cache.roots for name in ENTRY_FOLDERS]

    def _look(self, session: Session) -> _State:
        roots = session.cache.roots
        edited = [path for folder in self._folders for path in _inside(folder, ".toml")]
        stored = [path for root in roots for path in _inside(root / "blobs")]
        return _State(
            _stamps([*self._files, *edited]),
            _stamps(root / name for root in roots for name in ("gated", "in-place")),
            _stamps([*stored, *(root / "holds" for root in roots)]),
        )

    def _next_offer(
        self, session: Session, state: _State, complaints: set[str], *, keeps_replaced: bool = True
    ) -> Offer:
        last, now = self.offer, time.monotonic()
        replaced = [old for old in last.replaced if now < old.until]
        datasets: dict[str, list[Listed]] = {}
        for name in names_in_use(session):
            before = {one.version: one for one in last.datasets.get(name, ())}
            versions = list(before)
            if session is not last.session or name not in last.datasets:
                versions = self._versions_of(session, name, versions, complaints)
            has_same_gates = state.gates == self._state.gates
            datasets[name] = [
                before[one] if has_same_gates and one in before else self._listed(session, one)
                for one in versions
            ]
            gone = (one for one in before if one not in versions)
            until = now + _REPLACED_SECONDS
            replaced += [Replaced(v, until) for v in gone if v.entry.provenance != Provenance.HUB]

        def is_open(name: str) -> bool:
            return name in datasets and all(one.shared for one in datasets[name])

        replaced = [old for old in replaced if keeps_replaced and is_open(old.version.entry.name)]
        self._sources = {name: own for name, own in self._sources.items() if name in datasets}
        return Offer(
            session, datasets, replaced[-_MOST_REPLACED:], last, include_gated=self._include_gated
        )

    def _versions_of(
        self, session: Session, name: str, before: Sequence[Version], complaints: set[str]
    ) -> list[Version]:
        """The current one first. One that cannot be read stays as it was."""
        registry = session.registry
        forms = [name, *(f"{name}@{version}" for version in registry.versions(name))]
        sources = _stamps(set(map(registry.source, forms)))
        if self._sources.get(name) == sources:
            return list(before)
        self._sources[name] = sources
        found: dict[str, Version] = {}
        for form in forms:
            try:
                entry = registry.entry(form)
                same = (one for one in (*found.values(), *before) if _is_same(one.entry, entry))
                found.setdefault(entry.version, next(same, None) or Version(entry))
            except (DsfetchError, OSError) as error:
                self._sources.pop(name, None)
                kept = next((v for v in before if form in (v.entry.name, v.entry.full_name)), None)
                outcome = "is offered as it was" if before else "is left out"
                complaints.add(f"{_cause(error)} Until that is mended, {name} {outcome}.")
                if kept:
                    found.setdefault(kept.entry.version, kept)
        return list(found.values())

    def _listed(self, session: Session, version: Version) -> Listed:
        marked = contents.checked(session, version.entry, include_gated=True)
        is_withheld = marked.is_marked_gated and not self._include_gated
        return Listed(version, None if is_withheld else contents.as_shared(marked))

    def _complain(self, complaints: set[str]) -> None:
        """Each is said once, for as long as it is true."""
        for complaint in sorted(complaints - self._complaints):
            progress.warn(complaint)
        now, (soonest, latest) = time.monotonic(), _RETRIES
        if complaints != self._complaints:
            self._complained_at, self._retry_at = now, 0
        if now > self._retry_at:
            self._retry_at = now + min(soonest + (now - self._complained_at) / 2, latest)
        self._complaints = complaints


def own_entries(offer: Offer) -> list[Entry]:
    """The current version of each dataset that dsfetch does not ship."""
    shipped = (Provenance.MAIN, Provenance.WIDER)
    return [e for e in offer.entries().datasets.values() if e.provenance not in shipped]


def _say_what_changed(last: Offer, offer: Offer) -> None:
    before, now = ({entry.name: entry for entry in own_entries(one)} for one in (last, offer))
    changed = (e for name, e in now.items() if name not in before or not _is_same(e, before[name]))
    if new := [entry.full_name for entry in changed if entry.provenance != Provenance.HUB]:
        progress.note(f"Now offering {some(new)}.")
    if gone := sorted(before.keys() - offer.entries().datasets.keys()):
        progress.note(f"No longer offering {some(gone)}.")


def _is_same(one: Entry, other: Entry) -> bool:
    """A long list is known by its hash, so it need not be read."""
    ours, theirs = one.files, other.files
    if ours is not theirs and isinstance(ours, LongList) and isinstance(theirs, LongList):
        is_same_list = ours.sha256 == theirs.sha256 and ours.hosts()[:1] == theirs.hosts()[:1]
        return is_same_list and one._replace(files=()) == other._replace(files=())
    return one == other


def _cause(error: Exception) -> str:
    return error.message if isinstance(error, DsfetchError) else f"{error}."


def _has_text(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _inside(folder: Path, ending: str = "") -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in os.listdir(folder) if name.lower().endswith(ending)]
    return []


def _stamps(paths: Iterable[fs.StrPath]) -> _Stamps:
    return {os.fspath(path): _stamp(path) for path in paths}


def _stamp(path: fs.StrPath) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    is_recent = abs(time.time() - status.st_mtime) < _SETTLES_IN
    return _Stamp(status.st_mtime_ns, status.st_size, status.st_ino, is_recent)


def _age(stamp: _Stamp | None) -> float:
    return abs(time.time() - stamp.mtime_ns / 1e9) if stamp else math.inf
