"""`run`: each of its safety rules."""

import os
import ssl
import sys
from pathlib import Path

import pytest
import trustme

from dsfetch.proxy.authority import Authority
from support.child import SCRIPT_START, everything_under, site
from support.files import noise, sha256, write
from support.proxy import Proxy

DATA = noise(50_000)
LAB = site("https://lab.example/")
MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/t10k-labels-idx1-ubyte.gz"
ISSUER = """
    import base64, http.client
    from urllib.parse import urlsplit
    proxy = urlsplit(os.environ["https_proxy"])
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    for host in sys.argv[1:]:
        connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
        connection.set_tunnel(host, headers={"Proxy-Authorization": "Basic " + login})
        connection.connect()
        print("dsfetch" in str(connection.sock.getpeercert()["issuer"]))
"""


def claim(name, url):
    return f'[[datasets.{name}.files]]\nname = "a"\nsha256 = "{sha256(DATA)}"\nurls = "{url}"\n'


def test_with_no_password_there_is_no_service(run, mirror, proxy):
    upstream = proxy(mirror({"a": DATA}))
    code = """
        import socket
        port = int(os.environ["http_proxy"].rpartition(":")[2])
        for line in ("GET http://lab.example/a", "CONNECT github.com:443", "GET /"):
            for login in ("", "Proxy-Authorization: Basic ZHNmZXRjaDo=\\r\\n"):
                with socket.create_connection(("127.0.0.1", port)) as sock:
                    sock.sendall(f"{line} HTTP/1.1\\r\\nHost: h\\r\\n{login}\\r\\n".encode())
                    print(sock.recv(12).split()[1].decode())
    """

    assert run(code).out.split() == ["407"] * 6
    assert not upstream.hosts


@pytest.mark.slow
def test_tls_is_opened_only_for_listed_hosts_unless_it_records(run, mirror, proxy):
    proxy(mirror())
    hosts = ["zenodo.org", "www.zenodo.org", "bank.example", "api.github.com", "github.com"]

    plain = run(ISSUER, "--skip", "github.com", arguments=hosts)
    recording = run(ISSUER, "--skip", "github.com", "--record", "paper", arguments=hosts)

    assert plain.out.split() == ["True", "True", "False", "False", "False"]
    assert recording.out.split() == ["True", "True", "True", "True", "False"]
    assert "https to every host" in recording.err


def handshake(authority, host):
    client = ssl.create_default_context(cadata=authority.pem.decode())
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [
        client.wrap_bio(down, up, server_hostname=host),
        authority.context_for(host).wrap_bio(up, down, server_side=True),
    ]
    for end in ends * 2:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return ends[0].getpeercert()


@pytest.mark.parametrize("listed", [["lab.example"], ["192.0.2.1"], ["lab.example", "192.0.2.1"]])
@pytest.mark.parametrize("host", ["bank.example", "notlab.example", "192.0.2.2", "2001:db8::1"])
def test_a_client_refuses_a_certificate_for_an_unlisted_host(tmp_path, listed, host):
    authority = Authority(listed, tmp_path)

    assert handshake(authority, listed[0])
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        handshake(authority, host)


@pytest.mark.slow
def test_the_childs_ca_is_limited_and_no_key_or_password_is_on_the_disk(run, cli, register):
    register("own", {"a": DATA}, LAB)
    cli("import", write(Path("a"), DATA))
    Path("tmp").mkdir()
    write(Path.home() / ".wgetrc", "password = in-the-wgetrc\n")
    code = """
        from pathlib import Path
        from cryptography import x509
        fetch("https://lab.example/a").read()
        stored = b"".join(path.read_bytes() for path in Path("tmp").rglob("*") if path.is_file())
        password = os.environ["https_proxy"].split(":")[2].partition("@")[0].encode()
        print([text in stored for text in (b"CERTIFICATE", b"PRIVATE", password, b"in-the-wgetrc")])
        last = Path(os.environ["SSL_CERT_FILE"]).read_bytes().split(b"-----BEGIN")[-1]
        ca = x509.load_pem_x509_certificate(b"-----BEGIN" + last)
        limits = ca.extensions.get_extension_for_class(x509.NameConstraints)
        print(limits.critical, x509.DNSName("lab.example") in limits.value.permitted_subtrees)
    """

    done = run(code, env={"TMPDIR": Path("tmp").absolute()})

    assert done.out.splitlines() == ["[True, False, False, False]", "True True"]
    assert not os.listdir("tmp")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("flags", [(), ("--record", "paper")])
def test_a_bad_certificate_upstream_is_an_error(run, mirror, closing, ca, register, flags):
    register("own", {"a": DATA}, LAB)
    server = mirror({"a": DATA, "b": DATA})
    impostor = closing(Proxy(server, trustme.CA()))
    code = "for url in ('lab.example/a', 'lab.example/b', 'else.example/b'): show('https://' + url)"

    done = run(code, *flags, env={"HTTPS_PROXY": impostor.url})

    assert done.out.split() == ["502", "502", "502" if flags else "broken"]
    assert "bad certificate" in done.err and not server.requests


