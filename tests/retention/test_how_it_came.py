"""Eviction goes by how a file came, and by what its source has now. `rm` asks by the first."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dsfetch.model import Route
from dsfetch.retention import receipts
from dsfetch.store.cache import Cache
from support.files import contents, noise, sha256, tar_bytes, write
from support.terminal import on_a_terminal

OLD, NEW = noise(50_000), noise(50_000, 1)
TAR = tar_bytes({"x.bin": OLD})


@pytest.fixture
def survives(cli, cache, monkeypatch):
    """Whether a blob is left after all that can go has gone."""

    def evict(data):
        with monkeypatch.context() as patch:
            patch.setenv("DSFETCH_MAX_SIZE", "20k")
            cli("gc")
        return (cache / "blobs" / sha256(data)[:2] / sha256(data)).exists()

    return evict


@pytest.mark.slow
def test_a_file_from_a_stick_stays_even_if_a_host_once_gave_it(cli, publish, survives):
    publish("d", {"x.bin": OLD})
    cli("get", "d")
    assert not survives(OLD)
    write(Path("usb/d/x.bin"), OLD)

    cli("get", "d", "--mirror", "usb")

    assert survives(OLD)


def test_a_file_from_a_standing_folder_goes_only_while_it_is_there(
    cli, publish, survives, monkeypatch
):
    publish("d", {"x.bin": OLD})
    monkeypatch.setenv("DSFETCH_MIRROR", str(Path("nas").absolute()))
    path = write(Path("nas/d/x.bin"), OLD)
    cli("get", "d")

    path.unlink()
    assert survives(OLD)
    write(path, NEW)
    assert survives(OLD)
    write(path, OLD)
    assert not survives(OLD)


def test_a_folder_made_from_a_shared_cache_that_has_gone_stays(cli, publish, survives, monkeypatch):
    publish("d", {"x.bin": OLD})
    cli("get", "d", "--cache", "shared")
    shutil.rmtree("shared/manifests")
    with monkeypatch.context() as patch:
        patch.setenv("DSFETCH_PATH", str(Path("shared").absolute()))
        folder = cli.path("get", "d")

    survives(OLD)

    assert "shared" not in folder.parts and contents(folder) == {"x.bin": OLD}


@pytest.mark.parametrize("by_name", [True, False])
def test_a_copy_of_a_cache_drops_a_file_only_if_its_host_is_in_reach(
    cli, cache, mirror, register, survives, by_name
):
    host = mirror({"x.bin": OLD}, etag='"1"')
    cli("get", register("d", host.files, host) if by_name else host.url + "x.bin")
    shutil.copytree(cache.rename(cache.with_name("outside")), cache)

    del host.files["x.bin"]
    assert survives(OLD)
    host.files["x.bin"] = OLD
    assert not survives(OLD)


def test_own_files_that_are_not_yet_at_their_base_url_stay(cli, mirror, survives):
    cli("add", "mine", write(Path("x.bin"), OLD), "--base-url", mirror({}).url)

    assert survives(OLD)


@pytest.mark.parametrize("size", [50_000, 1_100_000])
def test_a_projects_url_is_asked_before_its_file_goes(cli, mirror, survives, size):
    host = mirror({"x.bin": (old := noise(size))}, etag='"1"')
    cli("add", "mine", host.url + "x.bin")

    host.files["x.bin"], host.faults.etag = noise(size, 1), '"2"'
    assert survives(old)
    del host.files["x.bin"]
    assert survives(old)
    host.files["x.bin"], host.faults.etag = old, '"1"'
    assert not survives(old)


@pytest.mark.parametrize("flags", [[], ["--sha256", sha256(OLD)]], ids=["plain", "pinned"])
def test_a_urls_old_file_still_stays_after_its_new_one_has_gone(cli, mirror, survives, flags):
    host = mirror({"x.bin": OLD}, etag='"1"')
    cli("get", host.url + "x.bin", *flags)
    host.files["x.bin"], host.faults.etag = NEW, '"2"'
    cli("get", host.url + "x.bin")

    assert not survives(NEW)
    assert survives(OLD)


def test_a_file_in_place_is_no_reason_to_drop_an_only_copy(cli, survives):
    cli("add", "copy", path := write(Path("nas/x.bin"), OLD))
    cli("add", "there", "nas", "--in-place")

    assert survives(OLD) and path.read_bytes() == OLD


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows what a program reads")
@pytest.mark.parametrize("way", ["argument", "working folder", "open file"])
def test_a_folder_that_a_program_reads_with_no_lease_stays(cli, publish, survives, way):
    publish("d", {"x.bin": OLD})
    folder = cli.path("get", "d")
    command = ["sh", "-c", "read line", f"--data={folder}" * (way == "argument")]
    with open(folder / "x.bin", "rb") as stream:
        cwd, kept = folder if way == "working folder" else None, [stream.fileno()]
        fds = kept * (way == "open file")
        with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=cwd, pass_fds=fds):
            survives(OLD)
            assert contents(folder) == {"x.bin": OLD}

    survives(OLD)
    assert not folder.exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a terminal")
@pytest.mark.parametrize("way", ["import", "bundle", "stick", "carried cache", "offline"])
def test_rm_asks_a_person_about_a_file_that_may_be_out_of_reach(cli, cache, publish, way):
    publish("d", {"x.bin": OLD})
    cli("get", "d")
    assert "[y/N]" not in on_a_terminal(cli, "rm", "d")
    write(Path("usb/d/x.bin"), OLD)
    if way == "bundle":
        cli("bundle", "d", "--out", "in.tar", "--cache", "outside")
        cli("import", "in.tar")
    elif way == "import":
        cli("import", "usb")
    else:
        cli("get", "d", *["--mirror", "usb"] * (way == "stick"))
    if way == "carried cache":
        shutil.copytree(cache.rename(cache.with_name("outside")), cache)
    env = {"DSFETCH_OFFLINE": 1} if way == "offline" else {}

    shown = on_a_terminal(cli, "rm", "d", typed="\n", exit=2, env=env)

    assert "d: x.bin" in shown and "no URL" not in shown
    assert contents(cli.path("get", "d", "--offline")) == {"x.bin": OLD}
    cli("rm", "d", env=env)  # a script is not stopped, since the file still has its URL
    cli("get", "d", "--offline", exit=3)


@pytest.mark.slow
@pytest.mark.parametrize("is_bundled", [False, True])
def test_a_base_url_that_never_gave_a_file_leaves_it_an_only_copy(cli, cache, mirror, is_bundled):
    outside = ["--cache", "outside"] * is_bundled
    cli("add", "mine", write(Path("a.tar"), TAR), "--base-url", mirror({}).url, *outside)
    if is_bundled:
        cli("bundle", "mine", "--out", "in.tar", *outside)
        Path("dsfetch.toml").unlink()
        cli("import", "in.tar")
    cli("get", "mine")

    cli("gc", "--archives", "--force")
    assert "mine: a.tar" in cli("rm", "mine", exit=2).err

    assert TAR in contents(cache / "blobs").values()


@pytest.mark.slow
def test_a_base_url_counts_once_it_has_given_the_file(cli, cache, mirror):
    url = mirror({"x.bin": OLD}).url
    cli("add", "mine", write(Path("x.bin"), OLD), "--base-url", url, "--cache", "authors")
    cli("get", "mine")

    cli("rm", "mine")

    assert not contents(cache / "blobs")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["import", "bundle", "stick"])
def test_gc_frees_an_archive_that_came_by_hand_and_the_data_stays(cli, cache, publish, way):
    publish("d", {"a.tar": TAR})
    write(Path("usb/d/a.tar"), TAR)
    if way == "bundle":
        cli("bundle", "d", "--out", "in.tar", "--cache", "outside")
    if way != "stick":
        cli("import", "in.tar" if way == "bundle" else "usb")
    cli("get", "d", "--mirror", "usb", "--offline")

    cli("gc", "--archives")

    assert not contents(cache / "blobs")
    assert contents(cli.path("get", "d", "--offline")) == {"x.bin": OLD}


@pytest.mark.slow
def test_run_says_how_to_get_back_an_archive_that_gc_has_removed(cli):
    url = "http://files.example/a.tar"
    entry = f'[[files]]\nname = "a.tar"\nsha256 = "{sha256(TAR)}"\nurls = ["{url}"]\n'
    write(Path(os.environ["DSFETCH_REGISTRY"], "d.toml"), entry)
    script = "import sys, urllib.request as r; sys.excepthook = lambda *_: None\n"
    script += f"r.urlretrieve('{url}', 'got')"
    run = ("run", "--offline", "--", sys.executable, "-c", script)
    cli("import", write(Path("a.tar"), TAR))
    cli("get", "d", "--offline")
    cli("gc", "--archives")

    said = cli(*run, exit=1).err

    assert "dsfetch import FILE --url URL" in said and url in cli("wanted").out
    cli("import", "a.tar", "--url", url)
    cli(*run)
    assert Path("got").read_bytes() == TAR


def test_shortened_receipts_say_the_same(cache):
    (store := Cache(cache)).folder("")
    url, late = Route("http://files.example/x"), Route("http://files.example/y")
    receipts.note(store, [("old", url, "1"), *((f"n{n}", url, "") for n in range(2000))])
    receipts.note(store, [("kept", Route("http://files.example/z"), "1")])
    since = receipts.size(store)
    receipts.note(store, [("late", late, "")])

    receipts.shorten(store, {"old", "kept"}, since)

    found = receipts.Receipts.read(store)
    assert receipts.size(store) < 250 and "old" in found and "n1" not in found
    assert [found.has_moved(name) for name in ("old", "kept", "late")] == [True, False, False]
    assert found.fits("kept", "1") and not found.fits("kept", "2")
