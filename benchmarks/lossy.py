"""Downloads over 300 ms and 2% loss, beside aria2. See link.py for what it needs.

CONGESTION=cubic changes the server's congestion control from bbr. ROUNDS is 5 by default.
"""

import os
import shutil
import statistics
from contextlib import contextmanager

import trustme

from harness import DSFETCH, MIB, TMPFS, clear, main, mnist_folder, run, target, workspace
from link import FAR, enter_a_network_namespace, lossy_link
from support.files import MNIST_FILES, noise, sha256, write
from support.programs import nginx

ARIA2 = ["aria2c", "-q", "-x8", "-s8", "-k1M", "-d", "out"]


@contextmanager
def distant_site(scheme):
    with workspace(TMPFS) as site, lossy_link(os.environ.get("CONGESTION", "bbr")) as link:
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


def compare(link, size, ours, theirs, at_most=1):
    commands = {"dsfetch": [*DSFETCH, *ours], "aria2": [*ARIA2, "--ca-certificate=ca.pem", *theirs]}
    times, shares = {name: [] for name in commands}, {name: [] for name in commands}
    for _ in range(int(os.environ.get("ROUNDS", 5))):
        for name, command in commands.items():
            clear("cache", "out")
            before = link.received()
            times[name].append(run(*command).seconds)
            shares[name].append((link.received() - before) / size)
    medians = {name: statistics.median(values) for name, values in times.items()}
    for name, values in times.items():
        spread, most = f"{min(values):.1f} to {max(values):.1f}", max(shares[name])
        print(f"  {name:<8} {medians[name]:5.1f} s ({spread}), received at most {most:.2f}x")
    target("time over aria2's", medians["dsfetch"] / medians["aria2"], at_most=at_most)
    target("bytes received over the size", max(shares["dsfetch"]), at_most=1.1)


def one_file(scheme, mebibytes):
    def benchmark():
        with distant_site(scheme) as (site, url, link):
            pin, size = sha256(write(site / "f", noise(mebibytes * MIB))), mebibytes * MIB
            ours = ["get", url + "f", "--sha256", pin, "--size", size]
            compare(link, size, ours, [f"--checksum=sha-256={pin}", url + "f"])

    benchmark.__name__, benchmark.__doc__ = f"{scheme}_{mebibytes}", f"{mebibytes} MiB by {scheme}"
    return benchmark


def mnist():
    """MNIST's four files by http; dsfetch also unpacks them"""
    source = mnist_folder()
    with distant_site("http") as (site, url, link):
        shutil.copytree(source, site / "mnist")
        lines = [f"{url}mnist/{n}\n checksum=sha-256={sha256(source / n)}\n" for n in MNIST_FILES]
        write(site / "list", "".join(lines))
        size = sum((source / name).stat().st_size for name in MNIST_FILES)
        compare(
            link, size, ["get", "mnist", "--mirror", url, "--no-fallback"], ["-j8", "-i", "list"]
        )


def packs():
    """2,000 files of 2 kB from a synced mirror, by http"""
    with distant_site("http") as (site, url, link):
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
        compare(link, 2000 * 2000, ours, ["-j8", "-i", "list"], at_most=1 / 20)


if __name__ == "__main__":
    enter_a_network_namespace()
    main(
        *(one_file(scheme, size) for size in (10, 40) for scheme in ("http", "https")), mnist, packs
    )
