"""A user's own data: 10,000 and 100,000 files of 2 kB, on tmpfs. ROUNDS is 3 by default."""

import os
from pathlib import Path

from harness import DSFETCH, PYTHON, TMPFS, clear, main, race, run, target, workspace
from support.files import files_in, noise, write
from support.programs import nginx

COUNTS = (10_000, 100_000)
ROUNDS = int(os.environ.get("ROUNDS", 3))
COMMAND = " ".join(DSFETCH)
LOAD = "import os, sys, dsfetch; os.chdir(sys.argv[1]); dsfetch.load('fashion-mini')"


def make_photos(count):
    for number in range(count):
        write(Path(f"project/photos/{number % 100}/{number}.jpg"), noise(2000, number))
    write(Path("elsewhere/dsfetch.toml"), "")
    os.chdir("project")


def start_afresh():
    clear("../cache", "../copy", "dsfetch.lists", ".dsfetch-project")
    write(Path("dsfetch.toml"), "")


def disk_megabytes(folder):
    return sum(path.stat().st_blocks for path in files_in(folder)) * 512 / 1e6


def race_with_cp():
    copy_and_hash = "cp -r photos ../copy && find photos -type f -exec sha256sum {} +"
    commands = {
        "cp -r and sha256sum": ["sh", "-c", copy_and_hash],
        "add and get": ["sh", "-c", f"{COMMAND} add photos photos && {COMMAND} get"],
    }
    return race(commands, ROUNDS, start_afresh).values()


def on_disk():
    """`add` and the first `get` of 10,000 files, on disk"""
    with workspace():
        make_photos(COUNTS[0])
        theirs, ours = race_with_cp()
        print(f"  ratio: {ours.seconds / theirs.seconds:.1f}")


def add_and_get():
    """`add` and the first `get`; then a warm `get`, and a warm `load` of another dataset"""
    for count in COUNTS:
        print(f"  {count:,} files")
        with workspace(TMPFS):
            make_photos(count)
            theirs, ours = race_with_cp()
            target("ratio", ours.seconds / theirs.seconds, at_most=6.5)
            target("peak MB", ours.megabytes, at_most=300)
            cached, own = disk_megabytes("../cache"), disk_megabytes("photos")
            print(f"  cache: {cached:.0f} MB; photos: {own:.0f} MB")
            warm_runs()


def warm_runs():
    for place in (".", "../elsewhere"):
        run(PYTHON, "-c", LOAD, place)
    commands = {
        "warm get": [*DSFETCH, "get", "photos"],
        "start-up": [*DSFETCH, "get", "fashion-mini", "--split", "train"],
        "find": ["find", "photos", "-type", "f", "-printf", "%s %T@"],
        "load here": [PYTHON, "-c", LOAD, "."],
        "load in an empty project": [PYTHON, "-c", LOAD, "../elsewhere"],
    }
    get, start_up, find, here, elsewhere = (cost.seconds for cost in race(commands, 11).values())
    target("warm get, less start-up, over find", (get - start_up) / find, at_most=3)
    target("load here over load elsewhere", here / elsewhere, at_most=1.1)


def scaling():
    """each command, once, at both sizes"""
    small, large = map(time_each_command, COUNTS)
    for name in small:
        print(f"  {name:<8} {small[name]:6.2f} s {large[name]:6.2f} s")
        target(f"{name}, for ten times the files", large[name] / small[name], at_most=12)


def time_each_command(count):
    with workspace(TMPFS):
        make_photos(count)
        run(*DSFETCH, "add", "photos", "photos")
        run(*DSFETCH, "get")
        steps = {
            "sync": ["mirror", "sync", "../site", "photos"],
            "bundle": ["bundle", "photos", "--out", "../b.tar"],
            "import": ["import", "../b.tar", "--cache", "../far"],
            "verify": ["verify"],
            "restore": ["get"],
            "rm": ["rm", "photos", "--yes"],
        }
        times = {}
        for name, words in steps.items():
            for path in files_in("../cache/datasets")[::10] if name == "restore" else ():
                path.unlink()
                path.write_bytes(b"edited")
            times[name] = run(*DSFETCH, *words).seconds
        return times


def packs():
    """`get` of 10,000 files from a synced mirror behind nginx"""
    with workspace(TMPFS) as folder, nginx(folder) as (url, log):
        make_photos(COUNTS[0])
        run(*DSFETCH, "add", "photos", "photos")
        run(*DSFETCH, "mirror", "sync", "../site", "photos")
        run(*DSFETCH, "get", "--mirror", f"{url}site/", "--cache", "../far")
        target("requests", len(log.read_text().splitlines()), at_most=50)


if __name__ == "__main__":
    main(add_and_get, on_disk, scaling, packs)
