"""Packs: a dataset's small files joined end to end, so that a few requests bring them all.

Client and mirror each work out the packs from the entry, so a pack needs no index. Its name is
a hash of its members' pins. This rule is part of the mirror's layout, and must not change.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from dsfetch.model import FileSpec

FOLDER = "packs/"  # under by-hash/
_LARGEST_MEMBER = 128 << 10
_FEWEST_FILES = 64
_LARGEST_PACK = 8 << 20
# A pack ends after a name with a certain checksum, so a new file moves few others to another pack.
_LEAST_MEMBERS, _ENDS_ONE_IN = 256, 256


class Pack(NamedTuple):
    members: list[FileSpec]

    @property
    def key(self) -> str:
        return hashlib.sha256(" ".join(file.pin.hex for file in self.members).encode()).hexdigest()

    @property
    def path(self) -> str:
        return f"by-hash/{FOLDER}{self.key}"

    @property
    def size(self) -> int:
        return sum(file.size or 0 for file in self.members)


def packs_of(files: Iterable[FileSpec]) -> list[Pack]:
    small = [
        file for file in files if 0 < (file.size or 0) <= _LARGEST_MEMBER and not file.optional
    ]
    if len(small) < _FEWEST_FILES:
        return []
    packs, size = [Pack([])], 0
    for file in sorted(small, key=lambda file: file.name):
        packs[-1].members.append(file)
        size += file.size or 0
        is_an_end = zlib.crc32(file.name.encode()) % _ENDS_ONE_IN == 0
        if size >= _LARGEST_PACK or (is_an_end and len(packs[-1].members) >= _LEAST_MEMBERS):
            packs.append(Pack([]))
            size = 0
    return [pack for pack in packs if pack.members]
