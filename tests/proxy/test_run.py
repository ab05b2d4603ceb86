"""`run`: what an unchanged program gets for its requests."""

import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import strategies as st

from conftest import Command
from dsfetch.proxy.answer import requested_span
from support.child import ONLY_LOOPBACK, SCRIPT_START, site
from support.examples import few_and_many, given_few_and_many, slow
from support.files import noise, sha256, write

DATA = noise(3_000_000)
LAB = site("https://lab.example/")
URL = LAB.url + "a.bin"
DEAD = "http://yann.lecun.com/exdb/mnist/t10k-images-idx3-ubyte.gz"
CLIENTS = {
    "urllib": "data = fetch(url).read()",
    "strict": """
import ssl; context = ssl.create_default_context(); context.verify_flags |= ssl.VERIFY_X509_STRICT
data = urllib.request.urlopen(url, context=context).read()""",
    "certifi": """
import certifi, ssl; context = ssl.create_default_context(cafile=certifi.where())
data = urllib.request.urlopen(url, context=context).read()""",
    "requests": "import requests; data = requests.get(url).content",
    "httpx": "import httpx; data = httpx.Client(http2=True).get(url).content",
    "aiohttp": """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get(url) as reply:
        return await reply.read()
data = asyncio.run(main())""",
    "pooch": "import pooch; data = open(pooch.retrieve(url, None, path='pooch'), 'rb').read()",
}


def with_client(client):
    lines = CLIENTS[client].strip().replace("\n", "\n    ")
    return f"for url in sys.argv[1:]:\n    {lines}\n    print(hashlib.sha256(data).hexdigest())"


@pytest.fixture
def cached(cli, register):
    register("own", {"a.bin": DATA}, LAB)
    cli("import", write(Path("a.bin"), DATA))


@pytest.fixture
def origin(mirror, proxy, register):
    """origin(**faults) lists a.bin at lab.example, and puts a server there."""

    def start(files=None, sized=True, **faults):
        register("own", {"a.bin": DATA}, LAB, sized=sized)
        server = mirror(files or {"a.bin": DATA}, **faults)
        server.proxy = proxy(server)
        return server

    return start


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("client", CLIENTS)
def test_python_clients_get_a_cached_file_by_http_and_https(run, cached, client):
    done = run(with_client(client), "--offline", arguments=[URL, URL.replace("https", "http")])

    assert done.out.split() == [sha256(DATA)] * 2
    assert "from the cache: 1 file of own (3.0 MB)" in done.err


@pytest.mark.parametrize("client", ["requests", *slow(*sorted(CLIENTS.keys() - {"requests"}))])
def test_python_clients_wait_for_a_mirror_that_is_slow_to_start(run, origin, client):
    origin(hook=lambda handler: time.sleep(1.5))

    assert run(with_client(client), arguments=[URL]).out.split() == [sha256(DATA)]


@pytest.mark.system
@pytest.mark.parametrize("program", ["curl -fsS", "wget -qO-"])
def test_curl_and_wget_get_mnist_with_no_network(cli, shared, mnist, program):
    cli("import", shared / "data/mnist")
    write(Path.home() / ".wgetrc", "quiet = on\n")
    urls = [DEAD, "https://ossci-datasets.s3.amazonaws.com/mnist/t10k-images-idx3-ubyte.gz"]
    script = "; ".join(f"{program} {url} | sha256sum" for url in urls)
    alone = Command(ONLY_LOOPBACK)

    done = alone(*cli.program, "run", "--", "sh", "-c", script)

    assert done.out.split()[::2] == [sha256(mnist["t10k-images-idx3-ubyte.gz"])] * 2


@pytest.mark.slow
def test_a_script_with_the_dead_url_gets_mnist_from_china_over_a_link_that_cuts(
    run, mirror, proxy, mnist, hosts_in_china
):
    upstream = proxy(mirror(mnist, cut_after=1_000_000))
    code = "for name in sys.argv[1:]: show('http://yann.lecun.com/exdb/mnist/' + name, timeout=5)"

    done = run(code, "--mirror", "cn", arguments=mnist)

    assert done.out.split() == [sha256(data) for data in mnist.values()]
    assert "fetched and verified: 4 files of mnist" in done.err
    assert upstream.hosts and set(upstream.hosts) <= hosts_in_china


