"""Promise 2, for what the first release could not store: versions, recordings and packs."""

import contextlib
import shutil
import sys
from pathlib import Path

from promises.stored import ONLY_STORED
from support.files import contents, noise, snapshot, write_all

DATASETS = {
    "photos@v1": {"cat/1.png": b"one", "dog/2.png": b"two"},
    "photos@v2": {"cat/1.png": b"one", "dog/3.png": b"three"},
    "many": {f"d/{n}.bin": noise(30, n) for n in range(1200)},  # with a pack, and a list of files
}
RECORDED = {"plain.txt": b"plain", "query.txt?page=2&q=cats": b"page two"}
SCRIPT = """
import sys, urllib.request
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode())
"""


def check(release, today, origin, cache):
    """`origin` plays lab.example, behind a proxy."""
    script = ("--", sys.executable, "-c", SCRIPT, *(f"http://lab.example/{p}" for p in RECORDED))
    names = [*DATASETS, "paper"]
    for name, files in DATASETS.items():
        release("add", name, write_all(Path("source"), files))
        shutil.rmtree("source")  # so the cache has the only copy
    printed = release("run", "--record", "paper", *script).out
    assert printed.splitlines() == [body.decode() for body in RECORDED.values()]
    folders = [release.path("get", name) for name in names]
    release("bundle", *names, "--out", "all.tar")
    release("mirror", "sync", "site", *names)
    assert list(Path("site").rglob("*pack*")) and list(Path().glob("dsfetch*/*"))
    before = (
        snapshot(cache / "blobs"),
        snapshot(cache / "datasets"),
        Path("dsfetch.toml").read_text(),
    )
    origin.requests.clear()

    def check_all(*flags):
        for name, files in DATASETS.items():
            assert contents(today.path("get", name, *flags)) == files
        assert contents(today.path("get", "photos", *flags)) == DATASETS["photos@v2"]
        assert today("run", *flags, *script).out == printed

    today("gc", "--archives", "--arrays")
    assert [today.path("get", name, *ONLY_STORED) for name in names] == folders
    check_all(*ONLY_STORED)
    today("verify")
    assert before == (
        snapshot(cache / "blobs"),
        snapshot(cache / "datasets"),
        Path("dsfetch.toml").read_text(),
    )
    today("mirror", "sync", "site", "--check")
    check_all("--cache", "from-mirror", "--offline", "--no-fallback", "--mirror", "./site")
    with contextlib.chdir(write_all(Path("elsewhere"), {"dsfetch.toml": ""})):
        today("import", "../all.tar", "--cache", "from-bundle")
        check_all("--cache", "from-bundle", *ONLY_STORED)
    assert not origin.requests

    assert "photos@v1: " in today("rm", "photos", exit=2).err
    today("rm", *names, "--yes")
    assert not contents(cache / "blobs")
