"""Joining the download scheduler to the user's options and to the store."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from functools import partial

from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec
from dsfetch.retention import receipts
from dsfetch.store.blobs import Blobs, read_alias
from dsfetch.store.cache import Cache
from dsfetch.store.locks import Locks
from dsfetch.text import parse_duration, parse_size
from dsfetch.transfer.policy.tuning import DEFAULT_WAIT, Tuning
from dsfetch.transfer.protocols.opener import Opener, Scheme
from dsfetch.transfer.request_runner import Limiter
from dsfetch.transfer.scheduler import Scheduler

_JITTER = 0.2
# Descriptors: those of the process itself; and a file's lock, marker, data, hash and socket.
_OWN_DESCRIPTORS, _DESCRIPTORS_PER_FILE = 16, 6


class _CacheStore:
    def __init__(self, cache: Cache, blobs: Blobs, make_room: Callable[[int], None]) -> None:
        self._home, self._blobs = cache.home, blobs
        self.make_room = make_room
        self.try_lock = Locks(cache).try_lock
        self.note_downloads = partial(receipts.note, cache)
        self.commit = blobs.commit
        self.commit_group = blobs.commit_group

    def has(self, file: FileSpec) -> bool:
        return self._blobs.stored(file) is not None

    def first_download_of(self, file: FileSpec) -> str:
        return read_alias(self._home, file.pin.key)


def new_scheduler(
    options: Options,
    tuning: Tuning,
    cache: Cache,
    blobs: Blobs,
    web: Callable[[], Scheme],
    make_room: Callable[[int], None],
) -> Scheduler:
    limiter = limiter_in(options)
    return Scheduler(
        cache.folder(""),
        _CacheStore(cache, blobs, make_room),
        tuning,
        limiter,
        Opener(web, limiter.read_size),
        space_check=options.get("space_check", True),
    )


def limiter_in(options: Options) -> Limiter:
    rate = options.get("limit_rate")
    return Limiter(None if rate is None else parse_size(rate))


def tuning_in(options: Options) -> Tuning:
    connections, retries = options.get("connections"), options.get("retries")
    wait, timeout = options.get("wait"), options.get("timeout")
    usual = Tuning()
    if connections is not None and not 1 <= connections <= usual.most_streams:
        raise UsageError(
            f"{connections} connections cannot be used.",
            hint=f"Choose from 1 to {usual.most_streams}.",
        )
    silence = usual.timeout if timeout is None else parse_duration(timeout)
    if not silence:
        raise UsageError("A timeout of 0 lets no request finish.", hint="Give it in seconds.")
    longest = DEFAULT_WAIT if wait is None else parse_duration(wait)
    room = _room_for_files()
    return Tuning(
        # A count of retries, given alone, is not cut short by the default wait.
        wait=math.inf if wait is None and retries is not None else longest,
        longest_pause=longest,
        timeout=silence,
        retries=retries,
        connections=connections or usual.connections,
        jitter=1 + _JITTER * (os.urandom(1)[0] / 128 - 1),
        most_streams=min(usual.most_streams, room),
        most_files=min(usual.most_files, room),
    )


def _room_for_files() -> int:
    """How many downloads can be under way within the process's limit on open files."""
    if sys.platform != "win32" and (limit := os.sysconf("SC_OPEN_MAX")) > 0:
        return max(1, (limit - _OWN_DESCRIPTORS) // _DESCRIPTORS_PER_FILE)
    return sys.maxsize
