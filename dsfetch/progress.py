"""How the library speaks: messages go to the `dsfetch` logger, and bars to a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from dsfetch import windows
from dsfetch.text import printable

if TYPE_CHECKING:
    import logging

Advance = Callable[[int], object]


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


@contextmanager
def bar(label: str, total: int | None, *, unit: str = "B") -> Iterator[Advance]:
    """Yield a function that advances a progress bar. Any thread may call it."""
    import logging
    import threading

    watched = "ipykernel" in sys.modules or is_terminal(sys.stderr)
    if not watched or not logger().isEnabledFor(logging.WARNING):
        yield lambda count: None
        return

    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(
        desc=printable(label), total=total, unit=unit, unit_scale=True, leave=False, delay=0.3
    ) as shown:

        def advance(count: int) -> None:
            with lock:
                shown.update(count)

        yield advance