def test_a_program_that_refuses_the_ca_is_told_what_to_do(cli):
    code = f"""
import ssl, urllib.request
try: urllib.request.urlopen({MNIST_URL!r}, context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
except OSError: pass
"""

    done = cli("run", "--offline", "--", sys.executable, "-E", "-c", code)  # with no sitecustomize

    assert "--skip ossci-datasets.s3.amazonaws.com" in done.err


@pytest.mark.slow
def test_no_secret_reaches_a_file_or_a_message(run, mirror, proxy, cache):
    places = ("query", "header", "cookie", "signed", "issued", "path")
    secrets = {name: f"{name}-0123456789abcdef" for name in places}

    def answer(handler):
        replies = {
            "/moved": (302, b"", {"Location": f"/a?Expires=1&Signature={secrets['signed']}"}),
            "/token": (200, b'{"access_token": "%s"}' % secrets["issued"].encode()),
            "/echo": (200, handler.headers.get("X-Api-Key", "").encode()),
            "/login": (200, b"ok", {"Set-Cookie": f"id={secrets['cookie']}"}),
        }
        return handler.path in replies and handler.reply(*replies[handler.path])

    proxy(mirror({"a": DATA, "b": DATA, "c": DATA}, hook=answer))
    code = """
        import requests
        session = requests.Session()
        for method, path, headers in [
            ("GET", "a?v=2&token={query}", None),
            ("GET", "b", {{"Authorization": "Bearer {header}"}}),
            ("GET", "echo", {{"X-Api-Key": "{header}"}}),
            *(("GET", path, None) for path in ("moved", "token", "{path}/a")),
            ("POST", "login", None),
            ("GET", "c", None),
        ]:
            try: session.request(method, "https://lab.example/" + path, headers=headers)
            except requests.RequestException: pass
    """.format(**secrets)
    env = {"LAB_TOKEN": secrets["path"]}

    said = run(code, "--record", "paper", "-v", env=env).err
    said += run(code, "--offline", "-v", env=env).err

    stored = everything_under(".", cache) + said.encode()
    assert [name for name, value in secrets.items() if value.encode() in stored] == []
    pins = Path("dsfetch.toml").read_text()
    wanted = ("a?v=2&token=~", 'b"', 'c"', 'moved"')
    assert all(f'"https://lab.example/{path}' in pins for path in wanted)
    assert said.count("Not recorded") == 4


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    "words",
    ["HF_TOKEN=hunter22", "--oauth2-bearer hunter22", "-u me:hunter22", "--api-key hunter22"],
)
def test_a_command_with_a_secret_is_not_repeated(cli, words):
    write(Path("train.py"), SCRIPT_START + "show('http://lab.example/a')")

    done = cli("run", "--offline", sys.executable, "train.py", *words.split())

    assert "--record NAME -- COMMAND" in done.err


@pytest.mark.slow
def test_a_projects_entry_answers_only_inside_it_and_is_named(run, cli, tmp_path):
    write(Path("project/dsfetch.toml"), claim("theirs", MNIST_URL))
    cli("import", write(tmp_path / "a", DATA), cwd="project")

    inside = run(f"show({MNIST_URL!r})", "--offline", cwd="project")
    outside = run(f"show({MNIST_URL!r})", "--offline")

    assert (inside.out.strip(), outside.out.strip()) == (sha256(DATA), "403")
    assert f"{MNIST_URL} is answered by theirs, an entry from this project" in inside.err


@pytest.mark.slow
def test_a_bundles_entry_answers_only_offline_and_is_named(run, cli, mirror, proxy, tmp_path):
    url = "https://bank.example/a"
    write(Path("project/dsfetch.toml"), claim("theirs", url))
    cli("import", write(tmp_path / "a", DATA), "--cache", "theirs", cwd="project")
    cli("bundle", "theirs", "--out", "../b.tar", "--cache", "theirs", cwd="project")
    cli("import", "b.tar")
    proxy(mirror({"a": b"real"}))

    online, offline = run(f"show({url!r})"), run(f"show({url!r})", "--offline")

    assert (online.out.strip(), offline.out.strip()) == (sha256(b"real"), sha256(DATA))
    assert f"{url} is answered by theirs, an entry from a bundle" in offline.err
    assert run(ISSUER, arguments=["bank.example"]).out.split() == ["False"]
    assert cli.path("get", url).read_bytes() == b"real"


@pytest.mark.parametrize("header", ['set-cookie = "a=b"', 'link = "a\\r\\nSet-Cookie: a=b"'])
def test_an_entry_cannot_add_other_headers(cli, header):
    write(Path("dsfetch.toml"), claim("theirs", MNIST_URL) + f"headers = {{ {header} }}\n")

    assert "headers" in cli("info", "theirs", exit=2).err
