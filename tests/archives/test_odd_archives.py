"""Archives as people really get them: in parts, joined, padded, or from careless tools."""

import bz2
import gzip
import lzma
import os
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import pytest

import dsfetch
from dsfetch import notes
from dsfetch.archives import zip_members
from dsfetch.archives.compression import CutOffError
from dsfetch.archives.unpack import unpack
from support.files import MINI, MNIST_FILES, contents, noise, tar_bytes, write, zip_bytes

MEMBERS = {"d/a.bin": noise(90_000), "d/b.bin": noise(70_000, 1), "c.txt": b"c"}
CODECS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.fixture
def got(tmp_path):
    def get(files, **options):
        dsfetch.add("own", [write(tmp_path / "in" / name, data) for name, data in files.items()])
        return contents(dsfetch.get("own", **options))

    return get


def in_parts(data, *names):
    step = -(-len(data) // len(names))
    return {name: data[at * step : (at + 1) * step] for at, name in enumerate(names)}


@pytest.mark.parametrize(
    "names",
    [
        ("a.tar.gz.partaa", "a.tar.gz.partab"),
        ("a.tar.gz.001", "a.tar.gz.002", "a.tar.gz.003"),
        ("a.tgz.part9", "a.tgz.part10"),
        ("a.tar.gzaa", "a.tar.gzab"),
        ("A.ZIP.001", "A.ZIP.002"),
    ],
    ids=lambda names: names[0],
)
def test_parts_are_joined_unpacked_and_inspected_as_one(got, names):
    whole = zip_bytes(MEMBERS) if "ZIP" in names[0] else tar_bytes(MEMBERS)

    assert got(in_parts(whole, *names), only=names[-1]) == MEMBERS
    assert all(dsfetch.inspect(Path("in", name))["records"] == 3 for name in names)
    assert dsfetch.verify("own").checked


def test_a_missing_part_is_an_error_and_whole_zips_are_not_joined(got):
    parts = in_parts(tar_bytes(MEMBERS), "a.tgz.1", "a.tgz.2", "a.tgz.3")
    del parts["a.tgz.3"]

    with pytest.raises(dsfetch.DataError, match="cut off"):
        got(parts)
    for number in (1, 2):
        write(Path(f"b.zip.{number}"), zip_bytes({str(number): b"x"}))
    assert "not those of one zip" in str(dsfetch.inspect("b.zip.1")["damage"])


def test_parts_can_be_imported():
    whole = tar_bytes({name: (MINI / name).read_bytes() for name in MNIST_FILES})
    parts = [write(Path(n), data) for n, data in in_parts(whole, "a.tgz.aa", "a.tgz.ab").items()]

    assert dsfetch.import_files(parts).missing == {"fashion-mini": []}


@pytest.mark.system
@pytest.mark.parametrize("flags", [[], ["-fz"]], ids=["plain", "zip64"])
def test_a_zip_that_info_zip_has_spanned(got, flags):
    for name, data in MEMBERS.items():
        write(Path("source", name), data)
    subprocess.run(["zip", "-qr", *flags, "-s", "64k", "../a.zip", "."], cwd="source", check=True)

    assert got({path.name: path.read_bytes() for path in Path().glob("a.z*")}) == MEMBERS
    os.remove("a.z02")
    assert "3 parts, of which 2" in str(dsfetch.inspect("a.zip")["damage"])


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("spanned/*", 3), ("parts/*", 3), ("two-joined.*", 2), ("root-entry.*", 1), ("newline-*", 1)],
)
def test_the_known_faults(shared, got, pattern, count):
    paths = sorted((shared / "faults").glob(pattern))

    assert len(got({path.name: path.read_bytes() for path in paths})) == count
    assert all(dsfetch.inspect(path)["ok"] for path in paths)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("after", [b"", b"\r\n", bytes(5000), b"<!-- from a cache -->"], ids=len)
