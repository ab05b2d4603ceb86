"""`max_size`: when to evict, when to refuse a download, and what to say.

A download that could never fit is refused, before anything is dropped for it. Everything else may
go over: the user's own data, what is made from files that are here, and what must wait for another
job to end. The cache then shrinks again as soon as it can.
"""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from dsfetch import progress
from dsfetch.catalog.settings import Settings
from dsfetch.errors import DsfetchError, NoSpaceError
from dsfetch.retention import leases, readers, tally
from dsfetch.retention.deletable import IN_USE
from dsfetch.retention.leases import Lease
from dsfetch.store.cache import Cache
from dsfetch.store.locks import locked
from dsfetch.text import human_size

if TYPE_CHECKING:
    from dsfetch.retention.deletion import Cleanup
    from dsfetch.retention.eviction import Eviction
    from dsfetch.retention.origins import Origins

# A count takes time for each file. These keep that time small beside the work between two counts.
_BYTES_PER_FILE, _SECONDS_PER_FILE, _FEW_FILES = 8 << 10, 0.001, 1000
_COUNT_LASTS, _COUNT_LASTS_WHEN_OVER, _LEASE_LASTS = 3600, 10, 30  # seconds
_QUICK, _TIDYING_SHARE = 0.5, 100  # a tidying that is slower gets one part in so many of the time
_REASONS_SHOWN = 6
_THIS_COMMAND, _A_CLIENT = "this command", "a client"
_FREE_SOME = "Raise max_size, or remove what you do not need: `dsfetch du`, `dsfetch rm NAME`."


