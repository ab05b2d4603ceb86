"""With the lab's server as the mirror, a student needs no other route, and can do without it."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import dsfetch
from dsfetch.transfer.policy.tuning import Tuning
from support.child import SCRIPT_START, everything_under
from support.files import contents, noise, sha256, write
from support.hubs import TOKEN, Repo
from support.lab import ask
from support.programs import wait_until

pytestmark = pytest.mark.slow
DATA = noise(3_000_000)
URL = "https://files.example.org/a.bin"
ALLOW = ("--allow-host", "*.example.org")
FILES = {"README.md": b"# Words\n", "data/train.csv": b"word,label\n" + b"w,1\n" * 50_000}
WORDS = "hf://datasets/lab/words"
RESOLVE = "https://huggingface.co/datasets/lab/words/resolve/main/"


def test_each_command_takes_the_hub_through_the_server_and_one_copy_crosses(cli, run, hubs, lab):
    hubs.hf["datasets/lab/words"] = Repo(FILES)
    lab()

    first = cli("get", WORDS, "--cache", "1")
    assert contents(Path(first.out.strip())) == FILES and "no copy" not in first.err
    assert contents(cli.path("get", WORDS, "--cache", "2", "--no-fallback")) == FILES
    assert len(dsfetch.load(WORDS, split="train", cache="3")) == 50_000
    cli("bundle", WORDS, "--out", "b.tar", "--cache", "4")
    cli("add", "words", WORDS, "--cache", "5")
    got = cli.path("get", RESOLVE + "README.md", "--cache", "6")
    assert got.read_bytes() == FILES["README.md"]
    Path("dsfetch.toml").unlink()
    done = run(f"show('{RESOLVE}data/train.csv'); show('{RESOLVE}absent')", "--cache", "7")
    assert done.out.split() == [sha256(FILES["data/train.csv"]), "404"]
    assert hubs.sent == sum(map(len, FILES.values()))


def test_an_allowed_url_crosses_once_for_get_run_enable_and_a_projects_pin(cli, run, web, lab):
    origin = web()
    lab(*ALLOW)
    script = f"import dsfetch\nwith dsfetch.enable(cache='4'): show('{URL}')"

    done = cli("get", URL, "--cache", "1")
    assert Path(done.out.strip()).read_bytes() == DATA and "Nothing was verified" in done.err
    assert cli.path("get", URL, "--sha256", sha256(DATA), "--cache", "2").read_bytes() == DATA
    done = run(f"show('{URL}'); show('{URL}x')", "--cache", "3")
    assert done.out.split() == [sha256(DATA), "404"] and "not verified" in done.err
    assert python(script) == sha256(DATA)
    assert "404" in cli("get", URL + "x", exit=3).err
    assert origin.sent == len(DATA)


def python(script):

    return subprocess.check_output([sys.executable, "-c", SCRIPT_START + script], text=True).strip()


@pytest.mark.parametrize(
    "address",
    ["modelscope://datasets/lab/words", "doi:10.5281/zenodo.12345", "kaggle://datasets/lab/words"],
)
def test_other_services_work_once_their_hosts_are_allowed(cli, hubs, lab, address):
    repo = Repo({name.replace("/", "-"): data for name, data in FILES.items()})
    hubs.modelscope["datasets/lab/words"] = hubs.kaggle["lab/words"] = hubs.records["12345"] = repo
    hosts = ("modelscope.cn", "*.modelscope.cn", "doi.org", "zenodo.org", "*.kaggle.com")
    hubs.faults.etag = '"1"'
    lab(*(f"--allow-host={host}" for host in (*hosts, "storage.example")))

    assert contents(cli.path("get", address, "--cache", "1")) == repo.files
    sent = hubs.sent
    assert contents(cli.path("get", address, "--cache", "2")) == repo.files
    assert hubs.sent - sent < 100


def test_the_servers_token_goes_with_each_request_and_a_lack_of_it_is_named(cli, run, web, lab):
    origin = web()
    server = lab(*ALLOW, "--token", "sesame")
    with_token = {"DSFETCH_MIRROR": server.url.replace("//", "//guest:sesame@")}

    assert cli.path("get", URL, env=with_token).read_bytes() == DATA
    assert run(f"show('{URL}')", "--cache", "2", env=with_token).out.strip() == sha256(DATA)
    assert not any(seen.headers["Authorization"] for seen in origin.requests)
    origin.proxy.blocked = ["files.example.org"]
    assert "wants a token" in cli("get", URL, "--cache", "3", env=server.own_route, exit=3).err


def test_a_student_with_a_wrong_token_is_told_once_and_goes_on(cli, mirror, register, lab):
    register("words", FILES, mirror(FILES))
    server = lab("--token", "sesame")

    done = cli("get", "words", "--mirror", server.url.replace("//", "//guest:stale@"))

    assert contents(Path(done.out.strip())) == FILES
    assert done.err.count("refuses your token") == 1 and "stale" not in done.err


def test_the_log_has_the_urls_that_were_answered_and_no_private_name(cli, hubs, lab):
    hubs.hf |= {"datasets/lab/words": Repo(FILES), "lab/closed": Repo({"a": b"a"}, private=True)}
    server = lab()

    ask(server, RESOLVE + "README.md")
    ask(server, "https://huggingface.co/api/models/lab/closed")

    assert f"GET {RESOLVE}README.md 200" in server.log() and "closed" not in server.log()


def test_a_server_gets_everything_through_another(cli, web, lab, serve, tmp_path):
    origin, own = web(), write(tmp_path / "first/source/chars.bin", b"chars")
    cli("add", "chars", own, "--cache", tmp_path / "server", cwd=tmp_path / "first")
    first = lab(*ALLOW, cwd=tmp_path / "first")
    (second := tmp_path / "second").mkdir()
    place = {"cwd": second, "env": {"DSFETCH_HOME": second / "cache", "DSFETCH_MIRROR": ""}}
    cli("add", "chars", "--mirror", first.url, **place)
    env = {"DSFETCH_MIRROR": serve(*ALLOW, "--mirror", first.url, **place).url}

    assert contents(cli.path("get", "chars", env=env)) == {"chars.bin": b"chars"}
    assert cli.path("get", URL, env=env).read_bytes() == DATA and origin.sent == len(DATA)


def test_status_and_info_say_that_a_projects_pin_has_a_newer_version(cli, lab, tmp_path):
    def publish(version):
        source = write(tmp_path / "admin/source/chars.txt", version.encode())
        cli("add", f"chars@{version}", source, "--cache", tmp_path / "server", cwd=admin)

    admin = tmp_path / "admin"
    publish("w1")
    lab(cwd=admin)
    cli("add", "chars")
    cli("get", "chars")
    assert not cli("status", "chars").err
    publish("w2")

    wait_until(lambda: "chars@w2" in cli("status", "chars").err, 20)
    assert "dsfetch add chars --update" in cli("info", "chars").err
    assert "w2" not in cli("info", "chars@w1").err + cli("get", "chars").err


def test_a_server_that_only_a_project_names_is_told_of_no_url(cli, web, lab, monkeypatch):
    web()
    server = lab(*ALLOW)
    monkeypatch.delenv("DSFETCH_MIRROR")
    write(Path("dsfetch.toml"), f'prefer = ["{server.url}"]\n')

    assert cli.path("get", URL, env=server.own_route).read_bytes() == DATA
    assert "_url" not in server.log()


def test_a_static_mirror_is_asked_once_what_it_offers(cli, web, mirror):
    web({"a.bin": b"a", "b.bin": b"b", "c.bin": b"c"})
    static, env = mirror({}), {"NO_PROXY": "127.0.0.1"}
    cli("get", URL)

    for name in ("b.bin", "c.bin"):
        done = cli("get", URL.replace("a.bin", name), "--mirror", static.url, env=env)
        assert "mirror" not in done.err
    assert [seen.path for seen in static.requests] == ["/_url/hosts.json"]


def test_another_host_is_asked_directly_and_if_that_fails_the_flag_is_named(cli, run, web, lab):
    origin, other = web(), "https://other.example/a.bin"
    server = lab(*ALLOW)

    done = cli("get", other, env=server.own_route)
    assert "mirror" not in done.err and "other.example" not in server.log()
    origin.proxy.blocked = ["other.example"]
    failed = cli("get", other, "--cache", "2", env=server.own_route, exit=3)
    assert "admin can add: --allow-host other.example" in failed.err
    failed = run(f"show('{other}')", "--cache", "2", env=server.own_route)
    assert "admin can add: --allow-host other.example" in failed.err


def test_logins_and_secret_urls_never_reach_the_server(cli, run, web, lab):
    origin = web()
    server = lab(*ALLOW)
    env = server.own_route

    cli("get", URL + "?token=s3cr3tT0k3nValue", env=env)
    cli("get", URL.replace("//", "//me:s3cr3t@"), "--cache", "2", env=env)
    run(f"show('{URL}', Authorization='Bearer s3cr3t'); show('{URL}', Cookie='a=s3cr3t')", env=env)
    write(Path.home() / ".netrc", "machine files.example.org login me password s3cr3t\n")
    cli("get", URL, "--cache", "3", env=env)

    assert "_url/get" not in server.log() and origin.sent >= 5 * len(DATA)
    assert ask(server, URL + "?token=s3cr3tT0k3nValue").status_code == 400
    assert "s3cr3t" not in server.log() and b"s3cr3t" not in everything_under(server.cache)


def test_with_a_hub_token_what_is_public_is_shared_and_the_rest_goes_directly(cli, run, hubs, lab):
    hubs.hf |= {"datasets/lab/words": Repo(FILES), "lab/closed": Repo({"a": b"a"}, private=True)}
    server, env = lab(), {"HF_TOKEN": TOKEN}

    assert contents(cli.path("get", WORDS, env=env)) == FILES
    code = f"show('{RESOLVE}README.md', Authorization='Bearer {TOKEN}')"
    assert run(code, "--cache", "2").out.strip() == sha256(FILES["README.md"])
    assert not any(seen.headers["Authorization"] for seen in hubs.requests)
    assert contents(cli.path("get", "hf://lab/closed", env=env | server.own_route)) == {"a": b"a"}
    assert "private" in cli("get", "hf://lab/closed", "--cache", "3", exit=3).err


@pytest.mark.slow
def test_a_server_that_only_a_project_names_never_hears_a_private_name(cli, hubs, mirror):
    hubs.hf["lab/closed"] = Repo({"a": b"a"}, private=True)
    server = mirror({})
    write(Path("dsfetch.toml"), f'prefer = ["lab"]\n[mirrors.lab]\nurl = "{server.url}"\n')

    folder = cli.path("get", "hf://lab/closed", env={"HF_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1"})

    assert contents(folder) == {"a": b"a"} and not server.requests


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["refused", "silent"])
def test_with_the_server_down_clients_go_on_and_say_so_once(cli, run, hubs, lab, how):
    files = {f"{n}.txt": b"%d" % n for n in range(30)}
    hubs.hf["lab/many"] = Repo(files)
    server = lab()
    server.send_signal(how)
    cli("gc")

    done = cli("get", "hf://lab/many", env=server.own_route)
    assert contents(Path(done.out.strip())) == files and done.err.count("is down") == 1
    done = run("show('https://huggingface.co/lab/many/resolve/main/1.txt')", env=server.own_route)
    assert done.out.strip() == sha256(b"1") and done.err.count("is down") == 1


@pytest.mark.parametrize(
    ("command", "how"), [("get", signal.SIGKILL), ("get", signal.SIGSTOP), ("run", signal.SIGKILL)]
)
def test_when_the_server_dies_in_a_file_the_rest_comes_directly(cli, run, web, lab, command, how):
    origin = web(total_rate=2e6)
    server = lab(*ALLOW)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (origin.wait_until_sent(1_500_000), server.send_signal(how)))
        if command == "get":
            done = cli.finish(cli.start("get", URL, env=server.own_route))
            assert Path(done.out.strip()).read_bytes() == DATA
        else:
            done = run(f"show('{URL}')", env=server.own_route)
            assert done.out.strip() == sha256(DATA)

    assert done.err.count("is down") == 1
    assert max(seen.range_start for seen in origin.requests) > 1_000_000


@pytest.fixture
def impatient(monkeypatch):
    """The test's own commands wait less long for what is silent."""
    monkeypatch.setattr("dsfetch.transfer_setup.Tuning", partial(Tuning, next_group_after=2))
    monkeypatch.setattr("dsfetch.transfer.protocols.gateway._QUIET_SECONDS", 0.5)
    monkeypatch.setattr("dsfetch.transfer.protocols.gateway._ANSWER_SECONDS", 2)


