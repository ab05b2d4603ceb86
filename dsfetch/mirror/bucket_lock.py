"""One sync at a time in an object store, which has no locks.

Each sync writes a claim, and then lists the claims. It goes on only if it sees no other. A claim
is written again now and then, so one that has grown old is that of a sync that has died.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dsfetch import owner, progress
from dsfetch.errors import UnavailableError

FOLDER = ".dsfetch-claims"
_RENEW_SECONDS, _DEAD_SECONDS = 20, 180


@contextmanager
def claimed(store: Any, root: str) -> Iterator[Callable[[], None]]:
    """Yield a function that raises if another sync has taken over, as after a long sleep."""
    folder = f"{root}/{FOLDER}"
    claim = f"{folder}/{owner.new_token()}"
    is_over, is_lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not is_over.wait(_RENEW_SECONDS) and not is_lost.is_set():
            with suppress(Exception):  # the sync itself will meet the same failure
                if store.exists(claim):
                    store.pipe_file(claim, b"renewed")
                else:
                    is_lost.set()

    def check() -> None:
        if is_listed and (is_lost.is_set() or not store.exists(claim)):
            raise UnavailableError("Another sync took over the mirror.", hint="Sync again.")

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        is_listed = _wait_for_turn(store, folder, claim)
        renewer.start()
        yield check
    finally:
        is_over.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(Exception):
            store.rm_file(claim)


def _wait_for_turn(store: Any, folder: str, claim: str) -> bool:
    """Whether the store shows the claim. Some list a new object only after a while."""
    has_spoken = False
    while True:
        store.pipe_file(claim, b"claimed")
        # By the store's own clock, which ours need not agree with.
        times = {name: modified(info) for name, info in store.find(folder, detail=True).items()}
        is_listed, now = claim in times, times.pop(claim, 0)
        for name, written in list(times.items()):
            if now - written > _DEAD_SECONDS or owner.is_running(name.rpartition("/")[2]) is False:
                with suppress(FileNotFoundError):
                    store.rm_file(name)
                del times[name]
        if not times:
            return is_listed
        store.rm_file(claim)
        if not has_spoken:
            has_spoken = True
            progress.note("Waiting for another sync to this mirror.")
        time.sleep(random.uniform(0.2, 2))


def modified(info: dict[str, Any]) -> float:
    """From a listing, in which each store's library has its own name for it."""
    when = next(filter(None, map(info.get, ("LastModified", "mtime", "last_modified"))), 0)
    return float(when.timestamp() if hasattr(when, "timestamp") else when)
