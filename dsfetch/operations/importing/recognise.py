"""Finding registered files inside whatever the user has, and taking them into the store."""

from __future__ import annotations

import io
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access, access_in, access_to
from dsfetch.archives import libarchive_members, tar_members, zip_members
from dsfetch.archives.compression import (
    COPY_AGAIN,
    HEAD,
    CutOffError,
    codec_of,
    decompress,
    head_of,
    open_content,
)
from dsfetch.archives.kinds import libarchive_kind, unpacked_name
from dsfetch.archives.libarchive_members import UnsupportedError
from dsfetch.archives.members import Member, is_tar, is_zip
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.archives.unpack import size_limit
from dsfetch.catalog import trust
from dsfetch.catalog.lookup.candidates import plain_name
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import MORE
from dsfetch.digest import FIRST_DOWNLOAD, Digest, Hasher, digest_file
from dsfetch.errors import DataError
from dsfetch.fetching.holding import hold
from dsfetch.formats import foreign
from dsfetch.formats.arrays import idx
from dsfetch.gating import folder_access
from dsfetch.model import Entry, FileSpec
from dsfetch.resolving.project import editing_alone, ensure_id, in_project
from dsfetch.session import Session
from dsfetch.text import some

_MOST_LAYERS = 4
_BY_URL = "If a script downloads it, say from where: dsfetch import FILE --url URL"
OWN_DATA = f"{_BY_URL}\nIf it is your own data, register it: dsfetch add NAME PATH"
IMPORT_ARCHIVE = "Import the archive, not what it unpacks to. `dsfetch info NAME` has its URLs."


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
    by_name: bool = False  # the user has seen its name, so it may be taken for a file with no pin


