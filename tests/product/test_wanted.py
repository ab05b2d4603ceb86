"""The wanted list: what a miss notes, and the trip to a machine that shares nothing with this."""

import hashlib
import json
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

import dsfetch
from dsfetch.catalog.registry import shipped_entry
from dsfetch.fetching import misses
from dsfetch.fetching.wanted_lines import parse_list
from support.child import everything_under, site
from support.files import contents, noise, sha256, write
from support.hubs import TOKEN, Repo

LAB = site("https://lab.example/")
A, B = noise(2000), b"a,b\n1,2\n"
FILES = {"a.bin": A, "b.csv": B}
NOTED = "dsfetch wanted"
MODEL = {
    "config.json": b"{}",
    "vocab.txt": b"a\n",
    "model.safetensors": noise(200_000),
    "tf_model.h5": noise(150_000)[::-1],
}
HUB = """
import tempfile
os.environ |= {"HF_HOME": tempfile.mkdtemp(dir="."), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
sys.excepthook = lambda kind, *_: print(kind.__name__, file=sys.stderr)
import huggingface_hub as hub
def take(name):
    path = hub.hf_hub_download("lab/model", name, user_agent="transformers/4.57.1")
    print(hashlib.sha256(open(path, "rb").read()).hexdigest())
"""
slow = pytest.mark.slow


@pytest.fixture
def wanted(cli):
    return lambda: parse_list(cli("wanted").out.encode(), "stdout")


@pytest.fixture
def outside(cli, tmp_path_factory):
    """outside(*words) runs a command with a home, a cache and a folder of its own."""
    home = tmp_path_factory.mktemp("outside")
    (home / "registry").mkdir()
    env = {"HOME": home, "DSFETCH_HOME": home / "cache", "DSFETCH_REGISTRY": home / "registry"}

    def command(*words, exit=0, **variables):
        return cli(*words, cwd=home, env=env | variables, exit=exit)

    command.home = home
    return command


