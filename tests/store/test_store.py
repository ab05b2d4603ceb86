"""The cache's invariants, and verify."""

import shutil
import stat
import subprocess
import sys

import pytest

import dsfetch
from support.files import contents, cut, data_files, files_in, flip_bit, noise, snapshot, write

WATCHED_LOAD = """
import sys
import dsfetch.digest
dsfetch.digest.Hasher = None
seen = []
def watch(event, args):
    is_write = event == "open" and args[2] & 3
    if is_write or event.startswith(("socket.", "fcntl.", "os.mkdir", "os.rename", "os.utime")):
        seen.append("lease" if event == "fcntl.flock" or "leases" in str(args) else (event, args))
sys.addaudithook(watch)
dsfetch.load("fashion-mini", "train")
heavy = {"requests", "urllib3", "httpx", "http.client", "ssl", "filelock", "tqdm", "detect_secrets"}
print([*dict.fromkeys(map(str, seen)), *heavy & sys.modules.keys()])
"""


def what_a_load_does():
    command = [sys.executable, "-B", "-c", WATCHED_LOAD]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def warm(cache):
    for split in ("train", "test"):
        dsfetch.load("fashion-mini", split)
    return cache


def test_a_warm_load_takes_its_lease_and_has_no_other_write_and_no_socket_or_hash(warm):
    assert what_a_load_does() == "['lease']"


def test_from_a_read_only_cache_it_has_no_write_or_lock_at_all(warm, monkeypatch):
    monkeypatch.setenv("DSFETCH_PATH", str(warm))
    monkeypatch.setenv("DSFETCH_HOME", "unused")

    assert what_a_load_does() == "[]"


def test_a_plain_copy_of_a_cache_works_and_is_hashed_once(warm, tmp_path, monkeypatch):
    copy = shutil.copytree(warm, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(warm)
    monkeypatch.setenv("DSFETCH_HOME", str(copy))
    before = snapshot(copy / "arrays")

    dsfetch.load("fashion-mini", "train")

    assert snapshot(copy / "arrays") == before
    assert what_a_load_does() == "['lease']"


def test_a_cache_has_no_links_absolute_paths_long_names_or_writable_data(warm):
    for path in warm.rglob("*"):
        assert not path.is_symlink()
        assert len(str(path.relative_to(warm))) < 100
        assert path.is_dir() or str(warm.parent).encode() not in path.read_bytes()
    assert not any(path.stat().st_mode & 0o222 for path in data_files(warm))


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_modes_follow_the_umask(cli, cache, umask):
    cli("convert", "fashion-mini", "--to", "npy", "--out", "out", umask=umask)

    for path in cache.rglob("*"):
        allowed = [0o777] if path.is_dir() else [0o666, 0o444]
        assert stat.S_IMODE(path.stat().st_mode) in [mode & ~umask for mode in allowed], path


@pytest.mark.slow
def test_one_flipped_bit_anywhere_fails_verify_and_repair_mends_it(warm):
    paths = data_files(warm)
    assert len(paths) == 14
    for path in paths:
        right = path.read_bytes()
        flip_bit(path)
        before = snapshot(warm)

        with pytest.raises(dsfetch.DataError, match=path.name):
            dsfetch.verify()
        assert snapshot(warm) == before

        assert dsfetch.verify("fashion-mini", repair=True).repaired == [path]
        assert path.read_bytes() == right


@pytest.mark.slow
def test_repair_mends_everything_at_once_with_the_right_exit_codes(cli, warm):
    right = {path: path.read_bytes() for path in data_files(warm)}
    for path in right:
        flip_bit(path)
    write(files_in(warm / "manifests")[0], "{")

    assert not cli.json("verify", exit=4)["ok"]
    cli("verify", "--repair")

    assert {path: path.read_bytes() for path in data_files(warm)} == right
    cli("verify")


def test_with_no_mirror_a_blob_is_mended_from_its_folder(publish, cache):
    server = publish("own", files := {"a.bin": noise(999)})
    dsfetch.get("own")
    server.close()
    flip_bit(blob := files_in(cache / "blobs")[0])

    dsfetch.verify(repair=True, offline=True)

    assert blob.read_bytes() == files["a.bin"]


@pytest.mark.slow
def test_what_cannot_be_mended_stays_reported(publish, cache):
    publish("own", {"a.bin": noise(999)})
    dsfetch.get("own")
    for path in data_files(cache):
        flip_bit(path)

    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.verify(repair=True, offline=True)
    with pytest.raises(dsfetch.DataError):
        dsfetch.verify()
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("own", offline=True)


def test_a_truncated_or_missing_file_is_never_handed_out(warm):
    images = dsfetch.load("fashion-mini").images.copy()
    right = contents(folder := dsfetch.get("fashion-mini"))
    for path in [*files_in(warm / "arrays"), *files_in(folder)]:
        cut(path, 100)
    files_in(folder)[0].unlink()

    assert (dsfetch.load("fashion-mini").images == images).all()
    assert contents(dsfetch.get("fashion-mini")) == right


def test_a_silently_damaged_blob_is_refetched_rather_than_unpacked(warm):
    right = contents(dsfetch.get("fashion-mini"))
    shutil.rmtree(warm / "datasets")
    for blob in files_in(warm / "blobs"):
        flip_bit(blob)

    assert contents(dsfetch.get("fashion-mini")) == right


def test_a_newer_cache_is_refused_and_left_alone(cli, warm):
    write(warm / "FORMAT", "3\n")
    before = snapshot(warm)

    for command in (["get", "fashion-mini"], ["gc"], ["rm", "fashion-mini"]):
        assert "format 3" in cli(*command, exit=2).err
    assert snapshot(warm) == before


def test_verifying_what_is_not_cached_is_no_success(cli):
    assert "not in the cache" in cli("verify", "mnist", exit=3).err
