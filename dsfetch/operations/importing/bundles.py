"""Taking in bundles and their volumes, each in one pass: the entries, and each intact file."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access, access_in, access_to
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.catalog.index import Index, parse_index
from dsfetch.digest import Digest, Pin, digest_file, digest_of, key_of
from dsfetch.errors import DataError, NoSpaceError
from dsfetch.fetching.holding import hold, hold_path
from dsfetch.mirror import bundle_files, tars, volumes
from dsfetch.mirror.bundle_files import FIRST_NAMES, INDEX_NAMES, LABEL_NAMES
from dsfetch.mirror.tars import Member
from dsfetch.mirror.volumes import Item, Label
from dsfetch.model import Entry, FileSpec, split_name
from dsfetch.operations.importing.adoption import adopt_entries
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.retention import holds
from dsfetch.retention.deletion import delete
from dsfetch.session import Session
from dsfetch.store import arriving
from dsfetch.store.arriving import Arrival, Pieces
from dsfetch.store.blobs import SMALL
from dsfetch.store.locks import locked
from dsfetch.text import human_size, some

_DAMAGE_LISTED = 20


class Taken(NamedTuple):
    bundle: str
    item: Item
    digest: Digest
    is_new: bool


class _Source(NamedTuple):
    name: str
    access: Access
    advance: progress.Advance
    parts: list[Path]  # none for a stream


class BundleImporter:
    def __init__(self, session: Session, recogniser: Recogniser) -> None:
        self._session, self._recogniser = session, recogniser
        self._indexed: set[str] = set()  # the bundles in volumes whose index this command has read
        self.taken: list[Taken] = []
        self.loose: list[Taken] = []  # from volumes with no index, so no entry has been read
        self.adopted: list[tuple[Index, list[Entry]]] = []
        self.arrivals: dict[str, tuple[Arrival, list[str]]] = {}  # with the volumes just given

    def take_file(self, parts: list[Path]) -> None:
        """A bundle, or the parts that `split` has made of one."""
        with open_joined(parts) as stream, progress.bar("Importing", starts_of(parts)[-1]) as bar:
            source = _Source(str(parts[0]), access_to(parts).as_original(), bar, parts)
            self._take(source, bundle_files.content_of(stream, source.name))

    def take_stream(self, stream: io.BufferedReader, name: str) -> None:
        status = os.fstat(stream.fileno())
        access = access_in(status).as_original() if stat.S_ISREG(status.st_mode) else OPEN
        with progress.bar("Importing", None) as bar:
            self._take(_Source(name, access, bar, []), bundle_files.content_of(stream, name))

    def adopt(self, index: Index) -> list[Entry]:
        entries = adopt_entries(self._session, index)
        for entry in entries:
            self._recogniser.hold(entry)
        self.adopted.append((index, entries))
        return entries

    def _take(self, source: _Source, stream: io.BufferedReader) -> None:
        errors, count = [], 0

        def number_of_its_tar(member: Member) -> int:
            nonlocal count
            count += not count or (member.is_first and member.name in FIRST_NAMES)
            return count

        for _, members in groupby(tars.members(stream), number_of_its_tar):
            try:
                self._take_tar(source, members)
            except DataError as error:
                errors.append(error)
        if not count:
            hint = "Check the command that wrote it, or copy it again."
            raise DataError(f"{source.name} is no bundle, or is cut off at its start.", hint=hint)
        if errors:
            raise DataError("\n".join(error.message for error in errors), hint=errors[0].hint)

    def _take_tar(self, source: _Source, members: Iterator[Member]) -> None:
        first = next(members)
        heading = _heading(source, first) if first.is_first else None
        if not heading:
            members, heading = chain([first], members), _spare_heading(source)
        if isinstance(heading, Label):
            with locked(self._session.cache, heading.bundle, "importing a part of this bundle"):
                self._take_volume(source, heading, members)
            return
        self.adopt(heading)
        items = volumes.items_of(heading)
        if lost := self._take_items(source, items, members, self.taken):
            raise _loss(source, lost)

    def _take_volume(self, source: _Source, label: Label, members: Iterator[Member]) -> None:
        cache, arrival = self._session.cache, self._arrival(source, label)
        lacks_index = label.has_index and label.bundle not in self._indexed
        while lacks_index and (member := next(members, None)):
            if member.name not in FIRST_NAMES:
                members = chain([member], members)
                break
            if member.name in INDEX_NAMES and isinstance(index := _heading(source, member), Index):
                self._adopt_for(arrival, index)
                lacks_index = False
        if not arrival.adopted:
            self._hold_for(arrival, label.items)
        arrival.datasets = sorted({*arrival.datasets, *(item.dataset for item in label.items)})
        arrival.save(cache)
        taken = self.taken if label.bundle in self._indexed else self.loose
        lost = self._take_items(source, label.items, members, taken, arrival)
        if lacks_index and not arrival.adopted:
            lost.append("the bundle's index")
        if lost:
            raise _loss(source, lost)
        arrival.received = sorted({*arrival.received, label.number})
        arrival.save(cache)

    def _arrival(self, source: _Source, label: Label) -> Arrival:
        cache, part = self._session.cache, f"part {label.number} of {label.total}"
        if not (arrival := arriving.arrival_of(cache, label.bundle)):
            arrival = Arrival(label.bundle, label.total, source.name)
            if others := [other.first for other in arriving.arrivals(cache) if other.to_come]:
                progress.warn(
                    f"{source.name} is {part} of another bundle than the one that began with "
                    f"{some(others, 3)}, which still lacks parts. The files of both are kept."
                )
        elif label.number in arrival.received:
            progress.warn(f"{source.name} is {part}, which was already imported.")
        given = self.arrivals[label.bundle][1] if label.bundle in self.arrivals else []
        self.arrivals[label.bundle] = arrival, [*given, source.name]
        return arrival

    def _adopt_for(self, arrival: Arrival, index: Index) -> None:
        arrival.adopted = [entry.full_name for entry in self.adopt(index)]
        arrival.datasets += arrival.adopted
        self._indexed.add(arrival.bundle)
        folder = self._session.cache.home / holds.FOLDER
        delete(self._session.cache, {folder / name: "" for name in arrival.holds})
        arrival.holds = []

    def _hold_for(self, arrival: Arrival, items: list[Item]) -> None:
        """Until the index comes, this lets `du` and `rm` know whose files they are."""
        files = defaultdict(list)
        for item in items:
            file = FileSpec(item.path, {"sha256": item.sha256}, subfolder=arrival.bundle)
            files[item.dataset].append(file)
        for full_name, own in files.items():
            name, version, _ = split_name(full_name)
            dataset = Entry(name, tuple(own), version=version).whole()
            arrival.holds.append(hold_path(self._session, dataset).name)
            hold(self._session, dataset)

    def _take_items(
        self,
        source: _Source,
        items: list[Item],
        members: Iterator[Member],
        taken: list[Taken],
        arrival: Arrival | None = None,
    ) -> list[str]:
        """Store what is intact, and return the paths of the rest."""
        blobs = self._session.blobs
        pieces = {(item.member, item.stop - item.start): item for item in items if item.is_piece}
        files = [item for item in items if not item.is_piece]
        algorithms = {item.size: item.algorithms for item in files}
        open_files = {item.sha256 for item in items if not item.is_gated}
        narrowest = source.access
        if any(item.is_gated for item in items):
            narrowest &= self._session.cache.gated_access
        wanted = {item.sha256 for item in files}
        found: dict[str, tuple[Digest, bool]] = {}
        for name, size, chunks, _ in members:
            chunks = _counted(chunks, source.advance)
            if arrival and (piece := pieces.get((name, size))):
                access = source.access if piece.sha256 in open_files else narrowest
                if self._take_piece(arrival, piece, chunks, access, found):
                    del pieces[name, size]
            elif size in algorithms:  # by its hash, so that one whose name is damaged is saved
                with self._spooled(chunks, size, algorithms[size], narrowest) as (digest, commit):
                    if digest.sha256 in wanted and digest.sha256 not in found:
                        found[digest.sha256] = digest, not blobs.find_in_caches(digest.pin)
                        commit(source.access if digest.sha256 in open_files else narrowest)
        blobs.flush()
        taken += (Taken(source.name, i, *found[i.sha256]) for i in items if i.sha256 in found)
        lost = [item.path for item in files if item.sha256 not in found]
        return lost + [f"a piece of {piece.path}" for piece in pieces.values()]

    @contextmanager
    def _spooled(
        self, chunks: Iterator[bytes], size: int, algorithms: tuple[str, ...], access: Access
    ) -> Iterator[tuple[Digest, Callable[[Access], object]]]:
        """A member's digest, and a function that stores it."""
        blobs = self._session.blobs
        if size <= SMALL:
            digest = digest_of(data := b"".join(chunks), algorithms)
            yield digest, partial(blobs.commit_bytes, data, digest)
            return
        with self._session.cache.scratch(access) as scratch:
            with open(scratch / "file", "wb") as out:
                digest = fs.copy_hashing(chunks, out, algorithms, size)
            yield digest, partial(blobs.commit, scratch / "file", digest)

    def _take_piece(
        self,
        arrival: Arrival,
        item: Item,
        chunks: Iterator[bytes],
        access: Access,
        found: dict[str, tuple[Digest, bool]],
    ) -> bool:
        """False if it is damaged. A file that is now whole is added to `found`."""
        cache, blobs = self._session.cache, self._session.blobs
        pieces = Pieces(cache, item.dataset, key_of(arrival.bundle, item.path, item.sha256))
        if blob := blobs.find_in_caches(Pin("sha256", item.sha256), rehash=item.start == 0):
            if item.start == 0:  # it may be here under another pin than this bundle's
                digest = Digest(item.size, {"sha256": item.sha256})
                if item.algorithms:
                    digest = digest_file(blob.path, item.algorithms)
                    blobs.commit_copy(blob.path, digest, access, is_original=False)
                found[item.sha256] = digest, False
        elif not _fill(cache.home, pieces, item, chunks, access):
            return False
        elif not pieces.has(0, item.size):
            return True
        elif (digest := digest_file(pieces.data, item.algorithms)).sha256 == item.sha256:
            blobs.commit(pieces.data, digest, access)
            found[item.sha256] = digest, True
        else:
            arrival.received = []
            arrival.save(cache)
            delete(cache, {pieces.folder: ""})
            raise DataError(
                f"The pieces of {item.path} do not make the file that is pinned.",
                hint="Import each part again. If that fails too, write the bundle again.",
            )
        if pieces.folder.exists():
            delete(cache, {pieces.folder: ""})
        return True


