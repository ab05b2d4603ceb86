"""`enable`: the same help as `run`, for a process that is already running."""

import os
import signal
import sys
import textwrap
import time
from pathlib import Path

import pytest

import dsfetch
from conftest import Command
from support.child import SCRIPT_START, site
from support.files import noise, sha256, write
from support.programs import wait_until

DATA = b"a,b\n" + b"1,2\n" * 50_000
LAB = site("https://lab.example/")
URL = LAB.url + "a.csv"
HASH = sha256(DATA)
slow = pytest.mark.slow
# Each makes a client, and a function `get` that uses it.
CLIENTS = """
import asyncio, ssl, aiohttp, certifi, httpx, huggingface_hub, requests
loop = asyncio.new_event_loop()

def clients():
    async def new_session():
        return aiohttp.ClientSession()
    async def by_aiohttp(url):
        return await (await in_aiohttp.get(url)).read()
    opener, session, client = urllib.request.build_opener(), requests.Session(), httpx.Client()
    context = ssl.create_default_context(cafile=certifi.where())
    context.load_verify_locations(COMPANY)
    later, in_aiohttp = httpx.AsyncClient(), loop.run_until_complete(new_session())
    huggingface_hub.get_session()
    return {
        "urlopen": lambda url: urllib.request.urlopen(url).read(),
        "opener": lambda url: opener.open(url).read(),
        "certifi": lambda url: urllib.request.urlopen(url, context=context).read(),
        "requests": lambda url: session.get(url).content,
        "httpx": lambda url: client.get(url).content,
        "async httpx": lambda url: loop.run_until_complete(later.get(url)).content,
        "hub": lambda url: huggingface_hub.get_session().get(url).content,
        "aiohttp": lambda url: loop.run_until_complete(by_aiohttp(url)),
    }
"""


@pytest.fixture
def script():
    def run(code, **keywords):
        text = f"{SCRIPT_START}\nimport dsfetch\nURL = {URL!r}\n{textwrap.dedent(code)}"
        return Command([sys.executable])(write(Path("train.py"), text), **keywords)

    return run


@pytest.fixture
def cached(register):
    register("own", {"a.csv": DATA}, LAB)
    dsfetch.import_files(write(Path("a.csv"), DATA))


@pytest.fixture
def origin(mirror, proxy):
    """Behind the user's proxy, the real host gives other bytes. So the answer shows the way."""
    server = mirror({"a.csv": b"direct", "new": b"new"})
    server.proxy = proxy(server)
    return server


@slow
def test_clients_made_before_or_in_the_block_are_helped_only_in_it(script, cached, origin, ca):
    code = (
        f"COMPANY = {str(ca.path)!r}"
        + CLIENTS
        + textwrap.dedent("""
        def check(made, expected):
            for name, get in made.items():
                if name != "aiohttp" or expected != 6:  # alone, it uses no proxy
                    for url in (URL, URL.replace("https", "http")):
                        assert len(get(url)) == expected, (name, url, expected)

        def state():
            patched = ssl.SSLContext, httpx.Client, requests.Session, urllib.request.OpenerDirector
            methods = [list(filter(callable, vars(kind).values())) for kind in patched]
            return dict(os.environ), sys.meta_path[:], methods

        early = clients()
        check(early, 6)
        before = state()
        with dsfetch.enable():
            check(early, 200_004)
            huggingface_hub.close_session()
            urllib.request.install_opener(None)
            check(late := clients(), 200_004)
            folder = os.path.dirname(os.environ["SSL_CERT_FILE"])
        assert state() == before and not os.path.exists(folder)
        check(early, 6)
        check(late, 6)
    """)
    )

    assert "from the cache: 1 file of own" in script(code, env={"REQUESTS_CA_BUNDLE": ca.path}).err


@slow
def test_with_no_proxy_of_the_users_old_clients_are_helped_too(script, cached, ca):
    code = (
        f"COMPANY = {str(ca.path)!r}"
        + CLIENTS
        + textwrap.dedent("""
        import pandas
        urllib.request.install_opener(urllib.request.build_opener())
        early = clients()
        dsfetch.enable(offline=True)
        print({len(get(URL)) for get in early.values()}, pandas.read_csv(URL).shape)
    """)
    )

    done = script(code)

    assert done.out == "{200004} (50000, 2)\n"
    assert "from the cache: 1 file of own" in done.err


@slow
def test_a_client_with_its_own_proxy_keeps_it(script, cached, origin):
    code = f"""
        import httpx, requests
        own = {origin.proxy.url!r}
        del os.environ["HTTP_PROXY"], os.environ["HTTPS_PROXY"]
        dsfetch.enable(offline=True)
        session = requests.Session()
        session.proxies = {{"all": own}}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{"https": own}}))
        print(session.get(URL).text, httpx.get(URL, proxy=own).text, opener.open(URL).read())
    """

    assert script(code).out == "direct direct b'direct'\n"


