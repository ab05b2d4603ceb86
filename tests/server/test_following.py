"""`serve` follows changes to projects, registry folders and the cache."""

import os
import signal
import sys
from pathlib import Path

import pytest
import requests

import dsfetch
from dsfetch.server.changes import Changes
from dsfetch.session import Session
from support.files import contents, noise, sha256, write
from support.hubs import Repo
from support.programs import wait_until

W1, W2 = noise(200_000, 1), noise(200_000, 2)
PROJECT = Path("dsfetch.toml")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGHUP")


def add(cli, name, data, *flags):
    cli("add", name, write(Path("source/a.bin"), data), *flags)


def log():
    return Path("log").read_text()


@pytest.fixture(autouse=True)
def in_the_folder_of_the_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_new_datasets_versions_imports_and_entries_are_offered(cli, serve, publish):
    url = serve().url
    add(cli, "chars@w1", W1)
    assert requests.get(url + "chars/a.bin").content == W1

    add(cli, "chars@w2", W2)
    wait_until(lambda: requests.get(url + "chars/a.bin").content == W2, 20)
    assert requests.get(url + "chars@w1/a.bin").content == W1

    publish("listed", {"b": b"1"})
    assert requests.get(url + "listed/b").content == b"1"
    publish("listed", {"b": b"2"})  # the same file of the registry, edited in place
    wait_until(lambda: requests.get(url + "listed/b").content == b"2", 20)

    saved = PROJECT.read_bytes()
    add(cli, "carried", b"by hand", "--cache", "other")
    cli("bundle", "carried", "--out", "in.tar", "--cache", "other")
    PROJECT.write_bytes(saved)
    cli("import", "in.tar")
    wait_until(lambda: requests.get(url + "carried/a.bin").content == b"by hand", 20)
    assert "Now offering chars@w2" in log()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("harm", ["cut", "empty", "no hash"])
def test_a_broken_project_keeps_the_last_offer_and_is_reported_once(cli, serve, harm):
    add(cli, "chars", W1)
    url, good = serve().url, PROJECT.read_text()
    cut = good[: good.index(sha256(W1)) + 9]
    PROJECT.write_text({"cut": cut, "empty": "", "no hash": good.replace(sha256(W1), "x")}[harm])

    for _ in range(3):
        os.utime(PROJECT)
        assert "chars/a.bin" in requests.get(url + "SHA256SUMS").text
        assert requests.get(url + "chars/a.bin").content == W1
    assert log().count("warning:") == 1 and "dsfetch.toml" in log().partition("warning:")[2]

    PROJECT.write_text(good.replace("chars", "mended"))
    assert wait_until(lambda: requests.get(url + "mended/a.bin").ok, 20)
    assert requests.get(url + "chars/a.bin").status_code == 404
    assert requests.get(url + "by-hash/" + sha256(W1)).content == W1


@needs_signals
def test_sighup_reloads_and_believes_an_empty_project(cli, serve):
    add(cli, "chars", W1)
    server = serve()
    PROJECT.write_text("")

    server.send_signal(signal.SIGHUP)

    wait_until(lambda: "Reloaded" in log(), 20)
    assert "No longer offering chars" in log()
    for path in ("chars/a.bin", "by-hash/" + sha256(W1)):
        assert requests.get(server.url + path).status_code == 404


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("names", [("chars@w1", "chars@w2"), ("chars", "chars")])
def test_clients_finish_the_version_that_they_began(cli, serve, names, monkeypatch):
    add(cli, names[0], W1)
    url = serve().url
    pinned = write(Path("student/dsfetch.toml"), PROJECT.read_bytes())
    first = requests.get(url + "chars/a.bin", headers={"Range": "bytes=0-99"})

    add(cli, names[1], W2, "--replace")
    wait_until(lambda: sha256(W2) + "  chars/a.bin" in requests.get(url + "SHA256SUMS").text, 20)

    rest = {"Range": "bytes=100-"}
    assert first.content + requests.get(url + "chars/a.bin", headers=rest).content == W1
    checked = requests.get(url + "chars/a.bin", headers=rest | {"If-Range": first.headers["ETag"]})
    assert (checked.status_code, checked.content) == (200, W2)
    monkeypatch.chdir(pinned.parent)
    assert contents(dsfetch.get("chars", mirror=url, fallback=False, cache="c")) == {"a.bin": W1}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("data", [b"small", W1], ids=["small", "large"])
