"""A failure names its cause, and a step that can work."""

import errno
import os
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from socketserver import BaseRequestHandler
from types import SimpleNamespace

import pytest
import requests
import trustme

import dsfetch
from support.files import MNIST_FILES, contents, noise, sha256, write
from support.mirror import Server
from support.proxy import tls_for

DATA = noise(1000)
FILES = {"data.bin": DATA}
AGAIN = "same command"
DAY = timedelta(days=1)


@pytest.fixture
def fails(cli):
    """fails(NAME, *flags) is the error of a `get` that exits 3."""

    def get(*words, **keywords):
        return cli("get", *words, "--retries", 0, exit=3, **keywords).err.partition("error: ")[2]

    return get


@pytest.fixture
def talker(closing):
    """talker(*replies) is the port of a server that sends a reply to each message."""

    def start(*replies):
        class Handler(BaseRequestHandler):
            def handle(self):
                for reply in replies:
                    self.request.recv(1 << 16)
                    self.request.sendall(reply)

        server = closing(Server(("127.0.0.1", 0), Handler))
        server.start()
        return server.port

    return start


def break_names(monkeypatch, code):
    def look_up(*arguments, **keywords):
        raise socket.gaierror(code, "words that say nothing")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.mark.parametrize("code", [socket.EAI_AGAIN, socket.EAI_NONAME])
def test_with_no_dns_there_is_one_line_and_then_the_files_to_fetch(fails, monkeypatch, code):
    break_names(monkeypatch, code)

    said = fails("mnist", "--mirror", "cn")

    assert said.splitlines()[0].endswith(": there is no network or no DNS.")
    assert all(f"https://dataset.bj.bcebos.com/mnist/{name}" in said for name in MNIST_FILES)
    assert said.count("://") == len(MNIST_FILES) and "dsfetch import PATH" in said
    assert AGAIN not in said and "--mirror" not in said


def test_a_listing_says_the_same_and_one_unknown_name_is_only_that(fails, monkeypatch):
    break_names(monkeypatch, socket.EAI_AGAIN)
    assert "no network or no DNS" in (said := fails("hf://lab/x")) and "--mirror" not in said

    break_names(monkeypatch, socket.EAI_NONAME)
    assert "name not found\nCheck the host's name" in fails("https://typo.invalid/data.bin")


@pytest.mark.parametrize(("has_ipv4", "words"), [(False, "is no network."), (True, "refused")])
def test_no_route_is_no_network_only_if_no_address_has_one(
    fails, mirror, monkeypatch, has_ipv4, words
):
    addresses = [("127.0.0.1", mirror(refuse=True).port)] * has_ipv4 + [("127.0.0.2", 1)]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **keywords: found)
    connect = socket.socket.connect_ex

    def connect_ex(sock, address):
        return errno.ENETUNREACH if address[0] == "127.0.0.2" else connect(sock, address)

    monkeypatch.setattr(socket.socket, "connect_ex", connect_ex)

    assert words in fails("http://localhost/data.bin")


def test_urls_that_failed_alike_share_a_line_and_v_lists_each(cli, fails, mirror, register):
    servers = [mirror() for _ in range(5)]
    register("data", FILES, *servers, locked := mirror(status=401))

    said, verbose = fails("data"), cli("get", "data", "-v", exit=3).err

    assert "5 URLs on 127.0.0.1:" in said and said.count("HTTP 404") == 1
    assert f"{locked.url}data.bin: HTTP 401" in said and ".netrc" in said and AGAIN not in said
    assert all(f"{server.url}data.bin: HTTP 404" in verbose for server in servers)


@pytest.mark.parametrize(
    ("status", "headers", "words", "may_pass"),
    [
        (502, {}, "HTTP 502", True),
        (410, {}, "has no such file", False),
        (429, {"Retry-After": "7200"}, "longer --wait", False),
        (202, {"x-amzn-waf-action": "challenge"}, "challenge that only a browser", False),
        (403, {"cf-mitigated": "challenge"}, "challenge that only a browser", False),
        (403, {"Retry-After": "60", "X-RateLimit-Remaining": "132"}, "refuses this", False),
    ],
    ids=str,
)
def test_a_status_gets_its_own_step(fails, mirror, status, headers, words, may_pass):
    server = mirror(hook=lambda handler: handler.reply(status, b"", headers))

    said = fails(server.url + "data.bin")

    assert words in said and (AGAIN in said) == may_pass


