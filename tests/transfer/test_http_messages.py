"""Odd and damaged replies, byte for byte, and the connections that carry them."""

import gzip
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import dsfetch
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols import pooled
from dsfetch.transfer.protocols.client import Control, Request
from dsfetch.transfer.protocols.network.dialer import Dialer
from dsfetch.transfer.protocols.pooled import PooledClient
from support.files import contents, noise, sha256
from support.hubs import Repo
from support.proxy import tls_for

DATA = b"The quick brown fox. " * 20
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n%X;a=b\r\n%s\r\n0\r\n" % (len(DATA), DATA)


def whole(body=DATA, fields=b""):
    return OK + fields + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def compressed(coding, body):
    return whole(body, b"Content-Encoding: %s\r\n" % coding)


@pytest.fixture
def fetch_reply(mirror):
    """fetch_reply(raw) gets a file with no pin, from a server that sends `raw` and hangs up."""
    replies = []

    def send(handler):
        handler.close_connection = True
        handler.wfile.write(replies[-1])
        return True

    server = mirror(hook=send)

    def fetch(raw, name="data.bin"):
        replies.append(raw)
        return dsfetch.fetch(server.url + name, retries=0).read_bytes()

    return fetch


READABLE = {
    "no CRLF after the last chunk": CHUNKED,
    "a trailer": CHUNKED + b"Trailer: x\r\n\r\n",
    "the same length twice": whole(fields=b"Content-Length: %d\r\n" % len(DATA)),
    "no length": b"HTTP/1.0 200\n\n" + DATA,
    "interim replies": b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hints\r\nLink: <a>\r\n\r\n" + whole(),
    "deflate": compressed(b"deflate", zlib.compress(DATA)),
    "deflate with no header": compressed(b"Deflate", zlib.compress(DATA, wbits=-15)),
    "gzip in parts": compressed(b"x-gzip", gzip.compress(DATA[:9]) + gzip.compress(DATA[9:])),
    "two codings": compressed(b"deflate, gzip", gzip.compress(zlib.compress(DATA))),
    "a word that is no coding": compressed(b"utf-8", DATA),
}
UNREADABLE = {
    "two different lengths": whole(fields=b"Content-Length: 5\r\n"),
    "with br": compressed(b"br", DATA),
    "Transfer-Encoding": CHUNKED.replace(b"chunked", b"gzip, chunked"),
    "was cut": compressed(b"deflate", zlib.compress(DATA)[:-9]),
    "not HTTP": b"SSH-2.0-OpenSSH\r\n",
    "too many headers": OK + b"a: b\r\n" * 600,
    "has too many": b"HTTP/1.1 102 Processing\r\n\r\n" * 600,
    "reply has too": OK + b"a" * 200_000,
}


@pytest.mark.parametrize("case", READABLE)
def test_an_odd_reply_gives_the_right_bytes(fetch_reply, case):
    assert fetch_reply(READABLE[case]) == DATA


@pytest.mark.parametrize("words", UNREADABLE)
def test_a_reply_that_cannot_be_trusted_is_refused(fetch_reply, words):
    with pytest.raises(dsfetch.UnavailableError, match=words):
        fetch_reply(UNREADABLE[words])


def test_a_label_is_not_believed_where_it_only_names_the_files_format(fetch_reply):
    packed = gzip.compress(DATA)

    assert fetch_reply(compressed(b"zstd", DATA), "a.zst") == DATA
    assert fetch_reply(compressed(b"gzip", packed), "b.gz") == packed
    assert fetch_reply(compressed(b"deflate", zlib.compress(packed)), "c.gz") == packed


@pytest.mark.parametrize("at", [9, len(OK), len(OK) + 8, len(whole()) - len(DATA) - 2])
def test_a_head_that_is_cut_is_not_an_empty_file(fetch_reply, at):
    with pytest.raises(dsfetch.UnavailableError, match="was cut"):
        fetch_reply(whole()[:at])


@pytest.mark.parametrize("http2", [False, True])
def test_a_signed_url_is_sent_as_it_is_spelled(mirror, ca, http2):
    server = mirror({"data.bin": DATA}, tls=tls_for(ca, "127.0.0.1"))

    dsfetch.fetch(server.url + "data.bin?s=a%2fb[0]", sha256(DATA), http2=http2)

    assert server.requests[0].path == "/data.bin?s=a%2fb[0]" and server.connections == 1


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
def test_a_connection_that_the_server_has_given_up_costs_no_retry(mirror, register, last_words):
    def answer_once(handler):
        if was_used := hasattr(handler, "was_used"):
            handler.close_connection = True
            handler.wfile.write(last_words)
        handler.was_used = True
        return was_used

    files = {f"{n}.bin": noise(100, n) for n in range(3)}
    register("data", files, mirror(files, hook=answer_once))

    assert contents(dsfetch.get("data", retries=0, connections=1)) == files


def test_a_host_keeps_as_many_connections_as_were_allowed(mirror, closing):
    together = threading.Barrier(20, timeout=30)
    server = mirror({"f": b"x"}, hook=lambda handler: together.wait() < 0)
    client = closing(PooledClient(Dialer(Tuning()), 20))

    def fetch(_):
        reply = client.send(Request(server.url + "f", dict), Control())
        data = b"".join(reply.read(100))
        reply.close()
        return data

    with ThreadPoolExecutor(20) as pool:
        for _ in range(2):
            assert list(pool.map(fetch, range(20))) == [b"x"] * 20
    assert server.connections == 20


def test_a_listing_and_its_download_share_a_connection(hubs):
    hubs.hf["lab/x"] = Repo({"a.txt": DATA})

    assert contents(dsfetch.get("hf://lab/x")) == {"a.txt": DATA}
    assert hubs.proxy.hosts.count("huggingface.co") == 1


def test_a_handshake_that_hangs_holds_up_no_other(mirror, ca, closing, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")  # so that truststore is used
    monkeypatch.setattr("certifi.where", lambda: str(ca.path))
    hole = closing(socket.create_server(("127.0.0.1", 0)))
    good = mirror({"data.bin": DATA}, tls=tls_for(ca, "127.0.0.1"))
    urls = [f"https://127.0.0.1:{hole.getsockname()[1]}/data.bin", good.url + "data.bin"]

    assert dsfetch.fetch(urls, sha256(DATA), timeout=600).read_bytes() == DATA


def test_connections_that_a_busy_moment_has_left_are_closed_a_minute_later(
    mirror, closing, monkeypatch
):
    now = 0
    monkeypatch.setattr(pooled, "time", SimpleNamespace(monotonic=lambda: now))
    client = closing(PooledClient(Dialer(Tuning()), 20))
    busy, steady = mirror({"a": b"a"}), mirror({"a": b"a"})

    def ask(host, at_once):
        replies = [client.send(Request(host.url + "a", dict), Control()) for _ in range(at_once)]
        for reply in replies:
            assert b"".join(reply.read(10)) == b"a"
            reply.close()

    ask(busy, 5)
    now = 50
    ask(busy, 5)
    assert busy.connections == 5
    for _ in range(2):
        now += 50
        ask(steady, 1)
    ask(busy, 5)

    assert (busy.connections, steady.connections) == (10, 1)
