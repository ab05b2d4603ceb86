"""Bundles that hold only what is new, that come in volumes or parts, or that are streams."""

import gzip
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import time
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsfetch
from dsfetch.catalog import index as index_module
from dsfetch.catalog.index import Index, Listed, compressed, parse_index
from dsfetch.mirror import tars, volumes
from dsfetch.mirror.volumes import Item, Label
from support.files import contents, cut, files_in, flip_bit, noise, sha256, tar_bytes, write_all
from support.hubs import Repo

FILES = {
    "a.bin": noise(20_000),
    "big.bin": noise(250_000, 1),
    "empty": b"",
    f"{'long name ' * 12}/数 %1#.bin": noise(30_000, 2),
    "z.bin": noise(40_000, 3),
}
CHANGED = FILES | {"a.bin": noise(21_000, 4), "new.bin": noise(9_000, 5)}
FAR = {"cwd": "far", "env": {"DSFETCH_HOME": "cache", "DSFETCH_OFFLINE": 1}}
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs modes, limits or GNU tools")


def add(name, files, **keywords):
    shutil.rmtree("data", ignore_errors=True)
    dsfetch.add(name, write_all("data", files), **keywords)


@pytest.fixture
def far(cli):
    """`dsfetch` on a machine that shares nothing with this one."""
    write_all("far", {"dsfetch.toml": ""})

    def call(*words, **keywords):
        return cli(*words, **FAR, **keywords)

    call.take = lambda *paths, **more: call("import", *(Path(p).absolute() for p in paths), **more)
    call.files = lambda name="own": contents(Path("far", call("get", name).out.strip()))
    call.size = lambda: json.loads(call("du", "--json").out)["datasets"]
    return call


@pytest.fixture
def bundle(cli):
    """bundle(*words) returns the files that it wrote."""
    return lambda *words, **more: list(map(Path, cli("bundle", *words, **more).out.splitlines()))


@pytest.fixture
def parts(bundle):
    add("own", FILES)
    return bundle("own", "--out", "stick/in.tar", "--volume", "100k")


@pytest.fixture
def many(bundle):
    """So many files that only the first volume has the index."""
    files = {f"{n}.bin": noise(50, n) for n in range(200)} | {"big.bin": noise(150_000)}
    add("own", files)
    found = bundle("own", "--out", "stick/in.tar", "--volume", "80k")
    assert ["index.json.gz" in names_in(path) for path in found[:2]] == [True, False]
    return files, found


def names_in(path):
    with tarfile.open(path) as tar:
        return tar.getnames()


def member_of(path, name):
    with tarfile.open(path) as tar:
        return tar.extractfile(name).read()


def data_in(path):
    return {name.removeprefix("own/") for name in names_in(path) if "/" in name}


def pieces():
    return list(Path("far/cache/arriving").glob("*/data"))


