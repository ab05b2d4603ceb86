"""A refusal is a short way on: each of its ways becomes a whole call or command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsfetch.formats.unclear import UnclearError, Way, words_for
from dsfetch.model import Dataset
from dsfetch.reading.source import Source

Spelling = Callable[[Sequence[str], Mapping[str, Any]], str]  # takes the sources and the keywords


@contextmanager
def ways_on(spell: Spelling, source: Source, keywords: Mapping[str, Any]) -> Iterator[None]:
    """`keywords` are the user's own. None is for one that was not given."""
    try:
        yield
    except UnclearError as error:
        lines = []
        for way in error.ways:
            if not (way.paths or way.keywords):
                lines.append(way.purpose)
                continue
            own = {key: value for key, value in keywords.items() if value is not None}
            if way.paths and not os.path.isdir(way.paths[0]):
                own.pop("split", None)  # a file is its own split
            sources = way.paths or ([source.label] if isinstance(source, Dataset) else source)
            call = spell(list(map(_typed, sources)), own | dict(way.keywords))
            lines.append(f"{way.purpose}:\n  {call}")
        error.hint = "\n".join(filter(None, [*lines, error.advice]))
        raise


def as_call(sources: Sequence[str], keywords: Mapping[str, Any]) -> str:
    words = [repr(sources[0] if len(sources) == 1 else list(sources))]
    words += (f"{key}={_plain(value)!r}" for key, value in keywords.items())
    return f"dsfetch.load({', '.join(words)})"


def as_command(command: str) -> Spelling:
    def spell(sources: Sequence[str], keywords: Mapping[str, Any]) -> str:
        words = words_for(Way("", paths=sources))
        for key, value in keywords.items():
            if key in ("size", "shape") and not isinstance(value, str | int):
                value = "x".join(map(str, value))
            for one in value if isinstance(value, list) else [value]:
                words += words_for(Way("", {key: _plain(one)}))
        return " ".join(["dsfetch", command, *words])

    return spell


def _typed(source: Path | str) -> str:
    """A path is written so that it cannot be taken for a dataset's name, or for a flag."""
    if isinstance(source, str):
        return source
    near = source.relative_to(Path.cwd()) if source.is_relative_to(Path.cwd()) else source
    return str(near) if near.is_absolute() else f".{os.sep}{near}"


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_a_type = isinstance(value, type) or hasattr(value, "kind")  # as NumPy's dtypes have
    return getattr(value, "__name__", str(value)) if is_a_type else value
