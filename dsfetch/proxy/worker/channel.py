"""What the worker and the process that started it say to each other."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

# In a program's variables: what the proxy that it is led to was started for.
TASK_VARIABLE = "DSFETCH_PROXY_TASK"


class Task(NamedTuple):
    options: dict[str, Any]
    record: str | None
    skips: list[str]
    any_url: bool
    command: str  # for messages
    is_run: bool  # and not `enable`


class Ready(NamedTuple):
    url: str
    folder: str
    variables: dict[str, str]
    users_proxies: dict[str, str]  # as `getproxies` gave them before those were set
    caches: dict[str, list[str]]  # by library: the real folder, and the empty one
    inputs: list[str]  # files and folders whose later changes the worker does not see


class Channel:
    """Lines of JSON over two pipes. It has no buffered file, whose lock a fork could inherit."""

    def __init__(self, inlet: int, outlet: int) -> None:
        self._inlet = inlet
        self._outlet: int | None = outlet
        self._lock = threading.Lock()
        self._unread = b""

    def send(self, kind: str, *values: object) -> None:
        """It does nothing if the other side has gone."""
        data = f"\n{json.dumps([kind, *values], default=os.fspath)}\n".encode()
        with self._lock, suppress(OSError):
            while data and self._outlet is not None:
                data = data[os.write(self._outlet, data) :]

    def messages(self) -> Iterator[list[Any]]:
        while True:
            line, is_whole, rest = self._unread.partition(b"\n")
            if is_whole:
                self._unread = rest
                if line.startswith(b'["'):  # a `sitecustomize` may have printed other lines
                    yield json.loads(line)
            elif data := os.read(self._inlet, 1 << 16):
                self._unread += data
            else:
                os.close(self._inlet)
                return

    def hang_up(self) -> None:
        outlet, self._outlet = self._outlet, None
        if outlet is not None:
            os.close(outlet)
