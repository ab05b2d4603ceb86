"""Serving 1 GiB, on tmpfs. Needs nginx and wget."""

import re
import subprocess
from pathlib import Path

from download import large_file

from harness import DSFETCH, TMPFS, main, race, run, target, workspace
from support.files import noise, write
from support.mirror import unused_port
from support.programs import nginx, running

WGET = ["wget", "-q", "-O", "/dev/null"]


def serve():
    """one client of 1 GiB beside nginx, then 200 slow clients at once"""
    port = unused_port()
    with workspace(TMPFS) as site, nginx(site) as (url, _):
        large_file(site / "big", 1)
        run(*DSFETCH, "add", "own", "big", write(site / "small", noise(20_000_000)))
        ours = f"http://127.0.0.1:{port}/own/"
        with running([*DSFETCH, "serve", "-q", "--offline", "--port", port], port) as server:
            run(*WGET, ours + "big")  # the first time, it also hashes the file
            costs = race({"dsfetch": [*WGET, ours + "big"], "nginx": [*WGET, url + "big"]}, 7)
            slowly = [*WGET, "--limit-rate=4m", ours + "small"]
            clients = [subprocess.Popen(slowly) for _ in range(200)]
            assert not any(client.wait() for client in clients)
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    target("time over nginx's", costs["dsfetch"].seconds / costs["nginx"].seconds, at_most=1.1)
    target("peak MB", int(peak[1]) * 1024 / 1e6, at_most=200)


if __name__ == "__main__":
    main(serve)
