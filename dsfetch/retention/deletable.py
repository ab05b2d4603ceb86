"""What may be deleted, by the holds and the leases, and its size. Nothing here changes the disk."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.project_state import FOLDER as STATE_FOLDER
from dsfetch.catalog.project_state import ProjectState
from dsfetch.model import UNREGISTERED
from dsfetch.retention import holds
from dsfetch.retention.holds import UNRECORDED, Hold, Holder
from dsfetch.store import trees
from dsfetch.store.blobs import Blob
from dsfetch.store.cache import Cache
from dsfetch.store.trees import Tree

Item = Blob | Tree | Path
UNKNOWN = "an older dsfetch stored this, and did not record who needs it"
IN_USE = " is using this"  # after a job's name
Reasons = defaultdict[str, list[Item]]
Inode = tuple[int, int]
_BLOCK = 512


class Candidates(NamedTuple):
    """What a command would like to delete."""

    holds: Sequence[Hold] = ()  # to give up
    trees: Sequence[Tree] = ()
    blobs: Sequence[Blob] = ()
    replaceable: Container[str] = ()  # the sha256 of each file that can be had again
    # These can be made again from what stays, or are of no use. So no hold keeps them.
    spare: Mapping[Item, str] = {}  # each with what it is
    passed_over: Mapping[str, list[Item]] = {}  # what the command itself keeps, by reason
    blobs_are: str = "a download"

    def keys(self) -> set[str]:
        """As leases name them."""
        items = (*self.trees, *self.blobs, *self.spare)
        named = {name for hold in self.holds for name in (hold.path.name, *hold.trees)}
        return named.union(map(key_of_item, items))


class Decision(NamedTuple):
    holds: list[Hold]
    free: dict[Item, str]  # each with what it is
    kept: dict[str, list[Item]]  # by reason
    only_copies: set[str]  # among the free, by sha256


class Holdings:
    """The writable cache's holds and trees, read once."""

    def __init__(self, cache: Cache) -> None:
        self.cache, self._home = cache, cache.home
        self.holds = holds.everything(self._home)
        self.trees = trees.everything(cache, self._home)
        self._hashes: dict[object, set[str]] = {}

    def hashes(self, hold: Hold) -> set[str]:
        if hold.path not in self._hashes:
            self._hashes[hold.path] = holds.hashes_held(self._home, [hold])
        return self._hashes[hold.path]

    def judge(self, candidates: Candidates, users: Mapping[str, str], *, force: bool) -> Decision:
        """`users` gives the job that has each leased key. `force`: ignore unrecorded holders."""
        kept = Reasons(
            list, {reason: list(items) for reason, items in candidates.passed_over.items()}
        )
        asked = {hold.path for hold in candidates.holds}
        jobs = {
            hold.path: users[key] + IN_USE
            for hold in self.holds
            for key in (hold.path.name, *(hold.trees if hold.path in asked else ()))
            if key in users
        }
        released = [hold for hold in candidates.holds if hold.path not in jobs]
        unrecorded = [hold for hold in self.holds if hold.holder.dataset == UNRECORDED]
        others = [
            (jobs.get(hold.path, _needed_by(hold.holder)), hold)
            for hold in self.holds
            if (hold.path in jobs or hold.path not in asked) and hold.holder.dataset != UNRECORDED
        ]

        def unused(items: Iterable[Item]) -> Iterable[Item]:
            for item in items:
                if user := users.get(key_of_item(item)):
                    kept[user + IN_USE].append(item)
                else:
                    yield item

        own_trees = _trees_in(released) - _trees_in(unrecorded)
        trees_to_delete = []
        for tree in (item for item in unused(candidates.trees) if isinstance(item, Tree)):
            if reason := next((why for why, hold in others if tree.name in hold.trees), None):
                kept[reason].append(tree)
            elif force or tree.name in own_trees or not self._sources_gone([tree]):
                trees_to_delete.append(tree)
            else:
                kept[UNKNOWN].append(tree)

        to_delete = set(map(key_of_item, unused(candidates.blobs)))
        needs = list(self._needs(others, trees_to_delete, set(to_delete))) if to_delete else []
        if to_delete and not force:  # with no hold of its own, a file may have unrecorded users
            needs.append((UNKNOWN, set().union(*map(self.hashes, unrecorded))))
            needs.append((UNKNOWN, to_delete.difference(*map(self.hashes, released))))
        for reason, needed in needs:
            if staying := to_delete & needed:
                kept[reason] += (Blob(self._home, sha256) for sha256 in sorted(staying))
                to_delete -= staying

        free: dict[Item, str] = {tree: tree.dataset for tree in trees_to_delete}
        free |= {
            blob: candidates.blobs_are for blob in candidates.blobs if blob.sha256 in to_delete
        }
        busy = [(jobs[hold.path], hold) for hold in self.holds if hold.path.name in users]
        for item in unused(candidates.spare):
            key = key_of_item(item)
            if reason := next((why for why, hold in busy if key in self.hashes(hold)), None):
                kept[reason].append(item)
            else:
                free[item] = candidates.spare[item]
        last = to_delete | self._sources_gone(trees_to_delete)
        only_copies = {
            h for h in last if h not in candidates.replaceable and not self._is_shared(h)
        }
        return Decision(released, free, kept, only_copies)

    def _needs(
        self, others: list[tuple[str, Hold]], to_delete: list[Tree], hashes: set[str]
    ) -> Iterable[tuple[str, set[str]]]:
        """Each reason to keep some of `hashes`, with those that it may be about."""
        for reason, hold in others:
            if hold.pins is not None:
                yield reason, self.hashes(hold)
            elif hold.is_closed:
                yield f"you may not read {hold.path}, which may need this", hashes
            else:
                yield f"{hold.path} is damaged; `dsfetch rm {hold.holder}` drops it", hashes
        held = _trees_in(hold for _, hold in others)
        for tree in self.trees:
            if tree not in to_delete and tree.name not in held:
                yield f"{tree.path} was made from this", trees.sources_of([tree])

    def _sources_gone(self, some: list[Tree]) -> set[str]:
        """The archives of which only these trees are left."""
        sources = trees.sources_of(some)
        return {h for h in sources if not os.path.exists(Blob(self._home, h).location)}

    def _is_shared(self, sha256: str) -> bool:
        """Whether a read-only cache has it too."""
        return any(fs.may(Blob(root, sha256).location, os.R_OK) for root in self.cache.roots[:-1])


