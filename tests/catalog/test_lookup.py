"""Finding a file by its URL, and the wider registry."""

import csv
import gzip
import hashlib
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import requests
from hypothesis import strategies as st

import dsfetch
import registry_index
import wider_registry
from conftest import Command
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.lookup.url_normalisation import url_key
from dsfetch.catalog.registry import WIDER_FOLDER
from dsfetch.redaction import only_harmless
from dsfetch.session import Session
from promises.releases import copy_of_the_checkout
from support.examples import given_few_and_many
from support.files import MINI, ROOT, contents, noise, sha256, write

DATA = noise(50_000)
DEAD = "http://yann.lecun.com/exdb/mnist/t10k-labels-idx1-ubyte.gz"
DRIVE_ID = "0B7OEHD3T4eCkVGs0TkhUWFN6N1k"


@pytest.fixture(scope="session")
def tables(shared):
    def table(name):
        with open(shared / f"facts/pins/{name}.tsv", encoding="utf-8") as stream:
            return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))

    return {name: table(name) for name in ("about", "files", "urls")}


@pytest.fixture
def copy_of_today(tmp_path_factory):
    return copy_of_the_checkout(tmp_path_factory.mktemp("today"))


@pytest.mark.parametrize(
    "spellings",
    [
        "http://a.example/x https://www.a.example:443/x HTTPS://A.example./x?download=1#top",
        "https://a.example/d%2Fx%20y https://a.example/d/x%20y?download",
        "https://a.example/图 https://a.example/%e5%9b%be",
        "https://hf.co/d/x https://huggingface.co/d/x?download=true https://hf-mirror.com/d/x",
        "https://zenodo.org/record/1/files/x https://zenodo.org/records/1/files/x?download=1",
        "http://host.robots.ox.ac.uk/x https://thor.robots.ox.ac.uk/x https://www.robots.ox.ac.uk/x",
        "https://drive.google.com/file/d/I-d/view https://drive.google.com/u/0/uc?id=I-d "
        "https://drive.google.com/uc?export=download&confirm=t&id=I-d "
        "https://drive.usercontent.google.com/download?id=I-d&export=download",
        "https://raw.githubusercontent.com/o/r/v1/d/x https://github.com/o/r/raw/v1/d/x "
        "https://www.github.com/o/r/blob/v1/d/x?raw=true "
        "https://github.com/o/r/raw/refs/tags/v1/d/x "
        "https://raw.githubusercontent.com/o/r/refs/heads/v1/d/x",
        "http://download.tensorflow.org/x https://storage.googleapis.com/download.tensorflow.org/x",
        "https://a.example/x?v=1 https://me:pw@a.example/x?v=1&Expires=9&Signature=s",
    ],
)
def test_spellings_of_one_url_match(spellings):
    [key] = set(map(url_key, spellings.split()))
    assert key


def test_urls_of_different_files_do_not():
    paths = "x X x/ x?v=1 x?v=2 x?download=a.zip x?download=b.zip x?key=a.csv x?key=b.csv %ff %fe"
    paths += " x?page_token=a x?page_token=b x?expires=1 x?expires=2"
    urls = [f"https://a.example/{path}" for path in paths.split()] + ["https://a.example:8443/x"]
    urls += [f"https://github.com/o/r/{path}/x" for path in ("raw/v1", "raw/v2", "blob/v1", "v1")]

    assert len(set(map(url_key, urls))) == len(urls)


@given_few_and_many(
    20, st.text(), st.sampled_from(["", "https://", "http://a.example/", "http://a.example/?"])
)
def test_any_text_can_be_looked_up_and_loses_its_secrets_once(text, start):
    clean = only_harmless(start + text)[0]

    assert url_key(clean) == url_key(start + text)
    assert only_harmless(clean)[1] == []


