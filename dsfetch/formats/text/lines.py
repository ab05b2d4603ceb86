"""The lines of a text file, however it was saved or compressed."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path

from dsfetch.archives.compression import head_of, open_content
from dsfetch.errors import DataError
from dsfetch.text import encoding_of

_LONGEST = 16 << 20


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its LF, if it has an end. A byte that is not text becomes U+FFFD."""
    with open_content(path) as stream:
        text = io.TextIOWrapper(stream, encoding_of(head_of(stream)), errors="replace")
        while line := text.readline(_LONGEST):
            if len(line) == _LONGEST:
                raise DataError(f"{path} has a line of over 16 MiB, which is the limit.")
            yield line


def bad_line(path: Path, number: int, cause: object, other_way: str = "") -> DataError:
    hint = f"Correct or remove that line. {other_way}".rstrip()
    return DataError(f"{path}: line {number}: {cause}.", hint=hint)
