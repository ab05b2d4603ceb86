"""A user's own files: finding them, and comparing them with pins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.editing import LIST_FOLDER
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec, inner_path

_CLUTTER = {".git", ".DS_Store", "Thumbs.db", "__MACOSX", "__pycache__", PROJECT_FILE, LIST_FOLDER}


class Difference(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]


def files_under(path: Path, empty: list[str] | None = None) -> Iterator[tuple[str, str]]:
    """Each file's name in a dataset, and its path. Empty folders are added to `empty`."""
    for name, found in (
        fs.walk_all(path, _CLUTTER.__contains__, empty)
        if path.is_dir()
        else [(path.name, str(path))]
    ):
        if inner_path(name) != name or not name.isprintable():
            raise UsageError(
                f"{found} has a name that other systems cannot use.", hint="Rename it."
            )
        yield name, found


def is_same(old: FileSpec, new: FileSpec) -> bool:
    shared = old.hashes.keys() & new.hashes.keys()
    return bool(shared) and all(old.hashes[name] == new.hashes[name] for name in shared)


def difference(old: Iterable[FileSpec], new: Iterable[FileSpec]) -> Difference:
    before, after = ({file.name: file for file in files} for files in (old, new))
    return Difference(
        sorted(after.keys() - before.keys()),
        sorted(
            name for name in before.keys() & after.keys() if not is_same(before[name], after[name])
        ),
        sorted(before.keys() - after.keys()),
    )