def _needed_by(holder: Holder) -> str:
    if holder.dataset == UNREGISTERED:
        return "a file that was asked for by its URL needs this; `dsfetch du url` lists those"
    if holder.project and ProjectState(holder.place).id() != holder.project:
        gone = f"its project has moved, or has lost its {STATE_FOLDER} folder"
        return f"{holder} needs this, but {gone}"
    return f"{holder} needs this"


def key_of_item(item: Item) -> str:
    return item.sha256 if isinstance(item, Blob) else item.name if isinstance(item, Tree) else ""


def _trees_in(some: Iterable[Hold]) -> set[str]:
    return {name for hold in some for name in hold.trees}


class DiskUsage:
    """Measures space on the disk. A file with several names counts once."""

    def __init__(self) -> None:
        self._seen: set[Inode] = set()

    def size(self, item: Item) -> int:
        total = 0
        for path in files_of(item):
            with suppress(FileNotFoundError, PermissionError):
                status = os.lstat(path)
                if status.st_nlink > 1:
                    if (status.st_dev, status.st_ino) in self._seen:
                        continue
                    self._seen.add((status.st_dev, status.st_ino))
                total += size_on_disk(status)
        return total


class FreedSpace:
    """Measures what deleting frees. A file with several names counts when the last one goes."""

    def __init__(self, names: Mapping[Inode, int] = {}) -> None:
        """With `names`, only those count: the ones that each file has inside the cache."""
        self._names, self._gone = names, Counter[Inode]()

    def size(self, item: Item) -> int:
        total = 0
        for path in files_of(item):
            with suppress(FileNotFoundError, PermissionError):
                if (status := os.lstat(path)).st_nlink > 1:
                    self._gone[status.st_dev, status.st_ino] += 1
                total += 0 if self._has_names_left(status) else size_on_disk(status)
        return total

    def has_other_names(self, path: str) -> bool:
        with suppress(OSError):
            return self._has_names_left(os.lstat(path))
        return False

    def _has_names_left(self, status: os.stat_result) -> bool:
        inode = status.st_dev, status.st_ino
        return status.st_nlink > 1 and self._gone[inode] < self._names.get(inode, status.st_nlink)


def size_on_disk(status: os.stat_result) -> int:
    return getattr(status, "st_blocks", 0) * _BLOCK or status.st_size


def files_of(item: Item) -> list[str]:
    if isinstance(item, Blob):
        return [item.location]
    if isinstance(item, Tree):
        return files_of(item.path) + files_of(item.manifest_folder)
    return [entry.path for entry in fs.walk(item)] if item.is_dir() else [str(item)] * item.exists()
