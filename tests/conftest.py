import contextlib
import csv
import gc
import hashlib
import json
import os
import runpy
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tomlkit
import trustme
from hypothesis import HealthCheck, settings

from support import in_process
from support.child import SCRIPT_START
from support.files import MNIST_FILES, noise
from support.fork_server import ForkServer
from support.hubs import Hubs
from support.lab import lab  # noqa: F401
from support.mirror import Mirror, Refusing
from support.proxy import GITHUB_MIRRORS, Proxy

pytest.register_assert_rewrite("promises")

GUARD = Path(__file__).parent / "guard"
guard = runpy.run_path(str(GUARD / "sitecustomize.py"))
GUARDED_PATH = os.pathsep.join([str(GUARD), *filter(None, [os.environ.get("PYTHONPATH")])])

# With no cached bytecode, each of some hundred processes would compile dsfetch again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("DSFETCH_TEST_EXAMPLES", 100)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
DATA = os.environ.get("DSFETCH_TEST_DATA") and Path(os.environ["DSFETCH_TEST_DATA"]).resolve()
HUBS = ("HF_", "HUGGING", "KAGGLE", "MODELSCOPE_", "GITHUB_TOKEN", "GH_TOKEN")
OUTER_ENVIRONMENT = dict(os.environ)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports lives to the end, so no worker need search it for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `quick_cases(n)`, all but n evenly spread cases are slow."""
    cases = defaultdict(list)
    for item in items:
        if (mark := item.get_closest_marker("quick_cases")) and not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0], *mark.args].append(item)
    for (_, count), own in cases.items():
        quick = own[:: -(-len(own) // count)]
        for item in own:
            if item not in quick:
                item.add_marker("slow")


@pytest.fixture(autouse=True)
def isolation(tmp_path_factory, tmp_path, monkeypatch):
    """Give each test its own cache, settings and folder, and fail it if it looks past loopback."""
    private = tmp_path_factory.mktemp("private")
    for name in list(os.environ):
        is_ours = name.startswith(("DSFETCH_", "CITYSCAPES_", "AWS_", "XDG_", "NETRC", *HUBS))
        if is_ours or name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE")):
            monkeypatch.delenv(name)
    (private / "registry").mkdir()
    variables = {
        "HOME": private,
        "XDG_CONFIG_DIRS": private / "site",
        "DSFETCH_HOME": private / "cache",
        "DSFETCH_REGISTRY": private / "registry",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GUARD_LOG": private / "refused",
        "PYTHONPATH": GUARDED_PATH,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    yield
    in_process.end_leases_of_the_test()
    assert not (private / "refused").exists(), (private / "refused").read_text()


@pytest.fixture
def cache():
    return Path(os.environ["DSFETCH_HOME"])


@pytest.fixture
def fast_clock(monkeypatch):
    """Time passes four times as fast: for the test, its servers, and the processes it starts.

    It is for tests that mostly wait. Work seems four times as slow, and sockets keep real time.
    """
    monkeypatch.setenv("GUARD_FAST_CLOCK", "4")
    guard["speed_up_clock"](4, monkeypatch.setattr)


@pytest.fixture
def outer_environment():
    """For pip alone, which needs the machine's own way to its package index."""
    return OUTER_ENVIRONMENT


@pytest.fixture(scope="session")
def shared():
    if not DATA:
        pytest.skip("DSFETCH_TEST_DATA does not name the folder of real data")
    return DATA


@pytest.fixture(scope="session")
def expected(shared):
    return json.loads((shared / "data/expected.json").read_text())


@pytest.fixture(scope="session")
def mnist(shared):
    return {name: (shared / "data/mnist" / name).read_bytes() for name in MNIST_FILES}


@pytest.fixture(scope="session")
def hosts_in_china(shared):
    """With the companies' mirrors of GitHub, which help when a download takes long."""
    with open(shared / "facts/urls.tsv", encoding="utf-8") as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        listed = {urlsplit(row["url"]).hostname for row in rows if row["region"] == "cn"}
    return listed | set(GITHUB_MIRRORS)


