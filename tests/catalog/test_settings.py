"""Registry entries, mirrors.toml and dsfetch.toml, as people write them."""

import contextlib
import os
from pathlib import Path

import platformdirs
import pytest
import tomlkit
from hypothesis import strategies as st

import dsfetch
from support.examples import given_few_and_many
from support.files import contents, sha256, write

HASH = sha256(b"data")
ENTRY = f'[[files]]\nname = "a.bin"\nsha256 = "{HASH}"\n'


@pytest.fixture
def entry():
    return Path(os.environ["DSFETCH_REGISTRY"], "own.toml")


@pytest.fixture
def user_file(cli):
    return Path(cli.json("info")["user_file"])


@pytest.mark.parametrize(
    "saved",
    [
        ENTRY.encode("utf-8-sig"),
        ENTRY.encode("utf-16"),
        ENTRY.replace("\n", "\r\n\r\n"),
        ENTRY.replace(HASH, HASH.upper()),
        ENTRY.replace(HASH, f" sha256:{HASH} "),
        ENTRY.replace("a.bin", "./a.bin"),
        "format = 1\n" + ENTRY.rstrip(),
    ],
)
def test_an_entry_reads_the_same_however_it_was_saved(entry, tmp_path, saved):
    write(entry, saved)
    write(tmp_path / "own/a.bin", b"data")

    assert contents(dsfetch.get("own", mirror=tmp_path)) == {"a.bin": b"data"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (ENTRY + 'url = "http://127.0.0.1/"', "files[0].url"),
        (ENTRY + 'size = "4"', "files[0].size"),
        (ENTRY + "size = true", "files[0].size"),
        (ENTRY + 'urls = ["example"]', "files[0].urls"),
        (ENTRY.replace(HASH, HASH[1:]), "files[0].sha256"),
        (ENTRY.replace("a.bin", "../a.bin"), "files[0].name"),
        (ENTRY.replace("a.bin", "C:/a.bin"), "files[0].name"),
        (ENTRY + ENTRY, "files[1].name"),
        ('[[files]]\nname = "a"', "files[0].sha256"),
        ("format = 2\nnovelty = 1\n" + ENTRY, "Upgrade"),
        ("", "files"),
        ("[[files", "not valid TOML"),
        (b"description = '\xe9'", "line 1"),
    ],
)
def test_a_bad_entry_is_refused_with_its_file_and_key(entry, text, named):
    write(entry, text)

    with pytest.raises(dsfetch.UsageError) as raised:
        dsfetch.get("own")

    assert str(entry) in str(raised.value) and named in str(raised.value)


KEYS = st.sampled_from(
    ["files", "name", "sha256", "size", "urls", "read", "splits", "variants", "contents", "images"]
)
VALUES = st.recursive(
    st.sampled_from([HASH, "a", "", "..", "http://[", -1, 1.5, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given_few_and_many(
    20,
    top=st.dictionaries(KEYS, VALUES, max_size=2),
    file=st.dictionaries(KEYS, VALUES, max_size=2),
)
def test_no_entry_gives_anything_but_a_clear_error(entry, top, file):
    with contextlib.suppress(ValueError):
        write(entry, tomlkit.dumps({"files": [{"name": "a", "sha256": HASH} | file]} | top))

    with pytest.raises((dsfetch.UsageError, dsfetch.UnavailableError)):
        dsfetch.load("own", offline=True)


def test_a_users_entry_wins_over_the_shipped_one(publish):
    publish("mnist", {"mine": b"mine"})

    assert contents(dsfetch.get("mnist")) == {"mine": b"mine"}


def test_a_settings_file_adds_registry_folders_and_mirrors(user_file, mirror):
    server = mirror({"lab/a.bin": b"data"})
    write(user_file.parent / "entries/lab.toml", ENTRY)
    write(user_file, f'registry = ["entries"]\n[mirrors.lab]\nurl = "{server.url}"')

    assert contents(dsfetch.get("lab")) == {"a.bin": b"data"}


def test_a_rewrite_mirror_gets_the_same_path_on_its_own_host(user_file, mirror, publish):
    origin, copy = publish("own", {"a.bin": b"data"}), mirror({"copy/a.bin": b"data"})
    write(
        user_file,
        f'[mirrors.near]\nregion = "eu"\nrewrite = {{ "{origin.url}" = "{copy.url}copy/" }}',
    )

    dsfetch.get("own", mirror="eu")

    assert [seen.path for seen in copy.requests] == ["/copy/a.bin"] and not origin.requests


def test_flag_beats_environment_beats_project_beats_user_beats_site(
    cli, entry, user_file, tmp_path, mirror, monkeypatch
):
    write(entry, ENTRY)
    site, user, project, variable, flag = servers = [mirror({"a.bin": b"data"}) for _ in range(5)]

    def asked(**options):
        dsfetch.get("own", cache=tmp_path / f"c{sum(s.sent for s in servers)}", **options)
        return [sum(r.path == "/own/a.bin" for r in server.requests) for server in servers]

    write(Path(cli.json("info")["site_file"]), f'prefer = ["{site.url}"]')
    assert asked() == [1, 0, 0, 0, 0]
    write(user_file, f'prefer = ["{user.url}"]')
    assert asked() == [1, 1, 0, 0, 0]
    write(tmp_path / "dsfetch.toml", f'prefer = ["{project.url}"]')
    monkeypatch.chdir(write(tmp_path / "below/file", "").parent)
    assert asked() == [1, 1, 1, 0, 0]
    monkeypatch.setenv("DSFETCH_MIRROR", f"{variable.url}, cn")
    assert asked() == [1, 1, 1, 1, 0]
    assert asked(mirror=flag.url) == [1, 1, 1, 1, 1]


def test_mirror_use_keeps_the_users_comments_and_line_ends(cli, user_file):
    write(user_file, '# my lab\r\n[mirrors.lab]\r\nurl = "http://127.0.0.1:9/"  # upstairs\r\n')

    cli("mirror", "use", "cn", "lab")

    text = user_file.read_bytes().decode()
    assert tomlkit.parse(text)["prefer"] == ["cn", "lab"]
    assert "# my lab\r\n" in text and "# upstairs\r\n" in text
    assert "Did you mean paddle" in cli("mirror", "use", "padle", exit=2).err


def test_a_project_cannot_take_a_token(cli, user_file, tmp_path):
    lab = '[mirrors.lab]\nurl = "http://127.0.0.1:9/"\n'
    write(tmp_path / "dsfetch.toml", lab + 'token_env = "SECRET"')
    assert "token_env" in cli("get", "fashion-mini", exit=2).err

    write(user_file, lab + 'token_env = "SECRET"')
    write(tmp_path / "dsfetch.toml", lab)
    assert "has a token" in cli("get", "fashion-mini", exit=2).err


@pytest.mark.parametrize("value", [None, "", "/srv/a b", "/srv/a:/srv/b", "relative"])
def test_the_folders_are_those_of_platformdirs(cli, monkeypatch, value):
    monkeypatch.delenv("DSFETCH_HOME")
    monkeypatch.delenv("XDG_CONFIG_DIRS")
    for name in ("CACHE_HOME", "CONFIG_HOME", "CONFIG_DIRS") * (value is not None):
        monkeypatch.setenv(f"XDG_{name}", value)
    usual = platformdirs.PlatformDirs("dsfetch", appauthor=False)

    paths = cli.json("info")

    assert paths["cache"] == str(usual.user_cache_path.absolute())
    assert paths["user_file"] == str(usual.user_config_path / "mirrors.toml")
    assert paths["site_file"] == str(usual.site_config_path / "mirrors.toml")
