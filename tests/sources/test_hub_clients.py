"""The hubs' own clients: against our stand-ins for the hubs, and with dsfetch as the Hub."""

import os
import sys
from pathlib import Path

import pytest
import requests

from conftest import Command
from support.child import ONLY_LOOPBACK
from support.files import contents, noise, sha256, write
from support.hubs import TOKEN, Repo, git_id

FILES = {
    "README.md": b"---\nlicense: mit\n---\n# Words\n",
    "data/train.csv": b"word,label\n" + b"".join(b"w%d,%d\n" % (n, n % 2) for n in range(20_000)),
    "data/test.csv": b"word,label\nx,0\ny,1\n",
}
WORDS = "hf://datasets/lab/words"
QUIET = {
    "HF_HUB_DISABLE_UPDATE_CHECK": 1,
    "HF_UPDATE_DOWNLOAD_COUNTS": 0,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "HF_HUB_DISABLE_PROGRESS_BARS": 1,
}
LOADER = """
import datasets, huggingface_hub, os
words = datasets.load_dataset("lab/words")
stream = datasets.load_dataset("lab/words", split="test", streaming=True)
folder = huggingface_hub.snapshot_download("lab/words", repo_type="dataset")
print(len(words["train"]), next(iter(stream))["word"], sorted(os.listdir(folder)))
"""
LOADED = "20000 x ['README.md', 'data']"
python = Command([sys.executable])


@pytest.fixture
def words(hubs):
    hubs.hf["datasets/lab/words"] = repo = Repo(FILES)
    return repo


@pytest.fixture
def far(tmp_path):
    """The keywords for a machine that has nothing: no cache, no project and no proxy."""
    (home := tmp_path.with_name(tmp_path.name + "-far")).mkdir()
    env = {"HOME": home, "DSFETCH_HOME": home / "cache", "HTTP_PROXY": "", "HTTPS_PROXY": ""}
    # datasets also tries a host that is named after the endpoint. The guard refuses that.
    return {"cwd": home, "env": env | QUIET | {"GUARD_LOG": home / "names"}}


CLIENTS = {
    "huggingface_hub": "from huggingface_hub import snapshot_download as get\n"
    "get('lab/words', repo_type='dataset', local_dir='out')",
    "modelscope": "from modelscope_hub import HubApi\n"
    "HubApi().download_repo('lab/words', 'dataset', local_dir='out')",
    "modelscope model": "from modelscope_hub import HubApi\n"
    "HubApi().download_repo('lab/words', 'model', local_dir='out')",
    "kagglehub": "import kagglehub; kagglehub.dataset_download('lab/words', output_dir='out')",
    **{
        name: f"import pooch; pooch.retrieve('doi:{doi}/README.md', None, 'README.md', 'out')"
        for name, doi in [
            ("zenodo", "10.5281/zenodo.12345"),
            ("figshare", "10.6084/m9.figshare.12345.v1"),
            ("dataverse", "10.7910/DVN/X"),
        ]
    },
}


@pytest.mark.system
@pytest.mark.parametrize("client", CLIENTS)
def test_a_services_client_works_against_our_stand_in_for_it(hubs, words, ca, client):
    hubs.page_size, hubs.modelscope = 2, {"datasets/lab/words": words, "lab/words": words}
    hubs.kaggle, hubs.records = {"lab/words": words}, {"12345": words, "dataverse": words}

    python("-c", CLIENTS[client], env=QUIET | {"REQUESTS_CA_BUNDLE": ca.path})

    got = {name: data for name, data in contents("out").items() if not name.startswith(".")}
    assert got == (FILES if "pooch" not in CLIENTS[client] else {"README.md": FILES["README.md"]})