def test_joined_tars_with_something_after_them(got, caplog, suffix, after):
    tars = (tar_bytes({name: data}, "w") for name, data in MEMBERS.items())

    assert got({f"a.tar.{suffix}": b"".join(map(CODECS[suffix], tars)) + after}) == MEMBERS
    assert ("left out the text" in caplog.text) == (b"<" in after)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_damaged_second_stream_is_never_passed_over(got, suffix):
    first, second = (CODECS[suffix](noise(5000, seed)) for seed in (0, 1))

    with pytest.raises(dsfetch.DataError, match="damaged"):
        got({f"a.{suffix}": first + b"\xee" + second[1:]})


def test_a_tar_whose_header_was_zeroed_or_whose_end_is_missing(got, caplog):
    whole = tar_bytes({"a": b"1", "b": b"2", "c": b"3"}, "w")

    assert got({"cut.tar": whole[:2048]}).keys() == {"a", "b"} and "cut off" in caplog.text
    assert not dsfetch.inspect(write(Path("z.tar"), whole[:1024] + bytes(512) + whole[1536:]))["ok"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["tar", "tgz"])
def test_a_tar_that_ends_between_two_members_is_cut_off_unless_it_is_pinned(tmp_path, pack):
    whole = tar_bytes({"a": b"1", "b": b"2", "c": b"3"}, "w")
    path = write(Path("cut.tar"), pack(whole[:2048]))

    with pytest.raises(CutOffError, match="between two members"):
        unpack([path], path.name, tmp_path / "data", str, needs_end=True)
    assert "between two members" in str(dsfetch.inspect(path)["damage"])
    with notes.collected() as said:
        assert unpack([path], path.name, tmp_path / "pinned", str).keys() == {"a", "b"}
    assert len(said) == 1
    write(path, pack(whole[: 3072 + 512]))  # some tools write only half of the mark
    assert len(unpack([path], path.name, tmp_path / "whole", str, needs_end=True)) == 3


