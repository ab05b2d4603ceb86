"""What one user of a machine can do to another, and see of hers."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest
import requests

from support.files import contents, files_in, noise, sha256, write
from support.users import LAB, OTHERS, User

pytestmark = pytest.mark.system
SECRET = "patient 17 is ill"


@pytest.fixture
def place(monkeypatch):
    """Unlike pytest's own folders, anyone can enter it."""
    (path := Path(tempfile.mkdtemp())).chmod(0o755)
    monkeypatch.delenv("DSFETCH_HOME")
    yield path
    shutil.rmtree(path)


@pytest.fixture
def ada(place):
    return User(5001, LAB, place)


@pytest.fixture
def bob(place):
    return User(5002, LAB, place)


@pytest.fixture
def eve(place):
    return User(5003, OTHERS, place)


@pytest.fixture
def lab_cache(place, monkeypatch):
    (cache := place / "cache").mkdir()
    os.chown(cache, 0, LAB)
    cache.chmod(0o2775)
    monkeypatch.setenv("DSFETCH_HOME", str(cache))
    return cache


def test_a_colleagues_repair_leaves_a_file_that_he_cannot_read(ada, bob, lab_cache):
    ada.sh(f"umask 077; echo {SECRET} > notes.txt")
    ada("add", "notes", "notes.txt", umask=0o077)
    ada.sh("rm notes.txt")

    for command in (["verify"], ["verify", "--repair"]):
        done = bob(*command, exit=1)
        assert "permission" in (done.out + done.err).lower() and "Repaired" not in done.out
    bob("gc", "--archives", "--arrays")

    assert contents(ada.path("get", "notes")) == {"notes.txt": f"{SECRET}\n".encode()}
    assert not bob.finds(SECRET, lab_cache)


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_a_colleagues_repair_loses_no_edit(ada, bob, lab_cache, umask):
    ada.sh("echo first > labels.csv")
    ada("add", "own", "labels.csv", umask=umask)
    file = ada.path("get", "own", umask=umask) / "labels.csv"
    ada.sh(f"chmod u+w {file}; echo my work >> {file}")

    repair = bob.start("verify", "--repair", umask=umask)
    repair.communicate()

    assert b"first\nmy work\n" in contents(lab_cache).values()
    assert "Traceback" not in str(repair.communicate()) and repair.returncode in (0, 1, 4)


def test_a_group_shares_public_data_whatever_the_umask_of_the_first(ada, bob, lab_cache, mirror):
    server = mirror({"a.bin": (data := noise(2_000_000))})
    words = ("get", server.url + "a.bin", "--sha256", sha256(data))
    folder = ada.path(*words)
    server.close()

    assert bob.path(*words) == folder
    assert bob.path("get", "fashion-mini").is_relative_to(lab_cache)


def test_the_default_cache_is_its_owners_alone(ada, bob):
    ada.sh(f"echo {SECRET} > notes.txt")
    ada("add", "notes", "notes.txt")
    cache = ada.path("get", "notes").parents[1]
    assert not bob.finds(SECRET, cache)

    cache.chmod(0o755)  # as a release made it
    ada("get", "fashion-mini")
    assert not bob.finds(SECRET, cache)

    cache.chmod(0o2775)  # on purpose
    ada("add", "more", "notes.txt")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o2775 and bob.finds(SECRET, cache)


@pytest.mark.parametrize("closing", ["chmod 600 data/t.csv", "chmod 700 data"])
def test_no_copy_of_a_private_file_is_more_readable(ada, bob, lab_cache, place, closing):
    ada.sh(f"mkdir data; printf 'note,label\\n{SECRET},1\\nx,0\\n' > data/t.csv; {closing}")

    assert "--include-gated" in ada("add", "own", "data").err
    ada("get", "own", "--out", "out")
    ada("convert", "own", "--to", "parquet", "--out", "converted")
    ada("bundle", "own", "--out", "own.tar", exit=2)
    ada("bundle", "own", "--out", "own.tar", "--include-gated")

    assert ada.finds(SECRET, lab_cache) and not bob.finds(SECRET, place)
    server = ada.start("serve", "--port", 0)
    try:
        url = server.stdout.readline().split()[-1]
        [blob] = files_in(lab_cache / "blobs")
        for path in ("own/t.csv", f"by-hash/{blob.name}"):
            assert not requests.get(url + path).ok
    finally:
        server.kill()
        server.communicate()


def test_what_needed_a_login_is_for_the_group_and_not_for_all(ada, bob, eve, lab_cache, mirror):
    server = mirror({"a.txt": SECRET.encode()}, authorization="Basic YWRhOnB3")
    ada.sh("umask 077; echo machine 127.0.0.1 login ada password pw > .netrc")

    ada("add", "own", server.url + "a.txt", umask=0o002)
    ada("get", "own", umask=0o002)

    assert bob.finds(SECRET, lab_cache) and not eve.finds(SECRET, lab_cache)


