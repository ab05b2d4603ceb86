"""Bundles, on tmpfs: large files beside `tar` and `sha256sum`, many files, and deltas."""

import os
import tarfile
from pathlib import Path

from download import large_file

from harness import DSFETCH, TMPFS, clear, main, race, run, target, warm_memory, workspace
from support.files import noise, write

ROUNDS = int(os.environ.get("ROUNDS", 3))
COUNTS = (10_000, 100_000)
SIZE = 2000  # of each of the many files


def large():
    """one file of 2 GiB, whole and in volumes of 500 MiB"""
    with workspace(TMPFS) as site:
        large_file(site / "big", 2)
        run(*DSFETCH, "add", "own", "big")
        run(*DSFETCH, "bundle", "own", "--out", "whole/b.tar")
        run(*DSFETCH, "bundle", "own", "--out", "parts/b.tar", "--volume", "500M")
        bundle = [*DSFETCH, "bundle", "own", "--out", "out/b.tar"]
        unpack = "mkdir out && tar -xf whole/b.tar -C out && cd out && sha256sum -c SHA256SUMS"
        commands = {
            "tar -c, sha256sum": ["sh", "-c", "mkdir out && tar -cf out/b big && sha256sum big"],
            "bundle": bundle,
            "bundle in volumes": [*bundle, "--volume", "500M"],
            "tar -x, sha256sum": ["sh", "-c", unpack],
            "import": [*DSFETCH, "import", "whole/b.tar", "--cache", "out"],
            "import of volumes": [*DSFETCH, "import", "parts", "--cache", "out"],
        }
        costs = race(commands, ROUNDS, lambda: (clear("out"), warm_memory(2.2)))
    for name, cost in costs.items():
        if not name.startswith("tar"):
            peer = costs["tar -c, sha256sum" if name.startswith("bundle") else "tar -x, sha256sum"]
            target(f"{name}, ratio", cost.seconds / peer.seconds, at_most=1.5)
            target(f"{name}, peak MB", cost.megabytes, at_most=100)


def many():
    """10,000 and 100,000 files of 2 kB, of which 1% then change; each command once"""
    small, large = map(time_each_command, COUNTS)
    for name in small:
        print(f"  {name:<20} {small[name]:6.2f} s {large[name]:6.2f} s")
        target(f"{name}, for ten times the files", large[name] / small[name], at_most=12)
    target("a delta's time over a whole bundle's", large["delta"] / large["bundle"], at_most=0.3)


def time_each_command(count):
    with workspace(TMPFS):
        for number in range(count):
            write(Path(f"project/photos/{number % 100}/{number}.jpg"), noise(SIZE, number))
        write(Path("project/dsfetch.toml"), "")
        os.chdir("project")
        run(*DSFETCH, "add", "photos@w1", "photos")
        times = {
            "bundle": seconds("bundle photos --out ../1.tar"),
            "volumes": seconds("bundle photos --out ../parts/1.tar --volume 16M"),
        }
        for number in range(0, count, 100):
            write(Path(f"photos/0/{number}.jpg"), noise(SIZE, count + number))
        run(*DSFETCH, "add", "photos@w2", "photos")
        times["delta"] = seconds("bundle photos --since ../1.tar --out ../2.tar")
        os.chdir("..")
        times["import"] = seconds("import 1.tar --cache far")
        times["import of the delta"] = seconds("import 2.tar --cache far")
        times["import of volumes"] = seconds("import parts --cache farther")
        judge_size(count // 100 * SIZE)
        return times


def judge_size(new):
    size, whole_index, own_index = os.path.getsize("2.tar"), *map(index_size, ("1.tar", "2.tar"))
    print(f"  {new:,} new bytes; the delta has {size:,}, of which {own_index:,} are its index")
    print(f"  less its own index, over the new bytes: {(size - own_index) / new:.2f}")
    allowed = 1.2 * new + whole_index
    target("its size over 1.2x the new bytes and a whole bundle's index", size / allowed, at_most=1)


def index_size(bundle):
    with tarfile.open(bundle) as tar:
        return next(member.size for member in tar if member.name == "index.json.gz")


def seconds(line):
    return run(*DSFETCH, *line.split()).seconds


if __name__ == "__main__":
    main(large, many)
