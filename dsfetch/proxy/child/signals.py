"""Passing signals on to the child, unless it has had them already. Not for Windows."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

assert sys.platform != "win32"

_ONE_BY_ONE = 0.05  # seconds; a job scheduler signals a job's processes in turn


def supervise(
    start: Callable[[], subprocess.Popen[bytes]],
    numbers: list[int],
    received: SimpleQueue[int],
    folder: Path,
) -> int:
    """Start the child, and wait for it. Our handlers put each of `numbers` in `received`."""
    with _monitor(numbers, folder) as ask:
        child = start()
        ask(f"child {child.pid}")

        def pass_on() -> None:
            while number := received.get():
                time.sleep(_ONE_BY_ONE)
                with suppress(OSError):
                    has_it = ask(f"signal {number}") and os.getpgid(child.pid) == os.getpgrp()
                    if not has_it:
                        child.send_signal(number)

        passer = threading.Thread(target=pass_on, daemon=True)
        passer.start()
        code = child.wait()
        received.put(0)
        passer.join()
    return code


@contextmanager
def _monitor(numbers: list[int], folder: Path) -> Iterator[Callable[[str], bool]]:
    """Yield a function that sends a line to the monitor, and gives its answer to a question."""
    # Its command line must not name dsfetch, or `pkill -f dsfetch` would seem to reach the group.
    source = Path(__file__).with_name("signal_monitor.py").read_text("utf-8")
    command = [os.path.realpath(sys.executable), "-I", "-S", "-c", source]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def ask(line: str) -> bool:
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.write(f"{line}\n".encode())
            return line.startswith("signal") and process.stdout.readline() == b"1\n"
        return False

    with process:
        try:
            ask(os.fsencode(folder).hex())
            yield ask
        finally:
            process.kill()
