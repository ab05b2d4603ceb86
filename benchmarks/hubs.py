"""A stand-in for the Hugging Face Hub, beside `hf download`. ROUNDS is 3 by default."""

import os
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from harness import DSFETCH, MIB, PYTHON, TMPFS, clear, main, race, run, target, workspace
from support.files import noise
from support.hubs import Hubs, Repo

ROUNDS = int(os.environ.get("ROUNDS", 3))
COMMANDS = {
    "dsfetch": [*DSFETCH, "get", "hf://datasets/lab/x", "--no-fallback"],
    "hf download": [Path(PYTHON).with_name("hf"), "download", "lab/x", "--repo-type", "dataset"],
}


@contextmanager
def hub(files, **faults):
    with workspace(TMPFS) as here, closing(Hubs(**faults)) as server:
        server.hf["datasets/lab/x"] = Repo(files)
        os.environ.update(HF_ENDPOINT=server.url[:-1], HF_HOME=str(here / "hf"))
        os.environ.update(HF_HUB_DISABLE_UPDATE_CHECK="1", HF_HUB_DISABLE_TELEMETRY="1")
        yield server


def speed_up(rounds):
    costs = race(COMMANDS, rounds, lambda: clear("cache", "hf"))
    return costs["hf download"].seconds / costs["dsfetch"].seconds


def large():
    """one file of 200 MiB, at 2 MiB/s a connection; one run"""
    with hub({"a.bin": noise(200 * MIB)}, rate=2 * MIB):
        target("speed-up", speed_up(1), at_least=3)


def small():
    """2,000 files of 2 kB"""
    with hub({f"{n % 20}/{n}.txt": noise(2000, n) for n in range(2000)}):
        target("speed-up", speed_up(ROUNDS), at_least=1)


def killed():
    """200 MiB, killed at 70%, and run again"""
    size, shares = 200 * MIB, {}
    with hub({"a.bin": noise(size)}, total_rate=16 * MIB) as server:
        for name, command in COMMANDS.items():
            server.sent = 0
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, **quiet) as process:
                server.wait_until_sent(0.7 * size)
                process.kill()
            before = server.sent
            run(*command)
            shares[name] = (server.sent - before) / size
            print(f"  {name}: the second run fetched {shares[name]:.0%}")
    target("share fetched", shares["dsfetch"], at_most=0.35)


if __name__ == "__main__":
    main(large, small, killed)
