"""The libraries' own caches, while a program is recorded."""

import hashlib
import os
import sys
from pathlib import Path

import pytest

from conftest import Command
from dsfetch.model import FileSpec
from dsfetch.proxy.child.library_caches import vouched_copy
from support.files import files_in, noise, sha256, write, zip_bytes
from support.programs import wait_until

DATA = noise(50_000)
HASH = sha256(DATA)
GIT_ID = hashlib.sha1(b"blob 50000\0" + DATA).hexdigest()
WEIGHTS = f"net-{HASH[:8]}.pth"


@pytest.mark.parametrize(
    ("path", "hashes", "place"),
    [
        (f"models/{WEIGHTS}", None, f".cache/torch/hub/checkpoints/{WEIGHTS}"),
        (f"models/{HASH}/tiny.pt", None, ".cache/whisper/tiny.pt"),
        ("keras/mnist.npz", {"sha256": HASH}, ".keras/datasets/mnist.npz"),
        (
            "corpora/words.zip",
            {"md5": hashlib.md5(DATA).hexdigest()},
            "nltk_data/corpora/words.zip",
        ),
        (
            "o/n/resolve/main/a",
            {"sha256": HASH},
            f".cache/huggingface/hub/models--o--n/blobs/{HASH}",
        ),
        (
            "datasets/n/resolve/main/a",
            {"git_sha1": GIT_ID},
            f".cache/huggingface/hub/datasets--n/blobs/{GIT_ID}",
        ),
    ],
)
def test_a_copy_is_vouched_for_only_while_its_hash_is_right(path, hashes, place):
    url, file = f"https://lab.example/{path}", hashes and FileSpec("a", hashes, len(DATA))
    assert vouched_copy(url, file) is None

    copy = write(Path.home() / place, DATA)
    assert vouched_copy(url, file) == copy

    write(copy, DATA[::-1])
    assert vouched_copy(url, file) is None


@pytest.mark.parametrize(
    ("name", "file"),
    [("net.pth", None), (f"net-{HASH[:7]}.pth", None), (WEIGHTS, FileSpec("a", {"md5": "0" * 32}))],
)
def test_a_name_does_not_vouch_with_few_digits_or_against_a_pin(name, file):
    write(Path.home() / ".cache/torch/hub/checkpoints" / name, DATA)

    assert vouched_copy(f"https://lab.example/{name}", file) is None


@pytest.mark.slow
def test_a_recorded_program_has_empty_caches_with_its_settings_and_loses_nothing(run, cache):
    home = Path.home()
    write(home / ".keras/keras.json", "settings")
    write(home / ".cache/huggingface/token", "login")
    for name in ("same", "other", "unseen"):
        write(home / ".cache/torch" / name, "old")
    code = """
        from pathlib import Path
        import huggingface_hub
        torch, keras = Path(os.environ["TORCH_HOME"]), Path(os.environ["KERAS_HOME"])
        print(os.listdir(torch), (keras / "keras.json").read_text(), huggingface_hub.get_token())
        print(torch.is_relative_to(os.environ["DSFETCH_HOME"]))
        for name, text in {"same": "old", "other": "my work", "new": "new"}.items():
            (torch / name).write_text(text)
        (torch / "link").symlink_to("new")
    """

    done = run(code, "--record", "paper")

    assert done.out.split() == ["[]", "settings", "login", "True"]
    real = {path.name: path.read_text() for path in (home / ".cache/torch").iterdir()}
    assert real == {"same": "old", "other": "old", "unseen": "old", "new": "new", "link": "new"}
    [kept] = files_in(cache / "rescued")
    assert kept.read_text() == "my work" and str(kept.parent.parent) in done.err


LIBRARIES = """
import sys, dsfetch, huggingface_hub.constants, nltk, pooch

def words():
    try:
        nltk.data.find("corpora/words")
    except LookupError:
        assert nltk.download("words", quiet=True, raise_on_error=True)

def download():
    words()
    return pooch.retrieve("https://lab.example/table", None)

def state():
    return nltk.data.path[:], nltk.downloader._downloader.download_dir, pooch.os_cache("a"), hub()

def hub():
    return huggingface_hub.constants.HF_HUB_CACHE

if sys.argv[1:]:
    before = state()
    with dsfetch.enable(record="paper"):
        path = download()
        assert hub() != before[-1]
    assert state() == before and open(path).read() == "table"
else:
    download()
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["run", "enable"])
def test_what_libraries_have_already_is_recorded(cli, mirror, proxy, cache, way):
    package = zip_bytes({"words/all.txt": b"word"})
    index = (
        f'<nltk_data><packages><package id="words" subdir="corpora" size="{len(package)}" '
        f'unzipped_size="4" unzip="1" checksum="{hashlib.md5(package).hexdigest()}" '
        f'sha256_checksum="{sha256(package)}" url="https://raw.githubusercontent.com/lab/data/'
        'main/corpora/words.zip"/></packages><collections/></nltk_data>'
    )
    proxy(mirror({"index.xml": index.encode(), "words.zip": package, "table": b"table"}))
    script, python = write(Path("train.py"), LIBRARIES), Command([sys.executable])
    # NLTK looks up its host's name itself. The guard refuses that, and NLTK goes on.
    env = {"GUARD_LOG": Path("names").absolute(), "NLTK_ALLOW_PROXIED_URLOPEN": "1"}
    write(Path.home() / "nltk_data/corpora/words/all.txt", "word")
    by_pooch = hashlib.md5(b"https://lab.example/table").hexdigest()
    write(Path.home() / f".cache/pooch/{by_pooch}-table", "table")

    if way == "run":
        cli("run", "--record", "paper", "--", sys.executable, script, env=env)
    else:
        python(script, "enable", env=env)

    pins = Path("dsfetch.toml").read_text()
    assert sha256(package) in pins and sha256(b"table") in pins
    assert (Path.home() / "nltk_data/corpora/words.zip").exists()
    wait_until(lambda: not os.listdir(cache / "rescued"), timeout=20)
