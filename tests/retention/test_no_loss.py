"""dsfetch deletes only what it made, only what nobody needs, and an only copy only after a yes."""

import os
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest

import dsfetch
from dsfetch.retention.leases import Lease, users_of
from dsfetch.store.cache import Cache
from support.child import SCRIPT_START
from support.files import (
    contents,
    encoded,
    files_in,
    flip_bit,
    noise,
    pixels,
    write,
    write_all,
    zip_bytes,
)
from support.terminal import on_a_terminal

THEIRS = {f"{folder}/mine.csv": folder.encode() for folder in ("staging", "partial", "quarantine")}
ALL_THAT_DELETE = (["gc", "--archives", "--arrays", "--force"], ["verify", "--repair"])


def pets(seed=0, classes=("cat", "dog")):
    pictures = {
        f"{name}/{n}.png": pixels(8, 8, 3, seed=seed + n) for name in classes for n in (1, 2)
    }
    return zip_bytes({name: encoded(array) for name, array in pictures.items()})


@pytest.fixture
def job():
    """job(before, after) runs some Python, and pauses. Calling what it returns runs the rest."""
    started = []

    def start(before, after):
        code = f"import dsfetch, numpy\n{before}\nprint(flush=True); input()\n{after}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(process := subprocess.Popen([sys.executable, "-c", code], **pipes))
        assert process.stdout.readline() == "\n"
        return lambda: process.communicate("\n")[0].strip()

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("command", ["get fashion-mini", "add own data", "serve", "run -- true"])
def test_a_folder_of_the_users_is_not_taken_over_as_a_cache(cli, command):
    write_all("data", THEIRS)
    first, *rest = command.split()

    refused = cli(first, "--cache", "data", *rest, exit=2)
    cli("gc", "--cache", "data")

    assert "is not a dsfetch cache" in refused.err and "--out" in refused.err
    assert contents("data") == THEIRS


def test_in_a_cache_only_what_dsfetch_made_is_deleted(cli, cache):
    cli("get", "fashion-mini")
    folders = ("blobs", "blobs/ab", "datasets", "arrays/x", "holds", "locks", "manifests", "leases")
    theirs = THEIRS | {f"{folder}/mine.csv": b"x" for folder in folders}
    for path in files_in(write_all(cache, theirs)):
        os.utime(path, (0, 0))

    for command in (["get", "fashion-mini"], *ALL_THAT_DELETE, ["rm", "fashion-mini", "--force"]):
        cli(*command)

    assert theirs.items() <= contents(cache).items()


def test_rm_names_the_only_copies_and_needs_a_yes(cli, cache):
    for version in ("v1", "v2"):
        write(Path("own/labels.csv"), version)
        cli("add", f"own@{version}", "own")
    before = contents(cache / "blobs")

    refused = cli("rm", "own", exit=2)

    assert "own@v1: labels.csv" in refused.err and "--yes" in refused.err
    assert "own@v1: labels.csv" in cli("rm", "own", "--dry-run").out
    assert contents(cache / "blobs") == before
    cli("rm", "own", "--yes")
    assert not files_in(cache / "blobs")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a terminal")
@pytest.mark.parametrize(("typed", "exit", "left"), [("\n", 2, 1), ("n\n", 2, 1), ("y\n", 0, 0)])
def test_on_a_terminal_rm_asks(cli, cache, typed, exit, left):
    cli("add", "own", write(Path("labels.csv"), "mine"))

    assert "own: labels.csv" in on_a_terminal(cli, "rm", "own", typed=typed, exit=exit)
    assert len(files_in(cache / "blobs")) == left


def test_rm_needs_no_yes_for_what_can_be_downloaded_again(cli, mirror, cache):
    server = mirror({"a.bin": b"old"})
    cli("add", "own", server.url + "a.bin")
    cli("rm", "own")
    assert not files_in(cache / "blobs")

    cli("add", "own@v1", server.url + "a.bin")
    server.files["a.bin"] = b"new"
    cli("add", "own@v2", server.url + "a.bin")
    assert "own@v1: a.bin" in cli("rm", "own", exit=2).err


@pytest.mark.parametrize("later", [b"second", b"first"])
def test_a_new_project_at_an_old_path_does_not_remove_the_moved_ones_files(cli, cache, later):
    write(Path("p/data/a.txt"), "first")
    cli("add", "data", "data", cwd="p")
    Path("p").rename("moved")
    write(Path("p/data/a.txt"), later)
    cli("add", "data", "data", cwd="p")

    cli("rm", "data", "--yes", cwd="p")

    assert contents(cli.path("get", "data", cwd="moved")) == {"a.txt": b"first"}
    cli("rm", "data", "--yes", cwd="moved")
    assert not files_in(cache / "blobs")


def test_gc_keeps_an_archive_that_cannot_be_downloaded_again(cli, cache):
    archive = zip_bytes({"a.txt": b"a"})
    cli("add", "own", write(Path("own.zip"), archive))
    cli("get", "own")

    cli("gc", "--archives")

    assert archive in contents(cache / "blobs").values()


