"""What a user has changed in a folder that `get` printed. None of it is dropped in silence."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import Access, access_to, restrict
from dsfetch.digest import digest_file
from dsfetch.store import stamps
from dsfetch.store.cache import Cache
from dsfetch.store.stamps import Record
from dsfetch.store.trees import RESCUED, Tree
from dsfetch.text import human_size, plural, some

_USE_OUT = "To change a dataset's files, work on a copy: dsfetch get NAME --out DIR"


class Changes(NamedTuple):
    added: list[str]
    edited: list[str]  # or damaged, and then touched or copied: the two cannot be told apart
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
        (found.edited if may_be_edited(status, records[name]) else found.damaged).append(name)
    return found


def may_be_edited(status: os.stat_result, record: Record) -> bool:
    """For a file whose bytes differ. An empty one holds no work, and a power cut leaves such."""
    is_untouched = (status.st_size, status.st_mtime_ns) == (record.size, abs(record.mtime_ns))
    return bool(status.st_size) and not is_untouched


def before_restoring(tree: Tree, parts: set[str]) -> None:
    """Clear the places of some parts' changed files, and rescue the user's work among them."""
    records = {n: r for one in tree.manifests() if one.part in parts for n, r in one.files.items()}
    if not records:
        return
    changes = changes_in(tree)
    edited = [name for name in changes.edited if name in records]
    missing = [name for name in changes.missing if name in records]
    moved = _copies_of(tree, changes.added, [records[name] for name in missing])
    kept = set_aside(tree, edited + moved)
    for name in records.keys() & changes.damaged:
        fs.remove(tree.path / name)
    tree.forget(parts)
    if edited or missing:
        count = plural(len(edited) + len(missing), "file")
        lines = [f"Restoring {count} changed or gone in {tree.path}: {some(edited + missing, 3)}."]
        progress.warn("\n".join(filter(None, [*lines, kept, _USE_OUT])))


def before_removing(tree: Tree) -> None:
    changes = changes_in(tree)
    if own := changes.added + changes.edited:
        count = plural(len(own), "file")
        line = f"Kept {count} added or changed in {tree.path}: {some(own, 3)}."
        progress.warn("\n".join([line, set_aside(tree, own), _USE_OUT]))


def set_aside(tree: Tree, names: list[str]) -> str:
    """Move files to `rescued/`. Returns a sentence that says so; nothing if there are none."""
    size = sum(os.lstat(tree.path / name).st_size for name in names)
    folders = [tree.rescue(name) for name in names]
    if not folders:
        return ""
    return (
        f"What was there ({human_size(size)}) is now in {folders[0]}. "
        "If it is not your work, delete that folder to free the space."
    )


def copy_aside(cache: Cache, folder: Path, names: list[str], access: Access) -> None:
    """Keep the user's changes to files that are about to be removed from `folder`."""
    (aside := cache.folder(RESCUED) / f"{folder.name}-{os.urandom(4).hex()}").mkdir()
    restrict(aside, access & access_to([folder, *(folder / name for name in names)]))
    for name in names:
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        fs.clone(folder / name, aside / name)
        fs.sync_file(aside / name)
    progress.warn(f"You had changed {some(names, 3)} in {folder}. Your work is now in {aside}.")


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