def _fill(home: Path, pieces: Pieces, item: Item, chunks: Iterator[bytes], access: Access) -> bool:
    """Whether the piece is now there, and intact."""
    _take_over(pieces.data)
    if pieces.has(item.start, item.stop):
        return True
    if not pieces.data.exists() and item.size > (free := shutil.disk_usage(home).free):
        raise NoSpaceError(
            f"{item.path} needs {human_size(item.size)}, but {home} has {human_size(free)} free.",
            hint="Free some space, or choose another disk with --cache. Then run the same command.",
        )
    state = hashlib.sha256()
    with open(pieces.open_at(item.start, access), "wb") as out, ThreadPoolExecutor(1) as beside:
        for chunk in chunks:
            hashing = beside.submit(state.update, chunk)
            out.write(chunk)
            hashing.result()
    if state.hexdigest() != item.piece_sha256:
        return False
    pieces.note(item.start, item.stop)
    return True


def _take_over(data: Path) -> None:
    """In a shared cache, only a file's owner can write to it and then store it."""
    if data.exists() and not _is_ours(data):
        with open(data, "rb") as theirs, fs.atomic_file(data) as ours:
            shutil.copyfileobj(theirs, ours)


def _is_ours(data: Path) -> bool:
    """By a new file beside it, since some mounts give every file one owner."""
    with tempfile.TemporaryFile(dir=data.parent) as new:
        return os.fstat(new.fileno()).st_uid == data.stat().st_uid


