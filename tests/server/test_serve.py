import gzip
import http.client
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests

import dsfetch
from support.examples import few_and_many
from support.files import MINI, MNIST_FILES, contents, files_in, noise, write

DATA = noise(3_000_000)
FILES = {"a.bin": DATA}


def through(server, name="own", cache="client"):
    return contents(dsfetch.get(name, mirror=server.url, fallback=False, cache=cache))


def test_it_serves_ranges_and_head_logs_and_stops_cleanly(cli, serve, publish, tmp_path):
    publish("own", FILES)
    dsfetch.get("own")
    server = serve()
    url = server.url + "own/a.bin"

    assert server.line == f"dsfetch mirror use {server.url}\n" and "127.0.0.1" in server.url
    assert requests.get(url, headers={"Range": "bytes=5-9"}).content == DATA[5:10]
    assert requests.head(url).headers["Content-Length"] == "3000000"
    assert requests.get(server.url + "healthz").ok
    assert "own/a.bin" in requests.get(server.url + "SHA256SUMS").text
    server.send_signal(signal.SIGTERM)
    cli.finish(server)
    assert "GET /own/a.bin 206 5" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("count", few_and_many(4, 60))
def test_many_cold_clients_cost_one_copy_on_the_uplink(serve, mirror, mnist, count):
    uplink = mirror(mnist, total_rate=4e6)
    server = serve("--mirror", uplink.url, "--no-fallback")

    def student(number):
        folder = dsfetch.get(
            "mnist", mirror=server.url, fallback=False, unpack=False, cache=f"c{number}"
        )
        return contents(folder) == mnist

    with ThreadPoolExecutor(count) as pool:
        assert all(pool.map(student, range(count)))
    assert uplink.sent <= 1.25 * sum(map(len, mnist.values()))


@pytest.mark.slow
@pytest.mark.parametrize("sized", [True, False])
def test_on_a_slow_uplink_bytes_flow_early_and_a_hang_up_does_no_harm(
    serve, mirror, register, sized
):
    register("own", FILES, uplink := mirror(FILES, total_rate=700_000), sized=sized)
    server = serve()
    with requests.get(server.url + "own/a.bin", stream=True) as early:
        assert early.raw.read(1000) == DATA[:1000] and uplink.sent < len(DATA)

    assert contents(dsfetch.get("own", mirror=server.url, cache="client")) == FILES
    assert uplink.sent <= 1.25 * len(DATA)  # so the client did not fall back to it


@pytest.mark.slow
def test_wrong_bytes_upstream_never_make_a_whole_reply(serve, mirror, register, cache):
    register("own", FILES, mirror(FILES, wrong=True, total_rate=2e6))
    server = serve()

    with pytest.raises(requests.RequestException):
        requests.get(server.url + "own/a.bin")
    with pytest.raises((dsfetch.UnavailableError, dsfetch.DataError)):
        dsfetch.get("own", mirror=server.url, fallback=False, cache="client")
    assert not files_in(cache / "blobs") and not files_in("client/blobs")


@pytest.mark.slow
def test_a_killed_server_leaves_no_bad_file_and_resumes(serve, mirror, register, cache):
    register("own", FILES, uplink := mirror(FILES, total_rate=1e6))
    server = serve()
    with requests.get(server.url + "own/a.bin", stream=True):
        uplink.wait_until_sent(2_000_000)
        server.kill()
    assert not files_in(cache / "blobs")

    assert through(serve()) == FILES
    assert uplink.sent < len(DATA) + 2_000_000


def test_nothing_outside_the_registry_is_served_or_fetched(serve, publish, mirror, cache):
    origin = publish("own", FILES, manual="https://owner.invalid/")
    private = dsfetch.fetch(write(cache.parent / "secret", DATA).as_uri())
    address = urlsplit(serve().url)
    paths = ["/FORMAT", "/../secret", "/%2e%2e/secret", "/mnist/../../secret", "/own/a.bin"]
    paths += [f"/{private.relative_to(cache)}", f"/by-hash/{files_in(cache / 'blobs')[0].name}"]

    for path in [*paths, f"/{origin.url}a.bin", "/cityscapes/gtCoarse.zip"]:
        connection = http.client.HTTPConnection(address.hostname, address.port)
        connection.request("GET", path)
        assert connection.getresponse().status == 404, path
    assert not origin.requests


def test_offline_serves_only_what_it_has_content_too(serve, publish, tmp_path):
    origin = publish("own", FILES)
    raw = gzip.decompress((MINI / MNIST_FILES[0]).read_bytes())
    entry = (MINI.parent / "fashion-mini.toml").read_text().replace("package:", origin.url)
    write(tmp_path / os.environ["DSFETCH_REGISTRY"] / "fashion-mini.toml", entry)
    dsfetch.import_files(write(tmp_path / "raw", raw))
    server = serve("--offline")

    assert requests.get(server.url + "own/a.bin").status_code == 404
    folder = dsfetch.get("fashion-mini", only=MNIST_FILES[0], mirror=server.url, cache="client")
    assert list(contents(folder).values()) == [raw] and not origin.requests


@pytest.mark.parametrize("sized", [True, False])
def test_the_cap_limits_what_is_pulled(serve, mirror, register, cache, sized):
    register("own", FILES, mirror(FILES, total_rate=1e6), sized=sized)

    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get(
            "own", mirror=serve("--max-pull", "1M").url, fallback=False, cache="c", retries=0
        )
    assert not files_in(cache / "blobs")


def test_a_token_guards_all_but_health(serve, tmp_path):
    server = serve(env={"DSFETCH_SERVE_TOKEN": "s3cret"})

    assert requests.get(server.url).status_code == 401 and requests.get(server.url + "healthz").ok
    assert requests.get(server.url, headers={"Authorization": "Bearer s3cret"}).ok
    server.url = server.url.replace("//", "//guest:s3cret@")
    assert len(through(server, "fashion-mini")) == 4
    assert "s3cret" not in server.line + (tmp_path / "log").read_text()
