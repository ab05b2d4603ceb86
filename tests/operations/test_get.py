import gzip

import pytest

import dsfetch
from support.files import MNIST_FILES, contents, noise, write

FILES = {"images.bin": noise(300_000)}


def test_a_second_run_fetches_only_what_the_first_missed_even_from_another_mirror(mirror, register):
    first, second = mirror(FILES, cut_after=100_000, die_after=100_000), mirror(FILES)
    register("digits", FILES, first)
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("digits", retries=0)
    register("digits", FILES, second)

    assert contents(dsfetch.get("digits")) == FILES
    assert [seen.range_start for seen in second.requests] == [100_000]


def test_passing_errors_are_retried(mirror, register):
    register("digits", FILES, server := mirror(FILES, status=500, times=2))

    assert contents(dsfetch.get("digits")) == FILES
    assert len(server.requests) == 3


def test_the_folder_holds_plain_gunzipped_and_packed_files(publish):
    packed = gzip.compress(b"text")
    files = {"a/plain.txt": b"plain", "a/x.gz": packed, "y.gz": packed, "empty": b""}
    publish("own", files, by_file={"y.gz": {"unpack": False}})

    assert contents(dsfetch.get("own")) == {
        "a/plain.txt": b"plain",
        "a/x": b"text",
        "y.gz": packed,
        "empty": b"",
    }
    assert contents(dsfetch.get("own", unpack=False)) == files


def test_another_split_only_adds_files_to_the_same_folder():
    folder = dsfetch.get("fashion-mini", split="test")
    assert len(contents(folder)) == 2

    assert dsfetch.get("fashion-mini", split="train") == folder
    assert len(contents(folder)) == 4


def test_a_changed_pin_gets_a_new_folder_and_leaves_the_old(publish):
    publish("own", {"a": b"old"})
    old = dsfetch.get("own")
    publish("own", {"a": b"new"})

    assert contents(dsfetch.get("own")) == {"a": b"new"}
    assert contents(old) == {"a": b"old"}


@pytest.mark.parametrize("how", [{"flags": ["--offline"]}, {"env": {"DSFETCH_OFFLINE": 1}}])
def test_offline_opens_no_socket_and_says_how_to_get_the_files(cli, how):
    flags, env = how.get("flags", []), how.get("env", {}) | {"GUARD_NO_SOCKETS": 1}

    missed = cli("get", "mnist", "--mirror", "cn", *flags, env=env, exit=3)

    assert all(f"https://dataset.bj.bcebos.com/mnist/{name}" in missed.err for name in MNIST_FILES)
    assert "dsfetch import" in missed.err and not missed.out
    assert cli.path("get", "fashion-mini", *flags, env=env).is_dir()


def test_a_folder_is_a_mirror_even_offline(register, tmp_path):
    register("own", {"a b/é.bin": b"data"})
    write(tmp_path / "usb stick/own/a b/é.bin", b"data")

    assert contents(dsfetch.get("own", mirror="usb stick", offline=True)) == {"a b/é.bin": b"data"}


def test_a_named_mirror_is_used_first_and_alone(mirror, publish):
    origin, named = publish("digits", FILES), mirror({"digits/images.bin": FILES["images.bin"]})

    assert contents(dsfetch.get("digits", mirror=named.url)) == FILES
    assert not origin.requests


def test_no_fallback_never_leaves_the_named_mirror(mirror, publish):
    origin, named = publish("digits", FILES), mirror()

    with pytest.raises(dsfetch.UnavailableError, match="404"):
        dsfetch.get("digits", mirror=named.url, fallback=False)
    assert not origin.requests
    assert contents(dsfetch.get("digits", mirror=named.url)) == FILES
