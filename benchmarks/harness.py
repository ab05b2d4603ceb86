"""Timing whole processes side by side, and judging ratios against targets."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for its servers

PYTHON = sys.executable
DSFETCH = [PYTHON, "-m", "dsfetch"]
TMPFS = "/dev/shm" if os.path.isdir("/dev/shm") else None
MIB = 1 << 20
ROUNDS = int(os.environ.get("ROUNDS", 5))
ARIA2 = {f"aria2 -x{n}": ["aria2c", "-q", f"-x{n}", f"-s{n}", "-k1M", "-d", "out"] for n in (8, 16)}
_missed = []
# A child's peak memory starts at its parent's, so each is started by this small process.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@contextmanager
def workspace(parent=None):
    """A temporary folder to work in, with a cache and a registry folder of its own."""
    start = os.getcwd()
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        (folder / "registry").mkdir()
        os.environ.update(
            DSFETCH_HOME=str(folder / "cache"),
            DSFETCH_REGISTRY=str(folder / "registry"),
            XDG_CONFIG_HOME=str(folder / "config"),
        )
        os.chdir(folder)
        try:
            yield folder
        finally:
            os.chdir(start)


def mnist_folder():
    if "DSFETCH_TEST_DATA" not in os.environ:
        sys.exit("Set DSFETCH_TEST_DATA to a folder that has MNIST's four files in data/mnist/.")
    return Path(os.environ["DSFETCH_TEST_DATA"], "data/mnist").resolve()


def run(*command):
    launched = [PYTHON, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launched, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def race(commands, rounds, before=lambda: None):
    """Each command's median time and peak memory. They take turns, so all meet the same noise."""
    costs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before()
            costs[name].append(run(*command))
    results = {}
    for name, runs in costs.items():
        seconds, megabytes = zip(*runs, strict=True)
        results[name] = Cost(statistics.median(seconds), max(megabytes))
        spread = f"({min(seconds):.3f} to {max(seconds):.3f})"
        print(f"  {name:<34} {results[name].seconds:8.3f} s {spread} {max(megabytes):6.0f} MB")
    return results


def clear(*paths):
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)


def warm_memory(gibibytes):
    """Touch and free some memory.

    A virtual machine may hand idle memory back to its host, and the first contender to need it
    again would pay for that alone.
    """
    with tempfile.TemporaryFile(dir=TMPFS) as scratch:
        scratch.writelines([bytes(MIB)] * int(1024 * gibibytes))


def target(what, value, *, at_most=None, at_least=None):
    is_met = value <= at_most if at_least is None else value >= at_least
    bound = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"  {what}: {value:.2f} ({bound}: {'met' if is_met else 'MISSED'})", flush=True)
    if not is_met:
        _missed.append(what)


def named(benchmark, name, about):
    benchmark.__name__, benchmark.__doc__ = name, about
    return benchmark


def main(*benchmarks):
    """Run the benchmarks named on the command line, or all. Exit 1 if a target is missed."""
    compileall.compile_dir(Path(__file__).parents[1] / "dsfetch", quiet=1)  # as pip does
    for benchmark in benchmarks:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{benchmark.__name__}: {benchmark.__doc__}", flush=True)
            benchmark()
    sys.exit(bool(_missed))
