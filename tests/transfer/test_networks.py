"""Proxies, certificates, credentials, other clients, and unregistered URLs."""

import base64
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
import requests

import dsfetch
from support.files import contents, files_in, noise, sha256, write
from support.programs import nginx
from support.proxy import tls_for

DATA = noise(100_000)
FILES = {"data.bin": DATA}
BASIC = "Basic " + base64.b64encode(b"ada:s3cret").decode()


@pytest.fixture(params=[False, True], ids=["default", "http2"])
def fetch(request):
    return lambda url, **options: dsfetch.fetch(
        url, sha256(DATA), http2=request.param, **options
    ).read_bytes()


def assert_no_secret(cache, *said):
    stored = [path.read_bytes() for path in files_in(cache)]
    assert not any(b"s3cret" in data for data in [*stored, *map(str.encode, said)])


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("socks", [False, True], ids=["http proxy", "socks5h"])
def test_a_proxy_resolves_the_name_and_carries_the_file(mirror, proxy, fetch, scheme, socks):
    gateway = proxy(mirror(FILES), socks=socks)

    assert fetch(f"{scheme}://data.invalid/data.bin") == DATA
    assert gateway.hosts == ["data.invalid"]


def test_no_proxy_goes_direct(mirror, proxy, fetch, monkeypatch):
    gateway = proxy(server := mirror(FILES))
    monkeypatch.setenv("NO_PROXY", "other.invalid,127.0.0.1")

    assert fetch(server.url + "data.bin") == DATA
    assert not gateway.hosts


def test_an_escaped_slash_is_sent_unchanged(mirror, fetch):
    server = mirror(FILES)

    fetch(server.url + "imdb%2Fdata.bin")

    assert server.requests[0].path == "/imdb%2Fdata.bin"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_ca_is_trusted_only_when_named(mirror, ca, fetch, monkeypatch, variable):
    url = mirror(FILES, tls=tls_for(ca, "127.0.0.1")).url + "data.bin"
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(dsfetch.UnavailableError, match="bad certificate"):
        fetch(url)

    monkeypatch.setenv(variable, str(ca.path))
    assert fetch(url) == DATA


def test_a_certificate_for_another_name_is_refused(mirror, ca, fetch):
    with pytest.raises(dsfetch.UnavailableError, match="bad certificate"):
        fetch(mirror(FILES, tls=tls_for(ca, "other.invalid")).url + "data.bin")


@pytest.mark.parametrize("target", ["http", "file"])
def test_tls_is_never_downgraded(mirror, ca, fetch, target, tmp_path):
    plain = mirror(FILES)
    write(tmp_path / "data.bin", DATA)
    base = plain.url if target == "http" else tmp_path.as_uri() + "/"

    with pytest.raises(dsfetch.UnavailableError, match=f"from https to {target}"):
        fetch(mirror(redirect=base, tls=tls_for(ca, "127.0.0.1")).url + "data.bin")
    assert not plain.requests


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_netrc_logs_in_to_its_own_host_only(mirror, proxy, fetch, encoding):
    text = "machine data.invalid login ada password s3cret\r\ndefault login any password one\r\n"
    write(Path.home() / ".netrc", text.encode(encoding))

    def pass_on(handler):
        is_first = handler.headers["Host"] == "data.invalid"
        return is_first and handler.reply(302, b"", {"Location": "https://cdn.invalid/data.bin"})

    proxy(server := mirror(FILES, hook=pass_on))

    assert fetch("https://data.invalid/data.bin") == DATA
    assert [seen.headers["Authorization"] for seen in server.requests] == [BASIC, None]


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nmachine 127.0.0.1 # the lab\n  user ada\n  password\n  s3cret\n",
        'machine a login b password #c\nmachine 127.0.0.1 login "ada" password s3\\cret',
        "machine a login b\n\n# the lab\n#and more\n"
        "machine 127.0.0.1 user ada password s3cret\nmacdef x\nls",
        "macdef init\ncd /pub\n\nmachine 127.0.0.1 account x login ada password s3cret\n\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_netrc_is_read_as_people_write_it(mirror, text, encoding):
    write(Path.home() / ".netrc", text.encode(encoding))

    assert dsfetch.fetch(mirror(FILES, authorization=BASIC).url + "data.bin").read_bytes() == DATA


def test_a_token_goes_to_its_mirror_and_nowhere_else(cli, mirror, register, cache):
    cdn = mirror(FILES)
    lab = mirror(authorization="Bearer s3cret", redirect=cdn.url)
    settings = f'[mirrors.lab]\nurl = "{lab.url}"\ntoken_env = "LAB_TOKEN"'
    write(Path(cli.json("info")["user_file"]), settings)
    register("data", FILES)
    assert "401" in cli("get", "data", exit=3).err

    done = cli("get", "data", "-v", env={"LAB_TOKEN": "s3cret"})

    assert contents(done.out.strip()) == FILES
    assert cdn.requests[0].headers["Authorization"] is None
    assert_no_secret(cache, done.err)


def test_a_password_in_a_url_is_used_but_never_shown_or_stored(cli, mirror, cache):
    base = mirror(FILES, authorization=BASIC).url.replace("//", "//ada:s3cret@")

    good = cli("get", base + "data.bin", "-v")
    bad = cli("get", base + "absent.bin?signature=s3cret", "-v", exit=3)

    assert_no_secret(cache, good.out, good.err, bad.err)


