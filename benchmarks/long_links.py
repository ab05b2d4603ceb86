"""Downloads over real TCP with delay: beside aria2, and `run` beside a program alone.

See link.py for what it needs. ROUNDS is 5 by default.
"""

import math
import os
import shutil
import statistics
from contextlib import contextmanager
from typing import NamedTuple

import trustme

from harness import (
    ARIA2,
    DSFETCH,
    MIB,
    PYTHON,
    ROUNDS,
    TMPFS,
    clear,
    main,
    mnist_folder,
    named,
    race,
    run,
    target,
    workspace,
)
from link import FAR, enter_a_network_namespace, shaped_link
from support.files import MNIST_FILES, noise, sha256, write
from support.programs import nginx

LOSSY = {"round_trip_ms": 300, "loss_percent": 2}


class Result(NamedTuple):
    seconds: float
    aria2_seconds: float  # of its better setting
    received: float  # over the size, in the worst run


@contextmanager
def distant_site(congestion_control, scheme="http", **shape):
    with workspace(TMPFS) as site, shaped_link(congestion_control, **shape) as link:
        authority = trustme.CA()
        authority.cert_pem.write_to_path("ca.pem")
        authority.issue_cert(FAR).private_key_and_cert_chain_pem.write_to_path(key := site / "key")
        os.environ["SSL_CERT_FILE"] = str(site / "ca.pem")
        tls = {"listen": "ssl", "directives": f"ssl_certificate {key}; ssl_certificate_key {key};"}
        with nginx(site, address=FAR, prefix=link.far_side, **tls if scheme == "https" else {}) as (
            url,
            _,
        ):
            yield site, url, link


