"""Static mirrors and bundles."""

import gzip
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import dsfetch
from conftest import Command
from support.files import MINI, MNIST_FILES, contents, cut, flip_bit, noise, snapshot, write
from support.mirror import unused_port
from support.programs import nginx, running, seaweedfs, wait_until

FILES = {"a.bin": noise(50_000), "sub dir/数 %1#.bin": noise(60_000, 1), "z.bin": noise(70_000, 2)}
PLAIN = {"a.bin": FILES["a.bin"], "z.bin": FILES["z.bin"]}


@pytest.fixture
def own(register, tmp_path):
    """A dataset with no URLs, and fashion-mini known only by its content."""
    register("own", FILES)
    raw = {name: gzip.decompress((MINI / name).read_bytes()) for name in MNIST_FILES}
    for name, data in (FILES | raw).items():
        write(tmp_path / "mine" / name, data)
    dsfetch.import_files("mine")


def from_mirror(name, address):
    return contents(dsfetch.get(name, mirror=address, fallback=False, cache="client"))


@pytest.mark.slow
def test_a_synced_folder_serves_files_and_content_and_a_second_sync_reads_nothing(own, tmp_path):
    assert len(dsfetch.sync("site").written) == 7
    assert from_mirror("own", "site") == FILES
    assert from_mirror("fashion-mini", "site") == contents(dsfetch.get("fashion-mini"))
    assert not (tmp_path / "site/fashion-mini").exists()

    before = snapshot(tmp_path / "site")
    watch = (
        "import sys, dsfetch; sys.addaudithook(lambda e, a: e == 'open' and print(a[0]));"
        "dsfetch.sync('site')"
    )
    opened = subprocess.run(
        [sys.executable, "-c", watch], capture_output=True, text=True, check=True
    )
    assert not re.search("blobs/|site/own|by-hash/(packs/|[0-9a-f]{32})", opened.stdout)
    assert {
        p: s for p, s in snapshot(tmp_path / "site").items() if p.suffix == ".bin"
    }.items() <= before.items()


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_old_pins_are_served_until_pruned(publish, register, tmp_path, algorithm):
    for version in (b"old", b"new"):
        publish("own", {"a": version}, algorithm=algorithm)
        dsfetch.sync("site", "own")
    write(tmp_path / "site/notes.txt", "not ours")
    register("own", {"a": b"old"}, algorithm=algorithm)
    assert from_mirror("own", "site") == {"a": b"old"}

    register("own", {"a": b"new"}, algorithm=algorithm)
    dsfetch.sync("site", "own", prune=True)

    sums, entry, *rest = sorted(contents(tmp_path / "site"))
    assert sums == "SHA256SUMS" and entry.startswith("by-hash/entries/")
    assert rest == ["by-hash/names.json", "index.json", "notes.txt", "own/a"]


def test_check_names_damage_and_sync_mends_what_has_changed(cli, own, tmp_path):
    cli("mirror", "sync", "site")
    cli("mirror", "sync", "site", "--check")
    cut(tmp_path / "site/own/a.bin", 9)
    (tmp_path / "site/own/z.bin").unlink()

    said = cli("mirror", "sync", "site", "--check", exit=4).err

    assert "own/a.bin" in said and "own/z.bin" in said
    assert sorted(dsfetch.sync("site").written) == ["own/a.bin", "own/z.bin"]
    dsfetch.sync("site", check=True)


def test_an_interrupted_sync_has_no_index_and_is_finished_later(own, tmp_path):
    obstacle = write(tmp_path / "site/own/sub dir", "not a folder")
    with pytest.raises(dsfetch.LocalError):
        dsfetch.sync("site", "own")
    assert not (tmp_path / "site/index.json").exists()
    obstacle.unlink()

    assert "own/a.bin" not in dsfetch.sync("site", "own").written
    assert from_mirror("own", "site") == FILES


@pytest.mark.slow
def test_any_executor_will_do(publish):
    publish("own", PLAIN)

    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        dsfetch.sync("site", "own", executor=pool)

    assert from_mirror("own", "site") == PLAIN


def test_gated_data_is_withheld_unless_asked_for(cli, own, register, tmp_path):
    register("own", FILES, manual="https://owner.invalid/")

    assert "gated" in cli("mirror", "sync", "site").err and not (tmp_path / "site/own").exists()
    cli("bundle", "own", "--out", "b.tar", exit=2)
    cli("bundle", "own", "--out", "b.tar", "--include-gated")


def test_add_takes_an_unknown_entry_from_a_named_mirror(cli, own):
    dsfetch.sync("site")
    elsewhere = {"DSFETCH_REGISTRY": "", "DSFETCH_HOME": "far", "DSFETCH_MIRROR": "./site"}

    cli("add", "own", env=elsewhere)

    assert contents(cli.path("get", env=elsewhere)) == FILES


FAR = {"DSFETCH_REGISTRY": "", "DSFETCH_HOME": "far", "DSFETCH_OFFLINE": 1}


