"""Making glibc give freed memory back to the system. With any other C library, this does nothing.

By default, glibc spreads threads over eight heaps for each core, and each heap keeps the large
buffers that were freed in it. So a server would grow for as long as new threads take their turn.
"""

from __future__ import annotations

import ctypes
import sys

_M_ARENA_MAX = -8  # from malloc.h
_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None


def share_one_heap() -> None:
    """Call it before any thread starts. They seldom wait for it: Python runs one at a time."""
    _call("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    """What a busy moment has left free between the blocks that are still in use."""
    _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: object) -> None:
    if function := getattr(_LIBRARY, name, None):
        function(*arguments)
