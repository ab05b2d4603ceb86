"""Files stored by their sha256. They enter only by a commit, singly or in a group."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.digest import Digest, Pin, digest_file, digest_of, is_hex
from dsfetch.errors import DataError
from dsfetch.model import FileSpec
from dsfetch.store import stamps
from dsfetch.store.cache import Cache
from dsfetch.store.holds import Journal, pin_line
from dsfetch.store.stamps import Record

SMALL = 1 << 20
_GROUP_FILES, _GROUP_BYTES = 2000, 16 << 20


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


class Held(NamedTuple):
    """A registered file in the form that the store has it."""

    pieces: list[tuple[FileSpec, Blob]]
    content_only: bool  # the pieces are what the file unpacks to, not the file


class Blobs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.added: set[Blob] = set()  # by this process
        self.journal: Journal | None = None  # if set, it is told of each new file first
        self._group: dict[str, tuple[bytes, Digest]] = {}
        self._group_size, self._is_grouping = 0, False
        self._hashed: set[Blob] = set()  # by this process, so there is no need to do it again

    def commit(self, source: Path, digest: Digest) -> Blob:
        """Move in a private file whose bytes were hashed to `digest`."""
        blob = Blob(self._cache.home, digest.sha256)
        folder = self._cache.folder(blob.folder)
        fs.sync_file(source)
        fs.make_read_only(source)
        status = source.stat()
        self._note_new([blob])
        self._add_aliases(digest)
        fs.replace(source, blob.path)
        fs.sync_file(folder)
        if status.st_size > stamps.NO_STAMP:
            stamp = {blob.sha256: [status.st_size, status.st_mtime_ns]}
            stamps.write_stamp(self._cache, blob.root, blob.folder, _records(blob), stamp)
        self._hashed.add(blob)
        return blob

    def commit_group(self, files: Sequence[tuple[bytes | bytearray, Digest]]) -> None:
        """Store small files from memory, with one sync for them all.

        They get no stamps: hashing such a file when it is next used costs about the same.
        """
        with self._cache.scratch() as scratch:
            staged = [f"{scratch}{os.sep}{index}" for index in range(len(files))]
            for path, (data, _) in zip(staged, files, strict=True):
                fs.write_new(path, data, 0o444)
            aliases = {
                f"{algorithm}-{value}": digest.sha256
                for _, digest in files
                for algorithm, value in digest.hashes.items()
                if algorithm != "sha256"
            }
            for name, sha256 in aliases.items():
                fs.write_new(f"{scratch}{os.sep}{name}", sha256.encode())
            fs.sync_files([*staged, *(f"{scratch}{os.sep}{name}" for name in aliases)])
            blobs = [Blob(self._cache.home, digest.sha256) for _, digest in files]
            self._note_new(blobs)
            for name in aliases:
                fs.replace(scratch / name, self._cache.folder("aliases") / name)
            folders = [str(self._cache.folder(name)) for name in {blob.folder for blob in blobs}]
            for path, blob in zip(staged, blobs, strict=True):
                fs.replace(path, blob.location)
            fs.sync_files(folders)
        self._hashed.update(blobs)

    def commit_copy(self, source: fs.StrPath, digest: Digest | None = None) -> Digest:
        """Take in a copy of someone else's file. It is hashed anew, since they may change it."""
        with open(source, "rb", buffering=0) as reader:
            if os.fstat(reader.fileno()).st_size <= SMALL:
                copied = digest_of(data := reader.readall())
                _check_unchanged(source, digest, copied)
                self.commit_bytes(data, digest or copied)
                return digest or copied
            with self._cache.scratch() as scratch:
                if fs.reflink(source, scratch / "copy"):
                    copied = digest_file(scratch / "copy")
                else:
                    with open(scratch / "copy", "wb") as writer:
                        copied = fs.copy_hashing(fs.chunks_of(reader), writer)
                _check_unchanged(source, digest, copied)
                self.commit(scratch / "copy", digest or copied)
        return digest or copied

    def commit_bytes(self, data: bytes, digest: Digest) -> None:
        """Store a small file. Inside `grouping`, it may wait for others."""
        blob = Blob(self._cache.home, digest.sha256)
        if len(digest.hashes) == 1 and os.path.exists(blob.location) and not blob.damage():
            return
        self._group[digest.sha256] = data, digest
        self._group_size += digest.size
        if (
            not self._is_grouping
            or len(self._group) >= _GROUP_FILES
            or self._group_size >= _GROUP_BYTES
        ):
            self._flush()

    @contextmanager
    def grouping(self) -> Iterator[None]:
        self._is_grouping = True
        try:
            yield
        finally:
            self._is_grouping = False
            self._flush()

    def _flush(self) -> None:
        group, self._group, self._group_size = list(self._group.values()), {}, 0
        if group:
            self.commit_group(group)

    def _note_new(self, blobs: Sequence[Blob]) -> None:
        new = [blob for blob in blobs if not os.path.exists(blob.location)]
        self.added.update(new)
        if self.journal and new:
            self.journal.note([blob.sha256 for blob in new])

    def _add_aliases(self, digest: Digest) -> None:
        for algorithm, value in digest.hashes.items():
            if algorithm != "sha256":
                alias = self._cache.folder("aliases") / f"{algorithm}-{value}"
                fs.write_atomically(alias, digest.sha256.encode())

    def candidates(self, pin: Pin) -> Iterator[Blob]:
        """The stored files that are named for `pin`, intact or not."""
        for root in self._cache.roots:
            sha256 = pin.hex if pin.algorithm == "sha256" else read_alias(root, pin_line(pin))
            if sha256 and os.path.isfile(Blob(root, sha256).location):
                yield Blob(root, sha256)

    def find(self, pin: Pin, *, rehash: bool = False) -> Blob | None:
        """An intact blob, judged by its stamp or, with `rehash`, by its bytes."""
        for blob in self.candidates(pin):
            if rehash and blob not in self._hashed:
                if blob.damage():
                    if blob.root == self._cache.home:
                        stamps.distrust(blob.path)
                    continue
                self._hashed.add(blob)
            elif not stamps.looks_intact(self._cache, blob.root, blob.folder, _records(blob)):
                continue
            return blob
        return None

    def read_small(self, pin: Pin) -> tuple[Blob, bytes] | None:
        """A blob and its verified bytes. None if it is missing, damaged or not small."""
        for blob in self.candidates(pin):
            with suppress(FileNotFoundError), open(blob.location, "rb", buffering=0) as stream:
                if os.fstat(stream.fileno()).st_size <= SMALL:
                    data = stream.readall()
                    if hashlib.sha256(data).hexdigest() == blob.sha256:
                        return blob, data
        return None

    def held(self, file: FileSpec, *, rehash: bool = False) -> Held | None:
        """A file as published or, failing that, all of its known content."""
        if blob := self.find(file.pin, rehash=rehash):
            return Held([(file, blob)], content_only=False)
        pieces = []
        for part in file.contents:
            if not (blob := self.find(part.pin, rehash=rehash)):
                return None
            pieces.append((part, blob))
        return Held(pieces, content_only=True) if pieces else None

    def everything(self, root: Path) -> Iterator[Blob]:
        for entry in fs.walk(root / "blobs"):
            if is_hex(entry.name, "sha256"):
                yield Blob(root, entry.name)

    def drop(self, blob: Blob) -> None:
        """Delete a blob, unless it is in a cache that is only read."""
        self._hashed.discard(blob)
        if blob.root == self._cache.home:
            fs.remove(blob.path)


def _check_unchanged(source: fs.StrPath, before: Digest | None, now: Digest) -> None:
    if before and before.sha256 != now.sha256:
        hint = "Wait until nothing is writing to it, then run the command again."
        raise DataError(f"{source} changed while it was being read.", hint=hint)


def _records(blob: Blob) -> dict[str, Record]:
    return {blob.sha256: Record(blob.sha256)}


def read_alias(root: Path, name: str) -> str:
    try:
        sha256 = (root / "aliases" / name).read_text("latin-1").strip()
    except OSError as exc:
        if fs.is_shortage(exc):
            raise
        return ""
    return sha256 if is_hex(sha256, "sha256") else ""
