"""No other data passes for what was asked for."""

import json
import os
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import pytest
import requests
from hypothesis import strategies as st

import dsfetch
from conftest import Command
from dsfetch.error_replies import in_place_of
from support.examples import given_few_and_many
from support.files import (
    contents,
    files_in,
    flip_bit,
    noise,
    sha256,
    write,
    write_all,
    zip_bytes,
)
from support.hubs import TOKEN, Repo
from support.mirror import LOGIN_PAGE
from support.programs import seaweedfs

DATA = noise(3_000_000)
BASE = "https://lab.example/"
PICTURES = {"cat/1.png": b"one", "cat/2.png": b"two", "dog/3.png": b"three"}
MOVED = {"cat/1.png": b"one", "dog/2.png": b"two", "dog/3.png": b"three"}
SHARDS = {f"data/train-{n}.csv": b"x,label\n%d,0\n%d,1\n" % (n, n) for n in range(4)}
WORDS = "hf://datasets/lab/words"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"a" * 64)
NO_PROXIES = {"HTTP_PROXY": "", "HTTPS_PROXY": "", "HF_HUB_DISABLE_TELEMETRY": 1}
python = Command([sys.executable, "-c"])


def pins(name):
    return tomllib.loads(Path("dsfetch.toml").read_text())["datasets"][name]["files"]


@pytest.fixture
def lying_then_good(mirror, register, serve):
    liar = mirror({"a.bin": noise(len(DATA), 1)}, total_rate=3e6)
    register("own", {"a.bin": DATA}, mirror({"a.bin": DATA}))
    return serve("--mirror", liar.url).url + "own/a.bin"


@pytest.mark.slow
def test_a_client_that_got_wrong_bytes_may_only_start_again(lying_then_good):
    got = b""
    with pytest.raises(requests.RequestException):
        for piece in requests.get(lying_then_good, stream=True).iter_content(1000):
            got += piece
    assert got and not DATA.startswith(got)

    assert not requests.get(lying_then_good, headers={"Range": f"bytes={len(got)}-"}).ok
    assert requests.get(lying_then_good).content == DATA


@pytest.mark.system
@pytest.mark.parametrize(
    "client",
    [
        "wget -q --waitretry=0 --tries=5",
        "curl -sf -O -C - --retry 3 --retry-all-errors --retry-delay 1",
        "aria2c -q -x4 -k1M --max-tries=5",
    ],
)
def test_a_client_that_retries_by_itself_never_finishes_a_wrong_file(lying_then_good, client):
    failed = subprocess.run([*client.split(), lying_then_good], check=False).returncode

    assert failed or Path("a.bin").read_bytes() == DATA


@pytest.mark.slow
@pytest.mark.parametrize("size", [200_000, 5_000_000])
def test_a_server_mends_a_file_that_has_rotted_unseen(cli, hubs, serve, cache, size):
    hubs.hf["datasets/lab/words"] = Repo({"a.bin": (data := noise(size))})
    cli("get", WORDS)
    flip_bit(*files_in(cache / "blobs"))
    env = NO_PROXIES | {"HF_ENDPOINT": serve().url + "hf"}
    code = (
        "from huggingface_hub import hf_hub_download as get\n"
        "get('lab/words', 'a.bin', repo_type='dataset', local_dir='out')"
    )

    first = python.start(code, env=env)
    first.communicate()
    assert first.returncode or Path("out/a.bin").read_bytes() == data

    python(code, env=env)
    assert Path("out/a.bin").read_bytes() == data
    cli("verify")


def test_a_server_that_cannot_mend_a_file_says_that_it_is_not_well(cli, serve, cache):
    cli("add", "own", write(Path("a.bin"), DATA))
    flip_bit(*files_in(cache / "blobs"))
    server = serve()

    with pytest.raises(requests.RequestException):
        requests.get(server.url + "own/a.bin").raise_for_status()

    assert requests.get(server.url + "healthz").status_code == 503


def test_add_of_a_file_that_is_being_written_is_an_error(cli):
    path, is_over = write(Path("a.bin"), bytes(30_000_000)), threading.Event()

    def keep_writing():
        with open(path, "r+b", buffering=0) as stream:
            while not is_over.wait(0.001):
                stream.write(os.urandom(8))

    (writer := threading.Thread(target=keep_writing)).start()
    try:
        said = cli("add", "own", path, exit=4).err
    finally:
        is_over.set()
        writer.join()

    assert "a.bin" in said and "changed" in said and not Path("dsfetch.toml").exists()


@pytest.mark.parametrize("is_a_fresh_clone", [False, True])
def test_adding_a_folder_again_leaves_no_moved_file_behind(cli, is_a_fresh_clone):
    cli("add", "pets", write_all("pets", PICTURES))
    Path("pets/cat/2.png").rename("pets/dog/2.png")
    for path in files_in(".dsfetch-project") if is_a_fresh_clone else ():
        path.unlink()

    for flags in ([], ["--force"]):
        refused = cli("add", "pets", "pets", *flags, exit=2).err
        assert "cat/2.png" in refused and "--replace" in refused
    cli("add", "pets", "pets", "--replace")

    assert contents(cli.path("get", "pets")) == MOVED