def test_a_file_that_becomes_gated_is_refused_at_once(cli, serve, cache, data):
    add(cli, "chars", data)
    url = serve().url
    assert requests.get(url + "chars/a.bin").content == data

    write(cache / "gated" / f"{sha256(data)}.login", b"")

    for path in ("chars/a.bin", "by-hash/" + sha256(data)):
        assert requests.get(url + path).status_code == 404
    assert "chars" not in requests.get(url + "index.json").json()["datasets"]


def test_the_index_has_an_etag_and_gzip_and_follows_pulls(serve, publish):
    publish("own", {"a.bin": W1})
    url = serve().url
    first = requests.get(url + "index.json")
    again = {"If-None-Match": first.headers["ETag"]}

    assert first.headers["Content-Encoding"] == "gzip" and not first.json()["files"]
    assert requests.get(url + "index.json", headers={"Accept-Encoding": ""}).json() == first.json()
    assert requests.get(url + "index.json", headers=again).status_code == 304
    requests.get(url + "own/a.bin")
    assert list(requests.get(url + "index.json", headers=again).json()["files"]) == ["own/a.bin"]


@pytest.mark.slow
def test_a_repository_that_a_client_pulled_is_offered(serve, hubs):
    hubs.hf["datasets/lab/words"] = Repo({"a.bin": W1})
    url, direct = serve().url, {"proxies": {"http": ""}}

    assert requests.get(url + "hf/datasets/lab/words/resolve/main/a.bin", **direct).content == W1

    assert wait_until(lambda: sha256(W1) in requests.get(url + "SHA256SUMS", **direct).text, 20)


@pytest.mark.slow
def test_it_says_what_it_offers_and_what_another_folder_would(cli, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "lab/dsfetch.toml", "").parent)
    add(cli, "chars@w1", W1)
    add(cli, "secret", W2, "--gated")
    serve("--allow-host", "*.example.org", env={"DSFETCH_MAX_SIZE": "5G"})
    monkeypatch.chdir(tmp_path)
    at_home = log()
    serve()
    elsewhere = log().removeprefix(at_home)

    for words in ("Offering chars@w1", "gated: secret", "max_size is 5", "*.example.org"):
        assert words in at_home
    assert f"Project: {tmp_path / 'lab/dsfetch.toml'}" in at_home and "warning" not in at_home
    assert "Not offering chars, secret" in elsewhere and str(tmp_path / "lab") in elsewhere
    assert "no max_size" in elsewhere


@pytest.mark.slow
def test_a_file_in_place_is_served_and_a_changed_one_never_whole(cli, serve):
    big = noise(30_000_000)
    path = write(Path("nas/big.bin"), big)
    write(Path("nas/small.bin"), b"small")
    cli("add", "own", "nas", "--in-place")
    url = serve().url
    assert requests.get(url + "own/small.bin").content == b"small"
    assert requests.get(url + "own/big.bin").content == big
    assert requests.get(url + "healthz").ok

    with requests.get(url + "own/big.bin", stream=True) as begun:
        with open(path, "r+b") as stream:
            stream.seek(-4, os.SEEK_END)
            stream.write(b"edit")
        with pytest.raises(requests.RequestException):
            assert not begun.content

    assert requests.get(url + "own/big.bin").status_code == 404
    assert "big.bin has changed" in log() and requests.get(url + "healthz").status_code == 503


def test_the_next_offer_reads_only_what_has_changed(cli, register):
    for number in range(300):
        write(Path(f"many/{number}"), b"%d" % number)
    cli("add", "many", "many")
    register("listed", {"a": b"1"})
    changes = Changes(lambda: Session({}), include_gated=False)
    before = changes.offer

    add(cli, "chars", W1)
    after = changes.follow(False)

    assert after.file_at("chars/a.bin") and not before.file_at("chars/a.bin")
    for name in ("many", "listed", "mnist"):
        assert after.datasets[name][0].version is before.datasets[name][0].version
