"""`add --in-place`: files that are pinned where they lie."""

import os
import pickle
import shutil
import sys
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path

import pytest

import dsfetch
from conftest import Command
from dsfetch.store import in_place
from support.files import (
    contents,
    data_files,
    encoded,
    flip_bit,
    noise,
    pixels,
    sha256,
    tar_bytes,
    write,
    write_all,
)

FILES = {"big.bin": noise(1_100_000), "a/one.bin": noise(500, 1), "a/two.bin": noise(600, 2)}
PHOTOS = {f"{kind}/{n}.png": encoded(pixels(4, 4, 3, seed=n)) for kind in "ab" for n in range(2)}


@pytest.fixture
def folder(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("nas") / "scans", FILES).resolve()


@pytest.fixture
def nas(folder):
    dsfetch.add("scans@w1", folder, in_place=True)
    return folder


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that are hashed in place."""
    names, real = [], in_place.hashed
    monkeypatch.setattr(in_place, "hashed", lambda p, *a: names.append(Path(p).name) or real(p, *a))
    return names


def state_of(folder):
    """A write, a new link and a change of mode all change the second time."""
    return {p: (p.stat().st_mtime_ns, p.stat().st_ctime_ns) for p in [folder, *folder.rglob("*")]}


def replace(path):
    status = path.stat()
    new = write(path.with_name("new"), noise(status.st_size, 9))
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
    new.replace(path)


@pytest.mark.slow
def test_nothing_is_copied_and_no_command_touches_the_folder(cli, folder, cache):
    before = state_of(folder.parent)
    cli("add", "scans", folder, "--in-place")

    assert cli.path("get", "scans") == folder == Path(cli.json("info", "scans")["folder"])
    assert str(folder) not in Path("dsfetch.toml").read_text()
    assert contents(cli.path("get", "scans", "--out", "out")) == FILES
    for line in ("verify --repair", "gc --archives --arrays --force", "status scans", "du"):
        cli(*line.split())
    cli("bundle", "scans", "--out", "b.tar")
    cli("mirror", "sync", "mirror")
    cli("add", "scans", folder, "--in-place", "--gated")
    assert not data_files(cache)
    cli("rm", "scans")

    assert state_of(folder.parent) == before
    cli("get", "scans", exit=3)
    cli("import", "b.tar", "--cache", "far")
    assert contents(cli.path("get", "scans", "--cache", "far")) == FILES
    assert contents(cli.path("get", "scans", "--mirror", "mirror")) == FILES


@pytest.mark.parametrize(
    "line",
    [
        "get scans --force --out {nas}",
        "get other --force --out {nas}/new",
        "get other --force --out {nas}/..",
        "get other --force --out link",
        "bundle scans --out {nas}/b.tar",
        "mirror sync {nas}/.. --prune",
        "convert other --to npy --out {nas}",
        "preview other --out {nas}/p.png",
        "repair {nas}/big.bin --out {nas}/mended",
    ],
)
def test_no_output_goes_there(cli, nas, line):
    dsfetch.add("other", write_all("other", {"scans/big.bin": "other bytes"}))
    Path("link").symlink_to(nas)
    before = state_of(nas)

    assert "never writes there" in cli(*line.format(nas=nas).split(), exit=2).err
    assert state_of(nas) == before


@pytest.mark.parametrize("name", ["big.bin", "a/one.bin"])
@pytest.mark.parametrize("change", [flip_bit, replace, Path.unlink, lambda p: p.write_text("x")])
@pytest.mark.quick_cases(3)
def test_a_changed_file_is_an_error_that_names_it(cli, nas, name, change):
    change(nas / name)
    before = state_of(nas)

    for line in (
        "get scans",
        "get scans --out out",
        "bundle scans --out b.tar",
        "mirror sync mirror",
        "verify --repair",
    ):
        said = cli(*line.split(), exit=4).err
        assert str(nas / name) in said and "--in-place" in said
    assert not Path("b.tar").exists() and not Path("mirror/scans", name).exists()
    assert state_of(nas) == before

    write(nas / name, FILES[name])
    assert dsfetch.get("scans") == nas


def test_a_disk_that_is_not_mounted_and_a_folder_that_has_moved(cli, nas):
    moved = nas.rename(nas.with_name("moved"))
    nas.mkdir()
    pins = Path("dsfetch.toml").read_text()

    assert "Mount its disk" in cli("get", "scans", exit=3).err
    cli("add", "scans@w1", moved, "--in-place")

    assert dsfetch.get("scans") == moved
    assert Path("dsfetch.toml").read_text() == pins


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("x")])
def test_info_and_list_do_not_call_a_lost_file_cached(cli, nas, hashed, change):
    (nas / "big.bin").touch()
    assert cli.json("info", "scans")["state"] == "complete"

    change(nas / "a/one.bin")

    files = cli.json("info", "scans")["files"]
    assert [file["name"] for file in files if not file["cached"]] == ["a/one.bin"]
    assert [row["state"] for row in cli.json("list") if row["name"] == "scans"] == ["partial"]
    assert hashed == []


def test_a_warm_get_hashes_nothing_and_a_touch_costs_one_hash(nas, hashed):
    dsfetch.get("scans")
    assert hashed == []

    (nas / "big.bin").touch()
    dsfetch.get("scans")
    dsfetch.get("scans")
    write(nas / "new.bin", "new")
    dsfetch.add("scans@w2", nas, in_place=True)
    dsfetch.get("scans")

    assert hashed == ["big.bin", "new.bin"]


def test_a_file_that_changes_while_it_is_hashed_is_not_pinned(folder, monkeypatch):
    real = in_place.hashed

    def hash_and_write(path, take):
        return real(path, lambda chunk: flip_bit(Path(path), 0))

    monkeypatch.setattr(in_place, "hashed", hash_and_write)

    with pytest.raises(dsfetch.DataError, match="changed while it was being read"):
        dsfetch.add("scans", folder / "big.bin", in_place=True)
    assert not Path("dsfetch.toml").exists()


def test_a_later_file_is_named_and_is_not_part_of_the_dataset(cli, nas):
    write(nas / "a/later.bin", "later")

    assert "a/later.bin" in cli("get", "scans").err
    assert cli.json("status", "scans")["added"] == ["a/later.bin"]
    assert contents(dsfetch.get("scans", out="out")) == FILES

    dsfetch.add("scans@w2", nas, in_place=True)
    assert "another version" in cli("get", "scans@w1", exit=4).err
    assert contents(dsfetch.get("scans@w1", out="again")) == FILES


def test_a_version_whose_files_were_overwritten_comes_back_from_a_bundle(cli, nas):
    cli("bundle", "scans", "--out", "w1.tar")
    write(nas / "a/one.bin", "second week")

    assert "dsfetch rm scans@w1" in cli("add", "scans@w2", nas, "--in-place").err
    cli("get", "scans@w1", exit=4)
    cli("import", "w1.tar")

    assert contents(dsfetch.get("scans@w1")) == FILES
    cli("rm", "scans@w1", "--yes")
    assert dsfetch.get("scans@w2") == nas
    cli("verify")


def test_rm_forgets_pins_that_had_no_version(cli, folder):
    dsfetch.add("scans", folder, in_place=True)
    write(folder / "a/one.bin", "second week")
    dsfetch.add("scans@w2", folder, in_place=True)
    cli("verify", exit=4)

    cli("rm", "scans@unversioned")

    cli("verify")


def test_rm_keeps_the_record_for_another_project(cli, nas, tmp_path_factory):
    shutil.copy("dsfetch.toml", other := tmp_path_factory.mktemp("clone"))
    assert cli.path("get", "scans", cwd=other) == nas

    assert str(other) in cli("rm", "scans").out

    assert cli.path("get", "scans", cwd=other) == nas


def test_another_dataset_never_depends_on_the_folder(cli, nas, register):
    dsfetch.add("copied", nas / "big.bin")
    dsfetch.get(register("made", {"one": FILES["a/one.bin"]}))
    register("imported", {"two": FILES["a/two.bin"]})
    cli("import", nas / "a/two.bin")

    cli("rm", "scans")
    shutil.rmtree(nas)

    cli("rm", "copied", exit=2)
    cli("bundle", "copied", "made", "imported", "--out", "b.tar")


def test_a_strangers_project_is_not_given_the_folder(cli, nas, tmp_path_factory):
    project = tmp_path_factory.mktemp("stranger")
    entry = f'[datasets.scans]\nfiles = [{{name = "big.bin", sha256 = "{sha256(b"guess")}"}}]\n'
    write(project / "dsfetch.toml", entry)

    assert str(nas) not in cli("get", "scans", cwd=project, exit=3).err
    assert cli.json("info", "scans", cwd=project)["folder"] is None


def test_private_files_are_gated_under_any_name(cli, folder, register):
    (folder / "a").chmod(0o700)
    dsfetch.add("scans", folder, in_place=True)
    register("alias", {"x": FILES["a/one.bin"]})

    for name in ("scans", "alias"):
        assert "--include-gated" in cli("bundle", name, "--out", "b.tar", exit=2).err
    assert not (dsfetch.get("scans", out="out") / "big.bin").stat().st_mode & 0o077


def test_a_file_that_is_made_private_later_is_not_shared(cli, nas):
    (nas / "big.bin").chmod(0o600)

    assert "made private" in cli("bundle", "scans", "--out", "b.tar", exit=4).err


def test_files_of_one_folder_and_what_is_refused(cli, folder, cache):
    one, two = folder / "a/one.bin", folder / "a/two.bin"
    cli("add", "one", one, "--in-place")
    got = cli("get", "one")
    assert (got.out.strip(), got.err) == (str(folder / "a"), "")
    cli("bundle", "one", "--out", folder / "a/beside.tar")

    assert "--replace" in cli("add", "one", two, "--in-place", exit=2).err
    cli("add", "one", one, two, "--in-place")
    for sources in ([], [one, folder / "big.bin"], [folder, one], ["http://127.0.0.1/a"], [cache]):
        cli("add", "bad", *sources, "--in-place", exit=2)


def test_a_link_is_followed_and_checked(cli, folder, tmp_path):
    (folder / "link.bin").symlink_to(write(tmp_path / "target", "first"))
    (tmp_path / "latest").symlink_to(folder)
    dsfetch.add("scans", "latest", in_place=True)
    assert dsfetch.get("scans") == folder

    write(tmp_path / "target", "other")
    assert "link.bin has changed" in cli("get", "scans", exit=4).err


@pytest.mark.parametrize("packed", [False, True])
def test_load_reads_only_the_pinned_pictures(tmp_path, packed):
    nas = write_all(tmp_path / "nas", {"all.tar": tar_bytes(PHOTOS, "w")} if packed else PHOTOS)
    dsfetch.add("photos", nas, in_place=True)
    write(nas / "c/later.png", PHOTOS["a/0.png"])
    before = state_of(nas)

    for loaded in (dsfetch.load("photos"), pickle.loads(pickle.dumps(dsfetch.load("photos")))):
        assert (len(loaded), loaded.classes) == (4, ["a", "b"])
        assert (loaded[1][0] == pixels(4, 4, 3, seed=1)).all()
    assert dsfetch.get("photos") == nas and state_of(nas) == before


def test_a_picture_that_changes_after_load_is_an_error(tmp_path):
    dsfetch.add("photos", nas := write_all(tmp_path / "nas", PHOTOS), in_place=True)
    loaded = dsfetch.load("photos")
    write(nas / "a/0.png", PHOTOS["a/1.png"])

    for read in (lambda: loaded[0], lambda: dsfetch.load("photos")):
        with pytest.raises(dsfetch.DataError, match=r"0\.png has changed"):
            read()


@pytest.mark.system
def test_a_read_only_mount_will_do(folder):
    dsfetch_ = f"{sys.executable} -m dsfetch"
    steps = [f"mount --bind -o ro {folder} {folder}", f"! touch {folder}/x"]
    commands = (f"add scans {folder} --in-place", "get scans --out out", "verify", "rm scans")
    steps += [f"{dsfetch_} {command}" for command in commands]

    Command(["unshare", "--map-root-user", "--mount", "sh", "-c"])(" && ".join(steps))

    assert contents(Path("out")) == FILES


@pytest.mark.slow
def test_run_sends_the_files_and_stops_at_a_change(run, folder):
    write(folder / "huge.bin", bytes(40 << 20))
    dsfetch.add("scans", folder, in_place=True, base_url="http://data.example/")
    script = """
        import http.client, sys, urllib.request
        url = "http://data.example/huge.bin"
        print(len(urllib.request.urlopen(url).read()))
        reply = urllib.request.urlopen(url)
        with open(sys.argv[1], "r+b") as stream:
            stream.seek(-5, 2)
            stream.write(b"x")
        try:
            reply.read()
        except (http.client.HTTPException, ConnectionError):
            print("cut")
    """

    done = run(script, "--offline", arguments=[folder / "huge.bin"])

    assert done.out.split() == [str(40 << 20), "cut"]
    assert "huge.bin changed" in done.err


@pytest.mark.slow
def test_a_server_sends_the_files_but_never_a_changed_one(cli, serve, nas, cache):
    url = serve().url
    assert contents(cli.path("get", "scans", "--mirror", url, "--cache", "client")) == FILES

    for name in ("big.bin", "a/one.bin"):
        flip_bit(nas / name)
        with pytest.raises((urllib.error.HTTPError, HTTPException, ConnectionError)):
            urllib.request.urlopen(f"{url.rstrip('/')}/scans/{name}").read()
        assert str(nas / name) in Path("log").read_text()
    assert not data_files(cache)


@pytest.mark.slow
def test_a_file_that_changes_while_it_is_sent_is_not_completed(serve, folder):
    write(folder / "huge.bin", bytes(40 << 20))
    dsfetch.add("scans", folder, in_place=True)
    url = f"{serve().url.rstrip('/')}/scans/huge.bin"
    assert len(urllib.request.urlopen(url).read()) == 40 << 20

    with urllib.request.urlopen(url) as reply:
        reply.read(1000)
        flip_bit(folder / "huge.bin", -5)
        with pytest.raises((HTTPException, ConnectionError)):
            reply.read()