def test_two_folders_can_still_make_one_dataset(cli):
    for folder, files in [("a", {"1": "1"}), ("b", {"2": "2"}), ("a", {"3": "3"})]:
        cli("add", "both", write_all(folder, files))

    assert sorted(contents(cli.path("get", "both"))) == ["1", "2", "3"]


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("is_the_first_removed", [False, True])
def test_out_holds_exactly_one_version_and_the_users_own_files(cli, as_zip, is_the_first_removed):
    for version, files in {"v1": PICTURES | {"ant/4.png": b"four"}, "v2": MOVED}.items():
        write_all(version, {"pets.zip": zip_bytes(files)} if as_zip else files)
        cli("add", f"pets@{version}", version)
    cli("get", "pets@v1", "--out", "d")
    write(Path("d/cat/mine.png"), "mine")
    if is_the_first_removed:
        cli("rm", "pets@v1", "--yes")

    assert "--force" in cli("get", "pets@v2", "--out", "d", exit=2).err
    cli("get", "pets@v2", "--out", "d", "--force")

    assert contents("d") == MOVED | {"cat/mine.png": b"mine"} and not Path("d/ant").exists()


@pytest.fixture
def one_shard(cli, hubs):
    """One of four is pinned and has crossed an air gap. Returns the keywords for that side."""
    hubs.hf["datasets/lab/words"] = Repo(SHARDS)
    cli("add", "words", WORDS, "--include", "train-0.csv")
    cli("bundle", "words", "--out", "words.tar")
    hubs.canned["."] = (503, b"")
    far = write(Path("far/dsfetch.toml"), "").parent.absolute()
    cli("import", "../words.tar", cwd=far, env={"DSFETCH_HOME": far / "cache"})
    return {"cwd": far, "env": {"DSFETCH_HOME": far / "cache", "DSFETCH_OFFLINE": 1}}


def test_a_part_of_a_repository_does_not_load_as_the_whole(one_shard):
    far = {"cache": "far/cache", "offline": True}
    assert len(dsfetch.load("words", **far)) == 2

    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.load(WORDS, **far)
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get(WORDS, **far)


@pytest.mark.slow
def test_the_hubs_client_sees_the_rest_as_missing_and_not_as_absent(one_shard, serve):
    env = NO_PROXIES | {"HF_ENDPOINT": serve(**one_shard).url + "hf"}
    start = "import huggingface_hub as hub; where = dict(repo_type='dataset')\n"

    listed = python(start + "print(*hub.list_repo_files('lab/words', **where))", env=env).out
    python(start + "hub.hf_hub_download('lab/words', 'data/train-0.csv', **where)", env=env)
    whole = python.start(start + "hub.snapshot_download('lab/words', **where)", env=env)
    whole.communicate()

    assert listed.split() == list(SHARDS) and whole.returncode


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("vary", [{"Vary": "Accept"}, {}])
def test_one_url_replays_as_each_type_that_was_asked_for(run, mirror, proxy, vary):
    bodies = {"text/csv": b"a,b\n", "application/json": b'["a", "b"]'}
    proxy(server := mirror(hook=lambda h: h.reply(200, bodies[h.headers["Accept"]], vary)))
    code = "\n".join(f"show('{BASE}table', Accept={kind!r})" for kind in bodies)

    run(code, "--record", "paper")
    server.close()

    assert run(code, "--offline").out.split() == list(map(sha256, bodies.values()))


@pytest.mark.parametrize("name", ["NO_PROXY", "no_proxy"])
def test_no_proxy_for_all_hosts_does_not_let_an_offline_script_download(run, name):
    done = run(f"show('{BASE}a.bin')", "--offline", env={name: "*"})

    assert done.out.split() == ["403"]
    assert "refused:\n  https://lab.example" in done.err


WRONG_REPLIES = [
    ("data.zip", b'{"error": "quota exceeded"}', "quota exceeded"),
    ("data.zip", b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "AccessDenied"),
    ("t.csv", LOGIN_PAGE, "web page"),
    ("t.csv", b"\xef\xbb\xbf\r\n<html><title>Campus</title>", "Campus"),
    ("model.safetensors", LFS_POINTER, "LFS"),
]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("name", "body", "cause"), WRONG_REPLIES)
def test_no_way_in_pins_an_error_reply(cli, run, mirror, proxy, name, body, cause):
    proxy(mirror({name: body, "good": b"good"}))

    for words in (
        ["add", "own", BASE + name],
        ["get", BASE + name],
        ["add", "own", write(Path("saved", name), body).parent],
    ):
        process = cli.start(*words)
        assert cause in process.communicate()[1] and process.returncode in (3, 4)
    assert cause in run(f"show('{BASE}{name}'); show('{BASE}good')", "--record", "paper").err

    assert [file["sha256"] for file in pins("paper")] == [sha256(b"good")]
    assert "own" not in Path("dsfetch.toml").read_text().replace("download", "")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("page.html", LOGIN_PAGE),
        ("labels.json", b'{"error": 0.12, "accuracy": 0.88}'),
        ("labels.json", b'{"status": "ok", "data": [1]}'),
        ("t.csv", b"<unk>,0\n<pad>,1\n"),
        ("a.xml", b"<annotation><object/></annotation>"),
        ("version.txt", b"version 2\n"),
    ],
)
def test_data_that_only_looks_like_an_error_is_pinned(mirror, name, body):
    dsfetch.add("own", mirror({name: body}).url + name)

    assert pins("own")[0]["sha256"] == sha256(body)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["error", "data", "x"]), inner),
)