@pytest.mark.parametrize("make", [requests.Session, httpx.Client])
def test_a_callers_client_is_used_left_open_and_keeps_its_login_at_home(mirror, make):
    cdn = mirror(FILES, cut_after=30_000)
    home = mirror(authorization=BASIC, redirect=cdn.url)
    with make() as client:
        client.auth = ("ada", "s3cret")
        client.headers["X-Lab"] = "mine"

        path = dsfetch.fetch(home.url + "data.bin", sha256(DATA), client=client)

        assert client.get(cdn.url + "absent").status_code == 404
    assert path.read_bytes() == DATA and home.requests[0].headers["X-Lab"] == "mine"
    assert cdn.requests[0].headers["Authorization"] is None


@pytest.mark.system
def test_http2_is_spoken_to_nginx(cli, ca, tmp_path):
    big = noise(6_000_000)
    write(tmp_path / "site/big.bin", big)
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := tmp_path / "key")
    directives = f"ssl_certificate {key}; ssl_certificate_key {key}; limit_rate 1m;"
    with nginx(tmp_path / "site", listen="ssl http2", directives=directives) as (url, log):
        path = cli.path("get", url + "big.bin", "--sha256", sha256(big), "--http2")

        assert path.read_bytes() == big and "HTTP/2.0" in log.read_text()


DRIVE = "https://drive.google.com/uc?export=download&id=ID"
DRIVE_PAGES = [
    '<form id="download-form" action="https://drive.usercontent.google.com/download">'
    '<input type="hidden" name="id" value="ID"><input type="hidden" name="confirm" value="t">'
    '<input type="submit" value="Download anyway"></form>',
    '<a href="/uc?export=download&amp;confirm=t&amp;id=ID">Download anyway</a>',
    '<script>{"downloadUrl":"https://drive.google.com/uc?id\\u003dID\\u0026confirm\\u003dt"}</script>',
]


def drive(page):
    def answer(handler):
        query = parse_qs(urlsplit(handler.path).query)
        assert handler.headers["User-Agent"].startswith("Mozilla/")
        if query.get("confirm") == ["t"] and query["id"] == ["ID"] and handler.headers["Cookie"]:
            handler.path = "/data.bin"
            return False
        headers = {"Content-Type": "text/html", "Set-Cookie": "seen=1; Domain=.google.com; Path=/"}
        return handler.reply(200, f"<!DOCTYPE html><html>{page}</html>".encode(), headers)

    return answer


@pytest.mark.parametrize("page", DRIVE_PAGES, ids=["form", "link", "json"])
def test_google_drives_confirmation_is_followed_also_on_resuming(mirror, proxy, fetch, page):
    proxy(mirror(FILES, hook=drive(page), cut_after=60_000))

    assert fetch(DRIVE) == DATA


def test_google_drives_refusal_is_passed_on(mirror, proxy, fetch):
    proxy(mirror(hook=drive('<p class="uc-error-subcaption">Too many users have viewed it.</p>')))

    with pytest.raises(dsfetch.UnavailableError, match="Too many users"):
        fetch(DRIVE)


def test_a_file_url_is_copied_not_linked(tmp_path):
    source = write(tmp_path / "my files/é.bin", DATA)

    path = dsfetch.fetch(source.as_uri(), sha256(DATA).upper(), offline=True)

    assert (path.name, path.read_bytes()) == ("é.bin", DATA) and source.stat().st_nlink == 1


def test_a_pinned_url_is_fetched_once(cli, mirror):
    server = mirror(FILES)
    command = ("get", server.url + "data.bin", "--sha256", sha256(DATA))

    assert cli.path(*command) == cli.path(*command, "--offline")
    assert len(server.requests) == 1
    cli("get", server.url + "data.bin", "--sha256", sha256(b"other"), exit=4)


def test_with_no_hash_it_says_so_and_prints_the_one_to_pin(cli, mirror):
    done = cli("get", mirror(FILES, cut_after=30_000).url + "data.bin")

    assert Path(done.out.strip()).read_bytes() == DATA
    assert "Nothing was verified" in done.err and f"--sha256 {sha256(DATA)}" in done.err


@pytest.mark.parametrize(("etags", "resumes"), [("aa", True), ("ab", False), (("", ""), False)])
def test_with_no_hash_only_an_unchanged_file_is_resumed(mirror, etags, resumes):
    server = mirror(FILES, etag=etags[0], cut_after=50_000, die_after=50_000)
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.fetch(server.url + "data.bin", retries=0)
    server.faults.cut_after = server.faults.die_after = 0
    server.faults.etag = etags[1]
    server.files["data.bin"] = now = DATA if resumes else DATA[::-1]

    assert dsfetch.fetch(server.url + "data.bin").read_bytes() == now
    assert (server.requests[-1].range_start > 0) == resumes


def test_a_pinned_web_page_is_a_file_like_any_other(mirror):
    page = b"<!DOCTYPE html><html>a corpus of one page</html>"
    url = mirror({"page": page}, content_type="text/html").url + "page"

    assert dsfetch.fetch(url, sha256(page)).read_bytes() == page
