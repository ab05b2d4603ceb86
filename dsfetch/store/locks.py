"""Locks that spare a second download or unpack. Nothing is wrong if they fail."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

from dsfetch import fs, owner, progress
from dsfetch.digest import key_of
from dsfetch.store.cache import Cache

_POLL_SECONDS = 0.05
_HOLDER_AT = 1  # Windows forbids reading the locked byte, which is the first
_HOLDER_SIZE = 200


@contextmanager
def locked(
    cache: Cache, key: str, what: str, cancel: threading.Event | None = None
) -> Iterator[None]:
    """Hold the lock named `key`. While waiting, say who is busy with `what`."""
    import filelock

    path = cache.folder("locks") / key_of(key)
    descriptor = _open(path)
    try:
        holder = None
        while not _try_lock(descriptor, cache):
            if holder != (holder := _holder(descriptor)) and holder:
                progress.note(f"Waiting for {holder}, which is {what}.")
            if (cancel or threading.Event()).wait(_POLL_SECONDS):
                raise KeyboardInterrupt
        _sign(descriptor, owner.this_process())
        try:
            yield
        finally:
            _sign(descriptor, "")
            with suppress(OSError):  # a forked child would otherwise keep it
                filelock.unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)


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
