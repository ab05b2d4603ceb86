import bz2
import gzip
import lzma
import os
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest

import dsfetch
from support.files import contents, files_in, flip_bit, noise, tar_bytes, write, zip_bytes
from support.programs import wait_until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MEMBERS = {"top/a.txt": b"a" * 3_000_000, "top/深/b c.bin": noise(70_000), "x" * 150: b""}
TAR = tar_bytes(MEMBERS, "w")
ARCHIVES = {
    "a.tar": lambda: TAR,
    "a.tgz": lambda: gzip.compress(TAR),
    "a.tar.bz2": lambda: bz2.compress(TAR),
    "a.tar.xz": lambda: lzma.compress(TAR, preset=0),
    "a.tar.zst": lambda: zstd.compress(TAR),
    "plain-despite-its-name.tar.gz": lambda: TAR,
    "two-gzip-members.tar.gz": lambda: gzip.compress(TAR[:999]) + gzip.compress(TAR[999:]),
    "A.ZIP": lambda: zip_bytes(MEMBERS),
    "stored.zip": lambda: zip_bytes(MEMBERS, zipfile.ZIP_STORED),
    "bzip2.zip": lambda: zip_bytes(MEMBERS, zipfile.ZIP_BZIP2),
}


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


@pytest.fixture
def unpacked(publish):
    def get(name, data):
        publish("own", {name: data})
        return contents(dsfetch.get("own"))

    return get


@pytest.mark.parametrize("name", ARCHIVES)
def test_each_kind_of_archive_unpacks(unpacked, name):
    assert unpacked(name, ARCHIVES[name]()) == MEMBERS


@pytest.mark.parametrize(
    ("suffix", "codec"), {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items()
)
def test_a_lone_compressed_file_loses_its_suffix(unpacked, suffix, codec):
    assert unpacked(f"d/x.csv.{suffix}", codec.compress(b"1,2")) == {"d/x.csv": b"1,2"}


def test_a_zip_that_is_a_format_of_its_own_stays_whole(unpacked):
    assert list(unpacked("arrays.npz", zip_bytes(MEMBERS))) == ["arrays.npz"]


@pytest.mark.system
@pytest.mark.parametrize("command", [["7z", "a", "-mm=Deflate64"], ["zip", "-r", "-fz"]], ids=str)
def test_deflate64_and_zip64_from_real_archivers(unpacked, tmp_path, command):
    members = MEMBERS | {"far": noise(50_000) * 9}
    for name, data in members.items():
        write(tmp_path / "in" / name, data)
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    subprocess.run([*command, "../a.zip", "."], cwd="in", check=True, env=environment)

    assert unpacked("a.zip", (tmp_path / "a.zip").read_bytes()) == members


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("数据/图片.txt", "gbk"),
        ("猫/狗.jpg", "gbk"),
        ("资源耗尽.txt", "gbk"),
        ("コピー.txt", "cp932"),
        ("訓練/説明.txt", "cp932"),
        ("niño.jpg", "cp437"),
        ("Größe.txt", "cp437"),
        ("データ/表.txt", "cp932"),
        ("café/rés.txt", "cp437"),
        ("é/数.txt", "utf-8"),
    ],
)
def test_zip_names_with_no_utf8_flag_are_decoded(unpacked, name, encoding):
    raw = name.encode(encoding)
    archive = zip_bytes({"Q" * len(raw): b"x"}).replace(b"Q" * len(raw), raw)

    assert unpacked("a.zip", archive) == {name: b"x"}


def test_links_inside_the_folder_become_copies(unpacked):
    members = {
        "early": link("d/soft"),
        "d/real": b"x",
        "d/soft": link("real"),
        "hard": link("d/real", tarfile.LNKTYPE),
        "e": link("d"),
        "loop": link("loop"),
        "self": link("."),
    }

    assert unpacked("a.tar", tar_bytes(members, "w")) == dict.fromkeys(
        ["early", "d/real", "d/soft", "hard", "e/real", "e/soft"], b"x"
    )


def claiming_terabytes():
    info = tarfile.TarInfo("huge")
    info.size = 1 << 42
    return info.tobuf() + bytes(2048)


def zip_that_understates():
    archive = zip_bytes({"a": bytes(9_000_000)})
    return archive.replace(struct.pack("<I", 9_000_000), struct.pack("<I", 10))


def zip_link():
    info = zipfile.ZipInfo("link")
    info.create_system, info.external_attr = 3, 0o120777 << 16
    return zip_bytes({info: "../../outside"})


