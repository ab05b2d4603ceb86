"""Folders on a web server. `far_folder` needs what link.py needs, and takes 12 minutes."""

import os

from harness import DSFETCH, TMPFS, clear, main, race, target, workspace
from link import FAR, enter_a_network_namespace, shaped_link
from support.files import noise, write
from support.programs import nginx

ROUNDS = int(os.environ.get("ROUNDS", 3))
LISTING = "autoindex on;"


def far_folder():
    """2,000 files of 2 kB in 50 subfolders, at 300 ms, beside `wget -r`; once each"""
    with workspace(TMPFS) as site, shaped_link("cubic", round_trip_ms=300) as link:
        for number in range(2000):
            write(site / f"data/{number % 50}/{number}.bin", noise(2000, number))
        with nginx(site, address=FAR, prefix=link.far_side, directives=LISTING) as (url, _):
            wget = ["wget", "-q", "-r", "--no-parent", "-P", "out", url + "data/"]
            [theirs] = race({"wget -r": wget}, 1).values()
            [ours] = race({"dsfetch": [*DSFETCH, "get", url + "data/"]}, 1).values()
    target("times faster", theirs.seconds / ours.seconds, at_least=6)


def listing():
    """`info` of 10,000 and of 100,000 files: in folders of 100, and all in one folder"""
    for shape, in_each in {"tree": 100, "flat": 100_000}.items():
        with workspace(TMPFS) as site, nginx(site, directives=LISTING) as (url, _):
            commands = {}
            for count in (10_000, 100_000):
                for number in range(count):
                    write(site / f"{count}/{number // in_each}/{number}.jpg", b"")
                commands[f"{shape}, {count:,} files"] = [*DSFETCH, "info", f"{url}{count}/"]
            small, large = race(commands, ROUNDS, lambda: clear("cache")).values()
        target("for ten times the files", large.seconds / small.seconds, at_most=12)
        target("peak MB", large.megabytes, at_most=300)


if __name__ == "__main__":
    enter_a_network_namespace()
    main(far_folder, listing)