def compare(link, size, ours, theirs):
    commands = {"dsfetch": [*DSFETCH, *ours]}
    commands |= {name: [*own, "--ca-certificate=ca.pem", *theirs] for name, own in ARIA2.items()}
    times, shares = {name: [] for name in commands}, {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            clear("cache", "out")
            before = link.received()
            times[name].append(run(*command).seconds)
            shares[name].append((link.received() - before) / size)
    medians = {name: statistics.median(values) for name, values in times.items()}
    for name, values in times.items():
        spread, most = f"{min(values):.1f} to {max(values):.1f}", max(shares[name])
        print(f"  {name:<10} {medians[name]:5.1f} s ({spread}), received at most {most:.3f}x")
    return Result(medians.pop("dsfetch"), min(medians.values()), max(shares["dsfetch"]))


def one_file(site, url, link, size):
    pin = sha256(write(site / "f", b"".join(noise(MIB, n) for n in range(size // MIB))))
    ours = ["get", url + "f", "--sha256", pin, "--size", size]
    return compare(link, size, ours, [f"--checksum=sha-256={pin}", url + "f"])


def lossy(congestion_control, scheme, at_most):
    def benchmark():
        with distant_site(congestion_control, scheme, **LOSSY) as (site, url, link):
            result = one_file(site, url, link, 20 * MIB)
        target("time over aria2's", result.seconds / result.aria2_seconds, at_most=at_most)

    about = f"20 MiB by {scheme}, with 300 ms and 2% loss"
    return named(benchmark, f"{congestion_control}_{scheme}", about)


def bottleneck(mebibytes, round_trip_ms, seconds=16):
    round_trip = round_trip_ms / 1000

    def benchmark():
        shape = {"round_trip_ms": round_trip_ms, "rate": mebibytes * MIB}
        with distant_site("cubic", **shape) as (site, url, link):
            result = one_file(site, url, link, seconds * mebibytes * MIB)
            one_byte = [*DSFETCH, "get", url + "b", "--sha256", sha256(write(site / "b", b"b"))]
            [(start_up, _)] = race({"start-up": one_byte}, ROUNDS, lambda: clear("cache")).values()
        # In slow start, eight connections double their ten packets once in each round trip.
        start_up += round_trip * max(0, math.log2(mebibytes * MIB * round_trip / (80 * 1448)))
        target("time over the link's", (result.seconds - start_up) / seconds, at_most=1.05)
        target("bytes over the size", result.received, at_most=1.03)

    about = f"{seconds} s at {mebibytes} MiB/s for all connections, with {round_trip_ms} ms"
    return named(benchmark, f"shared_{mebibytes}_{round_trip_ms}", about)


def mnist():
    """MNIST's four files by http, with 300 ms, 2% loss and BBR; dsfetch also unpacks them"""
    source = mnist_folder()
    with distant_site("bbr", **LOSSY) as (site, url, link):
        shutil.copytree(source, site / "mnist")
        lines = [f"{url}mnist/{n}\n checksum=sha-256={sha256(source / n)}\n" for n in MNIST_FILES]
        write(site / "list", "".join(lines))
        size = sum((source / name).stat().st_size for name in MNIST_FILES)
        ours = ["get", "mnist", "--mirror", url, "--no-fallback"]
        result = compare(link, size, ours, ["-j8", "-i", "list"])
    target("time over aria2's", result.seconds / result.aria2_seconds, at_most=1)


def packs():
    """2,000 files of 2 kB from a synced mirror, on that link"""
    with distant_site("bbr", **LOSSY) as (site, url, link):
        names = [f"{number % 100}/{number}.jpg" for number in range(2000)]
        pins = [sha256(write(site / "mine" / name, noise(2000, n))) for n, name in enumerate(names)]
        run(*DSFETCH, "add", "photos", "mine")
        run(*DSFETCH, "mirror", "sync", site / "mirror", "photos")
        lines = (
            f"{url}mirror/photos/{n}\n checksum=sha-256={p}\n"
            for n, p in zip(names, pins, strict=True)
        )
        write(site / "list", "".join(lines))
        ours = ["get", "photos", "--mirror", f"{url}mirror/"]
        result = compare(link, 2000 * 2000, ours, ["-j8", "-i", "list"])
    target("time over aria2's", result.seconds / result.aria2_seconds, at_most=1 / 20)


def unlisted():
    """urlretrieve of 10 MiB that no entry lists, with 300 ms, 2% loss and CUBIC; and again"""
    with distant_site("cubic", **LOSSY) as (site, url, link):
        write(site / "f.pth", noise(10 * MIB))
        script = [PYTHON, "-c", f"import urllib.request as u; u.urlretrieve('{url}f.pth', 'got')"]
        under_run = [*DSFETCH, "run", "--", *script]
        costs = race({"alone": script, "under run": under_run}, ROUNDS, lambda: clear("cache"))
        before = link.received()
        race({"again": under_run}, 1)
        again = link.received() - before
    target("speed-up", costs["alone"].seconds / costs["under run"].seconds, at_least=5)
    target("bytes received the second time", again, at_most=1000)


def api_calls():
    """500 small replies on one connection, by requests, with 50 ms"""
    with distant_site("cubic", round_trip_ms=50) as (site, url, _):
        for number in range(500):
            write(site / f"api/{number}.json", f'{{"number": {number}}}')
        calls = f"[session.get(f'{url}api/{{n}}.json').json() for n in range(500)]"
        script = [PYTHON, "-c", f"import requests; session = requests.Session(); {calls}"]
        commands = {"alone": script, "under run": [*DSFETCH, "run", "--", *script]}
        costs = race(commands, ROUNDS, lambda: clear("cache"))
    target("time over its own", costs["under run"].seconds / costs["alone"].seconds, at_most=1.3)


if __name__ == "__main__":
    enter_a_network_namespace()
    main(
        *(lossy("cubic", scheme, 1) for scheme in ("http", "https")),
        *(lossy("bbr", scheme, 0.8) for scheme in ("http", "https")),
        mnist,
        packs,
        unlisted,
        api_calls,
        *(bottleneck(rate, round_trip) for round_trip in (50, 300) for rate in (1, 8, 20)),
    )
