"""Starting and stopping the worker."""

from __future__ import annotations

import _thread
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from dsfetch import progress
from dsfetch.errors import DataError, LocalError, UnavailableError, UsageError
from dsfetch.proxy.worker.channel import Channel, Ready, Task

_ERRORS = {kind.exit_code: kind for kind in (LocalError, UsageError, UnavailableError, DataError)}
_PROGRAM = """import sys
sys.path[:] = sys.argv[1:]
from dsfetch.proxy.worker.main import spawned
spawned()"""


class Worker:
    def __init__(self, channel: Channel, wait: Callable[[], object]) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._replies: SimpleQueue[list[Any]] = SimpleQueue()
        self.is_serving = False
        # A notebook would show all that a `threading.Thread` prints under the cell that began it.
        _thread.start_new_thread(self._listen, (wait,))

    @classmethod
    def forked(cls, task: Task) -> Worker:
        """Quicker, but only for a process that is dsfetch's own, and has one thread."""
        if sys.platform == "linux":
            (our_inlet, its_outlet), (its_inlet, our_outlet) = os.pipe(), os.pipe()
            if not (pid := os.fork()):
                try:
                    os.setsid()
                    os.close(our_inlet)
                    os.close(our_outlet)
                    from dsfetch.proxy.worker.main import forked

                    forked(Channel(its_inlet, its_outlet), task)
                finally:
                    os._exit(1)
            os.close(its_inlet)
            os.close(its_outlet)
            worker = cls(Channel(our_inlet, our_outlet), lambda: os.waitpid(pid, 0))
        else:  # macOS's own libraries fail after a fork
            worker = cls.spawned(task, os.environ)
        return worker

    @classmethod
    def spawned(cls, task: Task, environment: Mapping[str, str]) -> Worker:
        home = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
        path = [os.fspath(folder) for folder in sys.path if folder]
        command = [sys.executable, "-c", _PROGRAM, *([] if home in path else [home]), *path]
        (our_inlet, its_outlet), (its_inlet, our_outlet) = os.pipe(), os.pipe()
        try:
            # Ctrl-C, and a notebook's interrupt, are for the program.
            process = subprocess.Popen(
                command,
                stdin=its_inlet,
                stdout=its_outlet,
                env=environment,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        finally:
            os.close(its_inlet)
            os.close(its_outlet)
        channel = Channel(our_inlet, our_outlet)
        channel.send("start", task, _lowest_level_shown())
        return cls(channel, process.wait)

    def wait_until_ready(self) -> Ready:
        try:
            return Ready(*self._reply())
        except BaseException:
            self._channel.hang_up()
            raise

    def stop(self, *, succeeded: bool, goes_on: bool = False, has_forks: bool = False) -> None:
        """Have it say what happened, and save any recording. In a fork, this only lets go of it.

        If this process `goes_on`, the paths that it got during a recording stay valid.
        """
        if os.getpid() != self._pid or not self.is_serving:
            self._channel.hang_up()
            return
        self.is_serving = False
        self._channel.send("stop", succeeded, goes_on, has_forks)
        waits_for_our_end = False
        try:
            try:
                stays, waits_for_our_end = self._reply()
            except KeyboardInterrupt:
                self._channel.send("interrupt")
                self._reply()
                raise
        finally:
            if not waits_for_our_end:
                self._channel.hang_up()
        if not stays:
            self._next()

    def abandon(self) -> None:
        """The program could not be started, so there is nothing to say."""
        self.is_serving = False
        self._channel.hang_up()
        while self._next() != ["gone"]:
            pass

    def _reply(self) -> list[Any]:
        kind, *values = self._next()
        if kind == "error":
            code, message, hint = values
            raise _ERRORS[code](message, hint=hint)
        if kind == "gone":
            raise LocalError(
                "The process of dsfetch's proxy ended early.",
                hint=f"It may have been killed. If not, check that this works: {sys.executable} "
                "-m dsfetch run -- echo",
            )
        return values

    def _next(self) -> list[Any]:
        while True:
            with suppress(Empty):  # on Windows, Ctrl-C does not end a wait
                return self._replies.get(timeout=0.2)

    def _listen(self, wait: Callable[[], object]) -> None:
        try:
            for message in self._channel.messages():
                if message[0] == "log":
                    _show(*message[1:])
                else:
                    self.is_serving = message[0] == "ready"
                    self._replies.put(message)
            if self.is_serving:
                self.is_serving = False
                _show(logging.WARNING, "dsfetch's proxy was killed. Start it again to download.")
            with suppress(OSError):
                wait()
        finally:
            self._replies.put(["gone"])


def _lowest_level_shown() -> int:
    logger = progress.logger()
    return logger.level or min(logger.getEffectiveLevel(), logging.INFO)


def _show(level: int, message: str) -> None:
    """Notes are shown even where logging is not set up, unless the logger has a level."""
    logger = progress.logger()
    if logger.hasHandlers() and logger.isEnabledFor(level):
        logger.log(level, "%s", message)
    elif level >= _lowest_level_shown() and sys.stderr:
        with suppress(OSError, ValueError):
            sys.stderr.write(f"{message}\n")
            sys.stderr.flush()
