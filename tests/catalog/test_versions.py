"""Versions, long lists of files, and packs."""

import contextlib
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.catalog.editing import save_entry
from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.tables import read_table
from dsfetch.model import Entry, FileSpec
from support.examples import few_and_many, given_few_and_many
from support.files import contents, files_in, flip_bit, noise, write

LIST = Path("dsfetch.lists/photos.txt")


def small_files(count):
    return {f"类 {n % 3}/{n}.bin": noise(40, n) for n in range(count)}


@pytest.fixture(params=few_and_many(120, 700))
def many(request):
    """Enough files for a list of their own and for packs; under `slow`, for several commits too."""
    return small_files(request.param)


def add(name, files, **keywords):
    shutil.rmtree("source", ignore_errors=True)
    for path, data in files.items():
        write(Path("source", path), data)
    return dsfetch.add(name, "source", **keywords)


@pytest.fixture(params=[pytest.param(0, id="short"), *few_and_many(120, 700)])
def two(request):
    rest = small_files(request.param)
    versions = {
        "photos@v1": rest | {"same": b"same", "edited": b"1", "cat/moved": b"m", "gone": b"g"},
        "photos@v2": rest | {"same": b"same", "edited": b"2", "dog/moved": b"m"},
    }
    reports = [add(name, files) for name, files in versions.items()]
    assert reports[1][3:] == (["dog/moved"], ["edited"], ["cat/moved", "gone"])
    return versions | {"photos": versions["photos@v2"]}


@contextlib.contextmanager
def colleague(monkeypatch, tmp_path):
    write(tmp_path / "far/dsfetch.toml", "")
    with monkeypatch.context() as patch, contextlib.chdir(tmp_path / "far"):
        patch.setenv("DSFETCH_HOME", str(tmp_path / "far/cache"))
        yield


@pytest.mark.quick_cases(1)
def test_each_version_can_be_got_listed_and_removed(cli, two, cache):
    assert {name: contents(dsfetch.get(name)) for name in two} == two
    assert len(files_in(cache / "blobs")) == len({*two["photos@v1"].values(), b"2"})
    assert "photos means photos@v2. Also here: photos@v1" in cli("get").err
    assert "(versions: v1, v2)" in cli("list", "--cached").out
    assert "v1 (cached), v2 (cached)" in cli("info", "photos").out
    assert "v1, v2" in cli("get", "photos@v3", exit=2).err

    cli("rm", "photos@v1", "--yes")

    assert dsfetch.info("photos")["cached_versions"] == ["v2"]
    assert len(files_in(cache / "blobs")) == len(two["photos"])
    assert contents(dsfetch.get("photos")) == two["photos"]


def test_a_version_changes_only_by_force_and_earlier_pins_keep_a_name():
    add("photos", {"a": b"0"})
    add("photos@v1", {"a": b"1"})
    with pytest.raises(dsfetch.UsageError, match="already pins"):
        add("photos@v1", {"a": b"2"})

    add("photos@v1", {"a": b"2"}, force=True)
    dsfetch.add("photos", write(Path("b"), "3"))

    found = [contents(dsfetch.get(f"photos{v}")) for v in ("@unversioned", "@V1", "")]
    assert found == [{"a": b"0"}, {"a": b"2"}, {"a": b"2", "b": b"3"}]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("way", ["one bundle", "two bundles", "sync", "serve"])
def test_a_colleague_can_name_either_version(cli, serve, two, monkeypatch, tmp_path, way):
    if way == "one bundle":
        cli("bundle", "photos@v2", "photos@v1", "--out", "2.tar")
    for n in (1, 2) * (way == "two bundles"):
        cli("bundle", f"photos@v{n}", "--out", f"{n}.tar")
    if way == "sync":
        dsfetch.sync("site", "photos@v1")
        written = dsfetch.sync("site").written
        assert {p for p in written if "by-hash" not in p} == {"photos/edited", "photos/dog/moved"}
        assert not dsfetch.sync("site", prune=True).written and not dsfetch.sync("site").written
        dsfetch.sync("site", check=True)
    address = serve().url if way == "serve" else tmp_path / "site"

    with colleague(monkeypatch, tmp_path):
        if "bundle" in way:
            dsfetch.import_files(sorted(tmp_path.glob("*.tar")))
        else:
            dsfetch.add("photos", mirror=address)

        assert {name: contents(dsfetch.get(name)) for name in two} == two


def test_get_says_which_of_two_bundles_of_one_name_it_means(cli, monkeypatch, tmp_path):
    for n in (1, 2):
        add("photos", {"a": str(n)}, replace=True)
        cli("bundle", "photos", "--out", f"{n}.tar")

    with colleague(monkeypatch, tmp_path):
        dsfetch.import_files(["../1.tar", "../2.tar"])
        other = cli("get", "photos").err.partition("Also here: ")[2].split()[0].rstrip(".")

        assert contents(dsfetch.get(other)) == {"a": b"2"}


