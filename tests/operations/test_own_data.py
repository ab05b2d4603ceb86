"""A lab's own data: shared files, several projects, changed folders and damaged records."""

import gzip
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import dsfetch
from conftest import Command
from support.examples import slow
from support.files import (
    MINI,
    MNIST_FILES,
    contents,
    files_in,
    flip_bit,
    noise,
    sha256,
    tar_bytes,
    write,
)

SHARED = {"shared.tar.gz": tar_bytes({"s": noise(500)})}


def folder_of(name, files):
    shutil.rmtree(name, ignore_errors=True)
    for path, data in files.items():
        write(Path(name, path), data)
    return name


def data_in(cache):
    return [path for path in files_in(cache) if path.name not in ("FORMAT", "hosts.json")]


@pytest.mark.parametrize("command", [["rm", "a", "--yes"], ["gc", "--archives"]], ids=str)
def test_the_only_copy_of_a_shared_file_stays(cli, command):
    for name in "ab":
        dsfetch.add(name, folder_of("source", SHARED | {name: name}))
    shutil.rmtree("source")
    dsfetch.get("a")

    assert f"b of {Path.cwd() / 'dsfetch.toml'} needs this" in cli(*command).out

    assert contents(dsfetch.get("b")) == {"s": noise(500), "b": b"b"}


@pytest.mark.parametrize("same", [False, True])
def test_rm_takes_only_this_projects_dataset_unless_forced(cli, cache, same):
    for project in ("p", "q"):
        write(Path(project, "dsfetch.toml"), "")
        folder_of(f"{project}/source", {"f": "same" if same else project})
        cli("add", "data", "source", cwd=project)
        folder = cli.path("get", "data", cwd=project)
    before = files_in(cache)
    assert cli.json("rm", "data", "--dry-run", cwd="p")["kept"] and files_in(cache) == before

    assert "q/dsfetch.toml needs this" in cli("rm", "data", "--yes", cwd="p").out

    assert contents(folder) == contents("q/source")
    cli("rm", "data", "--force", cwd="p")
    assert not data_in(cache)


def test_rm_frees_earlier_pins_locks_stamps_and_aliases(cli, publish, cache):
    for seed in (1, 2):
        dsfetch.add("w", write(Path("w.bin"), noise(2_000_000, seed)), force=True)
    publish("weak", {f"{n}.bin": noise(70_000, n) for n in range(20)}, algorithm="md5")
    cli("get", "weak")
    cli("get", Path("w.bin").absolute().as_uri())

    cli("rm", "w", "weak", "url", "--yes")

    assert not data_in(cache)


def test_gc_frees_the_files_of_an_add_that_failed(cli, cache):
    dsfetch.add("w", write(Path("w.bin"), b"old"))
    cli("add", "w", write(Path("w.bin"), b"new"), exit=2)

    cli("gc")

    assert [path.read_bytes() for path in files_in(cache / "blobs")] == [b"old"]


@pytest.mark.slow
def test_a_repair_that_cannot_be_made_is_not_reported(cli, mirror, cache):
    command = ("get", mirror({"f": noise(99)}).url + "f", "--sha256", sha256(noise(99)))
    path = cli.path(*command)
    for copy in (path, *files_in(cache / "blobs")):
        flip_bit(copy)

    assert not cli.json("verify", "--repair", exit=4)["repaired"]

    assert cli.path(*command).read_bytes() == noise(99)
    cli("verify")


def test_files_that_are_gone_are_named_with_the_flag_that_drops_them(cli):
    dsfetch.add("photos", folder_of("photos", {"cat/1": "1", "cat/2": "2", "cat/3": "3"}))
    folder_of("photos", now := {"cat/1": b"one", "dog/2": b"2"})
    changes = {"added": ["dog/2"], "changed": ["cat/1"], "removed": ["cat/2", "cat/3"]}
    assert changes.items() <= cli.json("status", "photos", "photos").items()

    said = cli("add", "photos", "photos", "--force", exit=2).err

    assert "cat/2, cat/3" in said and "--replace" in said
    assert "2 removed" in cli("add", "photos", "photos", "--replace").out
    assert contents(dsfetch.get("photos")) == now


def test_links_are_followed_and_a_circle_is_an_error(cli):
    folder_of("elsewhere", {"b": "b"})
    os.symlink("../elsewhere", Path(folder_of("source", {"a": "a"}), "linked"))

    dsfetch.add("own", "source")

    assert contents(dsfetch.get("own")) == {"a": b"a", "linked/b": b"b"}
    os.symlink("../source", "elsewhere/back")
    assert (
        "linked/back is a link to a folder that holds it" in cli("add", "own", "source", exit=2).err
    )


@pytest.mark.parametrize("command", ["add own pictures", "convert pictures --to npy --out out"])
def test_a_folder_that_cannot_be_read_is_an_error(command):
    dsfetch.convert("fashion-mini", to="png", split="test", out="pictures")
    Path("pictures/test/3/inner").mkdir(0)
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)

    said = Command([*powerless, sys.executable, "-m", "dsfetch"])(*command.split(), exit=1).err

    assert "inner: Permission denied" in said


def test_eight_adds_at_once_all_count(cli):
    started = [cli.start("add", f"set{n}", write(Path(f"f{n}"), str(n))) for n in range(8)]
    for process in started:
        cli.finish(process)

    assert len(tomllib.loads(Path("dsfetch.toml").read_text())["datasets"]) == 8


