import gzip
import io
import itertools
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.files import sha256

MEMBERS = {"a.csv": b"1,2\n", "more/b.csv": b"3,4\n"}


def zipped(members, turn):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name, (2000 + turn, 1, 1, 0, 0, 0)), data)
    return out.getvalue()


def tarred(members, turn):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), turn
            archive.addfile(info, io.BytesIO(data))
    return gzip.compress(out.getvalue(), mtime=turn)


def gzipped(members, turn):
    return gzip.compress(members["a.csv"], mtime=turn)


@pytest.fixture
def remaking(mirror):
    def start(pack, members):
        turns = itertools.count(1)
        server = mirror(hook=lambda handler: handler.reply(200, pack(server.members, next(turns))))
        server.members = dict(members)
        return server

    return start


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.csv")}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("name", "pack", "members"),
    [
        ("d.zip", zipped, MEMBERS),
        ("d.tgz", tarred, MEMBERS),
        ("a.csv.gz", gzipped, {"a.csv": b"1"}),
    ],
)
def test_equal_members_are_enough(cli, remaking, name, pack, members):
    url = remaking(pack, members).url + name
    cli("add", "s", url)
    pins = Path("dsfetch.toml").read_text()
    assert files_in(cli.path("get", "s", "--cache", "far")) == members
    blobs = {path.name: path.read_bytes() for path in Path("far/blobs").glob("*/*")}
    assert blobs == {sha256(data): data for data in members.values()}
    cli("add", "s", url)
    assert Path("dsfetch.toml").read_text() == pins


def test_archives_with_the_same_members_keep_their_folders(cli, remaking):
    server = remaking(zipped, MEMBERS)
    cli("add", "s", f"{server.url}one/d.zip", f"{server.url}two/d.zip")
    both = {f"{folder}/{name}": data for folder in ("one", "two") for name, data in MEMBERS.items()}
    assert files_in(cli.path("get", "s")) == both
    assert files_in(cli.path("get", "s", "--cache", "far")) == both


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"a.csv": b"1,3\n"}, {"new.csv": b""}])
def test_other_members_never_pass(cli, remaking, fast_clock, change):
    server = remaking(zipped, MEMBERS)
    cli("add", "s", server.url + "d.zip")
    server.members |= change
    error = cli("get", "s", "--cache", "far", exit=4).err
    assert f"not as pinned: {next(iter(change))}" in error
    assert not list(Path("far").glob("blobs/*/*"))


@pytest.mark.slow
def test_where_members_are_too_many_the_cause_is_named(cli, remaking, fast_clock):
    server = remaking(zipped, {f"{n}.csv": b"%d" % n for n in range(201)})
    cli("add", "s", server.url + "d.zip")
    error = cli("get", "s", "--cache", "far", exit=4).err
    assert "anew for each request" in error and "dsfetch bundle" in error
    assert "new hash" not in error and "--force" not in error


@pytest.mark.parametrize(("pinned", "sent"), [(b"1\n2\n", b"1\r\n2\r\n"), (b"1\r\n", b"1\n")])
def test_other_line_ends_are_changed_back(cli, mirror, pinned, sent):
    server = mirror({"a.csv": pinned})
    cli("add", "s", server.url + "a.csv")
    server.files["a.csv"] = sent.replace(b"1", b"7")
    cli("get", "s", "--cache", "far", exit=4)
    server.files["a.csv"] = sent
    assert files_in(cli.path("get", "s", "--cache", "far")) == {"a.csv": pinned}
