"""Addresses: choosing, getting, pinning and sharing what is on a hub."""

import json
import tomllib
from pathlib import Path

import pytest

import dsfetch
from support.child import everything_under
from support.files import MINI, contents, noise, sha256, write
from support.hubs import TOKEN, Repo, git_id
from support.programs import wait_until

FILES = {
    "README.md": b"# Digits\n",
    "data/train-00000-of-00001.parquet": noise(1_500_000),
    "data/test-00000-of-00001.parquet": noise(200_000, 1),
    "extra/图\u30001+#.txt": b"text",
    "extra/raw.zip": b"PK\5\6" + bytes(18),
    "empty": b"",
}
DIGITS = "hf://datasets/lab/digits"
NO_SOCKETS = {"GUARD_NO_SOCKETS": 1}


@pytest.fixture
def digits(hubs):
    hubs.hf["datasets/lab/digits"] = repo = Repo(dict(FILES))
    return repo


def names_in(plan):
    return sorted(file["name"] for file in plan[0]["files"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "address",
    [
        DIGITS,
        "hf://lab/model@refs/pr/1",
        "https://huggingface.co/datasets/lab/digits/tree/main?x=1",
        "https://hf-mirror.com/lab/model",
        "huggingface.co/datasets/lab/digits",
        "modelscope://datasets/lab/digits",
        "https://www.modelscope.cn/models/lab/model/files",
        "kaggle://datasets/lab/digits",
        "https://www.kaggle.com/datasets/lab/digits/versions/1/data",
        "doi:10.5281/zenodo.12345",
        "https://zenodo.org/records/12345",
        "https://doi.org/10.6084/m9.figshare.12345.v1",
        "https://lab.figshare.com/articles/dataset/2020/12345",
        "10.7910/DVN/ABCDEF",
        "https://dataverse.example/dataset.xhtml?persistentId=doi:10.7910/DVN/ABCDEF&version=1.0",
    ],
)
def test_an_address_gives_its_files_and_then_opens_no_socket(cli, hubs, address):
    repo = Repo(FILES)
    hubs.hf = hubs.modelscope = {"datasets/lab/digits": repo, "lab/model": repo}
    hubs.kaggle, hubs.records = {"lab/digits": repo}, {"12345": repo, "dataverse": repo}

    done = cli("get", address)

    assert contents(folder := Path(done.out.strip())) == FILES
    assert "from the listing by" in done.err and "warning" not in done.err
    assert cli.path("get", address, env=NO_SOCKETS) == folder == dsfetch.get(address, offline=True)
    cli("verify", address)
    cli("status", address)
    cli("rm", address)
    assert cli.json("du")["datasets"] == []


def test_choosing_comes_before_paying_and_a_wider_choice_adds(cli, hubs, digits):
    def chosen(*flags, path=""):
        return names_in(cli.json("get", DIGITS + path, *flags, "--dry-run"))

    facts = cli.json("info", DIGITS)
    assert {file["name"]: file["size"] for file in facts["files"]} == {
        n: len(d) for n, d in FILES.items()
    }
    assert (facts["splits"], facts["licence"]) == (["test", "train"], "mit")
    assert chosen("--include", "*.parquet", "--exclude", "train-*") == [
        "data/test-00000-of-00001.parquet"
    ]
    assert (
        chosen(path="/extra")
        == chosen("--include", "extra/")
        == ["extra/raw.zip", "extra/图\u30001+#.txt"]
    )
    assert chosen("--split", "test") == sorted(name for name in FILES if "train" not in name)
    assert "It has: README.md" in cli("get", f"{DIGITS}/READNE.md", exit=2).err
    assert "matches '*.csv'" in cli("get", DIGITS, "--include", "*.csv", exit=2).err
    assert hubs.sent == 0

    folder = cli.path("get", f"{DIGITS}/README.md")
    assert list(contents(folder)) == ["README.md"]
    assert dsfetch.get(DIGITS, exclude="empty") == folder and len(contents(folder)) == 5
    page = "https://huggingface.co/datasets/lab/digits/blob/main/README.md"
    assert cli.path("get", page) == folder / "README.md"


def test_a_branch_stays_at_its_commit_until_update(cli, hubs, digits):
    old = cli.path("get", DIGITS)
    hubs.hf["datasets/lab/digits"] = Repo(FILES | {"README.md": b"new"}, older=[digits])
    hubs.sent = 0

    assert cli.path("get", DIGITS) == old
    new = cli.path("get", DIGITS, "--update")

    assert (new / "README.md").read_bytes() == b"new" and hubs.sent == 3
    assert cli.path("get", DIGITS, env=NO_SOCKETS) == new
    assert cli.path("get", f"{DIGITS}@{digits.commit}", env=NO_SOCKETS) == old


@pytest.mark.parametrize("name", ["README.md", "data/train-00000-of-00001.parquet"])
def test_wrong_bytes_of_the_right_length_are_refused(cli, hubs, digits, name):
    hubs.files[f"blob/{sha256(FILES[name])}"] = FILES[name][::-1]

    assert name in cli("get", DIGITS, exit=4).err


def test_a_large_file_with_only_a_git_id_is_checked_too(cli, hubs, digits):
    data = noise(3_000_000)
    tree = [{"type": "file", "path": name, "size": len(data), "oid": git_id(data)} for name in "ab"]
    hubs.canned["revision"] = (200, json.dumps({"sha": digits.commit}).encode())
    hubs.canned["tree"], hubs.canned["resolve"] = (200, json.dumps(tree).encode()), (200, data)

    assert contents(cli.path("get", DIGITS)) == {"a": data, "b": data}
    cli("bundle", DIGITS, "--out", "b.tar")
    cli("import", "b.tar", "--cache", "there")
    assert len(contents(cli.path("get", DIGITS, "--cache", "there", "--offline"))) == 2


def test_add_pins_the_commit_and_a_sha256_for_what_it_has_seen(cli, hubs, digits):
    cli("get", f"{DIGITS}/README.md")

    cli("add", "digits", DIGITS, "--exclude", "extra")

    entry = tomllib.loads(Path("dsfetch.toml").read_text())["datasets"]["digits"]
    pins = {file["name"]: file for file in entry["files"]}
    assert entry["addresses"][0] == f"{DIGITS}@{digits.commit}" and len(pins) == 4
    assert pins["README.md"]["sha256"] == sha256(FILES["README.md"])
    assert pins["empty"]["git_sha1"] == git_id(b"") and hubs.sent == len(FILES["README.md"])
    hubs.hf["datasets/lab/digits"] = Repo({"README.md": b"new"}, older=[digits])
    assert cli.json("add", "digits", DIGITS, "--include", "*.zip")["added"] == ["extra/raw.zip"]
    assert len(contents(cli.path("get", "--cache", "other"))) == 5
    assert "--replace" in cli("add", "digits", DIGITS, "--update", exit=2).err
    assert cli.json("add", "digits@2", DIGITS)["changed"] == ["README.md"]


def test_patterns_choose_among_a_users_own_files_too(cli):
    for name in ("a.png", "b/c.png", "b/notes.txt", "tmp/d.png"):
        write(Path("photos", name), name)

    cli("add", "photos", "photos", "--include", "*.png", "--exclude", "tmp")

    assert sorted(contents(cli.path("get", "photos"))) == ["a.png", "b/c.png"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("count", [2, 120])
def test_with_no_stated_hash_the_first_download_pins_and_says_so(cli, hubs, count):
    files = {f"{n}.bin": noise(30, n) for n in range(count)}
    hubs.modelscope["lab/model"] = Repo(files, unhashed=True)
    address = "modelscope://lab/model"

    first = cli("get", address, "--only", "0.bin")

    assert "0.bin was not verified" in first.err and sha256(files["0.bin"]) in first.err
    assert contents(cli.path("get", address)) == files == contents(first.out.strip())
    cli("add", "model", address)
    cli("bundle", address, "--out", "b.tar")
    cli("import", "b.tar", "--cache", "there")
    for name, cache in (("model", "there"), (address, "there")):
        pins = cli.json("info", name, "--cache", cache, "--offline")["files"]
        assert {file["name"]: file["sha256"] for file in pins} == {
            n: sha256(d) for n, d in files.items()
        }


@pytest.mark.system  # it takes most of a minute
def test_a_large_repository_comes_whole_from_china_and_survives_a_kill(cli, hubs, cache):
    files = {f"part{n % 7}/{n}.txt": noise(200, n) for n in range(3497)}
    files |= {f"large/{n}.bin": noise(4_000_000, n) for n in range(3)}
    hubs.hf["datasets/lab/many"] = Repo(files)
    hubs.proxy.blocked = ["huggingface.co"]
    hubs.quota, hubs.link_lifetime = (900, 2), 0.5
    hubs.faults.rate, hubs.faults.cut_after = 400_000, 500_000
    command = ("get", "hf://datasets/lab/many", "--mirror", "cn")

    first = cli.start(*command)
    wait_until(lambda: len(list(cache.glob("blobs/*/*"))) > 1000, timeout=120)
    first.kill()
    first.communicate()
    before = len(hubs.requests)

    assert contents(cli.path(*command)) == files
    assert len(hubs.requests) - before < 3000 and hubs.limited and hubs.expired
    assert sum("/tree/" in seen.path for seen in hubs.asked("hf-mirror.com")) == 4


def test_a_file_comes_from_the_same_name_on_modelscope_if_it_has_the_hash(cli, hubs, digits):
    large = {name: data for name, data in FILES.items() if name.endswith(".parquet")}
    hubs.modelscope["datasets/lab/digits"] = Repo(large | {"README.md": b"# Other\n"})
    hubs.proxy.blocked, hubs.canned[r"hf-mirror.com/.*parquet"] = ["huggingface.co"], (404,)

    assert contents(cli.path("get", DIGITS, "--mirror", "cn")) == FILES
    assert not any("README" in seen.path for seen in hubs.asked("modelscope.cn"))


@pytest.mark.slow
def test_a_labs_mirror_gives_the_files_and_where_the_hub_is_blocked_the_list(cli, hubs, digits):
    cli("mirror", "sync", "site", DIGITS, "--cache", "lab")
    assert not cli.json("mirror", "sync", "site", DIGITS, "--cache", "lab")["written"]
    cli("mirror", "sync", "site", DIGITS, "--check")
    hubs.sent = 0

    assert contents(cli.path("get", DIGITS, "--mirror", "./site")) == FILES and hubs.sent == 0
    hubs.proxy.blocked = ["huggingface.co", "hf-mirror.com"]
    folder = cli.path("get", DIGITS, "--mirror", "./site", "--cache", "student")
    assert contents(folder) == FILES
    assert cli.path("get", DIGITS, "--cache", "student", env=NO_SOCKETS) == folder


@pytest.mark.slow
def test_a_mirror_follows_a_branch(cli, hubs):
    for number in "1234":
        hubs.hf["datasets/lab/digits"] = Repo({"a": number.encode()})
        cli("mirror", "sync", "site", DIGITS, "--update")

        folder = cli.path("get", DIGITS, "--mirror", "./site", "--offline", "--cache", number)

        assert contents(folder) == {"a": number.encode()}


def test_a_part_is_never_passed_off_as_the_whole(cli, hubs, digits):
    cli("add", "some", f"{DIGITS}/extra")
    cli("mirror", "sync", "site", "some")
    cli("bundle", f"{DIGITS}/README.md", "--out", "b.tar")

    for flags in ([], ["--mirror", "./site"]):
        done = cli("get", DIGITS, "--offline", "--cache", "other", *flags, exit=3)
        assert "train-00000-of-00001.parquet" in done.err
    assert len(cli.json("import", "b.tar", "--cache", "third")["imported"]) == 1


def test_a_hubs_url_that_needed_the_login_is_gated(cli, hubs):
    hubs.hf = {"lab/open": Repo({"a.txt": b"a"}), "lab/closed": Repo({"a.txt": b"b"}, private=True)}

    for name in ("open", "closed"):
        url = f"https://huggingface.co/lab/{name}/resolve/main/a.txt"
        cli("add", name, url, env={"HF_TOKEN": TOKEN})

        assert cli.json("info", name)["gated"] == (name == "closed")


def test_a_mirrors_bare_refusal_is_not_the_hubs(cli, hubs, digits):
    hubs.canned["hf-mirror"] = (404, b"<html>Not Found</html>")

    assert contents(cli.path("get", DIGITS, "--mirror", "cn")) == FILES


def test_a_bundles_claim_to_an_address_counts_only_offline(cli, hubs, digits):
    cli("add", "theirs", DIGITS, "--cache", "theirs")
    cli("bundle", "theirs", "--out", "b.tar", "--cache", "theirs")
    Path("dsfetch.toml").unlink()
    cli("import", "b.tar")
    hubs.hf["datasets/lab/digits"] = Repo({"a": b"real"})

    assert contents(cli.path("get", DIGITS, "--offline")) == FILES
    assert contents(cli.path("get", DIGITS)) == {"a": b"real"}


def test_convert_reads_an_address(cli, hubs):
    hubs.hf["datasets/lab/mini"] = Repo(
        {f"raw/{path.name}": path.read_bytes() for path in MINI.glob("*.gz")}
    )

    cli("convert", "hf://datasets/lab/mini/raw", "--to", "cntk", "--out", "out", "--split", "test")

    assert len(next(Path("out").iterdir()).read_text().splitlines()) == 100


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("file", "env"),
    [
        ("", {"HF_TOKEN": TOKEN}),
        ("", {"HUGGING_FACE_HUB_TOKEN": f" {TOKEN}\n"}),
        (".cache/huggingface/token", {}),
        ("hf/token", {"HF_HOME": "~/hf"}),
        ("other", {"HF_TOKEN_PATH": "~/other"}),
    ],
)
def test_a_token_goes_to_its_own_host_and_into_no_file(cli, hubs, cache, file, env):
    hubs.hf["datasets/lab/digits"] = Repo(FILES, gated=True, masked=True)
    if file:
        write(Path.home() / file, f"\ufeff{TOKEN}\r\n".encode())

    done = cli("get", DIGITS, "--mirror", "cn", "-v", env=env)

    assert contents(done.out.strip()) == FILES and "not verified" not in done.err
    assert {seen.host for seen in hubs.requests if seen.headers["Authorization"]} == {
        "huggingface.co"
    }
    assert TOKEN.encode() not in everything_under(cache) + done.err.encode()
    assert "--include-gated" in cli("bundle", DIGITS, "--out", "b.tar", exit=2).err


def test_an_endpoint_carries_the_listing_the_files_and_the_token(cli, hubs):
    hubs.hf["datasets/lab/digits"] = Repo(FILES, private=True)
    env = {"HF_ENDPOINT": "https://hub.example/", "HF_TOKEN": TOKEN}

    assert contents(cli.path("get", DIGITS, env=env)) == FILES
    assert set(hubs.proxy.hosts) == {"hub.example", "storage.example"}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("address", "file", "env"),
    [
        ("modelscope://lab/x", "", {"MODELSCOPE_API_TOKEN": TOKEN}),
        ("kaggle://datasets/lab/x", "", {"KAGGLE_API_TOKEN": TOKEN}),
        ("kaggle://datasets/lab/x", "", {"KAGGLE_USERNAME": "me", "KAGGLE_KEY": TOKEN}),
        ("kaggle://datasets/lab/x", "access_token", {}),
        ("kaggle://datasets/lab/x", "kaggle.json", {}),
    ],
)
def test_a_login_opens_private_data_and_only_that_is_gated(cli, hubs, address, file, env):
    hubs.modelscope = hubs.kaggle = {"lab/x": Repo(FILES, private=True), "lab/xy": Repo(FILES)}
    cli("get", address, exit=3 if "kaggle" in address else 2)
    if file:
        saved = json.dumps({"username": "me", "key": TOKEN}) if "json" in file else TOKEN
        write(Path.home() / ".kaggle" / file, saved)

    assert contents(cli.path("get", address, env=env)) == FILES
    assert cli.json("info", address)["manual"]
    assert not cli.json("info", address + "y", env=env)["manual"]