def _counted(chunks: Iterator[bytes], advance: progress.Advance) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk


def _heading(source: _Source, member: Member) -> Index | Label | None:
    """The index or the label that a member is, if it can be read."""
    where = f"{source.name}/{member.name}"
    try:
        if member.name in LABEL_NAMES:
            return volumes.parse_label(b"".join(member.chunks), where)
        if member.name in INDEX_NAMES:
            return parse_index(b"".join(member.chunks), where)
    except DataError as error:
        progress.warn(error.message)
    return None


def _spare_heading(source: _Source) -> Index | Label:
    """The copy at a tar's end. A stream cannot be read twice, so it has none."""
    if not source.parts:
        hint = "Send it again. If it is no bundle, save it as a file, and import that."
        raise DataError(f"{source.name} does not start with a bundle's index.", hint=hint)
    with open_joined(source.parts) as stream:
        has_passed_files = False
        for member in tars.members(bundle_files.content_of(stream, source.name)):
            if has_passed_files and (heading := _heading(source, member)):
                return heading
            has_passed_files |= member.name not in FIRST_NAMES
    raise bundle_files.no_index(source.name)


def _loss(source: _Source, lost: list[str]) -> DataError:
    hint = "Its other files were imported. Copy it again, then run the same command."
    if source.parts[1:] or bundle_files.FIRST_PART.search(source.name):
        names = some([part.name for part in source.parts], _DAMAGE_LISTED)
        hint += f"\nIf it was cut with `split`, put all its parts in one folder. Found: {names}."
    message = f"{source.name} is damaged or cut off. Lost: {some(lost, _DAMAGE_LISTED)}."
    return DataError(message, hint=hint)