@slow
def test_a_second_call_changes_only_what_differs(script, cached, origin):
    code = """
        def state():
            return os.environ["https_proxy"], fetch(URL).read(3)

        dsfetch.enable()
        first = state()
        dsfetch.enable()
        with dsfetch.enable():
            pass
        try:
            dsfetch.enable(mirror="nowhere")
        except dsfetch.UsageError as error:
            print("nowhere" in error.message)
        print(state() == first)
        with dsfetch.enable(skip="lab.example"):
            print(state()[1])
        print(state()[1])
    """

    assert script(code).out.split() == ["True", "True", "b'dir'", "b'a,b'"]


@slow
def test_a_call_after_the_users_proxy_has_changed_uses_that(script, origin):
    code = """
        own = os.environ.pop("HTTPS_PROXY")
        dsfetch.enable()
        os.environ["https_proxy"] = own
        dsfetch.enable()
        print(os.environ["https_proxy"] != own, fetch("https://else.example/new").read())
    """

    assert script(code).out == "True b'new'\n"


@slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_threads_and_dsfetch_itself_share_one_proxy(
    script, mirror, proxy, register, method
):
    files = {name: noise(300_000 + at) for at, name in enumerate("abc")}
    for name, data in files.items():
        register(name, {name: data}, LAB)
    proxy(server := mirror(files))
    code = f"""
        import multiprocessing, multiprocessing.pool
        dsfetch.enable(retries=2)

        def work(name):
            return len(fetch("https://lab.example/" + name).read()), os.environ["https_proxy"]

        def get(name):
            return (dsfetch.get(name) / name).stat().st_size

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                found = pool.map(work, "aaaa") + multiprocessing.pool.ThreadPool(2).map(work, "aa")
                print(set(found) == {{work("a")}}, pool.apply(get, "b"), get("c"))
    """

    assert script(code).out == "True 300001 300002\n"
    assert server.sent < 1_000_000


@slow
def test_a_fork_that_ends_does_not_end_it_and_one_that_lasts_keeps_it(script, cached):
    code = """
        inlet, outlet = os.pipe()
        with dsfetch.enable(offline=True):
            if not os.fork():
                sys.exit()
            os.wait()
            show(URL)
            sys.stdout.flush()
            if not os.fork():
                os.read(inlet, 1)
                show(URL)
                sys.exit()
        os.write(outlet, b".")
        os.wait()
    """

    assert script(code).out.split() == [HASH, HASH]


@slow
@pytest.mark.parametrize(("end", "code"), [("pass", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_a_recording_is_saved_however_the_process_ends(script, origin, end, code):
    script(f"dsfetch.enable(record='paper'); show('https://else.example/new'); {end}", exit=code)

    assert sha256(b"new") in Path("dsfetch.toml").read_text()


@slow
def test_a_failure_and_its_next_step_are_told_at_once(script, origin):
    origin.proxy.blocked = ["else.example"]
    code = """
        import time
        dsfetch.enable(retries=0)
        show("https://else.example/a")
        time.sleep(0.5)
        print("next", file=sys.stderr)
    """

    done = script(code)

    assert "any-url" in done.err.partition("\nnext\n")[0] and "\nnext\n" in done.err


@slow
def test_under_a_recording_it_hides_nothing(run, origin):
    code = "import dsfetch; dsfetch.enable(skip='*'); show('https://else.example/new')"

    run(code, "--record", "paper")

    assert sha256(b"new") in Path("dsfetch.toml").read_text()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mirrors": "cn"}, TypeError, "mirror"),
        ({"client": object()}, dsfetch.UsageError, "client"),
        pytest.param({"record": "a b"}, dsfetch.UsageError, "a b", marks=slow),
    ],
)
def test_a_wrong_option_is_refused_and_changes_nothing(options, error, words):
    before = dict(os.environ)

    with pytest.raises(error, match=words):
        dsfetch.enable(**options)

    assert os.environ == before


@pytest.mark.system
def test_a_notebook(mirror, proxy, register):
    from jupyter_client.manager import start_new_kernel

    register("own", {"a.csv": DATA}, LAB)
    proxy(mirror({"a.csv": DATA, "new": b"new"}, cut_after=70_000))
    manager, client = start_new_kernel(startup_timeout=120)

    def cell(code):
        messages = []
        reply = client.execute_interactive(code, timeout=120, output_hook=messages.append)
        shown = "".join(message["content"].get("text", "") for message in messages)
        return (
            shown if reply["content"]["status"] == "ok" else f"{shown}{reply['content']['ename']}"
        )

    try:
        assert cell("import dsfetch, pandas\ndsfetch.enable()") == ""
        cell(f"!wget -q {URL}")
        assert Path("a.csv").read_bytes() == DATA
        manager.interrupt_kernel()
        time.sleep(0.2)
        assert cell(f"dsfetch.enable()\nprint(pandas.read_csv({URL!r}).shape)") == "(50000, 2)\n"
        assert "fetched and verified: 1 file of own" in cell("dsfetch.enable(offline=True)")
        refused = cell("pandas.read_csv('https://lab.example/other.csv')")
        assert "offline" in refused and "https://lab.example/other.csv" in refused
        cell("dsfetch.enable(record='paper')\n!wget -q https://else.example/new")
        manager.signal_kernel(signal.SIGKILL)
        wait_until(Path("dsfetch.toml").exists)
        assert sha256(b"new") in Path("dsfetch.toml").read_text()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
