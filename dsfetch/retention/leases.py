"""What running jobs are using. Nothing that a lease lists is deleted.

A lease is a file in `leases/`: who has it, and then a key on each line. A key is the name of a
tree or of a hold, or a blob's sha256. A job adds a key before it looks for the thing. A deleter
posts a notice of the same form in `deleting/` before it reads the leases. So one always sees the
other, and this needs no lock.

`leases/used/` has an empty file for each tree or blob, whose mtime says when it was last used.
"""

from __future__ import annotations

import _thread
import atexit
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, owner
from dsfetch.store.cache import Cache

LEASES, NOTICES, USED = "leases", "deleting", "leases/used"
# Where a lock on one machine cannot be seen from another, a job there gets this long.
_GRACE_SECONDS = {LEASES: 24 * 3600, NOTICES: 600}
_LONG_SECONDS = 60  # the end of a longer job counts as a use too
_UNTIL_EXIT = ".until-exit"  # among the keys of a lease on paths
_of_this_process: dict[tuple[Path, int], Lease] = {}


class Lease:
    def __init__(self, cache: Cache, folder: str = LEASES) -> None:
        self.path = cache.home / folder / owner.new_token()
        self._cache, self._folder = cache, folder
        self._keys: set[str] = set()
        self._descriptors: list[int] = []
        self._will_end = False  # with its `with` block, or at exit
        self._pid, self._began_at = os.getpid(), time.monotonic()
        # A second thread that opened the file would wait for ever for the first one's mark.
        self._opening = _thread.allocate_lock()  # `threading` would slow a warm load

    def __enter__(self) -> Lease:
        self._will_end = True
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def add(self, keys: Collection[str]) -> None:
        """Any thread may call this. It does nothing where the cache is read-only or full."""
        if not (new := set(keys) - self._keys) or not self._cache.is_writable:
            return
        with self._opening, suppress(OSError):
            os.write(self._open(), "".join(f"{key}\n" for key in new).encode())
        while self._folder == LEASES and any(
            not new.isdisjoint(to_delete) for _, _, to_delete in running(self._cache, NOTICES)
        ):
            time.sleep(0.05)
        self._keys |= new
        self._mark_trees_used(new)

    @property
    def keys(self) -> set[str]:
        return self._keys.copy()

    def keep_only(self, keys: Collection[str]) -> None:
        """For a job that never ends. No moment passes in which `keys` are not leased."""
        with Lease(self._cache) as other:
            other.add(keys)
            with self._opening:
                self.path, other.path = other.path, self.path
                self._descriptors, other._descriptors = other._descriptors, self._descriptors
                self._keys, other._keys = other._keys, set()
                self._end_at_exit()

    def end(self) -> None:
        """A forked worker that is still at work keeps it."""
        atexit.unregister(self.end)
        self._will_end = False
        if time.monotonic() > self._began_at + _LONG_SECONDS:
            self._mark_trees_used(self._trees())
        descriptors, self._descriptors, self._keys = self._descriptors, [], set()
        for descriptor in descriptors:
            os.close(descriptor)
        if descriptors and self._pid == os.getpid():
            with suppress(OSError):
                if owner.is_marked(self.path):
                    self.path.rename(self.path.with_name(os.urandom(8).hex()))
                else:
                    self.path.unlink()

    def of_trees(self) -> Lease:
        """Hand over the trees, for a caller that goes on reading them. The rest is given up."""
        if len(trees := self._trees()) == len(self._keys):
            return self
        (kept := Lease(self._cache)).add(trees)
        self.end()
        return kept

    def keep_until_exit(self) -> None:
        """For trees whose paths a caller has been given, since a path's last use cannot be seen."""
        if trees := self._trees():
            key = self._cache.home, os.getpid()
            _of_this_process.setdefault(key, Lease(self._cache)).add({*trees, _UNTIL_EXIT})

    def _end_at_exit(self) -> None:
        """Only if needed: `atexit` never frees a place in its list, and a server has no exit."""
        if not self._will_end:
            self._will_end = True
            atexit.register(self.end)

    def _mark_trees_used(self, keys: Collection[str]) -> None:
        for name in (key for key in keys if "/" in key and self._folder == LEASES):
            mark_used(self._cache, name)

    def _trees(self) -> set[str]:
        return {key for key in self.keys if "/" in key}

    def _open(self) -> int:
        if not (self._descriptors and self.path.exists()):
            self._cache.folder(self._folder)
            self._descriptors.append(descriptor := owner.create_marked(self.path))
            self._end_at_exit()
            self._cache.open_to_group(self.path)
            os.write(descriptor, f"@{owner.kernel()} {owner.this_process()}\n".encode())
        return self._descriptors[-1]


def mark_used(cache: Cache, key: str) -> None:
    """A stored file's own times cannot say so, since they vouch for its bytes."""
    with suppress(OSError):
        if not cache.is_writable:
            return
        try:
            os.utime(path := cache.home / USED / key.replace("/", "+"))
        except FileNotFoundError:
            if "/" not in key or (cache.home / key).exists():
                cache.folder(USED)
                path.touch()
                cache.open_to_group(path)


def marks_of_use(home: Path) -> dict[str, str]:
    """The path of each, by key."""
    from dsfetch.retention.own_names import own_names

    base = os.path.join(home, USED, "")
    return {name.replace("+", "/", 1): base + name for name in own_names(home, USED)}


def running(cache: Cache, folder: str = LEASES) -> Iterator[tuple[Path, str, set[str]]]:
    """Each lease whose job still runs: its file, who has it, and its keys."""
    for path in fs.children(cache.home / folder):
        with suppress(FileNotFoundError, PermissionError, IsADirectoryError):
            head, *keys = path.read_text("utf-8", "replace").split("\n")
            kernel, _, holder = head.removeprefix("@").partition(" ")
            if _is_alive(path, kernel):
                yield path, holder, set(keys)


def users_of(
    cache: Cache, own: Lease | None = None, *, with_parents: bool = False
) -> dict[str, str]:
    """The job that has each leased key, other than the one with `own`.

    A program that itself starts `rm` or `gc` has finished with the paths that it was given.
    """
    return {
        key: holder
        for path, holder, keys in running(cache)
        if not (own and path == own.path)
        if with_parents or not (_UNTIL_EXIT in keys and owner.has_started_us(path.name))
        for key in filter(None, keys)
    }


def _is_alive(path: Path, kernel: str) -> bool:
    if (runs := owner.is_running(path.name)) or (is_marked := owner.is_marked(path)):
        return True
    # Another container on this kernel would show by its lock, if locks work here.
    if runs is False or (kernel and kernel == owner.kernel() and is_marked is False):
        return False
    return time.time() - path.stat().st_mtime < _GRACE_SECONDS[path.parent.name]
