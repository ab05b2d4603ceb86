"""What a reply says about the bytes that follow it."""

from __future__ import annotations

from typing import NamedTuple


class Answer(NamedTuple):
    start: int = 0  # where the first byte belongs
    stop: int | None = None
    total: int | None = None  # the whole file's size
    ranged: bool = False  # the server honoured a Range
    gzipped: bool = False
    version: str = ""
    may_pause: bool = False  # the bytes come from further away, or only in large blocks
    multiplexed: bool = False  # HTTP/2: more requests need no more connections
    pause: float = 0  # the host's quota is used up for this long
