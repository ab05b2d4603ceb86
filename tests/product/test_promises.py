"""Programs and stored files from each release still work. This needs git and the full history."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest

from promises import inputs, stored, stored_later, surface
from promises.releases import RELEASES, Version, released, today_with_an_edit
from support.files import ROOT, contents, noise, sha256, snapshot, write

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]
TODAY = Version(ROOT)


@pytest.fixture(params=RELEASES)
def release(request, tmp_path_factory):
    with released(request.param, tmp_path_factory).forking() as version:
        found = version.python("-c", "import dsfetch; print(dsfetch.__file__)")
        assert str(version.folder) in found and version("--version").out != TODAY("--version").out
        yield version


@pytest.fixture
def today(fork_server):
    return Version(ROOT, fork_server)


@pytest.fixture
def server(mirror, register):
    server = mirror(inputs.FILES | inputs.WEAK | inputs.LARGE)
    inputs.register_datasets(register, server)
    register("large", inputs.LARGE, server)
    return server


def test_every_released_command_and_flag_is_still_there_and_is_tried(release, today):
    assert surface.lost_flags(release, today) == set()
    words = {word for fact in surface.flags(today) for word in fact.split()} - {
        "dsfetch",
        "VALUE",
        "-h",
        "--help",
    }
    assert words - set(f"{surface.SCRIPT} {surface.SERVE}".split()) == set()


def test_every_released_name_argument_key_and_route_still_works(
    server, cache, tmp_path, tmp_path_factory
):
    """Each of today's commands starts a new Python, so an import that is missing would show."""

    def behaviour(version, name):
        shutil.rmtree(cache, ignore_errors=True)
        (tmp_path / name).mkdir()
        with contextlib.chdir(tmp_path / name):
            return set(surface.behaviour(version, server))

    today = behaviour(TODAY, "today")

    assert {f"ran: {line}" for line in surface.SCRIPT.strip().splitlines()} - today == set()
    for commit in RELEASES:
        with released(commit, tmp_path_factory).forking() as release:
            lost = behaviour(release, commit) - today
        assert {fact for fact in lost if not fact.startswith(surface.CHANGED)} == set(), commit


def test_all_that_a_release_stored_opens_in_place_with_no_download(release, today, server, cache):
    stored.check(release, today, server, cache)


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_a_releases_versions_recordings_and_packs_open_whole(release, today, mirror, proxy, cache):
    origin = mirror(hook=lambda h: h.reply(200, stored_later.RECORDED[h.path.split("/")[-1]]))

    proxy(origin)

    stored_later.check(release, today, origin, cache)


def test_a_release_refuses_what_it_could_harm(release, cache):
    write(Path("t.csv"), "private").chmod(0o600)
    TODAY("add", "own", "t.csv")
    TODAY("bundle", "own", "--out", "own.tar", "--include-gated")
    before = contents(cache)

    elsewhere = write(Path("elsewhere/dsfetch.toml"), "").parent  # with no key that is new to it

    for line in ("gc", "rm own", "bundle own --out b.tar", "import ../own.tar --cache other"):
        refusal = release.start(*line.split(), cwd=elsewhere)
        assert "Upgrade dsfetch" in refusal.communicate()[1] and refusal.returncode
    assert contents(cache) == before


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
def test_a_removed_flag_would_be_noticed(release, tmp_path):
    edited = today_with_an_edit(tmp_path / "edited", '"--archives"', '"--packed"')

    with edited.forking():
        assert surface.lost_flags(release, edited) == {"dsfetch gc --archives"}


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
def test_a_removed_flag_would_be_noticed_where_the_help_leaves_it_out(release, tmp_path):
    line = "group.add_argument(flag, help=help if is_shown"
    dropping = f'(is_shown or flag not in ("--wait", "--http2")) and {line}'

    with today_with_an_edit(tmp_path / "edited", line, dropping).forking() as edited:
        lost = surface.lost_flags(release, edited)

    assert {"dsfetch convert --wait VALUE", "dsfetch mirror sync --http2"} <= lost
    assert all(fact.endswith(("--wait VALUE", "--http2")) for fact in lost)


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
@pytest.mark.parametrize("key", ["_FOLDER_RECIPE", "_ARRAYS_RECIPE"])
def test_a_changed_cache_key_would_be_noticed(release, server, cache, tmp_path, key):
    edited = today_with_an_edit(tmp_path / "edited", f"{key} = ", f"{key} = 100 + ")

    with pytest.raises(AssertionError) as failure:
        stored.check(release, edited, server, cache)

    assert re.search(r"== (folders|objects)", str(failure.traceback[1]))


@pytest.mark.parametrize("release", RELEASES[:1], indirect=True)  # it wrote no holds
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


def test_the_simulator_finds_the_waste_and_the_slowness_of_an_earlier_policy(tmp_path_factory):
    script = f"""
import sys
from dsfetch.transfer import faults, replies
from dsfetch.transfer.policy.policy import Policy
# The names that they have today.
replies.Fault, replies.Kind, Policy.requesting = faults.Fault, faults.Kind, Policy.asking
sys.path.append({str(ROOT / "tests")!r})
from transfer.simulator import links
for seed in range(20):
    try:
        links.judge(seed)
    except AssertionError as error:
        print(error)
"""
    verdicts = released("d848efa", tmp_path_factory).python("-c", script)

    assert "times the bytes, limited by the user's line" in verdicts
    assert "as long as the user's line allows" in verdicts and "as long as loss allows" in verdicts
