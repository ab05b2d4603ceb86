"""`serve` on a bad link, with a rate limit, out of descriptors, and restarted."""

import contextlib
import sys
import time

import pytest
import requests

import dsfetch
from support.files import contents, noise

MB = 1_000_000
DATA = noise(4 * MB)
FILES = {"data.bin": DATA}
SMALL = {f"{n}.bin": noise(1000, n) for n in range(64)}


@pytest.mark.usefixtures("fast_clock")
def test_a_server_limits_the_rate_of_all_its_pulls_together(serve, publish):
    files = {f"{n}.bin": noise(100_000, n) for n in range(5)}
    publish("own", files)
    server, start = serve("--limit-rate", "200k"), time.monotonic()

    assert contents(dsfetch.get("own", mirror=server.url, fallback=False, cache="client")) == files
    assert time.monotonic() - start >= 2.2  # a floor, which no slow machine can break


def test_a_range_of_a_file_being_pulled_is_answered_once_it_is_in(serve, mirror, register):
    register("own", FILES, mirror(FILES, stall_after=MB, die_after=MB))

    reply = requests.get(serve().url + "own/data.bin", headers={"Range": "bytes=5-999"}, timeout=30)

    assert (reply.status_code, reply.content) == (206, DATA[5:1000])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_server_with_no_descriptor_left_says_503(serve, publish):
    import resource

    publish("own", FILES)
    dsfetch.get("own")
    server = serve()
    with requests.Session() as client:
        assert client.get(server.url + "own/data.bin").ok
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))

        assert client.get(server.url + "own/data.bin").status_code == 503

        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
        assert client.get(server.url + "own/data.bin").content == DATA


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_a_client_outlasts_a_restart_of_the_server(cli, serve, mirror, register):
    register("own", FILES, uplink := mirror(FILES, total_rate=MB))
    server = serve()
    client = cli.start("get", "own", "--mirror", server.url, "--no-fallback", "--cache", "client")
    uplink.wait_until_sent(2 * MB)
    server.kill()
    time.sleep(5)  # longer than a mirror that has never answered is retried

    serve("--port", server.url.split(":")[2].strip("/"))

    assert contents(cli.finish(client).out.strip()) == FILES


@pytest.mark.usefixtures("fast_clock")
def test_one_files_errors_do_not_keep_a_server_from_pulling_others(serve, mirror, register):
    register("own", SMALL, mirror(SMALL, hook=lambda h: h.path == "/0.bin" and h.reply(500)))
    server = serve()
    with contextlib.suppress(requests.RequestException):
        requests.get(server.url + "own/0.bin")

    assert requests.get(server.url + "own/1.bin").content == SMALL["1.bin"]
