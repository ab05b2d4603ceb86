"""The one way out of the cache."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress, windows
from dsfetch.errors import LocalError, UsageError
from dsfetch.retention import holds, leases, rescue
from dsfetch.retention.deletable import (
    IN_USE,
    Candidates,
    Decision,
    DiskUsage,
    FreedSpace,
    Holdings,
    Item,
    files_of,
)
from dsfetch.retention.leases import Lease, users_of
from dsfetch.retention.own_names import is_ours
from dsfetch.store.blobs import Blob
from dsfetch.store.cache import Cache
from dsfetch.store.trees import Tree


class Removal(NamedTuple):
    path: Path | str
    size: int
    what: str


class Kept(NamedTuple):
    reason: str
    files: int
    size: int

    @property
    def is_in_use(self) -> bool:
        return self.reason.endswith(IN_USE)


class Cleanup(NamedTuple):
    removed: list[Removal]
    kept: list[Kept]
    only_copies: set[str]  # the sha256 of each removed file that cannot be had again

    @property
    def freed(self) -> int:
        return sum(removal.size for removal in self.removed)

    @property
    def is_partly_in_use(self) -> bool:
        return any(kept.is_in_use for kept in self.kept)


class OnlyCopiesError(UsageError):
    def __init__(self, hashes: set[str]) -> None:
        super().__init__("This would delete only copies, so nothing was removed.")
        self.hashes = hashes


def delete(
    cache: Cache,
    choose: Callable[[Holdings], Candidates] | Mapping[Path, str],
    *,
    own: Lease | None = None,
    dry_run: bool = False,
    force: bool = False,
    only_copies: bool = False,
) -> Cleanup:
    """Delete what dsfetch made, and what no hold and no job but the one with `own` needs.

    `choose` picks from the holdings. Or it lists leftovers, each with what it is. Those hold no
    stored data, and need no lock, which may not fit on a full disk.
    """
    if not cache.exists:
        return Cleanup([], [], set())
    with ExitStack() as stack:
        if callable(choose):
            if not dry_run:
                stack.enter_context(holds.frozen(cache))
            candidates = choose(holdings := Holdings(cache))
            if not dry_run:
                notice = stack.enter_context(Lease(cache, leases.NOTICES))
                notice.add(candidates.keys())
            decision = holdings.judge(candidates, users_of(cache, own), force=force)
        else:
            decision = Decision([], dict(choose.items()), {}, set())
        _leave_out_others_files(cache, decision)
        cleanup = measured(decision)
        if dry_run:
            return cleanup
        if decision.only_copies and not only_copies:
            raise OnlyCopiesError(decision.only_copies)
        _carry_out(cache, decision)
    return cleanup


def measured(decision: Decision) -> Cleanup:
    usage, freed = DiskUsage(), FreedSpace()
    kept = [
        Kept(reason, sum(len(files_of(item)) for item in items), sum(map(usage.size, items)))
        for reason, items in decision.kept.items()
    ]
    removed = [Removal(_path(item), freed.size(item), what) for item, what in decision.free.items()]
    return Cleanup(removed, kept, decision.only_copies)


def _leave_out_others_files(cache: Cache, decision: Decision) -> None:
    """Those that dsfetch did not make, and those that this user may not or cannot delete now."""
    for item in list(decision.free):
        if isinstance(item, Blob):
            is_own = item.root == cache.home
        else:
            is_own = is_ours(cache.home, path := Path(_path(item)))
            if is_own and path.is_dir() and not fs.may(path, os.R_OK | os.W_OK):
                _refuse_or_keep(decision, item, f"another user owns {path}", "Ask its owner.")
        if not is_own:
            del decision.free[item]
    for item in list(decision.free) if sys.platform == "win32" else ():
        if busy := next(filter(windows.is_in_use, files_of(item)), None):
            hint = "Close the script or notebook that loaded it, then run the same command."
            _refuse_or_keep(decision, item, f"a program is using {busy}", hint)


def _refuse_or_keep(decision: Decision, item: Item, reason: str, hint: str) -> None:
    """A dataset goes whole or not at all."""
    if any(not hold.is_journal for hold in decision.holds):
        raise LocalError(f"Nothing was removed, because {reason}.", hint=hint)
    del decision.free[item]
    decision.kept.setdefault(reason, []).append(item)


def _carry_out(cache: Cache, decision: Decision) -> None:
    """The holds go last, so that a second run finishes what a killed one began."""
    for item in _counted(decision.free):
        if isinstance(item, Tree):
            if item.name.startswith("datasets"):
                rescue.before_removing(item)
            _discard(cache, item.path)  # first: without manifests, files look like the user's
            _discard(cache, item.manifest_folder)
        elif isinstance(item, Path) and item.is_dir():
            _discard(cache, item)
        else:
            fs.remove(_path(item))
    for hold in decision.holds:
        fs.remove(hold.path)


def _counted(items: Iterable[Item]) -> Iterator[Item]:
    with progress.bar("Removing", len(items := list(items)), unit=" files") as advance:
        for item in items:
            yield item
            advance(1)


def _discard(cache: Cache, path: Path) -> None:
    """Remove a folder in one step, so that no reader finds half of it."""
    try:
        fs.replace(path, aside := fs.temporary_name(cache.folder("staging") / "discarded"))
        path = aside
    except FileNotFoundError:
        return
    except OSError as exc:  # freeing space must work on a disk too full for a rename
        if exc.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    with suppress(PermissionError):  # another user's files in it wait for that user's `gc`
        fs.remove(path)


def _path(item: Item) -> Path | str:
    return (
        item.location if isinstance(item, Blob) else item.path if isinstance(item, Tree) else item
    )
