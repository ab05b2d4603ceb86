"""Text with no columns: a row for each line, or for each word's vector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats.tables.rows import Batches, Rows, arrow, no_rows
from dsfetch.formats.text.encodings import BLOCK, bad_line, blocks_of
from dsfetch.text import plural


def lines(encodings: Mapping[Path, str], *, strip: bool = False) -> Rows:
    """Blank lines are rows too."""

    def batches() -> Batches:
        pa = arrow()
        yield no_rows([("text", "string")])
        for path, encoding in encodings.items():
            for block in blocks_of(path, encoding):
                found = block.removesuffix(b"\n").split(b"\n")
                found = [line.strip() for line in found] if strip else found
                yield pa.table({"text": pa.array(found, pa.string())})

    return Rows(batches)


def vectors(path: Path) -> Rows:
    """A word and then its numbers. Only the ASCII space separates, and a word may hold one."""

    def batches() -> Batches:
        pa, width, number, unreadable = arrow(), 0, 0, 0
        with open(path, "rb") as stream:
            while block := stream.readlines(BLOCK):
                width = width or block[0].strip(b"\r\n ").count(b" ")
                words, values = [], []
                for number, line in enumerate(block, number + 1):  # noqa: B020
                    word, *numbers = line.rstrip(b"\r\n ").rsplit(b" ", width)
                    try:
                        vector = _vector(numbers, width)
                        words.append(word.decode())
                        values.append(vector)
                    except UnicodeError:
                        unreadable += 1
                    except ValueError as exc:
                        cause = f"it is not a word and {width} numbers"
                        raise bad_line(path, number, cause) from exc
                flat = pa.array(np.array(values, np.float32).ravel())
                column = pa.FixedSizeListArray.from_arrays(flat, width)
                yield pa.table({"word": pa.array(words, pa.string()), "vector": column})
        if not number:
            raise DataError(f"{path} is empty.", hint="Get the file again.")
        if unreadable:
            text = f"{path}: left out {plural(unreadable, 'word')} that is not UTF-8."
            notes.add(notes.Code.LEFT_OUT_LINES, text)

    return Rows(batches)


def _vector(numbers: Sequence[bytes], width: int) -> list[float]:
    if len(numbers) != width or not width:
        raise ValueError
    return list(map(float, numbers))