def test_a_scripts_changes_to_the_folder_are_kept_and_explained(cli, publish, cache):
    files = {"labels.csv": b"a,0", "val/1.jpg": noise(9, 1), "val/2.jpg": noise(9, 2)}
    publish("own", {"own.tar": tar_bytes(files, "w")})
    folder = dsfetch.get("own")
    (folder / "val/cat").mkdir()
    (folder / "val/1.jpg").rename(folder / "val/cat/1.jpg")
    (folder / "labels.csv").unlink()
    own = {"labels.csv": b"a,1", "model.ckpt": b"weights"}
    for name, data in own.items():
        write(folder / name, data)
    changes = {
        "added": ["model.ckpt", "val/cat/1.jpg"],
        "changed": ["labels.csv"],
        "removed": ["val/1.jpg"],
    }
    assert changes.items() <= cli.json("status", "own").items()

    assert "--out" in cli("get", "own").err
    assert contents(folder) == files | {"model.ckpt": b"weights"}
    assert "model.ckpt" in cli("rm", "own").err

    assert contents(cache / "rescued" / folder.name) == own | {"val/cat/1.jpg": files["val/1.jpg"]}


def test_a_users_file_is_not_overwritten_by_another_split(publish, cache):
    publish("own", {"a": b"a", "b": b"b"})
    write(dsfetch.get("own", only="a") / "b", b"mine")

    assert contents(dsfetch.get("own"))["b"] == b"b"
    assert list(contents(cache / "rescued").values()) == [b"mine"]


@pytest.mark.slow
def test_a_write_to_a_large_file_spoils_no_other_dataset_and_no_only_copy(publish):
    large = {"large.bin": noise(1 << 20) * 65}
    publish("one", large)
    publish("two", large)
    dsfetch.add("mine", folder_of("mine", {"other.bin": large["large.bin"][1:]}))
    folders = {name: dsfetch.get(name) for name in ("one", "two", "mine")}
    for path in (folders["one"] / "large.bin", folders["mine"] / "other.bin"):
        path.chmod(0o644)
        with open(path, "ab") as stream:
            stream.write(b"more")

    assert contents(folders["two"]) == large
    assert contents(dsfetch.get("one")) == large
    assert contents(dsfetch.get("mine")) == contents("mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    "junk",
    [
        "{",
        *slow("[]", '{"part": 1, "sources": [[]], "files": {"a": [1, 2]}}'),
        '{"time": 1e999, "hosts": {"a": [null]}}',
    ],
)
def test_one_damaged_record_stops_nothing_else(cli, publish, cache, junk):
    publish("own", {"a": b"a"})
    publish("other", {"b": b"b"})
    cli("get", "own", "other")
    write(Path(os.environ["DSFETCH_REGISTRY"], "broken.toml"), junk)
    for path in (cache / "hosts.json", *cache.glob("manifests/*/other-*/*")):
        write(path, junk)

    assert "broken.toml" in cli("list").err
    for command in (
        ["inspect", MINI / MNIST_FILES[0]],
        ["mirror", "list"],
        ["du"],
        ["rm", "own"],
        ["gc", "--archives"],
    ):
        cli(*command)
    assert contents(dsfetch.get("other")) == {"b": b"b"}


def test_a_damaged_hold_keeps_everything_that_it_may_have_listed(cli, cache):
    for name in "ab":
        dsfetch.add(name, write(Path("f"), "shared"))
    [hold] = cache.glob("holds/b-*")
    flip_bit(hold, at=-9)

    assert "is damaged" in cli("rm", "a").out

    assert contents(dsfetch.get("b")) == {"f": b"shared"}


@pytest.mark.slow
def test_get_out_finishes_although_rm_runs_in_the_middle(publish):
    publish("own", files := {f"{n}.bin": noise(9, n) for n in range(30)})
    script = """
import dsfetch, subprocess, sys
copies = []
def remove_once(event, arguments):
    if event == "shutil.copyfile":
        copies.append(arguments)
        if len(copies) == 10:
            subprocess.run([sys.executable, "-m", "dsfetch", "rm", "own"], check=True)
sys.addaudithook(remove_once)
dsfetch.get("own", out="out")
"""

    assert "is using this" in Command([sys.executable])("-c", script).out

    assert contents("out") == files


@pytest.mark.slow
def test_a_mirrors_file_that_was_gzipped_again_is_taken_as_content(mirror, register):
    raw = noise(5000)
    listed = [{"name": "x", "sha256": sha256(raw), "size": len(raw)}]
    server = mirror({"x.gz": gzip.compress(raw, 0, mtime=1)})
    register("own", {"x.gz": gzip.compress(raw, 9)}, server, each={"contents": listed})

    assert contents(dsfetch.get("own")) == {"x": raw}
    with pytest.raises(dsfetch.DataError):
        dsfetch.get("own", unpack=False)


def test_du_and_list_give_the_real_size_and_gc_drops_arrays(cli, cache):
    dsfetch.load("fashion-mini")
    on_disk = sum(path.stat().st_blocks * 512 for path in files_in(cache))

    use = cli.json("du")

    [row] = use["datasets"]
    assert use["total"] == on_disk and 0.95 * on_disk < row["total"] == row["rm_frees"]
    assert dsfetch.datasets(cached=True)[0]["disk"] == row["total"]
    assert cli.json("gc", "--arrays")["freed"] == row["arrays"] > 392_000
    assert not files_in(cache / "arrays") and len(dsfetch.load("fashion-mini", offline=True)) == 500
    assert "fashion-mini" in cli("du").out


def test_python_gives_what_the_commands_print(cli):
    assert dsfetch.datasets("digits") == cli.json("list", "digits")
    assert dsfetch.info("cifar100:coarse") == cli.json("info", "cifar100:coarse")