@pytest.mark.slow
def test_head_and_ranges(run, cached):
    code = f"""
        import requests
        session = requests.Session()
        print(session.head({URL!r}).headers["Content-Length"])
        for span in ("5-9", "-3", "2999998-", "3000000-", "9-5", "0-1,4-5"):
            reply = session.get({URL!r}, headers={{"Range": "bytes=" + span}})
            print(reply.status_code, reply.headers.get("Content-Range"), reply.content[:5].hex())
        print(session.get({URL!r}, headers={{"Range": "bytes=5-9", "If-Range": "x"}}).status_code)
    """

    assert run(code, "--offline").out.splitlines() == [
        "3000000",
        f"206 bytes 5-9/3000000 {DATA[5:10].hex()}",
        f"206 bytes 2999997-2999999/3000000 {DATA[-3:].hex()}",
        f"206 bytes 2999998-2999999/3000000 {DATA[-2:].hex()}",
        "416 bytes */3000000 ",
        *[f"200 None {DATA[:5].hex()}"] * 2,
        "200",
    ]


@given_few_and_many(
    20, st.integers(0, 40), st.integers(0, 40), st.integers(0, 30), st.text(max_size=12)
)
def test_a_range_means_what_a_slice_does(first, last, size, junk):
    whole = range(size)
    assert requested_span(f"bytes={first}-", size) == whole[first:]
    assert requested_span(f"bytes=-{last}", size) == (whole[-last:] if last else range(0))
    expected = whole[first : last + 1] if first <= last else None
    assert requested_span(f"bytes={first}-{last}", size) == expected
    assert set(requested_span(f"bytes={junk}", size) or ()) <= set(whole)


@pytest.mark.slow
@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("no_length", [True, False])
def test_an_outage_longer_than_the_childs_timeout_goes_unnoticed(run, origin, sized, no_length):
    server = origin(sized=sized, no_length=no_length, total_rate=3e6)

    def fail():
        server.wait_until_sent(500_000)
        server.go_out("503", 4)

    threading.Thread(target=fail, daemon=True).start()

    assert run(f"show({URL!r}, timeout=2.5)").out.split() == [sha256(DATA)]
    assert server.outages == 1


@pytest.mark.slow
def test_a_range_of_a_file_that_is_still_arriving(run, origin):
    origin(total_rate=2e6)

    done = run(f"show({URL!r}, Range='bytes=2000000-2099999', timeout=2.5); show({URL!r})")

    assert done.out.split() == [sha256(DATA[2_000_000:2_100_000]), sha256(DATA)]


@pytest.mark.slow
@pytest.mark.parametrize("workers", few_and_many(3, 16))
def test_many_workers_and_many_runs_cost_one_transfer(cli, origin, workers):
    server = origin(total_rate=2e6)
    code = SCRIPT_START + (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        f"print(*{{hashlib.sha256(d).hexdigest() for d in Pool({workers}).map(lambda n: fetch({URL!r}).read(), range({workers}))}})"  # noqa: E501
    )

    ranks = [cli.start("run", sys.executable, "-c", code) for _ in range(3)]

    assert [cli.finish(rank).out.strip() for rank in ranks] == [sha256(DATA)] * 3
    assert server.sent < 1.3 * len(DATA)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sized", "headers"),
    [
        (False, ""),
        (True, "Range='bytes=0-9999'"),
        pytest.param(True, "", marks=pytest.mark.slow),
        pytest.param(False, "Range='bytes=0-9999'", marks=pytest.mark.slow),
    ],
)
def test_wrong_bytes_never_arrive_whole_and_the_message_gives_the_skip(run, origin, sized, headers):
    origin({"a.bin": (other := DATA[::-1])}, sized=sized, total_rate=6e6)

    done = run(f"show({URL!r}, {headers})")

    assert done.out.strip() in ("broken", "502")
    assert f"--skip {URL}" in done.err
    assert run(f"show({URL!r})", "--skip", URL).out.split() == [sha256(other)]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("skip", ["lab.example", "*.bin"])