def test_files_that_wait_their_turn_stay_with_a_server_whose_uplink_stalls(
    cli, mirror, register, lab, impatient
):
    files = {f"{n}.bin": noise(70_000, n) for n in range(12)}
    register("many", files, origin := mirror(files))
    lab()
    origin.hook = lambda handler: time.sleep(max(0, flows_at - time.monotonic()))
    flows_at = time.monotonic() + 4

    done = cli("get", "many")

    assert contents(Path(done.out.strip())) == files and f":{origin.port}" not in done.err


def test_a_server_that_freezes_while_it_pulls_is_left(cli, mirror, register, lab, impatient):
    register("one", {"a.bin": DATA}, origin := mirror({"a.bin": DATA}, total_rate=2e6))
    server = lab()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (origin.wait_until_sent(2_500_000), server.send_signal(signal.SIGSTOP)))
        done = cli("get", "one", "--timeout", "1h")

    assert contents(Path(done.out.strip())) == {"a.bin": DATA} and done.err.count("is down") == 1


def test_a_server_that_is_back_is_used_at_once(cli, web, lab):
    web()
    server = lab(*ALLOW)
    server.kill(), server.wait()
    nowhere = {"GUARD_LOG": "tried"}

    assert "is down" in cli("get", URL, "--retries", 0, env=nowhere, exit=3).err
    lab(*ALLOW, "--port", server.url.split(":")[2].strip("/"))
    assert cli.path("get", URL).read_bytes() == DATA


