"""The scheduler's threads: a pool of workers, and one that commits small files in groups."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from dsfetch.transfer.policy.tuning import Tuning

T = TypeVar("T")
_JOIN_SECONDS = 1.0


class Pool:
    """Up to `size` threads, each started when it is first needed.

    They are daemons, unlike those of concurrent.futures: a name lookup cannot be interrupted,
    and must not keep the process from exiting.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        thread = None
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._size):
                thread = threading.Thread(target=self._work, name="dsfetch worker", daemon=True)
                self._threads.append(thread)
        self._tasks.put(task)
        if thread:
            thread.start()

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            finally:
                with self._lock:
                    self._unfinished -= 1


class Grouper(Generic[T]):
    """Collects items, and hands them on in groups from a thread of its own."""

    def __init__(self, handle: Callable[[list[T]], None], tuning: Tuning) -> None:
        self._handle = handle
        self._tuning = tuning
        self._items: list[T] = []
        self._size = 0
        self._is_urgent = self._is_closed = False
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, item: T, size: int) -> None:
        """Waits while a full group is pending, so that a slow disk cannot fill the memory."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_full())
            self._items.append(item)
            self._size += size
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, name="dsfetch commits", daemon=True
                )
                self._thread.start()
            if len(self._items) == 1 or self._is_full():
                self._changed.notify_all()

    def hurry(self) -> None:
        """No more is coming soon."""
        with self._changed:
            self._is_urgent = bool(self._items)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._thread:
            self._thread.join()

    def _is_full(self) -> bool:
        tuning = self._tuning
        return len(self._items) >= tuning.group_files or self._size >= tuning.group_bytes

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._is_closed)
                self._changed.wait_for(
                    lambda: self._is_urgent or self._is_closed or self._is_full(),
                    self._tuning.group_delay,
                )
                items, self._items, self._size, self._is_urgent = self._items, [], 0, False
                self._changed.notify_all()
            if not items:
                return
            self._handle(items)