@pytest.mark.quick_cases(7)
@pytest.mark.parametrize(
    ("address", "env", "exit", "words"),
    [
        ("hf://lab/gated", {}, 3, "Get access at https://huggingface.co/lab/gated\nSet HF_TOKEN"),
        ("hf://lab/gated", {"HF_TOKEN": "wrong"}, 3, "Get access at"),
        ("hf://lab/absent", {}, 3, "does not exist, or is private"),
        ("hf://lab/absent", {"HF_TOKEN": TOKEN}, 2, "does not exist.\nCheck its name"),
        ("hf://lab/gated@v9", {}, 2, "has no revision 'v9'"),
        ("hf://lab/busy", {}, 3, "limits the rate of requests, and asks to wait 2.0 h"),
        ("hf://datasets/", {}, 2, "hf://datasets/OWNER/NAME"),
        ("doi:10.5281/zenodo.11111", {}, 3, "is gated"),
        ("doi:10.5281/zenodo.22222", {}, 2, "does not exist"),
        ("doi:10.1000/182", {}, 2, "https://journal.example/paper"),
        ("doi:10.9999/x", {}, 2, "does not exist"),
        ("lab/digits", {}, 2, "\n  hf://datasets/lab/digits\n"),
    ],
)
def test_each_refusal_has_its_own_message(cli, hubs, address, env, exit, words):
    hubs.hf["lab/gated"] = hubs.records["11111"] = Repo(FILES, gated=True)
    hubs.canned["busy"] = (429, b"", {"RateLimit": '"api";r=0;t=7200'})

    assert words in cli("get", address, env=env, exit=exit).err