def test_get_of_a_listed_url_uses_the_cache(cli, shared, mnist):
    cli("import", shared / "data/mnist")
    path = cli.path("get", DEAD, env={"GUARD_NO_SOCKETS": 1})

    assert path.read_bytes() == mnist[path.name]
    assert dsfetch.fetch(DEAD, sha256(path), offline=True) == path


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
@pytest.mark.parametrize("hashed", [False, True])
def test_get_of_a_listed_url_uses_its_mirrors(cli, mirror, register, cache, algorithm, hashed):
    dead, alive = mirror(status=404), mirror({"a": DATA})
    register("own", {"a": DATA}, dead, alive, algorithm=algorithm)

    done = cli("get", dead.url + "a?download=1", *["--sha256", sha256(DATA)] * hashed)

    assert Path(done.out.strip()).read_bytes() == DATA
    assert "Nothing was verified" not in done.err
    cli("rm", "url")
    assert not list(cache.glob("blobs/*/*"))


@pytest.mark.parametrize("other", [DATA[::-1], b"short"], ids=["same size", "other size"])
def test_where_only_other_bytes_can_be_had_get_takes_them_as_before(cli, mirror, register, other):
    register("own", {"a": DATA}, server := mirror({"a": other}))

    done = cli("get", server.url + "a")

    assert Path(done.out.strip()).read_bytes() == other and "Nothing was verified" in done.err
    assert dsfetch.fetch(server.url + "a", sha256(other), cache="second").read_bytes() == other


def test_a_hash_that_the_user_gives_wins_over_the_entrys(cli, mirror, register):
    register("own", {"a": DATA}, server := mirror({"a": DATA}), algorithm="md5")
    cli("get", "own")

    cli("get", server.url + "a", "--sha256", sha256(b"other"), exit=4)


def test_a_long_list_is_read_only_for_its_own_host(cli, mirror):
    for n in range(120):
        write(Path(f"photos/{n}.bin"), noise(50, n))
    cli("add", "photos", "photos", "--base-url", "https://lab.example/p/")

    assert cli.path("get", "https://lab.example/p/7.bin", "--offline").read_bytes() == noise(50, 7)
    write(Path("dsfetch.lists/photos.txt"), "damaged")
    assert "Left out" not in cli("get", mirror({"a": DATA}).url + "a").err


@pytest.mark.slow
def test_the_index_is_current():
    for path, text in registry_index.texts().items():
        assert path.read_text("utf-8") == text


def wider_script(today, *arguments, exit=0):
    script = [sys.executable, today.folder / "scripts/wider_registry.py"]
    return Command(script)(*arguments, env={"PYTHONPATH": today.folder}, exit=exit).err


@pytest.mark.slow
def test_the_shipped_entries_pass_the_scripts_check_and_are_as_it_writes_them():
    entries = registry_index.entries_in(WIDER_FOLDER)

    wider_registry.check(entries)

    for entry in entries:
        text = (WIDER_FOLDER / f"{entry.name}.toml").read_text("utf-8")
        assert wider_registry.text_of(entry) == text


@pytest.mark.slow
def test_the_script_adds_an_entry_and_adds_to_it_with_no_new_folder(copy_of_today, mirror):
    today, server = copy_of_today, mirror({"a": DATA, "b": b"more"})
    md5, facts = hashlib.md5(DATA).hexdigest(), ("--kind", "text", "--description", "Rare words")
    wider_script(today, "set", "rare", *facts, "--pin", "a.bin", f"md5:{md5}", server.url + "a")
    folder = today.path("get", "rare")

    wider_script(today, "set", "rare", "--file", write(Path("a.bin"), DATA), server.url + "again")
    more = write(Path("b.bin"), b"more")
    wider_script(today, "set", "rare", "--variant", "big", "--file", more, server.url + "b")

    assert today.path("get", "rare") == folder and contents(folder) == {"a.bin": DATA}
    assert contents(today.path("get", "rare:big")) == {"b.bin": b"more"}
    [file] = today.json("info", "rare")["files"]
    assert (file["size"], file["urls"]) == (len(DATA), [server.url + "a", server.url + "again"])
    assert "rare is complete" in today("import", "a.bin", "--cache", "second").out  # by the index


