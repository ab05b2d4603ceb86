"""Files stored by their sha256. They enter only by a commit, singly or in a group.

A search also finds files that are pinned in place. What changes or deletes a blob does not search:
it makes the blob's path from a cache and a hash, so it cannot reach one of those.
"""

from __future__ import annotations

import hashlib
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.access import OPEN, Access, Gate, access_in, access_to
from dsfetch.digest import Digest, Pin, digest_file, digest_of, is_hex
from dsfetch.errors import DataError
from dsfetch.model import FileSpec
from dsfetch.store import gates, in_place, stamps
from dsfetch.store.cache import Cache
from dsfetch.store.stamps import Record
from dsfetch.windows import long_path

SMALL = 1 << 20
_GROUP_FILES, _GROUP_BYTES = 2000, 16 << 20
_LATELY = 60  # seconds, within which a program that writes through a map changes the file's time

SmallFile = tuple[bytes | bytearray, Digest, Access]
Listener = Callable[[Sequence[str]], None]  # takes hashes


class Blob(NamedTuple):
    root: Path
    sha256: str

    @property
    def folder(self) -> str:
        return f"blobs/{self.sha256[:2]}"

    @property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def location(self) -> str:
        """The path as text, which is many times cheaper to make."""
        return os.sep.join((str(self.root), "blobs", self.sha256[:2], self.sha256))

    def damage(self) -> str:
        return stamps.damage(self.location[:-65], self.sha256, Record(self.sha256))

    @property
    def may_change(self) -> bool:
        """If so, read it with `open`, or call `confirm` after reading it."""
        return False

    def open(self) -> io.FileIO:
        return io.FileIO(self.location)

    def confirm(self) -> None:
        """Raise DataError if it has changed since it was found."""

    def access(self) -> Access:
        return access_to([self.location])


class InPlaceBlob(Blob):
    """A user's file. Its root is the user's folder, so nothing takes it for the cache's own."""

    place: in_place.Place
    name: str
    stamp: in_place.Stamp

    @classmethod
    def of(cls, place: in_place.Place, name: str) -> InPlaceBlob:
        blob = cls(place.folder, (pinned := place.files[name]).sha256)
        blob.place, blob.name, blob.stamp = place, name, pinned.stamp
        return blob

    @property
    def location(self) -> str:
        return self.place.location(self.name)

    def damage(self) -> str:
        return self.problem(rehash=True)

    def problem(self, *, rehash: bool = False) -> str:
        if isinstance(found := self.place.look(self.name, rehash=rehash), str):
            return found
        self.stamp = found
        return ""

    @property
    def may_change(self) -> bool:
        return True

    def open(self) -> io.FileIO:
        return in_place.Unchanging(self.location, self.stamp)

    def confirm(self) -> None:
        with suppress(FileNotFoundError):
            if in_place.stamp_of(os.stat(long_path(self.location))) == self.stamp:
                return
        raise in_place.changed_in_use(self.location)

    def access(self) -> Access:
        return self.place.about.access


class SmallBlob(NamedTuple):
    sha256: str
    data: bytes  # verified
    access: Access


class StoredFile(NamedTuple):
    """A registered file in the form that the store has it."""

    pieces: list[tuple[FileSpec, Blob]]
    content_only: bool  # the pieces are what the file unpacks to, not the file


