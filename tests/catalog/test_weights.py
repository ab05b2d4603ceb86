"""Pretrained weights, most of which are known only by the start of their sha256."""

import csv
import hashlib
import io
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import tomlkit

import dsfetch
from conftest import Command
from dsfetch.catalog import trust
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.session import Session
from promises.releases import copy_of_the_checkout
from support.files import contents, noise, sha256, write

DATA, OTHER = noise(60_000), noise(60_000, 1)
START = sha256(DATA)[:8]
NAME = f"net-{START}.pth"
URL = f"https://download.pytorch.org/models/{NAME}"
RESNET = "resnet18-f37072fd.pth"
SCRIPT = "import sys, urllib.request as r; r.urlretrieve(sys.argv[1], 'got')"


def file_table(name=NAME, url=URL, **keys):
    return {"name": name, "first_download": True, "urls": [url], **keys}


def register_file(table):
    write(Path(os.environ["DSFETCH_REGISTRY"], "net.toml"), tomlkit.dumps({"files": [table]}))


def under_run(command, url, *flags):
    Path("got").unlink(missing_ok=True)
    done = command("run", *flags, "--", sys.executable, "-c", SCRIPT, url)
    return Path("got").read_bytes(), done.err


@pytest.fixture(scope="session")
def reach(shared):
    def table(name):
        with open(shared / f"facts/reach/{name}.tsv", encoding="utf-8") as stream:
            return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))

    return {name: table(name) for name in ("files", "urls", "prefix-hashes", "more-urls")}


@pytest.fixture(scope="module")
def with_nets(tmp_path_factory):
    """A dsfetch that ships stand-ins, since no test can make a file with a real model's hash."""
    today = copy_of_the_checkout(tmp_path_factory.mktemp("today"))
    for path in (today.folder / "registry/wider").iterdir():  # so that the index is quick to make
        path.unlink()
    script = Command([sys.executable, today.folder / "scripts/wider_registry.py"])
    for variant, data in (("small", DATA), ("large", OTHER)):
        name = f"net-{sha256(data)[:8]}.pth"
        pin = ("--pin", name, f"sha256_start:{sha256(data)[:8]}", URL.replace(NAME, name))
        facts = ("--kind", "weights", "--description", "Nets", "--variant", variant)
        script("set", "nets", *facts, *pin, env={"PYTHONPATH": today.folder})
    return today


def test_list_finds_weights_by_family_and_by_model(cli):
    names = {row["name"] for row in cli.json("list", "resnet")}

    assert {"torchvision-resnet", "timm-resnet", "keras-applications"} <= names
    assert "(variants: resnet18" in cli("list", "resnet18").out
    assert [file["name"] for file in cli.json("info", "torchvision-resnet")["files"]] == [RESNET]
    assert "no pin; its sha256 should start with f37072fd" in cli("info", "torchvision-resnet").out


@pytest.mark.parametrize("given", [NAME, NAME.replace(".pth", " (1).pth"), "folder"])
def test_import_recognises_weights_from_a_browser(cli, given):
    register_file(file_table(sha256_start=START))
    write(Path("folder", NAME) if given == "folder" else Path(given), DATA)

    done = cli("import", given)

    assert "net is complete" in done.out and "not verified" in done.err
    assert contents(cli.path("get", "net", "--offline")) == {NAME: DATA}
    assert cli.path("get", URL, "--offline").read_bytes() == DATA
    assert "already cached" in cli("import", given).out


def test_import_says_that_damaged_weights_are_damaged(cli):
    assert "torchvision-resnet" in cli("import", write(Path(RESNET), DATA), exit=4).err
    assert "--url" in cli("import", write(Path("resnet34-43635321.pth"), DATA), exit=4).err


def test_import_takes_no_weights_whose_name_the_user_has_not_seen(cli):
    register_file(file_table(sha256_start=START))
    with tarfile.open("inside.tar", "w") as tar:
        tar.add(write(Path(NAME), DATA))

    assert "--url" in cli("import", write(Path("photos.bin"), DATA), exit=4).err
    cli("import", "inside.tar", exit=4)
    cli("get", "net", "--offline", exit=3)


def test_a_file_that_the_user_vouches_for_needs_no_name_but_a_start_that_is_sure(cli):
    path = str(write(Path("saved.bin"), DATA))
    with Session({}) as session:
        for name, is_taken in (("torchvision-resnet", False), ("timm-resnet", True)):
            [file] = session.registry.resolve(name).files
            [match] = session.pins.at_url(file.urls[0], offline=True)
            assert Recogniser(session).take_as(path, match) == is_taken

    assert [*contents(cli.path("get", "timm-resnet", "--offline")).values()] == [DATA]


