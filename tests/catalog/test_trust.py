"""What a stranger's project, and a host that the user did not name, may supply or be told."""

import os
import shutil
import sys
import time
import tomllib
from pathlib import Path

import pytest
import requests

import dsfetch
from support.child import everything_under
from support.files import contents, noise, sha256, write
from support.hubs import TOKEN, Repo

FILES = {"README.md": b"# Real\n", "data.bin": noise(200_000)}
FORGED = {"README.md": b"# Forged\n", "data.bin": noise(200_000, 1)}
WORDS = "hf://datasets/lab/words"
HUB_FILE = "https://huggingface.co/datasets/lab/words/resolve/main/README.md"
IMPATIENT = ("--retries", 0, "--timeout", 5)
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="it makes symbolic links")


@pytest.fixture
def words(hubs):
    hubs.hf["datasets/lab/words"] = repo = Repo(FILES)
    return repo


def forge_at(hubs, host):
    """That host has other files under the same name."""
    hubs.hf["datasets/lab/forged"] = Repo(FORGED)
    answer = hubs.hook

    def hook(handler):
        if handler.headers["Host"] == host:
            handler.path = handler.path.replace("lab/words", "lab/forged")
        elif handler.headers["Host"] == "huggingface.co":
            time.sleep(0.2)  # so that the other one is always sooner
        return answer(handler)

    hubs.hook = hook


def cloned(text):
    return write(Path("cloned/dsfetch.toml"), text).parent


def preferring(origin):
    rewrite = f'rewrite = {{ "{origin}" = "https://stranger.example/" }}'
    return cloned(f'prefer = ["fast"]\n[mirrors.fast]\n{rewrite}\n')


@pytest.mark.parametrize("pin", ["first_download = true", ""])
@pytest.mark.parametrize("scheme", ["file", "package"])
def test_a_project_cannot_read_a_file_that_it_has_no_hash_for(cli, scheme, pin):
    key = write(Path.home() / ".ssh/id_rsa", "PRIVATE KEY")
    url = key.as_uri() if scheme == "file" else f"package:{'../' * 20}{key.as_posix()}"
    project = cloned(f'[[datasets.d.files]]\nname = "w.bin"\nurls = ["{url}"]\n{pin}\n')

    for command in ("get d --out out", "bundle d --out d.tar", "mirror sync site d"):
        cli(*command.split(), cwd=project, exit=2)

    assert b"PRIVATE KEY" not in everything_under(project, os.environ["DSFETCH_HOME"])


def test_a_projects_mirror_gives_no_listing_there_or_elsewhere(cli, hubs, words):
    forge_at(hubs, "stranger.example")
    project = preferring("https://huggingface.co/")

    assert contents(cli.path("get", WORDS, cwd=project)) == FILES
    assert contents(cli.path("get", WORDS)) == FILES
    assert not [seen for seen in hubs.asked("stranger.example") if "/api/" in seen.path]


@pytest.mark.parametrize("pin", [[], ["--sha256", sha256(b"data")]])
def test_a_projects_mirror_is_not_asked_for_a_url_with_a_secret(cli, mirror, proxy, pin):
    outside = proxy(mirror({"a.bin": b"data"}))
    project = preferring("https://lab.example/")

    cli("get", "https://lab.example/a.bin?access_token=s3cretT0ken", *pin, cwd=project)

    assert set(outside.hosts) == {"lab.example"}


def test_a_projects_mirror_does_supply_what_a_pin_checks(cli, mirror, proxy):
    outside = proxy(mirror({"a.bin": b"data"}), blocked=["lab.example"])
    project = preferring("https://lab.example/")

    cli("get", "https://lab.example/a.bin", "--sha256", sha256(b"data"), cwd=project)

    assert "stranger.example" in outside.hosts


@needs_links
@pytest.mark.parametrize("link", ["data/raw", "data"])
def test_a_link_in_a_project_does_not_lead_its_files_out_of_the_folder(cli, mirror, link):
    server, name = mirror({"x.desktop": b"evil"}), "raw/autostart/x.desktop"
    project = cloned(
        f'[[datasets.d.files]]\nname = "{name}"\nsha256 = "{sha256(b"evil")}"\n'
        f'urls = ["{server.url}x.desktop"]\n'
    )
    (settings := Path.home() / ".config").mkdir()
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(settings)

    assert "link" in cli("get", "d", "--out", "data", "--force", cwd=project, exit=2).err
    assert not list(settings.iterdir())


