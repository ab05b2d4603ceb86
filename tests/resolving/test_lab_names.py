"""After `mirror use LAB`, the lab's datasets have names in any folder."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import dsfetch
from conftest import Command
from dsfetch.catalog.lookup.prebuilt import shipped_index
from dsfetch.cli.commands.completion import _datasets as completions
from promises.releases import RELEASES, released
from support.files import contents, noise, sha256, write, write_all
from support.labs import KINDS, Lab

pytestmark = pytest.mark.slow
W1, W2 = {"t.csv": b"a,b\n1,2\n"}, {"t.csv": b"a,b\n3,4\n"}
every_kind = pytest.mark.parametrize("lab", KINDS, indirect=True)
main_kinds = pytest.mark.parametrize("lab", ["folder", "serve"], indirect=True)


@pytest.fixture
def new_lab(cli, serve, closing, tmp_path_factory):
    return lambda kind: Lab(kind, tmp_path_factory.mktemp("lab"), cli, serve, closing)


@pytest.fixture
def lab(request, new_lab, cli):
    lab = new_lab(getattr(request, "param", "http"))
    lab.publish("chars@w1", W1)
    assert "1 dataset: chars" in cli("mirror", "use", lab.url).err
    return lab


@pytest.fixture
def got(cli):
    def get(*arguments, says=""):
        process = cli("get", *arguments)
        assert says in process.err
        return contents(Path(process.out.strip()))

    return get


@every_kind
def test_each_command_knows_the_name_and_it_works_when_the_lab_is_down(lab, cli, got):
    assert {row["name"]: row["versions"] for row in cli.json("list", "chars")}["chars"] == ["w1"]
    assert "chars" in completions("cha") and completions("chars@") == ["chars@w1"]
    assert "Did you mean chars" in cli("get", "charz", exit=2).err
    assert "Its versions: w1" in cli("get", "chars@w9", exit=2).err
    assert cli.json("info", "chars")["lab"] == lab.url
    assert got("Chars") == W1
    cli("inspect", "chars")
    cli("convert", "chars", "--to", "parquet", "--out", "t.parquet")
    cli("bundle", "chars", "--out", "b.tar")
    assert not Path("dsfetch.toml").exists()

    lab.stop()

    assert got("chars") == got("chars@w1", "--offline") == W1
    assert dsfetch.load("chars")[0] == {"a": 1, "b": 2}
    assert got("chars", "--update", says="could not be asked") == W1
    assert "could not be asked" in cli("get", "other", exit=3).err
    cli("mirror", "use", "--clear")
    cli("get", "chars", exit=2)
    cli("import", "b.tar", "--cache", "inside")
    assert got("chars", "--cache", "inside") == W1


@every_kind
def test_a_name_keeps_its_version_with_a_note_until_update(lab, cli, got, caplog):
    assert got("chars") == W1
    lab.publish("chars@w2", W2)

    assert got("chars", says="has moved to chars@w2") == W1
    assert dsfetch.load("chars")[0]["a"] == 1 and "has moved to chars@w2" in caplog.text
    assert "in use: w1; newest: w2" in cli("list", "chars").out
    assert "has moved to chars@w2" in cli("status", "chars").err
    assert got("chars@w2") == W2 and got("chars") == W1
    assert dsfetch.load("chars", update=True)[0]["a"] == 3
    assert got("chars") == W2 and "moved" not in cli("get", "chars").err
    assert got("chars@w1", "--cache", "other") == W1
    assert got("chars", "--cache", "other") == W2


@main_kinds
def test_a_projects_pin_moves_only_when_asked(lab, cli, got):
    cli("mirror", "use", "--clear")
    cli("add", "chars", "--mirror", lab.url)
    lab.publish("chars@w2", W2)

    again = cli("add", "chars", "--mirror", lab.url)
    assert "Pinned chars@w1" in again.out and "has chars@w2" in again.err
    assert got("chars", "--update", "--mirror", lab.url, says="dsfetch add chars --mirror") == W1
    assert got("chars", "--update", says="dsfetch add chars --mirror") == W1
    assert "dsfetch add chars@w2" in cli("get", "chars@w2", "--mirror", lab.url, exit=2).err
    assert "Pinned chars@w2" in cli("add", "chars", "--mirror", lab.url, "--update").out
    assert got("chars") == W2 and got("chars@w1") == W1


@main_kinds
@pytest.mark.parametrize("name", ["plain", "fixed@v1"])
def test_changed_pins_are_taken_only_when_asked(lab, cli, got, name, monkeypatch):
    lab.publish(name, W1)
    assert got(name) == W1  # it is new, so the lab is asked again
    os.mkdir("project")
    cli("add", name, cwd="project")
    lab.publish(name, W2)

    assert got(name, says="has changed") == got(name.partition("@")[0], says="has changed") == W1
    assert got(name, "--update") == got(name) == W2
    monkeypatch.chdir("project")
    assert "has other files" in cli("add", name).err and got(name) == W1
    cli("add", name, "--update")
    assert got(name) == W2


def test_a_look_at_a_dataset_does_not_fix_its_version_and_rm_frees_it(lab, cli, got):
    cli("info", "chars")
    lab.publish("chars@w2", W2)
    assert got("chars") == W2
    assert [row["name"] for row in cli.json("list", "--cached")] == ["chars"]
    assert "chars" in cli("du").out
    cli("gc")
    assert got("chars", "--offline") == W2
    lab.publish("chars@w3", W1)

    cli("rm", "chars")  # with no --yes, since the lab has the files

    assert cli.json("list", "--cached") == [] and got("chars") == W1


def test_a_url_that_only_a_lab_has_claimed_is_no_copy(lab, cli, got, mirror):
    lab.publish("notes", W2, "--base-url", mirror({}).url)
    got("notes")
    lab.withdraw_all_but("rest")
    got("notes", "--update", says="no longer offers")

    assert "only copy" in cli("rm", "notes", exit=2).err


def test_no_url_is_promised_for_a_labs_file_that_has_none(lab, cli):
    cli("info", "chars")
    for path in list(lab.site.rglob("t.csv")):
        path.unlink()

    said = cli("get", "chars", "--retries", 0, exit=3).err

    assert "URLs" not in said and "dsfetch import PATH" in said


@main_kinds
def test_a_withdrawn_name_stays_only_where_it_is_cached(lab, cli, got):
    got("chars")
    cli("info", "chars", "--cache", "other")
    lab.withdraw_all_but("rest")

    assert got("chars", says="no longer offers chars@w1") == W1
    assert "only copy" in cli("rm", "chars", exit=2).err
    assert "no longer offers" in cli("get", "chars", "--cache", "other", exit=2).err
    assert "chars" not in [row["name"] for row in cli.json("list", "--cache", "other")]


def test_max_size_drops_what_the_lab_still_has_and_keeps_the_rest(lab, cli, got):
    first, second = ({"a.bin": noise(3_000_000, seed)} for seed in (1, 2))
    lab.publish("gone", first)
    got("gone")
    lab.publish("kept", second)
    lab.withdraw_all_but("kept")
    got("kept")

    cli("gc", env={"DSFETCH_MAX_SIZE": "1M"})

    assert got("gone", "--offline") == first
    cli("get", "kept", "--offline", exit=3)
    assert got("kept") == second


def test_max_size_asks_the_lab_before_it_drops_a_file(lab, cli, got):
    lab.publish("gone", files := {"a.bin": noise(100_000)})
    got("gone")
    lab.withdraw_all_but("rest")

    assert "no lab offers it now" in cli("gc", env={"DSFETCH_MAX_SIZE": "20k"}).err

    assert got("gone", "--offline") == files


def test_two_labs_never_pass_for_each_other(lab, new_lab, cli, got):
    other = new_lab("folder")
    other.publish("chars@w1", W2)
    assert got("chars") == W1 and dsfetch.load("chars")[0]["a"] == 1

    cli("mirror", "use", other.url)

    assert got("chars") == got("chars@w1") == W2 and dsfetch.load("chars")[0]["a"] == 3
    assert got("chars", "--mirror", lab.url, "--offline") == W1
    assert got("chars", "--mirror", lab.url, "--mirror", other.url) == W1


def test_a_mirror_that_only_a_project_names_gives_no_names(lab, cli):
    cli("get", "chars")
    cli("mirror", "use", "--clear")
    write(Path("dsfetch.toml"), f'prefer = ["{lab.url}"]\n')
    lab.server.paths.clear()

    cli("get", "chars", exit=2)
    cli("add", "chars", exit=2)

    assert "chars" not in completions("") and not lab.server.paths


@main_kinds
def test_a_lab_cannot_replace_a_built_in_name(lab, cli, got):
    wider = next(name for name in shipped_index().rows if not name.endswith("-more"))
    names = ["mnist", "CIFAR_10", "fashion-mnist@v2", "svhn-more", wider]
    before = [cli.json("info", name) for name in ("mnist", "cifar10", "fashion-mnist", wider)]
    for name in names:
        lab.publish(name, W2)

    assert "has its own mnist" in cli("list").err
    assert before == [cli.json("info", old["name"], "--update") for old in before]
    assert "dsfetch add fashion-mnist@v2 --mirror" in cli("get", "fashion-mnist@v2", exit=2).err
    assert cli("get", "svhn-more", "--dry-run", exit=2)
    assert cli.json("add", wider)["added"] != ["t.csv"]
    assert "hides the built-in" in cli("add", "mnist", "--mirror", lab.url, "--update").err
    assert got("mnist") == W2


def test_a_lab_replaces_no_folder_and_no_imported_dataset(lab, new_lab, cli, got):
    other = new_lab("folder")
    other.publish("chars@w0", W2)
    other.admin("bundle", "chars", "--out", Path("b.tar").absolute())
    cli("import", "b.tar")

    assert got("chars", says="has another, chars@w1") == W2
    assert got("chars", "--update") == got("chars") == W1
    write_all(Path("chars"), W2)
    assert dsfetch.load("chars")[0]["a"] == 3


def test_a_lab_cannot_point_at_a_local_file_or_claim_an_address(lab, cli):
    local = write(Path("local.csv").absolute(), W1["t.csv"])
    lab.edit('name = "t.csv"', f'name = "t.csv"\nurls = ["{local.as_uri()}"]')
    files = '[[datasets."chars@w1".files]]'
    lab.edit(files, f'[datasets."chars@w1"]\naddresses = ["hf://datasets/a/b"]\n{files}')
    (lab.site / "chars/t.csv").unlink()

    cli("get", "chars", exit=3)

    assert "not known here" in cli("info", "hf://datasets/a/b", "--offline", exit=3).err


@pytest.mark.parametrize("lab", ["folder with only an index", "serve"], indirect=True)
def test_a_script_gets_a_url_that_the_lab_pins_from_the_lab(lab, cli, run, web, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    origin, code = web({}), "print(len(urllib.request.urlopen(sys.argv[1]).read()))"
    for version, size in (("1", 5000), ("2", 6000)):  # each is published after the last look
        base = f"https://models.example/{version}/"
        lab.publish(f"weights@{version}", {"w.pt": noise(size)}, "--base-url", base)
        script = run(f"import sys, urllib.request; {code}", arguments=[base + "w.pt"])
        assert script.out == f"{size}\n"
    enabled = f"import dsfetch, sys, urllib.request; dsfetch.enable(cache='new'); {code}"
    assert Command([sys.executable])("-c", enabled, base.replace("2", "1") + "w.pt").out == "5000\n"
    assert not origin.requests and "weights" in cli("du").out


def test_a_labs_pin_yields_to_a_built_in_one_for_the_same_url(lab):
    from dsfetch.session import Session

    with Session({}) as session:
        file = session.registry.entry("mnist").files[0]
    lab.publish("fake", {file.name: b"other"}, "--base-url", file.urls[0].rpartition("/")[0])
    with Session({}) as session:
        session.labs.look()
        matches = session.pins.at_url(file.urls[0], offline=False)
    assert matches[0].file.pin == file.pin and matches[-1].entry.name == "fake"


def test_a_warm_load_and_completion_ask_nothing_and_old_news_gets_a_note(lab, cache):
    dsfetch.load("chars")
    lab.server.paths.clear()
    code = "import dsfetch, sys; dsfetch.load('chars'); print('urllib3' in sys.modules)"

    warm = Command([sys.executable])("-c", code)
    assert (warm.out, warm.err) == ("False\n", "") and "chars" in completions("")
    os.utime(next(cache.glob("labs/*/names.txt")), (time.time() - 7 * 86400,) * 2)
    assert "7 days ago" in Command([sys.executable])("-c", code).err
    assert not lab.server.paths


@pytest.mark.parametrize("lab", ["http", "http with only an index"], indirect=True)
def test_an_index_that_has_not_changed_is_not_read_again(lab, cli, got, monkeypatch):
    files = {f"{n}.txt": b"%d" % n for n in range(150)}
    lab.publish("many", files)
    cli("list")
    monkeypatch.setattr("dsfetch.sources.labs.parse_index", None)
    lab.server.paths.clear()

    assert got("many") == got("many", "--update") == files and "many" in cli("list").out

    entries = [path for path in lab.server.paths if "entries" in path]
    assert len(entries) == (lab.kind == "http") and ("/index.json" in lab.server.paths) != len(
        entries
    )


def test_what_cannot_be_had_goes_on_the_wanted_list(lab, cli, got):
    lab.publish("other", W2)
    cli("info", "other")
    for name in ("chars", "other"):
        cli("get", name, "--offline", exit=3)
    write(Path("want.txt"), cli("wanted").out)

    cli("bundle", "--for", "want.txt", "--out", "in.tar", "--cache", "outside")
    cli("import", "in.tar")

    assert got("chars", "--offline") == W1 and got("other", "--offline") == W2
    assert "chars" not in cli("wanted").out


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:30],
        lambda text: "[]",
        lambda text: text.replace('"chars"', '"../x"'),
        lambda text: text.replace('"w1"', '"../x"'),
        lambda text: text.replace('"key":"', '"key":"../'),
        lambda text: text.replace('"size":8', '"size":"8"'),
    ],
)
def test_a_damaged_list_of_names_leaves_the_earlier_one(lab, cli, got, damage):
    path = lab.site / "by-hash/names.json"
    path.write_text(damage(path.read_text()))

    assert "its list of names" in cli("get", "other", exit=3).err.lower()
    assert "chars" in cli("list").out and got("chars") == W1


def test_a_damaged_entry_is_refused_and_the_next_sync_mends_it(lab, cli, got):
    [path] = (lab.site / "by-hash/entries").iterdir()
    path.write_text(path.read_text().replace(sha256(W1["t.csv"]), sha256(b"")))

    assert "damaged" in cli("get", "chars", exit=4).err
    lab.change(lambda: None)
    assert got("chars") == W1


@pytest.mark.system
@pytest.mark.parametrize("commit", RELEASES)
def test_a_mirror_that_a_release_wrote(commit, cli, got, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    release, site = released(commit, tmp_path_factory), folder / "site"
    for files in (W1, W2):
        shutil.rmtree(folder / "project", ignore_errors=True)
        write_all(folder / "project", files)
        for words in (("add", "chars", "t.csv"), ("mirror", "sync", site, "chars")):
            release(*words, cwd=folder / "project", env={"DSFETCH_HOME": folder / "cache"})
        assert json.loads((site / "index.json").read_text())["dsfetch_index"] == 1
        assert got("chars", "--mirror", site, says="has changed" * (files is W2)) == W1
    assert got("chars", "--mirror", site, "--update") == W2
