"""How the library speaks: messages go to the `dsfetch` logger, and bars to a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TextIO

from dsfetch import windows
from dsfetch.text import human_duration, human_size, printable

if TYPE_CHECKING:
    import logging

Advance = Callable[[int], object]
LINE_EVERY = 30.0  # seconds
_FEW = 20


# The command line replaces this, to ask before a large download. The library never prompts.
confirm_download: Callable[[str, int], None] = lambda label, size: None  # noqa: E731


def logger() -> logging.Logger:
    import logging  # a warm load says nothing, so it need not pay for this

    return logging.getLogger("dsfetch")


def detail(message: str) -> None:
    logger().debug("%s", printable(message))


def note(message: str) -> None:
    logger().info("%s", printable(message))


def warn(message: str) -> None:
    logger().warning("%s", printable(message))


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and not windows.is_null_device(stream.fileno())


class FirstFew:
    """Says a line for each of the first few files. With thousands, the rest need `-v`."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._count = 0

    def say(self, message: str) -> None:
        self._count += 1
        if self._count <= _FEW:
            self._say(message)
            return
        if self._count == _FEW + 1:
            self._say("More files follow. Use -v to list them all.")
        detail(message)


@contextmanager
def bar(label: str, total: int | None, *, unit: str = "B") -> Iterator[Advance]:
    """Yield a function that advances a progress bar. Any thread may call it.

    With no terminal, there is a line of progress now and then.
    """
    import logging
    import threading

    lock = threading.Lock()
    with ExitStack() as stack:
        update: Advance = _Lines(label, total, unit).update
        is_watched = "ipykernel" in sys.modules or is_terminal(sys.stderr)
        if is_watched and logger().isEnabledFor(logging.WARNING):
            from tqdm import tqdm

            shown = tqdm(
                desc=printable(label),
                total=total,
                unit=unit,
                unit_scale=True,
                leave=False,
                delay=0.3,
            )
            update = stack.enter_context(shown).update

        def advance(count: int) -> None:
            with lock:
                update(count)

        yield advance


class _Lines:
    def __init__(self, label: str, total: int | None, unit: str) -> None:
        self._label, self._total, self._unit = label, total, unit
        self._count = self._said_count = 0
        self._said_at = time.monotonic()

    def update(self, count: int) -> None:
        self._count += count
        if (elapsed := time.monotonic() - self._said_at) < LINE_EVERY:
            return
        speed = max(0, self._count - self._said_count) / elapsed
        line = f"{self._label}: {self._amount(self._count)}"
        if self._total:
            line += f" of {self._amount(self._total)} ({self._count * 100 // self._total}%)"
        line += f", {self._amount(speed)}/s"
        if self._total and speed and self._count < self._total:
            line += f", about {human_duration((self._total - self._count) / speed)} left"
        note(f"{line}.")
        self._said_at, self._said_count = self._said_at + elapsed, self._count

    def _amount(self, count: float) -> str:
        return human_size(count) if self._unit == "B" else f"{count:,.0f}{self._unit}"
