"""`max_size`: what goes, in which order, and what never does."""

import os
import time
from pathlib import Path

import pytest
import requests

import dsfetch
from dsfetch import fs
from dsfetch.folders import building
from dsfetch.retention import tally
from dsfetch.session import Session
from dsfetch.store import trees
from dsfetch.store.cache import Cache
from support.files import (
    contents,
    files_in,
    flip_bit,
    noise,
    sha256,
    snapshot,
    tar_bytes,
    write,
    write_all,
)
from support.hubs import Repo

K = 1024
TABLE = b"x,label\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(12_000))


def size_of(cache):
    """As `du` counts it, but for the folders."""
    return sum({s.st_ino: s.st_blocks * 512 for s in map(os.stat, files_in(cache))}.values())


def has_blob(cache, data):
    return (cache / "blobs" / sha256(data)[:2] / sha256(data)).exists()


def folders(cache):
    return sorted(path.name.rpartition("-")[0] for path in (cache / "datasets").glob("*"))


@pytest.fixture
def cap(monkeypatch):
    return lambda size: monkeypatch.setenv("DSFETCH_MAX_SIZE", size)


@pytest.fixture
def data(publish):
    """Four datasets. Each takes 400k: its download, and its folder."""
    found = {name: noise(200 * K, seed) for seed, name in enumerate("abcd")}
    for name, content in found.items():
        publish(name, {"x.bin": content})
    return found


def test_the_least_recently_used_goes_and_comes_back(cli, cache, cap, data):
    cap("900k")
    for name in "aba":
        cli("get", name)

    said = cli("get", "c").err

    assert "to stay under max_size" in said and size_of(cache) <= 900 * K
    assert folders(cache) == ["a", "c"] and not has_blob(cache, data["b"])
    assert not list((cache / "holds").glob("b-*"))
    assert contents(cli.path("get", "b")) == {"x.bin": data["b"]}
    cli("verify")


def test_room_is_made_before_the_download(cli, cache, cap, data, mirror, register):
    cap("900k")
    cli("get", "a", "b")
    sizes, files = [], {"x.bin": noise(400 * K, 9)}
    register("e", files, mirror(files, hook=lambda _: sizes.append(size_of(cache))))

    cli("get", "e")

    assert sizes[0] <= 500 * K


@pytest.mark.slow
def test_a_load_is_a_use_even_before_there_is_a_cap(cli, cache, cap, data, publish):
    publish("t", {"t.csv": TABLE})
    dsfetch.load("t")
    cli("get", "a", "b")
    dsfetch.load("t")
    cap("700k")

    cli("gc")

    assert not has_blob(cache, data["a"]) and size_of(cache) <= 700 * K
    assert len(dsfetch.load("t", offline=True)) == 12_000


def test_gc_says_what_it_would_drop_and_du_shows_the_cap(cli, cache, cap, data):
    cli("get", "a", "b", "c")
    cap("500k")
    before = files_in(cache / "blobs")

    planned = cli.json("gc", "--dry-run")["freed"]

    assert files_in(cache / "blobs") == before and "512.0 kB. `dsfetch gc`" in cli("du").out
    assert cli.json("gc")["freed"] == planned == pytest.approx(808 * K, abs=10 * K)
    use = cli.json("du")
    assert use["total"] <= use["max_size"] == 500 * K and folders(cache) == ["c"]


def test_a_download_that_can_never_fit_is_refused_and_costs_nothing(cli, cache, cap, data, publish):
    host = publish("big", {"x.bin": noise(800 * K, 7)})
    write(Path("own.bin"), noise(300 * K, 8))
    cli("add", "mine", "own.bin")
    cli("get", "a")
    cap("1000k")

    said = cli("get", "big", exit=1).err

    assert "mine of" in said and "no URL" in said and "--no-space-check" in said
    assert not host.requests and has_blob(cache, data["a"])
    assert "These cannot be dropped" in cli("get", "big", "--no-space-check").err


def test_a_dataset_that_fits_only_once_keeps_its_folder(cli, cache, cap, data):
    cap("300k")

    folder = cli.path("get", "a")

    assert contents(folder) == {"x.bin": data["a"]} and size_of(cache) <= 300 * K
    assert cli.path("get", "a", "--offline") == folder
    cli("verify")
    cli("bundle", "a", "--out", "a.tar")
    cli("import", "a.tar", "--cache", "other")
    assert contents(cli.path("get", "a", "--offline", "--cache", "other")) == {"x.bin": data["a"]}


@pytest.mark.slow
def test_load_gives_the_same_whichever_folder_has_gone(cli, cache, publish):
    sounds = {f"{kind}/{n}.wav": noise(100, n) for kind in ("cat", "dog") for n in range(2)}
    publish("sounds", {"all.tar.gz": tar_bytes(sounds)}, each={"unpack": False})

    def read():
        return [Path(row["path"]).read_bytes() for row in dsfetch.load("sounds")]

    first = read()
    for name in [tree.name for tree in trees.everything(Cache(cache), cache)]:
        for path in (cache / name, cache / "manifests" / name):
            fs.remove(path)
        assert read() == first == list(sounds.values())


