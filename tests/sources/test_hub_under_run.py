"""The Hub's own clients under `run`: what their requests cost, and what is passed on."""

import sys
import threading

import pytest
import requests

from dsfetch.proxy.hub import Hub
from support.files import contents, noise, sha256
from support.hubs import TOKEN, Repo, git_id

QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": 1, "HF_HUB_VERBOSITY": "error"}
MANY = {f"{n // 100}/{n}.txt": b"%d" % n for n in range(2500)} | {"large.bin": noise(200_000)}
BIG = "hf://lab/big"
WORDS = {"README.md": b"# Words\n", "data/train.csv": b"word,label\nx,0\ny,1\n"}
LOAD = "import datasets; print(len(datasets.load_dataset('lab/words')['train']))"
VIEWER = "datasets-server.huggingface.co"
# Each script starts with an empty cache of the client's own, so it asks for all that it needs.
START = """
import tempfile
sys.excepthook = lambda kind, *_: print(kind.__name__, file=sys.stderr)
os.environ["HF_HOME"] = tempfile.mkdtemp(dir=".")
import huggingface_hub as hub
def get(repository, name, **keywords):
    try: path = hub.hf_hub_download(repository, name, **keywords)
    except Exception as error: print(type(error).__name__)
    else: print(hashlib.sha256(open(path, "rb").read()).hexdigest())
"""


@pytest.fixture
def client(run):
    def script(code, *flags, env=(), **keywords):
        done = run(START + code, *flags, env=QUIET | dict(env), **keywords)
        done.lines = done.out.splitlines()
        return done

    return script


@pytest.fixture
def big(hubs):
    hubs.hf["lab/big"] = repo = Repo(MANY)
    return repo


def file_of(name, repository="lab/big", revision="main"):
    return f"show('https://huggingface.co/{repository}/resolve/{revision}/{name}')\n"


def trees(hubs):
    return [path for path in hubs.listings() if "/tree/" in path]


@pytest.mark.slow
def test_one_file_of_a_large_repository_takes_one_listing_request(client, hubs):
    hubs.hf["lab/big"] = repo = Repo({f"{n}.txt": b"%d" % n for n in range(30_000)})
    code, wanted = "get('lab/big', '29999.txt')", [sha256(b"29999")]

    first = client(code)
    assert first.lines == wanted and "fetched and verified" in first.err
    assert len(hubs.listings()) == 1

    again = client(f"{code}; get('lab/big', '29999.txt', revision='{repo.commit}')")
    assert again.lines == wanted * 2 and hubs.sent == 5 and len(hubs.heads) == 1
    assert len(hubs.listings()) == 2 and "expand=sha" in hubs.listings()[1]

    replay = client(code, "--offline")
    assert replay.lines == wanted and "warning" not in replay.err


@pytest.mark.slow
def test_many_files_one_by_one_cost_what_they_do_without_dsfetch(client, hubs, big):
    names = ["large.bin", *list(MANY)[2000:2020]]
    code = f"for name in {names}: get('lab/big', name)\n"
    wanted = [sha256(MANY[name]) for name in names]

    done = client(code + "print(hub.file_exists('lab/big', 'no'), hub.model_info('lab/big').tags)")

    assert done.lines == [*wanted, "False ['license:mit']"]
    assert len(hubs.listings()) == 1 and len(hubs.heads) == len(names) + 1
    assert len(hubs.asked("huggingface.co")) == len(names) + 1 and hubs.connections < 8
    assert client(code, "--offline").lines == wanted