@posix
@pytest.mark.slow
def test_tar_and_sha256sum_check_each_kind_of_bundle_alone(bundle, parts):
    written = parts + bundle("own", "--out", "1.tar")
    written += bundle("own", "--since", "1.tar", "--out", "nothing.tar")
    add("own", CHANGED, replace=True)
    written += bundle("own", "--since", "1.tar", "--out", "2.tar")

    for number, path in enumerate(written):
        os.mkdir(folder := f"check{number}")
        subprocess.run(["tar", "-xf", path.absolute()], cwd=folder, check=True)
        checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=folder)
        assert checked.count(b": OK") == len(files_in(folder)) - 1
    cut_up = sorted(Path().glob("check*/own/big.bin.*"), key=lambda path: path.name)
    assert b"".join(map(Path.read_bytes, cut_up)) == FILES["big.bin"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("old", ["tar", "index.json", "index.json.gz", "volume", "folder", "split"])
def test_since_leaves_out_what_the_earlier_bundle_had(bundle, parts, far, old):
    [path] = bundle("own", "--out", "1.tar")
    far.take(path)
    if old.startswith("index"):
        (path := Path("kept")).write_bytes(member_of("1.tar", old))
    elif old == "folder":
        shutil.unpack_archive("1.tar", path := "unpacked", filter="data")
    elif old != "tar":
        path = parts[-1] if old == "volume" else split("1.tar", "x", ["aa", "ab", "ac"])[1]
    add("own", CHANGED, replace=True)

    [delta] = bundle("own", "--since", path, "--out", "2.tar")

    assert data_in(delta) == {"a.bin", "new.bin"}
    assert far.take(delta).out == "own is complete. 2 new files came.\n"
    assert far.files() == CHANGED


@pytest.mark.slow
def test_one_new_megabyte_makes_a_bundle_of_about_one_megabyte(bundle):
    files = {f"{n}.bin": noise(50_000, n) for n in range(220)}
    add("own@w1", dict(list(files.items())[:200]))
    bundle("own", "--out", "1.tar")
    add("own@w2", files)

    assert bundle("own", "--since", "1.tar", "--out", "2.tar")[0].stat().st_size < 1_100_000


def test_since_downloads_nothing_that_the_earlier_bundle_had(bundle, publish):
    publish("own", {"a.bin": b"1"})
    bundle("own", "--out", "1.tar")
    server = publish("own", {"a.bin": b"1", "b.bin": b"2"})

    bundle("own", "--since", "1.tar", "--out", "2.tar", "--cache", "empty")

    assert server.sent == 1 and data_in("2.tar") == {"b.bin"}


@pytest.mark.slow
@pytest.mark.parametrize("versions", [("@w1", "@w2", "@w3"), ("", "", "")])
@pytest.mark.parametrize("order", ["123", "321", "231"])
def test_deltas_chain_and_arrive_in_any_order(bundle, far, versions, order):
    weeks = [FILES, CHANGED, {name: data for name, data in CHANGED.items() if name != "z.bin"}]
    for number, (version, files) in enumerate(zip(versions, weeks, strict=True), 1):
        add(f"own{version}", files, replace=True)
        since = ["--since", f"{number - 1}.tar"] if number > 1 else []
        bundle("own", *since, "--out", f"{number}.tar")

    for at, number in enumerate(order):
        far.take(f"{number}.tar", exit=0 if "1" in order[: at + 1] else 3)

    assert data_in("3.tar") == set() and far.files() == weeks[-1]


def test_a_delta_without_its_base_is_kept_and_says_what_is_missing(bundle, far):
    add("own@w1", FILES)
    bundle("own", "--out", "1.tar")
    add("own@w2", CHANGED)
    bundle("own", "--since", "1.tar", "--out", "2.tar")

    assert "Import the earlier bundle" in far.take("2.tar", exit=3).err

    missing = json.loads(far("import", "../2.tar", "--json", exit=3).out)["missing"]
    assert set(missing["own@w2"]) == FILES.keys() - {"a.bin"}
    with pytest.raises(dsfetch.UnavailableError, match="--since"):
        dsfetch.import_files("2.tar", cache="another")
    far.take("1.tar")
    assert far.take("2.tar").out == "own@w2 is complete.\n"


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("by", ["url", "name"])
def test_for_with_since_downloads_nothing_that_the_earlier_bundle_had(bundle, publish, far, by):
    publish("own", {"a.bin": b"1"})
    bundle("own", "--out", "1.tar")
    server = publish("own", files := {"a.bin": b"1", "b.bin": b"2"})
    urls = "".join(f"{server.url}{name} {sha256(data)}\n" for name, data in files.items())
    Path("want.txt").write_text(urls if by == "url" else "own")

    bundle("--for", "want.txt", "--since", "1.tar", "--out", "2.tar", "--cache", "empty")

    assert server.sent == 1 and "lacks 1 file: a.bin" in far.take("2.tar", exit=3).out
    far.take("1.tar")
    assert far.files() == files


def test_import_does_not_speak_of_a_built_in_dataset_that_shares_a_file(bundle, far, mnist):
    add("own", {"labels.bin": mnist["t10k-labels-idx1-ubyte.gz"]})

    said = far.take(*bundle("own", "--out", "1.tar")).out

    assert said == "own is complete. 1 new file came.\n"


@pytest.mark.slow
def test_volumes_that_were_unpacked_for_a_check_are_imported(parts, far):
    for path in parts:
        shutil.unpack_archive(path, "checked", filter="data")

    assert "own is complete" in far.take("checked").out and far.files() == FILES


@posix
@pytest.mark.slow
def test_a_named_pipe_is_written_to_and_no_special_file_is_replaced(cli, far):
    add("own", FILES)
    os.mkfifo("pipe")
    writer = cli.start("bundle", "own", "--out", "pipe", "--force")

    far.take("pipe")

    assert writer.wait() == 0 and Path("pipe").is_fifo() and far.files() == FILES
    os.mknod("socket", stat.S_IFSOCK)
    assert "not a plain file" in cli("bundle", "own", "--out", "socket", "--force", exit=2).err
    os.symlink("stream.tar", "stdout")
    with open("stream.tar", "wb") as stream:
        assert cli.start("bundle", "own", "--out", "stdout", stdout=stream).wait() == 0
    assert Path("stdout").is_symlink() and data_in("stream.tar") == FILES.keys()


def test_since_may_be_repeated_and_refuses_other_files(cli, bundle):
    for name, files in (("one", {"a": b"1"}), ("two", {"b": b"2"})):
        add(name, files)
        bundle(name, "--out", f"{name}.tar")

    bundle("one", "two", "--since", "one.tar", "--since", "two.tar", "--out", "3.tar")

    assert data_in("3.tar") == set()
    assert "neither" in cli("bundle", "one", "--since", "data/b", "--out", "4.tar", exit=2).err
    assert "both" in cli("bundle", "one", "--since", "one.tar", "--out", "one.tar", exit=2).err


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("order", [(3, 1, 0, 2), (0, 1, 2, 3)])
def test_volumes_are_imported_one_at_a_time_in_any_order(parts, far, order):
    assert len(parts) == 4 and all(path.stat().st_size <= 100 << 10 for path in parts)
    to_come = [1, 2, 3, 4]

    for at in order:
        said = far.take(parts[at]).out
        parts[at].unlink()
        far("gc")
        to_come.remove(at + 1)
        assert not to_come or f"of 4 parts: {', '.join(map(str, to_come))}." in said

    assert "own is complete" in said and not pieces() and far.files() == FILES


@pytest.mark.slow
def test_files_that_come_before_the_index_are_kept_and_can_be_removed(bundle, many, far):
    files, parts = many
    assert data_in(bundle("own", "--since", parts[-1], "--out", "2.tar")[0]) == set()

    said = [far.take(path).out for path in (*parts[2:], *parts[:2])]

    assert "own is complete" in said[-1] and far.files() == files
    far("rm", "own", "--yes")
    assert not files_in("far/cache/blobs") and not files_in("far/cache/holds")


@pytest.mark.slow
def test_du_shows_waiting_pieces_and_rm_frees_them(many, far):
    far.take(last := many[1][-2])
    [row] = far.size()
    assert pieces() and row["name"] == "own" and row["rm_frees"] >= row["downloads"] > 50_000

    far("rm", "own", "--yes")

    assert not files_in("far/cache/arriving") and "already" not in far.take(last).err


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("harm", [flip_bit, lambda path: cut(path, 60_000)], ids=["flip", "cut"])
def test_a_damaged_volume_is_named_and_only_it_must_come_again(parts, far, harm):
    good = parts[1].read_bytes()
    harm(parts[1])

    done = far.take("stick", exit=4)

    assert "in.002.tar is damaged" in done.err and "of 4 parts: 2." in done.out
    assert "lacks 1 file: big.bin" in done.out
    parts[1].write_bytes(good)
    far.take(parts[1])
    assert far.files() == FILES


@pytest.mark.slow
@pytest.mark.parametrize("at", [3, 600, 1900])
def test_a_volume_survives_damage_to_its_label_or_its_index(parts, far, at):
    flip_bit(parts[1], at)

    far.take(*parts)

    assert far.files() == FILES


def test_a_repeated_volume_is_named_and_cannot_spoil_a_good_piece(parts, far):
    far.take(parts[1])
    flip_bit(parts[1])

    assert "in.002.tar is part 2 of 4, which was already imported" in far.take(*parts).err
    assert far.files() == FILES


@pytest.mark.slow
def test_a_volume_of_another_bundle_is_named_and_is_not_mixed_in(bundle, parts, far):
    add("own", FILES | {"big.bin": noise(250_000, 9)}, replace=True)
    foreign = bundle("own", "--out", "other/in.tar", "--volume", "100k")[1]

    done = far.take(parts[0], foreign, *parts[2:])

    assert f"{foreign} is part 2 of 4 of another bundle" in done.err
    assert "of 4 parts: 2." in done.out
    far.take(parts[1])
    assert far.files() == FILES


@pytest.mark.slow
def test_volumes_can_be_imported_at_the_same_time(cli, parts, far):
    for process in [cli.start("import", path.absolute(), **FAR) for path in parts]:
        cli.finish(process)

    assert far.files() == FILES and not pieces()


@pytest.mark.parametrize("algorithm", ["md5", "sha512"])
def test_a_file_in_pieces_is_known_by_its_own_kind_of_pin(bundle, publish, far, algorithm):
    publish("own", files := {"big.bin": FILES["big.bin"]}, algorithm=algorithm)
    parts = bundle("own", "--out", "in.tar", "--volume", "100k")
    Path(os.environ["DSFETCH_REGISTRY"], "own.toml").unlink()

    far.take(*reversed(parts))

    assert far.files() == files


def test_writing_volumes_again_keeps_the_finished_ones(bundle, parts):
    before = [(path.read_bytes(), path.stat().st_ino) for path in parts]
    flip_bit(parts[1])
    cut(parts[2], 40_000)
    parts[3].unlink()

    assert bundle("own", "--out", "stick/in.tar", "--volume", "100k") == parts

    assert [path.read_bytes() for path in parts] == [data for data, _ in before]
    assert parts[0].stat().st_ino == before[0][1]


def test_volumes_of_an_earlier_bundle_go_only_by_force_and_then_all(cli, bundle, parts):
    words = ("own", "--out", "stick/in.tar", "--volume", "200k")
    users = write_all("stick", {"in.009.tar": "mine"}) / "in.009.tar"

    assert "--force" in cli("bundle", *words, exit=2).err

    assert [*bundle(*words, "--force"), users] == files_in("stick")


def test_no_volume_is_written_from_a_damaged_file(cli, cache):
    add("own", {"big.bin": noise(1_500_000)})
    flip_bit(files_in(cache / "blobs")[0])

    cli("bundle", "own", "--out", "stick/in.tar", "--volume", "100k", exit=4)

    assert not files_in("stick")


@pytest.mark.slow
def test_too_small_a_volume_is_refused_with_the_smallest_that_works(cli, bundle, far):
    add("own", FILES)
    said = cli("bundle", "own", "--out", "in.tar", "--volume", "2k", exit=2).err
    smallest = int(re.search(r"--volume (\d+)k", said)[1])
    cli("bundle", "own", "--out", "in.tar", "--volume", f"{smallest - 1}k", exit=2)

    parts = bundle("own", "--out", "in.tar", "--volume", f"{smallest}k")

    assert max(path.stat().st_size for path in parts) <= smallest << 10
    far.take(*parts)
    assert far.files() == FILES


def size_of(items, index_size):
    label = Label("0" * 16, 99_999, 99_999, False, "0" * 16, items).to_json()
    own = dict.fromkeys(("volume.json", "volume.copy.json"), len(label))
    own |= {"index.json.gz": index_size} | {i.member: i.stop - i.start for i in items}
    own["SHA256SUMS"] = len(volumes.sums((name, "0" * 64) for name in own))
    return sum(len(tars.header(n, s)) + tars.padded(s) for n, s in own.items()) + len(tars.END)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.text("a数/", max_size=150), st.integers(0, 200_000)), max_size=12),
    st.integers(100, 5000),
    st.integers(22_000, 90_000),
)
def test_each_byte_is_in_one_volume_and_no_volume_is_too_large(files, index_size, limit):
    items = [
        Item(f"d/{n}{name}x", "0" * 64, size, "d", False, (), 0, size)
        for n, (name, size) in enumerate(files)
    ]

    planned = volumes.plan(items, index_size, limit)

    ends = {}
    for number, own in enumerate(planned):
        own = [item._replace(piece_sha256="0" * 64) if item.is_piece else item for item in own]
        has_index = not number or volumes.repeats_index(index_size, limit)
        assert size_of(own, index_size if has_index else 0) <= limit
        for item in own:
            assert ends.get(item.path, 0) == item.start
            ends[item.path] = item.stop
    assert ends == {item.path: item.size for item in items}