def test_a_long_list_is_beside_the_project_file_and_read_only_when_needed(cli, cache, many):
    add("photos", many, base_url="https://data.invalid/p")
    folder = dsfetch.get("photos", offline=True)
    names = [line.split("\t")[2] for line in LIST.read_text("utf-8").splitlines()[1:]]

    assert names == sorted(many) and len(Path("dsfetch.toml").read_text()) < 400
    assert len(files_in(cache / "manifests")) == 1 and len(cli("info", "photos").out) < 3000
    LIST.unlink()
    assert dsfetch.get("photos") == folder
    assert [row["name"] for row in dsfetch.datasets(cached=True)] == ["photos"]
    assert "warning" not in cli("list").err and dsfetch.load("fashion-mini")
    assert "photos.txt, which is missing" in cli("get", "photos", "--cache", "other", exit=2).err


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \n\n").encode("utf-16"),
        lambda text: "\n".join(line[:64].upper() + line[64:] for line in text.split("\n")),
        lambda text: text.replace("\t", ";").rstrip(),
    ],
)
def test_a_list_that_an_editor_has_saved_reads_the_same(resave, many):
    add("photos", many)
    before = dsfetch.info("photos")

    write(LIST, resave(LIST.read_text("utf-8")))

    assert dsfetch.info("photos") == before


def test_a_list_that_was_changed_is_refused(many):
    add("photos", many)
    write(LIST, LIST.read_text("utf-8").replace("/7.bin", "/seven.bin"))

    with pytest.raises(dsfetch.UsageError, match="is not the list"):
        dsfetch.get("photos")


ODD_FILES = st.builds(
    FileSpec,
    name=st.text('ab "#;,{}\té', min_size=1, max_size=6),
    hashes=st.sampled_from([{"md5": "a" * 32}, {"sha1": "b" * 40, "sha256": "c" * 64}]),
    size=st.none() | st.integers(0, 1 << 50),
    urls=st.sampled_from([(), ("https://a.invalid/x",), ("https://a.invalid/1", "s3://b/2")]),
    unpack=st.booleans(),
    subfolder=st.sampled_from(["", "d"]),
    splits=st.sampled_from([(), ("train",)]),
    variants=st.just(()),
    optional=st.just(False),
    contents=st.just(()),
    names_encoding=st.sampled_from(["", "gbk"]),
    headers=st.sampled_from([(), (("content-type", 'text/csv; a="b"'),)]),
    vary=st.sampled_from([(), (("accept", "text/csv"),)]),
    sha256_start=st.none(),
    stamp=st.just(""),  # only a file with no hash has one
)


@given_few_and_many(20, odd=st.lists(ODD_FILES, max_size=4, unique_by=lambda file: file.name))
def test_any_file_survives_the_list(tmp_path, odd):
    plain = [
        FileSpec(f"{n} x", {"md5": "d" * 32}, n, (f"https://a.invalid/{n}%20x",))
        for n in range(100)
    ]
    save_entry(path := tmp_path / "own.toml", Entry("own", (*odd, *plain)))

    read = parse_entry("own", read_table(path)).files

    assert "file_list" in tomllib.loads(path.read_text())
    assert list(read) == sorted(odd + plain, key=lambda file: file.name)


def test_changed_files_of_a_long_list_are_restored(cache, many):
    add("photos", many)
    folder = dsfetch.get("photos")
    lost = len(many) * 3 // 7
    for path in files_in(folder)[:lost]:
        path.unlink()
    flip_bit(files_in(folder)[0])

    assert len(dsfetch.verify(repair=True).repaired) == lost + 1

    assert contents(folder) == many and not (cache / "rescued").exists()


@pytest.fixture
def synced(mirror, many):
    add("photos", many)
    dsfetch.sync("site", "photos")
    return mirror(contents("site"))


def from_mirror(url):
    return contents(dsfetch.get("photos", mirror=url, cache="client"))


def test_small_files_come_in_a_few_packs_and_a_new_version_brings_only_its_changes(synced, many):
    assert from_mirror(synced.url) == many and len(synced.requests) <= 3
    add("photos@v2", changed := many | {"类 0/0.bin": b"new"})
    dsfetch.sync("site", "photos")
    synced.files, synced.requests = contents("site"), []

    assert from_mirror(synced.url) == changed and len(synced.requests) == 1


def test_a_server_offers_packs_too(serve, synced, tmp_path, many):
    assert from_mirror(serve().url) == many
    assert (tmp_path / "log").read_text().count("GET") <= 3


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("harm", ["absent", "one wrong byte", "cut"])
def test_each_file_of_a_pack_is_checked_against_its_own_pin(synced, harm, many):
    for path in [path for path in synced.files if "/packs/" in path]:
        data = synced.files.pop(path)
        if harm != "absent":
            synced.files[path] = b"?" + data[1:] if harm == "one wrong byte" else data[:-1]

    assert from_mirror(synced.url) == many
    assert harm != "one wrong byte" or len(synced.requests) <= 6
