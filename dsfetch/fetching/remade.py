"""Files that differ from their pins in a harmless way: packed anew, or with other line ends.

Only what a pin checks is stored: an archive's members under their own hashes, or the pinned text.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from dsfetch import fs, notes, progress
from dsfetch.access import Access
from dsfetch.archives.compression import peel
from dsfetch.archives.kinds import ARCHIVE_SUFFIX, is_packed
from dsfetch.archives.unpack import unpack
from dsfetch.digest import Digest, digest_file, digest_of
from dsfetch.errors import DataError, DsfetchError
from dsfetch.model import FileSpec, Route
from dsfetch.retention import receipts
from dsfetch.session import Session
from dsfetch.text import is_web, some
from dsfetch.transfer.jobs import Batch, Privacy
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.replies import Fault

# What one `add` spends on pinning members: lines in the project's file, and bytes to unpack.
_MOST_ARCHIVES, _MOST_MEMBERS, _MOST_PACKED, _MOST_UNPACKED = 20, 200, 128 << 20, 512 << 20
_LARGEST_TEXT, _SAMPLE = 64 << 20, 4 << 20
_ASKING_SECONDS = 60
_ZIP_TICK = 2.1  # a zip's times change every two seconds
_PACKED = re.compile(rf"(?i)({ARCHIVE_SUFFIX}|\.(gz|bz2|xz|zst))$")
_TEXT = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|data|names|arff|md|xml|ya?ml)$")
_FROM_WHO_PINNED = (
    "Get the pinned file from someone who has it, by `dsfetch bundle` and `dsfetch import`, or "
    "from their mirror."
)


def with_members(session: Session, files: list[FileSpec], *, unpack: bool) -> list[FileSpec]:
    """Pin the members of small stored archives too, since a host may pack them anew."""
    packed = [file for file in files if unpack and _PACKED.search(file.name)]
    if len(packed) > _MOST_ARCHIVES:
        return files
    found, room, size = {}, _MOST_MEMBERS, _MOST_PACKED
    for file in sorted(packed, key=lambda file: file.size or 0):
        if (size := size - (file.size or 0)) >= 0 and (blob := session.blobs.find(file.pin)):
            with session.cache.scratch(blob.access()) as scratch, suppress(DsfetchError):
                members = _unpacked(blob.path, file, scratch / "members", room, _MOST_UNPACKED)
                # Members alone would not bring back an empty folder, which may be a class.
                if all(inner or names for _, inner, names in os.walk(scratch / "members")):
                    found[file.name], room = members, room - len(members)
    return [file._replace(contents=found.get(file.name, ())) for file in files]


def _unpacked(
    path: Path, file: FileSpec, folder: Path, most_members: int, most_bytes: int
) -> tuple[FileSpec, ...]:
    seen = set()

    def place(name: str) -> str:
        seen.add(name)
        if len(seen) > 4 * most_members or not name.isprintable():  # folders count too
            raise DataError(f"{file.name} has other members.")
        return name

    with open(path, "rb") as stream:
        if not is_packed(file.name, stream.read(512)):
            raise DataError(f"{file.name} is no archive.")
    folder.mkdir()
    with notes.collected():
        hashes = unpack([path], file.name, folder, place, file.names_encoding, limit=most_bytes)
    if len(hashes) > most_members:
        raise DataError(f"{file.name} has more members.")
    return tuple(
        FileSpec(name, {"sha256": hashes[name]}, (folder / name).stat().st_size)
        for name in sorted(hashes)
    )


class _ContentTaker:
    is_optional = True

    def __init__(self, session: Session, file: FileSpec) -> None:
        self.stored: list[str] = []  # by sha256
        self.other_members: list[str] = []
        self._session, self._file = session, file

    def has(self, file: FileSpec) -> bool:
        return False

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        for way in (self._peeled, self._members):
            with self._session.cache.scratch(access) as scratch, suppress(DataError):
                for path, found in way(data, scratch):
                    self._session.blobs.commit(path, found, access)
                    self.stored.append(found.sha256)
            if self.stored:
                return

    def _peeled(self, data: Path | bytearray, scratch: Path) -> list[tuple[Path, Digest]]:
        content, *others = self._file.contents
        if others:
            return []
        with fs.open_data(data) as stream, open(scratch / "content", "wb") as out:
            chunks = fs.take(peel(stream, self._file.name), (content.size or 0) + 1)
            digest = fs.copy_hashing(chunks, out, content.hashes, content.size)
        return [(scratch / "content", digest)] if digest.meets(content.pin) else []

    def _members(self, data: Path | bytearray, scratch: Path) -> list[tuple[Path, Digest]]:
        if not isinstance(data, Path):
            (scratch / "archive").write_bytes(data)
        path, folder = data if isinstance(data, Path) else scratch / "archive", scratch / "members"
        pinned = {one.name: one for one in self._file.contents}
        size = sum(one.size or 0 for one in pinned.values())
        members = _unpacked(
            path, self._file, folder, len(pinned) + _MOST_MEMBERS, 2 * size + _SAMPLE
        )
        names = {one.name for one in members}
        found = {n: digest_file(folder / n, pinned[n].hashes) for n in names & pinned.keys()}
        right = {name for name, digest in found.items() if digest.meets(pinned[name].pin)}
        self.other_members = sorted((names | pinned.keys()) - right)
        return [] if self.other_members else [(folder / name, found[name]) for name in found]


class Mismatch:
    """A file for which the routes in `wrong` had other bytes than its pin."""

    def __init__(
        self, session: Session, file: FileSpec, wrong: Sequence[Route], privacy: Privacy
    ) -> None:
        self._session, self._file, self._wrong, self._privacy = session, file, wrong, privacy
        self._other_members: list[str] = []

    def mend(self) -> bool:
        """Whether what the pin stands for could be stored after all."""
        file = self._file
        way: Callable[[Route], bool]
        if file.contents and all(one.size is not None for one in file.contents):
            way, what = self._by_content, "was packed again by its host, but has the pinned content"
        elif file.hashes and _TEXT.search(file.name) and 0 < (file.size or 0) <= _LARGEST_TEXT:
            way, what = (
                self._by_line_ends,
                "has other line ends at its host. They were changed back",
            )
        else:
            return False
        if is_mended := any(map(way, self._wrong)):
            progress.note(f"{file.name} {what}.")
        return is_mended

    def advice(self) -> str:
        """For an archive at a URL that a user has pinned. Nothing for any other file."""
        name, own = self._file.name, (r for r in self._wrong if r.url in self._file.urls)
        if not _PACKED.search(name) or not (route := next(own, None)):
            return ""
        changed = some(self._other_members, 5)
        changed = changed and f"These members of {name} are not as pinned: {changed}. "
        first, _ = self._start_at(route, _SAMPLE)
        if not is_packed(name, first[:512]):
            return ""
        time.sleep(_ZIP_TICK)
        second, _ = self._start_at(route, _SAMPLE)
        if second and second != first:
            return (
                f"{changed}Its host makes {name} anew for each request, so no hash of it can last. "
                f"{_FROM_WHO_PINNED}"
            )
        unknown = f"{name} has changed, or its host packs it anew from time to time. "
        return (
            f"{changed or unknown}{_FROM_WHO_PINNED} If its data has changed and you trust that, "
            "run: dsfetch add NAME URL --force"
        )

    def _by_content(self, route: Route) -> bool:
        file, taker = self._file, _ContentTaker(self._session, self._file)
        batch = Batch(lambda count: None, self._privacy, sink=taker)
        unpinned = FileSpec(file.name, {}, None, (route.url,))
        batch.add(unpinned, [[route._replace(by_hash="")]], file.pin.hex, file.name)
        self._session.scheduler.run(batch)
        self._other_members = taker.other_members or self._other_members
        members = ((sha256, Route(f"{route.url}#{sha256}"), "") for sha256 in taker.stored)
        receipts.note(self._session.cache, members)
        return bool(taker.stored)

    def _by_line_ends(self, route: Route) -> bool:
        file = self._file
        data, access = self._start_at(route, 2 * (file.size or 0))
        plain = data.replace(b"\r\n", b"\n")
        for text in (plain, plain.replace(b"\n", b"\r\n")) if data else ():
            if text != data and (digest := digest_of(text, file.hashes)).meets(file.pin):
                self._session.blobs.commit_bytes(text, digest, access)
                receipts.note(self._session.cache, [(digest.sha256, route, "")])
                return True
        return False

    def _start_at(self, route: Route, count: int) -> tuple[bytes, Access]:
        """No bytes if the request fails."""
        data, access = bytearray(), self._privacy.always
        if not is_web(route.url):
            return b"", access
        try:
            with (control := Control()).within(_ASKING_SECONDS):
                body = self._session.web.open(route, self._file, lambda: None, control)
                with closing(body):
                    for chunk in body.chunks:
                        data += chunk
                        if len(data) > count:
                            break
                if body.logged_in_at:
                    access &= self._privacy.after_login(body.logged_in_at)
        except Fault:
            data.clear()
        return bytes(data[:count]), access