@given_few_and_many(
    20, st.binary(max_size=40) | json_values.map(json.dumps).map(str.encode), st.text(max_size=9)
)
def test_any_reply_is_judged_with_no_crash_and_a_page_may_hold_anything(body, name):
    assert len(in_place_of(name, body, len(body), may_be_a_page=False)) < 200
    assert not in_place_of(f"{name}.html", body, len(body), may_be_a_page=False)


@pytest.mark.system
def test_s3_gives_the_version_that_was_named_and_no_prefix_as_a_file(cli, tmp_path, monkeypatch):
    import s3fs

    with seaweedfs(tmp_path / "s3") as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        store.make_bucket_versioned("lab")
        old, _ = (
            store.call_s3("put_object", Bucket="lab", Key="study/a.txt", Body=body)["VersionId"]
            for body in (b"old", b"new")
        )
        store.call_s3("put_object", Bucket="lab", Key="study/", Body=b"")

        store.call_s3("put_object", Bucket="lab", Key="empty.txt", Body=b"")

        cli("add", "own", f"s3://lab/study/a.txt?versionId={old}", "s3://lab/empty.txt")
        refused = cli("add", "all", "s3://lab/study", "s3://lab/empty.txt", exit=3)
        assert "is a folder" in refused.err
        assert contents(cli.path("get", "s3://lab/study")) == {"a.txt": b"new"}

        fetched = contents(cli.path("get", "own", "--cache", "fresh"))
        assert fetched == {"a.txt": b"old", "empty.txt": b""}


def test_hashes_that_were_masked_are_asked_for_again_with_a_token(cli, hubs):
    data = noise(200_000)
    hubs.hf["datasets/lab/words"] = Repo({"a.bin": data}, gated=True, masked=True)
    cli("info", WORDS)
    hubs.faults.wrong = True

    cli("get", WORDS, "--retries", 0, env={"HF_TOKEN": TOKEN}, exit=4)

    hubs.faults.wrong = False
    assert contents(cli.path("get", WORDS, env={"HF_TOKEN": TOKEN})) == {"a.bin": data}


def test_an_old_figshare_version_gives_its_own_files(cli, hubs):
    old, new = ({f"{n}.txt": b"%s %d" % (word, n) for n in range(12)} for word in (b"old", b"new"))
    hubs.records["12345"] = Repo(new, older=[Repo(old)])

    assert contents(cli.path("get", "doi:10.6084/m9.figshare.12345.v1")) == old


def test_a_modelscope_dataset_whose_data_is_elsewhere_says_so(cli, hubs):
    about = {"default": {"train": {"meta": "train.csv", "file": "pictures.zip"}}}
    files = {"pets.json": json.dumps(about).encode(), "train.csv": b"path,label\n"}
    hubs.modelscope["datasets/lab/pets"] = Repo(files)

    said = cli("get", "modelscope://datasets/lab/pets", exit=2).err

    assert "outside its repository" in said and "pictures.zip" in said


def test_a_zip_that_lists_fewer_members_than_it_counts_is_damaged(cli, publish):
    whole = zip_bytes({f"{n}.txt": b"x" for n in range(10)})
    directory, end = whole.index(b"PK\1\2"), whole.index(b"PK\5\6")
    kept = (end - directory) // 10 * 6
    ending = whole[end : end + 12] + kept.to_bytes(4, "little") + whole[end + 16 :]
    publish("own", {"a.zip": whole[: directory + kept] + ending})

    assert "6 of its 10" in cli("get", "own", exit=4).err


def test_out_moves_an_edited_file_of_another_version_aside(cli, cache):
    cli("add", "pets@v1", write_all(Path("one"), {"cat/1": b"1", "cat/2": b"2"}))
    cli("add", "pets@v2", write_all(Path("two"), {"cat/1": b"1", "dog/2": b"2"}))
    cli("get", "pets@v1", "--out", "d")
    write(Path("d/cat/2"), b"retouched")

    assert "cat/2" in cli("get", "pets@v2", "--out", "d", exit=2).err
    assert "rescued" in cli("get", "pets@v2", "--out", "d", "--force").err

    assert contents(Path("d")) == contents(Path("two"))
    assert list(contents(cache / "rescued").values()) == [b"retouched"]