def test_unpacking_counts(cli, cache, cap, data, publish):
    publish("packed", {"p.tar.gz": tar_bytes({"zeros": bytes(600 * K)})})
    cap("900k")
    cli("get", "a", "b")

    assert contents(cli.path("get", "packed")) == {"zeros": bytes(600 * K)}
    assert size_of(cache) <= 900 * K


@pytest.mark.parametrize(
    "way",
    [
        "add",
        "import",
        "import --url",
        "file:",
        "bundle",
        "by hand",
        "earlier pins",
        "earlier version",
    ],
)
def test_an_only_copy_stays(cli, cache, cap, data, publish, register, way):
    path = write(Path("x.bin"), only := noise(100 * K, 9))
    gate = {"manual": "https://e.example"} if way == "by hand" else {}
    host = publish("e", {"x.bin": only}, **gate)
    if way == "add":
        cli("add", "mine", path)
    elif way.startswith("import"):
        cli("import", path, *(["--url", "https://files.example/x.bin"] if "url" in way else []))
    elif way == "file:":
        cli("get", path.absolute().as_uri())
    elif way == "bundle":
        cli("bundle", "e", "--out", "e.tar", "--cache", "outside")
        cli("import", "e.tar")
    elif way == "by hand":
        write(Path("usb/e/x.bin"), only)
        cli("get", "e", "--mirror", "usb")
    elif way == "earlier pins":
        cli("get", "e")
        register("e", {"x.bin": b"new"}, host)
    else:
        register("f@v1", {"x.bin": only}, host)
        cli("get", "f")
        register("f@v2", {"x.bin": b"new"}, host)
    cli("get", "a")
    cap("20k")

    assert "These cannot be dropped" in cli("gc").err
    assert has_blob(cache, only) and not has_blob(cache, data["a"])


def test_a_projects_word_does_not_free_anothers_only_copy(cli, cache, cap, mirror):
    host = mirror({"x.bin": (only := noise(100 * K)), "y.bin": (other := noise(100 * K, 1))})
    write_all(Path(), {"p/x.bin": only, "q/dsfetch.toml": ""})
    cli("add", "mine", "x.bin", cwd="p")
    cli("add", "theirs", host.url + "x.bin", host.url + "y.bin", cwd="q")
    cap("20k")

    cli("gc", cwd="p")

    assert has_blob(cache, only) and not has_blob(cache, other)


def test_a_remembered_url_goes_unless_its_host_has_moved_on(cli, cache, cap, mirror):
    host = mirror({"x.bin": (old := noise(100 * K))}, etag='"1"')
    cli("get", host.url + "x.bin")
    host.files["x.bin"], host.faults.etag = (new := noise(100 * K, 1)), '"2"'
    cli("get", host.url + "x.bin")
    cap("20k")

    assert "its host now gives another file" in cli("gc").err
    assert has_blob(cache, old) and not has_blob(cache, new)
    cap("none")
    assert cli.path("get", host.url + "x.bin").read_bytes() == new


def test_offline_only_what_can_be_made_again_goes(cli, cache, cap, data, monkeypatch):
    cli("get", "a", "b")
    flip_bit(cache / "blobs" / sha256(data["b"])[:2] / sha256(data["b"]))
    monkeypatch.setenv("DSFETCH_OFFLINE", "1")
    cap("20k")

    assert "you are offline" in cli("gc").err
    assert folders(cache) == ["b"]  # which has the last good copy
    for name in "ab":
        assert contents(cli.path("get", name)) == {"x.bin": data[name]}


def test_a_folder_with_the_users_work_or_in_use_stays(cli, cache, cap, data):
    notes = write(cli.path("get", "a") / "notes.txt", "mine")
    used = dsfetch.get("b")
    cli("get", "c")
    cap("20k")

    said = cli("gc").err

    assert "added or changed" in said and "is using this" in said
    assert notes.exists() and contents(used) == {"x.bin": data["b"]}
    assert folders(cache) == ["a", "b"]


def test_hard_links_count_once(cli, cache, cap, data, monkeypatch):
    monkeypatch.setattr(building, "_LINK_FROM", 1)
    monkeypatch.setattr(building, "_add_small", lambda *arguments: arguments[3])
    cli("get", "a", "b", "c")
    cap("700k")
    assert cli.json("gc")["freed"] == 0

    cli("get", "d")

    assert folders(cache) == ["b", "c", "d"] and size_of(cache) <= 700 * K


def test_leftovers_go_first(cli, cache, cap, data):
    cli("get", "a")
    bad = write(cache / "quarantine" / f"{'0' * 32}.bad", noise(300 * K))
    cap("900k")

    cli("get", "b")

    assert not bad.exists() and folders(cache) == ["a", "b"]


def test_the_cache_is_walked_only_when_it_may_be_full(cli, cache, cap, data, monkeypatch):
    cap("1300k")
    cli("get", "a")
    counts, count = [], tally.count
    monkeypatch.setattr(tally, "count", lambda cache: counts.append(1) or count(cache))
    cap("10M")
    cli("get", "a", "b")
    cap("none")
    cli("get", "c")
    assert not counts

    cap("1300k")
    cli("get", "d")

    assert size_of(cache) <= 1300 * K


