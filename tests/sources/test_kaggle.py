"""Kaggle's competitions, and where its login is kept."""

import base64
import json
import sys
from pathlib import Path

import pytest

import dsfetch
from conftest import Command
from dsfetch.transfer.protocols.hub_logins import login_headers
from support.files import contents, noise, write, zip_bytes
from support.hubs import TOKEN
from support.kaggle import Competitions

CONTEST = "kaggle://competitions/boats"
RULES = "https://www.kaggle.com/competitions/boats/rules"
FILES = {
    "train.csv": b"x,label\n" + b"1,2\n" * 3000,
    "test.csv": b"x\n1\n",
    "more/a b.bin": noise(20_000),
    "more/empty": b"",
    "own.zip": zip_bytes({"inside": b"stays packed"}),
}
MANY = {f"train/{n}.txt": b"%d" % n for n in range(300)}
KEY = json.dumps({"username": "me", "key": "k"})
BASIC = "Basic " + base64.b64encode(b"me:k").decode()


@pytest.fixture
def kaggle(closing, proxy, monkeypatch):
    server = closing(Competitions())
    server.competitions, server.page_size = {"boats": FILES, "many": MANY}, 2
    proxy(server)
    monkeypatch.setenv("KAGGLE_API_TOKEN", TOKEN)
    return server


@pytest.mark.slow
def test_a_competition_is_gated_and_gives_the_same_bytes_everywhere(cli, kaggle):
    cli("add", "boats", "https://www.kaggle.com/competitions/boats/data")

    assert contents(cli.path("get", "boats", "--cache", "colleague")) == FILES
    assert "--include-gated" in cli("bundle", CONTEST, "--out", "b.tar", exit=2).err
    cli("bundle", CONTEST, "--out", "b.tar", "--include-gated")
    Path("dsfetch.toml").unlink()
    cli("import", "b.tar", "--cache", "far")
    assert contents(cli.path("get", CONTEST, "--cache", "far", "--offline")) == FILES


@pytest.mark.slow
def test_a_table_that_comes_zipped_is_chosen_and_loaded_by_its_own_name(cli, kaggle):
    kaggle.competitions["boats"] = {"train.csv": FILES["train.csv"], "test.csv": b"x,label\n1,2\n"}

    assert len(dsfetch.load(CONTEST, split="train")) == 3000
    chosen = cli.path("get", CONTEST, "--include", "*.csv", "--cache", "other")
    assert contents(chosen) == kaggle.competitions["boats"]


@pytest.mark.slow
def test_many_files_come_as_one_archive(kaggle):
    kaggle.page_size = 200

    assert contents(dsfetch.get("kaggle://competitions/many")) == MANY
    assert len(kaggle.asked("www.kaggle.com")) <= 4


def test_a_refusal_gives_the_page_of_the_rules(cli, kaggle):
    said = cli("get", CONTEST, env={"KAGGLE_API_TOKEN": ""}, exit=3).err
    assert RULES in said and "KAGGLE_API_TOKEN" in said
    assert "refused your login" in cli("get", CONTEST, env={"KAGGLE_API_TOKEN": "old"}, exit=3).err
    kaggle.rules_are_accepted = False
    assert f"Accept its rules at {RULES}" in cli("get", CONTEST, exit=3).err
    assert "does not exist" in cli("get", "kaggle://competitions/none", exit=2).err


def session(year):
    ends = f"{year}-01-01T00:00:00+00:00"
    return json.dumps({"refresh_token": "r", "access_token": "t", "access_token_expiration": ends})


@pytest.mark.parametrize(
    ("files", "variables", "sent"),
    [
        ({".config/kaggle/kaggle.json": KEY}, {}, BASIC),
        ({"xdg/kaggle/kaggle.json": "\ufeff" + KEY}, {"XDG_CONFIG_HOME": "~/xdg"}, BASIC),
        ({".kaggle/access_token.txt": "t\r\n", ".kaggle/kaggle.json": KEY}, {}, "Bearer t"),
        ({".kaggle/access_token": "t"}, {"KAGGLE_CONFIG_DIR": "~/other"}, "Bearer t"),
        ({"secret": "t\n"}, {"KAGGLE_API_TOKEN": "secret"}, "Bearer t"),
        ({}, {"KAGGLE_API_TOKEN": "/no/such/file"}, None),
        ({"secret": "t"}, {"KAGGLE_API_V1_TOKEN": "secret", "KAGGLE_API_TOKEN": "x"}, "Bearer t"),
        ({".kaggle/credentials.json": session(2999)}, {}, "Bearer t"),
        ({".kaggle/credentials.json": session(2999), ".kaggle/kaggle.json": KEY}, {}, BASIC),
        ({".kaggle/credentials.json": session(2001)}, {}, None),
        ({".kaggle/credentials.json": "[]"}, {}, None),
    ],
)
def test_the_login_is_found_where_kaggles_clients_keep_it(monkeypatch, files, variables, sent):
    for name, text in files.items():
        write(Path.home() / name, text.encode())
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path.home().mkdir(exist_ok=True)
    monkeypatch.chdir(Path.home())

    assert login_headers("https://www.kaggle.com/api/v1/x").get("Authorization") == sent


@pytest.mark.system
def test_kaggles_client_works_against_the_stand_in(kaggle, ca):
    script = (
        "import kagglehub\n"
        "kagglehub.competition_download('boats', output_dir='all')\n"
        "kagglehub.competition_download('boats', 'train.csv', output_dir='one')"
    )

    Command([sys.executable])("-c", script, env={"REQUESTS_CA_BUNDLE": ca.path})

    assert {n: d for n, d in contents("all").items() if not n.startswith(".")} == FILES
    assert contents("one")["train.csv"] == FILES["train.csv"]
