"""Finding the processes that have the proxy's password in their variables. Not on Windows."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_KERNEL_THREAD = 0x200000  # among a process's flags


class Job(NamedTuple):
    pid: int
    name: str
    session: int
    started: int = 0  # tells it from a later process with that id

    def __str__(self) -> str:
        return f"{self.name} (process {self.pid})"


class Jobs:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        # A process that sets its title, as for `ps`, writes over its variables.
        self._known: set[tuple[int, int]] = set()

    def running(self) -> list[Job]:
        if sys.platform == "linux":
            found = [
                job
                for job in _newer_processes()
                if (job.pid, job.started) in self._known or self._secret in _variables_of(job.pid)
            ]
            self._known = {(job.pid, job.started) for job in found}
        else:
            found = list(_listed_by_ps(self._secret))
        return found


def is_our_wget(client: socket.socket, secret: str) -> bool:
    """Whether the client is a wget that was given the password. wget2 never sends it."""
    with suppress(OSError):
        ends = [f"{port:04X}" for _, port in (client.getpeername(), client.getsockname())]
        for job in _newer_processes():
            if job.name in ("wget", "wget2") and secret.encode() in _variables_of(job.pid):
                rows = (line.split() for line in _read("/proc/net/tcp").decode().splitlines()[1:])
                inodes = (row[9] for row in rows if [row[1][-4:], row[2][-4:]] == ends)
                if {f"socket:[{inode}]" for inode in inodes} & set(_open_files_of(job.pid)):
                    return True
    return False


def _newer_processes() -> Iterator[Job]:
    """The live ones that started after this one."""
    own = _process(os.getpid())
    seen = {str(os.getpid())}
    for _ in range(3):  # one that is listed may start another and end, before it is looked at
        names = set(filter(str.isdigit, os.listdir("/proc"))) - seen if own else set()
        seen |= names
        for job in filter(None, map(_process, sorted(map(int, names)))):
            if own and job.started >= own.started:
                yield job


def _process(pid: int) -> Job | None:
    head, _, rest = _read(f"/proc/{pid}/stat").rpartition(b") ")
    fields = rest.split()
    if not fields or fields[0] == b"Z" or int(fields[6]) & _KERNEL_THREAD:
        return None
    return Job(pid, os.fsdecode(head.partition(b"(")[2]), int(fields[3]), int(fields[19]))


def _variables_of(pid: int) -> bytes:
    with suppress(OSError):  # it has ended, or is another user's
        for _ in range(5):
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as stream:
                if variables := stream.read():
                    return variables
            time.sleep(0.002)  # it has none for a moment, as it starts a program
    return b""


def _open_files_of(pid: int) -> Iterator[str]:
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{name}")


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as stream:
        return stream.read()
    return b""


def _listed_by_ps(secret: bytes) -> Iterator[Job]:
    if sys.platform == "darwin":
        command = ["/bin/ps", "-xEww", "-o", "pid=,command="]
        for line in subprocess.run(command, capture_output=True).stdout.splitlines():
            if secret in line:
                pid, program = line.split()[:2]
                with suppress(OSError, ValueError):
                    name = os.path.basename(os.fsdecode(program))
                    yield Job(int(pid), name, os.getsid(int(pid)))
    yield from ()
