"""A URL with no pin, given to `get`, `load`, `convert`, `inspect`, `bundle` and `import`."""

from pathlib import Path

import pytest

import dsfetch
from support.child import everything_under
from support.files import noise, write, zip_bytes

DATA, TABLE = noise(300_000), b"x,label\n1,a\n2,b\n"
PAGE = b"<!DOCTYPE html><html><title>a.bin at main</title></html>"
URL = "https://lab.example/a.bin"


@pytest.fixture
def server(mirror):
    files = {"a.bin": DATA, "test.csv": TABLE, "t.zip": zip_bytes({"t.csv": TABLE})}
    return mirror(files, etag='"1"')


def test_get_asks_once_whether_the_file_has_changed(cli, server):
    url = server.url + "a.bin"
    first = cli.path("get", url)
    server.requests.clear()

    again = cli("get", url)

    assert Path(again.out.strip()) == first and "Nothing was verified" in again.err
    assert (len(server.requests), server.sent) == (1, len(DATA))
    server.files["a.bin"], server.faults.etag = b"new", '"2"'
    assert cli.path("get", url).read_bytes() == b"new" and first.read_bytes() == DATA


def test_with_no_host_the_copy_is_used_and_its_age_is_said(cli, server):
    cli("get", url := server.url + "a.bin")
    server.close()

    for flags in ((), ("--offline",)):
        done = cli("get", url, *flags)
        assert Path(done.out.strip()).read_bytes() == DATA and " s ago" in done.err


def test_what_needed_a_login_is_not_remembered(cli, mirror, cache):
    server = mirror({"a.bin": DATA}, etag='"1"', authorization="Basic bWU6aHVudGVyMjI=")
    cli("get", server.url.replace("//", "//me:hunter22@") + "a.bin")

    assert "--url" in cli("get", server.url + "a.bin", "--offline", exit=3).err
    assert b"hunter22" not in everything_under(cache)


def test_with_no_etag_or_date_parts_of_two_versions_are_not_joined(cli, mirror):
    def change_after_the_first(handler):
        if len(server.requests) == 2:
            server.files["a.bin"] = DATA[::-1]

    server = mirror({"a.bin": DATA}, cut_after=100_000, hook=change_after_the_first)

    assert cli.path("get", server.url + "a.bin").read_bytes() == DATA[::-1]
    server.hook = lambda handler: server.files.update({"a.bin": noise(300_000, server.sent)})
    assert "keeps changing" in cli("get", server.url + "a.bin", exit=3).err


@pytest.mark.parametrize("name", ["test.csv", "t.zip"])
def test_a_url_is_read_like_the_same_file_on_the_disk(cli, server, name):
    url, path = server.url + name, write(Path(name), server.files[name])

    assert list(dsfetch.load(url)) == list(dsfetch.load(path))
    assert cli.json("inspect", url)["format"] == cli.json("inspect", path)["format"]
    for source, out in ((url, "one"), (path, "other")):
        cli("convert", source, "--to", "csv", "--out", out)
    assert everything_under("one").replace(b"one", b"other") == everything_under("other")
    assert server.sent == len(server.files[name])


def test_a_url_crosses_an_air_gap_in_a_bundle(cli, server):
    cli("bundle", url := server.url + "test.csv", "--out", "b.tar", "--cache", "outside")
    server.close()
    cli("import", "b.tar")

    assert dsfetch.load(url, offline=True)[1] == dsfetch.load(write(Path("t.csv"), TABLE))[1]
    assert "add --offline" in cli("get", url, "--retries", "0", exit=3).err


def test_an_imported_file_is_that_url_until_it_is_updated(cli, server):
    cli("import", write(Path("saved.bin"), b"mine"), "--url", url := server.url + "a.bin")

    assert cli.path("get", url).read_bytes() == b"mine" and not server.requests
    assert cli.path("get", url, "--update").read_bytes() == DATA


@pytest.mark.parametrize(
    ("name", "data", "url", "code", "cause"),
    [
        ("saved.html", PAGE, URL, 4, "a web page"),
        ("saved", PAGE, "https://lab.example/download?id=1", 4, "a web page"),
        ("folder/a.bin", DATA, URL, 2, "is not a file"),
        ("a.bin", DATA, "https://lab.example/data/", 2, "a folder"),
        ("a.bin", DATA, "lab.example/a.bin", 2, "not a URL"),
        ("a.bin", b"", URL, 4, "is empty"),
        ("a.bin.crdownload", DATA, URL, 4, "unfinished"),
        (
            "a.gz",
            DATA,
            "http://yann.lecun.com/exdb/mnist/t10k-labels-idx1-ubyte.gz",
            4,
            "mnist pins",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_import_refuses_what_is_not_that_file(cli, name, data, url, code, cause):
    write(Path(name), data)

    assert cause in cli("import", name.partition("/")[0], "--url", url, exit=code).err
    assert not cli.json("du")["urls"]


def test_du_lists_them_and_rm_removes_one(cli, server):
    urls = [server.url + "a.bin", server.url + "test.csv"]
    first, second = (cli.path("get", url) for url in urls)
    assert [one["url"] for one in cli.json("du")["urls"]] == urls

    cli("gc")
    cli("rm", urls[0])

    assert (first.exists(), second.exists()) == (False, True)
    assert [one["url"] for one in cli.json("du")["urls"]] == urls[1:]
    assert "is not in the cache" in cli("rm", urls[0], exit=2).err


@pytest.mark.parametrize("name", [URL, "url"])
def test_an_imported_file_is_an_only_copy(cli, cache, name):
    cli("import", write(Path("saved.bin"), DATA), "--url", URL)

    cli("gc")
    assert f"imported for {URL}" in cli("rm", name, exit=2).err
    assert cli.path("get", URL, "--offline").read_bytes() == DATA
    cli("rm", name, "--yes")
    assert DATA not in everything_under(cache) and b"lab.example" not in everything_under(cache)


@pytest.mark.slow
def test_gc_removes_the_older_versions_that_a_script_has_left(cli, run, server, proxy, cache):
    proxy(server)
    for version, data in enumerate((DATA, DATA[::-1])):
        server.files["a.bin"], server.faults.etag = data, f'"{version}"'
        run("show('http://lab.example/a.bin')")

    cli("gc")

    assert DATA not in everything_under(cache) and DATA[::-1] in everything_under(cache)
