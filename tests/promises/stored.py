"""Promise 2: a release stores one of everything, and a later version opens it."""

import contextlib
import json
import shutil
from pathlib import Path

from promises import inputs
from support.files import contents, sha256, snapshot

# With no mirror and no network, these can be answered only from what is stored.
ONLY_STORED = ("--offline", "--no-fallback", "--mirror", "./nowhere")
LOAD = """
import json, numpy, dsfetch
objects = [dsfetch.read_lmdb("out/test_lmdb"), dsfetch.load("fashion-mini", "train", offline=True)]
items = [[len(o), o.classes, [numpy.array(part).tolist() for part in o[0]]] for o in objects]
print(json.dumps([str(objects[-1].images.filename), items]))
"""


def check(release, today, server, cache):
    inputs.write_files()
    wanted = [
        ["fashion-mini"],
        ["own"],
        ["own", "--no-unpack"],
        ["weak"],
        ["mine"],
        ["bundled"],
        [server.url + "plain.bin", "--sha256", sha256(inputs.FILES["plain.bin"])],
    ]
    _store(release, server)
    folders = [release.path("get", *words) for words in wanted]
    objects = json.loads(release.python("-c", LOAD))
    checked = release.json("verify")["checked"]
    before = {kind: snapshot(cache / kind) for kind in ("blobs", "datasets", "arrays")}
    held = _stop_a_download(release, server)
    server.requests.clear()

    assert [today.path("get", *words, *ONLY_STORED) for words in wanted] == folders
    assert json.loads(today.python("-c", LOAD)) == objects
    assert today.json("verify")["checked"] == checked
    assert before == {kind: snapshot(cache / kind) for kind in before}
    cached = {row["name"] for row in today.json("list", "--cached") if row["cached"]}
    assert cached >= {"fashion-mini", "own", "weak", "mine", "bundled"}
    assert [row["preferred"] for row in today.json("mirror", "list")].count(True) == 1
    _check_copies(today, dict(zip(["fashion-mini", "own"], folders, strict=False)), cache)
    assert not server.requests

    assert contents(today.path("get", "large")) == inputs.LARGE
    assert min(seen.range_start for seen in server.requests) == held


def _store(release, server):
    release("import", "unpacked")  # one file is then known only by its content
    release("convert", "fashion-mini", "--to", "lmdb", "--out", "out")
    release("add", "mine", "mine")
    release("add", "fashion-mini")
    Path("colleague").mkdir()
    Path("colleague/dsfetch.toml").touch()
    with contextlib.chdir("colleague"):
        release("add", "bundled", server.url + "a.tar.gz", "--cache", "cache")
        release("bundle", "bundled", "--out", "../bundled.tar", "--cache", "cache")
    release("import", "bundled.tar")
    release("mirror", "sync", "site", "fashion-mini", "own", "weak", "mine")
    release("bundle", "fashion-mini", "own", "weak", "mine", "--out", "all.tar")
    release("mirror", "use", server.url)


def _stop_a_download(release, server):
    held = 1_000_000
    server.sent, server.faults.cut_after, server.faults.die_after = 0, held, held
    release("get", "large", "--retries", 0, "--connections", 1, exit=3)
    server.faults.cut_after = server.faults.die_after = 0
    return held


def _check_copies(today, folders, cache):
    """The mirror, the bundle and a copy of the cache each give the same files."""
    today("mirror", "sync", "site", "--check")
    assert not today.json("mirror", "sync", "site", "own", "mine", *ONLY_STORED)["written"]
    today("import", "all.tar", "--cache", "from-bundle")
    shutil.copytree(cache, "copied", copy_function=shutil.copyfile)
    for source in (
        ("--cache", "from-mirror", "--offline", "--no-fallback", "--mirror", "./site"),
        ("--cache", "from-bundle", *ONLY_STORED),
        ("--cache", "copied", *ONLY_STORED),
    ):
        for name, folder in folders.items():
            got = today.path("get", name, *source)
            assert got.name == folder.name and contents(got) == contents(folder)
        assert contents(today.path("get", "mine", *source)) == contents("mine")
        assert contents(today.path("get", "weak", *source)) == inputs.WEAK