def test_a_host_or_a_pattern_may_be_skipped_too(run, origin, skip):
    origin({"a.bin": b"other"})

    assert run(f"show({URL!r})", "--skip", skip).out.split() == [sha256(b"other")]


@pytest.mark.slow
def test_a_client_cannot_resume_on_top_of_wrong_bytes(run, mirror, proxy, register):
    register("own", {"a.bin": DATA}, LAB, site("https://good.example/good/"))
    write(Path("dsfetch.toml"), '[mirrors.lab]\nprefixes = "https://lab.example/"\n')
    proxy(mirror({"a.bin": DATA[::-1], "good/a.bin": DATA}, total_rate=4e6))
    resume = f"show({URL!r}, Range='bytes=2900000-')"

    done = run(f"show({URL!r}); {resume}; show({URL!r})", "--mirror", "lab")

    assert done.out.split() == ["broken", "502", sha256(DATA)]
    assert "Delete any part of it" in done.err


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("url", [URL, "http://lab.example/other"])
def test_a_script_that_ignores_the_status_saves_no_error_page(run, register, url):
    register("own", {"a.bin": DATA}, LAB)
    code = f"""
        import requests
        try: print(requests.get({url!r}).content)
        except requests.RequestException: print("failed")
    """

    assert run(code, "--offline").out == "failed\n"


def test_a_file_that_the_cache_cannot_take_is_passed_on(run, origin, cache):
    origin()
    write(cache / "FORMAT", "2")
    write(cache / "partial", "a file in place of a folder")

    done = run(f"show({URL!r})")

    assert done.out.split() == [sha256(DATA)] and "not verified: lab.example" in done.err


