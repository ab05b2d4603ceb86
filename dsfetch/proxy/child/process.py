"""Running the child so that its terminal, signals and exit code are its own."""

from __future__ import annotations

import errno
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn

from dsfetch.errors import DsfetchError

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK")


class CommandError(DsfetchError):
    """The child cannot be started. The exit codes are those of a shell."""

    def __init__(self, name: str, cause: OSError) -> None:
        is_missing = isinstance(cause, FileNotFoundError)
        reason = "no such command" if is_missing else cause.strerror
        hint = "Give a program and its arguments, as in: dsfetch run -- python train.py"
        super().__init__(f"Cannot run {name}: {reason}.", hint=hint)
        self.exit_code = 127 if is_missing else 126


def run_child(command: Sequence[str], environment: dict[str, str], folder: Path) -> int:
    """Its exit code, or minus the signal that ended it."""
    received: SimpleQueue[int] = SimpleQueue()
    with _handling(received.put) as numbers:
        if sys.platform == "win32":  # where Ctrl-C reaches every program on a console
            # Windows would look beside this Python first, and would not find a .bat or .cmd file.
            program = shutil.which(command[0]) or command[0]
            code = _start([program, *command[1:]], environment).wait()
        else:
            from dsfetch.proxy.child.signals import supervise

            code = supervise(lambda: _start(command, environment), numbers, received, folder)
    return code


def exit_as(code: int) -> NoReturn:
    """End this process as the child ended. A shell stops a loop only for a real SIGINT."""
    if code < 0 and sys.platform != "win32":
        import resource

        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the child's core file
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
        code = 128 - code
    # Windows has unsigned codes, such as 0xC000013A for Ctrl-C, but Python takes a signed one.
    raise SystemExit(code - (1 << 32) if code >= 1 << 31 else code)


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        # Ours are not inheritable. Those that we were given, as by `<(...)`, are the child's.
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as exc:
        if exc.errno == errno.ENOEXEC and sys.platform != "win32":  # a script with no #! line
            return _start(["sh", shutil.which(command[0]) or command[0], *command[1:]], environment)
        raise CommandError(command[0], exc) from exc


@contextmanager
def _handling(handle: Callable[[int], object]) -> Iterator[list[int]]:
    """A signal that is ignored, as under nohup, stays so for the child."""
    known = (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name))
    numbers = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]
    before = [signal.signal(number, lambda n, frame: handle(n)) for number in numbers]
    try:
        yield numbers
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