@pytest.mark.system
@pytest.mark.parametrize("how", ["add", "address", "record"])
def test_the_real_clients_load_a_bundle_where_there_is_no_route(cli, hubs, words, far, how):
    script = write(Path("train.py").absolute(), LOADER)
    if how == "record":
        assert (
            cli("run", "--record", "words", sys.executable, script, env=QUIET).out.strip() == LOADED
        )
    elif how == "add":
        cli("add", "words", WORDS)
    cli("bundle", WORDS if how == "address" else "words", "--out", far["cwd"] / "b.tar")
    cli("import", "b.tar", **far)
    dsfetch, alone = " ".join(cli.program), Command(ONLY_LOOPBACK)
    served = (
        f"{dsfetch} serve --offline --port 8000 -q >ready &"
        "until [ -s ready ]; do sleep 0.1; done; "
        f"HF_HOME=second HF_ENDPOINT=http://127.0.0.1:8000/hf {sys.executable} {script}; kill $!"
    )

    assert (
        alone(*cli.program, "run", "--offline", sys.executable, script, **far).out.strip() == LOADED
    )
    assert alone("sh", "-c", served, **far).out.strip() == LOADED


@pytest.mark.system
def test_run_gives_the_hubs_client_a_mirror_and_only_the_files_that_it_asks_for(run, hubs):
    weights = noise(3_000_000)
    hubs.hf["lab/model"] = Repo({"a.bin": weights, "b.bin": noise(3_000_000, 1)})
    hubs.proxy.blocked, hubs.faults.cut_after = ["huggingface.co"], 1_000_000
    code = """
        import huggingface_hub as hub
        path = hub.hf_hub_download("lab/model", "a.bin")
        print(hashlib.sha256(open(path, "rb").read()).hexdigest())
        print(hub.file_exists("lab/model", "absent"), hub.model_info("lab/model").tags)
    """

    done = run(code, "--mirror", "cn", env=QUIET)

    assert done.out.splitlines() == [sha256(weights), "False ['license:mit']"]
    assert "fetched and verified: 1 file of hf://lab/model" in done.err and hubs.sent < 4_000_000


@pytest.mark.system
def test_under_run_a_token_in_the_code_works_and_the_hubs_errors_are_its_own(run, hubs):
    hubs.hf["lab/model"] = Repo({"a.bin": noise(200_000)}, gated=True)
    code = f"""
        import huggingface_hub as hub
        for name, token in (("lab/absent", None), ("lab/model", None), ("lab/model", "{TOKEN}")):
            try: print(os.path.getsize(hub.hf_hub_download(name, "a.bin", token=token)))
            except Exception as error: print(type(error).__name__)
    """

    done = run(code, env=QUIET)

    assert done.out.split() == ["RepositoryNotFoundError", "GatedRepoError", "200000"]
    assert "fetched and verified" in done.err


@pytest.mark.system
def test_import_takes_in_the_clients_own_cache(cli, hubs, words, far):
    python("-c", LOADER, env=QUIET)
    hubs.close()

    assert "is complete" in cli("import", Path.home() / ".cache/huggingface", **far).out
    assert cli("run", "--offline", sys.executable, "-c", LOADER, **far).out.strip() == LOADED


def hub_cache(repo, *, links=True):
    folder = Path("hub/datasets--lab--words").absolute()
    write(folder / "refs/main", repo.commit)
    for name, data in repo.files.items():
        path = write(folder / "snapshots" / repo.commit / name, data)
        if links:
            blob = write(
                folder / "blobs" / (sha256(data) if len(data) > 999 else git_id(data)), data
            )
            path.unlink()
            path.symlink_to(os.path.relpath(blob, path.parent))
    write(folder / "blobs/abc.incomplete", b"part")
    return folder


@pytest.mark.parametrize("links", [True, False])
def test_an_imported_cache_serves_offline_and_saves_the_download_online(cli, hubs, words, links):
    hub_cache(words, links=links)

    assert ("not verified" in cli("import", "hub").err) != links

    hint = cli("get", WORDS, "--offline", exit=3).err  # nothing says that these are all its files
    name = hint.partition("For just those files, use ")[2].split()[0]
    assert contents(cli.path("get", name, "--offline")) == FILES
    assert contents(cli.path("get", WORDS)) == FILES and hubs.sent == 0


