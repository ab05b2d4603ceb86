"""Hashing a file while it is still being downloaded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from dsfetch.digest import CHUNK, Digest, new_states

_STEP = CHUNK // 4  # small enough to stay in the processor's cache between read and hash


class TrailingHasher:
    """Follows the unbroken start of a file, with a thread for each algorithm.

    The bytes are read back from the file, which is nearly always still in memory. So they may
    arrive in any order, and a slow hash never holds up the download.
    """

    def __init__(self, path: Path, algorithms: Iterable[str], size: int | None) -> None:
        self._path = path
        self._states = new_states(algorithms, size)
        self._done = dict.fromkeys(self._states, 0)
        self._ready = self._announced = 0  # every byte before `_ready` is in the file
        self._changed = threading.Condition()
        self._is_complete = self._is_stopped = False
        self._threads: list[threading.Thread] = []

    def advance(self, ready: int) -> None:
        self._ready = ready
        if ready - self._announced >= CHUNK and not self._is_stopped:
            self._announced = ready
            if not self._threads:
                for name in self._states:
                    self._threads.append(
                        threading.Thread(
                            target=self._follow, args=[name], name="dsfetch hash", daemon=True
                        )
                    )
                    with suppress(RuntimeError):  # no thread is left, so `finish` does its work
                        self._threads[-1].start()
            self._wake()

    def finish(self, is_cancelled: Callable[[], bool]) -> Digest | None:
        """The digest of all that is ready. More may be added afterwards."""
        self._is_complete = True
        self._wake()
        for thread in self._threads:
            while thread.is_alive() and not is_cancelled():
                thread.join(0.05)
        if is_cancelled():
            return None
        self._threads, self._is_complete = [], False
        for name in self._states:
            self._catch_up(name, bytearray(_STEP))  # raises any error that a thread met
        return Digest(self._ready, {name: s.hexdigest() for name, s in self._states.items()})

    def stop(self) -> None:
        self._is_stopped = True
        self._wake()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _follow(self, name: str) -> None:
        buffer = bytearray(_STEP)

        def has_news() -> bool:
            return self._done[name] < self._ready or self._is_complete or self._is_stopped

        with suppress(OSError):
            while not self._is_stopped:
                is_last_round = self._is_complete
                self._catch_up(name, buffer)
                if is_last_round:
                    return
                with self._changed:
                    self._changed.wait_for(has_news)

    def _catch_up(self, name: str, buffer: bytearray) -> None:
        view = memoryview(buffer)
        with open(self._path, "rb", buffering=0) as stream:
            stream.seek(self._done[name])
            while (left := self._ready - self._done[name]) > 0 and not self._is_stopped:
                if not (count := stream.readinto(view[:left])):
                    raise OSError(0, "it was cut short by another program", str(self._path))
                self._states[name].update(view[:count])
                self._done[name] += count