def test_volumes_of_4g_fit_on_fat32():
    item = Item("d/a", "0" * 64, 20 << 30, "d", False, (), 0, 20 << 30)

    assert all(size_of(own, 500) < 4 << 30 for own in volumes.plan([item], 500, 4 << 30))


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    "change",
    [
        {"start": -512},
        {"stop": 1 << 40},
        {"size": 1 << 70},
        {"size": 1 << 49},
        {"start": 1.0},
        {"dataset": "../../out"},
        {"sha256": "../" + "0" * 61},
        {"algorithms": ["nothing"]},
        {"total": 10**12},
        {"bundle": "../../../outside"},
    ],
    ids=str,
)
def test_a_strangers_numbers_and_names_are_checked(far, change):
    item = Item("own/a", "0" * 64, 9000, "own", False, (), 512, 517, sha256(b"piece"))
    item = item._replace(**{key: change[key] for key in change if key in Item._fields})
    label = Label("0" * 16, 2, 3, False, "", [item])
    label = label._replace(**{key: change[key] for key in change if key in Label._fields})
    members = {"volume.json": label.to_json(), item.member: b"piece"}
    Path("in.tar").write_bytes(tar_bytes(members, "w"))

    far.take("in.tar", exit=1 if item.size == 1 << 49 else 4)

    assert not pieces()


