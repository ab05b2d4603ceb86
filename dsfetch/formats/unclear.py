"""Refusing to choose between two readings, and saying what would settle it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch.errors import UsageError
from dsfetch.text import quoted


class Way(NamedTuple):
    """A change to the request, after which it is not refused for this cause."""

    purpose: str  # such as "If the first row has the names"
    keywords: Mapping[str, Any] = {}  # of `load`
    paths: Sequence[Path | str] = ()  # to read in place of the source


class UnclearError(UsageError):
    """`load` and `convert` turn each way into a whole call or command."""

    def __init__(self, message: str, ways: Sequence[Way] = (), *, hint: str = "") -> None:
        self.ways, self.advice = ways, hint
        lines = [f"{way.purpose}, give: {' '.join(words_for(way))}" for way in ways]
        super().__init__(message, hint="\n".join(filter(None, [*lines, hint])))


def words_for(way: Way) -> list[str]:
    """As they are typed in a command."""
    words = [quoted(path) for path in way.paths]
    for key, value in way.keywords.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif (text := str(value)).startswith("-"):
            words.append(quoted(f"--{flag}={text}"))
        else:
            words += [f"--{flag}", quoted(text)]
    return words


def as_planes(shape: tuple[int, ...], label: object) -> UnclearError:
    way = Way("If each colour is a whole picture", {"shape": "x".join(map(str, shape))})
    return UnclearError(f"The items of {label} seem to have their colours first: {shape}.", [way])
