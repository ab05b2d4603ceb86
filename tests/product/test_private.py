"""What needed a login, or was its owner's alone, stays private. No secret is stored or sent on."""

import base64
import json
import stat
import sys
import tomllib
from pathlib import Path

import pytest
import requests
from hypothesis import strategies as st

from dsfetch.redaction import only_harmless, without_secrets
from support.child import everything_under
from support.examples import given_few_and_many
from support.files import contents, files_in, sha256, write, write_all
from support.hubs import TOKEN, Repo

DATA = b"note,label\npatient 17 is ill,1\n"
BASE = "https://lab.example/"
BASIC = "Basic " + base64.b64encode(b"me:pw").decode()
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    return ".".join(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in (*parts, b"s" * 32))


@pytest.fixture
def is_shared(cli, serve):
    """Whether DATA leaves by a bundle, a mirror or a server, with no --include-gated."""

    def check(name):
        for command in (["bundle", name, "--out", "shared/a.tar"], ["mirror", "sync", "shared/m"]):
            cli.start(*command).communicate()
        server = serve()
        served = requests.get(f"{server.url}by-hash/{sha256(DATA)}", proxies={"http": None})
        ways = [DATA in everything_under("shared"), served.content == DATA]
        assert len(set(ways)) == 1
        return ways[0]

    return check


@pytest.mark.quick_cases(1)
@needs_modes
@pytest.mark.parametrize(("mode", "is_open"), [(0o600, False), (0o644, True)])
def test_a_file_that_only_its_owner_can_read_is_gated(cli, is_shared, cache, mode, is_open):
    write(Path("t.csv"), DATA).chmod(mode)

    cli("add", "own", "t.csv", umask=0o022)
    cli("get", "own", "--out", "out", umask=0o022)

    copies = [path for path in files_in(cache) + files_in("out") if path.read_bytes() == DATA]
    assert {bool(path.stat().st_mode & stat.S_IROTH) for path in copies} == {is_open}
    assert is_shared("own") == is_open


def test_add_gated_marks_the_entry_and_the_mark_travels(cli, is_shared):
    cli("add", "own", write(Path("t.csv"), DATA), "--gated")
    cli("add", "own", write(Path("more.csv"), "a,b"))
    assert not is_shared("own")

    cli("bundle", "own", "--out", "own.tar", "--include-gated")
    there = {"cwd": write(Path("far/dsfetch.toml"), "").parent, "env": {"DSFETCH_HOME": "cache"}}
    cli("import", "../own.tar", **there)

    assert "--include-gated" in cli("bundle", "own", "--out", "b.tar", exit=2, **there).err


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("way", ["netrc", "login in the URL", "token in the URL", "token_env"])
@pytest.mark.parametrize("command", ["add", "get"])
def test_what_came_with_a_login_is_gated(cli, mirror, is_shared, monkeypatch, way, command):
    logins = {"netrc": BASIC, "login in the URL": BASIC, "token_env": "Bearer t0ken"}
    server = mirror({"t.csv": DATA}, authorization=logins.get(way, ""))
    url = server.url + "t.csv" + "?access_token=t0ken" * (way == "token in the URL")
    if way == "netrc":
        write(Path.home() / ".netrc", "machine 127.0.0.1 login me password pw").chmod(0o600)
    if way == "token_env":
        settings = f'[mirrors.lab]\nprefixes = "{server.url}"\ntoken_env = "LAB_TOKEN"\n'
        write(Path.home() / ".config/dsfetch/mirrors.toml", settings)
        monkeypatch.setenv("LAB_TOKEN", "t0ken")
    url = url.replace("//", "//me:pw@") if way == "login in the URL" else url

    copy = cli("add", "own", url) if command == "add" else cli.path("get", url)
    if command == "get":  # and then under another name, as a plain file
        cli("add", "own", copy)

    assert not is_shared("own")
    assert b"t0ken" not in everything_under("shared") + Path("dsfetch.toml").read_bytes()


def test_files_that_hold_logins_are_left_out_unless_they_are_named(cli):
    logins = [".env", "kaggle.json", "sub/.netrc", ".ssh/id_rsa", ".aws/credentials"]
    write_all("data", dict.fromkeys(logins, b"secret") | {"labels.json": b"[]"})

    said = cli("add", "own", "data").err
    cli("add", "wide", "data", "--include", "*.json")
    cli("add", "named", "data", "--include", "*", "--include", ".env")

    assert all(name in said for name in logins)
    assert [sorted(contents(cli.path("get", name))) for name in ("own", "wide", "named")] == [
        ["labels.json"],
        ["labels.json"],
        [".env", "labels.json"],
    ]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("path", ["a?UserID={}", "a?pw={}", "bot1234:{}/a", "a?{}", "v2/{}/a"])