@pytest.mark.usefixtures("fast_clock")
def test_a_listing_waits_out_a_quota_and_a_reply_that_is_cut(cli, hubs, digits):
    troubles = [(200, b'[{"type": "fi'), (503,), (429, b"", {"RateLimit": '"api";r=0;t=1'})]
    hubs.canned["huggingface.co/.*tree"] = lambda handler: troubles and troubles.pop()
    hubs.proxy.blocked = ["hf-mirror.com"]

    assert contents(cli.path("get", DIGITS)) == FILES and not troubles


def test_mirror_test_tries_each_hub(cli, hubs):
    hubs.hf["hf-internal-testing/tiny-random-gpt2"] = repo = Repo({"a": noise(200_000)})
    hubs.kaggle["asinow/car-price-dataset"] = repo
    hubs.records = {"4924875": repo, "14763": repo, "dataverse": repo}

    rows = cli.json("mirror", "test", "hubs")

    listings = {row["mirror"]: row["ok"] for row in rows if row["file"] == "(its listing)"}
    assert [name for name, is_ok in listings.items() if not is_ok] == ["ModelScope", "GitHub"]
    assert len(listings) == 7
    assert {"huggingface", "hf-mirror"} <= {row["mirror"] for row in rows if row["ok"]}
    assert "ok" in cli("mirror", "test", "kaggle://datasets/asinow/car-price-dataset").out


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize(
    ("link", "asked", "name"),
    [
        ("drive.google.com/file/d/A-1/view?usp=sharing", "/uc?export=download&id=A-1", "图 1.csv"),
        ("www.dropbox.com/s/x/a.csv?dl=0", "/s/x/a.csv?dl=1", "a.csv"),
        ("github.com/lab/code/blob/main/d/a.csv#L3", "/lab/code/raw/main/d/a.csv", "a.csv"),
        ("huggingface.co/spaces/l/s/blob/main/a.csv", "/spaces/l/s/resolve/main/a.csv", "a.csv"),
        ("lab.example/get.php?id=1", "/get.php?id=1", "图 1.csv"),
    ],
)
@pytest.mark.parametrize("pin", [None, sha256(b"1,2")])
def test_a_share_link_gives_its_file_under_its_name(cli, hubs, cache, link, asked, name, pin):
    named = "attachment; filename=\"x.csv\"; filename*=UTF-8''..%2F%E5%9B%BE%201.csv"
    hubs.canned["."] = (200, b"1,2", {"Content-Disposition": named})

    path = dsfetch.fetch(f"https://{link}", pin)

    assert (path.name, path.read_bytes(), hubs.requests[-1].path) == (name, b"1,2", asked)
    assert dsfetch.fetch(f"https://{link}", sha256(b"1,2"), offline=True) == path
    cli("rm", "url")
    assert not list(cache.glob("names/*"))