class Command:
    """The real `dsfetch`, or another program, in a process of its own."""

    def __init__(self, program=(sys.executable, "-m", "dsfetch"), fork_server=None):
        self.program = list(program)
        self.started = []
        self._fork_server = fork_server

    def start(self, *arguments, env=(), **keywords):
        words = list(map(str, arguments))
        env = os.environ | {name: str(value) for name, value in dict(env).items()}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if self._fork_server and self._fork_server.can_start(env, keywords):
            process = self._fork_server.start(words, env, **pipes | keywords)
        else:
            process = subprocess.Popen(
                [*self.program, *words], env=env, text=True, **pipes | keywords
            )
        self.started.append(process)
        return process

    def finish(self, process, exit=0):
        process.out, process.err = process.communicate(timeout=170)
        return self.checked(process, exit)

    def checked(self, process, exit):
        assert process.returncode == exit, f"exit {process.returncode}\n{process.out}{process.err}"
        assert "Traceback" not in (process.err or ""), process.err
        return process

    def __call__(self, *arguments, exit=0, **keywords):
        return self.finish(self.start(*arguments, **keywords), exit)

    def path(self, *arguments, **keywords):
        return Path(self(*arguments, **keywords).out.removesuffix("\n"))

    def json(self, *arguments, **keywords):
        return json.loads(self(*arguments, "--json", **keywords).out)


class QuickCommand(Command):
    """A call runs in the test's own process, if that makes no difference. `start` never does."""

    def __call__(self, *arguments, exit=0, env=(), **keywords):
        words = list(map(str, arguments))
        variables = {name: str(value) for name, value in dict(env).items()}
        if in_process.can_call(words, variables, keywords):
            return self.checked(in_process.call(words, variables, **keywords), exit)
        return super().__call__(*words, exit=exit, env=variables, **keywords)


@pytest.fixture(scope="session")
def fork_server():
    with contextlib.closing(ForkServer(os.environ | {"PYTHONPATH": GUARDED_PATH})) as server:
        yield server


@pytest.fixture
def cli(request, fork_server):
    """`dsfetch`, by the cheapest way that is true to life. `Command()` always starts Python."""
    wants_processes = any(map(request.node.get_closest_marker, ("processes", "system")))
    kind = Command if wants_processes else QuickCommand
    command = kind(fork_server=fork_server)
    yield command
    for process in command.started:
        process.kill()
        process.wait()


@pytest.fixture
def run(cli):
    """run(code, *flags) runs a Python script under `dsfetch run`."""

    def script(code, *flags, arguments=(), **keywords):
        program = [sys.executable, "-c", SCRIPT_START + textwrap.dedent(code), *arguments]
        return cli("run", *flags, "--", *program, **keywords)

    return script


@pytest.fixture
def serve(cli, tmp_path):
    def start(*flags, **keywords):
        with open(tmp_path / "log", "a") as log:
            process = cli.start("serve", "--port", 0, *flags, stderr=log, **keywords)
        process.line = process.stdout.readline()
        process.url = process.line.split("=")[-1].split()[-1].replace("guest:TOKEN@", "")
        return process

    return start


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(contextlib.closing(server))


@pytest.fixture
def mirror(closing):
    """mirror(files, **faults) starts a server."""
    return lambda *files, refuse=False, **faults: closing(
        Refusing() if refuse else Mirror(*files, **faults)
    )


@pytest.fixture
def ca(tmp_path_factory, monkeypatch):
    """A test CA that dsfetch is told to trust."""
    authority = trustme.CA()
    authority.path = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(authority.path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    return authority


@pytest.fixture
def proxy(closing, ca, monkeypatch):
    """proxy(mirror) sends every request, whatever its host, to that mirror."""

    def start(server, **keywords):
        started = closing(Proxy(server, ca, **keywords))
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, started.url)
        return started

    return start


@pytest.fixture
def web(mirror, proxy):
    """web(files, **faults) is behind every host. By default it has a.bin, and an ETag."""

    def start(files=None, blocked=(), **faults):
        files = {"a.bin": noise(3_000_000)} if files is None else files
        server = mirror(files, **{"etag": '"1"'} | faults)
        server.proxy = proxy(server, blocked=blocked)
        return server

    return start


@pytest.fixture
def hubs(closing, proxy):
    """Stand-ins for every hub, behind a proxy."""
    server = closing(Hubs())
    server.proxy = proxy(server)
    return server


@pytest.fixture
def register():
    """register(name, files, *servers) adds an entry to the user's registry folder."""

    def add(name, files, *servers, algorithm="sha256", sized=True, each=(), by_file=(), **entry):
        entry["files"] = [
            {
                "name": file,
                algorithm: hashlib.new(algorithm, data).hexdigest(),
                **({"size": len(data)} if sized else {}),
                "urls": [server.url + file for server in servers],
                **dict(each),
                **dict(by_file).get(file, {}),
            }
            for file, data in files.items()
        ]
        path = Path(os.environ["DSFETCH_REGISTRY"], f"{name}.toml")
        path.write_text(tomlkit.dumps(entry), encoding="utf-8")
        return name

    return add


@pytest.fixture
def publish(mirror, register):
    """publish(name, files) registers files and serves them from a well-behaved mirror."""

    def add(name, files, **entry):
        server = mirror(files)
        register(name, files, server, **entry)
        return server

    return add