UNSAFE = {
    "parent.tar": lambda out: tar_bytes({"ok": b"", "../" * 40 + out[1:]: b"x"}),
    "absolute.tar": lambda out: tar_bytes({out: b"x"}),
    "symlink.tar": lambda out: tar_bytes({"l": link(os.path.dirname(out)), "l/outside": b"x"}),
    "relative-symlink.tar": lambda out: tar_bytes({"d/l": link("../..")}),
    "hardlink.tar": lambda out: tar_bytes({"l": link("../x", tarfile.LNKTYPE)}),
    "device.tar": lambda out: tar_bytes({"d": {"type": tarfile.CHRTYPE}}),
    "pipe.tar": lambda out: tar_bytes({"d": {"type": tarfile.FIFOTYPE}}),
    "twice.tar": lambda out: tar_bytes([("a", b"1"), ("a", b"2")]),
    "file-and-folder.tar": lambda out: tar_bytes({"a": b"1", "a/b": b"2"}),
    "bomb.tar": lambda out: claiming_terabytes(),
    "cut.tar": lambda out: TAR[:2_000_000],
    "cut.tgz": lambda out: gzip.compress(TAR)[:-20],
    "bad-header.tar": lambda out: tar_bytes({"a": b"", "b": b""}, "w").replace(b"b\0", b"c\0", 1),
    "backslash.zip": lambda out: zip_bytes({"..\\outside": b"x"}),
    "drive.zip": lambda out: zip_bytes({"C:/outside": b"x"}),
    "link.zip": lambda out: zip_link(),
    "bomb.zip": lambda out: zip_that_understates(),
    "cut.zip": lambda out: zip_bytes(MEMBERS)[:-30],
}


@pytest.mark.parametrize("name", UNSAFE)
def test_an_unsafe_or_damaged_archive_is_refused_with_nothing_written(
    unpacked, tmp_path, cache, name
):
    with pytest.raises(dsfetch.DataError, match=name):
        unpacked(name, UNSAFE[name](str(tmp_path / "outside")))

    assert not any(map(files_in, (tmp_path, cache / "datasets", cache / "staging")))


def test_archives_merge_unless_they_disagree_about_a_path(publish):
    def get(second, **entry):
        publish(
            "own",
            {"1.tar": tar_bytes({"d/a": b"1", "README": b"1"}), "2.tar": tar_bytes(second)},
            **entry,
        )
        return contents(dsfetch.get("own"))

    first = {"d/a": b"1", "README": b"1"}
    assert get({"d/b": b"2", "README": b"1"}) == first | {"d/b": b"2"}
    for clash in ({"README": b"2"}, {"d": b"2"}, {"README/x": b"2"}):
        with pytest.raises(dsfetch.DataError, match="subfolder"):
            get(clash)
    assert get({"README": b"3"}, by_file={"2.tar": {"subfolder": "two"}}) == first | {
        "two/README": b"3"
    }
    assert get({"README": b"4"}, keep_first=["READ*"]) == first
    dsfetch.verify()


@pytest.mark.slow
def test_70000_entries_unpack_whole_even_after_a_kill_9(cli, publish, cache):
    members = {f"d{n % 70}/{n}": b"%d" % n for n in range(70_000)}
    publish("own", {"many.zip": zip_bytes(members, zipfile.ZIP_STORED)})
    victim = cli.start("get", "own")
    wait_until(lambda: any(cache.glob("staging/*/tree/d69")))
    victim.kill()
    victim.wait()
    assert not any(cache.glob("datasets/*")) and not files_in(cache / "manifests")

    assert contents(cli.path("get", "own", "--offline")) == members

    cli("gc")
    assert not any((cache / "staging").iterdir())


@pytest.mark.slow
def test_gc_archives_keeps_load_and_verify_working(cli, publish, cache):
    server = publish("own", {"a.tar": TAR, "plain": b"plain"})
    folder = cli.path("get", "own")
    dsfetch.get("fashion-mini")

    assert len(cli.json("gc", "--archives")["removed"]) == 5

    assert [path.read_bytes() for path in files_in(cache / "blobs")] == [b"plain"]
    assert cli.path("get", "own", "--offline") == folder
    assert len(dsfetch.load("fashion-mini", mirror="./none", fallback=False)) == 500
    cli("verify")
    flip_bit(folder / "top/a.txt")
    cli("verify", "own", exit=4)
    cli("verify", "--repair")
    assert [seen.range_start for seen in server.requests].count(0) == 3


def test_gc_archives_keeps_an_archive_whose_files_are_damaged(cli, publish):
    publish("own", {"a.tar": TAR})
    flip_bit(cli.path("get", "own") / "top/a.txt")

    assert not cli.json("gc", "--archives")["removed"]
