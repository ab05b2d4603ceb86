"""Finding registered files inside whatever the user has, and taking them into the store."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.archives import tar_members, zip_members
from dsfetch.archives.compression import (
    COPY_AGAIN,
    HEAD,
    CutOffError,
    codec_of,
    decompress,
    head_of,
    open_content,
)
from dsfetch.archives.kinds import unpacked_name
from dsfetch.archives.members import Member, is_tar, is_zip
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.archives.unpack import size_limit
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import MORE
from dsfetch.digest import Digest, Hasher, digest_file
from dsfetch.errors import DataError
from dsfetch.formats import foreign, not_data
from dsfetch.formats.arrays import idx
from dsfetch.model import Dataset
from dsfetch.workspace.cache_keys import variants_of
from dsfetch.workspace.keeping.holding import hold
from dsfetch.workspace.session import Session

_MOST_LAYERS = 4


class Find(NamedTuple):
    label: str
    match: Match
    is_new: bool


class Candidate(NamedTuple):
    path: str
    label: str  # what the user knows it as
    name: str
    thorough: bool  # it was named on the command line, so it is worth any effort
    depth: int = 0  # above 0, it is our own scratch file


class Recogniser:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._budget = 0
        self._joined: dict[Path, bool] = {}
        self._held: set[str] = set()
        self.finds: list[Find] = []

    def take_in(self, path: str, *, thorough: bool) -> bool:
        """Take in what a file is or holds, and say if there was any. Damage is a DataError."""
        before = len(self.finds)
        self._take_in(Candidate(path, path, os.path.basename(path), thorough))
        return len(self.finds) > before

    def take_in_joined(self, parts: list[Path]) -> bool:
        """The same for an archive in parts. It is read once, however many of them are given."""
        if parts[0] not in self._joined:
            before = len(self.finds)
            whole = Candidate("", str(parts[0]), parts[0].stem, thorough=True)
            self._budget = size_limit(starts_of(parts)[-1])
            with open_joined(parts) as stream:
                if parts[-1].suffix.lower() == ".zip":
                    self._search(whole, zip_members.members(parts, parts[-1], "cp437"))
                else:
                    self._spool(whole, stream)
            self._joined[parts[0]] = len(self.finds) > before
        return self._joined[parts[0]]

    def hold(self, entry: Dataset) -> None:
        if entry.full_name not in self._held:
            self._held.add(entry.full_name)
            for dataset in variants_of(entry):
                hold(self._session, dataset)

    def identify(self, path: Path) -> list[str]:
        """The registered files that a file is, or is the content of. Nothing is stored."""
        size = path.stat().st_size
        with open(path, "rb") as stream:
            algorithms = self._session.pins.algorithms(path.name, size, stream.read(HEAD))
        matches = self._session.pins.matches(digest_file(path, algorithms)) if algorithms else []
        with open_content(path) as content:
            head = head_of(content)
            size = idx.parse_header(head, path).file_size if idx.matches(head) else -1
            if not matches and not content.seekable() and self._session.pins.has_size(size):
                hasher = Hasher(self._session.pins.algorithms(path.name, size, head), size)
                for chunk in fs.take(content, size + 1):
                    hasher.update(chunk)
                matches = self._session.pins.matches(hasher.digest())
        return [
            f"{m.dataset.full_name}/{m.file.name}" + " (its content)" * m.is_content
            for m in matches
        ]

    def why_not(self, path: str) -> DataError:
        """Why a file that `take_in` could read is no registered file."""
        name, size = os.path.basename(path), os.path.getsize(path)
        with open(path, "rb") as stream:
            head = stream.read(HEAD)
        if wrong := not_data.identify(head):
            return wrong.error(path)
        if (other := foreign.by_content(head)) and other.is_archive:
            return other.error(path)
        same_name = self._session.pins.same_name(name)
        sizes = [match.piece.size or 0 for match in same_name]
        if (
            sizes
            and size < min(sizes)
            and not (codec_of(head) or is_zip(head) or idx.matches(head))
        ):
            message = f"{path} is cut off: it has {size:,} of {min(sizes):,} bytes."
            return CutOffError(message, hint=COPY_AGAIN)
        if not same_name:
            hint = "If it is your own data, register it: dsfetch add NAME PATH"
            return DataError(f"{path} is not a file of any registered dataset.", hint=hint)
        owners = ", ".join(dict.fromkeys(match.dataset.full_name for match in same_name))
        return DataError(
            f"{path} is not recognised: it has the name of a file of {owners}, but other content.",
            hint="It may be damaged, edited or repacked. Get the file as it was published.",
        )

    def _take_in(self, file: Candidate) -> None:
        with open(file.path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            head = head_of(stream)
        if not file.depth:
            self._budget = size_limit(size)
        algorithms = self._session.pins.algorithms(file.name, size, head, thorough=file.thorough)
        matches = self._take(file, algorithms) if algorithms else []
        if not matches:
            self._look_inside(file, size, head)
        elif all(match.dataset.name.endswith(MORE) for match in matches):
            with suppress(DataError):  # it may be a main dataset's files, packed again
                self._look_inside(file, size, head)

    def _look_inside(self, file: Candidate, size: int, head: bytes) -> None:
        if idx.matches(head) and size < (whole := idx.parse_header(head, file.label).file_size):
            message = f"{file.label} is cut off: it has {size:,} of {whole:,} bytes."
            raise CutOffError(message, hint=COPY_AGAIN)
        if file.depth and (wrong := not_data.identify(head)) and file.thorough:
            raise wrong.error(file.label)
        if file.depth >= _MOST_LAYERS:
            return
        if is_zip(head):
            self._search(file, zip_members.members([Path(file.path)], file.label, "cp437"))
        elif is_tar(head):
            with open(file.path, "rb") as stream:
                self._search(file, tar_members.members(stream, file.label))
        elif codec := codec_of(head):
            self._peel(file, codec)

    def _peel(self, file: Candidate, codec: str) -> None:
        with open(file.path, "rb") as stream:
            # A gzip file ends with its content's size.
            stream.seek(max(0, os.fstat(stream.fileno()).st_size - 4))
            size = int.from_bytes(stream.read(4), "little") if codec == "gzip" else -1
            stream.seek(0)
            content = decompress(stream, codec, file.label)
            head = head_of(content)
            is_wanted = file.thorough or bool(self._session.pins.same_name(file.name))
            inner = file._replace(name=unpacked_name(file.name))
            if is_tar(head) and not self._session.pins.has_size(size):
                if is_wanted:  # there is no telling without inflating all of it
                    self._search(file, tar_members.members(content, file.label))
            elif is_wanted or self._is_promising(inner.name, size, head):
                self._spool(inner, content)

    def _search(self, archive: Candidate, members: Iterable[Member]) -> None:
        for member in members:
            if member.kind != "file" or not member.size:
                continue
            name = member.name.rpartition("/")[2]
            content = member.open()
            if self._is_promising(name, member.size, head_of(content)):
                label = f"{archive.label}/{member.name}"
                self._spool(archive._replace(label=label, name=name, thorough=False), content)

    def _is_promising(self, name: str, size: int, head: bytes) -> bool:
        if idx.matches(head) and len(head) >= 4 + 4 * head[3]:
            size = idx.parse_header(head, name).file_size
        is_wrapper = bool(codec_of(head)) or is_zip(head)
        return is_wrapper or bool(self._session.pins.algorithms(name, size, head))

    def _spool(self, file: Candidate, content: io.BufferedReader) -> None:
        """Examine a stream, by way of a scratch file."""
        with self._session.cache.scratch() as scratch:
            with open(scratch / "content", "wb") as out:
                for chunk in fs.chunks_of(content):
                    self._budget -= out.write(chunk)
                    if self._budget < 0:
                        hint = "Unpack it by hand, and import what it holds."
                        raise DataError(f"{file.label} is too large when unpacked.", hint=hint)
            self._take_in(file._replace(path=out.name, depth=file.depth + 1))

    def _take(self, file: Candidate, algorithms: set[str]) -> list[Match]:
        blobs = self._session.blobs
        digest = digest_file(file.path, algorithms)
        matches = self._session.pins.matches(digest)
        # Content is of no further use beside the file that it comes from.
        new = [
            m for m in matches if not any(blobs.find(f.pin, rehash=True) for f in (m.file, m.piece))
        ]
        for match in matches:
            self.hold(match.dataset)
        if new:
            self._commit(file, digest)
        self.finds += [Find(file.label, match, match in new) for match in matches]
        return matches

    def _commit(self, file: Candidate, digest: Digest) -> None:
        if file.depth:
            self._session.blobs.commit(Path(file.path), digest)
        else:
            self._session.blobs.commit_copy(Path(file.path), digest)