@pytest.mark.slow
def test_the_files_that_a_script_took_never_pass_for_the_whole(run, cli, hubs, big):
    tree = "show('https://huggingface.co/api/models/lab/big/tree/main')"
    run(file_of("0/1.txt"))

    offline = run(file_of("0/2.txt") + tree, "--offline")
    assert offline.out.split() == ["424", "424"] and "Only a part" in offline.err
    assert "Only a part" in cli("get", BIG, "--offline", exit=3).err
    cli("bundle", f"{BIG}/0/1.txt", "--offline", "--out", "b.tar")
    cli("import", "b.tar", "--cache", "there")
    there = run(file_of("0/1.txt") + file_of("0/2.txt"), "--offline", "--cache", "there")
    assert there.out.split() == [sha256(b"1"), "424"]

    assert len(cli.json("info", BIG)["files"]) == len(MANY)
    assert run(file_of("absent"), "--offline").out.split() == ["404"]
    cli("rm", BIG)
    assert cli.json("du")["datasets"] == []


@pytest.mark.slow
def test_a_tree_is_listed_once_for_each_commit(client, hubs, big):
    code = "print(len(hub.model_info('lab/big').sha), len(hub.list_repo_files('lab/big')))"

    for flags in ([], [], ["--offline"]):
        assert client(code, *flags).lines == [f"40 {len(MANY)}"]
        assert len(trees(hubs)) == 3


@pytest.mark.slow
def test_a_branch_of_a_large_repository_moves(run, hubs, big):
    run(file_of("0/1.txt"))
    hubs.hf["lab/big"] = Repo(MANY | {"0/1.txt": b"new"}, older=[big])
    code = file_of("0/1.txt") + file_of("0/1.txt", revision=big.commit)

    for flags in ([], ["--offline"]):
        assert run(code, *flags).out.split() == [sha256(b"new"), sha256(b"1")]
    assert not trees(hubs)


@pytest.mark.slow
def test_a_recording_of_a_large_repository_replays_from_its_bundle(client, run, cli, big, tmp_path):
    code = "get('lab/big', '20/2001.txt'); print(hub.file_exists('lab/big', 'absent'))"
    far = {"cwd": tmp_path.parent, "env": {"DSFETCH_HOME": tmp_path / "far"}}
    run(file_of("0/1.txt"), **far)  # which leaves a part there

    client(code, "--record", "paper")
    cli("bundle", "paper", "--out", "b.tar")
    cli("import", tmp_path / "b.tar", **far)

    assert client(code, "--offline", **far).lines == [sha256(b"2001"), "False"]


@pytest.mark.parametrize(
    ("reply", "is_listed"),
    [((307, b"", {"Location": "/api/resolve-cache/x?etag=1"}), False), ((405,), True)],
)
def test_a_files_head_may_be_redirected_or_refused(run, hubs, big, reply, is_listed):
    headers = {"ETag": f'"{git_id(b"1")}"', "X-Repo-Commit": big.commit}
    hubs.canned[r"resolve-cache/x\?etag=1"] = (200, b"1", headers)
    hubs.canned["/resolve/"] = lambda handler: handler.command == "HEAD" and reply

    done = run(file_of("0/1.txt"))

    assert done.out.strip() == sha256(b"1") and "fetched and verified" in done.err
    assert bool(trees(hubs)) == is_listed


@pytest.mark.slow
def test_serve_offers_such_a_part_as_a_part(run, serve, hubs, big):
    run(file_of("0/1.txt"))
    plain, open_to_all = serve("--no-any-repository"), serve()

    def ask(server, name):
        reply = requests.get(f"{server.url}hf/lab/big/resolve/main/{name}", proxies={"http": ""})
        return reply.content if reply.ok else reply.status_code

    assert [ask(plain, name) for name in ("0/1.txt", "0/2.txt")] == [b"1", 424]
    assert [ask(open_to_all, name) for name in ("0/2.txt", "absent")] == [b"2", 404]


