"""`run --record`: pinning what a program downloads, and replaying it elsewhere."""

import gzip
import hashlib
import json
import sys
import tomllib
from pathlib import Path

import pytest

from conftest import Command
from support.child import ONLY_LOOPBACK, site
from support.examples import few_and_many
from support.files import noise, sha256, write, zip_bytes

BIG, SMALL = noise(3_000_000), b'{"name": "iris"}'
BASE = "https://lab.example/"


def pins(name="paper"):
    entry = tomllib.loads(Path("dsfetch.toml").read_text())["datasets"][name]
    return {url: file["sha256"] for file in entry["files"] for url in file["urls"]}


def showing(*paths):
    return "\n".join(f"show({BASE + path!r})" for path in paths)


@pytest.fixture
def web(mirror, proxy):
    """web(files, replies) is behind every host. A reply is a status, a body and headers."""

    def start(files=(), replies=(), **faults):
        def answer(handler):
            reply = dict(replies).get(handler.path.partition(".example")[2] or handler.path)
            return reply and handler.reply(*reply)

        proxy(server := mirror(files, hook=answer, **faults))
        return server

    return start


@pytest.fixture
def elsewhere(cli, tmp_path):
    """Carry `paper` to another cache and folder. Returns the keywords for running there."""

    def carry(*flags):
        cli("bundle", "paper", "--out", "paper.tar", "--force", *flags)
        there = tmp_path.with_name(tmp_path.name + "-there")
        there.mkdir(exist_ok=True)
        keywords = {"cwd": there, "env": {"DSFETCH_HOME": there / "cache", "HOME": there}}
        cli("import", tmp_path / "paper.tar", **keywords)
        return keywords

    return carry


def test_it_pins_the_url_that_was_asked_for_and_replays_it(run, cli, web, elsewhere):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip", "X-Other": "1"}
    replies = {
        "/latest": (302, b"", {"Location": "/v2"}),
        "/v2": (307, b"", {"Location": "https://cdn.example/big?X-Amz-Signature=abc"}),
        "/api?q=1": (200, gzip.compress(SMALL), headers),
    }
    server = web({"big": BIG, "api": b"other", "empty": b""}, replies)
    code = showing("latest", "api?q=2", "empty", "absent") + (
        f"\nimport requests; reply = requests.get('{BASE}api?q=1')"
        "\nprint(reply.json()['name'], reply.headers['Content-Type'])"
    )

    recorded = run(code, "--record", "paper")

    assert set(pins()) == {BASE + path for path in ("latest", "api?q=1", "api?q=2", "empty")}
    assert pins()[BASE + "latest"] == sha256(BIG)
    assert f"Not recorded: {BASE}absent: HTTP 404" in recorded.err
    assert cli.json("info", "paper")["manual"] is None
    server.close()
    replayed = run(code, "--offline", **elsewhere())
    assert replayed.out == recorded.out.replace("404\n", "403\n")
    assert "iris application/json" in replayed.out


@pytest.mark.slow
def test_recording_again_adds_and_reports_what_has_changed(run, web):
    server = web({"a": b"a", "b": b"b", "c": b"c"})
    run(showing("a", "b"), "--record", "paper")
    write(Path("dsfetch.toml"), "# my note\n" + Path("dsfetch.toml").read_text())
    server.files["b"] = b"new"

    done = run(showing("b", "c"), "--record", "paper")

    assert pins() == {BASE + k: sha256(v) for k, v in server.files.items()}
    assert f"{BASE}b has changed. It was sha256:{sha256(b'b')}" in done.err
    assert done.err.count("has changed") == 1
    assert Path("dsfetch.toml").read_text().startswith("# my note")


@pytest.mark.slow
def test_the_newest_bundle_of_a_recording_is_the_one_replayed(run, web, elsewhere):
    server = web({"a": b"old"})
    for data in (b"old", b"new"):
        server.files["a"] = data
        run(showing("a"), "--record", "paper")

        assert run(showing("a"), "--offline", **elsewhere()).out.split() == [sha256(data)]


@pytest.mark.slow
def test_a_listed_file_is_recorded_too(run, web, register, elsewhere, monkeypatch):
    register("own", {"a": BIG}, site(BASE), site("https://dead.example/"), algorithm="md5")
    web({"a": BIG})

    run("show('https://dead.example/a')", "--record", "paper")

    assert pins() == {"https://dead.example/a": sha256(BIG)}
    assert run("show('https://dead.example/a')", "--offline", **elsewhere()).out.strip() == sha256(
        BIG
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "login", ["Authorization='Bearer abcdefghij'", "Cookie='id=abcdefghij'", "X_Lab_Key='abcdef'"]
)
def test_what_needed_a_login_is_gated(run, cli, web, elsewhere, login):
    web({"a": BIG, "b": b"public"})
    code = f"show('{BASE}a', {login}); show('{BASE}b')"

    first = run(code, "--record", "paper")

    assert "gated" in first.err
    assert "--include-gated" in cli("bundle", "paper", "--out", "b.tar", exit=2).err
    assert run(code, "--offline", **elsewhere("--include-gated")).out == first.out
    assert run(code, "--cache", "empty").out == first.out


