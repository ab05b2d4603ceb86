"""Downloads from loopback, beside aria2. Needs nginx and aria2c."""

import hashlib
import os
from contextlib import ExitStack, closing, suppress

from harness import (
    ARIA2,
    DSFETCH,
    MIB,
    PYTHON,
    ROUNDS,
    TMPFS,
    clear,
    main,
    named,
    race,
    run,
    target,
    warm_memory,
    workspace,
)
from support.files import noise, sha256, write
from support.mirror import Mirror
from support.programs import nginx

SHA256 = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"


def contenders(urls, pin, size):
    theirs = {name: [*own, f"--checksum=sha-256={pin}", *urls] for name, own in ARIA2.items()}
    return {"dsfetch": [*DSFETCH, "get", *urls, "--sha256", pin, "--size", size], **theirs}


def over_aria2(costs):
    """Over the time of its better setting."""
    return costs["dsfetch"].seconds / min(costs[name].seconds for name in ARIA2)


def fresh():
    clear("cache", "out")
    with suppress(FileNotFoundError):
        os.remove("out")
    os.sync()  # so that nobody pays for flushing what another has written


def throttled(faults, mebibytes, limit, at_most, *flags):
    """`limit` is the least time that the servers allow."""
    data = noise(mebibytes * MIB)
    with workspace(TMPFS), ExitStack() as stack:
        servers = [
            stack.enter_context(closing(Mirror({"f": data, "b": b"b"}, **f))) for f in faults
        ]
        commands = contenders([server.url + "f" for server in servers], sha256(data), len(data))
        commands["dsfetch"] += flags
        commands["start-up"] = contenders([servers[0].url + "b"], sha256(b"b"), 1)["dsfetch"]
        costs = race(commands, ROUNDS, fresh)
        before = sum(server.sent for server in servers)
        fresh()
        run(*commands["dsfetch"])
        sent = sum(server.sent for server in servers) - before
    print(f"  time over aria2's: {over_aria2(costs):.2f}")
    print(f"  time over the limit of {limit:.1f} s: {costs['dsfetch'].seconds / limit:.2f}")
    own = costs["dsfetch"].seconds - costs["start-up"].seconds
    target("the same after start-up", own / limit, at_most=at_most)
    target("bytes over the size", sent / len(data), at_most=1.03)


def per_connection():
    """48 MiB at 1 MiB/s a connection, with --connections 8; then 96 MiB with the default"""
    throttled([{"rate": MIB}], 48, 48 / 8, 1.09, "--connections", 8)
    throttled([{"rate": MIB}], 96, 96 / 16, 1.09)


def three_mirrors():
    """48 MiB from mirrors at 0.25, 2 and 6 MiB/s"""
    throttled([{"total_rate": rate * MIB} for rate in (0.25, 2, 6)], 48, 48 / 8.25, 1.08)


def shared(rate):
    def benchmark():
        throttled([{"total_rate": rate * MIB}], 10 * rate, 10, 1.05)

    return named(benchmark, f"shared_{rate}", f"10 s at {rate} MiB/s for all connections")


def large_file(path, gibibytes):
    block, state = noise(64 * MIB), hashlib.sha256()
    with open(path, "wb") as out:
        for _ in range(16 * gibibytes):
            out.write(block)
            state.update(block)
    return state.hexdigest()


def gibibyte(parent):
    with workspace(TMPFS) as site, nginx(site) as (url, _), workspace(parent):
        urls, pin = [url + "f"], large_file(site / "f", 1)
        costs = race(
            contenders(urls, pin, 1 << 30)
            | {
                "cp alone": ["cp", site / "f", "out"],
                "sha256 alone": [PYTHON, "-c", SHA256, site / "f"],
            },
            ROUNDS,
            lambda: (fresh(), warm_memory(1.5)),
        )
    target("peak MB", costs["dsfetch"].megabytes, at_most=60)
    return over_aria2(costs)


def to_tmpfs():
    """1 GiB from nginx to tmpfs"""
    target("time over aria2's better one", gibibyte(TMPFS), at_most=0.7)


def to_disk():
    """1 GiB from nginx to disk; only dsfetch syncs it"""
    print(f"  time over aria2's better one: {gibibyte(None):.2f}")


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
    main(
        per_connection,
        three_mirrors,
        *map(shared, (1, 8, 20)),
        to_tmpfs,
        to_disk,
        scaling,
        small_to_tmpfs,
        small_to_disk,
    )