def test_a_read_only_cache_is_not_written_to(cli, cache, cap, publish):
    publish("t", {"t.csv": TABLE})
    dsfetch.load("t")
    cache.chmod(0o555)
    cap("20k")
    before = snapshot(cache)

    assert len(dsfetch.load("t")) == 12_000
    cli("get", "t")

    assert snapshot(cache) == before


@pytest.mark.parametrize("text", ["50", "0", "big", "-1G", "50 %"])
def test_a_size_that_makes_no_sense_deletes_nothing(cli, cache, cap, data, text):
    cli("get", "a")
    cap(text)

    assert "DSFETCH_MAX_SIZE" in cli("gc", exit=2).err and folders(cache) == ["a"]


def test_the_users_file_sets_it_and_a_projects_cannot(cli, cap):
    write(Path(os.environ["XDG_CONFIG_DIRS"], "dsfetch/mirrors.toml"), 'max_size = "2 GiB"')
    assert cli.json("du")["max_size"] == 2 << 30
    write(Path.home() / ".config/dsfetch/mirrors.toml", '\ufeffmax_size = "1.5gb"\r\n')
    assert cli.json("du")["max_size"] == 3 << 29
    write(Path("dsfetch.toml"), 'max_size = "1M"')
    assert "a project cannot set it" in cli("list", exit=2).err


def test_listings_that_no_branch_needs_go_with_their_files(cli, cache, cap, hubs):
    for seed in range(3):
        hubs.hf["lab/m"] = Repo({"w.bin": noise(200 * K, seed)})
        cli("get", "hf://lab/m", "--update")
    for path in (cache / "hubs").iterdir():
        os.utime(path, (0, 0))
    cap("20k")

    cli("gc")

    assert [path.stem[-12:] for path in (cache / "hubs").iterdir()] == [
        hubs.hf["lab/m"].commit[:12]
    ]
    assert not files_in(cache / "holds") and not files_in(cache / "blobs")


@pytest.mark.skipif(os.name == "nt", reason="it has no user ids")
def test_a_member_cannot_empty_a_groups_cache(cli, cache, cap, data, monkeypatch, caplog):
    cli("get", "a", "b")
    monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    cap("20k")

    Session({}).cap.apply()
    assert "belongs to another user" in caplog.text and folders(cache) == ["a", "b"]
    write(Path(os.environ["XDG_CONFIG_DIRS"], "dsfetch/mirrors.toml"), 'max_size = "500k"')
    Session({}).cap.apply()
    assert folders(cache) == ["b"]


@pytest.mark.slow
def test_a_program_under_run_gets_more_than_fits(run, cache, cap, web, register):
    files = {f"{n}.bin": noise(1200 * K, n) for n in range(6)}
    (host := web(files)).url = "http://files.example/"
    register("pinned", dict(list(files.items())[:3]), host)
    cap("3M")
    code = """
        import hashlib, sys, urllib.request
        for url in sys.argv[1:]:
            print(hashlib.sha256(urllib.request.urlopen(url).read()).hexdigest())
    """

    for _ in range(2):
        printed = run(code, arguments=[host.url + name for name in files]).out.split()

        assert printed == list(map(sha256, files.values()))
        assert 1200 * K < size_of(cache) <= 3 * K * K


@pytest.mark.slow
def test_a_recording_stays(cli, run, cache, cap, web):
    web({"x.bin": (only := noise(100 * K))})
    run("fetch('http://files.example/x.bin')", "--record", "job")
    cap("20k")

    cli("gc")

    assert has_blob(cache, only)


@pytest.mark.slow
def test_a_server_drops_what_it_sent_longest_ago_even_within_a_dataset(serve, cache, cap, publish):
    files = {f"{n}.bin": noise(300 * K, n) for n in range(4)}
    publish("large", files | {"huge.bin": noise(1100 * K)})
    cap("1000k")
    server = serve()

    for number in (0, 1, 2, 0, 3):
        assert requests.get(f"{server.url}large/{number}.bin").content == files[f"{number}.bin"]
        time.sleep(0.3)  # for the server to see that the pull has ended

    assert [has_blob(cache, data) for data in files.values()] == [True, False, True, True]
    refusal = requests.get(f"{server.url}large/huge.bin")
    assert refusal.status_code == 507 and "max_size is 1.0 MB" in Path("log").read_text()
    assert requests.get(f"{server.url}large/1.bin").content == files["1.bin"]


@pytest.mark.slow
def test_a_client_in_the_middle_of_a_file_gets_the_rest(cli, serve, cache, cap, publish):
    publish("one", {"x.bin": (data := noise(20 * K * K))})
    cli("get", "one")
    with requests.get(serve().url + "one/x.bin", stream=True) as reply:
        start = reply.raw.read(K)
        cap("20k")
        cli("gc")

        assert start + reply.raw.read() == data
