"""Programs that read a folder which `dsfetch get` printed. They have no lease."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dsfetch import fs

_TREE = re.compile(r"\bdatasets/[^/\0]+-[0-9a-f]{16}\b")


def of_folders() -> dict[str, str]:
    """A process for each tree that is in a command line, is a working folder, or has an open file.

    Only Linux shows these. A tree's name is enough, as a container mounts the cache elsewhere.
    """
    found = {}
    for process in fs.children(Path("/proc")):
        if process.name.isdigit() and int(process.name) != os.getpid():
            for name in _TREE.findall("\0".join(_paths_of(str(process)))):
                found[name] = f"process {process.name}"
    return found


def _paths_of(process: str) -> Iterator[str]:
    with suppress(OSError):
        with open(f"{process}/cmdline", "rb") as stream:
            yield os.fsdecode(stream.read())
        for link in ("cwd", *(f"fd/{number}" for number in os.listdir(f"{process}/fd"))):
            with suppress(OSError):
                yield os.readlink(f"{process}/{link}")