def test_a_project_cannot_have_its_own_file_taken_for_weights(cli, mirror, proxy):
    register_file(file_table(sha256_start=START))
    files = [file_table("photos.bin", sha256_start=START), file_table("any.bin")]
    write(Path("cloned/dsfetch.toml"), tomlkit.dumps({"datasets": {"d": {"files": files}}}))
    proxy(mirror({NAME: OTHER}))

    cli("import", write(Path("cloned/photos.bin"), DATA).name, cwd="cloned", exit=4)
    cli("get", "d", "--only", "any.bin", cwd="cloned")  # the same URL, with no check

    cli("get", "net", "--offline", exit=3)


def test_a_zip_with_no_pin_is_recognised_by_its_name_and_its_member(cli):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("net.pth", DATA)
    member = {"name": "net.pth", "md5": hashlib.md5(DATA).hexdigest()}
    register_file(file_table("net.zip", "https://lab.example/net.zip", contents=[member]))

    cli("import", write(Path("other.zip"), packed.getvalue()))
    cli("get", "net", "--no-unpack", "--offline", exit=3)
    cli("import", write(Path("net (2).zip"), packed.getvalue()))

    folder = cli.path("get", "net", "--no-unpack", "--offline")
    assert contents(folder) == {"net.zip": packed.getvalue()}


def test_a_download_with_another_start_is_refused(cli, mirror, proxy):
    proxy(mirror({RESNET: DATA}))

    assert "starts with f37072fd" in cli("get", "torchvision-resnet", exit=4).err
    cli("get", "torchvision-resnet", "--offline", exit=3)


def test_after_a_damaged_download_the_next_route_is_tried(cli, mirror):
    origin, near = mirror({NAME: DATA}), mirror({NAME: OTHER})
    register_file(file_table(url=origin.url + NAME, sha256_start=START))
    write(Session({}).settings.user_file, f'[mirrors.near]\nrewrite."{origin.url}" = "{near.url}"')

    done = cli("get", "net", "--mirror", "near")

    assert contents(Path(done.out.strip())) == {NAME: DATA}
    assert "wrong bytes" in done.err and "not verified" in done.err


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("timm-resnet:resnet34", "resnet34-43635321.pth"),
        (
            "torchvision-efficientnet:efficientnet_b0_rwightman-3dd342df",
            "efficientnet_b0_rwightman-3dd342df.pth",
        ),
    ],
)
def test_a_start_that_may_be_false_refuses_nothing(cli, mirror, proxy, name, file):
    proxy(mirror({file: DATA}))

    assert "not verified" in cli("get", name).err


def test_a_start_is_no_pin_for_mirrors(cli, mirror, proxy):
    outside = proxy(mirror(), blocked=["github.com"])

    cli("get", "open-clip", "--mirror", "cn", "--retries", 0, exit=3)

    assert set(outside.hosts) == {"github.com"}


@pytest.mark.slow
def test_weights_reach_a_script_online_offline_and_after_import(with_nets, mirror, proxy):
    proxy(server := mirror({NAME: DATA}, cut_after=25_000, etag='"1"'))

    assert under_run(with_nets, URL)[0] == DATA
    server.close()
    assert under_run(with_nets, URL, "--offline")[0] == DATA
    with_nets("import", write(Path(NAME), DATA), "--cache", "second")
    assert under_run(with_nets, URL, "--offline", "--cache", "second")[0] == DATA


@pytest.mark.slow
def test_bundles_carry_weights_for_offline_use_alone(with_nets, mirror, proxy):
    today, other = with_nets, f"net-{sha256(OTHER)[:8]}.pth"
    proxy(mirror({NAME: DATA, other: OTHER}))
    for variant in ("small", "large"):
        today("bundle", f"nets:{variant}", "--out", f"{variant}.tar", "--cache", variant)
    with tarfile.open("large.tar") as tar:
        tar.extractall("untarred", filter="data")

    for bundle in ("small.tar", "untarred"):
        done = today("import", bundle)
        assert "is complete" in done.out and "warning" not in done.err.lower()

    assert under_run(today, URL, "--offline")[0] == DATA
    assert under_run(today, URL.replace(NAME, other), "--offline")[0] == OTHER
    assert contents(today.path("get", "nets:large", "--offline")) == {other: OTHER}


@pytest.mark.slow
def test_a_wanted_list_brings_weights_for_get_but_only_offline(with_nets, mirror, proxy):
    proxy(host := mirror({NAME: DATA}))
    assert "wanted list" in with_nets("get", "nets", "--offline", exit=3).err
    write(Path("want.txt"), with_nets("wanted").out)
    with_nets("bundle", "--for", "want.txt", "--out", "in.tar", "--cache", "outside")
    with_nets("import", "in.tar")

    done = with_nets("get", "nets", "--offline")

    assert contents(Path(done.out.strip())) == {NAME: DATA} and "Not verified" in done.err
    assert not with_nets("wanted").out
    host.files[NAME] = OTHER  # online, the host is asked all the same
    with_nets("get", "nets", exit=4)