def test_a_damaged_file_in_that_cache_is_named_and_left(cli, hubs, words):
    data = FILES["data/train.csv"]
    write(hub_cache(words) / "blobs" / sha256(data), data[::-1])

    assert "train.csv" in cli("import", "hub/datasets--lab--words", exit=4).err
    assert contents(cli.path("get", WORDS)) == FILES and hubs.sent == len(data)


@pytest.mark.slow
def test_serve_answers_for_what_it_has_and_for_others_only_by_flag(cli, serve, hubs, words):
    hubs.hf |= {"lab/other": Repo({"a": b"a"}), "lab/gated": Repo({"a": b"a"}, gated=True)}
    cli("add", "words", WORDS)
    cli("get", "hf://lab/gated", env={"HF_TOKEN": TOKEN})
    session = requests.Session()
    session.trust_env = False

    def ask(server, path):
        reply = session.get(f"{server.url}hf/{path}")
        return reply.headers.get("X-Error-Code") or reply.content

    plain, open_to_all = serve("--no-any-repository"), serve()

    assert ask(plain, "datasets/lab/words/resolve/main/data/train.csv") == FILES["data/train.csv"]
    assert ask(plain, f"datasets/lab/words/resolve/{words.commit}/absent") == "EntryNotFound"
    assert ask(plain, "lab/other/resolve/main/a") == "RepoNotFound"
    assert ask(open_to_all, "lab/other/resolve/main/a") == b"a"
    hubs.hf["lab/other"] = Repo({"a": b"new"})
    cli("get", "hf://lab/other", "--update")
    assert ask(plain, "lab/other/resolve/main/a") == b"new"
    assert ask(open_to_all, "lab/other/resolve/v9/a") == "RevisionNotFound"
    assert ask(plain, "lab/gated/resolve/main/a") == "GatedRepo"
    assert ask(serve("--include-gated"), "lab/gated/resolve/main/a") == b"a"
    env = {"HF_ENDPOINT": plain.url + "hf", "NO_PROXY": "127.0.0.1"}
    assert contents(cli.path("get", WORDS, "--no-fallback", "--cache", "student", env=env)) == FILES


@pytest.mark.slow
def test_under_run_a_branch_is_fresh_unless_the_project_pins_it(run, cli, hubs, words):
    code = "show('https://huggingface.co/datasets/lab/words/resolve/main/data/test.csv')"
    cli("get", WORDS)
    write(Path("project/dsfetch.toml"), "")
    cli("add", "words", f"{WORDS}/README.md", cwd="project")
    hubs.hf["datasets/lab/words"] = Repo({"data/test.csv": b"new"}, older=[words])

    assert run(code).out.strip() == sha256(b"new")
    assert contents(cli.path("get", WORDS, "--offline")) == FILES
    inside = run(code, cwd="project")
    assert (
        inside.out.strip() == sha256(FILES["data/test.csv"]) and "from this project" in inside.err
    )


@pytest.mark.slow
def test_under_run_a_silent_hub_is_not_waited_for_if_the_repository_is_known(run, cli, hubs, words):
    cli("get", WORDS)
    hubs.faults.stall, hubs.hook, hubs.proxy.blocked = True, None, ["hf-mirror.com"]

    done = run(
        "show('https://huggingface.co/datasets/lab/words/resolve/main/README.md', timeout=3)"
    )

    assert done.out.strip() == sha256(FILES["README.md"]) and "does not answer" in done.err


def test_serve_completes_an_imported_part_from_the_hub(cli, serve, hubs, words):
    (hub_cache(words) / "snapshots" / words.commit / "data/test.csv").unlink()
    cli("import", "hub")
    path, direct = "hf/datasets/lab/words/resolve/main/data/test.csv", {"proxies": {"http": ""}}

    unknown = requests.get(serve("--no-any-repository").url + path, **direct)
    assert unknown.status_code == 424 and "Only a part" in unknown.json()["error"]
    reply = requests.get(serve("--any-repository").url + path, **direct)
    assert reply.content == FILES["data/test.csv"]