@pytest.mark.slow
def test_a_project_that_pins_some_files_gets_another_with_no_listing(run, cli, hubs, big):
    cli("add", "some", f"{BIG}/0/1.txt", "--cache", "theirs")
    hubs.hf["lab/big"] = Repo(MANY | {"0/2.txt": b"new"}, older=[big])
    hubs.requests.clear()

    done = run(file_of("0/1.txt") + file_of("0/2.txt"))

    assert done.out.split() == [sha256(b"1"), sha256(b"2")] and not trees(hubs)
    assert run(file_of("0/2.txt") + file_of("no"), "--offline").out.split() == [sha256(b"2"), "404"]


@pytest.mark.slow
def test_a_large_gated_repository_stays_gated(client, cli, hubs):
    hubs.hf["lab/big"] = Repo(MANY, gated=True)
    code = f"get('lab/big', 'large.bin'); get('lab/big', 'large.bin', token='{TOKEN}')"

    assert client(code).lines == ["GatedRepoError", sha256(MANY["large.bin"])]
    refused = cli("bundle", f"{BIG}/large.bin", "--offline", "--out", "b.tar", exit=2)
    assert "--include-gated" in refused.err


@pytest.mark.slow
def test_a_known_commit_keeps_its_tags_and_is_not_listed_again(client, cli, hubs):
    hubs.hf["lab/model"] = repo = Repo({"a": b"a"})
    cli("get", "hf://lab/model")

    done = client(
        f"print(hub.model_info('lab/model', revision='{repo.commit}').tags); get('lab/model', 'a')"
    )

    assert done.lines == ["['license:mit']", sha256(b"a")] and len(trees(hubs)) == 1


@pytest.mark.system
def test_load_dataset_does_not_wait_for_the_viewer_and_replays_quietly(client, hubs):
    hubs.hf["datasets/lab/words"], asked = Repo(WORDS), threading.Event()
    hubs.canned[VIEWER] = lambda handler: asked.set() or hubs.closed.wait(200) or (503,)
    hubs.proxy.blocked = ["huggingface.co"]

    for flags in (["--mirror", "cn"], ["--mirror", "cn", "--record", "words"], ["--offline"]):
        done = client(LOAD, *flags)

        assert done.lines == ["2"] and not asked.is_set()
        assert "warning" not in done.err and "--record" not in done.err


@pytest.mark.slow
def test_only_the_librarys_own_question_to_the_viewer_is_refused(run, hubs):
    hubs.canned[VIEWER] = (200, b"{}")
    info, parquet = (f"'https://{VIEWER}/{route}?dataset=a/b'" for route in ("info", "parquet"))
    library = "User_Agent='datasets/3.6.0; hf_hub/0.36.2'"
    code = f"show({info}, {library}); show({info}); show({parquet}, {library}); "
    code += f"show({info}, {library})"

    assert run(code, "--mirror", "cn").out.split() == ["404", *[sha256(b"{}")] * 3]
    assert run(code).out.split() == [sha256(b"{}")] * 4


@pytest.mark.slow
def test_a_query_for_more_than_a_listing_has_is_passed_on_and_recorded(client, cli, hubs):
    hubs.hf["lab/model"] = Repo({"a": b"a"})
    tree = "print([f.last_commit and f.last_commit.title for f in "
    tree += "hub.list_repo_tree('lab/model', expand=True)])\n"
    info = "info = hub.model_info('lab/model', expand=['inferenceProviderMapping'])\n"
    info += "print(info.inference_provider_mapping[0].provider)"
    cli("get", "hf://lab/model")

    unrecorded = client(tree + info, "--offline", exit=1)
    assert unrecorded.lines == ["[None]"] and "only names, sizes and hashes" in unrecorded.err
    assert "refused" in unrecorded.err
    for flags in ([], ["--record", "paper"], ["--offline"]):
        assert client(tree + info, *flags).lines == ["['Add data']", "lab"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bundled", "asked"), [("openai-community/gpt2", "gpt2"), ("gpt2", "openai-community/gpt2")]
)
def test_a_bundle_answers_for_a_name_that_the_hub_leads_to_it(client, cli, hubs, bundled, asked):
    hubs.hf["openai-community/gpt2"] = repo = Repo({"config.json": b"{}"})
    hubs.old_names["gpt2"] = "openai-community/gpt2"
    cli("bundle", f"hf://{bundled}", "--out", "b.tar")
    cli("import", "b.tar", "--cache", "there")
    code = f"get('{asked}', 'config.json'); print(hub.snapshot_download('{asked}')[-40:])"

    done = client(code, "--offline", "--cache", "there")

    assert done.lines == [sha256(b"{}"), repo.commit]
    folder = cli.path("get", f"hf://{asked}", "--offline", "--cache", "there")
    assert contents(folder) == repo.files


