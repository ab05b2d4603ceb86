"""Downloads from loopback, beside aria2. Needs nginx and aria2c."""

import hashlib
import os
from contextlib import ExitStack, closing, suppress

from harness import DSFETCH, MIB, PYTHON, TMPFS, clear, main, race, run, target, workspace
from support.files import noise, sha256, write
from support.mirror import Mirror
from support.programs import nginx

SHA256 = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"
ROUNDS = int(os.environ.get("ROUNDS", 5))


def contenders(urls, pin, size):
    aria2 = ["aria2c", "-q", "-x8", "-s8", "-k1M", "-d", "out"]
    return {
        "dsfetch": [*DSFETCH, "get", *urls, "--sha256", pin, "--size", size],
        "aria2": [*aria2, f"--checksum=sha-256={pin}", *urls],
    }


def fresh():
    clear("cache", "out")
    with suppress(FileNotFoundError):
        os.remove("out")
    os.sync()  # so that nobody pays for flushing what another has written


def throttled(faults, limit):
    data = noise(48 * MIB)
    with workspace(TMPFS), ExitStack() as stack:
        servers = [stack.enter_context(closing(Mirror({"f": data}, **f))) for f in faults]
        commands = contenders([server.url + "f" for server in servers], sha256(data), len(data))
        costs = race(commands, ROUNDS, fresh)
    print("  " + ", ".join(f"{name} {cost.seconds / limit:.2f}x" for name, cost in costs.items()))
    target(f"time over the limit of {limit:.1f} s", costs["dsfetch"].seconds / limit, at_most=1.1)


def per_connection():
    """48 MiB at 1 MiB/s a connection"""
    throttled([{"rate": MIB}], 48 / 8)


def three_mirrors():
    """48 MiB from mirrors at 0.25, 2 and 6 MiB/s"""
    throttled([{"total_rate": rate * MIB} for rate in (0.25, 2, 6)], 48 / 8.25)


def large_file(path, gibibytes):
    block, state = noise(64 * MIB), hashlib.sha256()
    with open(path, "wb") as out:
        for _ in range(16 * gibibytes):
            out.write(block)
            state.update(block)
    return state.hexdigest()


def gibibyte(parent):
    with workspace(TMPFS) as site, nginx(site) as (url, _), workspace(parent):
        commands = contenders([url + "f"], large_file(site / "f", 1), 1 << 30)
        costs = race(
            commands
            | {
                "cp alone": ["cp", site / "f", "out"],
                "sha256 alone": [PYTHON, "-c", SHA256, site / "f"],
            },
            ROUNDS,
            fresh,
        )
    target("peak MB", costs["dsfetch"].megabytes, at_most=150)
    return costs["dsfetch"].seconds / costs["sha256 alone"].seconds


def to_tmpfs():
    """1 GiB from nginx to tmpfs"""
    target("time over sha256 alone", gibibyte(TMPFS), at_most=1.7)


def to_disk():
    """1 GiB from nginx to disk; only dsfetch syncs it"""
    print(f"  time over sha256 alone: {gibibyte(None):.2f}")


def scaling():
    """1 GiB and 10 GiB of zeros from nginx to tmpfs"""
    costs = []
    with workspace() as site, nginx(site) as (url, _), workspace(TMPFS):
        for size in (1 << 30, 10 << 30):
            os.truncate(write(site / "f", b""), size)
            with open(site / "f", "rb") as stream:
                pin = hashlib.file_digest(stream, "sha256").hexdigest()
            fresh()
            costs.append(run(*DSFETCH, "get", url + "f", "--sha256", pin))
            print(f"  {size >> 30} GiB: {costs[-1].seconds:.2f} s, {costs[-1].megabytes:.0f} MB")
    target("peak MB", costs[1].megabytes, at_most=150)
    target("time for ten times the size", costs[1].seconds / costs[0].seconds, at_most=12)


def small_files(parent, count):
    with workspace(TMPFS) as site, nginx(site) as (url, _), workspace(parent) as here:
        pins = {
            f"{n}.bin": sha256(write(site / f"{n}.bin", noise(10_000, n))) for n in range(count)
        }

        def listing(template):
            return "".join(template.format(name=n, pin=pin, url=url) for n, pin in pins.items())

        entry = '[[files]]\nname = "{name}"\nsha256 = "{pin}"\nsize = 10000\nurls = "{url}{name}"\n'
        write(here / "registry/small.toml", listing(entry))
        write(here / "aria2.txt", listing("{url}{name}\n checksum=sha-256={pin}\n"))
        commands = {
            "dsfetch": [*DSFETCH, "get", "small"],
            "aria2": ["aria2c", "-q", "-j8", "-d", "out", "-i", "aria2.txt"],
        }
        costs = race(commands, ROUNDS, fresh)
    target("time over aria2's", costs["dsfetch"].seconds / costs["aria2"].seconds, at_most=2)
    target("peak MB", costs["dsfetch"].megabytes, at_most=200)
    return costs["dsfetch"].seconds


def few_and_many(parent):
    few, many = (small_files(parent, count) for count in (3000, 30_000))
    target("time for ten times the files", many / few, at_most=12)


def small_to_tmpfs():
    """3,000 and 30,000 files of 10 kB from nginx to tmpfs"""
    few_and_many(TMPFS)


def small_to_disk():
    """the same to disk; only dsfetch syncs them"""
    few_and_many(None)


if __name__ == "__main__":
    main(per_connection, three_mirrors, to_tmpfs, to_disk, scaling, small_to_tmpfs, small_to_disk)
