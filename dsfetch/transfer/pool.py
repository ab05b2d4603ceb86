"""The scheduler's workers."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable

from dsfetch import progress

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
            except Exception:  # a dead worker would leave later tasks waiting for ever
                progress.logger().exception("A download worker failed.")
            finally:
                with self._lock:
                    self._unfinished -= 1
