"""The pulls of one server: one for each file, within --max-pull and the disk's free space."""

from __future__ import annotations

import math
import shutil
import threading
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from dsfetch.errors import NoSpaceError
from dsfetch.fetching.downloads import tiers_for
from dsfetch.fetching.pull_through import Pull
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session
from dsfetch.text import human_size
from dsfetch.transfer.disk.partial import folders_by_key, partial_key, read_saved

# What pulls leave free, so that the system and the log can go on: the smaller of these.
_SPARE_BYTES, _SPARE_SHARE = 1e9, 0.05
_STOP_SECONDS = 2


class _Started(NamedTuple):
    pull: Pull
    had: int  # the bytes that an earlier pull left
    in_use: ExitStack

    @property
    def cost(self) -> int:
        pull = self.pull
        has_failed = pull.ended_at is not None and not pull.succeeded
        return max(0, (pull.arrived if has_failed else pull.size or pull.arrived) - self.had)


class Pulls:
    """Any thread may use it. `start` can take a while."""

    def __init__(self, session: Session, limit: float) -> None:
        self.is_at_limit = False  # the last file was refused because of it
        self._session, self._limit = session, limit
        self._pulls: dict[str, _Started] = {}
        self._spent = 0  # by pulls that are forgotten
        self._lock, self._counting = threading.Lock(), threading.Lock()

    def under_way(self, file: FileSpec) -> Pull | None:
        started = self._pulls.get(file.pin.hex)
        return started.pull if started and started.pull.ended_at is None else None

    def has_room(self, size: int | None) -> bool:
        """Within --max-pull."""
        return self._limit == math.inf or self._downloaded() + (size or 1) <= self._limit

    def spend(self, count: int) -> None:
        """Count what was downloaded in another way. It may be negative."""
        with self._counting:
            self._spent += count

    def start(self, session: Session, entry: Entry, file: FileSpec) -> Pull:
        """Or give the pull that is under way, or has just failed. Raises NoSpaceError."""
        with self._lock:
            key, groups = file.pin.hex, tiers_for(session, entry, file)
            if key in self._pulls:
                pull = self._pulls[key].pull
                is_the_same_try = pull.is_current and pull.groups == groups
                if pull.ended_at is None or (pull.blob() if pull.succeeded else is_the_same_try):
                    return pull
                self._forget(key)
            self.check_limit(entry, file)
            had = self._saved(file)

            def check_disk() -> None:
                coming = sum(_to_come(one.pull) for one in self._pulls.values())
                if self.is_disk_nearly_full(coming + (file.size or had) - had):
                    raise _disk_is_full(file)

            with ExitStack() as in_use:
                in_use.enter_context(session.cap.using(key))
                pull = Pull(session, entry, file, groups, check_disk)
                self._pulls[key] = _Started(pull, had, in_use.pop_all())
            return pull

    def check_limit(self, entry: Entry, file: FileSpec) -> None:
        if self._limit == math.inf or self.under_way(file):
            return
        needed = 1 if file.size is None else file.size - self._saved(file)
        self.is_at_limit = self._downloaded() + needed > self._limit
        if self.is_at_limit:
            raise self._over_limit(f"{file.name} of {entry.name}")

    def is_disk_nearly_full(self, after: int = 0) -> bool:
        """`after` so many more bytes."""
        session = self._session
        if session.settings.options.get("space_check", True):
            with suppress(OSError):
                disk = shutil.disk_usage(session.cache.home)
                return disk.free - after < min(_SPARE_BYTES, _SPARE_SHARE * disk.total)
        return False

    def tend(self) -> None:
        """Forget what has ended. A file with no pinned size is stopped once its size shows."""
        with self._lock:
            for key, (pull, _, _) in list(self._pulls.items()):
                if pull.ended_at is not None:
                    if pull.succeeded or not pull.is_current:
                        self._forget(key)
                elif pull.file.size is None and self._downloaded() > self._limit:
                    self.is_at_limit = True
                    pull.fail(self._over_limit(pull.file.name))
                elif pull.file.size is None and self.is_disk_nearly_full(_to_come(pull)):
                    pull.fail(_disk_is_full(pull.file))

    def stop(self) -> None:
        pulls = [one.pull for one in list(self._pulls.values())]
        for pull in pulls:
            pull.cancel()
        deadline = time.monotonic() + _STOP_SECONDS
        for pull in pulls:  # while each saves what has arrived
            pull.wait(max(0, deadline - time.monotonic()))

    def _forget(self, key: str) -> None:
        started = self._pulls.pop(key)
        self.spend(started.cost)
        started.in_use.close()

    def _downloaded(self) -> int:
        """With what the pulls under way will download."""
        return self._spent + sum(one.cost for one in list(self._pulls.values()))

    def _saved(self, file: FileSpec) -> int:
        """By an earlier pull, which this one resumes."""
        folders = folders_by_key(self._session.cache.home / "partial").get(partial_key(file), ())
        return max((saved.total for saved in read_saved(folders)), default=0)

    def _over_limit(self, what: str) -> NoSpaceError:
        return NoSpaceError(
            f"Not fetching {what}: that would exceed --max-pull {human_size(self._limit)}.",
            hint="Start the server with no --max-pull, and set max_size in its place.",
        )


def _to_come(pull: Pull) -> int:
    return max(0, (pull.size or 0) - pull.arrived) if pull.ended_at is None else 0


def _disk_is_full(file: FileSpec) -> NoSpaceError:
    return NoSpaceError(
        f"Not fetching {file.name}: the cache's disk would be nearly full.",
        hint="Free some space, or set max_size, so that old downloads give way.",
    )