def test_a_403_is_not_waited_out_while_the_quota_lasts(mirror):
    headers = {"Retry-After": "60", "X-RateLimit-Remaining": "132"}
    server = mirror(hook=lambda handler: handler.reply(403, b"", headers))

    with pytest.raises(dsfetch.UnavailableError, match="HTTP 403"):
        dsfetch.fetch(server.url + "data.bin")
    assert len(server.requests) == 1


@pytest.mark.parametrize("site", ["figshare.com", "springernature.figshare.com"])
def test_figshares_address_for_browsers_gives_the_file(mirror, proxy, site):
    def challenge(handler):
        is_for_programs = handler.headers["Host"] == "ndownloader.figshare.com"
        return not is_for_programs and handler.reply(202, b"", {"x-amzn-waf-action": "challenge"})

    proxy(mirror({"files/3195389": DATA}, hook=challenge))

    url = f"https://{site}/ndownloader/files/3195389"
    assert dsfetch.fetch(url, sha256(DATA)).read_bytes() == DATA


def serving(certificate, *, chain=()):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pems = [certificate.private_key_pem, certificate.cert_chain_pems[0], *chain]
    context.load_cert_chain(write(Path("server.pem"), b"".join(pem.bytes() for pem in pems)))
    return context


def dated(ca, days):
    start = datetime.now(UTC) + days * DAY
    return serving(ca.issue_cert("127.0.0.1", not_before=start, not_after=start + DAY))


def with_its_own_ca(_):
    return serving((ca := trustme.CA()).issue_cert("127.0.0.1"), chain=[ca.cert_pem])


def with_old_ciphers(ca):
    context = tls_for(ca, "127.0.0.1")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    return context


def asking_for_a_certificate(ca):
    ca.configure_trust(context := tls_for(ca, "127.0.0.1"))
    context.verify_mode = ssl.CERT_REQUIRED

    def wrap_socket(sock, **keywords):
        with sock.dup() as spare:
            try:
                return context.wrap_socket(sock, **keywords)
            finally:  # a close now would be a reset, which can overtake the alert
                while spare.recv(1 << 16):
                    pass

    return SimpleNamespace(wrap_socket=wrap_socket)


TLS_FAULTS = {
    "has expired": lambda ca: dated(ca, -9),
    "not valid yet": lambda ca: dated(ca, 9),
    "for another name": lambda ca: tls_for(ca, "other.invalid"),
    "leaves out an intermediate": lambda ca: serving(ca.create_child_ca().issue_cert("127.0.0.1")),
    "no TLS that is safe": with_old_ciphers,
}


@pytest.mark.parametrize("words", TLS_FAULTS)
def test_a_sites_own_tls_fault_leads_to_a_browser_and_import(
    cli, fails, mirror, register, ca, words
):
    register("data", FILES, server := mirror(FILES, tls=TLS_FAULTS[words](ca)))

    said = fails("data")

    assert words in said and f"\n    {server.url}data.bin\nThen run: dsfetch import" in said
    assert AGAIN not in said and ("SSL_CERT_FILE" in said) == ("intermediate" in words)
    cli("import", write(Path("saved.bin"), DATA))
    assert contents(cli.path("get", "data")) == FILES


def test_other_tls_faults_are_named(fails, mirror, ca, talker):
    def error_from(tls):
        return fails(mirror(FILES, tls=tls(ca)).url + "data.bin")

    plain = talker(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    assert "CA is not trusted here\nIf you trust that CA" in error_from(with_its_own_ca)
    assert "needs a client certificate" in error_from(asking_for_a_certificate)
    assert "does not speak TLS" in fails(f"https://127.0.0.1:{plain}/data.bin")
    assert "cut as TLS began" in fails(f"https://127.0.0.1:{talker(b'')}/data.bin")


def test_certificates_that_browsers_accept(mirror, ca, monkeypatch):
    issuer = (upper := ca.create_child_ca()).create_child_ca()
    shuffled = [upper.cert_pem, trustme.CA().cert_pem, issuer.cert_pem]
    server = mirror(FILES, tls=serving(issuer.issue_cert("localhost"), chain=shuffled))
    found = socket.getaddrinfo("127.0.0.1", server.port, type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **keywords: found)

    assert dsfetch.fetch("https://localhost./data.bin").read_bytes() == DATA


def test_the_systems_cas_are_trusted(mirror, ca, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: ssl.DefaultVerifyPaths(*[""] * 6))
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(ca.path)])

    url = mirror(FILES, tls=tls_for(ca, "127.0.0.1")).url + "data.bin"
    assert dsfetch.fetch(url).read_bytes() == DATA


