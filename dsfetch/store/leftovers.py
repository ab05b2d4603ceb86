"""Finding what interrupted and failed runs left behind."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, owner
from dsfetch.store import trees
from dsfetch.store.cache import Cache

# Another machine's process cannot be seen from here, so its files get a day.
_GRACE_SECONDS = 24 * 3600
_FLAT_FOLDERS = ("aliases", "stamps", "entries", "bundled", "hubs", "names", "holds")


def find(cache: Cache) -> Iterator[tuple[Path, str]]:
    """Each leftover that no running job is using, with what it is."""
    if not cache.exists:
        return
    home = cache.home
    for path in fs.children(home / "quarantine"):
        yield path, "a download that failed its checksum"
    private = [
        *((path, "an unfinished download") for path in fs.children(home / "partial")),
        *((path, "unfinished work") for path in fs.children(home / "staging")),
        *((path, "an unfinished write") for path in _temporary_files(cache)),
    ]
    yield from ((path, what) for path, what in private if is_abandoned(path))


def is_abandoned(path: Path) -> bool:
    running = owner.is_running(path.name)
    if running is not None:
        return not running
    with suppress(FileNotFoundError):
        newest = max(os.stat(entry).st_mtime for entry in [path, *map(Path, fs.walk(path))])
        return time.time() - newest > _GRACE_SECONDS
    return False


def _temporary_files(cache: Cache) -> Iterator[Path]:
    folders = [cache.home, *(cache.home / name for name in _FLAT_FOLDERS)]
    for folder in folders + [tree.manifest_folder for tree in trees.everything(cache, cache.home)]:
        yield from folder.glob(".dsfetch-*.tmp")


def reclaim(cache: Cache, keys: Container[str] = (), *, is_urgent: bool = False) -> bool:
    """Delete the unfinished work of dead processes. True if there was any.

    When the disk is full, a free lock is taken as proof that another container's process is
    dead. Then its partial files go too, if their `keys` show that they are needless.
    """
    partials = [p for p in fs.children(cache.home / "partial") if p.name.partition(".")[0] in keys]
    found = False
    for path in fs.children(cache.home / "staging") + partials:
        running = owner.is_running(path.name)
        with suppress(OSError):
            if running is None and is_urgent:
                with fs.marked_in_use(path) as is_free:
                    running = not is_free
            if running is False:
                fs.remove(path)
                found = True
    return found