@pytest.mark.slow
def test_the_script_refuses_what_would_harm_and_writes_nothing(copy_of_today):
    today, url = copy_of_today, "https://lab.example/a"
    pin, facts = f"sha256:{sha256(DATA)}", ("--kind", "text", "--description", "Words")
    for words, reason in [
        (("cola", "--variant", "glue", "--pin", "new.zip", pin, url), "rename the folder"),
        (("cola", "--pin", "CoLA.zip", pin, url), "is not that file"),
        (("Co-LA", *facts, "--pin", "a", pin, url), "the same name"),
        (("mnist", *facts, "--pin", "a", pin, url), "mnist-more"),
        (("rare", *facts, "--pin", "a", pin), "has no URL"),
        (("rare", *facts, "--pin", "a", "md5:00", url), "hex digits"),
    ]:
        assert reason in wider_script(today, "set", *words, exit=1)
    assert contents(today.folder / "registry") == contents(ROOT / "registry")

    write(today.folder / "registry/wider/rare.toml", f'[[files]]\nname = "a"\nmd5 = "{"0" * 32}"')
    assert "rare: it has no kind" in wider_script(today, "check", exit=1)


@pytest.mark.slow
def test_each_url_of_the_tables_gives_its_own_file_and_no_stale_pin(tables):
    session = Session({})
    rows = {(row["dataset"], row["file"]): row for row in tables["files"]}
    in_china = [mirror for mirror in session.mirrors.known if mirror.region == "cn"]
    for url in tables["urls"]:
        found = session.pins.at_url(url["url"], offline=False)
        row = rows.get((url["dataset"], url["file"]), {})
        own = [m for m in found if m.file.name == url["file"] and url["dataset"] in m.entry.name]
        assert bool(own) == (url["identical"] != "NO"), url
        if own:
            for name in ("sha256", "sha1", "md5"):
                assert row.get(name, "") in ("", own[0].file.hashes.get(name)), url
            assert found[0].file.pin == own[0].file.pin or row.get("maybe_same_as"), url
            assert any(m.claims(url["url"]) for m in in_china) == (url["region"] == "cn"), url
    for row in (row for row in tables["files"] if "wrong-pin" in row["flags"]):
        assert not session.pins.with_hash(row["md5"])


@pytest.mark.slow
def test_each_wider_dataset_has_a_default_with_no_second_copy_and_a_note(tables):
    registry = Session({}).registry
    twins = {(row["dataset"], row["file"]): row["maybe_same_as"] for row in tables["files"]}
    twins = defaultdict(str, twins)  # some entries also have files of another table
    assert len(tables["about"]) == 547
    for about in tables["about"]:
        entry = registry.entry(about["dataset"])
        assert (entry.kind, entry.licence) == (about["kind"], about["licence"])
        assert "may be incomplete" in entry.notes and about["also_needs"] in entry.notes
        for dataset in variants_of(entry):
            names = {file.name for file in dataset.select()}
            assert names and all(file.urls for file in dataset.files), dataset.label
            assert not any(names & set(twins[entry.name, name].split("|")) for name in names)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("imagewang", ["imagewang-160.tgz"]),
        ("cola:glue", ["CoLA.zip"]),
        ("nltk-data:stopwords", ["corpora/stopwords.zip"]),
        ("bloodmnist", ["bloodmnist.npz"]),
        ("bloodmnist:128", ["bloodmnist_128.npz"]),
        ("lsun:person", ["person.zip"]),
    ],
)
def test_a_plain_get_takes_one_variant(cli, name, files):
    [plan] = cli.json("get", name, "--dry-run")

    assert [file["name"] for file in plan["files"]] == files


@pytest.mark.slow
def test_list_stays_short_and_searches_by_kind(cli):
    short, audio = cli("list"), cli("list", "audio").out

    assert len(short.out.splitlines()) == 76 and "--all" in short.err
    assert len(cli("list", "--all").out.splitlines()) == len(dsfetch.datasets()) + 1 > 620
    assert "\nlibrispeech " in audio and "\naishell " in audio and "\nmnist " not in audio
    assert len({tuple(sorted(row)) for row in dsfetch.datasets()}) == 1