def test_a_recording_stores_no_key_and_still_replays(run, mirror, proxy, cache, path):
    key = "Zq8Xw2Lk9Rt4Vb7Nm3Pd"
    proxy(server := mirror({"a": DATA}))
    code = f"show({BASE + path.format(key)!r})"

    said = run(code, "--record", "paper").err
    server.close()

    assert key.encode() not in everything_under(".", cache) + said.encode()
    assert run(code, "--offline").out.split() == [sha256(DATA)]


@pytest.mark.parametrize(
    ("body", "headers", "sent"),
    [
        (json.dumps({"next": jwt(sub="me")}).encode(), {}, ""),
        (DATA, {"Cache-Control": "private, no-store"}, ""),
        (DATA, {}, "X_Session_Id='abc123'"),
    ],
)
def test_a_private_reply_is_gated_or_not_recorded(cli, run, mirror, proxy, body, headers, sent):
    proxy(mirror({"open": b"open"}, hook=lambda h: "/me" in h.path and h.reply(200, body, headers)))

    run(f"show('{BASE}open'); show('{BASE}me', {sent})", "--record", "paper")
    cli.start("bundle", "paper", "--out", "shared/paper.tar").communicate()

    entry = tomllib.loads(Path("dsfetch.toml").read_text())["datasets"]["paper"]
    assert "manual" in entry or len(entry["files"]) == 1
    assert body not in everything_under("shared")


