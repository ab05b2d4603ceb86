"""`add --from` with a list of URLs. See link.py for what it needs. ROUNDS is 1 by default."""

import os
from pathlib import Path

from harness import DSFETCH, TMPFS, clear, main, race, target, workspace
from link import FAR, enter_a_network_namespace, shaped_link
from support.files import noise, write
from support.programs import nginx

ROUNDS = int(os.environ.get("ROUNDS", 1))
ADD = [*DSFETCH, "add", "scans", "--from", "urls.txt"]


def publish(count, url):
    names = [f"site/sub-{number % 50}/{number}.bin" for number in range(count)]
    for number, name in enumerate(names):
        write(Path(name), noise(2000, number))
    write(Path("urls.txt"), "".join(f"{url}{name}\n" for name in names))


def start_afresh():
    clear("cache", "out", "dsfetch.lists", ".dsfetch-project")
    write(Path("dsfetch.toml"), "")


def distant():
    """2,000 URLs of 2 kB each, at 300 ms"""
    with (
        workspace(TMPFS) as folder,
        shaped_link("cubic", round_trip_ms=300) as link,
        nginx(folder, address=FAR, prefix=link.far_side) as (url, _),
    ):
        publish(2000, url)
        commands = {"dsfetch": ADD, "aria2c -j8 -i": ["aria2c", "-q", "-j8", "-iurls.txt", "-dout"]}
        ours, theirs = race(commands, ROUNDS, start_afresh).values()
        target("time over aria2's", ours.seconds / theirs.seconds, at_most=1)


def scaling():
    """2,000 and 20,000 URLs, on loopback"""
    seconds = []
    for count in (2000, 20_000):
        with workspace(TMPFS) as folder, nginx(folder) as (url, _):
            publish(count, url)
            [cost] = race({f"{count:,} URLs": ADD}, ROUNDS, start_afresh).values()
            seconds.append(cost.seconds)
    target("time for ten times the URLs", seconds[1] / seconds[0], at_most=12)


if __name__ == "__main__":
    enter_a_network_namespace()
    main(distant, scaling)
