"""Names for private files that tell whether their process still runs, with no lock."""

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


def this_process() -> str:
    import platform

    user = os.environ.get("USER") or os.environ.get("USERNAME")
    return f"process {os.getpid()} on {platform.node()}" + (f" ({user})" if user else "")


@cache
def _machine() -> str:
    """Equal only where process ids mean the same: one host, one container."""
    import platform

    marks = [platform.node()]
    with suppress(OSError):
        marks.append(Path("/etc/machine-id").read_text())
    with suppress(OSError):
        marks.append(os.readlink("/proc/self/ns/pid"))
    return key_of(*marks)[:8]