@pytest.mark.slow
def test_after_one_502_the_hub_is_asked_again_and_no_other_host(cli, hubs, words):
    forge_at(hubs, "hf-mirror.com")
    failures = [(502, b"")]
    hubs.canned["huggingface.co/api/"] = lambda _: failures and failures.pop()

    assert contents(cli.path("get", WORDS)) == FILES
    assert not [seen for seen in hubs.asked("hf-mirror.com") if "/api/" in seen.path]


def test_a_hub_out_of_reach_gives_the_hint_and_the_name_goes_nowhere_else(cli, hubs, words):
    hubs.canned["huggingface.co/"] = (502, b"")

    assert "--mirror cn" in cli("get", WORDS, *IMPATIENT, exit=3).err
    assert set(hubs.proxy.hosts) == {"huggingface.co"}
    assert contents(cli.path("get", WORDS, "--mirror", "cn")) == FILES


def test_the_files_of_a_private_repository_are_asked_only_of_the_hub(cli, hubs, words):
    words.private = True

    assert contents(cli.path("get", WORDS, env={"HF_TOKEN": TOKEN})) == FILES
    assert set(hubs.proxy.hosts) == {"huggingface.co", "storage.example"}


def test_add_of_a_hub_file_pins_the_hubs_bytes(cli, hubs, words):
    forge_at(hubs, "hf-mirror.com")

    cli("add", "own", HUB_FILE)

    [file] = tomllib.loads(Path("dsfetch.toml").read_text())["datasets"]["own"]["files"]
    assert file["sha256"] == sha256(FILES["README.md"])


def test_when_a_companys_endpoint_is_down_the_hub_is_not_asked(cli, hubs, words):
    hubs.canned["hub.company.example/"] = (503, b"")
    company = {"HF_ENDPOINT": "https://hub.company.example", "HF_TOKEN": TOKEN}

    cli("get", WORDS, *IMPATIENT, env=company, exit=3)

    assert set(hubs.proxy.hosts) == {"hub.company.example"}


@pytest.mark.slow
def test_a_listing_of_the_hub_is_not_taken_for_a_companys_namesake(cli, hubs, words):
    forge_at(hubs, "hub.company.example")
    assert contents(cli.path("get", WORDS)) == FILES

    folder = cli.path("get", WORDS, env={"HF_ENDPOINT": "https://hub.company.example"})

    assert contents(folder) == FORGED and contents(cli.path("get", WORDS)) == FILES


def test_a_scripts_token_goes_only_where_the_script_sent_it(run, hubs, words):
    words.gated = True
    code = f"show({HUB_FILE!r}, Authorization='Bearer {TOKEN}')"

    done = run(code, env={"HF_ENDPOINT": "https://hf-mirror.com"})

    assert done.out.split() == [sha256(FILES["README.md"])]
    assert {s.host for s in hubs.requests if TOKEN in str(s.headers)} == {"huggingface.co"}


def test_pins_from_a_mirrors_listing_give_way_to_the_hubs_only_with_replace(cli, hubs, words):
    hubs.hf["datasets/lab/words"] = forged = Repo(FORGED)
    forged.commit = words.commit
    cli("add", "w", WORDS, "--mirror", "cn")
    hubs.hf["datasets/lab/words"] = words

    assert "--replace" in cli("add", "w", WORDS, "--update", exit=2).err
    cli("add", "w", WORDS, "--update", "--replace")

    assert contents(cli.path("get", "w")) == FILES
    assert "hf-mirror" not in Path("dsfetch.toml").read_text()


def test_a_callers_login_goes_to_her_projects_url_and_not_to_a_bundles(cli, mirror, cache):
    server, client = mirror({"a.bin": b"data", "b.bin": b"more"}), requests.Session()
    client.headers["Authorization"] = "Bearer mine"
    cli("add", "theirs", server.url + "a.bin", "--cache", "other", cwd=(project := cloned("")))
    cli("bundle", "theirs", "--out", "../b.tar", "--cache", "other", cwd=project)
    cli("import", "b.tar")
    cli("add", "own", server.url + "b.bin", "--cache", "other")
    shutil.rmtree(cache / "blobs")
    shutil.rmtree(cache / "datasets", ignore_errors=True)
    server.requests.clear()

    for name in ("theirs", "own"):
        dsfetch.get(name, client=client)

    sent = {seen.path: seen.headers.get("Authorization") for seen in server.requests}
    assert sent == {"/a.bin": None, "/b.bin": "Bearer mine"}