def test_twenty_students_with_no_route_cost_one_copy_of_everything(
    cli, hubs, lab, mnist, tmp_path, monkeypatch
):
    repo = {"config.json": b"{}", "model.bin": noise(4_000_000, 1)}
    own = {"chars.bin": noise(1_000_000, 2)}
    hubs.hf["lab/model"], hubs.faults.etag, hubs.faults.total_rate = Repo(repo), '"1"', 8e6
    hubs.files |= {"a.bin": DATA, **mnist}
    answer_as_a_hub = hubs.hook
    hubs.hook = lambda h: h.path.rpartition("/")[2] not in ("a.bin", *mnist) and answer_as_a_hub(h)
    source = write(tmp_path / "admin/source/chars.bin", own["chars.bin"])
    cli("add", "chars", source, "--cache", tmp_path / "server", cwd=tmp_path / "admin")
    # The students share the server's processor here. While it waits, loopback takes megabytes from
    # a request that a second connection has relieved. On real links, the simulator bounds it.
    lab(*ALLOW, "--connections", "1", cwd=tmp_path / "admin")
    wanted = {"mnist": mnist, "hf://lab/model": repo, "chars": own}
    # On a busy machine, a student may try other mirrors too. The guard refuses them all.
    monkeypatch.setenv("GUARD_LOG", str(tmp_path / "tried"))
    names, commands = list(wanted) * 2, []
    for number in range(20):  # each in an order of her own, and with the URL beside them
        for asked in ([URL], [*names[number % 3 :][:3], "--no-unpack"]):
            commands.append((asked, process := cli.start("get", *asked, "--cache", f"c{number}")))
            os.setpriority(os.PRIO_PROCESS, process.pid, 5)  # as if on another machine

    for asked, process in commands:
        paths = list(map(Path, cli.finish(process).out.splitlines()))
        if asked == [URL]:
            assert paths[0].read_bytes() == DATA
        else:
            assert list(map(contents, paths)) == [wanted[name] for name in asked[:3]]
    distinct = sum(map(len, (*mnist.values(), *repo.values(), DATA)))
    assert distinct <= hubs.sent <= 1.05 * distinct
