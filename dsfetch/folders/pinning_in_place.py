"""`add --in-place`: hashing a user's files where they lie, and keeping or dropping the record."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path

from dsfetch import progress
from dsfetch.access import OPEN, Access, access_in
from dsfetch.archives.kinds import is_packed
from dsfetch.archives.parts import parts_by_archive
from dsfetch.errors import UsageError
from dsfetch.folders.in_place import recorded_for
from dsfetch.folders.own_files import Taken, TakenIn, check_is_data, take_in
from dsfetch.model import Entry, loose
from dsfetch.resolving.names import Choice
from dsfetch.retention import holds
from dsfetch.retention.deletion import Cleanup, Kept, delete
from dsfetch.retention.holds import Hold, Holder
from dsfetch.session import Session
from dsfetch.store import in_place
from dsfetch.store.blobs import SMALL
from dsfetch.store.in_place import About, Pinned, Place, places_in
from dsfetch.text import plural, some
from dsfetch.windows import long_path

_ZIP_HEAD = b"PK\3\4"


class Pinning:
    """One folder, or some files that lie side by side."""

    def __init__(self, session: Session, paths: Sequence[Path], *, force: bool) -> None:
        self._session, self._paths, self._force = session, paths, force
        self._is_whole = paths[0].is_dir()
        self.folder = _one_folder(session, paths)
        self._earlier = [p for p in places_in(session.cache) if p.folder == self.folder]
        self._files: dict[str, Pinned] = {}
        self._accesses = {OPEN}
        self.archives: set[str] = set()  # they stay packed, so that everyone has the same folder

    def take(self, choice: Choice) -> list[TakenIn]:
        taken = [take_in(self._session, path, choice, self._pin) for path in self._paths]
        for name, pinned in self._files.items():  # the first may have changed during the last
            if in_place.stamp_of(os.stat(long_path(self.folder / name))) != pinned.stamp:
                raise in_place.changed_in_use(self.folder / name)
        split = (parts for parts in parts_by_archive(self._files).values() if parts[1:])
        self.archives.update(filter(self._is_packed, self._files), *split)
        if self.archives:
            progress.note(f"Archives stay packed in place: {some(sorted(self.archives), 3)}.")
        return taken

    def check_is_all_of(self, entry: Entry) -> None:
        if others := [file.name for file in entry.files if file.name not in self._files]:
            raise UsageError(
                f"{entry.name} also pins {some(others, 4)}, but in place, one folder is the whole "
                "dataset.",
                hint="To pin exactly the files that you give, add --replace. Or keep both, with a "
                f"new version: dsfetch add {entry.name}@VERSION PATH --in-place",
            )

    def save(self, entry: Entry) -> None:
        access = reduce(Access.__and__, self._accesses)
        if entry.is_marked_gated:
            access &= self._session.cache.gated_access._replace(gate="")
        about = About(entry.name, str(self.folder), self._is_whole, access, sorted(self.archives))
        in_place.write_record(self._session.cache, about, self._files)

    def warn_if_lost(self, earlier: Entry) -> None:
        """The folder may have had the only copy of an earlier version's files."""
        for place in recorded_for(self._session, earlier):
            now = {name: pinned.sha256 for name, pinned in self._files.items()}
            others = (name for name, was in place.files.items() if now.get(name) != was.sha256)
            if place.folder == self.folder and (gone := list(place.problems(others))):
                progress.warn(
                    f"{self.folder} no longer has {plural(len(gone), 'file')} of "
                    f"{earlier.full_name}: {some(gone, 3)}. That version now needs a bundle or a "
                    f"mirror.\nTo forget it here, run: dsfetch rm {earlier.full_name}"
                )

    def _pin(self, name: str, path: str, around: Access, advance: progress.Advance) -> Taken:
        status = os.stat(long_path(path))
        if sha256 := self._known(name, stamp := in_place.stamp_of(status)):
            advance(status.st_size)
        else:
            is_checked = self._force

            def take(chunk: bytes) -> None:
                nonlocal is_checked
                if not is_checked:
                    check_is_data(path, chunk[:SMALL], status.st_size)
                    is_checked = True
                advance(len(chunk))

            digest, hashed_stamp = in_place.hashed(path, take)
            if hashed_stamp != stamp:
                raise in_place.changed_in_use(path)
            sha256 = digest.sha256
        own = access_in(status)
        is_open = around is own is OPEN or not status.st_size  # an empty file tells nothing
        access = OPEN if is_open else (around & own).as_original()
        self._accesses.add(access)
        self._files[name] = Pinned(sha256, *stamp, bool(access.gate))
        return Taken(sha256, status.st_size, access)

    def _known(self, name: str, stamp: in_place.Stamp) -> str:
        for place in self._earlier:
            if name in place.files and place.verdict(name, stamp):
                return place.files[name].sha256
        return ""

    def _is_packed(self, name: str) -> bool:
        if not is_packed(name, _ZIP_HEAD):  # its name rules that out
            return False
        with open(long_path(self.folder / name), "rb", buffering=0) as stream:
            return is_packed(name, stream.read(512))


