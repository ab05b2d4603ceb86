"""Versions of a dataset share the files of their folders."""

import errno
import os
from pathlib import Path

import pytest

import dsfetch
from support.files import contents, data_files, files_in, flip_bit, noise, tar_bytes, write_all

COMMON = {"big": noise(1_100_000), **{f"a/{n}": noise(3000, n + 1) for n in range(20)}}


def version(number):
    return COMMON | {"own": noise(100, 100 + number)}


def get_versions(count, pack=lambda files: files):
    for number in range(count):
        dsfetch.add(f"d@w{number}", write_all(f"source{number}", pack(version(number))))
    return [dsfetch.get(f"d@w{number}") for number in range(count)]


def bytes_in(paths):
    return sum({path.stat().st_ino: path.stat().st_size for path in paths}.values())


def distinct(count):
    return sum(map(len, {data for number in range(count) for data in version(number).values()}))


@pytest.mark.slow
def test_any_number_of_versions_take_twice_the_distinct_bytes(cache):
    folders = get_versions(6)

    assert list(map(contents, folders)) == list(map(version, range(6)))
    assert bytes_in(data_files(cache)) == 2 * distinct(6)


def test_files_from_archives_are_shared(cache):
    folders = get_versions(3, lambda files: {"all.tar": tar_bytes(files, "w")})

    assert list(map(contents, folders)) == list(map(version, range(3)))
    assert bytes_in(files_in(cache / "datasets")) == distinct(3)


@pytest.mark.slow
def test_a_servers_client_shares_them_too(cli, serve, tmp_path):
    get_versions(3)
    url = serve().url

    for number in range(3):
        cli("get", f"d@w{number}", "--mirror", url, "--cache", "client")

    assert bytes_in(data_files(tmp_path / "client")) == 2 * distinct(3)


def test_an_edit_is_noticed_in_each_version_and_is_kept(cli, cache):
    first, second = get_versions(2)
    (first / "a/1").chmod(0o644)
    (first / "a/1").write_text("my work")

    assert "a/1" in cli("get", "d@w1").err
    assert contents(second) == version(1)
    assert contents(dsfetch.get("d@w0")) == version(0)
    assert {path.read_text() for path in files_in(cache / "rescued")} == {"my work"}
    assert (first / "a/1").samefile(second / "a/1")


def test_a_second_edit_does_not_overwrite_the_first(cache):
    for number, folder in enumerate(get_versions(2)):
        (folder / "a/1").chmod(0o644)
        (folder / "a/1").write_text(f"work {number}")
        dsfetch.get(f"d@w{number}")

    assert {path.read_text() for path in files_in(cache / "rescued")} == {"work 0", "work 1"}


def test_damage_does_not_spread_and_the_blob_repairs_all():
    first, second = get_versions(2)
    flip_bit(first / "big")
    dsfetch.add("d@w2", write_all("source2", version(2)))

    assert contents(dsfetch.get("d@w2")) == version(2)
    dsfetch.verify("d", repair=True)
    assert [contents(first), contents(second)] == [version(0), version(1)]


def test_rm_of_one_version_leaves_the_others_and_du_counts_once(cli):
    get_versions(2)
    assert cli.json("du")["datasets"][0]["unpacked"] < 1.2 * distinct(2)

    cli("rm", "d@w0", "--yes")

    assert contents(dsfetch.get("d@w1")) == version(1)
    dsfetch.verify()


@pytest.mark.parametrize("code", [errno.EPERM, errno.EMLINK])
def test_a_disk_that_refuses_links_gets_copies(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)

    assert list(map(contents, get_versions(2))) == [version(0), version(1)]


def test_another_projects_private_version_changes_no_mode(monkeypatch, tmp_path_factory):
    [first] = get_versions(1)
    monkeypatch.chdir(tmp_path_factory.mktemp("other"))
    source = write_all("private", version(1))
    Path(source, "own").chmod(0o600)
    dsfetch.add("d@w1", source)

    second = dsfetch.get("d@w1")

    assert all(path.stat().st_mode & 0o004 for path in files_in(first))
    assert not any(path.stat().st_mode & 0o077 for path in files_in(second))
