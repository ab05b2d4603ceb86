"""Programs and stored files from each release still work. This needs git and the full history."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest

from promises import inputs, stored, surface
from promises.releases import RELEASES, Version, build, today_with_an_edit
from support.files import ROOT, contents, noise, sha256, snapshot, write
from support.hubs import Repo

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]
TODAY = Version(ROOT)


@pytest.fixture(params=RELEASES)
def release(request, tmp_path_factory):
    version = Version(build(request.param, tmp_path_factory.mktemp("release")))
    assert str(version.folder) in version.python("-c", "import dsfetch; print(dsfetch.__file__)")
    return version


@pytest.fixture
def server(mirror, register):
    server = mirror(inputs.FILES | inputs.WEAK | inputs.LARGE)
    inputs.register_datasets(register, server)
    register("large", inputs.LARGE, server)
    return server


def test_every_released_command_and_flag_is_still_there_and_is_tried(release):
    today = set(surface.flags(TODAY))

    assert set(surface.flags(release)) - today == set()
    words = {word for fact in today for word in fact.split()} - {"dsfetch", "VALUE", "-h", "--help"}
    assert words - set(f"{surface.SCRIPT} {surface.SERVE}".split()) == set()


def test_every_released_name_argument_key_and_route_still_works(release, server, cache, tmp_path):
    def behaviour(version, name):
        shutil.rmtree(cache, ignore_errors=True)
        (tmp_path / name).mkdir()
        with contextlib.chdir(tmp_path / name):
            return set(surface.behaviour(version, server))

    today = behaviour(TODAY, "today")

    assert {f"ran: {line}" for line in surface.SCRIPT.strip().splitlines()} - today == set()
    assert behaviour(release, "release") - today == set()


def test_all_that_a_release_stored_opens_in_place_with_no_download(release, server, cache):
    stored.check(release, TODAY, server, cache)


def test_a_removed_flag_would_be_noticed(release, tmp_path):
    edited = today_with_an_edit(tmp_path / "edited", '"--archives"', '"--packed"')

    assert set(surface.flags(release)) - set(surface.flags(edited)) == {"dsfetch gc --archives"}


@pytest.mark.parametrize("key", ["_FOLDER_RECIPE", "_ARRAYS_RECIPE"])
def test_a_changed_cache_key_would_be_noticed(release, server, cache, tmp_path, key):
    edited = today_with_an_edit(tmp_path / "edited", f"{key} = ", f"{key} = 100 + ")

    with pytest.raises(AssertionError) as failure:
        stored.check(release, edited, server, cache)

    assert re.search(r"== (folders|objects)", str(failure.traceback[1]))


def test_rm_deletes_nothing_of_a_releases_that_may_be_needed(release, cache):
    many = {f"d/{n}.bin": noise(20, n) for n in range(5000)}
    entry = "".join(
        f'[[datasets.many.files]]\nname = "{name}"\nsha256 = "{sha256(data)}"\nsize = 20\n'
        for name, data in many.items()
    )
    write(Path("p/dsfetch.toml"), entry)
    write(Path("q/dsfetch.toml"), "")
    for name, data in many.items():
        write(Path("source", name), data)
    release("import", "../source", cwd="p")
    folder = release.path("get", "many", cwd="p")
    release("add", "other", "../source/d/7.bin", cwd="q")  # only q knows of this need
    before = snapshot(folder)

    assert TODAY.path("get", "many", cwd="p") == folder and snapshot(folder) == before
    assert "did not record who needs it" in TODAY("rm", "many", cwd="p").out

    assert contents(TODAY.path("get", "other", cwd="q")) == {"7.bin": many["d/7.bin"]}
    TODAY("add", "many", "../source", cwd="p")
    assert Path("p/dsfetch.toml").stat().st_size < 400
    assert TODAY.path("get", "many", cwd="p") == folder and contents(folder) == many


def test_a_release_reads_todays_mirror_bundle_and_cache(release, mirror, cache, hubs, monkeypatch):
    hubs.hf["lab/x"] = hubs.records["dataverse"] = Repo({"a": b"a"})
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    from_hubs = ("hf://lab/x", "doi:10.7910/DVN/X")
    for version in ("v1", "v2"):
        files = {f"{n}.bin": noise(20, n) for n in range(200)} | {"v": version.encode()}
        for name, data in files.items():
            write(Path("lab/source", name), data)
        TODAY("add", f"photos@{version}", "source", cwd="lab")
    TODAY("get", "photos", cwd="lab")
    TODAY("get", *from_hubs)
    TODAY("mirror", "sync", "../site", cwd="lab")
    TODAY("bundle", "photos@v1", "photos@v2", *from_hubs, "--out", "../b.tar", cwd="lab")
    TODAY("import", "b.tar")
    options = ("--mirror", mirror(contents("site")).url, "--cache", "far")

    for command in (["list"], ["verify"], ["gc"], ["mirror", "sync", "site", "--check"]):
        release(*command)
    release("import", "b.tar", "--cache", "bundled")
    assert contents(release.path("get", "photos", "--cache", "bundled")) == files
    release("add", "photos", *options)
    assert contents(release.path("get", "photos", *options)) == files