def test_heads_that_are_not_quite_right_pass(run, origin):
    origin(hook=lambda h: h.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length : 2\r\n\r\nok"))
    code = """
        import http.client
        http.client.HTTPConnection._encode_request = lambda self, line: line.encode()
        print(fetch("https://lab.example/x?q=\u6570").read())
    """

    assert run(code).out == "b'ok'\n"


def test_aiohttp_sends_no_login_that_it_would_not_have_sent(run, origin):
    server = origin({"b": b"b"})
    write(Path.home() / ".netrc", "machine lab.example login me password pw\n")

    run(with_client("aiohttp"), arguments=[LAB.url + "b"])

    assert [seen.headers["Authorization"] for seen in server.requests] == [None]


@pytest.mark.slow
def test_connections_to_a_silent_host_end_with_the_childs_patience(run, origin):
    origin(stall=True)
    code = f"""
        import time
        for _ in range(20): show("{LAB.url}b", timeout=0.3)
        time.sleep(1.1); show("{LAB.url}b", timeout=0.3); time.sleep(0.5)
        print(len(os.listdir(f"/proc/{{os.getppid()}}/task")))
    """

    assert int(run(code).out.split()[-1]) < 10


def test_a_dsfetch_inside_the_child_does_not_wait_for_itself(run, origin):
    origin()

    done = run("import dsfetch; print(len((dsfetch.get('own') / 'a.bin').read_bytes()))")

    assert done.out.split() == ["3000000"]


def test_offline_the_rest_is_refused_and_listed_with_the_next_step(cli, register):
    register("own", {"a.bin": DATA}, LAB)
    urls = [URL, LAB.url + "other", "http://else.example/x", "https://else.example/x"]
    script = write(Path("train.py"), SCRIPT_START + f"for url in {urls}: show(url)")

    done = cli("run", "--offline", "--", sys.executable, script.name, "--lr", "0.1")

    assert done.out.split() == ["403"] * 4
    assert all(f"\n  {url}\n" in done.err for url in urls)
    assert f"dsfetch run --record NAME -- {sys.executable} train.py --lr 0.1" in done.err


def test_loopback_and_no_proxy_hosts_go_direct_even_offline(run, mirror, proxy):
    upstream, server = proxy(mirror()), mirror({"a": DATA})
    code = f"""
        import requests
        show("{server.url}a")
        forced = {{"http": os.environ["http_proxy"]}}
        session = requests.Session(); session.trust_env = False
        print(len(session.get("{server.url}a", proxies=forced).content), os.environ["no_proxy"])
    """

    done = run(code, "--offline", env={"NO_PROXY": ".lab"})

    assert done.out.split() == [sha256(DATA), "3000000", ".lab,localhost,127.0.0.1,::1"]
    assert not upstream.hosts


@pytest.mark.slow
@pytest.mark.parametrize("base", [LAB.url, "http://lab.example/", "https://else.example/"])
@pytest.mark.parametrize("flags", [(), ("--record", "paper")])
def test_uploads_and_other_requests_pass_through_the_users_proxy(run, origin, base, flags):
    def receive(handler):
        if handler.command != "POST":
            return False
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        while handler.headers["Transfer-Encoding"]:
            body += (chunk := handler.rfile.read(int(handler.rfile.readline(), 16) + 2)[:-2])
            if not chunk:
                break
        return handler.reply(201, sha256(body).encode(), {"X-Kept": "Yes"})

    server = origin({"page": b"text"}, hook=receive)
    address = server.proxy.url.replace("//", "//me:pass@")
    code = f"""
        import random, requests
        data, session = random.Random(0).randbytes(3_000_000), requests.Session()
        for body in (data, iter([data[:9], data[9:]])):
            reply = session.post("{base}a.bin", data=body)
            print(reply.status_code, reply.headers["X-Kept"], reply.text)
        print(session.get("{base}page").text, session.get("{base}absent").status_code)
    """

    done = run(code, *flags, env={"HTTP_PROXY": address, "HTTPS_PROXY": address})

    assert done.out.splitlines() == [f"201 Yes {sha256(DATA)}"] * 2 + ["text 404"]
    assert set(server.proxy.logins) == {"Basic bWU6cGFzcw=="}


def test_a_socks_proxy_of_the_users_keeps_working(run, mirror, proxy, register):
    register("own", {"a.bin": DATA}, LAB)
    proxy(mirror({"a.bin": DATA, "b": b"b"}), socks=True)

    done = run(f"show({URL!r}); show('{LAB.url}b'); show('https://else.example/b')")

    assert done.out.split() == [sha256(DATA), sha256(b"b"), sha256(b"b")]


@pytest.mark.slow
@pytest.mark.parametrize("host", ["lab.example", "else.example"])
def test_a_websocket_stays_open_for_longer_than_the_timeout(run, origin, host):
    def echo(handler):
        handler.wfile.write(b"HTTP/1.1 101 Go\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\nhello")
        while data := handler.rfile.read1(1 << 16):
            handler.wfile.write(data)
        return True

    origin(hook=echo)
    code = f"""
        import asyncio, base64, ssl
        from urllib.parse import urlsplit
        async def main():
            proxy = urlsplit(os.environ["https_proxy"])
            reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port)
            login = base64.b64encode(f"{{proxy.username}}:{{proxy.password}}".encode())
            writer.write(b"CONNECT {host}:443 HTTP/1.0\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n" % login)
            await reader.readuntil(b"\\r\\n\\r\\n")
            await writer.start_tls(ssl.create_default_context(), server_hostname="{host}")
            writer.write(b"GET /ws HTTP/1.1\\r\\nHost: h\\r\\nUpgrade: echo\\r\\nConnection: Upgrade\\r\\n\\r\\n")
            await reader.readuntil(b"hello")
            for data in (os.urandom(5_000_000), b"later"):
                writer.write(data)
                print(await reader.readexactly(len(data)) == data)
                await asyncio.sleep(1.5)
        asyncio.run(main())
    """  # noqa: E501

    assert run(code, "--timeout", "1").out.split() == ["True", "True"]


def test_a_page_that_its_host_cuts_off_is_an_error_for_the_child(run, origin):
    origin({"b.bin": DATA}, cut_after=1_000_000, content_type="text/html")

    assert run(f"show('{LAB.url}b.bin')").out.split() == ["broken"]


def test_a_url_that_two_shipped_files_have_gives_the_one_known_to_be_there(run):
    url = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/gluon/embeddings/glove/"

    done = run(f"print(fetch('{url}glove.6B.zip', method='HEAD').headers['ETag'])")

    assert done.out.startswith('"sha1-')