def test_a_users_path_entry_and_mirror_win_over_a_wider_name_but_no_bundle_does(cli, tmp_path):
    shutil.copytree(MINI, "beans")
    cli("convert", "beans", "--to", "npy", "--out", "out", "--offline")
    write(Path("lab/beans/a"), DATA)
    assert "hides" not in cli("add", "beans", "beans", cwd="lab").err
    cli("bundle", "beans", "--out", tmp_path / "b.tar", cwd="lab")
    cli("mirror", "sync", tmp_path / "site", "beans", cwd="lab")

    name = cli("import", "b.tar", "--cache", "second").err.partition("is named ")[2].split(".")[0]
    assert contents(cli.path("get", name, "--cache", "second")) == {"a": DATA}
    cli("get", "beans", "--cache", "second", "--offline", exit=3)
    cli("add", "beans", "--mirror", "./site", "--cache", "third")
    assert contents(cli.path("get", "beans", "--cache", "third")) == {"a": DATA}


def test_a_common_file_name_draws_no_warning(cli):
    shutil.copytree(MINI, "downloads")
    write(Path("downloads/dev.json"), "{}")

    assert "dev.json" not in cli("import", "downloads").err


@pytest.mark.slow
def test_a_wider_dataset_is_got_imported_served_bundled_and_removed(copy_of_today, mirror, proxy):
    today, labels = copy_of_today, (MINI / "t10k-labels-idx1-ubyte.gz").read_bytes()
    repacked = gzip.compress(gzip.decompress(labels), 1)
    entry = '[[files]]\nname = "{}"\nmd5 = "{}"\nurls = "https://lab.example/a"\n'
    wider = today.folder / "registry/wider"
    note = 'notes = "It may be incomplete."\n'
    write(wider / "rare.toml", note + entry.format("a.bin", hashlib.md5(DATA).hexdigest()))
    more = entry.format("b.gz", hashlib.md5(repacked).hexdigest()) + "[variants.again]\n"
    write(wider / "fashion-mini-more.toml", more)
    today.python(today.folder / "scripts/registry_index.py")
    proxy(mirror({"a": DATA}))

    assert "incomplete" in today("get", "rare").err
    assert [row["name"] for row in today.json("list", "--cached")] == ["rare"]
    today("bundle", "rare", "--out", "b.tar")
    assert "rare is complete" in today("import", "b.tar", "--cache", "second").out
    assert not Path("second/entries").exists()
    assert "rare is complete" in today("import", write(Path("x"), DATA), "--cache", "third").out
    server = today.start("serve", "--port", 0, "--cache", "fourth", stderr=subprocess.DEVNULL)
    try:
        base = server.stdout.readline().split()[-1]
        direct = {"proxies": {"http": ""}}
        assert "rare" not in requests.get(base + "index.json", **direct).json()["datasets"]
        for path in (f"by-hash/{hashlib.md5(DATA).hexdigest()}", "rare/a.bin"):
            assert requests.get(base + path, **direct).content == DATA
        assert "rare" in requests.get(base + "index.json", **direct).json()["datasets"]
    finally:
        server.kill()
        server.communicate()
    today("verify", "rare")
    today("rm", "rare")
    assert today.json("list", "--cached") == []
    found = today.json("import", write(Path("b.gz"), repacked))["imported"]
    assert {one["dataset"] for one in found} == {"fashion-mini", "fashion-mini-more"}
    today("rm", "fashion-mini:again")
    assert [row["name"] for row in today.json("list", "--cached")] == ["fashion-mini"]


def test_ms_marco_gets_the_header_that_its_host_needs(cli, mirror, proxy):
    proxy(server := mirror(status=404))

    cli("get", "ms-marco", "--only", "collectionandqueries.tar.gz", exit=3)

    seen = [one for one in server.requests if one.host.endswith("web.core.windows.net")]
    assert {one.headers["X-Ms-Version"] for one in seen} == {"2019-12-12"}


def test_a_models_own_name_leads_to_its_entry(cli):
    assert "torchvision-resnet:resnet18?" in cli("get", "ResNet18", "--offline", exit=2).err
