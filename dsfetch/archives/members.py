"""What the members of all kinds of archive have in common."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from dsfetch import notes
from dsfetch.archives.compression import COPY_AGAIN, CutOffError, buffered
from dsfetch.errors import DataError
from dsfetch.notes import Code

BY_HAND = "If you trust it, get it with --no-unpack and unpack it by hand."


class Member(NamedTuple):
    name: str  # as the archive gives it, so not to be trusted
    kind: Literal["file", "folder", "symlink", "hardlink", "device"]
    size: int
    chunks: Callable[[], Iterator[bytes]]  # valid only until the next member is taken
    target: str = ""
    executable: bool = False

    def open(self) -> io.BufferedReader:
        return buffered(self.chunks())


def needs_password(label: object) -> DataError:
    return DataError(f"{label} needs a password.", hint=BY_HAND)


def no_end_mark(label: object, needs_end: bool) -> None:
    """Some tools write none. So a file that matches its pin is taken as it is, with a note."""
    problem = f"{label} has no mark at its end, so it may be cut off between two members."
    if needs_end:
        hint = f"{COPY_AGAIN} If it was published so, unpack it by hand and give the folder."
        raise CutOffError(problem, hint=hint)
    notes.add(Code.LEFT_OUT_FILES, problem)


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
