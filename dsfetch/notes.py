"""What a reader has to say beside the data. A note is kept with a split, so each load says it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import NamedTuple

from dsfetch import progress


class Code(StrEnum):
    """Code goes by these, and never by a note's words."""

    LEFT_OUT_FILES = "left-out-files"
    LEFT_OUT_LINES = "left-out-lines"  # such as a title, or empty rows
    LEFT_OUT_COLUMNS = "left-out-columns"
    LEFT_OUT_PIXELS = "left-out-pixels"  # later frames, or a colour profile
    RENAMED = "renamed"
    KEPT_AS_TEXT = "kept-as-text"
    NO_LABELS = "no-labels"
    # These say how the files were read, so that the user can see it.
    ENCODING = "encoding"
    HEADER = "header"
    NO_HEADER = "no-header"
    NUMBERS = "numbers"
    SHAPE = "shape"
    LABELS = "labels"
    SPLITS = "splits"


class Note(NamedTuple):
    code: Code
    text: str


_collector: ContextVar[list[Note] | None] = ContextVar("collector", default=None)


def add(code: Code, text: str) -> None:
    say([Note(code, text)])


def say(notes: Iterable[Note]) -> None:
    """To the innermost `collected` block of this thread or, with none, to the user."""
    found = _collector.get()
    for note in notes:
        if found is None:
            progress.warn(note.text)
        elif note not in found[-100:]:  # two shards may give the same one
            found.append(note)


@contextmanager
def collected() -> Iterator[list[Note]]:
    """The notes of this block. They are not said."""
    found: list[Note] = []
    token = _collector.set(found)
    try:
        yield found
    finally:
        _collector.reset(token)