@pytest.mark.slow
def test_a_gated_file_is_verified_with_the_childs_token(run, web):
    server = web({"a": BIG}, authorization="Bearer abcdefghij")
    code = f"show('{BASE}a', Authorization='Bearer abcdefghij')"
    run(code, "--record", "paper")

    assert "fetched and verified" in run(code, "--cache", "second").err
    server.files["a"] = BIG[::-1]
    assert run(code, "--cache", "third").out.strip() in ("broken", "502")


@pytest.mark.slow
def test_urls_that_differ_only_in_a_ticket_or_a_flag_keep_their_own_bytes(run, web):
    paths = ["f", "f?download=1", "s?key=train_images_01", "s?key=test_images_001"]
    paths += ["dl?token=A", "dl?token=B"]
    replies = {f"/{path}": (200, path.encode(), {"Content-Type": "text/plain"}) for path in paths}
    moved = {f"/{n}": (302, b"", {"Location": f"/cdn?sig={n}"}) for n in "xy"}
    web(replies=replies | moved | {f"/cdn?sig={n}": (200, n.encode()) for n in "xy"})
    both_at_once = f"""
import requests
links = [requests.get("{BASE}" + n, allow_redirects=False).headers["Location"] for n in "xy"]
for link in links: requests.get("{BASE}" + link[1:])
"""

    run(showing(*paths) + both_at_once, "--record", "paper")

    replayed = run(showing(*paths, "x", "y", "dl?token=C"), "--offline").out.split()
    assert replayed == [*(sha256(text.encode()) for text in (*paths, "x", "y")), "403"]
    assert BASE + "f?download=1" in pins() and "train_images_01" not in str(pins())


def test_what_cannot_be_recorded_is_named_and_not_waited_for(run, web):
    web({"stream": b""}, {"/head": (200, BIG), "/post": (200, b"ok")}, endless=True)
    code = f"fetch('{BASE}stream').read(9); fetch('{BASE}head', method='HEAD')"

    done = run(f"{code}; fetch('{BASE}post', method='POST')", "--record", "paper")

    assert all(f"Not recorded: {BASE}{path}: " in done.err for path in ("stream", "head", "post"))
    assert not Path("dsfetch.toml").exists()


@pytest.mark.slow
def test_one_recording_does_not_answer_for_another(run, web):
    server = web({"a": b"old"})
    run(showing("a"), "--record", "first")
    server.files["a"] = b"new"

    run(showing("a"), "--record", "paper")

    assert (pins("first"), pins()) == ({BASE + "a": sha256(b"old")}, {BASE + "a": sha256(b"new")})


def test_data_that_only_mentions_tokens_is_recorded(run, web):
    web({"data/train.json": b'{"token": "internationalization"}'})

    run(showing("data/train.json"), "--record", "paper", env={"S3_KEY": "data/train.json"})

    assert list(pins()) == [BASE + "data/train.json"]


@pytest.mark.slow
def test_a_cookie_that_anyone_gets_is_no_login(run, cli, web):
    web({"a": BIG}, {"/": (200, b"page", {"Set-Cookie": "visitor=12345678; Path=/"})})
    code = f"import requests; s = requests.Session(); s.get('{BASE}'); s.get('{BASE}a')"

    run(code, "--record", "paper")

    assert len(pins()) == 2 and not cli.json("info", "paper")["manual"]


@pytest.mark.slow
def test_a_file_that_was_read_in_part_is_pinned_whole(run, web):
    web({"ranged": BIG, "peeked": noise(30_000_000)})

    run(
        f"show('{BASE}ranged', Range='bytes=5-9'); fetch('{BASE}peeked').close()",
        "--record",
        "paper",
    )

    assert pins() == {BASE + "ranged": sha256(BIG), BASE + "peeked": sha256(noise(30_000_000))}


def test_a_child_that_fails_keeps_its_whole_files_and_no_cut_one(run, web, cache):
    def only_once(handler):
        return len(server.requests) > 2 and handler.reply(410)

    server = web({"a": SMALL, "b": BIG}, cut_after=2_000_000)
    server.hook = only_once

    done = run(showing("a", "b") + "\nsys.exit(5)", "--record", "paper", exit=5)

    assert list(pins()) == [BASE + "a"] and f"Not recorded: {BASE}b" in done.err
    assert not list(cache.glob("staging/*"))