@pytest.fixture
def pack(outside):
    def bundle(text, *flags, **keywords):
        (outside.home / "want.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
        (tar := outside.home / "in.tar").unlink(missing_ok=True)
        done = outside("bundle", "--for", "want.txt", "--out", tar, *flags, **keywords)
        done.tar, done.bytes = tar, tar.read_bytes() if tar.exists() else b""
        return done

    return bundle


@pytest.fixture
def trip(cli, pack):
    def there_and_back(*flags, **keywords):
        done = pack(cli("wanted").out, *flags, **keywords)
        cli("import", done.tar)
        return done

    return there_and_back


@slow
def test_one_trip_brings_a_built_in_dataset_a_url_and_a_repository(run, hubs, mnist, trip, wanted):
    hubs.hf["lab/model"] = Repo(MODEL)
    hubs.canned |= {f"/{name}": (200, data) for name, data in mnist.items()}
    hubs.canned |= {"lab.example/old": (302, b"", {"Location": "/new"}), "/new": (200, A)}
    script = f"""{HUB}
def digits():
    for name in {list(mnist)}:
        reply = fetch("https://ossci-datasets.s3.amazonaws.com/mnist/" + name)
        print(hashlib.sha256(reply.read()).hexdigest())
def url(): print(hashlib.sha256(fetch("https://lab.example/old").read()).hexdigest())
def model(): print(*sorted(os.listdir(hub.snapshot_download("lab/model"))))
failed = 0
for need in (digits, url, model):
    try: need()
    except Exception: failed = 1
sys.exit(failed)
"""
    assert NOTED in run(script, "--offline", exit=1).err and not hubs.requests
    assert {line.what for line in wanted()} == {"mnist", LAB.url + "old", "hf://lab/model"}

    trip()
    hubs.close()

    done = run(script, "--offline")
    assert done.out.split() == [*map(sha256, mnist.values()), sha256(A), *sorted(MODEL)]
    assert wanted() == [] and NOTED not in done.err


@slow
def test_a_library_gets_one_format_and_what_is_left_out_is_a_miss(run, hubs, trip, wanted, cache):
    hubs.hf["lab/model"] = first = Repo(MODEL)
    script = HUB + "take('config.json'); take('model.safetensors')\n"
    script += "print(hub.file_exists('lab/model', 'absent.json'))"
    run(script, "--offline", exit=1)

    assert MODEL["tf_model.h5"] not in trip().bytes
    assert run(script, "--offline").out.split()[1:] == [sha256(MODEL["model.safetensors"]), "False"]
    assert wanted() == [] and not os.listdir(cache / "wanted")

    hubs.hf["lab/model"] = Repo({"tf_model.h5": b"later"}, older=[first])
    run(HUB + "take('tf_model.h5')", "--offline", exit=1)
    assert [(line.file, line.size) for line in wanted()] == [("tf_model.h5", 150_000)]
    trip()
    assert run(HUB + "take('tf_model.h5')", "--offline").out.split() == [
        sha256(MODEL["tf_model.h5"])
    ]


@slow
def test_the_rest_of_a_commit_is_asked_for_though_its_branch_has_moved(
    run, cli, hubs, trip, wanted
):
    hubs.hf["lab/big"] = first = Repo({f"{n}.txt": b"%d" % (n % 9) for n in range(1001)})
    code = "show('https://huggingface.co/lab/big/resolve/main/%d.txt')"
    run(code % 1)
    hubs.hf["lab/big"] = Repo({"2.txt": b"later"}, older=[first])

    assert run(code % 2, "--offline").out.split() == ["424"]
    assert [line.what for line in wanted()] == [f"hf://lab/big@{first.commit}"]
    trip()

    assert run(code % 2, "--offline").out.split() == [sha256(b"2")] and wanted() == []
    assert (cli.path("get", "hf://lab/big/3.txt", "--offline") / "3.txt").read_bytes() == b"3"


@slow
def test_an_address_keeps_its_revision_and_its_patterns(cli, hubs, trip, wanted):
    old = Repo(FILES)
    hubs.hf["datasets/lab/set"] = Repo({"b.csv": b"later"}, older=[old])
    command = "get", f"hf://datasets/lab/set@{old.commit}", "--include", "*.csv", "--offline"
    cli(*command, exit=3)

    assert A not in trip().bytes
    assert contents(cli.path(*command)) == {"b.csv": B} and wanted() == []


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512"])
def test_an_entry_that_the_outside_lacks_goes_by_url(
    cli, mirror, register, trip, wanted, algorithm
):
    files = {"a.bin": A, "数 据.csv": B}
    register("own", files, mirror({}), mirror(files), algorithm=algorithm)
    assert NOTED in cli("get", "own", "--only", "a.bin", "--offline", exit=3).err

    said = cli("wanted").out
    assert said.isascii() and "2.0 kB" in said and hashlib.new(algorithm, B).hexdigest() in said
    trip()

    assert contents(cli.path("get", "own", "--offline")) == files and wanted() == []


@slow
@pytest.mark.parametrize("place", ["registry", "mirror"])
def test_an_entry_with_no_url_goes_by_name_and_hash(cli, register, outside, trip, pack, place):
    register("own", {"a.bin": A})
    cli("get", "own", exit=3)
    assert "line 2: own: No dataset" in pack(cli("wanted").out, exit=3).err

    outside("add", "own", write(outside.home / "a.bin", A))
    if place == "mirror":
        outside("mirror", "sync", "shared")
        (outside.home / "dsfetch.toml").unlink()
    trip(*["--mirror", "shared", "--cache", "new"] * (place == "mirror"))

    assert contents(cli.path("get", "own", "--offline")) == {"a.bin": A}


@slow
def test_urls_that_came_in_a_bundle_answer_get_and_load(cli, web, trip, wanted):
    web({"x/b.csv": B, "y/b.csv": b"a,b\n3,4\n5,6\n"})
    cli("get", LAB.url + "x/b.csv", "--offline", exit=3)
    with pytest.raises(dsfetch.UnavailableError, match=NOTED):
        dsfetch.load(LAB.url + "y/b.csv", offline=True)

    trip()

    path = cli.path("get", LAB.url + "x/b.csv", "--offline")
    assert (path.name, path.read_bytes()) == ("b.csv", B) and wanted() == []
    assert len(dsfetch.load(LAB.url + "y/b.csv", offline=True)) == 2


def test_get_reports_each_miss_with_a_url_for_each_region(cli, wanted):
    said = cli("get", "cifar10", "iris", "hf://lab/x", "--offline", exit=3).err

    assert all(text in said for text in ("cifar10 needs", "iris needs", "hf://lab/x", "bcebos"))
    assert said.count("/cifar-10-python.tar.gz") == 2 and said.count(NOTED) == 1
    assert [line.what for line in wanted()] == ["cifar10", "hf://lab/x", "iris"]
    assert cli("wanted", "--clear").out == cli("wanted").out == ""


def test_what_is_imported_by_hand_leaves_the_list_for_good(cli, register, wanted):
    register("own", FILES, LAB)
    cli("get", "own", "--offline", exit=3)

    cli("import", write(Path("a.bin"), A))
    assert [line.file for line in wanted()] == ["b.csv"]
    cli("rm", "own", "--yes")
    assert [line.file for line in wanted()] == ["b.csv"]


def test_with_no_network_it_is_a_miss_but_a_404_is_none(cli, mirror, wanted, monkeypatch):
    assert NOTED not in cli("get", mirror({}).url + "a.bin", exit=3).err and wanted() == []

    def look_up(*arguments, **keywords):
        raise socket.gaierror(socket.EAI_AGAIN, "no answer")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert NOTED in cli("get", "iris", "--retries", 0, exit=3).err
    assert [line.what for line in wanted()] == ["iris"]


@slow
def test_a_programs_list_has_no_secret_no_clutter_and_one_models_weights(run, cli, wanted, cache):
    key = "Zq8Xw2Lk9Rt4Vb7Nm3Pd"
    code = f"""
        show("https://lab.example/a?api_key={key}"); show("https://lab.example/{key}/a")
        show("https://lab.example/post", method="POST"); show("https://lab.example/")
        show("https://huggingface.co/api/whoami-v2"); show("https://telemetry.example/ping")
        show("https://download.pytorch.org/models/resnet18-f37072fd.pth")
    """
    run(code, "--offline")

    said = cli("wanted").out
    assert [line.file for line in wanted()] == ["resnet18-f37072fd.pth"]
    assert said.count("# https://lab.example/") == 2
    assert key.encode() not in said.encode() + everything_under(cache)


def test_an_entrys_paths_and_keys_stay_inside(cli, register, wanted, tmp_path):
    register("own", {"a.bin": A}, site(f"{tmp_path.as_uri()}/"), site("https://me:pw@lab.example/"))
    cli("get", "own", "--offline", exit=3)

    assert list(map(str, wanted())) == [f"own sha256:{sha256(A)} 2000 a.bin"]


@slow
def test_many_jobs_add_at_once(cli, wanted):
    urls = [f"{LAB.url}{n % 6}.bin" for n in range(8)]
    for job in [cli.start("get", url, "--offline") for url in urls]:
        cli.finish(job, exit=3)

    assert [line.what for line in wanted()] == urls[:6]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_a_list_that_is_full_or_read_only_claims_nothing(cli, cache, wanted, monkeypatch):
    monkeypatch.setattr(misses, "MOST_NOTES", 2)
    for name in ("a", "b", "c"):
        with pytest.raises(dsfetch.UnavailableError) as caught:
            dsfetch.fetch(LAB.url + name, offline=True)
    assert len(wanted()) == 2 and "wanted list" not in str(caught.value)

    cli("wanted", "--clear")
    cache.chmod(0o555)
    assert "wanted list" not in cli("get", "hf://lab/x", "--offline", exit=3).err
    cache.chmod(0o755)


def test_a_damaged_note_hides_no_other(cli, cache, wanted):
    cli("get", "iris", "--offline", exit=3)
    for number, data in enumerate([b"", b"[", json.dumps({"lines": ["/a"]}).encode()]):
        write(cache / "wanted" / (str(number) * 16), data)

    assert [line.what for line in wanted()] == ["iris"]


@slow
def test_an_offline_server_notes_what_its_clients_lack(serve, register, wanted):
    register("own", FILES, LAB)
    server = serve("--offline")
    for path in ("own/a.bin", "own/a.bin", "own/other", "hf/lab/x/resolve/v2/a.json"):
        assert requests.get(server.url + path, proxies={"http": None}).status_code == 404

    assert [(line.what, line.file) for line in wanted()] == [
        ("hf://lab/x@v2", "a.json"),
        *((LAB.url + name, name) for name in FILES),
    ]


def test_lines_that_cannot_be_had_are_listed_and_the_rest_is_packed(mirror, pack, tmp_path):
    url, private = mirror(FILES | {"c": b"other"}).url, write(tmp_path / "private", b"my diary")
    lines = [
        f"{url}a.bin",
        f"{url}gone",
        f"{url}c {sha256(B)}",
        private.as_uri(),
        "s3://b/k",
        "nope",
    ]

    done = pack("\n".join(lines), exit=3)

    assert A in done.bytes and b"my diary" not in done.bytes
    assert [f"line {n}: " in done.err for n in range(1, 7)] == [False, *[True] * 5]


def test_a_bad_line_stops_all_before_any_download(mirror, pack):
    server = mirror(FILES)

    assert "line 2" in pack(f"{server.url}a.bin\n/etc/passwd", exit=2).err and not server.requests


@slow
def test_a_hash_alone_gets_nothing_from_the_cache_or_a_mirror(mirror, outside, pack):
    server = mirror({"other": B, "same": A})
    outside("add", "mine", write(outside.home / "mine.bin", A))
    outside("mirror", "sync", "shared")

    for flags in ([], ["--mirror", "shared", "--cache", "new"]):
        text = f"{server.url}gone {sha256(A)}\n{server.url}other {sha256(A)}\niris {sha256(A)}"
        done = pack(text, *flags, exit=3)
        assert A not in done.bytes and done.err.count("line ") >= 3
    assert A in pack(f"{server.url}same {sha256(A)}").bytes


@slow
@pytest.mark.parametrize(
    "line", ["hf://lab/closed", "https://huggingface.co/lab/closed/resolve/main/a.bin"]
)
def test_gated_data_is_packed_only_when_that_is_allowed(hubs, pack, line):
    hubs.hf |= {"lab/closed": Repo({"a.bin": A}, gated=True), "lab/open": Repo({"b.csv": B})}

    for _ in ("downloaded", "cached"):
        done = pack(f"{line}\nhf://lab/open", HF_TOKEN=TOKEN, exit=3)
        assert A not in done.bytes and B in done.bytes and "--include-gated" in done.err
        assert A in pack(line, "--include-gated", HF_TOKEN=TOKEN).bytes


@slow
def test_the_same_command_gets_only_what_it_lacks(mirror, pack):
    files = {f"{n}.bin": noise(300_000 + n) for n in range(20)}
    server = mirror(dict(list(files.items())[:-1]), etag='"1"')
    pins = [sha256(data) * (n % 2) for n, data in enumerate(files.values())]
    text = "".join(f"{server.url}{name} {pin}\n" for name, pin in zip(files, pins, strict=True))
    pack(text, exit=3)
    server.files.update(files)
    before = server.sent

    done = pack(text)

    assert all(data in done.bytes for data in files.values()) and server.sent - before < 600_000


@slow
def test_weights_with_no_pin_answer_run_and_get(run, cli, web, trip, wanted):
    [file] = shipped_entry("pytorch-fid").files
    web({urlsplit(file.urls[0]).path[1:]: A})
    run(f"show({file.urls[0]!r})", "--offline")

    trip()

    assert run(f"show({file.urls[0]!r})", "--offline").out.split() == [sha256(A)]
    copy = cli.path("get", "pytorch-fid", "--offline")
    assert contents(copy) == {file.name: A} and wanted() == []


@slow
def test_what_get_asked_for_leaves_the_list_though_it_has_no_pin(cli, web, trip, wanted):
    [file] = shipped_entry("pytorch-fid").files
    web({urlsplit(file.urls[0]).path[1:]: A})
    cli("get", "pytorch-fid", "--offline", exit=3)
    assert [line.file for line in wanted()] == [file.name]

    trip()

    assert wanted() == []


@slow
def test_addresses_are_listed_at_the_same_time(cli, hubs, pack):
    names = [f"lab/r{n}" for n in range(3)]
    hubs.hf |= {name: Repo({"a.txt": name.encode()}) for name in names}
    all_have_asked = threading.Barrier(3, timeout=20)
    hubs.canned[r"/api/models/lab/r\d/tree"] = lambda _: all_have_asked.wait() and None

    cli("import", pack("".join(f"hf://{name}\n" for name in names), "--retries", 0).tar)

    assert not all_have_asked.broken and any("/tree" in path for path in hubs.listings())
    for name in names:
        assert contents(cli.path("get", f"hf://{name}", "--offline")) == {"a.txt": name.encode()}


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal")
def test_ctrl_c_does_not_wait_for_a_silent_hub(cli):
    write(Path("want.txt"), "hf://lab/x")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        process = cli.start("bundle", "--for", "want.txt", "--out", "in.tar", env=hub)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)

            assert process.wait(20) == 130


