"""Joining the download scheduler to the user's options and to the store."""

from __future__ import annotations

from functools import partial

from dsfetch.catalog.settings import Options
from dsfetch.model import FileSpec
from dsfetch.store.blobs import Blobs
from dsfetch.store.cache import Cache
from dsfetch.store.locks import Locks
from dsfetch.text import parse_size
from dsfetch.transfer.limiter import Limiter
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.scheduler import Scheduler
from dsfetch.transfer.settings import tuning_for


class _CacheStore:
    def __init__(self, cache: Cache, blobs: Blobs) -> None:
        self._blobs = blobs
        self.try_lock = Locks(cache).try_lock
        self.commit = blobs.commit
        self.commit_group = blobs.commit_group

    def has(self, file: FileSpec) -> bool:
        return self._blobs.held(file) is not None


def new_scheduler(options: Options, cache: Cache, blobs: Blobs) -> Scheduler:
    tuning, rate = tuning_in(options), options.get("limit_rate")
    limiter = Limiter(None if rate is None else parse_size(rate))
    return Scheduler(
        cache.folder(""),
        _CacheStore(cache, blobs),
        tuning,
        limiter,
        partial(new_opener, options, limiter.read_size),
        space_check=options.get("space_check", True),
    )


def new_opener(options: Options, read_size: int) -> Opener:
    return Opener(tuning_in(options), options.get("client"), options.get("http2", False), read_size)


def tuning_in(options: Options) -> Tuning:
    return tuning_for(
        connections=options.get("connections"),
        retries=options.get("retries"),
        wait=options.get("wait"),
        timeout=options.get("timeout"),
    )