@pytest.mark.slow
def test_gc_beside_a_recording_removes_none_of_its_files(cli, mirror, proxy, run):
    proxy(mirror({"a.bin": (data := noise(2_000_000))}))
    code = "show('https://lab.example/a.bin'); sys.stdout.flush(); sys.stdin.read()"
    words = ("run", "--record", "paper", "--", sys.executable, "-c", SCRIPT_START + code)
    killed = cli.start(*words, stdin=subprocess.PIPE)
    killed.stdout.readline()
    killed.kill()
    killed.communicate()
    recording = cli.start(*words, stdin=subprocess.PIPE)
    recording.stdout.readline()

    for command in ALL_THAT_DELETE:
        cli(*command)

    cli.finish(recording)
    assert list(contents(cli.path("get", "paper", "--offline")).values()) == [data]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["pets.zip", "pets"])
def test_no_command_removes_what_a_job_has_loaded(cli, job, cache, source):
    cli("add", "pets", write(Path("pets.zip"), pets()))
    finish = job(f"data = dsfetch.load({source!r})", "print(sum(x.sum() for x, _ in data))")

    for command in (*ALL_THAT_DELETE, ["rm", "pets", "--force"]):
        cli.start(*command).communicate()

    assert int(finish()) == 2 * sum(pixels(8, 8, 3, seed=n).sum() for n in (1, 2))
    cli("rm", "pets", "--force")
    cli("gc", "--arrays")
    assert not any(files_in(cache / folder) for folder in ("blobs", "datasets", "arrays", "leases"))


@pytest.mark.slow
def test_a_folder_that_a_program_was_given_stays_until_it_ends(cli, job, cache):
    finish = job("folder = dsfetch.get('fashion-mini')", "print(len(list(folder.iterdir())))")

    assert "is using this" in cli("rm", "fashion-mini").out

    assert finish() == "4"
    cli("rm", "fashion-mini")
    assert not files_in(cache / "datasets")


def test_a_job_keeps_its_data_when_the_zip_is_replaced_and_loaded_again(job):
    write(Path("pets.zip"), pets())
    finish = job("data = dsfetch.load('pets.zip')", "print(data[0][0].sum(), data.classes[0])")

    write(Path("pets.zip"), pets(seed=50, classes=("ant", "cat")))
    assert np.array_equal(dsfetch.load("pets.zip")[0][0], pixels(8, 8, 3, seed=51))

    assert finish() == f"{pixels(8, 8, 3, seed=1).sum()} cat"


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("locks", ["", "ENOLCK"])
def test_eight_adds_with_two_caches_all_count(cli, locks):
    Path("dsfetch.toml").touch()
    names = [write(Path(f"n{n}"), str(n)).name for n in range(8)]

    jobs = [
        cli.start("add", name, name, "--cache", f"cache{at % 2}", env={"GUARD_FLOCK": locks})
        for at, name in enumerate(names)
    ]

    for process in jobs:
        cli.finish(process)
    assert list(tomllib.loads(Path("dsfetch.toml").read_text())["datasets"]) == names


@pytest.mark.skipif(sys.platform == "win32", reason="it has no flock")
def test_every_lock_is_one_that_nfs_takes(cli):
    as_on_nfs = {"env": {"GUARD_FLOCK": "nfs"}}
    cli("add", "own", write(Path("a.zip"), zip_bytes({"a": b"a"})), **as_on_nfs)

    for command in ("get own", "mirror sync site", "gc --archives", "verify", "rm own --yes"):
        assert "locks do not work" not in cli(*command.split(), **as_on_nfs).err


@pytest.mark.parametrize("is_touched", [False, True])
def test_a_large_file_that_has_rotted_is_not_called_an_edit(cli, publish, cache, is_touched):
    publish("own", {"a.bin": (data := noise(3_000_000))})
    flip_bit(file := cli.path("get", "own") / "a.bin")
    if is_touched:  # as a restore from a backup does
        os.utime(file)

    said = cli("verify", "--repair").err

    assert "edit" not in said and len(files_in(cache / "rescued")) == is_touched
    assert ("3.0 MB" in said and "delete that folder" in said) == is_touched
    assert contents(cli.path("get", "own")) == {"a.bin": data}


def test_two_branches_that_each_add_a_dataset_merge(cli):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words], check=True, capture_output=True)

    def add_and_commit(name):
        cli("add", name, write(Path("..", f"{Path.cwd().name}-{name}"), name))
        git("add", "-A")
        git("commit", "-m", name)

    git("init", "-b", "main")
    add_and_commit("middle")
    git("switch", "-c", "other")
    add_and_commit("apples")
    git("switch", "main")
    add_and_commit("zebras")

    git("merge", "other")

    assert [dsfetch.info(name)["name"] for name in ("apples", "zebras")] == ["apples", "zebras"]
    assert subprocess.check_output(["git", "ls-files"], text=True).split() == ["dsfetch.toml"]


def test_conflict_markers_are_named(cli):
    write(Path("dsfetch.toml"), "<<<<<<< HEAD\n[datasets.a]\n=======\n[datasets.b]\n>>>>>>> b\n")

    refused = cli("get", "fashion-mini", exit=2)

    assert "conflict" in refused.err and "quotes" not in refused.err


def test_threads_that_all_begin_a_lease_do_not_wait_for_each_other(cache):
    store = Cache(cache)
    store.folder("")

    def add(lease, start, key):
        start.wait()
        lease.add([key])

    for _ in range(50):
        lease, start = Lease(store), threading.Barrier(8)
        threads = [
            threading.Thread(target=add, args=(lease, start, key), daemon=True)
            for key in "abcdefgh"
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(5)
            assert not thread.is_alive()
        assert set(users_of(store)) == set("abcdefgh")
        lease.end()