class Blobs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._places = in_place.Places(cache)
        self.added: set[Blob] = set()  # by this process
        self.before_storing: Listener = lambda hashes: None  # also if they are here already
        self.before_adding: Listener = lambda hashes: None  # only those that are new
        self._group: dict[str, SmallFile] = {}
        self._group_size, self._is_grouping = 0, False
        self._hashed: set[Blob] = set()  # by this process, so there is no need to do it again

    def forget(self) -> None:
        """Drop what this process remembers of single blobs, so that its memory does not grow."""
        self.added.clear()
        self._hashed.clear()

    def commit(self, source: Path, digest: Digest, access: Access = OPEN) -> Blob:
        """Move in a file of our own, whose bytes were hashed to `digest`."""
        blob = Blob(self._cache.home, digest.sha256)
        folder = self._cache.folder(blob.folder)
        fs.sync_file(source)
        fs.make_read_only(source)
        status = source.stat()
        self.before_storing([blob.sha256])
        self._note_new([blob])
        gates.settle(self._cache, str(source), blob.location, access)
        self._add_aliases(digest)
        fs.replace(source, blob.path)
        fs.sync_file(folder)
        if status.st_size > stamps.NO_STAMP:
            self._stamp(blob, status)
        self._hashed.add(blob)
        self._cache.after_growing(status.st_size)
        return blob

    def commit_group(self, files: Sequence[SmallFile]) -> None:
        """Store small files from memory, with one sync for them all.

        They get no stamps: hashing such a file when it is next used costs about the same.
        """
        blobs = [Blob(self._cache.home, digest.sha256) for _, digest, _ in files]
        narrowest = reduce(Access.__and__, {access for _, _, access in files}, OPEN)
        with self._cache.scratch(narrowest) as scratch:
            self.before_storing([blob.sha256 for blob in blobs])
            new = self._note_new(blobs)
            staged = [f"{scratch}{os.sep}{index}" for index in range(len(files))]
            for path, blob, (data, _, access) in zip(staged, blobs, files, strict=True):
                fs.write_new(path, data, 0o444)
                if access != OPEN or blob not in new:
                    gates.settle(self._cache, path, blob.location, access)
            aliases = {name: digest.sha256 for _, digest, _ in files for name in digest.aliases}
            for name, sha256 in aliases.items():
                fs.write_new(f"{scratch}{os.sep}{name}", sha256.encode())
            fs.sync_files([*staged, *(f"{scratch}{os.sep}{name}" for name in aliases)])
            for name in aliases:
                fs.replace(scratch / name, self._cache.folder("aliases") / name)
            folders = [str(self._cache.folder(name)) for name in {blob.folder for blob in blobs}]
            for path, blob in zip(staged, blobs, strict=True):
                fs.replace(path, blob.location)
            fs.sync_files(folders)
        self._hashed.update(blobs)
        self._cache.after_growing(sum(digest.size + fs.BLOCK for _, digest, _ in files))

    def commit_copy(
        self,
        source: fs.StrPath,
        digest: Digest | None = None,
        access: Access = OPEN,
        check: Callable[[bytes, int], None] | None = None,
        *,
        is_original: bool = True,
    ) -> tuple[Digest, Access]:
        """Take in a copy of someone else's file. It is hashed anew, since they may change it.

        Its own mode narrows `access`, and gates it if it `is_original`, and not a copy of ours.
        `check` may refuse it, by its start and its size.
        """
        with open(source, "rb", buffering=0) as reader:
            before = os.fstat(reader.fileno())
            if (own := access_in(before)) is not OPEN or access is not OPEN:
                access = (access & own).as_original() if is_original else access & own
            if before.st_size <= SMALL:
                copied = digest_of(data := reader.readall())
                _check_unchanged(source, before, os.fstat(reader.fileno()), digest, copied)
                if check:
                    check(data, len(data))
                self.commit_bytes(data, digest or copied, access)
                return digest or copied, access
            if check:
                check(reader.read(SMALL), before.st_size)
                reader.seek(0)
            self._cache.before_growing(before.st_size)
            with self._cache.scratch(access) as scratch:
                if fs.reflink(source, scratch / "copy"):
                    copied = digest_file(scratch / "copy")
                else:
                    with open(scratch / "copy", "wb") as writer:
                        copied = fs.copy_hashing(fs.take(reader, before.st_size), writer)
                _check_unchanged(source, before, os.fstat(reader.fileno()), digest, copied)
                if not digest and time.time() - before.st_mtime < _LATELY:
                    _check_same_bytes(source, scratch / "copy")
                self.commit(scratch / "copy", digest or copied, access)
        return digest or copied, access

    def commit_bytes(self, data: bytes, digest: Digest, access: Access = OPEN) -> None:
        """Store a small file. Inside `grouping`, it may wait for others."""
        if not (access.gate and digest.sha256 in self._group):
            self._group[digest.sha256] = data, digest, access
        self._group_size += digest.size
        if (
            not self._is_grouping
            or len(self._group) >= _GROUP_FILES
            or self._group_size >= _GROUP_BYTES
        ):
            self.flush()

    @contextmanager
    def grouping(self) -> Iterator[None]:
        self._is_grouping = True
        try:
            yield
        finally:
            self._is_grouping = False
            self.flush()

    def flush(self) -> None:
        """Store the small files that are waiting for others."""
        group, self._group, self._group_size = list(self._group.values()), {}, 0
        self.before_storing([digest.sha256 for _, digest, _ in group])
        if wanted := [one for one in group if not self.has_as_it_is(one[1], one[2])]:
            self.commit_group(wanted)

    def has_as_it_is(self, digest: Digest, access: Access) -> bool:
        """Whether a commit would change nothing: the blob is intact, and no less open."""
        blob = Blob(self._cache.home, digest.sha256)
        with suppress(OSError):
            had = access_in(os.stat(blob.location))
            had = had if had is OPEN else had._replace(gate=gates.gate_of(self._cache, blob.sha256))
            return len(digest.hashes) == 1 and had in (OPEN, access) and not blob.damage()
        return False

    def _note_new(self, blobs: Sequence[Blob]) -> set[Blob]:
        new = {blob for blob in blobs if not os.path.exists(blob.location)}
        self.added.update(new)
        if new:
            self.before_adding([blob.sha256 for blob in new])
        return new

    def _stamp(self, blob: Blob, status: os.stat_result) -> None:
        stamp = {blob.sha256: [status.st_size, status.st_mtime_ns]}
        stamps.write_stamp(self._cache, blob.root, blob.folder, _records(blob), stamp)

    def _add_aliases(self, digest: Digest) -> None:
        for name in digest.aliases:
            fs.write_atomically(self._cache.folder("aliases") / name, digest.sha256.encode())

    def candidates(self, pin: Pin) -> Iterator[Blob]:
        """The files that stand for `pin`, intact or not. One in place may even be missing."""
        yield from self._in_caches(pin)
        yield from self.in_place(pin)

    def in_place(self, pin: Pin) -> Iterator[InPlaceBlob]:
        for place, name in self._places.with_hash(pin.hex) if pin.algorithm == "sha256" else ():
            yield InPlaceBlob.of(place, name)

    def gate_of(self, pin: Pin) -> Gate:
        """Why a file is gated; nothing if it is not."""
        if stored := list(self._in_caches(pin)):
            return next(filter(None, (gates.gate_of(self._cache, b.sha256) for b in stored)), "")
        private = [blob.place.files[blob.name].is_private for blob in self.in_place(pin)]
        return "owner" if private and all(private) else ""

    def any_gated(self) -> bool:
        """False spares a look for each file."""
        return gates.any_gated(self._cache) or self._places.any_private()

    def _in_caches(self, pin: Pin) -> Iterator[Blob]:
        for root in self._cache.roots:
            sha256 = pin.hex if pin.algorithm == "sha256" else read_alias(root, pin.key)
            if sha256 and os.path.isfile(Blob(root, sha256).location):
                yield Blob(root, sha256)

    def find(self, pin: Pin, *, rehash: bool = False) -> Blob | None:
        """An intact blob that we may read, judged by its stamp or, with `rehash`, by its bytes."""
        if found := self.find_in_caches(pin, rehash=rehash):
            return found
        for blob in self.in_place(pin):
            if not blob.problem(rehash=rehash) and fs.may(long_path(blob.location), os.R_OK):
                return blob
        return None

    def find_in_caches(self, pin: Pin, *, rehash: bool = False) -> Blob | None:
        """For deciding that a copy is needless. A file in place may change at any time."""
        for blob in self._in_caches(pin):
            with suppress(PermissionError):
                if rehash and blob not in self._hashed:
                    is_intact = self.check(blob)
                else:
                    is_intact = stamps.looks_intact(
                        self._cache, blob.root, blob.folder, _records(blob)
                    )
                if is_intact and fs.may(blob.location, os.R_OK):
                    return blob
        return None

    def check(self, blob: Blob, *, restamp: bool = False) -> bool:
        """Hash a blob now. One that is damaged fails its stamp from then on."""
        if blob.may_change:
            return not blob.damage()
        if blob.damage():
            self.distrust(blob)
            return False
        self._hashed.add(blob)
        if restamp and (status := blob.path.stat()).st_size > stamps.NO_STAMP:
            self._stamp(blob, status)
        return True

    def distrust(self, blob: Blob) -> None:
        self._hashed.discard(blob)
        stamps.distrust(self._cache, blob.root, blob.folder, _records(blob), blob.sha256)

    def hashed_at(self, blob: Blob) -> int:
        """When any process last stamped it, in nanoseconds."""
        if blob.may_change:
            return 0
        return stamps.hashed_at(self._cache, blob.root, blob.folder, _records(blob))

    def read_small(self, pin: Pin) -> SmallBlob | None:
        """None if it is missing, damaged or not small."""
        for blob in self._in_caches(pin):
            with suppress(FileNotFoundError, PermissionError), blob.open() as stream:
                if (status := os.fstat(stream.fileno())).st_size <= SMALL:
                    data = stream.readall()
                    if hashlib.sha256(data).hexdigest() == blob.sha256:
                        return SmallBlob(blob.sha256, data, access_in(status))
        for blob in self.in_place(pin):
            if blob.stamp[0] <= SMALL and not blob.problem():
                with suppress(FileNotFoundError, PermissionError, DataError), blob.open() as stream:
                    if hashlib.sha256(data := stream.readall()).hexdigest() == blob.sha256:
                        return SmallBlob(blob.sha256, data, blob.access())
        return None

    def stored(self, file: FileSpec, *, rehash: bool = False) -> StoredFile | None:
        """A file as published or, failing that, all of its known content."""
        if blob := self.find(file.pin, rehash=rehash):
            return StoredFile([(file, blob)], content_only=False)
        pieces = []
        for part in file.contents:
            if not (blob := self.find(part.pin, rehash=rehash)):
                return None
            pieces.append((part, blob))
        return StoredFile(pieces, content_only=True) if pieces else None

    def everything(self, root: Path) -> Iterator[Blob]:
        for entry in fs.walk(root / "blobs"):
            if is_hex(entry.name, "sha256") and entry.path.endswith(
                Blob(root, entry.name).location
            ):
                yield Blob(root, entry.name)


def _check_unchanged(
    source: fs.StrPath,
    before: os.stat_result,
    after: os.stat_result,
    expected: Digest | None,
    copied: Digest,
) -> None:
    is_untouched = (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns)
    if not is_untouched or (expected and expected.sha256 != copied.sha256):
        raise in_place.changed_in_use(source)


def _check_same_bytes(source: fs.StrPath, copy: Path) -> None:
    with open(source, "rb") as one, open(copy, "rb") as other:
        if any(chunk != other.read(len(chunk)) for chunk in fs.chunks_of(one)):
            raise in_place.changed_in_use(source)


def _records(blob: Blob) -> dict[str, Record]:
    return {blob.sha256: Record(blob.sha256)}


def read_alias(root: Path, name: str) -> str:
    try:
        with open(f"{root}{os.sep}aliases{os.sep}{name}", "rb", buffering=0) as stream:
            sha256 = stream.read().decode("latin-1").strip()
    except OSError as exc:
        if fs.is_shortage(exc):
            raise
        return ""
    return sha256 if is_hex(sha256, "sha256") else ""
