"""Whether an archive or a compressed file reads to its end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from dsfetch import fs, notes
from dsfetch.archives import libarchive_members, tar_members, zip_members
from dsfetch.archives.compression import head_of, open_content, peel
from dsfetch.archives.kinds import libarchive_kind
from dsfetch.archives.members import Member, is_tar, is_zip
from dsfetch.archives.parts import open_joined, parts_beside
from dsfetch.errors import DataError
from dsfetch.formats.samples import Facts
from dsfetch.notes import Code


def inspect_tar(path: Path) -> Facts:
    with open_content(path) as stream:
        return _read_all(tar_members.members(stream, path, needs_end=True))


def inspect_zip(path: Path) -> Facts:
    return _read_zip([path], path)


def inspect_libarchive(path: Path) -> Facts:
    """A 7z or RAR file."""
    return _read_7z_or_rar([path], path)


def inspect_stream(path: Path) -> Facts:
    with open_content(path) as stream:
        return {"unpacked_size": sum(map(len, fs.chunks_of(stream)))}


def inspect_part(path: Path) -> Facts:
    """A part is as whole as its archive."""
    parts = tuple(parts_beside(path))
    return dict(_read_parts(parts, tuple(part.stat().st_ctime_ns for part in parts)))


@lru_cache(maxsize=1)  # for `inspect a.part*`
def _read_parts(parts: tuple[Path, ...], times: tuple[int, ...]) -> Facts:
    label, facts = f"The archive that starts with {parts[0]}", {"parts": [p.name for p in parts]}
    with open_joined(parts) as joined:
        if is_zip(head_of(joined)) or parts[-1].suffix.lower() == ".zip":
            return facts | _read_zip(parts, label)
        if libarchive_kind(head_of(joined)):
            return facts | _read_7z_or_rar(parts, label)
        stream = peel(joined, label)
        if is_tar(head_of(stream)):
            return facts | _read_all(tar_members.members(stream, label, needs_end=True))
        if stream is joined:
            raise DataError(f"{label} does not start as an archive.", hint="Get its first part.")
        return facts | {"unpacked_size": sum(map(len, fs.chunks_of(stream)))}


def _read_7z_or_rar(parts: Sequence[Path], label: object) -> Facts:
    try:
        return _read_all(libarchive_members.members(parts, label, needs_end=True))
    except libarchive_members.UnsupportedError as exc:  # the files beside it can still be checked
        return {"warnings": [f"It was not checked. {exc.message} {exc.hint}"]}


def _read_zip(parts: Sequence[Path], label: object) -> Facts:
    try:
        return _read_each(zip_members.members(parts, label))
    except zip_members.UnclearNamesError as exc:  # it is whole or not, whatever its names are
        notes.add(Code.ENCODING, f"{exc.message}\n{exc.hint}")
        return _read_each(zip_members.members(parts, label, "cp437"))


def _read_each(members: Iterable[Member]) -> Facts:
    """Each member of a zip stands alone, so all the damaged ones can be listed."""
    count = size = 0
    damage = []
    for member in members:
        try:
            size += sum(map(len, member.chunks()))
            count += member.kind == "file"
        except DataError as exc:
            damage.append({"problem": exc.message})
    return {"records": count, "unpacked_size": size, "damage": damage}


def _read_all(members: Iterable[Member]) -> Facts:
    count = size = 0
    for member in members:
        count += member.kind == "file"
        size += sum(map(len, member.chunks()))
    return {"records": count, "unpacked_size": size}
