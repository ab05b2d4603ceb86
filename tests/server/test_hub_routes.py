"""The Hub on the server: any public repository, with branches that move."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import dsfetch
from conftest import Command
from dsfetch.resolving.hf_repositories import LookupPolicy, Repositories
from dsfetch.session import Session
from dsfetch.sources import huggingface
from support.files import contents, sha256
from support.hubs import TOKEN, Repo
from support.mirror import unused_port

pytestmark = pytest.mark.slow
OLD, NEW = {"a.txt": b"old"}, {"a.txt": b"new"}
QUIET = {"HF_HUB_DISABLE_UPDATE_CHECK": 1, "HF_HUB_DISABLE_PROGRESS_BARS": 1}


def main_of(server):
    return requests.get(server.url + "hf/lab/model/resolve/main/a.txt").content


def test_main_moves_by_itself_and_stays_when_the_hub_is_out_of_reach(hubs, lab):
    hubs.hf["lab/model"] = old = Repo(OLD)
    server = lab(env={"GUARD_FAST_CLOCK": 30})
    assert main_of(server) == b"old"
    hubs.hf["lab/model"] = Repo(NEW, older=[old])

    assert any(hubs.closed.wait(0.2) or main_of(server) == b"new" for _ in range(30))
    hubs.proxy.close()
    assert main_of(lab()) == b"new"


def test_update_moves_main_at_once_and_twenty_clients_make_one_request(hubs, lab):
    hubs.hf["lab/model"] = old = Repo(OLD)
    lab()
    assert contents(dsfetch.get("hf://lab/model")) == OLD
    hubs.hf["lab/model"] = Repo(NEW, older=[old])
    hubs.requests.clear()

    with ThreadPoolExecutor(20) as pool:
        got = pool.map(
            lambda n: dsfetch.get("hf://lab/model", update=True, cache=f"c{n}"), range(20)
        )

    assert all(contents(folder) == NEW for folder in got)
    assert sum("lab/model/revision/main" in path for path in hubs.listings()) <= 2


def test_the_servers_token_is_used_only_with_include_gated(hubs, lab):
    hubs.hf |= {"lab/model": Repo(OLD), "lab/closed": Repo(OLD, private=True)}
    closed, env = "hf/lab/closed/resolve/main/a.txt", {"HF_TOKEN": TOKEN}
    server = lab(env=env)

    assert main_of(server) == b"old" and requests.get(server.url + closed).status_code == 401
    assert not any(seen.headers["Authorization"] for seen in hubs.requests)
    assert requests.get(lab("--include-gated", env=env).url + closed).content == b"old"


def test_what_a_closed_server_lacks_comes_directly(cli, hubs, lab):
    hubs.hf["lab/model"] = Repo(OLD)
    server = lab("--no-any-repository")

    assert contents(cli.path("get", "hf://lab/model", env=server.own_route)) == OLD
    assert not list(server.cache.glob("blobs/*/*"))


def test_only_the_latest_repositories_stay_in_memory(hubs):
    hubs.hf |= {f"lab/m{n}": Repo({"a": b"%d" % n}) for n in range(4)}
    addresses = [huggingface.parse(f"hf://{name}") for name in hubs.hf]
    with Session({}) as session:
        repositories = Repositories(session, LookupPolicy(True, True, False))
        for address in (*addresses, addresses[0]):
            repositories.find(address).result()
        repositories.trim(2, 100)

    assert list(map(repositories.has_found, addresses)) == [True, False, False, True]


ASKS = """
import huggingface_hub as hub
api, kind = hub.HfApi(), {"repo_type": "dataset"}
found = api.get_paths_info("lab/words", ["data", "data/a.csv", "absent"], **kind)
print([(item.path, getattr(item, "size", None)) for item in found])
print([(ref.name, ref.target_commit) for ref in api.list_repo_refs("lab/words", **kind).branches])
print(api.auth_check("lab/words", **kind))
"""


@pytest.mark.system
def test_the_hubs_client_gets_paths_refs_and_access(cli, hubs, lab):
    hubs.hf["datasets/lab/words"] = repo = Repo({"data/a.csv": b"a,b\n", "data/b.csv": b""})
    main = {"name": "main", "ref": "refs/heads/main", "targetCommit": repo.commit}
    refs = {"branches": [main], "tags": [], "converts": []}
    hubs.canned["/refs"] = 200, json.dumps(refs).encode()
    server = lab()
    expected = f"[('data', None), ('data/a.csv', 4)]\n[('main', '{repo.commit}')]\nNone\n"

    env = QUIET | {"HF_ENDPOINT": server.url + "hf"}
    assert Command([sys.executable])("-c", ASKS, env=env).out == expected
    assert cli("run", sys.executable, "-c", ASKS, env=QUIET).out == expected
    assert cli("run", "--offline", sys.executable, "-c", ASKS, env=QUIET).out == expected


@pytest.mark.system
def test_load_dataset_under_run_needs_no_route_but_to_the_server(cli, hubs, lab):
    hubs.hf["datasets/lab/words"] = Repo({"README.md": b"# W\n", "train.csv": b"a,b\n1,2\n"})
    lab()
    code = "import datasets; print(datasets.load_dataset('lab/words')['train'][0])"

    assert cli("run", sys.executable, "-c", code, env=QUIET).out == "{'a': 1, 'b': 2}\n"


def test_a_server_that_is_its_own_mirror_does_not_wait_for_itself(hubs, lab):
    hubs.hf["lab/model"] = Repo(OLD)
    port = unused_port()
    env = {"DSFETCH_MIRROR": f"http://127.0.0.1:{port}/", "NO_PROXY": "127.0.0.1"}

    assert main_of(lab("--port", port, env=env)) == b"old"


def test_of_a_large_repository_only_the_wanted_file_is_looked_up(run, hubs, lab):
    hubs.hf["lab/many"] = Repo({f"{n}.txt": b"%d" % n for n in range(1200)})
    lab()

    done = run("show('https://huggingface.co/lab/many/resolve/main/7.txt')")

    assert done.out.strip() == sha256(b"7") and not any("/tree/" in p for p in hubs.listings())