def test_a_project_file_that_a_stranger_left_above_is_refused(ada, eve, place):
    (public := place / "tmp").mkdir()
    public.chmod(0o1777)
    eve.sh(f"cd {public}; echo hers > x.txt")
    eve("add", "fashion-mini", "x.txt", cwd=public)
    ada.sh(f"mkdir {public}/job")

    refused = ada("get", "fashion-mini", cwd=public / "job", exit=2)

    assert f"{public}/dsfetch.toml belongs to user 5003" in refused.err
    ada.sh(f"touch {public}/job/dsfetch.toml")  # as the message says
    assert len(files_in(ada.path("get", "fashion-mini", cwd=public / "job"))) == 4


def test_a_colleagues_project_in_a_groups_folder_works(ada, bob, lab_cache, place):
    (project := place / "project").mkdir()
    os.chown(project, 0, LAB)
    project.chmod(0o2775)
    for name in ("a", "b"):
        write(project / name, name)

    ada("add", "first", "a", cwd=project, umask=0o002)
    bob("add", "second", "b", cwd=project, umask=0o002)

    assert contents(bob.path("get", "first", cwd=project, umask=0o002)) == {"a": b"a"}
    assert contents(ada.path("get", "second", cwd=project, umask=0o002)) == {"b": b"b"}


@pytest.mark.parametrize("closing", ["chmod 600 t.csv", ""])
def test_gating_a_dataset_later_closes_the_copies_that_only_it_needs(ada, eve, lab_cache, closing):
    ada.sh("echo my-secret > t.csv; echo for-all > p.csv")
    for name, files in {"own": ["t.csv", "p.csv"], "public": ["p.csv"]}.items():
        ada("add", name, *files)
        ada("get", name)
    assert eve.finds("my-secret", lab_cache)

    ada.sh(closing)
    ada("add", "own", "t.csv", "p.csv", *([] if closing else ["--gated"]))

    assert not eve.finds("my-secret", lab_cache) and eve.finds("for-all", lab_cache / "blobs")
    assert contents(ada.path("get", "own"))["t.csv"] == b"my-secret\n"


def test_a_shared_cache_that_its_owner_has_closed_is_passed_over(ada, bob, place):
    ada("get", "fashion-mini", "--cache", closed := ada.home / "c")
    closed.chmod(0o700)

    done = bob("get", "fashion-mini", "--cache", "own", env={"DSFETCH_PATH": closed})

    assert f"may not read the cache at {closed}" in done.err


def test_colleagues_add_to_one_wanted_list_and_share_the_import_of_volumes(ada, bob, lab_cache):
    for user in (ada, bob):
        user("get", f"https://lab.example/{user.uid}.bin", "--offline", exit=3)
    assert bob("wanted").out.count("https://lab.example/") == 2
    ada.sh("seq 40000 > big.txt")
    ada("add", "big", "big.txt", "--cache", "outside")
    parts = ada("bundle", "big", "--out", "in.tar", "--volume", "100k", "--cache", "outside")

    for user, part in zip((ada, bob, ada), parts.out.split(), strict=True):
        user("import", ada.home / part)

    assert contents(bob.path("get", "big")) == {"big.txt": (ada.home / "big.txt").read_bytes()}


def test_the_machines_cap_drops_a_colleagues_download_and_not_her_only_copy(
    ada, bob, lab_cache, mirror, place
):
    host = mirror({"x.bin": (public := noise(100_000))})
    ada.sh(f"echo {SECRET} > notes.txt")
    ada("add", "notes", "notes.txt")
    ada("add", "public", host.url + "x.bin")
    write(place / "etc/dsfetch/mirrors.toml", 'max_size = "20k"')

    bob.sh(f"XDG_CONFIG_DIRS={place}/etc {sys.executable} -B -m dsfetch gc")

    assert [path.name for path in files_in(lab_cache / "blobs")] == [sha256(f"{SECRET}\n".encode())]
    bob.sh(f"cp {ada.home}/dsfetch.toml .")
    assert contents(bob.path("get", "public")) == {"x.bin": public}
    assert (lab_cache / "receipts").read_text().count(sha256(public)) == 2


def test_a_group_shares_versions_and_files_in_place(ada, bob, lab_cache):
    ada.sh("mkdir data; echo same > data/same; echo 1 > data/own")
    ada("add", "d@w1", "data")
    ada.sh("echo 2 > data/own")
    ada("add", "d@w2", "data")
    ada("add", "lying", "data", "--in-place")
    ada.sh("touch data/same")
    bob.sh(f"cp {ada.home}/dsfetch.toml .")

    first, second = ada.path("get", "d@w1"), bob.path("get", "d@w2")

    assert contents(second) == {"same": b"same\n", "own": b"2\n"}
    assert (first / "same").stat().st_uid != (second / "same").stat().st_uid
    assert bob.path("get", "lying") == ada.path("get", "lying") == ada.home / "data"
    bob("verify")