def test_a_short_name_is_never_guessed_and_a_private_one_is_not_sent(run, cli, hubs):
    files = {"a": b"a"}  # so that a copy has the same commit
    hubs.hf = {"openai-community/gpt2": Repo(files), "lab/gpt2": Repo(files)}
    hubs.hf["lab/secret"] = Repo(files, private=True)
    hubs.old_names["gpt2"] = "openai-community/gpt2"

    cli("get", "hf://lab/gpt2")
    cli("get", "hf://lab/secret", env={"HF_TOKEN": TOKEN})

    assert run(file_of("a", "gpt2"), "--offline").out.split() == ["403"]
    assert not any("/models/secret" in path for path in hubs.listings())


@pytest.mark.slow
def test_a_recording_by_a_short_name_replays(run, cli, hubs, tmp_path):
    hubs.hf["openai-community/gpt2"] = Repo({"a": b"a"})
    hubs.old_names["gpt2"] = "openai-community/gpt2"
    cli("get", "hf://openai-community/gpt2")

    run(file_of("a", "gpt2"), "--record", "paper")
    cli("bundle", "paper", "--out", "b.tar")
    cli("import", "b.tar", "--cache", "there")

    assert run(file_of("a", "gpt2"), "--offline", "--cache", "there").out.strip() == sha256(b"a")


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_the_clients_own_offline_mode_is_named_as_the_cause(client, cli, hubs, variable):
    hubs.hf["lab/model"] = Repo({"a": b"a"})
    cli("get", "hf://lab/model")

    done = client("hub.hf_hub_download('lab/model', 'a')", env={variable: "1"}, exit=1)

    assert f"With {variable} set" in done.err and "dsfetch run --offline" in done.err


@pytest.mark.parametrize(("value", "code", "is_said"), [("True", 1, 1), ("0", 1, 0), ("1", 0, 0)])
def test_that_mode_is_named_only_if_it_is_on_and_the_command_fails(cli, value, code, is_said):
    command = [sys.executable, "-c", f"exit({code})"]

    done = cli("run", "--", *command, env={"HF_DATASETS_OFFLINE": value}, exit=code)

    assert done.err.count("HF_DATASETS_OFFLINE") == is_said


@pytest.mark.parametrize(
    ("url", "owner"),
    [
        ("https://huggingface.co/gpt2/resolve/main/a/b.json", "hf://gpt2"),
        ("https://hf-mirror.com/datasets/a/b/resolve/v1/c?download=true", "hf://datasets/a/b"),
        ("https://huggingface.co/api/models/a/b?expand=likes", "hf://a/b"),
        ("https://huggingface.co/api/datasets/a/b/tree/main/c", "hf://datasets/a/b"),
        ("https://huggingface.co/api/datasets/a/b/paths-info/main", "hf://datasets/a/b"),
        ("https://huggingface.co/api/models/gpt2/refs", "hf://gpt2"),
        ("https://huggingface.co/a/b/blob/main/c", "hf://a/b"),
        ("https://huggingface.co/api/whoami-v2", ""),
        ("https://huggingface.co/", ""),
        ("https://example.org/a/b/resolve/main/c", ""),
        ("https://[", ""),
    ],
)
def test_a_url_names_its_repository(url, owner):
    assert Hub.owner_of(url) == owner
