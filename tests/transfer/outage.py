"""Outages in real time, with default settings.

In tests/: python -m transfer.outage [SECONDS...]

The suite has the same cases in the simulator, and with short times against real servers.
"""

import hashlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from support.files import noise
from support.mirror import Mirror

DATA = noise(6_000_000)
KINDS = ("down", "silent", "503")


def survives(kind, seconds):
    with (
        closing(Mirror({"f": DATA}, total_rate=2e6)) as server,
        tempfile.TemporaryDirectory() as cache,
    ):
        pin = hashlib.sha256(DATA).hexdigest()
        command = [sys.executable, "-m", "dsfetch", "get", server.url + "f", "--sha256", pin]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([*command, "--cache", cache], **pipes)
        server.wait_until_sent(len(DATA) // 3)
        server.go_out(kind, seconds)
        back_at = time.monotonic()
        out, err = process.communicate()
        is_right = process.returncode == 0 and Path(out.strip()).read_bytes() == DATA
    after = time.monotonic() - back_at
    print(f"{kind} for {seconds} s: exit {process.returncode} after {after:.0f} s more, ", end="")
    print(f"{len(server.requests)} requests, {err.count('Waiting for')} notices", flush=True)
    return is_right


if __name__ == "__main__":
    cases = [(kind, int(s)) for s in sys.argv[1:] or (20, 120, 600) for kind in KINDS]
    with ThreadPoolExecutor(len(cases)) as pool:
        sys.exit(not all(list(pool.map(lambda case: survives(*case), cases))))
