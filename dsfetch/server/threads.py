"""Work off the event loop. Each kind has its own threads, so that none waits for another."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from dsfetch.transfer.scheduler import Pool

T = TypeVar("T")


class Threads:
    """They are daemons: hashing a large file must not keep the server from exiting."""

    def __init__(self, count: int) -> None:
        self._pool = Pool(count)

    async def run(self, work: Callable[..., T], *args: object) -> T:
        result: Future[T] = Future()

        def task() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work(*args))
                except Exception as exc:
                    result.set_exception(exc)

        self._pool.submit(task)
        return await asyncio.wrap_future(result)
