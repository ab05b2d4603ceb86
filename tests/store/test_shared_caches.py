import os
import sys

import pytest

import dsfetch
from conftest import Command
from support.files import contents, files_in, noise, snapshot, tar_bytes

FILES = {"a.bin": noise(3_000_000)}


def as_user(uid):
    """dsfetch under another uid. It may read the checkout, but writes only where modes allow."""
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    ids = [f"--reuid={uid}", "--regid=5000", "--clear-groups"]
    return Command(["setpriv", *ids, *reading, sys.executable, "-B", "-m", "dsfetch"])


def test_an_admins_cache_is_used_in_place_and_never_written(cli, tmp_path, cache, monkeypatch):
    admin = tmp_path / "admin"
    dsfetch.load("fashion-mini", "train", cache=admin)
    before = snapshot(admin)
    monkeypatch.setenv("DSFETCH_PATH", str(admin))

    assert dsfetch.load("fashion-mini", "train").images.filename.is_relative_to(admin)
    assert not cache.exists()
    assert dsfetch.load("fashion-mini", "test").images.filename.is_relative_to(cache)
    for command in (["verify"], ["gc", "--archives"], ["rm", "fashion-mini"]):
        cli(*command)
    assert snapshot(admin) == before


@pytest.mark.slow
def test_gc_and_rm_are_safe_beside_running_jobs(cli, mirror, register):
    members = {f"{n}.bin": noise(9000, n) for n in range(500)}
    files = {"a.tar": tar_bytes(members, "w")}
    register("own", files, server := mirror(files, total_rate=1.5e6))
    train = dsfetch.load("fashion-mini")
    total = train.images.sum()
    job = cli.start("get", "own")
    server.wait_until_sent(1)

    cli("rm", "own", "fashion-mini")
    while job.poll() is None:
        cli("gc", "--archives")

    assert contents(cli.finish(job).out.strip()) == members
    assert server.sent <= 1.25 * len(files["a.tar"]) and train.images.sum() == total


@pytest.mark.system
def test_two_users_share_a_group_writable_cache(mirror, register, cache):
    cache.mkdir()
    os.chown(cache, 0, 5000)
    cache.chmod(0o2775)
    register("own", FILES, server := mirror(FILES, total_rate=1e6))
    ada, bob = as_user(5001), as_user(5002)
    with server.holding_replies() as asked:
        first = ada.start("get", "own", umask=0o002)
        assert asked.wait(60)
        second = bob.start("get", "own", umask=0o002)
        assert f"Waiting for process {first.pid}" in second.stderr.readline()
    server.wait_until_sent(2_000_000)

    first.kill()

    assert contents(bob.finish(second).out.strip()) == FILES
    assert server.sent < 5_000_000
    for command in (["get", "fashion-mini"], ["verify"], ["gc"], ["rm", "own"]):
        ada(*command, umask=0o002)
    bob("rm", "fashion-mini", umask=0o002)
    assert not files_in(cache / "blobs") and not files_in(cache / "partial")
