"""Rows of numbers, from text and to text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import IO

import numpy as np

from dsfetch.formats.items import Array

# With larger steps, most of the time goes to page faults in NumPy's temporary arrays.
_VALUES_A_STEP = 1 << 15
_NOT_NUMERIC = re.compile(r"[^-+.0-9eE\s]")


def parse_numbers(text: str) -> Array:
    """Decimal numbers between spaces. Raises ValueError that names the first bad one."""
    words = text.split()
    try:
        if _NOT_NUMERIC.search(text):
            raise ValueError
        values = np.array(words, np.float64)
    except ValueError:
        pattern = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
        bad = next((word for word in words if not re.fullmatch(pattern, word)), text)
        raise ValueError(f"{bad[:40]!r} is not a number") from None
    if not np.isfinite(values).all():
        raise ValueError("a number is too large")
    return values


def write_rows(out: IO[bytes], prefixes: Sequence[bytes], rows: Array, separator: bytes) -> None:
    """Write a line a row: its prefix, then a separator before each value."""
    step = max(1, _VALUES_A_STEP // max(1, rows.shape[1]))
    format_rows = _format_bytes if rows.dtype in (np.uint8, bool) else _format_any
    for start in range(0, len(rows), step):
        stop = start + step
        out.write(format_rows(prefixes[start:stop], rows[start:stop], separator))


def _format_any(prefixes: Sequence[bytes], rows: Array, separator: bytes) -> bytes:
    lines = zip(prefixes, rows.astype("S").tolist(), strict=True)
    return b"".join(separator.join([prefix, *row]) + b"\n" for prefix, row in lines)


def _format_bytes(prefixes: Sequence[bytes], rows: Array, separator: bytes) -> bytes:
    """Look each value up as four bytes padded with NULs, then delete the NULs in one pass."""
    words = max(map(len, prefixes)) // 4 + 1
    lines = np.empty((len(rows), words + rows.shape[1] + 1), np.uint32)
    lines[:, :words] = np.array(prefixes, f"S{4 * words}").view(np.uint32).reshape(-1, words)
    lines[:, words:-1] = _words(separator).take(rows)
    lines[:, -1] = _NEWLINE
    return lines.tobytes().translate(None, b"\0")


_NEWLINE = np.array([b"\n"], "S4").view(np.uint32)[0]


@cache
def _words(separator: bytes) -> Array:
    return np.array([separator + b"%d" % value for value in range(256)], "S4").view(np.uint32)