def test_a_bundle_needs_no_config_and_untars_to_a_mirror(cli, own, tmp_path):
    cli("bundle", "own", "fashion-mini", "--out", "b.tar")

    assert cli.json("import", "b.tar", env=FAR)["missing"] == {"own": [], "fashion-mini": []}

    assert contents(cli.path("get", "own", env=FAR)) == FILES
    shutil.unpack_archive("b.tar", "site", filter="data")
    assert from_mirror("own", "site") == FILES
    assert dsfetch.sync("site", check=True).files == 7


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda path, at: flip_bit(path, at + 100), ["a.bin"]),
        (lambda path, at: flip_bit(path, at - 510), ["a.bin"]),
        (lambda path, at: cut(path, at + 130_000), ["z.bin"]),
        (lambda path, at: flip_bit(path, 3), []),
        (lambda path, at: flip_bit(path, 800), []),
    ],
    ids=["data", "header", "cut", "first header", "index"],
)
def test_a_damaged_bundle_yields_its_good_files_and_names_the_bad(cli, own, harm, lost):
    bundle = cli.path("bundle", "own", "--out", "b.tar")
    harm(bundle, bundle.read_bytes().index(FILES["a.bin"]))

    report = cli.json("import", bundle, env=FAR, exit=4 if lost else 0)

    assert report["missing"] == {"own": lost}
    assert all(name in report["rejected"][0]["error"] for name in lost)


def test_a_bundle_never_replaces_a_different_pin(cli, own, register):
    cli("bundle", "own", "--out", "b.tar")
    register("own", {"a.bin": b"local"})

    said = cli("import", "b.tar").err

    assert [file["size"] for file in cli.json("info", "own")["files"]] == [5]
    assert contents(cli.path("get", said.split()[-1].rstrip("."))) == FILES


@pytest.mark.system
def test_three_kinds_of_dataset_cross_an_air_gap(cli, own, shared, tmp_path):
    cli("import", shared / "data/mnist", "/usr/share/datasets/fashion-mnist")
    cli("bundle", "mnist", "fashion-mnist", "own", "--out", "b.tar")
    far = Command(["unshare", "--net", *cli.program])
    nothing = {"DSFETCH_REGISTRY": "", "DSFETCH_HOME": "far"}

    far("import", "b.tar", env=nothing)

    assert contents(far.path("get", "own", env=nothing)) == FILES
    load = "import dsfetch; print([dsfetch.load(n)[0][1] for n in ('mnist', 'fashion-mnist')])"
    assert Command(["unshare", "--net", sys.executable])("-c", load, env=nothing).out == "[5, 9]\n"


@pytest.mark.system
def test_behind_nginx_a_mirror_serves_dsfetch_wget_and_aria2(own, tmp_path):
    dsfetch.sync("site")
    subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd="site", check=True)

    with nginx(tmp_path / "site") as (url, _):
        assert from_mirror("own", url) == FILES
        subprocess.run(["wget", "-q", "-P", "got", url + "own/a.bin"], check=True)
        subprocess.run(["aria2c", "-q", "-d", "got", url + "own/z.bin"], check=True)

    assert contents(tmp_path / "got") == PLAIN


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with seaweedfs(tmp_path / "s3") as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield "s3://lab/data"


@pytest.mark.system
def test_s3_is_written_and_read_also_by_dask_with_a_worker_killed(
    cli, own, bucket, mirror, register, cache
):
    def from_bucket(name):
        return contents(
            cli.path("get", name, "--mirror", bucket, "--no-fallback", "--cache", "client")
        )

    assert len(cli.json("mirror", "sync", bucket)["written"]) == 7
    assert not cli.json("mirror", "sync", bucket)["written"]
    assert from_bucket("own") == FILES and len(from_bucket("fashion-mini")) == 4

    files = {f"{n}.bin": noise(1_200_000, n) for n in range(6)}  # too large to stay in memory
    register("wide", files, origin := mirror(files, rate=400_000))
    address = f"tcp://127.0.0.1:{(port := unused_port())}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", port, *local]
    worker = Command(
        [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny", *local]
    )
    with running(scheduler, port):
        workers = [worker.start("--nthreads", 1, stderr=None) for _ in range(2)]
        try:
            sync = cli.start("mirror", "sync", bucket, "wide", "--dask", address)

            def busy():  # Dask may give every file to the worker that joins first
                return [w for w in workers if any(cache.glob(f"partial/*-{w.pid}-*"))]

            wait_until(busy)[0].kill()
            assert "doing it here" not in cli.finish(sync).err
        finally:
            for process in workers:
                process.kill()
                process.wait()
    origin.close()
    assert from_bucket("wide") == files
    assert "13 files, all intact" in cli("mirror", "sync", bucket, "--check").out
    assert len(cli.json("mirror", "sync", bucket, "wide", "--prune")["removed"]) == 7