@pytest.mark.slow
@pytest.mark.parametrize("count", few_and_many(10, 150))
def test_many_files_with_the_same_name_and_a_version(run, cli, web, elsewhere, count):
    web({f"{n}/Data.json": b"%d" % n for n in range(count)}, content_type="application/json")
    code = f"""
        import requests
        session = requests.Session()
        replies = [session.get(f"{BASE}{{n}}/Data.json") for n in range({count})]
        print(sum(reply.json() for reply in replies), replies[9].headers["Content-Type"])
    """

    recorded = run(code, "--record", "paper@v1")

    assert len(list(cli.path("get", "paper@v1", "--offline").rglob("*.json"))) == count
    assert run(code, "--offline").out == recorded.out == f"{sum(range(count))} application/json\n"
    assert run(code, "--offline", **elsewhere()).out == recorded.out


def openml():
    """Iris's replies, cut to what scikit-learn reads."""
    arff = b"@relation iris\n@attribute width real\n@attribute class {a,b}\n@data\n1.5,a\n2.5,b\n"
    about = {"id": "61", "name": "iris", "version": "1", "status": "active", "format": "ARFF"}
    about |= {"file_id": "61", "url": "https://api.openml.org/data/v1/download/61/iris.arff"}
    about |= {"md5_checksum": hashlib.md5(arff).hexdigest(), "description": "Flowers"}
    flags = {"is_ignore": "false", "is_row_identifier": "false", "number_of_missing_values": "0"}
    features = [
        {"index": "0", "name": "width", "data_type": "numeric", "is_target": "false", **flags},
        {"index": "1", "name": "class", "data_type": "nominal", "is_target": "true", **flags},
    ]
    qualities = [{"name": f"NumberOf{what}", "value": "2"} for what in ("Instances", "Features")]
    answers = {
        "list/data_name/iris/limit/2/data_version/1": {"data": {"dataset": [{"did": 61}]}},
        "61": {"data_set_description": about},
        "features/61": {"data_features": {"feature": features}},
        "qualities/61": {"data_qualities": {"quality": qualities}},
    }
    replies = {f"/api/v1/json/data/{k}": (200, json.dumps(v).encode()) for k, v in answers.items()}
    return replies | {"/data/v1/download/61/iris.arff": (200, arff)}


def nltk_data():
    package = zip_bytes({"sayings/all.txt": b"Less is more."})
    index = (
        f'<nltk_data><packages><package id="sayings" subdir="corpora" size="{len(package)}" '
        f'unzipped_size="13" unzip="1" checksum="{hashlib.md5(package).hexdigest()}" '
        f'sha256_checksum="{sha256(package)}" url="https://raw.githubusercontent.com/nltk/'
        'nltk_data/gh-pages/packages/corpora/sayings.zip"/></packages><collections/></nltk_data>'
    )
    return {
        "/nltk/nltk_data/gh-pages/index.xml": (200, index.encode(), {"Content-Type": "text/plain"}),
        "/nltk/nltk_data/gh-pages/packages/corpora/sayings.zip": (200, package),
    }


LOADERS = {
    "[[1.5], [2.5]] ['a', 'b']": """
from sklearn.datasets import fetch_openml
iris = fetch_openml("iris", version=1, as_frame=False, parser="liac-arff", target_column="class")
print(iris.data.tolist(), iris.target.tolist())
""",
    "Less is more.": """
import nltk
assert nltk.download("sayings", quiet=True, raise_on_error=True)
print(nltk.data.load("corpora/sayings/all.txt", "text"))
""",
}


@pytest.mark.system
@pytest.mark.parametrize("result", LOADERS)
def test_real_loaders_are_replayed_where_there_is_no_route(cli, web, elsewhere, result):
    web(replies=openml() | nltk_data())
    script = write(Path("train.py").absolute(), LOADERS[result])
    alone = Command(ONLY_LOOPBACK)

    # NLTK looks up its host's name itself. The guard refuses that, and NLTK goes on.
    names = {"GUARD_LOG": write(Path("names").absolute(), "")}

    recorded = cli("run", "--record", "paper", "--", sys.executable, script, env=names)
    there = elsewhere()
    there["env"] |= names | {"HTTP_PROXY": "", "HTTPS_PROXY": "", "SSL_CERT_FILE": ""}
    replayed = alone(*cli.program, "run", "--offline", "--", sys.executable, script, **there)

    assert recorded.out.strip() == replayed.out.strip() == result
    assert "from the cache" in replayed.err and "refused" not in replayed.err
    assert set(Path("names").read_text().split()) <= {"raw.githubusercontent.com"}