@pytest.mark.system
def test_a_member_whose_size_finder_has_wrapped_is_read_to_its_end():
    packer, size, crc = zlib.compressobj(1, wbits=-15), (1 << 32) + (1 << 24), 0
    block = bytes(1 << 24)
    piece = packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)
    for _ in range(size // len(block)):
        crc = zlib.crc32(block, crc)
    data = piece * (size // len(block)) + packer.flush()
    fields = struct.pack("<5H3I2H", 20, 0, 8, 0, 33, crc, len(data), size % (1 << 32), 1, 0)
    body, directory = b"PK\3\4" + fields + b"a" + data, b"PK\1\2\24\0" + fields + bytes(14) + b"a"
    end = b"PK\5\6" + struct.pack("<4x2H2I2x", 1, 1, len(directory), len(body))

    facts = dsfetch.inspect(write(Path("a.zip"), body + directory + end))

    assert facts["ok"] and facts["unpacked_size"] == size


def test_a_zip_over_4_gib_with_no_zip64(tmp_path):
    """As Finder writes it. The large member is a hole in the file, and is not read."""
    members = [(b"first", b"1", 1), (b"large", b"", (1 << 32) + 5), (b"last", b"22", 2)]
    directory = b""
    with open(tmp_path / "a.zip", "wb") as out:
        for name, data, size in members:
            offset, low = out.tell() % (1 << 32), size % (1 << 32)
            fields = struct.pack(
                "<5H3I2H", 20, 0, 0, 0, 33, zlib.crc32(data), low, low, len(name), 0
            )
            out.write(b"PK\3\4" + fields + name + data)
            out.seek(size - len(data), os.SEEK_CUR)
            directory += b"PK\1\2\24\0" + fields + struct.pack("<10xI", offset) + name
        end = struct.pack("<4x2H2I2x", 3, 3, len(directory), out.tell() % (1 << 32))
        out.write(directory + b"PK\5\6" + end)

    found = zip_members.members([tmp_path / "a.zip"], "a.zip")

    assert [b"".join(m.chunks()) for m in found if m.name != "large"] == [b"1", b"22"]


def test_inspect_names_every_damaged_member_of_a_zip():
    data = zip_bytes({"a": b"one", "b": b"two", "c": b"six"}, zipfile.ZIP_STORED)
    write(Path("a.zip"), data.replace(b"one", b"ten").replace(b"six", b"ten"))

    assert len(dsfetch.inspect("a.zip")["damage"]) == 2


def named_in(encoding, name):
    raw = name.encode(encoding)
    return zip_bytes({"Q" * len(raw): b"x"}).replace(b"Q" * len(raw), raw)


def test_a_guess_at_names_is_said(got, caplog):
    assert list(got({"a.zip": named_in("gbk", "数据.txt")})) == ["数据.txt"]
    assert "names_encoding" in caplog.text


@pytest.mark.parametrize(("encoding", "name"), [("cp866", "данные.txt"), ("cp437", "Köln.txt")])
def test_unclear_names_are_refused_and_an_entry_settles_them(publish, caplog, encoding, name):
    files = {"a.zip": named_in(encoding, name)}
    publish("unclear", files)
    publish("stated", files, each={"names_encoding": encoding})

    assert list(contents(dsfetch.get("stated"))) == [name] and not caplog.text
    with pytest.raises(zip_members.UnclearNamesError, match=f"{encoding}: {name}") as refusal:
        dsfetch.get("unclear")
    assert "names_encoding" in refusal.value.hint
    assert dsfetch.inspect(write(Path("a.zip"), files["a.zip"]))["records"] == 1


def test_a_name_in_info_zips_field_needs_no_guess(got, caplog):
    raw, true = "данные".encode("cp866"), "данные".encode()
    info = zipfile.ZipInfo("Q" * len(raw))
    info.extra = struct.pack("<HHBI", 0x7075, 5 + len(true), 1, zlib.crc32(raw)) + true

    assert list(got({"a.zip": zip_bytes({info: b"x"}).replace(b"QQQQQQ", raw)})) == ["данные"]
    assert not caplog.text


def test_a_zip_with_a_password_is_named(got):
    data = bytearray(zip_bytes({"a": b"x"}))
    data[data.index(b"PK\1\2") + 8] |= 1

    with pytest.raises(dsfetch.DataError, match=r"a\.zip needs a password"):
        got({"a.zip": bytes(data)})


@pytest.mark.slow
def test_names_that_the_locale_cannot_spell(cli, publish):
    publish("own", {"a.zip": named_in("gbk", "数据.txt")})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}

    assert "PYTHONUTF8=1" in cli("get", "own", env=ascii_only, exit=1).err
    assert list(contents(cli.path("get", "own"))) == ["数据.txt"]


@pytest.mark.parametrize(("name", "start"), [("a.lz4", b"\x04\x22M\x18"), ("a.Z", b"\x1f\x9d")])
def test_other_archives_are_named_with_the_next_step(got, caplog, name, start):
    assert list(got({name: start + noise(99)})) == [name] and "stays packed" in caplog.text
    with pytest.raises(dsfetch.DataError, match="Unpack it with"):
        dsfetch.import_files(write(Path(name), start + noise(98)))


def test_an_xz_that_asks_for_4_gib_is_refused_at_once():
    data = bytearray(lzma.compress(b"x", preset=0))
    data[16] = 40  # the dictionary's size, in the first block's header
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))

    assert "too much memory" in str(dsfetch.inspect(write(Path("a.xz"), bytes(data)))["damage"])


def test_urls_with_one_last_word_are_named_by_their_hosts(cli, mirror):
    def answer(request):
        request.extra = {"Content-Disposition": f"attachment; filename={request.path[1:6]}"}

    files = {f"{name}.zip/content": zip_bytes({name: b"x"}) for name in "ab"}
    server = mirror(files, hook=answer)

    cli("add", "own", *(server.url + name for name in files))

    assert [file["name"] for file in dsfetch.info("own")["files"]] == ["a.zip", "b.zip"]
    assert contents(cli.path("get", "own")) == {"a": b"x", "b": b"x"}