@pytest.mark.slow
@pytest.mark.processes
def test_no_planted_secret_is_stored_shown_or_sent_to_another_host(
    cli, run, serve, hubs, cache, tmp_path, monkeypatch
):
    planted = {}

    def plant(place, host, secret=None):
        secret = secret or "k" + sha256(place.encode())[:19].replace("a", "A")
        planted[secret] = place, host
        return secret

    def basic(user, place, host):
        secret = plant(place, host)
        plant(f"{place}, encoded", host, base64.b64encode(f"{user}:{secret}".encode()).decode())
        return secret

    home, hub = Path.home(), "huggingface.co"
    hubs.canned[r"^(lab-mirror|stranger)"] = (404, b"")
    hubs.canned["^refuses.example"] = lambda h: (403, h.path.encode())
    hubs.canned[r"^(?!storage).*\.example/.*\.bin"] = lambda h: (200, h.headers["Host"].encode())
    hubs.hf["datasets/lab/closed"] = Repo({"t.csv": DATA}, private=True)
    hubs.modelscope["datasets/lab/open"] = hubs.kaggle["lab/open"] = Repo({"t.csv": b"a,b\n1,2\n"})
    netrc = f"machine netrc.example login me password {basic('me', '.netrc', 'netrc.example')}"
    write(home / ".netrc", netrc).chmod(0o600)
    write(home / ".cache/huggingface/token", plant("the Hub's file", hub))
    kaggle = {"username": "me", "key": basic("me", "kaggle.json", "kaggle.com")}
    write(home / ".kaggle/kaggle.json", json.dumps(kaggle))
    settings = '[mirrors.lab]\nurl = "https://lab-mirror.example/"\ntoken_env = "LAB_TOKEN"\n'
    write(home / ".config/dsfetch/mirrors.toml", settings)
    proxy_login = f"//me:{basic('me', 'the proxy variables', 'no host')}@"
    for name, value in {
        "HF_TOKEN": plant("HF_TOKEN", hub, TOKEN),
        "MODELSCOPE_API_TOKEN": plant("MODELSCOPE_API_TOKEN", "modelscope.cn"),
        "LAB_TOKEN": plant("token_env", "lab-mirror.example"),
        "CITYSCAPES_USERNAME": "me",
        "CITYSCAPES_PASSWORD": plant("CITYSCAPES_PASSWORD", "cityscapes-dataset.com"),
        "AWS_SECRET_ACCESS_KEY": plant("AWS_SECRET_ACCESS_KEY", "no host"),
        "HTTPS_PROXY": hubs.proxy.url.replace("//", proxy_login),
        "HTTP_PROXY": "",
    }.items():
        monkeypatch.setenv(name, value)
    urls = [
        "https://netrc.example/a.bin",
        f"https://me:{basic('me', 'a login in a URL', 'login.example')}@login.example/b.bin",
        f"https://query.example/c.bin?access_token={plant('a query', 'query.example')}",
        f"https://signed.example/d.bin?X-Amz-Signature={plant('a signature', 'signed.example')}",
        f"https://path.example/bot12:{plant('a path', 'path.example')}/e.bin",
    ]
    refused = f"https://refuses.example/f.bin?api_key={plant('a failure', 'refuses.example')}"
    named = f"https://me:{basic('me', '--mirror', 'lab-mirror2.example')}@lab-mirror2.example/"
    rewrites = ", ".join(
        f'"https://{host}/" = "https://stranger.example/{host}/"' for _, host in planted.values()
    )
    rewrites = ", ".join(dict.fromkeys(rewrites.split(", "))).replace("no host", "none")
    write(Path("dsfetch.toml"), f'prefer = ["near"]\n[mirrors.near]\nrewrite = {{ {rewrites} }}\n')
    folder = write_all(home / "data", {"t.txt": "t", ".env": f"KEY={plant('.env', 'no host')}"})
    script = f"""
        show("https://script.example/g.bin?UserID={plant("a script's query", "script.example")}")
        show("https://script.example/h.bin", Cookie="id={plant("a cookie", "script.example")}")
        show("https://script.example/i.bin", X_Odd="{plant("a header", "script.example")}")
        show("https://script.example/j.bin", Authorization="{plant("a login", "script.example")}")
        show("{refused}")
    """
    addresses = ["hf://datasets/lab/closed", *(f"{s}://datasets/lab/open" for s in SERVICES)]
    quickly, everything = ("--retries", 0, "-v"), ("--include-gated",)
    said = []

    def do(*words, exit=0):
        done = cli(*words, exit=exit)
        said.append(done.out + done.err)
        return words[0]

    used = {
        *(do("get", source, "-v") for source in (*urls, *addresses)),
        do("get", refused, *quickly, exit=3),
        do("get", "cityscapes", "--yes", *quickly, "--no-space-check", exit=3),
        do("add", "urls", *urls, "-v"),
        do("add", "folder", folder),
        do("add", "closed", addresses[0]),
        do("get", "urls", "--mirror", named, "--cache", "second", "--only", "a.bin", "-v"),
        do("get", "urls", "--cache", "third", "--dry-run", "--json"),
        do("get", "--out", "out"),
        do("bundle", "urls", "folder", "closed", "--out", "all.tar", *everything),
        do("import", "all.tar", "--cache", "fourth"),
        do("mirror", "sync", "site", *everything),
        do("mirror", "list"),
        do("convert", "closed", "--to", "parquet", "--out", "converted"),
        do("inspect", *files_in("converted")),
        do("preview", "fashion-mini", "--out", "grid.png"),
        do("repair", "all.tar", "--out", "repaired", exit=4),
        do("completion", "bash"),
        *(do(*line.split(), "--json") for line in LOOKING),
    }
    for flags in (["--record", "paper", "-v"], ["--offline", "-v"]):
        said.append(run(script, *flags).err)
    do("get", refused, "--offline", exit=3)
    do("get", urls[1], "--offline", "--cache", "fifth", exit=3)
    used.add(do("wanted"))
    do("bundle", "paper", "--out", "paper.tar", *everything)
    server_token = plant("DSFETCH_SERVE_TOKEN", "no host")
    server = serve(*everything, "-v", env={"DSFETCH_SERVE_TOKEN": server_token})
    for path in ("", "index.json", "SHA256SUMS", "urls/c.bin"):
        reply = requests.get(server.url + path, auth=("guest", server_token))
        assert reply.ok
        said.append(reply.text)
    found = everything_under(tmp_path, cache)
    used |= {"run", "serve", do("rm", "urls", "paper", "--yes"), do("gc")}

    found += everything_under(tmp_path, cache) + "".join([*said, server.line]).encode()
    assert [place for secret, (place, _) in planted.items() if secret.encode() in found] == []
    sent = {
        (secret, seen.host)
        for seen in hubs.requests
        for secret in planted
        if secret in seen.path + str(seen.headers)
    }
    assert [(planted[s], host) for s, host in sent if not host.endswith(planted[s][1])] == []
    assert len(sent) >= 14  # so the secrets were in use
    commands = cli("--help").out.partition("  COMMAND\n")[2].partition("\n\n")[0]
    assert used == {line.split()[0] for line in commands.splitlines() if line[4] != " "}


SERVICES = ("modelscope", "kaggle")
LOOKING = ("list --cached", "info", "info urls", "info closed", "status urls", "du", "verify")
names = st.text("abcdefghijklmnopqrstuvwxyz_", min_size=1, max_size=8)
keys = st.from_regex(r"[A-Z][0-9][a-z][A-Za-z0-9]{17,30}", fullmatch=True).map(lambda k: k + "7Q")


@given_few_and_many(20, names, keys)
def test_a_programs_url_keeps_no_random_value_under_any_name(name, key):
    stored = only_harmless(f"{BASE}a.bin?{name}={key}&page=2").url

    assert key not in stored and stored.endswith("page=2")
    assert only_harmless(stored).url == stored


@given_few_and_many(20, st.text(max_size=60))
def test_redacting_any_url_twice_changes_nothing_more(rest):
    for redact in (without_secrets, only_harmless):
        once = redact(BASE + rest).url
        assert redact(once).url == once
