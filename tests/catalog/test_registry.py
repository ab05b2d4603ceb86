"""The shipped registry, held to the facts that it was compiled from."""

import csv
import os
import subprocess
import sys

import pytest

import datasets_page
import dsfetch
from dsfetch.session import Session
from support.terminal import on_a_terminal


@pytest.fixture(scope="session")
def facts(shared):
    def table(name):
        with open(shared / f"facts/{name}.tsv", encoding="utf-8") as stream:
            return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))

    names = ("about", "datasets", "urls", "pins/files", "pins/urls", "reach/more-urls")
    return {name: table(name) for name in names}


@pytest.fixture
def session():
    return Session({})


def test_every_dataset_is_described_as_in_the_facts(facts, session):
    assert {row["dataset"] for row in facts["about"]} == {*session.registry.names()} - {
        "fashion-mini"
    }
    for row in facts["about"]:
        entry = session.registry.entry(row["dataset"])
        for key in ("description", "homepage", "licence", "citation"):
            assert getattr(entry, key) == row[key]
        assert bool(entry.manual) == (row["login"] == "yes")
        classes = "|".join(entry.classes)
        if entry.name == "cifar100":
            classes = f"fine: {classes} ; coarse: {'|'.join(entry.choose('coarse').classes)}"
        if entry.name == "iris":  # the facts give these with its layout
            assert classes == "Iris-setosa|Iris-versicolor|Iris-virginica"
        else:
            assert classes == row["classes"]


def test_every_file_has_the_facts_pins_and_exactly_its_usable_urls(facts, session):
    main = session.registry.entries(session.registry.names())
    files = {(entry.name, file.name): file for entry in main for file in entry.files}
    added = {(row["dataset"], row["file"]): row for row in facts["pins/files"]}
    of_github = [mirror for mirror in session.mirrors.known if mirror.pinned_only]
    assert len(files) == len(facts["datasets"]) + 4
    for row in facts["datasets"]:
        key = row["dataset"], row["file"]
        algorithms = ["sha256"] if key[0] == "lfw" else ["sha256", "sha1", "md5"]
        hashes = {name: row[name] or added.get(key, {}).get(name) for name in algorithms}
        assert files[key].hashes == {name: value for name, value in hashes.items() if value}
        assert files[key].pin.hex == next(row[name] for name in algorithms if row[name])
        has_size = row["size"] and "do not enforce the size" not in row["note"]
        assert files[key].size == (int(row["size"]) if has_size else None)
        assert files[key].optional == ("optional" in row["role"])
        assert bool(files[key].variants) == ("variant" in row["role"] or key[0] == "lsun")
        every = facts["urls"] + facts["pins/urls"] + facts["reach/more-urls"]
        rows = [url for url in every if (url["dataset"], url["file"]) == key]
        usable = {url["url"] for url in rows if url["identical"] != "NO"}
        urls = session.mirrors.urls(session.registry.entry(key[0]), files[key])
        assert {url for url in urls if not any(m.claims(url) for m in of_github)} == usable


def test_each_url_is_in_its_region_and_dead_ones_are_a_last_resort(facts, session):
    for row in (row for row in facts["urls"] if row["identical"] != "NO"):
        claimants = [mirror for mirror in session.mirrors.known if mirror.claims(row["url"])]
        if row["region"] != "origin":
            assert {mirror.region for mirror in claimants} == {row["region"]}, row["url"]
        assert row["region"] == "cn" or "cn" not in [mirror.region for mirror in claimants]
        if row["state"].startswith(("dead", "403", "reported unavailable")):
            assert any(mirror.last_resort for mirror in claimants), row["url"]


def test_the_datasets_page_is_current():
    assert datasets_page.PAGE.read_text(encoding="utf-8") == datasets_page.page()


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("CIFAR-10", "cifar10"),
        ("FashionMNIST", "fashion-mnist"),
        ("Tiny_ImageNet", "tiny-imagenet"),
    ],
)
def test_names_forgive_case_and_dashes(cli, typed, name):
    assert cli.json("info", typed)["name"] == name


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["svhn"], ["train_32x32.mat", "test_32x32.mat"]),
        (["svhn", "--split", "extra"], ["extra_32x32.mat"]),
        (["coco-2017", "--split", "val"], ["val2017.zip", "annotations_trainval2017.zip"]),
        (["lsun:Church-Outdoor", "--split", "val"], ["church_outdoor_val_lmdb.zip"]),
        (["squad:v2.0", "--only", "dev-v2.0.json"], ["dev-v2.0.json"]),
        (["lfw:funneled", "--only", "pairs.txt"], ["pairs.txt"]),
    ],
)
def test_a_dry_run_lists_the_selected_files_and_touches_nothing(cli, cache, arguments, names):
    [plan] = cli.json("get", *arguments, "--dry-run", env={"GUARD_NO_SOCKETS": 1})

    assert [file["name"] for file in plan["files"]] == names
    assert plan["to_download"] == sum(file["size"] or 0 for file in plan["files"])
    assert not cache.exists()


def test_info_says_how_strong_each_pin_is(cli):
    assert "(weak pin, no size)" in cli("info", "k49").out
    assert "(strong pin)" in cli("info", "mnist").out


def test_a_large_download_asks_first_but_only_on_a_terminal(cli, mirror, register):
    register("big", {"a": b""}, server := mirror(), each={"size": 6_000_000_000})
    command = ("get", "big", "--no-space-check")

    assert "Download 6.0 GB" in on_a_terminal(cli, *command, typed="n\n", exit=2)
    assert not server.requests
    on_a_terminal(cli, *command, typed="y\n", exit=3)
    assert (
        "Download 6"
        not in on_a_terminal(cli, *command, "--yes", exit=3) + cli(*command, exit=3).err
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("dsfetch con", "convert"),
        ("dsfetch get cifar1", "cifar100"),
        ("dsfetch info emnist:l", "letters"),
    ],
)
def test_bash_completes_commands_and_datasets(cli, line, offered):
    script = (
        'eval "$(dsfetch completion bash)"; COMP_LINE=$1; COMP_POINT=${#1}; '
        '$(complete -p dsfetch | sed "s/.*-F //") 2>/dev/null; echo "${COMPREPLY[@]}"'
    )
    path = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(
        ["bash", "-c", script, "-", line], env=os.environ | path, capture_output=True
    )

    assert offered in [word.rpartition(":")[2] for word in done.stdout.decode().split()]


@pytest.mark.slow
def test_a_tab_in_bash_keeps_the_at_sign_of_a_version(register):
    import pty

    register("chars@w1", {"a": b"a"})
    typed = 'eval "$(dsfetch completion bash)"\ndsfetch get chars@\t\x01echo \nexit\n'
    path = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "r+b", buffering=0) as screen:
        keyboard.write(typed.encode())
        shown = subprocess.check_output(
            ["bash", "--norc", "-i"],
            stdin=screen,
            stderr=screen,
            env=os.environ | path,
            start_new_session=True,
            timeout=60,
        )

    assert shown.split() == [b"dsfetch", b"get", b"chars@w1"]


def test_load_says_to_use_get_before_downloading_anything():
    with pytest.raises(dsfetch.UsageError, match="dsfetch get voc2007"):
        dsfetch.load("voc2007")
