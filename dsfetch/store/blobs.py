"""Files stored by their sha256. `commit` is the only way in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.digest import Digest, Pin, is_hex
from dsfetch.errors import DataError
from dsfetch.model import FileSpec
from dsfetch.store import stamps
from dsfetch.store.cache import Cache
from dsfetch.store.stamps import Record


class Blob(NamedTuple):
    root: Path
    sha256: str

    @property
    def folder(self) -> str:
        return f"blobs/{self.sha256[:2]}"

    @property
    def path(self) -> Path:
        return self.root / self.folder / self.sha256

    def damage(self) -> str:
        return stamps.damage(self.path.parent, self.sha256, Record(self.sha256))


class Held(NamedTuple):
    """A registered file in the form that the store has it."""

    pieces: list[tuple[FileSpec, Blob]]
    content_only: bool  # the pieces are what the file unpacks to, not the file


class Blobs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._hashed: set[Blob] = set()  # by this process, so there is no need to do it again

    def commit(self, source: Path, digest: Digest) -> Blob:
        """Move in a private file whose bytes were hashed to `digest`."""
        blob = Blob(self._cache.home, digest.sha256)
        folder = self._cache.folder(blob.folder)
        fs.sync_file(source)
        fs.make_read_only(source)
        status = source.stat()
        self._add_aliases(digest)
        fs.replace(source, blob.path)
        fs.sync_file(folder)
        stamp = {blob.sha256: [status.st_size, status.st_mtime_ns]}
        stamps.write_stamp(self._cache, blob.root, blob.folder, _records(blob), stamp)
        self._hashed.add(blob)
        return blob

    def commit_copy(self, source: Path, digest: Digest | None = None) -> Digest:
        """Take in a copy of someone else's file. It is hashed anew, since they may change it."""
        with self._cache.scratch() as scratch:
            with open(source, "rb") as reader, open(scratch / "copy", "wb") as writer:
                copied = fs.copy_hashing(fs.chunks_of(reader), writer)
            if digest and copied.sha256 != digest.sha256:
                hint = "Wait until nothing is writing to it, then run the command again."
                raise DataError(f"{source} changed while it was being read.", hint=hint)
            self.commit(scratch / "copy", digest or copied)
        return digest or copied

    def _add_aliases(self, digest: Digest) -> None:
        for algorithm, value in digest.hashes.items():
            if algorithm != "sha256":
                alias = self._cache.folder("aliases") / f"{algorithm}-{value}"
                fs.write_atomically(alias, digest.sha256.encode())

    def candidates(self, pin: Pin) -> Iterator[Blob]:
        """The stored files that are named for `pin`, intact or not."""
        for root in self._cache.roots:
            sha256 = pin.hex if pin.algorithm == "sha256" else _read_alias(root, pin)
            if sha256 and os.path.isfile(Blob(root, sha256).path):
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


def _records(blob: Blob) -> dict[str, Record]:
    return {blob.sha256: Record(blob.sha256)}


def _read_alias(root: Path, pin: Pin) -> str:
    try:
        sha256 = (root / "aliases" / f"{pin.algorithm}-{pin.hex}").read_text("latin-1").strip()
    except OSError:
        return ""
    return sha256 if is_hex(sha256, "sha256") else ""
