import json
import shlex
import tomllib

import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.catalog.checksums import parse_checksums
from support.examples import given_few_and_many
from support.files import contents, sha256, tar_bytes, write

FILES = {"a b/数据 #1?.bin": b"one", "100%.txt": b"two"}
HASH = sha256(b"one")


def pins(tmp_path, name="own"):
    project = tomllib.loads((tmp_path / "dsfetch.toml").read_text(encoding="utf-8"))
    return {file["name"]: file for file in project["datasets"][name]["files"]}


def test_a_teammates_bare_get_yields_the_same_bytes(cli, mirror, tmp_path):
    server = mirror(FILES | {"more.tgz": tar_bytes({"m": b"three"})})
    for name, data in (FILES | {".DS_Store": b"clutter"}).items():
        write(tmp_path / "mine" / name, data)

    cli("add", "own", "mine", "--base-url", server.url)
    cli("add", "own", server.url + "more.tgz")

    right = FILES | {"m": b"three"}
    assert contents(cli.path("get", "--offline")) == right
    assert contents(cli.path("get", "--cache", "teammate")) == right


def test_files_with_no_url_exit_3_with_the_ways_to_get_them(cli, tmp_path):
    cli("add", "own", write(tmp_path / "a.bin", b"one"))

    said = cli("get", "--cache", "teammate", exit=3).err

    assert all(word in said for word in ("a.bin", "dsfetch import", "bundle", "--mirror"))
    assert str(tmp_path) not in (tmp_path / "dsfetch.toml").read_text()


@pytest.mark.parametrize("name", ["fashion-mini", "cifar100:coarse", "emnist", "cityscapes"])
def test_pinning_a_registered_dataset_changes_nothing_about_it(cli, tmp_path, name):
    before = cli.json("info", name)

    cli("add", name)
    cli("add", name)

    after = cli.json("info", name.partition(":")[0])
    assert after.pop("entry") == str(tmp_path / "dsfetch.toml") != before.pop("entry")
    assert after | {"variants": sorted(after["variants"])} == before | {
        "variants": sorted(before["variants"])
    }


@pytest.mark.parametrize(
    "files",
    [
        f'[[datasets.own.files]]  # first\nname = "old"\nsha256 = "{HASH}"\n',
        f'[datasets.own]\nfiles = [{{ name = "old", sha256 = "{HASH}" }}]  # first\n',
    ],
)
def test_comments_stay_and_a_changed_pin_needs_force(cli, tmp_path, files):
    project = write(
        tmp_path / "dsfetch.toml", f"# ours\n{files}\n[mirrors.lab]  # last\nurl = './lab'"
    )

    cli("add", "own", write(tmp_path / "new", b"1"))
    cli("add", "other", "new")
    before = project.read_text()
    cli("add", "own", write(tmp_path / "new", b"2"), exit=2)
    assert project.read_text() == before
    cli("add", "own", "new", "--force")

    assert {name: file["sha256"] for name, file in pins(tmp_path).items()} == {
        "old": HASH,
        "new": sha256(b"2"),
    }
    assert all(comment in project.read_text() for comment in ("# ours", "# first", "# last"))


def test_poochs_own_registries_give_their_right_answers(cli, shared, tmp_path):
    answers = json.loads((shared / "samples/expected.json").read_text())["files"]
    for index, path in enumerate(sorted((shared / "samples/pooch").iterdir())):
        right = answers[f"pooch/{path.name}"]
        command = ("add", f"set{index}", "--from", path, "--base-url", "http://127.0.0.1:9/v1")
        if not right["valid"]:
            assert f"line {right['bad_line']}" in cli(*command, exit=2).err
            continue
        cli(*command)
        files = pins(tmp_path, f"set{index}")
        assert {name: file["sha256"] for name, file in files.items()} == right["registry"]
        for name, file in files.items():
            usual = "http://127.0.0.1:9/v1/" + name.replace(" ", "%20")
            assert file["urls"] == [right["urls"].get(name, usual)]


NAMES = st.text("ab é数'\"#(=)*", min_size=1, max_size=8).map(lambda middle: f"d/x{middle}y")
STYLES = {
    "gnu": lambda name, value: f"{value}  ./{name}",
    "binary": lambda name, value: f"{value.upper()} *{name}",
    "windows": lambda name, value: f"{value}\t{name.replace('/', chr(92))}",
    "bsd": lambda name, value: f"{'MD5' if len(value) == 32 else 'SHA256'} ({name}) = {value}",
    "pooch": lambda name, value: f"{shlex.quote(name)} {value}",
}


@given_few_and_many(
    20,
    files=st.dictionaries(NAMES, st.sampled_from([HASH, HASH[:32]]), min_size=1),
    style=st.sampled_from(list(STYLES)),
    end=st.sampled_from(["\n", "\r\n", " \n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_checksum_list_reads_the_same_in_every_style(tmp_path, files, style, end, encoding):
    text = end.join(["# a comment", *(STYLES[style](*item) for item in files.items())])

    read = parse_checksums(text.encode(encoding), "list")

    assert {file.name: file.pin.hex for file in read} == files


@pytest.mark.parametrize(
    "line", [f"{HASH}  ../up", f"{HASH}  /root", f"{HASH * 2}  sha512", f"{HASH[::-1]}  a", "junk"]
)
def test_a_bad_line_is_refused_by_number(tmp_path, line):
    with pytest.raises(dsfetch.UsageError, match="line 3"):
        parse_checksums(f"{HASH}  a\n{HASH}  b\n{line}\n".encode(), "list")