def test_pieces_that_do_not_make_the_pinned_file_are_dropped(far):
    for number in (1, 2):
        item = Item("own/a", "0" * 64, 2, "own", False, (), number - 1, number, sha256(b"x"))
        label = Label("0" * 16, number, 2, False, "", [item]).to_json()
        Path("in.tar").write_bytes(tar_bytes({"volume.json": label, item.member: b"x"}, "w"))
        said = far.take("in.tar", exit=4 if number == 2 else 0).err

    assert "do not make" in said and not pieces() and not files_in("far/cache/blobs")


@given(st.lists(st.binary(max_size=700), max_size=4), st.binary(max_size=1500))
def test_the_tar_reader_finds_the_members_after_any_rubbish(files, rubbish):
    stream = BytesIO()
    stream.write(rubbish)
    for number, data in enumerate(files):
        tars.add(stream, f"数/{number}", len(data), [data], 0o644)
    stream.seek(0)

    found = {member.name: b"".join(member.chunks) for member in tars.members(stream)}

    assert found == {f"数/{number}": data for number, data in enumerate(files)}


def split(path, start, marks):
    data = Path(path).read_bytes()
    size = len(data) // len(marks) + 1
    files = {start + mark: data[n * size : (n + 1) * size] for n, mark in enumerate(marks)}
    return [write_all("cut", files) / name for name in files]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("way", ["all", "first", "last", "folder"])
