"""`add --in-place` beside hashing alone, and the space that versions take.

GIB sets the size of the large file. It is made in TMPDIR.
"""

import os
from pathlib import Path

from harness import DSFETCH, MIB, PYTHON, TMPFS, clear, main, race, run, target, workspace
from support.files import noise, write

GIB = float(os.environ.get("GIB", 10))
ROUNDS = int(os.environ.get("ROUNDS", 3))
COUNTS = (10_000, 100_000)
HASH = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"


def large():
    """one file of GIB gibibytes"""
    with workspace():
        block = noise(MIB)
        with open(write(Path("nas/big"), ""), "wb") as stream:
            stream.writelines([block] * int(1024 * GIB))
            os.fsync(stream.fileno())
        add = [*DSFETCH, "add", "own", "nas", "--in-place"]
        commands = {"hashlib": [PYTHON, "-c", HASH, "nas/big"], "add --in-place": add}
        costs = race(commands, ROUNDS, lambda: clear("cache"))
        costs |= race({"warm get": [*DSFETCH, "get", "own"], "add again": add}, ROUNDS)
    ratio = costs["add --in-place"].seconds / costs["hashlib"].seconds
    target(f"add --in-place of {GIB:g} GiB over hashing it", ratio, at_most=1.2)
    target("warm get, seconds", costs["warm get"].seconds, at_most=0.5)


def many():
    """10,000 and 100,000 files of 2 kB, on tmpfs; each command once"""
    few, more = map(time_each_command, COUNTS)
    for name in few:
        print(f"  {name:<20} {few[name]:6.2f} s {more[name]:6.2f} s")
        target(f"{name}, for ten times the files", more[name] / few[name], at_most=12)


def time_each_command(count):
    with workspace(TMPFS):
        for number in range(count):
            write(Path(f"nas/{number % 100}/{number}.jpg"), noise(2000, number))
        add = "add photos nas --in-place"
        lines = {"add --in-place": add, "warm get": "get photos", "add again": add}
        return {name: run(*DSFETCH, *line.split()).seconds for name, line in lines.items()}


def versions():
    """four versions of 2,000 files of 30 kB, of which 21 change each time"""
    with workspace():
        files = [write(Path(f"source/{n % 10}/{n}"), noise(30_000, n)) for n in range(2000)]
        distinct = space_of("source")
        for version in range(4):
            for number, path in enumerate(files[:21] if version else ()):
                write(path, noise(30_000, 10_000 * version + number))
                distinct += path.stat().st_blocks * 512
            run(*DSFETCH, "add", f"own@w{version}", "source")
            seconds = run(*DSFETCH, "get", f"own@w{version}").seconds
            data, whole = space_of("cache/blobs", "cache/datasets"), space_of("cache")
            sizes = f"{distinct / 1e6:.1f} MB distinct, {whole / 1e6:.1f} MB in the cache"
            print(f"  version {version + 1}: get {seconds:.2f} s, {sizes}")
    target("blobs and folders over the distinct files", data / distinct, at_most=2)


def space_of(*folders):
    found = (path.stat() for one in folders for path in Path(one).rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())


if __name__ == "__main__":
    main(large, many, versions)