def bundle_of(cli, mirror, data):
    """Imports a bundle that has `data` for a URL, and returns that URL's host."""
    host = mirror({"t.csv": data})
    want = write(Path("want.txt"), host.url + "t.csv")
    cli("bundle", "--for", want, "--out", "in.tar", "--cache", "outside")
    cli("import", "in.tar")
    return host


@pytest.mark.slow
def test_a_bundles_copy_of_a_file_with_no_pin_is_loaded_offline_and_not_passed_on(cli, mirror):
    host = bundle_of(cli, mirror, b"a\n1\n")
    register_file(file_table("t.csv", host.url + "t.csv"))
    host.files["t.csv"] = b"a\n1\n2\n"

    assert len(dsfetch.load("net", offline=True)) == 1
    cli("inspect", "net", "--offline")
    cli("bundle", "net", "--out", "on.tar", "--offline", exit=3)
    assert len(dsfetch.load("net")) == len(dsfetch.load("net", offline=True)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("check", [{"sha256_start": START}, {"size": 5}])
def test_a_bundles_copy_that_is_plainly_another_file_is_not_used(cli, mirror, check):
    host = bundle_of(cli, mirror, b"a\n1\n")
    register_file(file_table("t.csv", host.url + "t.csv", **check))

    cli("get", "net", "--offline", exit=3)


@pytest.mark.slow
@pytest.mark.parametrize("data", [DATA, OTHER], ids=["right", "wrong"])
def test_run_checks_a_bundles_copy_against_the_start_of_its_hash(cli, data):
    base, outside = "http://files.example/", ("--cache", "outside")
    cli("add", "theirs", write(Path(NAME), data), "--base-url", base, *outside)
    cli("bundle", "theirs", "--out", "in.tar", *outside)
    Path("dsfetch.toml").unlink()
    cli("import", "in.tar")
    register_file(file_table(url=base + NAME, sha256_start=START))

    script = f"import sys; sys.excepthook = lambda *_: None; {SCRIPT}"
    cli("run", "--offline", "--", sys.executable, "-c", script, base + NAME, exit=int(data != DATA))

    if data == DATA:
        assert Path("got").read_bytes() == DATA
    else:
        assert not Path("got").exists() and NAME in cli("wanted").out
        cli("get", base + NAME, "--offline", exit=3)


@pytest.mark.slow
def test_with_no_network_the_error_names_the_flag_that_uses_a_bundles_copy(cli, mirror):
    host = bundle_of(cli, mirror, b"a\n1\n")
    register_file(file_table("t.csv", host.url + "t.csv"))
    host.close()

    assert "add --offline" in cli("get", "net", "--retries", 0, exit=3).err


@pytest.mark.slow
def test_a_mirror_that_she_names_supplies_weights(with_nets):
    with_nets("import", write(Path(NAME), DATA))
    with_nets("mirror", "sync", "site", "nets")

    folder = with_nets.path("get", "nets", "--mirror", "./site", "--offline", "--cache", "second")

    assert contents(folder) == {NAME: DATA}


@pytest.mark.slow
def test_each_url_of_the_tables_gives_its_file_with_what_is_known_of_it(reach):
    pins, rows = Session({}).pins, {(row["dataset"], row["file"]): row for row in reach["files"]}
    for url in reach["urls"]:
        [match], row = pins.at_url(url["url"], offline=False), rows[url["dataset"], url["file"]]
        stated = {name: row[name] for name in ("sha256", "sha1", "md5") if row[name]}
        assert (match.file.name, str(match.file.size or "")) == (row["file"], row["size"])
        assert match.file.hashes == stated if stated else not trust.has_pin(match.file)
        assert len(match.file.variants) == 1  # so that `get` takes one model
        members = [(part.name, str(part.pin)) for part in match.file.contents]
        assert members == [(row["member"], row["member_hash"])] * ("member-only" in row["flags"])
    for row in reach["prefix-hashes"]:
        [(entry, file, _)] = pins.at_url(row["url"], offline=False)
        start = None if row["flags"] else (row["sha256_prefix"], row["checked"] == "no")
        assert file.sha256_start == start and trust.has_pin(file) == (row["flags"] == "full-hash")
        assert len(entry.choose(*file.variants).files) == 1


@pytest.mark.slow
def test_older_urls_are_matched_and_tried_last(reach):
    session = Session({})
    for row in reach["more-urls"]:
        entry, file, _ = session.pins.at_url(row["url"], offline=False)[0]
        assert (entry.name, file.name) == (row["dataset"], row["file"])
        tiers = session.mirrors.tiers(entry, file, fallback=True)
        own = [urls for tier in tiers if (urls := [r.url for r in tier if r.url in file.urls])]
        if entry.name == "semeval2016-task3":  # these are what gensim asks for today
            assert own[0][0] == row["url"]
        else:
            assert row["url"] in own[-1] and row["url"] != own[0][0], row
