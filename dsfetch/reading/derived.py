"""Folders in the cache that can be made again: arrays, tables, lists and unpacked archives."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from dsfetch import fs
from dsfetch.access import Access
from dsfetch.catalog.cache_keys import READING_RECIPE
from dsfetch.digest import key_of
from dsfetch.session import Session
from dsfetch.store import trees


def build(
    session: Session,
    name: str,
    part: str,
    access: Access,
    fill: Callable[[Path], Mapping[str, str]],
) -> Path:
    """`fill` writes into an empty folder. It returns each file's sha256."""
    from dsfetch.retention import leftovers
    from dsfetch.store.locks import locked

    tree = trees.Tree(session.cache, session.cache.home, name)
    leftovers.reclaim(session.cache)
    with locked(session.cache, name, f"converting {tree.dataset}"):
        session.lease.add([name])
        if not tree.has(part):
            with session.cache.scratch(access) as scratch:
                (built := scratch / "tree").mkdir()
                tree.add({part: trees.Part(fill(built))}, built, access=access)
    return tree.path


class OfUsersFiles:
    """What is made from files that may change. Each state of them has a folder of its own.

    So a job that has loaded one state never finds another in its place.
    """

    def __init__(self, session: Session, base: str, stamp: Callable[[], str]) -> None:
        """`base` names the files and the recipe. The names of all states start as it does."""
        self._session, self._base, self._stamp = session, base, cache(stamp)

    @property
    def stamp(self) -> str:
        return self._stamp()

    @property
    def name(self) -> str:
        return self._base[:-8] + self.stamp[:8]

    def has_any_state(self) -> bool:
        """This needs no look at the user's files."""
        return any(self._session.cache.home.glob(f"{glob.escape(self._base[:-8])}*"))

    def find(self) -> trees.Tree | None:
        return self._session.find_tree(self.name, [self.stamp])

    def build(self, access: Access, fill: Callable[[Path], Mapping[str, str]]) -> trees.Tree:
        from dsfetch.retention.deletable import Candidates, Holdings
        from dsfetch.retention.deletion import delete

        def earlier_states(holdings: Holdings) -> Candidates:
            own = (tree for tree in holdings.trees if tree.name.startswith(self._base[:-8]))
            return Candidates(spare={tree: "" for tree in own if tree.name != self.name})

        session = self._session
        if self.has_any_state():
            delete(session.cache, earlier_states, own=session.lease)
        build(session, self.name, self.stamp, access, fill)
        return trees.Tree(session.cache, session.cache.home, self.name)


def stamp_of(paths: Iterable[fs.StrPath]) -> str:
    """It changes whenever one of a user's files does."""
    found = ((os.fspath(path), os.stat(path)) for path in paths)
    return key_of(
        READING_RECIPE, [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found]
    )