def _one_folder(session: Session, paths: Sequence[Path]) -> Path:
    """With no link in it, since a link such as `latest` will lead elsewhere."""
    folders = {Path(os.path.realpath(path if path.is_dir() else path.parent)) for path in paths}
    if len(folders) > 1 or (paths[1:] and any(path.is_dir() for path in paths)):
        raise UsageError(
            "--in-place takes one folder, or files that lie in one folder, since `get` prints it.",
            hint="Give the folder that holds them all, and choose with --include GLOB.",
        )
    [folder] = folders
    for root in (Path(os.path.realpath(root)) for root in session.cache.roots):
        if folder.is_relative_to(root) or (paths[0].is_dir() and root.is_relative_to(folder)):
            raise UsageError(
                f"{folder} and the cache, {root}, are one inside the other. dsfetch writes and "
                "deletes in its cache.",
                hint="Leave out --in-place, or choose another cache with --cache.",
            )
    return folder


def forget_replaced(session: Session, entry: Entry, holder: Holder) -> None:
    """For pins that `holder` has changed, or now keeps copies of."""
    if places := recorded_for(session, entry):
        others = [hold for hold in holds.everything(session.cache.home) if hold.holder != holder]
        _forget(session, [place for place in places if not _held_by(place, others)])


def forget_removed(
    session: Session, names: Iterable[str], released: Sequence[Hold], *, dry_run: bool
) -> Cleanup:
    """After `rm` has given up some holds. Only the records go."""
    if not (places := [place for name in names for place in places_in(session.cache, name)]):
        return Cleanup([], [], set())
    # Pins that have since been given a version have left a hold with none.
    ours = {hold.holder._replace(version="") for hold in released}
    everyones = holds.everything(session.cache.home)
    others = [hold for hold in everyones if hold not in released and hold.holder not in ours]
    needless, kept = [], []
    for place in places:
        is_asked = _held_by(place, released)
        if is_asked and (holder := _held_by(place, others)):
            kept.append(Kept(f"{holder} needs the record of {place.folder}", 1, 0))
        elif is_asked or not _held_by(place, everyones):
            needless.append(place)
    return _forget(session, needless, dry_run=dry_run)._replace(kept=kept)


def _held_by(place: Place, some_holds: Iterable[Hold]) -> Holder | None:
    hashes, name = {pinned.sha256 for pinned in place.files.values()}, loose(place.about.dataset)
    own = (hold for hold in some_holds if loose(hold.holder.dataset) == name)
    return next((hold.holder for hold in own if hashes == set(hold.pins or hashes)), None)


def _forget(session: Session, places: Iterable[Place], *, dry_run: bool = False) -> Cleanup:
    records = {
        path: f"the record of {place.folder}, whose files stay"
        for place in places
        for path in (place.record, place.notes_file)
        if path.exists()
    }
    return delete(session.cache, records, dry_run=dry_run)
