"""Folders in the cache that can be made again: arrays, tables, lists and unpacked archives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dsfetch import fs
from dsfetch.digest import key_of
from dsfetch.store import trees
from dsfetch.workspace.session import Session


def build(
    session: Session, name: str, part: str, fill: Callable[[Path], Mapping[str, str]]
) -> Path:
    """`fill` writes into an empty folder. It returns each file's sha256."""
    from dsfetch.store import leftovers
    from dsfetch.store.locks import locked

    tree = trees.Tree(session.cache, session.cache.home, name)
    leftovers.reclaim(session.cache)
    with locked(session.cache, name, f"converting {tree.dataset}"):
        if not tree.has(part):
            with session.cache.scratch() as scratch:
                (built := scratch / "tree").mkdir()
                hashes = fill(built)
                if any(manifest.part != part for manifest in tree.manifests()):
                    tree.remove()  # it was made from an earlier state of a user's file
                tree.add({part: trees.Part(hashes)}, built)
    return tree.path


def stamp_of(paths: Iterable[fs.StrPath]) -> str:
    """It changes whenever one of a user's files does."""
    found = ((os.fspath(path), os.stat(path)) for path in paths)
    return key_of([(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found])
