"""What tar and zip members have in common."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from dsfetch.archives.compression import buffered


class Member(NamedTuple):
    name: str  # as the archive gives it, so not to be trusted
    kind: Literal["file", "folder", "symlink", "hardlink", "device"]
    size: int
    chunks: Callable[[], Iterator[bytes]]  # valid only until the next member is taken
    target: str = ""
    executable: bool = False

    def open(self) -> io.BufferedReader:
        return buffered(self.chunks())


def is_tar(head: bytes) -> bool:
    """By the first header's checksum, which even the oldest tars have."""
    if len(head) < 512:
        return False
    try:
        stated = int(head[148:156].strip(b"\0 "), 8)
    except ValueError:
        return False
    return stated == sum(head[:148]) + 8 * ord(" ") + sum(head[156:512])


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\3\4", b"PK\5\6", b"PK\7\x08PK\3\4", b"PK00PK\3\4"))