@pytest.mark.parametrize(
    ("start", "marks"),
    [
        ("in.tar.", "001 002 003"),
        ("x", "aa ab ac"),
        ("in.tar.part-", "aa yz zaaa"),
        ("x", "00 01 02"),
        ("in.", "1 2 10"),
    ],
)
def test_a_bundle_that_split_has_cut_is_imported(bundle, far, way, start, marks):
    add("own", FILES)
    parts = split(bundle("own", "--out", "b.tar")[0], start, marks.split())
    given = {"all": parts[::-1], "first": parts[:1], "last": parts[-1:], "folder": ["cut"]}[way]

    assert far.take(*given).out == "own is complete. 5 new files came.\n"
    assert far.files() == FILES


def test_a_missing_part_of_split_loses_only_its_files(bundle, far):
    add("own", FILES)
    parts = split(bundle("own", "--out", "b.tar")[0], "in.tar.", ["001", "002", "003"])
    parts[2].unlink()

    done = far.take(parts[0], exit=4)

    assert "Found: in.tar.001, in.tar.002." in done.err and "a.bin" not in done.out


@pytest.mark.slow
def test_a_bundle_crosses_a_pipe(cli, far):
    add("own", FILES)
    writer = cli.start("bundle", "own", "--out", "-")

    assert "own is complete" in cli.finish(cli.start("import", "-", stdin=writer.stdout, **FAR)).out

    assert writer.wait() == 0 and not Path("-").exists() and far.files() == FILES
    far("bundle", "own", "--out", "again.tar")  # so the pipe's mode has not gated it


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cut", "empty", "volumes", "compressed"])
def test_what_a_stream_may_hold(cli, bundle, parts, far, kind):
    whole = bundle("own", "--out", "b.tar")[0].read_bytes()
    joined = b"".join(map(Path.read_bytes, parts))
    data = {"cut": whole[:-60_000], "empty": b"", "volumes": joined}.get(kind, gzip.compress(whole))
    Path("stream").write_bytes(data)

    with open("stream", "rb") as stream:
        process = cli.start("import", "-", stdin=stream, **FAR)
        done = cli.finish(process, 4 if kind in ("cut", "empty") else 0)

    expected = {"cut": "lacks 2 files", "empty": "stdin is no bundle"}.get(kind, "own is complete")
    assert expected in done.out + done.err


