"""Locks on files. Most only spare a second download or unpack, so nothing is wrong if they fail."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

from dsfetch import fs, owner, progress
from dsfetch.digest import is_key, key_of
from dsfetch.store.cache import Cache

Unlock = Callable[[], None]
_POLL_SECONDS = 0.05
_HOLDER_AT = 1  # Windows forbids reading the locked byte, which is the first
_HOLDER_SIZE = 200


class _NoLocksError(Exception):
    """The filesystem has none."""


class Locks:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._announced: set[str] = set()

    def try_lock(self, key: str, what: str) -> Unlock | None:
        """Take the lock named `key`, and return what unlocks it. Or say who is busy with `what`."""
        try:
            return _try_lock(self._cache.folder("locks") / key_of(key), what, self._announced)
        except _NoLocksError as error:
            _warn_unlocked(self._cache.home, str(error))
            return lambda: None


@contextmanager
def locked(cache: Cache, key: str, what: str) -> Iterator[None]:
    locks = Locks(cache)
    while not (unlock := locks.try_lock(key, what)):
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        unlock()


@contextmanager
def exclusive(path: Path, what: str) -> Iterator[None]:
    """For a change that would be lost without a lock. The file is there only while it is held."""
    import filelock

    announced: set[str] = set()
    try:
        while not (unlock := _try_lock(path, what, announced)):
            time.sleep(_POLL_SECONDS)
    except _NoLocksError:  # then a file that only one process can create is the lock
        (soft := filelock.SoftFileLock(f"{path}.soft")).acquire()
        unlock = soft.release
    try:
        yield
    finally:
        _remove_and_unlock(path, unlock)


def remove_unused(cache: Cache) -> None:
    for path in fs.children(cache.home / "locks"):
        with suppress(OSError, _NoLocksError):
            if is_key(path.name) and (unlock := _try_lock(path, "", None)):
                _remove_and_unlock(path, unlock)


def _remove_and_unlock(path: Path, unlock: Unlock) -> None:
    """Windows refuses while any process has it open. Elsewhere, only its holder may remove it."""
    steps = [path.unlink, unlock]
    for step in reversed(steps) if sys.platform == "win32" else steps:
        with suppress(OSError):
            step()


def _try_lock(path: Path, what: str, announced: set[str] | None) -> Unlock | None:
    import filelock

    if (descriptor := _open(path)) is None:
        return None

    def unlock() -> None:
        _sign(descriptor, "")
        with suppress(OSError):  # a forked child would otherwise keep it
            filelock.unlock_descriptor(descriptor)
        os.close(descriptor)

    try:
        is_ours = filelock.lock_descriptor(descriptor, blocking=False)
    except OSError as exc:
        os.close(descriptor)
        raise _NoLocksError(exc.strerror) from exc
    if is_ours and _is_still_at(path, descriptor):
        _sign(descriptor, owner.this_process())
        return unlock
    message = f"Waiting for {(holder := _holder(descriptor))}, which is {what}."
    os.close(descriptor)
    if holder and announced is not None and message not in announced:
        announced.add(message)
        progress.note(message)
    return None


def _is_still_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def _open(path: Path) -> int | None:
    """For writing, as NFS requires. Whoever may write to the folder may do so too."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | fs.BINARY | fs.NO_LINK, 0o666)
    except PermissionError:
        if not fs.may(path.parent, os.W_OK):
            raise
        if not owner.is_marked(path):  # another user's, and idle: make a new one next time
            path.unlink(missing_ok=True)
        return None
    if sys.platform != "win32":
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(path.parent.stat().st_mode) & 0o666)
    return descriptor


@once
def _warn_unlocked(home: Path, cause: str) -> None:
    progress.warn(
        f"File locks do not work in {home} ({cause}). That is safe, but jobs that start "
        "together may each download the same file."
    )


def _sign(descriptor: int, holder: str) -> None:
    with suppress(OSError):
        os.lseek(descriptor, _HOLDER_AT, os.SEEK_SET)
        os.write(descriptor, holder.encode()[:_HOLDER_SIZE].ljust(_HOLDER_SIZE))


def _holder(descriptor: int) -> str:
    os.lseek(descriptor, _HOLDER_AT, os.SEEK_SET)
    return os.read(descriptor, _HOLDER_SIZE).decode(errors="replace").strip()