class Recogniser:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._budget = 0
        self._access = OPEN  # of the user's file that is being searched
        self._joined: dict[Path, bool] = {}
        self._held: set[str] = set()
        self._notes = progress.FirstFew(progress.note)
        self.finds: list[Find] = []

    def take_in(self, path: str, *, thorough: bool, by_name: bool = True) -> bool:
        """Take in what a file is or holds, and say if there was any. Damage is a DataError."""
        before = len(self.finds)
        file = Candidate(path, path, os.path.basename(path), thorough, by_name=by_name)
        self._take_in(file)
        if by_name and (archives := _unpinned_archives(file, self.finds[before:])):
            self._take_unpinned(file, digest_file(path), archives)
        return len(self.finds) > before

    def take_as(self, path: str, match: Match) -> bool:
        """Take in a file that the user says is this one, which has no pin. Its name may be any.

        False if the start of its hash shows that it is not.
        """
        digest = digest_file(path)
        if match.file.is_ruled_out(digest.sha256):
            return False
        self._take_unpinned(Candidate(path, path, match.file.name, thorough=True), digest, [match])
        return True

    def take_in_joined(self, parts: list[Path]) -> bool:
        """The same for an archive in parts. It is read once, however many of them are given."""
        if parts[0] not in self._joined:
            before = len(self.finds)
            whole = Candidate("", str(parts[0]), parts[0].stem, thorough=True)
            self._budget, self._access = size_limit(starts_of(parts)[-1]), access_to(parts)
            with open_joined(parts) as stream:
                if parts[-1].suffix.lower() == ".zip":
                    self._search(whole, zip_members.members(parts, parts[-1], "cp437"))
                elif libarchive_kind(head_of(stream)):
                    self._search(whole, libarchive_members.members(parts, parts[0]))
                else:
                    self._spool(whole, stream)
            self._joined[parts[0]] = len(self.finds) > before
        return self._joined[parts[0]]

    def hold(self, entry: Entry, file: FileSpec | None = None) -> None:
        """Each variant of an entry, or only those that have `file`."""
        for variant in (file and file.variants) or entry.variants or [""]:
            if (name := f"{entry.full_name}:{variant}") not in self._held:
                self._held.add(name)
                if in_project(self._session, entry.full_name):
                    with suppress(OSError), editing_alone(self._session, reload=False):
                        ensure_id(self._session)
                hold(self._session, entry.choose(variant))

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
            f"{m.entry.full_name}/{m.file.name}" + " (its content)" * m.is_content for m in matches
        ]

    def why_not(self, path: str) -> DataError:
        """Why a file that `take_in` could read is no registered file."""
        name, size = os.path.basename(path), os.path.getsize(path)
        with open(path, "rb") as stream:
            head = stream.read(HEAD)
        if wrong := foreign.wrong_file(head):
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
        needs = self.archives_needed([name])
        if not same_name:
            if needs:
                message = f"{path} cannot be verified alone."
                return DataError("\n".join([message, *needs]), hint=f"{IMPORT_ARCHIVE}\n{OWN_DATA}")
            return DataError(f"{path} is not a file of any registered dataset.", hint=OWN_DATA)
        owners = ", ".join(dict.fromkeys(match.entry.full_name for match in same_name))
        reason = f"it has the name of a file of {owners}, but other content"
        hint = "It may be damaged, edited or repacked. Get the file as it was published."
        if any(m.file.sha256_start and m.file.sha256_start.may_be_false for m in same_name):
            hint += f"\nOr the hash in its name is false, as some are. {_BY_URL}"
        return DataError("\n".join([f"{path} is not recognised: {reason}.", *needs]), hint=hint)

    def archives_needed(self, names: Iterable[str]) -> list[str]:
        """A sentence for each dataset that has files of these names only inside its archives."""
        inner: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for name in names:
            for dataset, archives in self._session.pins.packed_in(name).items():
                inner[dataset, some(archives)].append(name)
        return [
            f"If {own[0]} is from {dataset}: that dataset needs {archives}, as it was published."
            for (dataset, archives), own in inner.items()
        ]

    def _take_in(self, file: Candidate) -> None:
        with open(file.path, "rb") as stream:
            size = (status := os.fstat(stream.fileno())).st_size
            head = head_of(stream)
        if not file.depth:
            self._budget, self._access = size_limit(size), access_in(status)
        algorithms = self._session.pins.algorithms(file.name, size, head, thorough=file.thorough)
        matches = self._take(file, algorithms) if algorithms else []
        if not matches:
            self._look_inside(file, size, head)
        elif all(match.entry.name.endswith(MORE) for match in matches):
            # It may be a main dataset's files, packed again.
            with suppress(DataError, UnsupportedError):
                self._look_inside(file, size, head)

    def _look_inside(self, file: Candidate, size: int, head: bytes) -> None:
        if idx.matches(head) and size < (whole := idx.parse_header(head, file.label).file_size):
            message = f"{file.label} is cut off: it has {size:,} of {whole:,} bytes."
            raise CutOffError(message, hint=COPY_AGAIN)
        if file.depth and (wrong := foreign.wrong_file(head)) and file.thorough:
            raise wrong.error(file.label)
        if file.depth >= _MOST_LAYERS:
            return
        if is_zip(head):
            self._search(file, zip_members.members([Path(file.path)], file.label, "cp437"))
        elif is_tar(head):
            with open(file.path, "rb") as stream:
                self._search(file, tar_members.members(stream, file.label))
        elif libarchive_kind(head) and file.thorough:  # a search means unpacking all of it
            self._search(file, libarchive_members.members([Path(file.path)], file.label))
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
        with self._session.cache.scratch(self._access) as scratch:
            with open(scratch / "content", "wb") as out:
                for chunk in fs.chunks_of(content):
                    self._budget -= out.write(chunk)
                    if self._budget < 0:
                        hint = "Unpack it by hand, and import what it holds."
                        raise DataError(f"{file.label} is too large when unpacked.", hint=hint)
            self._take_in(file._replace(path=out.name, depth=file.depth + 1, by_name=False))

    def _take(self, file: Candidate, algorithms: set[str]) -> list[Match]:
        blobs = self._session.blobs
        digest = digest_file(file.path, algorithms)
        matches = self._session.pins.matches(digest)
        unpinned = self._session.pins.by_start(file.name, digest.sha256) if file.by_name else []
        if unpinned:
            self._take_unpinned(file, digest, unpinned)
        # Content is of no further use beside the file that it comes from.
        new = [
            m
            for m in matches
            if not any(blobs.find_in_caches(f.pin, rehash=True) for f in (m.file, m.piece))
        ]
        for match in matches:
            self.hold(match.entry, match.file)
        if new:
            accesses = [folder_access(self._session, match.entry) for match in matches]
            self._commit(file, digest, OPEN if OPEN in accesses else accesses[0])
        self.finds += [Find(file.label, match, match in new) for match in matches]
        return matches + unpinned

    def _take_unpinned(self, file: Candidate, digest: Digest, matches: list[Match]) -> None:
        """It stands for their first download. One that is already here stays."""
        for match in matches:
            had = self._session.blobs.find_in_caches(match.file.pin, rehash=True)
            if had and had.sha256 != digest.sha256:
                name = ":".join([match.entry.full_name, *match.file.variants[:1]])
                raise DataError(
                    f"{file.label} is not the {match.file.name} that the cache has.",
                    hint=f"To use yours, first run: dsfetch rm {name}",
                )
            self.hold(match.entry, match.file)
            if not had:
                hashes = {**digest.hashes, FIRST_DOWNLOAD: match.file.pin.hex}
                access = folder_access(self._session, match.entry)
                self._commit(file, digest._replace(hashes=hashes), access)
            self.finds.append(Find(file.label, match, not had))
        self._notes.say(f"{file.label} was not verified, as no full hash of it is known.")

    def _commit(self, file: Candidate, digest: Digest, access: Access) -> None:
        if file.depth:
            self._session.blobs.commit(Path(file.path), digest, access & self._access.as_original())
        else:
            self._session.blobs.commit_copy(Path(file.path), digest, access)


def _unpinned_archives(file: Candidate, finds: list[Find]) -> list[Match]:
    """Those that have no pin, and that `file` is by its name and by the content found in it."""
    return [
        match._replace(piece=match.file)
        for _, match, _ in finds
        if match.is_content
        and not trust.has_pin(match.file)
        and plain_name(match.file.name) == plain_name(file.name)
        and trust.may_know_by_name(match.provenance)
    ]