@pytest.mark.parametrize("address", ["mnist", "hf://lab/x", "http://data.invalid/data.bin"])
def test_a_closed_proxy_is_named_by_its_variable_and_value(fails, mirror, address):
    port = mirror(refuse=True).port
    url = f"http://ada:s3cret@127.0.0.1:{port}"

    said = fails(address, env={"https_proxy": url, "HTTP_PROXY": url})

    variable = "HTTP_PROXY" if address.startswith("http:") else "https_proxy"
    assert f"the proxy in {variable} (http://127.0.0.1:{port}): connection refused" in said
    assert "unset" in said and not any(word in said for word in (AGAIN, "s3cret", "--mirror"))


def refusal(status, *offers):
    fields = "".join(f"Proxy-Authenticate: {offer}\r\n" for offer in offers)
    return f"HTTP/1.1 {status} No\r\n{fields}Content-Length: 0\r\n\r\n".encode()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("offers", "login", "words"),
    [
        (["Negotiate", "NTLM"], "a:b@", "only a login by Negotiate or NTLM\n.*such as px"),
        (['Digest realm="a, Basic b", qop=auth'], "", "only a login by Digest\n"),
        (["NTLM", 'Basic realm="x"'], "a:b@", "refused the user name or password"),
        (['Basic realm="x"'], "", "needs a user name and password\n.*USER:PASSWORD"),
    ],
)
def test_a_proxy_that_wants_a_login_says_which(talker, monkeypatch, scheme, offers, login, words):
    monkeypatch.setenv("ALL_PROXY", f"{login}127.0.0.1:{talker(refusal(407, *offers))}")

    with pytest.raises(dsfetch.UnavailableError, match=f"proxy in ALL_PROXY .*{words}"):
        dsfetch.fetch(f"{scheme}://data.invalid/data.bin")


@pytest.mark.parametrize(
    ("value", "replies", "words"),
    [
        ('"http://{}"', [refusal(403)], "does not allow the host (HTTP 403)\nAsk the proxy's"),
        ("http://{}", [refusal(502)], "cannot reach the host (HTTP 502)"),
        ("https://{}", [refusal(400)], "does not speak TLS; write http://"),
        ("http://{}", [b"\5\xff"], "does not speak HTTP"),
        ("socks5h://{}", [refusal(400)], "does not speak SOCKS"),
        ("socks5h://a:b@{}", [b"\5\2", b"\1\1"], "refused the user name or password"),
        ("socks5h://{}", [b"\5\0", b"\5\4\0\1" + bytes(6)], "cannot reach the host"),
        ("http://{}/proxy.pac", [], "names a PAC script"),
        ("http://{}x", [], "is not valid"),
    ],
)
def test_other_mistakes_in_proxy_settings(fails, talker, value, replies, words):
    env = {"HTTPS_PROXY": value.format(f"127.0.0.1:{talker(*replies)}")}

    said = fails("https://data.invalid/data.bin", env=env)

    assert words in said and "HTTPS_PROXY" in said.splitlines()[1]


def test_the_proxy_of_a_callers_client_is_blamed_too(mirror):
    with requests.Session() as client:
        client.proxies = {"https": mirror(refuse=True).url}

        with pytest.raises(dsfetch.UnavailableError, match="client's proxy: connection refused"):
            dsfetch.fetch("https://data.invalid/data.bin", client=client, retries=0)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="there is no such limit")
def test_a_low_limit_on_open_files_only_lowers_the_connections(cli, mirror, register):
    import resource

    files = {f"{n}.bin": noise(1_100_000, n) for n in range(12)}
    register("data", files, mirror(files, rate=10e6))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    assert contents(cli.path("get", "data", "--connections", 16, preexec_fn=limit)) == files


@pytest.mark.parametrize("allowed", [0, 3])
def test_a_low_limit_on_threads_slows_a_download_or_is_named(
    cli, mirror, register, monkeypatch, allowed
):
    files = {f"{n}.bin": noise(1_100_000, n) for n in range(3)}
    register("data", files, mirror(files))
    start, room = threading.Thread.start, threading.Semaphore(allowed)

    def start_if_allowed(thread):
        if thread.name.startswith("dsfetch") and not room.acquire(blocking=False):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_if_allowed)

    done = cli("get", "data", exit=0 if allowed else 1)

    assert contents(done.out.strip()) == files if allowed else "ulimit -u" in done.err
