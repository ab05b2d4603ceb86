"""Real clients and libraries under `run`, on files that no entry lists: cut, then with no host."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.files import noise, sha256, write

pytestmark = pytest.mark.slow

DATA = noise(1_000_000)
RAW = "https://raw.githubusercontent.com/"
RELEASE = "https://github.com/lab/models/releases/download/v1/a.bin"
ASSET = "https://release-assets.githubusercontent.com/1/a.bin"

PYTHON_CLIENTS = {
    "urllib": "import urllib.request; urllib.request.urlretrieve(url, 'a.bin')",
    "requests": "import requests; save(requests.get(url).content)",
    "httpx": "import httpx; save(httpx.get(url, follow_redirects=True).content)",
    "aiohttp": """import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get(url) as reply:
        save(await reply.read())
asyncio.run(main())""",
}
START = "import pathlib, sys; url, save = sys.argv[1], pathlib.Path('a.bin').write_bytes\n"
PROGRAMS = ["curl -fLO", "curl -fLO -C -", "curl -fLO --compressed", "wget", "wget -c", "wget -N"]
CLIENTS = [
    *(
        pytest.param([sys.executable, "-c", START + code], id=name)
        for name, code in PYTHON_CLIENTS.items()
    ),
    *(pytest.param(line.split(), id=line, marks=pytest.mark.system) for line in PROGRAMS),
]


@pytest.fixture
def web(mirror, proxy, monkeypatch):
    """web(files, **faults) is behind every host, until its `vanish()`."""
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)

    def start(files, **faults):
        server = mirror(files, **{"etag": '"1"'} | faults)
        gateway = proxy(server)

        def vanish():
            gateway.admits = lambda host: False

        server.vanish = vanish
        return server

    return start


@pytest.fixture
def new_home(tmp_path_factory, monkeypatch):
    """new_home() leaves the libraries' own caches behind."""
    for name in ("NLTK_DATA", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    return lambda: monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


def redirect_as_github_does(handler):
    """A release's file is on another host, under a link that is signed anew each time."""
    if handler.headers["Host"] != "github.com":
        return False
    signed = f"{ASSET}?sig={len(handler.server.requests):032}"
    return handler.reply(302, headers={"Location": signed, "Cache-Control": "no-cache"})


@pytest.mark.parametrize("client", CLIENTS)
def test_a_release_file_arrives_over_cuts_and_then_with_no_host(cli, web, client):
    server = web({"a.bin": DATA}, cut_after=300_000, hook=redirect_as_github_does)

    cli("run", "--", *client, RELEASE)

    assert Path("a.bin").read_bytes() == DATA
    assert server.sent < 1.3 * len(DATA)
    Path("a.bin").unlink()
    server.vanish()

    assert f"{RELEASE} is the copy from" in cli("run", "--", *client, RELEASE).err
    assert Path("a.bin").read_bytes() == DATA


def git(*arguments, **keywords):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@lab.example", *arguments]
    return subprocess.run(command, check=True, capture_output=True, **keywords).stdout


def answer_as_git_does(handler):
    """Smart HTTP, for the repository in `origin`."""
    command = ["upload-pack", "--stateless-rpc", "origin"]
    env = os.environ | {"GIT_PROTOCOL": handler.headers["Git-Protocol"]}
    if handler.command == "GET":
        kind, body = "advertisement", git(*command, "--advertise-refs", env=env)
    else:
        asked = handler.rfile.read(int(handler.headers["Content-Length"]))
        kind, body = "result", git(*command, input=asked, env=env)
    handler.server.files["reply"], handler.path = body, "/reply"
    handler.extra = {
        "Content-Type": f"application/x-git-upload-pack-{kind}",
        "Cache-Control": "no-cache",
    }
    return False


@pytest.mark.system
def test_git_clones_and_fails_cleanly_where_its_pack_cannot_be_resumed_or_kept(cli, web):
    write(Path("origin/a.bin"), DATA)
    for step in (["init"], ["add", "."], ["commit", "-m", "Add a.bin"]):
        git(*step, cwd="origin")
    server = web({}, etag="", hook=answer_as_git_does)
    clone = ["run", "--", "git", "clone", "https://github.com/lab/models.git"]

    cli(*clone, "whole")
    assert Path("whole/a.bin").read_bytes() == DATA

    server.faults.cut_after = 300_000
    said = cli(*clone, "cut", exit=128).err
    assert "the connection was cut" in said and "git bundle" in said and "--url" not in said
    server.vanish()
    assert "https://github.com/lab/models.git" in cli(*clone, "gone", exit=128).err
    assert not Path("cut").exists() and not Path("gone").exists()


def test_pandas_reads_a_table_over_cuts_and_then_with_no_host(run, web):
    table = "n,square\n" + "".join(f"{n},{n * n}\n" for n in range(20_000))
    server = web({"t.csv": table.encode()}, cut_after=100_000)
    code = f"import pandas; print(pandas.read_csv('{RAW}lab/tables/main/t.csv').square.sum())"
    total = sum(n * n for n in range(20_000))

    assert int(run(code).out) == total
    server.vanish()
    assert int(run(code).out) == total


def nltk_files(word):
    """What NLTK's branch holds, when its only stop word is `word`."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("stopwords/english", word)
        archive.writestr("stopwords/README", DATA[:100_000])
    packed = buffer.getvalue()
    index = f"""<nltk_data><packages><package id="stopwords" subdir="corpora" unzip="1"
        url="{RAW}nltk/nltk_data/gh-pages/packages/corpora/stopwords.zip"
        size="{len(packed)}" unzipped_size="{len(word) + 100_000}"
        checksum="{hashlib.md5(packed).hexdigest()}" sha256_checksum="{sha256(packed)}"
        /></packages><collections/></nltk_data>"""
    return {"index.xml": index.encode(), "stopwords.zip": packed}


def test_nltk_gets_the_file_that_is_now_on_its_branch(run, web, new_home):
    pytest.importorskip("nltk")
    server = web(nltk_files("old"), cut_after=30_000)
    code = """
        sys.modules.update(scipy=None, sklearn=None)  # optional, and slow to import
        import nltk, socket
        # NLTK looks its host up, even behind a proxy. Here there is no DNS, so answer for it.
        lookup = socket.getaddrinfo
        socket.getaddrinfo = lambda host, *a, **k: [] if "github" in host else lookup(host, *a, **k)
        nltk.download("stopwords", quiet=True, raise_on_error=True)
        print(*nltk.corpus.stopwords.words("english"))
    """

    def stop_words():
        new_home()
        return run(code).out.split()

    assert stop_words() == ["old"]
    server.files, server.faults.etag = nltk_files("newer"), '"2"'
    assert stop_words() == ["newer"]
    server.vanish()
    assert stop_words() == ["newer"]


@pytest.fixture
def resnet(web, new_home):
    """A script that loads stand-in weights. Their name has their hash's start, as torch checks."""
    torch, models = pytest.importorskip("torch"), pytest.importorskip("torchvision.models")
    torch.save(state := models.resnet18().state_dict(), buffer := io.BytesIO())
    name = f"resnet18-{sha256(buffer.getvalue())[:8]}.pth"
    server = web({name: buffer.getvalue()}, cut_after=8_000_000)
    server.code = f"""
        from torchvision.models import ResNet18_Weights, resnet18
        weights = ResNet18_Weights.DEFAULT
        weights.value.url = "https://download.pytorch.org/models/{name}"
        assert resnet18(weights=weights).fc.bias[0].item() == {state["fc.bias"][0].item()}
    """
    new_home()
    return server


@pytest.mark.frameworks
def test_torchvision_gets_weights_over_cuts_and_then_with_no_host(run, resnet, new_home):
    run(resnet.code)
    resnet.vanish()
    new_home()

    assert "from the cache" in run(resnet.code).err


@pytest.mark.frameworks
def test_a_recording_has_the_weights_that_torch_had_cached(run, cli, resnet, new_home, cache):
    [(name, weights)] = resnet.files.items()
    write(Path.home() / ".cache/torch/hub/checkpoints" / name, weights)

    run(resnet.code, "--record", "paper")
    cli("bundle", "paper", "--out", "paper.tar")
    shutil.rmtree(cache)
    Path("dsfetch.toml").unlink()
    resnet.vanish()
    new_home()
    cli("import", "paper.tar")

    assert "from the cache" in run(resnet.code, "--offline").err
