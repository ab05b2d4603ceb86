import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import dsfetch
from dsfetch.archives import unpack
from dsfetch.archives.compression import CutOffError
from dsfetch.archives.parts import parts_by_archive
from support.files import MINI, MNIST_FILES, contents, files_in, noise, write, write_all
from support.rar import COPY, HARDLINK, SYMLINK, member4, member5, rar4, rar5

system = pytest.mark.system
MEMBERS = {"d/a.bin": noise(90_000), "d/b.txt": b"b" * 700_000, "empty": b""}
A, B = noise(3000), noise(2000, 1)
RAR = rar5(member5("d/a", A), member5("b", B))


def by_7zip(members, *flags):
    """The files that 7-Zip writes, by their names."""
    write_all("source", members)
    command = ["7z", "a", "-snl", *flags, "../packed/a.7z", "."]
    subprocess.run(command, cwd="source", check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    return contents(Path("packed"))


def by_libarchive(*members):
    """A 7z file with what 7-Zip would not write. A member is a name, bytes and perhaps a type."""
    import libarchive

    with libarchive.file_writer("made.7z", "7zip", options="compression=store") as archive:
        for name, data, *kind in members:
            archive.add_file_from_memory(name, len(data), data, *kind)
    return Path("made.7z").read_bytes()


def volumes():
    return {
        "a.part1.rar": rar5(member5("a", A, piece=slice(0, 999)), volume=0, has_next=True),
        "a.part2.rar": rar5(member5("a", A, piece=slice(999, None)), volume=1, has_next=True),
        "a.part3.rar": rar5(member5("b", B), volume=2),
    }


def flipped(data, inside):
    at = data.index(inside[:20]) + 10
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.fixture
def got(publish):
    def get(files):
        publish("own", files)
        return contents(dsfetch.get("own"))

    return get


@pytest.fixture
def no_libarchive():
    """Call the result to install it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "libarchive.ffi", None)
        yield patch.undo


@system
@pytest.mark.parametrize("flag", ["-m0=LZMA2", "-m0=PPMd", "-m0=BZip2", "-ms=off", "-v40k"])
def test_what_7zip_writes_unpacks(got, flag):
    members = MEMBERS | {"深/é.txt": b"x"}
    files = by_7zip(members, flag)

    assert got(files) == members
    assert all(dsfetch.inspect(Path("packed", name))["records"] == 4 for name in files)


RARS = {
    "RAR 5": {"a.rar": rar5(member5("a", A), member5("b", B))},
    "RAR 4": {"a.rar": rar4(member4("a", A), member4("b", B))},
    "BLAKE2": {"a.rar": rar5(member5("a", A, blake2=True), member5("b", B, blake2=True))},
    "volumes": volumes(),
    "old volumes": {
        "a.rar": rar4(member4("a", A), volume=0, has_next=True),
        "a.r00": rar4(member4("b", B), volume=1),
    },
    "whole, but named as parts": {
        "a.part1.rar": rar5(member5("a", A)),
        "a.part2.rar": rar5(member5("b", B)),
    },
    "cut into pieces": {
        "a.rar.001": rar5(member5("a", A), member5("b", B))[:999],
        "a.rar.002": rar5(member5("a", A), member5("b", B))[999:],
    },
}


@system
@pytest.mark.parametrize("kind", RARS)
def test_rar_files_are_added_unpacked_and_inspected(kind):
    paths = [write(Path("in", name), data) for name, data in RARS[kind].items()]
    dsfetch.add("own", paths)

    assert contents(dsfetch.get("own")) == {"a": A, "b": B}
    assert all(dsfetch.inspect(path)["records"] == 2 for path in paths)


def test_the_parts_of_7z_and_rar_files_are_put_in_order():
    names = ["a.part10.rar", "a.part9.rar", "b.r01", "b.rar", "b.r00", "c.7z.002", "c.7z.001"]

    assert parts_by_archive([*names, "d.rar", "e.r00"]) == {
        "a.rar": ["a.part9.rar", "a.part10.rar"],
        "b.rar": ["b.rar", "b.r00", "b.r01"],
        "c.7z": ["c.7z.001", "c.7z.002"],
    }


@system
@pytest.mark.parametrize("lost", volumes())
def test_a_lost_volume_is_named(got, lost):
    with pytest.raises(CutOffError, match=f"lacks its part {lost[6]}"):
        got({name: data for name, data in volumes().items() if name != lost})


@system
@pytest.mark.parametrize("kind", [SYMLINK, HARDLINK, COPY])
def test_a_rars_links_become_copies(got, kind):
    archive = rar5(member5("a", A), member5("b", link=(kind, "a")))

    assert got({"a.rar": archive}) == {"a": A, "b": A}


def link_in_7z():
    Path("source").mkdir()
    Path("source", "l").symlink_to("../outside")
    return by_7zip({})["a.7z"]


REFUSED = {
    "parent.7z": (lambda: by_libarchive(("../outside", b"x")), "leaves its folder"),
    "absolute.7z": (lambda: by_libarchive((os.path.abspath("outside"), b"x")), "leaves its"),
    "link.7z": (link_in_7z, "points outside"),
    "pipe.7z": (lambda: by_libarchive(("p", b"", stat.S_IFIFO)), "device or a pipe"),
    "twice.7z": (lambda: by_libarchive(("a", b"1"), ("a", b"2")), "two different things"),
    "crc.7z": (lambda: flipped(by_libarchive(("a", A)), A), "damaged"),
    "cut.7z": (lambda: by_libarchive(("a", A))[:-9], "cut off"),
    "password.7z": (lambda: by_7zip(MEMBERS, "-px")["a.7z"], "needs a password"),
    "hidden-names.7z": (lambda: by_7zip(MEMBERS, "-px", "-mhe")["a.7z"], "needs a password"),
    "parent.rar": (lambda: rar5(member5("../outside", b"x")), "leaves its folder"),
    "link.rar": (lambda: rar5(member5("l", link=(SYMLINK, "../outside"))), "points outside"),
    "copy.rar": (lambda: rar5(member5("l", link=(COPY, "../outside"))), "points outside"),
    "twice.rar": (lambda: rar5(member5("a", A), member5("a", B)), "two different things"),
    "crc.rar": (lambda: flipped(RAR, A), "damaged"),
    "blake2.rar": (lambda: flipped(rar5(member5("a", A, blake2=True)), A), "damaged"),
    "crc4.rar": (lambda: flipped(rar4(member4("a", A)), A), "damaged"),
    "cut.rar": (lambda: RAR[:-99], "cut off"),
    "no-end.rar": (lambda: RAR[: RAR.index(A) + len(A)], "cut off"),
    "password.rar": (lambda: rar5(member5("a", A, encrypted=True)), "needs a password"),
    "password4.rar": (lambda: rar4(member4("a", A, flags=0x4)), "needs a password"),
}


@system
@pytest.mark.parametrize("name", REFUSED)
def test_an_unsafe_or_damaged_archive_is_refused_with_nothing_written(got, cache, name):
    make, cause = REFUSED[name]

    with pytest.raises(dsfetch.DataError, match=f"{name}.*{cause}"):
        got({name: make()})

    assert not files_in(cache / "datasets") and not files_in(cache / "staging")
    assert not os.path.lexists("outside")
    assert list(contents(dsfetch.get("own", unpack=False))) == [name]


@system
@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MOST_MEMBERS", 1, "over 1 members"), ("size_limit", lambda packed: 4000, "over the limit")],
)
def test_the_limits_hold(got, monkeypatch, limit, value, cause):
    monkeypatch.setattr(unpack, limit, value)

    with pytest.raises(dsfetch.DataError, match=cause):
        got({"a.rar": RAR})


@system
def test_a_rar_4_file_that_ends_between_two_members_is_cut_off_unless_it_is_pinned(got, caplog):
    cut = rar4(member4("a", A))[:-7]

    assert "between two members" in str(dsfetch.inspect(write(Path("a.rar"), cut))["damage"])
    assert got({"a.rar": cut}) == {"a": A} and "between two members" in caplog.text


@system
@pytest.mark.parametrize("flags", [[], ["-v40k"]], ids=["whole", "in parts"])
def test_import_looks_inside(flags):
    files = by_7zip({name: (MINI / name).read_bytes() for name in MNIST_FILES}, *flags)

    assert dsfetch.import_files([Path("packed", n) for n in files]).missing == {"fashion-mini": []}


@system
def test_a_rar_that_libarchive_cannot_read_stays_packed(got, caplog):
    files = {"a.rar": rar4(member4("a", A), member4("b", B, flags=0x10))}

    assert got(files) == files and "unrar x" in caplog.text


@pytest.mark.parametrize("files", [{"a.rar": RAR}, volumes()], ids=["whole", "in parts"])
def test_with_no_libarchive_it_stays_packed_and_the_step_is_named(
    got, no_libarchive, caplog, files
):
    assert got(files) == files
    assert caplog.text.count("stays packed") == 1 and "libarchive-c" in caplog.text
    with pytest.raises(dsfetch.LocalError, match="libarchive-c"):
        dsfetch.import_files(write(Path("other.rar"), rar5(member5("a", B))))
    assert "not checked" in str(dsfetch.inspect("other.rar")["warnings"])


@system
def test_a_system_with_no_library_gets_its_own_step(cli, publish):
    publish("own", {"a.rar": RAR})

    assert "apt install" in cli("get", "own", env={"LIBARCHIVE": "/no/such/library"}).err
    assert "d/a" in contents(cli.path("get", "own", "--offline"))


@system
def test_names_that_the_locale_cannot_spell_leave_it_packed(cli, publish):
    publish("own", by_7zip({"a": b"1", "深": b"2"}))

    assert "LC_ALL=C.UTF-8" in cli("get", "own", env={"LC_ALL": "C"}).err
    assert contents(cli.path("get", "own")).keys() == {"a.7z", "a", "深"}


@system
@pytest.mark.parametrize("others", [0, 20], ids=["alone", "in a batch"])
@pytest.mark.parametrize("kind", ["RAR 5", "volumes"])
def test_what_was_left_packed_is_unpacked_there_with_no_download(
    publish, no_libarchive, cache, caplog, kind, others
):
    files = RARS[kind] | {f"{n}.txt": b"%d" % n for n in range(others)}
    server = publish("own", files)
    folder = dsfetch.get("own")
    no_libarchive()
    requests = len(server.requests)
    caplog.clear()

    assert dsfetch.get("own") == folder and contents(folder) == files | {"a": A, "b": B}

    unpacked = (folder / "a").stat().st_mtime_ns
    assert dsfetch.get("own") == folder and (folder / "a").stat().st_mtime_ns == unpacked
    assert dsfetch.verify("own").checked and not caplog.text
    assert contents(dsfetch.get("own", out="out")).items() >= {"a": A, "b": B}.items()
    (folder / "b").unlink()
    assert contents(dsfetch.get("own"))["b"] == B and len(server.requests) == requests


@system
def test_a_folder_whose_archive_is_refused_still_opens(got, no_libarchive, caplog):
    files = {"a.rar": rar5(member5("a", A), member5("../outside", B))}
    got(files)
    no_libarchive()

    assert contents(dsfetch.get("own")) == files and "leaves its folder" in caplog.text
