"""Telling whether the process that owns a file still runs: by the file's name, or by its lock."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from dsfetch import windows
from dsfetch.digest import key_of


def new_token() -> str:
    return f"{_machine()}-{os.getpid()}-{os.urandom(4).hex()}"


def is_running(name: str) -> bool | None:
    """Whether the owner of the token in `name` runs; None if that cannot be told from here."""
    found = re.search(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{8}", name)
    if found is None:
        return False
    if found[1] != _machine():
        return None
    if sys.platform == "win32":
        return windows.process_runs(int(found[2]))
    try:
        os.kill(int(found[2]), 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    with suppress(OSError):  # a killed process lingers as a zombie until its parent looks
        return Path(f"/proc/{found[2]}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return True


def has_started_us(token: str) -> bool:
    """Whether its owner is this process's parent or, on Linux, an earlier ancestor."""
    pid = os.getppid()
    while pid and not token.startswith(f"{_machine()}-{pid}-"):
        fields = _text_of(f"/proc/{pid}/stat").rpartition(") ")[2].split()
        pid = int(fields[1]) if fields else 0
    return bool(pid)


def create_marked(path: Path) -> int:
    """Open a new file, and lock it until its descriptor is closed. Other machines can see that.

    Every `load` does this, and cannot afford to import filelock.
    """
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
    descriptor = os.open(windows.long_path(path), flags, 0o666)
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_marked(path: Path) -> bool | None:
    """Whether a process has the file locked; None if that cannot be told."""
    if sys.platform == "win32":
        return windows.is_in_use(path)
    import fcntl

    try:
        with open(path, "rb", buffering=0) as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)  # on NFS, this needs no write access
    except BlockingIOError:
        return True
    except OSError as exc:
        return False if isinstance(exc, FileNotFoundError | NotADirectoryError) else None
    return False


def this_process() -> str:
    user = os.environ.get("USER") or os.environ.get("USERNAME")
    return f"process {os.getpid()} on {_host()}" + (f" ({user})" if user else "")


def kernel() -> str:
    """The same in all containers of one machine, until it restarts. Empty if unknown."""
    return _text_of("/proc/sys/kernel/random/boot_id").strip()


def _host() -> str:
    if sys.platform != "win32":
        return os.uname().nodename
    import platform

    return platform.node()


def _text_of(path: str) -> str:
    with suppress(OSError), open(path, "rb", buffering=0) as stream:
        return stream.read().decode("latin-1")
    return ""


@cache
def _machine() -> str:
    """Equal only where process ids mean the same: one host, one container."""
    marks = [_host()]
    with suppress(OSError):
        marks.append(Path("/etc/machine-id").read_text())
    with suppress(OSError):
        marks.append(os.readlink("/proc/self/ns/pid"))
    return key_of(*marks)[:8]
