"""The folders of a dataset's versions share their equal files, by hard links.

A blob is never among the links that this makes, so it can repair them all.
"""

from __future__ import annotations

import os
from collections import defaultdict, deque
from contextlib import suppress
from functools import cached_property

from dsfetch import fs
from dsfetch.digest import digest_file
from dsfetch.store import trees
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import Record
from dsfetch.store.trees import Tree
from dsfetch.windows import long_path

_MOST_TRIED = 4  # for each file. Others' files, and those at the limit of links, are of no use


class SharedFiles:
    """For one tree that is being filled. The other trees' manifests are read on first use."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def share(self, path: str, record: Record) -> Record:
        """Put a link in the place of a new file, if that can be done. Returns what is there."""
        others = self._by_hash.get(record.sha256) if record.size else None
        if not others or (own := os.stat(path := long_path(path))).st_nlink > 1:
            return record  # a link to its blob has saved the space already
        while others:  # each is tried once, so two names in one folder get two files
            with suppress(OSError):
                status = os.lstat(other := others.popleft())
                if self._is_fit(status, own, record) and self._link(other, path, record):
                    return record._replace(mtime_ns=status.st_mtime_ns)
        return record

    def _is_fit(self, other: os.stat_result, own: os.stat_result, record: Record) -> bool:
        """Links have one owner and one mode."""
        if _kind(other) != _kind(own):
            return False
        with suppress(FileNotFoundError):
            blob = Blob(self._tree.root, record.sha256)
            return other.st_nlink == 1 or not os.path.samestat(other, os.stat(blob.location))
        return True

    def _link(self, other: str, path: str, record: Record) -> bool:
        """It is hashed, or damage that has kept its time would spread, also by a repair."""
        os.link(other, link := os.path.join(os.path.dirname(path), self._spare_name))
        try:
            if digest_file(link).sha256 != record.sha256:
                return False
            fs.replace(link, path)
            return True
        finally:
            fs.remove(link)

    @cached_property
    def _spare_name(self) -> str:
        return fs.temporary_name(self._tree.path).name

    @cached_property
    def _by_hash(self) -> dict[str, deque[str]]:
        """The newest folders come first."""
        tree, found = self._tree, defaultdict[str, deque[str]](deque)
        same_name = tree.name.rpartition("-")[0]
        others = [
            other
            for other in trees.everything(tree.cache, tree.root)
            if other.name.rpartition("-")[0] == same_name and other != tree
        ]
        for other in sorted(others, key=_filled_at, reverse=True):
            base, own = os.path.join(other.path, ""), defaultdict(list)
            for manifest in other.manifests():
                for name, record in manifest.files.items():
                    own[record.sha256].append(name)
            for sha256, names in own.items():
                if len(known := found[sha256]) < _MOST_TRIED * len(names):
                    known += (long_path(base + name) for name in names)
        return found


def _kind(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mode, status.st_uid, status.st_gid


def _filled_at(tree: Tree) -> int:
    with suppress(OSError):
        return tree.manifest_folder.stat().st_mtime_ns
    return 0
