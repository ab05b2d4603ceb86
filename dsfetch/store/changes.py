"""What a user has changed in a folder that `get` printed. None of it is dropped in silence."""

from __future__ import annotations

import os
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.digest import digest_file
from dsfetch.store import stamps
from dsfetch.store.stamps import Record
from dsfetch.store.trees import Tree
from dsfetch.text import plural, some

_USE_OUT = "To change a dataset's files, work on a copy: dsfetch get NAME --out DIR"


class Changes(NamedTuple):
    added: list[str]
    edited: list[str]
    damaged: list[str]  # their bytes differ, but no program has written to them
    missing: list[str]


def changes_in(tree: Tree) -> Changes:
    records = _records(tree)
    unfinished = tree.unfinished()
    found = Changes([], [], [], [])
    found.added.extend(
        name for name in _names_in(tree.path) if name not in records and name not in unfinished
    )
    for name in stamps.changed_files(tree.cache, tree.root, tree.name, records, remember=False):
        try:
            status = os.lstat(tree.path / name)
        except OSError:
            found.missing.append(name)
            continue
        is_untouched = status.st_mtime_ns - records[name].mtime_ns in (0, stamps.DISTRUST)
        (found.damaged if is_untouched or not status.st_size else found.edited).append(name)
    return found


def before_restoring(tree: Tree, parts: set[str]) -> None:
    """Clear the places of some parts' changed files, and rescue the user's work among them."""
    records = {n: r for one in tree.manifests() if one.part in parts for n, r in one.files.items()}
    if not records:
        return
    changes = changes_in(tree)
    edited = [name for name in changes.edited if name in records]
    missing = [name for name in changes.missing if name in records]
    moved = _copies_of(tree, changes.added, [records[name] for name in missing])
    for name in edited + moved:
        folder = tree.rescue(name)
    for name in records.keys() & changes.damaged:
        fs.remove(tree.path / name)
    tree.forget(parts)
    if edited or missing:
        count = plural(len(edited) + len(missing), "file")
        lines = [f"Restoring {count} changed or gone in {tree.path}: {some(edited + missing, 3)}."]
        lines += [f"The edited and moved files are now in {folder}."] if edited or moved else []
        progress.warn("\n".join([*lines, _USE_OUT]))


def before_removing(tree: Tree) -> None:
    changes = changes_in(tree)
    for name in (own := changes.added + changes.edited):
        folder = tree.rescue(name)
    if own:
        count = plural(len(own), "file")
        progress.warn(
            f"Kept {count} that you added or edited ({some(own, 3)}), in {folder}.\n{_USE_OUT}"
        )


def _records(tree: Tree) -> dict[str, Record]:
    return {name: record for one in tree.manifests() for name, record in one.files.items()}


def _names_in(folder: fs.StrPath, prefix: str = "") -> list[str]:
    """Every file and link, since a link may be the user's too."""
    names = []
    for entry in os.scandir(folder) if os.path.isdir(folder) else ():
        if entry.is_dir(follow_symlinks=False):
            names += _names_in(entry.path, f"{prefix}{entry.name}/")
        else:
            names.append(prefix + entry.name)
    return sorted(names)


def _copies_of(tree: Tree, names: list[str], records: list[Record]) -> list[str]:
    """Those of `names` that are moved files. Left in place, each would be in the dataset twice."""
    sizes, hashes = {record.size for record in records}, {record.sha256 for record in records}
    paths = {name: tree.path / name for name in names if records}
    return [
        name
        for name, path in paths.items()
        if path.is_file() and path.stat().st_size in sizes and digest_file(path).sha256 in hashes
    ]
