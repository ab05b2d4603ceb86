"""Asking hosts several questions at once. Unlike an executor, it lets Ctrl-C end the process."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

_AT_ONCE = 8
_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


def concurrently(ask: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[Future[_Answer]]:
    """The outcomes in the order of `items`, once all have come."""
    waiting = deque((item, Future[_Answer]()) for item in items)
    outcomes = [outcome for _, outcome in waiting]

    def work() -> None:
        with suppress(IndexError):  # none is left
            while True:
                item, outcome = waiting.popleft()
                try:
                    outcome.set_result(ask(item))
                except BaseException as error:
                    outcome.set_exception(error)

    try:
        for _ in outcomes[:_AT_ONCE]:
            threading.Thread(target=work, name="dsfetch question", daemon=True).start()
        wait(outcomes)
    finally:
        waiting.clear()
    return outcomes


def all_answers(ask: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[_Answer]:
    """For questions that must all be answered. After one has failed, no more are asked."""
    failures: list[Exception] = []

    def ask_unless_failed(item: _Item) -> _Answer:
        if failures:
            raise failures[0].with_traceback(None)
        try:
            return ask(item)
        except Exception as error:
            failures.append(error)
            raise

    return [outcome.result() for outcome in concurrently(ask_unless_failed, items)]
