import os
import re
import socket
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

import dsfetch
from conftest import Command
from dsfetch.cli.main import COMMANDS
from dsfetch.extras import PACKAGES
from support.examples import slow
from support.files import ROOT, noise, sha256
from support.terminal import on_a_terminal


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(cli, command):
    assert f"dsfetch {command}" in cli(command, "--help").out.partition("examples:")[2]


@pytest.mark.parametrize("command", ["get", *slow(*sorted(COMMANDS.keys() - {"get"}))])
def test_each_command_starts_in_a_new_python(cli, command):
    """A forked command finds all modules imported, which would hide a wrong order of imports."""
    assert Command()(command, "--help").out == cli(command, "--help").out


@pytest.mark.parametrize("command", ["convert", "info", "run", "mirror sync"])
def test_only_the_help_of_get_lists_every_download_flag(cli, command):
    text = cli(*command.split(), "--help").out

    assert "\n  --mirror M" in text and "\n  --offline" in text and "dsfetch get --help" in text
    assert "--limit-rate" not in text and "\n  --limit-rate" in cli("get", "--help").out
    assert "not a whole number" in cli(*command.split(), "--retries", "x", exit=2).err


def test_version(cli):
    assert cli("--version").out == f"dsfetch {dsfetch.__version__}\n"


def test_every_public_name_exists():
    assert all(getattr(dsfetch, name) for name in dsfetch.__all__)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["gte"], "Did you mean get"),
        (["get", "mnsit"], "Did you mean mnist"),
        (["get", "mnist", "--mirror", "nc"], "not a region"),
        (["get", "mnist", "--bogus"], "--bogus"),
        (["get"], "Name a dataset"),
        (["convert", "mnist", "--to", "cnkt", "--out", "o"], "Did you mean cntk"),
    ],
)
def test_mistakes_exit_2_with_a_way_forward(cli, arguments, said):
    assert said in cli(*arguments, exit=2).err


def test_flags_may_stand_between_names(cli):
    assert len(cli("get", "fashion-mini", "--offline", "-q", "FashionMini").out.split()) == 2
    cli("--cache", "elsewhere", "mirror", "sync", "site", "--offline", "fashion-mini")
    assert os.path.isdir("elsewhere/blobs")


def test_results_go_to_stdout_and_quiet_hides_the_rest(cli, cache):
    done = cli("-q", "get", "fashion-mini")

    assert done.out == f"{dsfetch.get('fashion-mini')}\n" and not done.err


@pytest.mark.slow
def test_a_bar_is_drawn_only_on_a_terminal(cli, mirror, register, tmp_path):
    files = {"a.bin": noise(500_000)}
    register("own", files, mirror(files, rate=500_000))

    assert re.search(r"a.bin: +\d+%", on_a_terminal(cli, "get", "own"))
    assert "%" not in cli("get", "own", "--cache", tmp_path).err


def test_info_gives_each_files_size_hashes_and_urls(cli, publish):
    server = publish("own", {"a.bin": b"data"}, licence="MIT")

    facts = cli.json("info", "own")

    assert facts["licence"] == "MIT" and not facts["cached"]
    wanted = {"name": "a.bin", "size": 4, "sha256": sha256(b"data"), "urls": [server.url + "a.bin"]}
    assert wanted.items() <= facts["files"][0].items()


def test_list_finds_words_and_what_is_cached(cli):
    cli("get", "fashion-mini")

    assert "kmnist" in [row["name"] for row in cli.json("list", "hiragana")]
    assert [row["name"] for row in cli.json("list", "--cached")] == ["fashion-mini"]


def test_an_entrys_text_cannot_drive_the_terminal(cli, register):
    register("own", {"a": b""}, description="\u001b[2Jgone\u0007")

    assert all("\033" not in cli(*command).out for command in (["list"], ["info", "own"]))


def test_the_suite_refuses_other_hosts_here_and_in_subprocesses(monkeypatch):
    monkeypatch.delenv("GUARD_LOG")
    # Only the audit event is raised, so nothing is sent even if the guard is broken.
    probe = "import sys; sys.audit('socket.getaddrinfo', 'mirror.invalid', 443, 0, 0, 0)"

    with pytest.raises(PermissionError), socket.socket() as unused:
        sys.audit("socket.connect", unused, ("mirror.invalid", 443))
    assert (
        b"only loopback"
        in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr
    )


def test_each_extras_hint_names_the_packages_that_the_extra_installs():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]

    for extra, packages in PACKAGES.items():
        needed = [Requirement(line) for line in extras[extra]]
        names = {r.name for r in needed if not r.marker or r.marker.evaluate()} - {"dsfetch"}
        assert names <= set(packages.split())
