"""Unpacking a file into an empty folder, with nothing written outside it."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dsfetch import fs, notes, progress
from dsfetch.archives import libarchive_members, tar_members, zip_members
from dsfetch.archives.compression import codec_of, decompress, head_of
from dsfetch.archives.kinds import holds_a_tar, libarchive_kind, unpacked_name
from dsfetch.archives.members import BY_HAND, Member, is_tar, is_zip
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.errors import DataError
from dsfetch.model import inner_path
from dsfetch.notes import Code
from dsfetch.text import human_size
from dsfetch.windows import long_path

MOST_MEMBERS = 5_000_000


def size_limit(packed: int) -> int:
    """The most that a file of this size may unpack to."""
    return (4 << 30) + 200 * packed


def unpack(
    paths: Sequence[Path],
    name: str,
    folder: Path,
    place: Callable[[str], str],
    encoding: str = "",
    *,
    needs_end: bool = False,
    limit: int | None = None,
) -> dict[str, str]:
    """Unpack the file called `name`, whose parts are `paths`. Return each sha256 by its path.

    `place` gives each member's path under `folder`. `encoding` is that of the members' names.
    `needs_end` refuses a tar or RAR file with no mark at its end: for files that no pin checks.
    `limit` is the most bytes to write, in place of the usual limit.
    """
    writer = _Writer(folder, place, name, limit or size_limit(starts_of(paths)[-1]))
    with open_joined(paths) as stream:
        head = head_of(stream)
        if is_zip(head) or (len(paths) > 1 and name.lower().endswith(".zip")):
            writer.check_size(zip_members.declared_size(paths, name))
            return writer.write_all(zip_members.members(paths, name, encoding))
        if libarchive_kind(head):
            return writer.write_all(libarchive_members.members(paths, name, needs_end=needs_end))
        codec = None if is_tar(head) else codec_of(head)
        content = decompress(stream, codec, name) if codec else stream
        if holds_a_tar(name, head_of(content)):
            return writer.write_all(
                tar_members.members(content, name, encoding, needs_end=needs_end)
            )
        lone = Member(unpacked_name(name), "file", 0, lambda: fs.chunks_of(content))
        return writer.write_all([lone])


def _member_path(name: str) -> str | None:
    """Like `inner_path`, but `a:b` is a name. Only `a:/b` is on another drive."""
    if re.match(r"[A-Za-z]:[/\\]|[/\\]", name):
        return None
    path = inner_path(f"_/{name}")
    return path and path[2:]


class _Writer:
    """Makes only plain files and folders, so no later member can be led outside by a link."""

    def __init__(self, folder: Path, place: Callable[[str], str], archive: str, limit: int) -> None:
        self._base = os.path.join(folder, "")
        self._place = place
        self._archive = archive
        self._limit = limit
        self._written = 0
        self._count = 0
        self._folders: set[str] = set()
        self._hashes: dict[str, str] = {}
        self._links: dict[str, str] = {}

    def write_all(self, members: Iterable[Member]) -> dict[str, str]:
        with progress.bar(f"Unpacking {self._archive}", None) as self._advance:
            for member in members:
                self._write(member)
            self._copy_links()
        return {self._place(name): sha256 for name, sha256 in self._hashes.items()}

    def check_size(self, more: int) -> None:
        if self._written + more > self._limit:
            raise self._refusal(f"its unpacked size is over the limit of {human_size(self._limit)}")

    def _path(self, name: str) -> str:
        return long_path(self._base + self._place(name))

    def _refusal(self, reason: str) -> DataError:
        return DataError(f"Refusing to unpack {self._archive}: {reason}.", hint=BY_HAND)

    def _write(self, member: Member) -> None:
        if member.kind == "folder" and not member.name.strip("/"):  # Dropbox lists the root
            return
        name = _member_path(member.name)
        if name is None or (not name and member.kind != "folder"):
            raise self._refusal(f"the path {member.name!r} leaves its folder")
        if member.kind == "device":
            raise self._refusal(f"{name} is a device or a pipe")
        self._count += 1
        if self._count > MOST_MEMBERS:
            raise self._refusal(f"it has over {MOST_MEMBERS:,} members")
        try:
            if member.kind == "folder":
                self._make_folder(name)
            elif member.kind == "file":
                self.check_size(member.size)
                self._write_file(name, member.chunks(), member.executable)
            else:
                start = posixpath.dirname(name) if member.kind == "symlink" else ""
                joined = posixpath.join(start, member.target.replace("\\", "/"))
                target = _member_path(posixpath.normpath(joined))
                if target is None:
                    raise self._refusal(f"the link {name} points outside, to {member.target}")
                self._links[name] = target
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as exc:
            raise self._refusal(f"it holds two different things at {name}") from exc

    def _make_folder(self, name: str) -> None:
        if name not in self._folders:
            if name.count("/") > 200:
                raise self._refusal("its folders are nested too deeply")
            os.makedirs(self._path(name), exist_ok=True)
            self._folders.add(name)

    def _write_file(self, name: str, chunks: Iterable[bytes], executable: bool) -> None:
        self._make_folder(name.rpartition("/")[0])
        is_repeat = name in self._hashes
        state = hashlib.sha256()
        flags = os.O_WRONLY | fs.BINARY | (0 if is_repeat else os.O_CREAT | os.O_EXCL)
        mode = 0o555 if executable else 0o444
        descriptor = os.open(os.devnull if is_repeat else self._path(name), flags, mode)
        try:
            for chunk in chunks:
                self.check_size(len(chunk))
                self._written += len(chunk)
                state.update(chunk)
                self._advance(len(chunk))
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
        finally:
            os.close(descriptor)
        if self._hashes.setdefault(name, state.hexdigest()) != state.hexdigest():
            raise FileExistsError(name)

    def _copy_links(self) -> None:
        """Links become copies, because a cache must work on filesystems that have none."""
        while ready := self._ready_links():
            names = sorted(self._hashes)
            for link in ready:
                target = self._links.pop(link)
                first, last = (bisect_left(names, target + mark) for mark in "/0")
                for name in [target] if target in self._hashes else names[first:last]:
                    with open(self._path(name), "rb") as source:
                        chunks = fs.chunks_of(source)
                        self._write(Member(link + name[len(target) :], "file", 0, chunks.__iter__))
        for link in self._links:
            text = f"{self._archive}: left out the link {link}, which leads to no file."
            notes.add(Code.LEFT_OUT_FILES, text)

    def _ready_links(self) -> list[str]:
        """The links whose targets exist, and hold no link that is still to be copied."""
        pending = sorted(self._links)

        def is_ready(target: str) -> bool:
            holds_links = bisect_left(pending, target + "/") < bisect_left(pending, target + "0")
            return bool(target) and not holds_links and os.path.exists(self._path(target))

        return [link for link in pending if is_ready(self._links[link])]
