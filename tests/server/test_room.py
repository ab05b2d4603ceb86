"""`serve` and the disk: pulls, their limits, and /healthz."""

import gc
import math
import shutil
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from dsfetch.retention import tally
from dsfetch.server.pulls import Pulls
from dsfetch.session import Session
from support.files import files_in, noise, write
from support.programs import wait_until

MB = 1_000_000


def health(server):
    reply = requests.get(server.url + "healthz")
    assert reply.status_code == (200 if reply.text == "ok\n" else 503)
    return reply.text


@pytest.mark.slow
def test_a_pull_that_died_resumes_within_max_pull(serve, mirror, register):
    files = {"a.bin": noise(7 * MB), "b.bin": noise(4 * MB, 1)}
    register("own", files, dying := mirror(files, die_after=5 * MB))
    server = serve("--max-pull", "10M", "--retries", 0, "--connections", 1)
    with pytest.raises(requests.RequestException):
        requests.get(server.url + "own/a.bin").raise_for_status()

    register("own", files, mended := mirror(files))
    requests.get(server.url + "SHA256SUMS")  # which waits for the change

    assert requests.get(server.url + "own/a.bin").content == files["a.bin"]
    assert dying.sent >= 5 * MB and mended.sent < 3 * MB and health(server) == "ok\n"
    assert requests.get(server.url + "own/b.bin").status_code == 507
    assert "--max-pull" in health(server)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("how", ["emptied", "removed"])
def test_a_cache_that_goes_shows_in_healthz_and_fills_again(cli, serve, publish, cache, how):
    publish("own", files := {"a.bin": noise(MB)})
    cli("add", "only", write(Path("only.bin"), b"the only copy"))
    server = serve()
    assert requests.get(server.url + "own/a.bin").ok and health(server) == "ok\n"

    cache.rename(cache.with_name("gone"))
    if how == "emptied":
        cache.mkdir()

    assert "emptied or removed" in health(server)
    assert requests.get(server.url + "own/a.bin").content == files["a.bin"]
    assert "1 dataset are missing" in health(server) and "emptied" not in health(server)
    cli("add", "only", "only.bin")
    assert health(server) == "ok\n"


def test_a_damaged_small_file_is_not_sent_and_shows_in_healthz(cli, serve, cache):
    cli("add", "own", write(Path("a.bin"), b"right"))
    [blob] = files_in(cache / "blobs")
    blob.chmod(0o644)
    blob.write_bytes(b"wrong")
    server = serve()

    assert requests.get(server.url + "own/a.bin").status_code == 404
    assert "1 file damaged" in health(server)


@pytest.mark.slow
def test_a_dataset_larger_than_the_cap_passes_through_and_what_is_used_stays(serve, publish, cache):
    files = {f"{n}.bin": noise(MB, n) for n in range(8)} | {"huge.bin": noise(5 * MB)}
    origin = publish("own", files)
    server = serve(env={"DSFETCH_MAX_SIZE": "4M"})

    for name in [*list(files)[:8], "1.bin"]:
        for asked in (name, "0.bin"):
            assert requests.get(f"{server.url}own/{asked}").content == files[asked]

    wait_until(lambda: len(files_in(cache / "blobs")) <= 4, 30)
    paths = [seen.path for seen in origin.requests]
    assert paths.count("/0.bin") == 1 and paths.count("/1.bin") == 2
    assert requests.get(server.url + "own/huge.bin").status_code == 507
    assert health(server) == "ok\n"


@pytest.mark.slow
def test_only_copies_over_the_cap_show_in_healthz(cli, serve):
    cli("add", "own", write(Path("a.bin"), noise(2 * MB)))
    server = serve(env={"DSFETCH_MAX_SIZE": "1M"})

    assert wait_until(lambda: "cannot be dropped" in health(server), 30)


@pytest.mark.slow
def test_a_running_server_takes_a_new_max_size(serve, publish, cache):
    publish("own", {"a.bin": noise(2 * MB)})
    settings = write(Path.home() / ".config/dsfetch/mirrors.toml", 'max_size = "9M"')
    assert requests.get(serve().url + "own/a.bin").ok and files_in(cache / "blobs")

    write(settings, 'max_size = "1024k"')

    assert wait_until(lambda: not files_in(cache / "blobs"), 30)


def test_a_pull_that_fits_does_not_wait_for_an_eviction(monkeypatch):
    monkeypatch.setenv("DSFETCH_MAX_SIZE", "9M")
    with Session({}) as session, ThreadPoolExecutor() as threads:
        session.cache.folder("")
        session.cap.start_serving()
        session.cap.apply()
        has_begun, may_end, count = threading.Event(), threading.Event(), tally.count
        monkeypatch.setattr(
            tally, "count", lambda cache: (has_begun.set(), may_end.wait(20), count(cache))[2]
        )
        eviction = threads.submit(session.cap.apply)
        has_begun.wait(20)

        session.cap.make_room(MB)

        assert not eviction.done()
        may_end.set()


@pytest.mark.system
def test_a_nearly_full_disk_gives_507_only_while_it_is_so(serve, publish, cache):
    publish("own", files := {"a.bin": noise(3 * MB)})
    cache.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=10m", "tmpfs", cache], check=True)
    try:
        server = serve()
        filler = write(cache / "filler", bytes(shutil.disk_usage(cache).free - 3_200_000))
        assert requests.get(server.url + "own/a.bin").status_code == 507
        write(cache / "more", bytes(3 * MB))
        assert "nearly full" in health(server)

        filler.unlink()

        assert requests.get(server.url + "own/a.bin").content == files["a.bin"]
        assert health(server) == "ok\n"
    finally:
        subprocess.run(["umount", "--lazy", cache], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("is_under_way", "connections"), [(True, 1), (False, 16)])
def test_a_range_near_the_end_of_a_pull_is_fetched_next(
    serve, mirror, register, is_under_way, connections
):
    data = noise(100 * MB)
    register("own", {"a.bin": data}, uplink := mirror({"a.bin": data}, total_rate=20 * MB))
    url = serve("--connections", connections).url + "own/a.bin"
    if is_under_way:
        requests.get(url, stream=True).close()

    reply = requests.get(url, headers={"Range": f"bytes={99 * MB}-{99 * MB + 9999}"})

    assert reply.content == data[99 * MB :][:10_000]
    assert 99 * MB in [seen.range_start for seen in uplink.requests] and uplink.sent < 90 * MB
    assert requests.get(url).content == data
    assert uplink.sent <= 1.05 * len(data)


def test_a_finished_pull_is_forgotten(publish):
    publish("own", {"a.bin": noise(100_000)})
    with Session({}) as session, session.scheduler:
        pulls, entry = Pulls(session, math.inf), session.registry.entry("own")
        pull = weakref.ref(pulls.start(session, entry, entry.files[0]))
        assert pull().wait(60) and pull().succeeded

        pulls.tend()

    gc.collect()
    assert pull() is None