@posix
@pytest.mark.slow
def test_a_stream_is_not_written_to_a_terminal_and_a_closed_one_is_a_failure(cli):
    add("own", FILES)
    ours, terminal = os.openpty()
    for words, end in ((("bundle", "own", "--out", "-"), "stdout"), (("import", "-"), "stdin")):
        process = cli.start(*words, **{end: terminal})
        assert "terminal" in process.communicate()[1] and process.returncode == 2
    os.close(ours)
    os.close(terminal)

    (process := cli.start("bundle", "own", "--out", "-")).stdout.close()

    assert "closed before" in process.stderr.read() and process.wait() == 1


@posix
@pytest.mark.slow
def test_gated_data_stays_closed_in_volumes_and_streams(cli, bundle, far):
    add("own", FILES, gated=True)
    cli("bundle", "own", "--out", "-", exit=2)
    parts = bundle("own", "--out", "in.tar", "--volume", "100k", "--include-gated")
    with open("stream.tar", "wb") as stream:
        assert (
            cli.start("bundle", "own", "--out", "-", "--include-gated", stdout=stream).wait() == 0
        )
    assert not any(path.stat().st_mode & 0o077 for path in (*parts, Path("stream.tar")))
    for path in parts:
        path.chmod(0o644)  # as on FAT

    far.take(*parts[:2])
    assert not pieces()[0].parent.stat().st_mode & 0o077
    far.take(*parts[2:])

    blobs = [path for path in files_in("far/cache/blobs") if path.stat().st_size]
    assert len(blobs) == 4 and not any(path.stat().st_mode & 0o077 for path in blobs)


@posix
@pytest.mark.slow
def test_a_file_size_limit_names_volume_and_that_works():
    add("own", FILES)
    limited = ["bash", "-c", 'ulimit -f 100; exec "$@"', "-", sys.executable, "-m", "dsfetch"]
    command = [*limited, "bundle", "own", "--out", "stick/in.tar"]

    assert "--volume" in subprocess.run(command, capture_output=True, text=True).stderr

    subprocess.run([*command, "--volume", "100k"], check=True)
    assert len(files_in("stick")) == 4


@pytest.mark.slow
def test_an_index_of_over_256_mib_is_imported(far):
    listed = Listed(sha256(b"x"), 1, "own", sha256(b"x"))
    with open("in.tar", "wb") as tar:
        chunks = [Index(files={"own/a": listed}).to_json(), *[b" " * (1 << 20)] * 257]
        tars.add(tar, "index.json", sum(map(len, chunks)), chunks, 0o644)
        tars.add(tar, "own/a", 1, [b"x"], 0o644)

    far.take("in.tar")

    os.remove("in.tar")
    assert len(files_in("far/cache/blobs")) == 1


def test_a_compressed_index_is_no_bomb_and_yet_any_that_is_written_is_read(monkeypatch):
    monkeypatch.setattr(index_module, "_ALWAYS_INFLATED", 1000)
    data = Index().to_json() + b" " * 100_000

    assert parse_index(compressed(data), "ours") == Index()
    with pytest.raises(dsfetch.DataError, match="unpacks to more"):
        parse_index(gzip.compress(data), "theirs")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--volume", "100k")])
def test_an_incomplete_bundle_is_completed_by_the_same_command(cli, bundle, mirror, far, flags):
    server = mirror({"a.bin": FILES["a.bin"]})
    Path("want.txt").write_text(f"{server.url}a.bin\n{server.url}big.bin\n")
    words = ("--for", "want.txt", "--out", "stick/in.tar", "--retries", 0, *flags)
    assert "big.bin" in cli("bundle", *words, exit=3).err
    cli("bundle", "fashion-mini", *words[2:], exit=2)

    server.files["big.bin"] = FILES["big.bin"]
    far.take(*bundle(*words))

    assert len(files_in("far/cache/blobs")) == 2
    Path("want.txt").write_text(f"{server.url}a.bin\n")
    cli("bundle", *words, exit=2)


