"""Whether an archive or a compressed file reads to its end."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from dsfetch import fs
from dsfetch.archives import tar_members, zip_members
from dsfetch.archives.compression import open_content
from dsfetch.archives.members import Member
from dsfetch.formats.samples import Facts


def inspect_tar(path: Path) -> Facts:
    with open_content(path) as stream:
        return _read_all(tar_members.members(stream, path))


def inspect_zip(path: Path) -> Facts:
    return _read_all(zip_members.members(path, path))


def inspect_stream(path: Path) -> Facts:
    with open_content(path) as stream:
        return {"unpacked_size": sum(map(len, fs.chunks_of(stream)))}


def _read_all(members: Iterable[Member]) -> Facts:
    count = size = 0
    for member in members:
        count += member.kind == "file"
        size += sum(map(len, member.chunks()))
    return {"records": count, "unpacked_size": size}
