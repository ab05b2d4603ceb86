"""What `rm` and `gc` free."""

import os
from pathlib import Path

import pytest

import dsfetch
from support.files import data_files, files_in, noise, write


def test_rm_frees_a_dataset_but_not_what_another_shares(cli, publish, cache):
    publish("one", {"shared.bin": noise(100), "only.bin": noise(200)})
    publish("two", {"same.bin": noise(100)})
    cli("get", "one", "two")

    cli("rm", "one")

    assert [row["name"] for row in cli.json("list", "--cached") if row["cached"]] == ["two"]
    assert len(files_in(cache / "blobs")) == 1
    cli("rm", "two")
    assert not data_files(cache)


@pytest.mark.slow
def test_rm_names_force_only_where_that_would_free_more(cli):
    path = write(Path("a.bin"), noise(100)).absolute()
    for project, version in (("ours", "v1"), ("ours", "v2"), ("theirs", "v2")):
        Path(project).mkdir(exist_ok=True)
        cli("add", f"d@{version}", path, cwd=project)

    for flags in (["--dry-run"], []):
        said = cli("rm", "d@v1", *flags, cwd="ours").out
        assert "Kept" in said and "--force" not in said
    assert "--force" in cli("rm", "d", cwd="ours").out


def test_rm_also_frees_what_earlier_pins_stored(cli, publish, cache):
    for version in (1, 2):
        publish("own", {"a.bin": noise(100, version)})
        dsfetch.get("own")

    assert "1 file of earlier pins" in cli("rm", "own", exit=2).err
    cli("rm", "own", "--yes")

    assert not data_files(cache)


def test_gc_takes_leftovers_but_no_verified_file(cli, mirror, register, publish, cache):
    files = {"a.bin": noise(500_000)}
    register("cut", files, mirror(files, die_after=100_000))
    cli("get", "cut", "--retries", 0, exit=3)
    publish("forgotten", {"b.bin": noise(10)})
    cli("get", "forgotten")
    os.remove(f"{os.environ['DSFETCH_REGISTRY']}/forgotten.toml")
    kept = data_files(cache)

    assert cli.json("gc", "--dry-run")["freed"] > 100_000
    assert files_in(cache / "partial")
    cli("gc")

    assert not files_in(cache / "partial")
    assert data_files(cache) == kept


def test_gc_deletes_nothing_in_a_folder_that_is_not_a_cache(cli, tmp_path):
    essay = write(tmp_path / "staging/essay.txt", "mine")

    cli("gc", "--cache", tmp_path)

    assert essay.exists()