@slow
def test_a_repository_is_listed_once_for_all_the_lines_of_its_files(hubs, pack):
    hubs.hf["lab/r"] = Repo({"a.bin": A, "d/b.csv": B, "d/a.bin": A[::-1], "c.bin": A[::2]})
    lines = "https://huggingface.co/lab/r/resolve/main/a.bin\nhf://lab/r/d/b.csv\nhf://lab/r/gone"

    done = pack(lines, "--update", exit=3)

    assert [data in done.bytes for data in (A, B, A[::-1], A[::2])] == [True, True, False, False]
    assert "line 3" in done.err and sum("/tree" in path for path in hubs.listings()) == 1


def test_a_bare_name_means_one_variant_wherever_its_line_stands(outside, pack, mirror):
    url = mirror(FILES | {"c": A[::-1]}).url
    files = zip([*FILES, "c"], [A, B, A[::-1]], "xyz", strict=True)
    text = "[variants.x]\n[variants.y]\n[variants.z]\n" + "".join(
        f'[[files]]\nname = "{name}"\nsha256 = "{sha256(data)}"\nurls = ["{url}{name}"]\n'
        f'variants = ["{variant}"]\n'
        for name, data, variant in files
    )
    write(outside.home / "registry/own.toml", text)

    for lines in ("own\nown b.csv", "own b.csv\nown"):
        packed = pack(lines).bytes
        assert A in packed and B in packed and A[::-1] not in packed


@slow
def test_load_dataset_needs_one_trip(run, hubs, trip, wanted):
    hubs.hf["datasets/lab/words"] = Repo({"README.md": b"# Words\n", "data/train.csv": B})
    script = HUB + "import datasets; print(len(datasets.load_dataset('lab/words')['train']))"
    run(script, "--offline", exit=1)
    assert {line.what for line in wanted()} == {"hf://datasets/lab/words"}

    trip()

    assert run(script, "--offline").out.split() == ["1"] and wanted() == []