@pytest.mark.parametrize("flags", [(), ("--volume", "100k")])
def test_an_empty_list_makes_a_bundle_so_that_a_script_goes_on(bundle, far, flags):
    Path("want.txt").write_text("\n")

    [path] = bundle("--for", "want.txt", "--out", "in.tar", *flags)

    assert data_in(path) == set() and "lacks" not in far.take(path).out


def test_if_no_line_can_be_had_no_file_is_written(cli, mirror):
    Path("want.txt").write_text(f"{mirror({}).url}a.bin\n")

    cli("bundle", "--for", "want.txt", "--out", "in.tar", "--retries", 0, exit=3)

    assert not Path("in.tar").exists()


def test_get_does_not_say_that_a_removed_version_is_here(cli):
    add("chars@w1", FILES)
    add("chars@w2", CHANGED)
    assert "Also here: chars@w1" in cli("get", "chars").err

    cli("rm", "chars@w1", "--yes")

    assert "Also here" not in cli("get", "chars").err


@pytest.mark.slow
def test_a_base_that_comes_late_does_not_move_a_branch_back(cli, bundle, hubs, far):
    address = "hf://datasets/lab/t"
    hubs.hf["datasets/lab/t"] = Repo({"a.csv": b"a\n1\n", "b.csv": b"b\n1\n"})
    bundle(address, "--out", "1.tar")
    hubs.hf["datasets/lab/t"] = Repo(now := {"a.csv": b"a\n1\n", "b.csv": b"b\n2\n"})
    bundle(address, "--update", "--since", "1.tar", "--out", "2.tar")

    far.take("2.tar", exit=3)
    far.take("1.tar")

    assert data_in("2.tar") != data_in("1.tar") and far.files(address) == now


@pytest.fixture
def small_disk():
    """small_disk(folder, size) mounts one, or changes its size."""
    mounted = []

    def mount(folder, size):
        os.makedirs(folder := os.path.abspath(folder), exist_ok=True)
        options = f"remount,size={size}" if folder in mounted else f"size={size}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
        if folder not in mounted:
            mounted.append(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", folder], check=True)


@pytest.mark.system
def test_a_full_disk_loses_nothing_and_a_file_in_pieces_needs_room_only_once(
    cli, bundle, far, small_disk
):
    add("own", {"big.bin": (data := noise(8_000_000))})
    words = ("own", "--out", "stick/in.tar", "--volume", "3M")
    small_disk("stick", "4m")
    assert "same command" in cli("bundle", *words, exit=1).err
    [first] = files_in("stick")
    kept = first.stat().st_ino
    small_disk("stick", "8m")
    parts = bundle(*words)
    assert first.stat().st_ino == kept

    small_disk("far/cache", "9m")
    far.take(parts[2])
    small_disk("far/cache", "3m")
    far.take(parts[0], exit=1)
    small_disk("far/cache", "9m")
    far.take(*parts[:2])

    assert [path.read_bytes() for path in files_in("far/cache/blobs")] == [data]


@pytest.mark.system
def test_volumes_go_on_after_the_finished_ones_are_carried_away(cli, bundle, far, small_disk):
    add("own", files := {"big.bin": noise(2_900_000)})
    words = ("bundle", "own", "--out", "stick/in.tar", "--volume", "1M")
    small_disk("stick", "1500k")

    for number, code in enumerate((1, 1, 0), 1):
        said = cli(*words, exit=code).err
        [path] = files_in("stick")
        assert path.name == f"in.00{number}.tar"
        far.take(path)
        path.unlink()

    assert "in.001.tar, in.002.tar" in said and far.files() == files
    cli(*words, exit=1)
    Path("stick/in.001.tar").unlink()  # this time it is thrown away, and there is room
    small_disk("stick", "4m")
    assert bundle(*words[1:]) == files_in("stick") and len(files_in("stick")) == 3


@pytest.mark.slow
def test_after_a_kill_the_same_commands_go_on(cli, bundle, far):
    add("own", files := {"big.bin": noise(30_000_000)})
    words = ("own", "--out", "stick/in.tar", "--volume", "1M")

    def kill(process, sign):
        while not list(Path().glob(sign)) and process.poll() is None:
            time.sleep(0.001)
        process.kill()
        process.wait()

    kill(cli.start("bundle", *words), "stick/in.003.tar")
    assert bundle(*words) == files_in("stick")
    kill(cli.start("import", "../stick", **FAR), "far/cache/arriving/*/0-*")
    far("gc")
    far.take("stick")

    assert far.files() == files and not pieces()
