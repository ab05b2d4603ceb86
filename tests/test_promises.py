"""Programs and stored files from each release still work. This needs git and the full history."""

import contextlib
import re
import shutil

import pytest

from promises import inputs, stored, surface
from promises.releases import RELEASES, Version, build, today_with_an_edit
from support.files import ROOT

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