class Cap:
    """Any thread may use it."""

    def __init__(
        self, settings: Settings, cache: Cache, lease: Lease, new_origins: Callable[[], Origins]
    ) -> None:
        self.new_origins = new_origins
        self._settings, self._cache, self._lease = settings, cache, lease
        self._has_grown = False
        self._is_server = False
        self._in_use, self._in_use_lock = Counter[str](), threading.Lock()
        self._evicting = threading.Lock()
        self._renewed_at, self._renewed_keys = time.monotonic(), set[str]()
        self._kept = Counter[str]()  # by reason, if the last eviction found too little
        self._fixed = 0  # the part of that which no wait will free
        self._has_warned = False
        self._carried_out: Eviction | None = None  # while its records have yet to go
        self._tidy_at = 0.0

    @cached_property
    def max_size(self) -> int | None:
        """One member of a group may not empty the cache of all."""
        settings = self._settings
        if self._is_ours() or settings.max_size == settings.sites_max_size:
            return settings.max_size
        progress.warn(
            f"Your max_size is not used, because {self._cache.home} belongs to another user. "
            f"Its owner can set one, or an admin, in {settings.site_file}."
        )
        return settings.sites_max_size

    def make_room(self, size: int, *, may_refuse: bool = True) -> None:
        """Before `size` bytes are written. Raises NoSpaceError if they can never fit."""
        if not size or (cap := self.max_size) is None:
            return
        may_refuse = may_refuse and self._settings.options.get("space_check", True)
        if may_refuse and size > cap:
            raise self._refusal(size, "")
        if (
            self._is_server
            and (now := tally.read(self._cache)).counted_at
            and now.size + size <= cap
        ):
            tally.add(self._cache, size)  # so a pull that fits waits for no eviction
            return
        with self._evicting:
            now, is_blocked = tally.read(self._cache), may_refuse and self._fixed + size > cap
            if self._is_due(now, cap, size) or (may_refuse and self._is_in_doubt(now, cap, size)):
                self._evict(cap, size, may_refuse=may_refuse)
            elif is_blocked and now.size + size > cap:
                raise self._refusal(size, self._what_takes_the_space())
            self._has_grown = True
            tally.add(self._cache, size)

    def grew(self, size: int) -> None:
        """After `size` bytes were stored. A job with no max_size counts them for those with one."""
        now = tally.add(self._cache, size)
        if (cap := self.max_size) is not None:
            self._has_grown = True
            if self._is_due(now, cap):
                self._trim(cap)

    def finish(self) -> None:
        """At the end of a job."""
        if self._has_grown and not self._is_server and (cap := self.max_size) is not None:
            self._has_grown = False
            if tally.read(self._cache).size > cap:
                self._lease.keep_only([key for key in self._lease.keys if "/" in key])
                self._trim(cap, is_forced=True)
            self._warn_if_over()

    def apply(self, *, dry_run: bool = False) -> Cleanup | None:
        """Count now, and evict."""
        if (cap := self.max_size) is None or not self._cache.exists:
            return None
        with self._evicting:
            cleanup = self._evict(cap, 0, dry_run=dry_run)
        self._warn_if_over()
        return cleanup

    def used(self) -> int | None:
        """At the last count."""
        return last.counted if (last := tally.read(self._cache)).counted_at else None

    def problem(self) -> str:
        """A sentence, if the cache is over its max_size and waiting will not help."""
        if self.max_size is None or self._fixed <= self.max_size:
            return ""
        return (
            f"The cache has {human_size(self._fixed)} that cannot be dropped, and its max_size is "
            f"{human_size(self.max_size)}."
        )

    def mark_used(self, sha256: str) -> None:
        leases.mark_used(self._cache, sha256)

    @contextmanager
    def using(self, *keys: str) -> Iterator[None]:
        """A lease for one reply or pull of a server. It is kept in memory, so it costs no time."""
        with self._in_use_lock:
            self._in_use.update(keys)
        try:
            yield
        finally:
            with self._in_use_lock:
                for key in keys:
                    if (left := self._in_use.pop(key) - 1) > 0:
                        self._in_use[key] = left

    def start_serving(self) -> None:
        """A server never ends, so what it once leased is safe only while it is in `using`."""
        self._is_server = True

    def tend(self) -> None:
        """For a server to call every few seconds."""
        if time.monotonic() > self._renewed_at + _LEASE_LASTS:
            with self._evicting:
                keys = (self._lease.keys - self._renewed_keys) | self._keys_in_use()
                self._lease.keep_only(keys)
                self._renewed_at, self._renewed_keys = time.monotonic(), keys
        if (cap := self.max_size) is None:
            return
        now = tally.read(self._cache)
        may_wait = now.age < _COUNT_LASTS_WHEN_OVER and not now.added
        reserve = _slack(cap, now.files) // 2  # for the pulls that come during an eviction
        if now.counted <= cap - reserve < now.size:
            self._trim(cap, is_forced=True, reserve=reserve)
        elif self._is_due(now, cap) and not may_wait:
            self._trim(cap)
        self._drop_records()
        self._warn_if_over()

    def _drop_records(self) -> None:
        """A server does this apart from the eviction, so that no pull waits for it."""
        from dsfetch.retention.leftovers import delete_needless_records

        plan, self._carried_out = self._carried_out, None
        if plan is None:
            return
        plan.drop_records(self._keys_in_use, is_server=self._is_server)
        if (began_at := time.monotonic()) >= self._tidy_at:
            delete_needless_records(self._cache)
            took = time.monotonic() - began_at
            self._tidy_at = began_at + _TIDYING_SHARE * took if took > _QUICK else 0

    def _is_ours(self) -> bool:
        if not (hasattr(os, "geteuid") and self._cache.is_writable):
            return True
        return os.geteuid() in (0, self._cache.home.stat().st_uid)

    def _keys_in_use(self) -> set[str]:
        with self._in_use_lock:
            return set(self._in_use)

    def _is_due(self, now: tally.Tally, cap: int, size: int = 0) -> bool:
        if now.age > _COUNT_LASTS:
            return True
        if now.size + size <= cap:
            return False
        is_stuck = now.counted > cap - _slack(cap, now.files) // 2
        return not is_stuck or _is_worth_a_count(now, cap, size)

    def _is_in_doubt(self, now: tally.Tally, cap: int, size: int) -> bool:
        """The cache is over, and this process has not yet seen why."""
        return now.counted > cap and not self._kept

    def _trim(self, cap: int, *, is_forced: bool = False, reserve: int = 0) -> None:
        """The data is stored by now, so a failure here must not fail the job."""
        with self._evicting:
            try:
                if is_forced or self._is_due(tally.read(self._cache), cap):
                    self._evict(cap, reserve)
            except (OSError, DsfetchError) as error:
                progress.warn(f"The cache could not be kept under its max_size: {error}")

    def _evict(
        self, cap: int, size: int, *, may_refuse: bool = False, dry_run: bool = False
    ) -> Cleanup | None:
        from dsfetch.retention.eviction import Eviction

        cache, cleanup = self._cache, None
        if not cache.is_writable:
            return None
        with locked(cache, "max_size", "making room in the cache"):
            before, count = tally.read(cache), tally.count(cache)
            left, files = count.size, count.files
            self._kept, self._fixed = Counter(), 0
            if (excess := count.size + size - cap) > 0:
                plan = Eviction(
                    cache, count, self._users(), self.new_origins, offline=self._settings.offline
                )
                plan.choose(excess + _slack(cap, files))
                if plan.freed < excess:
                    self._note_what_stays(plan.kept, count.size - plan.freed)
                if may_refuse and self._fixed + size > cap:
                    tally.record(cache, left, files, before)
                    raise self._refusal(size, self._what_takes_the_space())
                if plan.chosen:
                    ignored = self._lease if self._is_server else None
                    cleanup = plan.carry_out(ignored, self._keys_in_use, dry_run=dry_run)
                if cleanup and not dry_run:
                    self._carried_out = plan
                    if not self._is_server:
                        self._drop_records()
                    left -= plan.freed - sum(kept.size for kept in cleanup.kept)
                    _say_what_went(cleanup)
            if not dry_run:
                tally.record(cache, left, files, before)
        return cleanup

    def _users(self) -> dict[str, str]:
        own = self._keys_in_use() if self._is_server else self._lease.keys
        name = _A_CLIENT if self._is_server else _THIS_COMMAND
        others = leases.users_of(self._cache, self._lease, with_parents=True)
        return readers.of_folders() | others | dict.fromkeys(own, name)

    def _note_what_stays(self, kept: Counter[str], size: int) -> None:
        self._kept = +kept
        if (rest := size - kept.total()) > size // 20:
            self._kept["running downloads, parts of bundles, and the cache's own records"] = rest
        self._fixed = sum(
            part
            for reason, part in kept.items()
            if not reason.endswith(IN_USE) or reason == _THIS_COMMAND + IN_USE
        )

    def _what_takes_the_space(self) -> str:
        rows = self._kept.most_common()
        lines = [f"\n{human_size(size):>10}  {why}" for why, size in rows[:_REASONS_SHOWN]]
        if rest := sum(size for _, size in rows[_REASONS_SHOWN:]):
            lines.append(f"\n{human_size(rest):>10}  others")
        return " These cannot be dropped:" + "".join(lines)

    def _refusal(self, size: int, cause: str) -> NoSpaceError:
        return NoSpaceError(
            f"{human_size(size)} will not fit in {self._cache.home}, whose max_size is "
            f"{human_size(self.max_size)}.{cause}",
            hint=f"{_FREE_SOME if cause else 'Raise max_size, or get fewer files.'}\n"
            "To go over max_size this time, add --no-space-check.",
        )

    def _warn_if_over(self) -> None:
        size, cap = self._kept.total(), self.max_size
        is_over = cap is not None and (self._fixed if self._is_server else size) > cap
        if is_over and not self._has_warned:
            progress.warn(
                f"{self._cache.home} has {human_size(size)}, and its max_size is {human_size(cap)}."
                f"{self._what_takes_the_space()}\n{_FREE_SOME}"
            )
        self._has_warned = is_over


def _slack(cap: int, files: int) -> int:
    """How much more than is needed an eviction frees, so that the next one is not at once."""
    return min(cap // 10, files * _BYTES_PER_FILE) if files > _FEW_FILES else 0


def _is_worth_a_count(now: tally.Tally, cap: int, size: int) -> bool:
    return now.added + size > _slack(cap, now.files) // 2 or now.age > now.files * _SECONDS_PER_FILE


def _say_what_went(cleanup: Cleanup) -> None:
    from dsfetch.text import some

    if cleanup.removed:
        kinds = list(dict.fromkeys(removal.what for removal in cleanup.removed))
        progress.note(
            f"Dropped {human_size(cleanup.freed)} to stay under max_size: {some(kinds, 4)}."
        )
