"""Locks that spare a second download or unpack. Nothing is wrong if they fail."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

from dsfetch import fs, owner, progress
from dsfetch.digest import key_of
from dsfetch.store.cache import Cache

_POLL_SECONDS = 0.05
_HOLDER_AT = 1  # Windows forbids reading the locked byte, which is the first
_HOLDER_SIZE = 200


class Locks:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._announced: set[str] = set()

    def try_lock(self, key: str, what: str) -> Callable[[], None] | None:
        """Take the lock named `key`, and return what unlocks it. Or say who is busy with `what`."""
        import filelock

        descriptor = _open(path := self._cache.folder("locks") / key_of(key))

        def unlock() -> None:
            _sign(descriptor, "")
            with suppress(OSError):  # a forked child would otherwise keep it
                filelock.unlock_descriptor(descriptor)
            os.close(descriptor)

        if _try_lock(descriptor, self._cache) and _is_still_at(path, descriptor):
            _sign(descriptor, owner.this_process())
            return unlock
        holder = _holder(descriptor)
        os.close(descriptor)
        if holder and (message := f"Waiting for {holder}, which is {what}.") not in self._announced:
            self._announced.add(message)
            progress.note(message)
        return None


def remove_unused(cache: Cache) -> None:
    """Delete the lock files that nobody holds. At worst, a download then happens twice."""
    for path in fs.children(cache.home / "locks"):
        with suppress(OSError):
            descriptor = _open(path)
            try:
                if _try_lock(descriptor, cache) and sys.platform != "win32":
                    path.unlink()
            finally:
                os.close(descriptor)
            if sys.platform == "win32":  # which refuses while any process has it open
                path.unlink()


@contextmanager
def locked(cache: Cache, key: str, what: str) -> Iterator[None]:
    locks = Locks(cache)
    while not (unlock := locks.try_lock(key, what)):
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        unlock()


def _is_still_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | fs.BINARY, 0o666)
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, os.O_RDONLY | fs.BINARY)  # another user's; it can still be locked


def _try_lock(descriptor: int, cache: Cache) -> bool:
    import filelock

    try:
        return filelock.lock_descriptor(descriptor, blocking=False)
    except OSError as exc:
        _warn_unlocked(cache.home, exc.strerror)
        return True


@once
def _warn_unlocked(home: Path, cause: str | None) -> None:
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
