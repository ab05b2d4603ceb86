"""`serve` with silent and malformed clients, and behind a proxy."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from aiohttp.test_utils import make_mocked_request

from dsfetch.server import clients
from support.files import noise, write
from support.programs import nginx

DATA = noise(100_000)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs limits and signals")


@pytest.fixture
def connect(closing):
    def to(server, data=b""):
        address = urlsplit(server.url)
        connection = closing(socket.create_connection((address.hostname, address.port), 60))
        connection.sendall(data)
        return connection

    return to


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("hard", [4096, 1024])
def test_1100_silent_connections_lock_nobody_out_and_delay_no_exit(
    cli, serve, connect, hard, tmp_path
):
    import resource

    files = resource.RLIMIT_NOFILE
    soft, most = resource.getrlimit(files)
    resource.setrlimit(files, (max(soft, 2048), most))
    cli("add", "own", write(Path("a.bin"), DATA))
    server = serve("--token", "t", preexec_fn=lambda: resource.setrlimit(files, (1024, hard)))
    silent = [connect(server, b"GET / HT" * (number % 2)) for number in range(1100)]

    reply = requests.get(server.url + "own/a.bin", auth=("", "t"), timeout=20)

    assert reply.content == DATA
    if hard == 1024:
        assert silent[0].recv(1) == b""
    server.send_signal(signal.SIGTERM)
    assert server.wait(8) == 0 and "warning" not in (tmp_path / "log").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_a_request_that_never_ends_is_closed(serve, connect):
    server = serve()
    connections = [connect(server, data) for data in (b"", b"GET / HTTP/1.1\r\nHost: x")]

    assert [connection.recv(1) for connection in connections] == [b"", b""]


@pytest.mark.slow
@on_linux
def test_sigterm_does_not_wait_for_a_client_that_has_stopped_reading(cli, serve, connect, tmp_path):
    cli("add", "own", write(Path("a.bin"), noise(30_000_000)))
    server = serve()
    assert connect(server, b"GET /own/a.bin HTTP/1.1\r\nHost: x\r\n\r\n").recv(12).endswith(b"200")

    server.send_signal(signal.SIGTERM)

    assert server.wait(8) == 0 and "warning" not in (tmp_path / "log").read_text()


@on_linux
@pytest.mark.slow
def test_files_and_the_exit_wait_for_no_page_and_no_hash(cli, serve, connect, register, cache):
    cli("add", "own", write(Path("a.bin"), DATA), write(Path("small"), b"small"))
    register("many", {f"{n}.bin": b"%d" % n for n in range(2000)})
    register("huge", {"huge": b""}, each={"size": 1 << 40, "sha256": "a" * 64})
    os.truncate(write(cache / "blobs/aa" / ("a" * 64), b""), 1 << 40)  # hashing it takes hours
    server = serve()
    for path in [b"/huge/huge"] * 100 + [b"/many/?q=1", b"/"] * 10:
        connect(server, b"GET %s HTTP/1.1\r\nHost: x\r\n\r\n" % path * 20)

    assert requests.get(server.url + "own/small", timeout=10).content == b"small"
    assert requests.get(server.url + "own/a.bin", timeout=10).content == DATA
    server.send_signal(signal.SIGTERM)
    assert server.wait(10) == 0


def test_each_malformed_request_is_one_line_of_the_log(serve, connect, tmp_path):
    server = serve()
    before = (tmp_path / "log").read_text()
    malformed = [
        b"\x16\x03\x01\x02\x00\x01\x00\r\n\r\n",
        b"GET / HTTP/9\r\n\r\n",
        b"GET / HTTP/1.1\r\nAuthorization s3cret\r\n\r\n",
        b"GET /" + b"a" * 20_000 + b" HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
        b"GET //[ HTTP/1.1\r\nHost: [:x\r\n\r\n",
        b"GET /\xff%00%1b HTTP/1.1\r\nHost: x\r\n\r\n",
    ]

    for request in malformed:
        assert re.fullmatch(rb"HTTP/1\.. 40[04]", connect(server, request).recv(12))

    lines = (tmp_path / "log").read_text().removeprefix(before).splitlines()
    lines = [line for line in lines if not line.startswith(("For Hugging", "Only this"))]
    assert len(lines) == len(malformed) and "s3cret" not in str(lines)
    assert all(re.match(r"\d{4}-\d\d-\d\dT\S+ 127\.0\.0\.1 ", line) for line in lines)


@pytest.mark.parametrize(
    ("peer", "address", "base"),
    [
        ("127.0.0.1", "192.0.2.7", "https://lab.example/data/"),
        ("::1", "192.0.2.7", "https://lab.example/data/"),
        ("192.0.2.1", "192.0.2.1", "http://inner:8000/"),
    ],
)
def test_only_a_proxy_on_this_machine_speaks_for_a_client(peer, address, base):
    told = {
        "For": "10.0.0.1, 192.0.2.7",
        "Proto": "https",
        "Host": "lab.example",
        "Prefix": "/data",
    }
    headers = {f"X-Forwarded-{key}": value for key, value in told.items()} | {"Host": "inner:8000"}
    request = make_mocked_request("GET", "/", headers).clone(remote=peer)

    assert (clients.address_of(request), clients.base_url(request)) == (address, base)


@pytest.mark.system
def test_behind_nginx_with_tls_and_a_prefix(cli, serve, ca, tmp_path):
    cli("add", "own", write(Path("a.bin"), DATA))
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := tmp_path / "key")
    directives = f"""
        ssl_certificate {key}; ssl_certificate_key {key};
        location /data/ {{
            proxy_pass {serve().url};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Prefix /data;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }}"""
    with nginx(tmp_path, listen="ssl", directives=directives) as (url, _):
        curl = ["curl", "-fs", "--cacert", ca.path, "--interface", "127.0.0.9"]
        curl += ["-H", "X-Forwarded-For: 192.0.2.1"]
        page = subprocess.check_output([*curl, url + "data/"], text=True)
        assert subprocess.check_output([*curl, url + "data/own/a.bin"]) == DATA

    assert f"mirror use {url}data/" in page
    assert re.search(r"T\d\d:\d\d\S+ 127.0.0.9 GET /own/a.bin 200", (tmp_path / "log").read_text())
