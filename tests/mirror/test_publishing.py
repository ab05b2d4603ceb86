"""Several people sync to one mirror. What is published stays as it is."""

import json
from pathlib import Path

import fsspec
import pytest

from support.files import contents, flip_bit, noise, snapshot, write_all
from support.programs import seaweedfs


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.system)])
def site(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield str(tmp_path / "site")
        return
    with seaweedfs(tmp_path / "s3") as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield "s3://lab/site"


@pytest.fixture
def colleague(cli, tmp_path):
    """colleague(who, name, text) pins a dataset in her project. Returns keywords for `cli`."""

    def add(who, name, text):
        keywords = {"cwd": tmp_path / who, "env": {"DSFETCH_HOME": tmp_path / who / "cache"}}
        write_all(tmp_path / who, {"data/a.txt": text})
        (tmp_path / who / "dsfetch.toml").touch()
        cli("add", name, "data", "--replace", **keywords)
        return keywords

    return add


def read(site, path):
    with fsspec.open(f"{site}/{path}", skip_instance_cache=True) as stream:
        return stream.read()


def published(site):
    return sorted(json.loads(read(site, "index.json"))["datasets"])


@pytest.mark.slow
@pytest.mark.parametrize("path", ["own/a.txt", "SHA256SUMS", "index.json"])
def test_a_file_that_no_index_lists_is_not_replaced(cli, colleague, tmp_path, path):
    site, ada = write_all(tmp_path / "www", {path: "somebody's"}), colleague("ada", "own", "mine")

    for flags in ([], ["--prune"]):
        process = cli.start("mirror", "sync", site, *flags, **ada)
        assert Path(path).name in process.communicate()[1] and process.returncode in (2, 4)

    assert contents(site) == {path: b"somebody's"}


@pytest.mark.slow
def test_syncs_at_once_all_count(cli, colleague, site):
    names = [f"set{n}" for n in range(5)]
    people = [colleague(name, name, noise(300_000, at)) for at, name in enumerate(names)]

    for process in [cli.start("mirror", "sync", site, **one) for one in people]:
        cli.finish(process)

    assert published(site) == names and read(site, "SHA256SUMS").count(b"\n") == len(names)
    cli("mirror", "sync", site, "--check")


def test_a_published_version_is_fixed(cli, colleague, site):
    cli("mirror", "sync", site, **colleague("ada", "photos@v4", "ada's"))
    bob = colleague("bob", "photos@v4", "bob's")

    assert "photos@v4" in cli("mirror", "sync", site, exit=2, **bob).err
    assert read(site, "photos/a.txt") == b"ada's"

    cli("mirror", "sync", site, "--force", **bob)
    assert read(site, "photos/a.txt") == b"bob's"


@pytest.mark.slow
@pytest.mark.parametrize("versions", [("@v1", "@v2"), ("@spring", "@autumn"), ("", "")])
def test_a_sync_from_an_old_commit_does_not_take_the_mirror_back(
    cli, colleague, tmp_path, versions
):
    site, (old, new) = tmp_path / "site", (f"photos{version}" for version in versions)
    behind = colleague("bob", old, "old")
    for name, text in [(old, "old"), (new, "new")]:
        cli("mirror", "sync", site, **colleague("ada", name, text))

    assert "--force" in cli.start("mirror", "sync", site, **behind).communicate()[1]
    assert read(site, "photos/a.txt") == b"new"

    cli("mirror", "sync", site, "--force", **behind)
    assert read(site, "photos/a.txt") == b"old"


def test_dry_run_shows_what_would_go_and_a_sync_lists_each_removal(cli, colleague, tmp_path):
    site = tmp_path / "site"
    cli("mirror", "sync", site, **colleague("bob", "b", "bob's"))
    ada, before = colleague("ada", "a", "ada's"), snapshot(site)
    command = ("mirror", "sync", site, "a", "--prune")

    planned = cli.json(*command, "--dry-run", **ada)
    shown = cli(*command, "--dry-run", **ada).out

    assert snapshot(site) == before and "b/a.txt" in shown
    assert (planned["written"], planned["removed"]) == (["a/a.txt"], ["b/a.txt"])
    assert "b/a.txt" in cli(*command, **ada).out and published(site) == ["a"]


def test_dry_run_downloads_nothing_and_makes_no_folder(cli, publish):
    server = publish("own", {"a.bin": b"a"})

    assert cli.json("mirror", "sync", "site", "own", "--dry-run")["written"] == ["own/a.bin"]
    assert not server.requests and not Path("site").exists()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("path", ["photos/a.txt", "by-hash/" + "?" * 64], ids=["name", "hash"])
def test_a_sync_mends_what_check_has_found(cli, colleague, tmp_path, path):
    site = tmp_path / "site"
    for version in ("v1", "v2"):
        cli("mirror", "sync", site, **(ada := colleague("ada", f"photos@{version}", version)))
    before = contents(site)
    flip_bit(*site.glob(path))

    cli("mirror", "sync", site, "--check", exit=4)
    cli("mirror", "sync", site, **ada)

    assert contents(site) == before
