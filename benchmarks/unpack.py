"""Unpacking many small files to tmpfs, and searching a crowded folder."""

import io
import os
import random
import tarfile
import zipfile

import dsfetch
from harness import (
    DSFETCH,
    MIB,
    PYTHON,
    TMPFS,
    clear,
    main,
    race,
    run,
    target,
    warm_memory,
    workspace,
)
from support.files import MINI, MNIST_FILES, write

TARFILE = "import tarfile; tarfile.open('a.tar.gz').extractall('out', filter='data')"
ZIPFILE = "import zipfile; zipfile.ZipFile('a.zip').extractall('out')"
GET = [*DSFETCH, "get", "own", "--offline"]


def members(count):
    """Files of 9 kB that compress to about half."""
    rng, letters = random.Random(0), bytes(range(97, 113)) * 16
    return ((f"d{n % 200}/{n}.txt", rng.randbytes(9000).translate(letters)) for n in range(count))


def make_tar(count):
    with tarfile.open("a.tar.gz", "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as archive:
        for name, data in members(count):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    run(*DSFETCH, "add", "own", "a.tar.gz")


def fresh():
    clear("out", "cache/datasets", "cache/manifests")
    os.mkdir("out")


def tar():
    """20,000 files from a tar.gz"""
    with workspace(TMPFS):
        make_tar(20_000)
        gnu = ["tar", "xf", "a.tar.gz", "-C", "out"]
        costs = race({"dsfetch": GET, "tarfile": [PYTHON, "-c", TARFILE], "GNU tar": gnu}, 3, fresh)
    target("time over tarfile's", costs["dsfetch"].seconds / costs["tarfile"].seconds, at_most=0.7)


def zip():
    """20,000 files from a zip"""
    with workspace(TMPFS):
        with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in members(20_000):
                archive.writestr(name, data)
        run(*DSFETCH, "add", "own", "a.zip")
        costs = race({"dsfetch": GET, "zipfile": [PYTHON, "-c", ZIPFILE]}, 5, fresh)
    target("time over zipfile's", costs["dsfetch"].seconds / costs["zipfile"].seconds, at_most=1)


def seven_zip():
    """20,000 files from a 7z"""
    with workspace(TMPFS) as folder:
        for name, data in members(20_000):
            write(folder / "in" / name, data)
        run("7z", "a", "-mx1", "a.7z", "./in/*")
        run(*DSFETCH, "add", "own", "a.7z")
        race({"dsfetch": GET, "bsdtar": ["bsdtar", "xf", "a.7z", "-C", "out"]}, 3, fresh)


def scaling():
    """ten times the files, and one member of 2 GiB"""
    costs = []
    for count in (20_000, 200_000):
        with workspace(TMPFS):
            make_tar(count)
            costs += race({f"{count:,} files": GET}, 1, lambda: (fresh(), warm_memory(3))).values()
    target("time for ten times the files", costs[1].seconds / costs[0].seconds, at_most=12)
    with workspace(TMPFS):
        with (
            zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("zeros", "w", force_zip64=True) as member,
        ):
            for _ in range(2048):
                member.write(bytes(MIB))
        run(*DSFETCH, "add", "own", "a.zip")
        target("peak MB with a 2 GiB member", run(*GET).megabytes, at_most=100)


def crowded_import():
    """`import` of a folder with 100,000 unrelated files"""
    with workspace(TMPFS) as folder:
        rng = random.Random(0)
        for n in range(100_000):
            data = rng.randbytes(rng.randint(100, 9000))
            name, data = (f"{n}.jpg", data) if n % 4 else (f"{n}.txt", data.hex())
            write(folder / f"in/{n % 100}/{name}", data)
        write(folder / "in/50/wanted", (MINI / MNIST_FILES[0]).read_bytes())
        race({"dsfetch": [*DSFETCH, "import", "in"]}, 1)
        assert dsfetch.verify("fashion-mini").checked == 1


if __name__ == "__main__":
    main(tar, zip, seven_zip, scaling, crowded_import)
