"""GitHub's repositories, folders and releases."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

import dsfetch
from dsfetch.sources import git_attributes
from dsfetch.sources.services import parse_address
from support.files import contents, noise, sha256, write
from support.github import TOKEN, GitHub, GitRepo, InLfs, Link, Submodule

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="the stand-in needs git")

REPO, PAGE = "github://lab/data", "https://github.com/lab/data"
DATA = {"train.csv": b"x,y\n1,2\n", "图 1+#%.bin": InLfs(noise(5000)), "deep/empty": b""}
FILES = {".gitattributes": b"*.bin filter=lfs -text\n"} | {f"data/{n}": d for n, d in DATA.items()}
ASSETS = {"a.zip": b"PK\5\6" + bytes(18), "b.bin": noise(3000)}


@pytest.fixture
def github(closing, proxy):
    server = closing(GitHub())
    server.proxy = proxy(server)
    return server


@pytest.fixture
def repo(github, tmp_path):
    github.repos["lab/data"] = made = GitRepo(tmp_path / "origin.git", releases={"v/1": ASSETS})
    made.head = made.commit(FILES)
    return made


def pins(cli, address, **keywords):
    return {file["name"]: file for file in cli.json("info", address, **keywords)["files"]}


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        (f"{PAGE}.git", REPO),
        ("github.com/lab/data/?tab=readme-ov-file#use", REPO),
        ("github://lab/data.js/a b/", "github://lab/data.js/a b"),
        (f"{REPO}@fix%2Fa/b", f"{REPO}@fix/a/b"),
        (f"{PAGE}/tree/fix/a/b%20c%23?x=1", f"{REPO}@fix/a/b c#"),
        (f"{PAGE}/releases", f"{PAGE}/releases/latest"),
        (f"{PAGE}/releases/tag/v%2F1%2B2", f"{PAGE}/releases/tag/v/1%2B2"),
        ("https://www.kaggle.com/c/titanic/data?select=a.csv", "kaggle://competitions/titanic"),
        (f"{PAGE}/blob/main/a.csv", None),
        (f"{PAGE}/raw/main/a.csv", None),
        (f"{PAGE}/releases/download/v1/a.zip", None),
        (f"{PAGE}/releases/latest/download/a.zip", None),
        (f"{PAGE}/archive/refs/heads/main.zip", None),
        ("https://github.com/lab/..", None),
        ("https://github.com/topics/dataset", None),
    ],
)
def test_pages_are_addresses_and_the_urls_of_files_are_not(text, spelled):
    address = parse_address(text)

    assert (address and str(address)) == spelled
    assert not address or parse_address(spelled) == address


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("address", "expected", "private"),
    [
        (f"{PAGE}/tree/main/data", DATA, False),
        (REPO, FILES, True),
        (f"{PAGE}/releases/latest", ASSETS, False),
        (f"{PAGE}/releases/tag/v/1", ASSETS, True),
    ],
)
def test_a_colleague_and_a_bundle_get_the_same_bytes(cli, github, repo, address, expected, private):
    repo.private, env = private, {"GITHUB_TOKEN": TOKEN} if private else {}
    cli("add", "mine", address, env=env)
    repo.commit({"data/train.csv": b"later"})
    github.requests_left = 0

    assert contents(cli.path("get", "mine", "--cache", "colleague", env=env)) == expected
    if private:
        assert "--include-gated" in cli("bundle", "mine", "--out", "b.tar", env=env, exit=2).err
        assert "GITHUB_TOKEN" in cli("get", "mine", "--cache", "stranger", exit=3).err
    cli("bundle", address, "--out", "b.tar", "--include-gated", env=env)
    Path("dsfetch.toml").unlink()
    cli("import", "b.tar", "--cache", "far")
    assert contents(cli.path("get", address, "--cache", "far", "--offline")) == expected


def test_a_repository_takes_few_requests_and_is_pinned_to_its_commit(cli, github, repo):
    head = repo.commit({f"{n}.txt": noise(130, n) for n in range(9)} | FILES)

    listed = pins(cli, REPO)

    assert len(github.api_routes()) == 5 and not github.asked("raw.githubusercontent.com")
    blob_id = repo.git("rev-parse", "main:data/train.csv").decode().strip()
    assert listed["data/train.csv"]["git_sha1"] == blob_id
    large = listed["data/图 1+#%.bin"]
    assert (large["sha256"], large["size"]) == (sha256(noise(5000)), 5000)
    assert pins(cli, f"{REPO}@{head}", env={"GUARD_NO_SOCKETS": 1}) == listed
    repo.commit({"new": b"new"})
    assert list(contents(cli.path("get", REPO, "--update"))) == ["new"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (f"{PAGE}/tree/fix/one/data", {"a": b"branch"}),
        (f"{REPO}@refs/heads/fix/one", {"data/a": b"branch"}),
        (f"{REPO}@fix/data", {"a": b"tag"}),
        ("github://Lab/Data/data/train.csv", {"train.csv": DATA["train.csv"]}),
        ("github://lab/old/data", DATA),
    ],
)
def test_refs_with_slashes_single_files_and_old_names(github, repo, address, expected):
    repo.commit({"data/a": b"branch"}, "heads/fix/one")
    repo.commit({"data/a": b"tag"}, "tags/fix")
    github.renamed["lab/old"] = "lab/data"

    assert contents(dsfetch.get(address)) == expected


def test_a_truncated_listing_is_completed_and_a_folder_needs_only_its_own(cli, github, repo):
    files = {f"{a}/{b}/{c}": f"{a}{b}{c}" for a in ("a", "a.b", "c") for b in "de" for c in "fgh"}
    repo.commit(files)
    github.most_entries = 13

    assert sorted(pins(cli, REPO)) == sorted(files)
    assert len(github.api_routes()) == 6  # the folder that came whole is not asked for again
    github.requests.clear()
    assert len(pins(cli, f"{REPO}/c")) == 6
    assert sum("recursive" in route for route in github.api_routes()) == 1
    github.most_entries = 2
    assert "cut short" in cli("info", REPO, "--update", exit=4).err


@pytest.mark.slow
def test_links_give_their_targets_and_what_is_left_out_is_named(cli, repo):
    modules = '[submodule "x"]\n\tpath = set/sub\n\turl = git@github.com:lab/other.git\n'
    links = {"file": "../data/图 1+#%.bin", "dir": "../data/deep/", "chain": "dir/../train.csv"}
    lost = {"up": "..", "self": "self", "out": "../../x", "root": "/etc/hosts", "gone": "nothing"}
    more = {f"set/{name}": Link(target) for name, target in (links | lost).items()}
    repo.commit(FILES | more | {".gitmodules": modules, "set/sub": Submodule("a" * 40)})

    done = cli("get", f"{REPO}/set")

    expected = {"file": noise(5000), "dir/empty": b"", "chain": DATA["train.csv"]}
    assert contents(done.out.strip()) == expected
    other = f"github://lab/other@{'a' * 40}"
    cli("add", "mine", f"{REPO}/set")
    later = [cli("get", f"{REPO}/set"), cli("get", "mine", "--cache", "colleague")]
    assert all(
        one.err.count("5 symbolic links") == one.err.count(other) == 1 for one in [done, *later]
    )
    assert other in cli("get", f"{REPO}/set/sub/x", exit=2).err


def test_nested_attributes_decide_what_is_in_lfs(repo):
    kept = InLfs(b"a test's sample").pointer
    files = {
        ".gitattributes": b"*.bin filter=lfs\n",
        "a/.gitattributes": b"\xef\xbb\xbfb/** filter=lfs\r\nkept.bin -filter\r\n",
        "a/kept.bin": kept,
        "a/plain.bin": noise(130),
    } | {f"a/b/{n}.png": InLfs(noise(50, n)) for n in range(6)}
    repo.commit(files)

    assert contents(dsfetch.get(f"{REPO}/a")) == {n[2:]: d for n, d in files.items() if "/" in n}


def test_attributes_are_read_as_git_reads_them(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    patterns = ["*.a", "/x.a", "d/*", "d/**", "**/e/*.b", "d/**/x.?", "[xy].b", "[^x].a", "d/", "e"]
    patterns += ["x[[:space:]]y.a", '"x y.a"', r"\[x].a", "#x.a", "*"]
    states = [
        "filter=lfs -text",
        "-filter",
        "!filter",
        "filter=other",
        "text",
        "big",
        "big -filter",
    ]
    names = ["x.a", "y.a", "x.b", "x y.a", "[x].a"]
    paths = [f"{folder}{name}" for folder in ("", "d/", "d/e/", "d/d/e/", "e/") for name in names]
    luck = random.Random(0)
    for _ in range(25):
        texts = {
            folder: "".join(f"{luck.choice(patterns)} {luck.choice(states)}\n" for _ in range(5))
            for folder in ("", "d")
        }
        texts[""] = "[attr]big filter=lfs\n" + texts[""]
        for folder, text in texts.items():
            write(tmp_path / folder / ".gitattributes", text)
        command = ["git", "-C", tmp_path, "check-attr", "-z", "filter", *paths]
        values = subprocess.check_output(command).split(b"\0")[2::3]

        rules = git_attributes.rules_in((folder, text.encode()) for folder, text in texts.items())

        assert [git_attributes.is_in_lfs(p, rules) for p in paths] == [v == b"lfs" for v in values]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("address", "code", "words"),
    [
        (f"{REPO}@nope/data", 2, "has no revision 'nope'"),
        (f"{REPO}/Data", 2, "has no file or folder 'Data'"),
        (f"{REPO}/../x", 2, "has no file or folder"),
        ("github://lab/empty", 2, "is empty"),
        ("github://lab/missing/x", 3, "GITHUB_TOKEN"),
        ("github://lab", 2, "OWNER/REPO"),
        (f"{PAGE}/releases/tag/v9", 2, "has no release 'v9'"),
        (f"{PAGE}/releases/tag/bare", 2, f"{REPO}@bare"),
        (f"{REPO}@deep", 4, "50 levels"),
    ],
)
def test_what_is_not_there_is_named(cli, github, repo, tmp_path, address, code, words):
    github.repos["lab/empty"], repo.releases["bare"] = GitRepo(tmp_path / "empty.git"), {}
    repo.commit({"d/" * 51 + "x": b""}, "heads/deep")

    assert words in cli("add", "mine", address, exit=code).err
    assert not Path("dsfetch.toml").exists()


def test_a_used_up_limit_says_when_it_ends_and_how_to_give_a_token(cli, github, repo):
    github.requests_left = 2

    said = cli("get", REPO, exit=3).err

    assert "40 min" in said and "GITHUB_TOKEN" in said
    assert contents(cli.path("get", REPO, env={"GH_TOKEN": TOKEN})) == FILES
    assert github.tokens_sent_to == {"api.github.com"}


def test_an_expired_token_does_not_block_a_public_repository(cli, repo):
    done = cli("get", REPO, env={"GITHUB_TOKEN": "expired"})

    assert contents(done.out.strip()) == FILES and "refuses your login" in done.err


@pytest.mark.slow
def test_mirrors_in_china_give_public_files_and_get_no_token_or_listing(cli, github, repo):
    github.proxy.blocked = ["raw.githubusercontent.com", "media.githubusercontent.com"]
    env = {"GITHUB_TOKEN": TOKEN}

    assert contents(cli.path("get", REPO, "--mirror", "cn", env=env)) == FILES
    assert github.tokens_sent_to == {"api.github.com"} and github.asked("files.m.daocloud.io")
    github.requests.clear()
    repo.private = True
    cli("get", REPO, "--mirror", "cn", "--cache", "other", "--retries", "0", env=env, exit=3)
    assert {seen.host for seen in github.requests} == {"api.github.com"}


def test_assets_are_paged_and_older_ones_are_pinned_by_their_first_download(cli, github, repo):
    repo.releases["many"] = {f"{n}.txt": b"%d" % n for n in range(101)}
    assert len(pins(cli, f"{PAGE}/releases/latest")) == 101
    github.states_digests = False

    cli("add", "old", f"{PAGE}/releases/tag/v/1")

    assert pins(cli, "old")["b.bin"]["sha256"] == sha256(ASSETS["b.bin"])


def test_update_notices_an_asset_with_no_digest_that_is_replaced(github, repo):
    github.states_digests = False

    for data in (b"old", b"new"):
        repo.releases["v2"] = {"a.txt": data}
        assert contents(dsfetch.get(f"{PAGE}/releases/tag/v2", update=True)) == {"a.txt": data}


@pytest.mark.slow
@pytest.mark.parametrize("address", [f"{PAGE}/tree/main/data", f"{PAGE}/releases/latest"])
def test_the_wanted_list_carries_an_address_with_its_pattern(cli, repo, address):
    cli("get", address, "--include", "*.bin", "--offline", exit=3)
    write(Path("list.txt"), cli("wanted").out)

    cli("bundle", "--for", "list.txt", "--out", "b.tar", "--cache", "outside")
    cli("import", "b.tar")

    assert len(contents(cli.path("get", address, "--include", "*.bin", "--offline"))) == 1


@pytest.mark.slow
def test_a_labs_server_gets_it_for_machines_with_no_route(cli, github, repo, lab):
    hosts = ("github.com", "api.github.com", "*.githubusercontent.com", "storage.example")
    lab(*(f"--allow-host={host}" for host in hosts))
    env = {"GITHUB_TOKEN": TOKEN}

    assert contents(cli.path("get", REPO, env=env)) == FILES
    assert contents(cli.path("get", f"{PAGE}/releases/latest")) == ASSETS
    repo.commit({"new": b"new"})
    assert list(contents(cli.path("get", REPO, "--update"))) == ["new"]
    assert not github.tokens_sent_to


@pytest.mark.slow
def test_max_size_drops_a_releases_file_only_while_the_release_has_it(cli, cache, repo):
    old, no_room = noise(50_000), {"DSFETCH_MAX_SIZE": "20k"}
    repo.releases["v/1"] = {"x.bin": old}
    cli("get", f"{PAGE}/releases/latest")

    for data, stays in ((noise(50_000, 1), True), (old, False)):
        repo.releases["v/1"] = {"x.bin": data}
        cli("gc", env=no_room)
        assert any(cache.glob("blobs/*/*")) == stays
