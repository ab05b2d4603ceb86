"""Where the hubs surprise: stale tokens, odd names, false hashes and a second site."""

import json

import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.catalog import registry
from dsfetch.model import inner_path
from dsfetch.sources import listing
from dsfetch.sources.services import parse_address
from support.examples import given_few_and_many
from support.files import contents, noise
from support.hubs import EXPIRED, LARGE, TOKEN, Repo

FILES = {"a.txt": b"a", "large.bin": noise(LARGE)}
ODD = {"a\\b.txt": b"1", "a/b.txt": b"2", "C:d.txt": b"3", "12:30.txt": b"4", "e\x1b.txt": b"5"}
SAFE = {"a/b_2.txt": b"1", "a/b.txt": b"2", "C_d.txt": b"3", "12:30.txt": b"4", "e_.txt": b"5"}
JSON = {"Content-Type": "application/json"}
TABLES = {"good.csv": b"a,b\n1,2\n", "odd.csv": b"a,b\n3,4\n", "notes.txt": b"n"}
DOI = "doi:10.7910/DVN/X"


@pytest.mark.slow
def test_an_expired_token_does_not_hide_a_public_dataset(cli, hubs, monkeypatch):
    hubs.hf["datasets/lab/x"] = Repo(FILES)
    monkeypatch.setenv("HF_TOKEN", EXPIRED)

    listed, got = cli("info", "hf://datasets/lab/x"), cli("get", "hf://datasets/lab/x")

    assert contents(got.out.strip()) == FILES
    assert listed.err.count("is expired") == got.err.count("is expired") == 1


@pytest.mark.parametrize("closed", [{"private": True}, {"gated": True}])
def test_an_expired_token_is_named_where_a_login_is_needed(cli, hubs, monkeypatch, closed):
    hubs.hf["lab/x"] = Repo(FILES, **closed)
    monkeypatch.setenv("HF_TOKEN", EXPIRED)

    done = cli("get", "hf://lab/x", exit=3)

    assert 'Token "laptop" is expired' in done.err and "hf auth login" in done.err


@pytest.mark.slow
def test_an_expired_token_does_not_stop_the_hubs_client_under_run(run, hubs):
    hubs.hf["lab/x"] = Repo(FILES)
    code = """
import huggingface_hub as hub
print(sorted(os.listdir(hub.snapshot_download("lab/x"))))
print(hub.model_info("lab/x", expand=["downloadsAllTime"]).downloads_all_time)
"""

    done = run(code, env={"HF_TOKEN": EXPIRED, "HF_HUB_DISABLE_PROGRESS_BARS": 1})

    assert done.out.splitlines() == [str(sorted(FILES)), "7"]
    assert done.err.count("is expired") == 1 and "fetched and verified" in done.err


@pytest.mark.parametrize(("value", "exit"), [("1", 3), ("true", 3), ("0", 0)])
def test_the_token_can_be_kept_back(cli, hubs, monkeypatch, value, exit):
    hubs.hf["lab/x"] = Repo(FILES, private=True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", value)

    done = cli("info", "hf://lab/x", exit=exit)

    assert ("HF_HUB_DISABLE_IMPLICIT_TOKEN" in done.err) == bool(exit)


@pytest.mark.parametrize("route", ["/revision/", "/resolve/"])
def test_the_hubs_message_is_shown_as_plain_text(hubs, monkeypatch, route):
    hubs.hf["lab/x"] = Repo({"a": b"a"})
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    message = f"Disabled \x1b[2J for {TOKEN}, désolé".encode().decode("latin-1")
    hubs.canned[route] = (403, b"{}", {"X-Error-Message": message})

    with pytest.raises(dsfetch.UnavailableError) as caught:
        dsfetch.get("hf://lab/x")

    assert r"Disabled \x1b[2J for ..., désolé" in str(caught.value)


def test_odd_names_are_made_safe_and_fetched_by_their_own(cli, hubs, tmp_path):
    hubs.hf["lab/x"] = Repo(ODD)
    names = [file["name"] for file in dsfetch.info("hf://lab/x")["files"]]
    cli("add", "odd", "hf://lab/x")

    found = contents(dsfetch.get("odd", cache=tmp_path / "colleague"))

    assert names == sorted(SAFE)
    assert sorted(found.values()) == sorted(SAFE.values()) and found["a/b_2.txt"] == b"1"


def test_an_address_may_have_a_files_true_name(hubs):
    hubs.hf["lab/x"] = Repo({"a\\b.txt": b"1", "a/b.txt": b"2", "C:x": b"3"})

    for true, safe in {"a\\b.txt": "a/b_2.txt", "a/b.txt": "a/b.txt", "C:x": "C_x"}.items():
        assert [file["name"] for file in dsfetch.info(f"hf://lab/x/{true}")["files"]] == [safe]


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 1000])
def test_the_hubs_clients_are_told_the_true_names(run, hubs, others):
    hubs.hf["lab/x"] = Repo(ODD | {f"n/{n}": b"" for n in range(others)})
    code = f"""
import json, urllib.parse, urllib.request
def get(path): return urllib.request.urlopen("https://huggingface.co/" + path).read().decode()
print(*(get("lab/x/resolve/main/" + urllib.parse.quote(name)) for name in {list(ODD)!r}))
tree = json.loads(get("api/models/lab/x/tree/main?recursive=true"))
print(sorted(i["path"] for i in tree if i["type"] == "file" and not i["path"].startswith("n/")))
"""

    for flags in ((), ("--offline",)):
        assert run(code, *flags).out.splitlines() == ["1 2 3 4 5", str(sorted(ODD))]


@given_few_and_many(20, st.lists(st.text("aC2_:./\\\n", max_size=5), unique=True, max_size=8))
def test_no_two_listed_files_share_a_path(names):
    files = []
    for name in names:
        try:
            file = listing.listed_file(name, 1, "md5", None, f"https://a.example/{len(files)}")
            listing.check_names([*files, file])
            files.append(file)
        except listing.BadListingError:
            continue

    safe = listing.with_safe_names(files)

    listing.check_names(safe)
    assert all(inner_path(file.name) == file.name and file.name.isprintable() for file in safe)
    assert [file.urls for file in safe] == [file.urls for file in files]
    assert listing.with_safe_names(files[::-1]) == safe[::-1]


@pytest.mark.parametrize(
    "address", ["hf://lab/x", "modelscope://lab/x", "doi:10.5281/zenodo.12345"]
)
def test_a_listing_past_a_limit_is_refused_and_not_kept(hubs, cache, monkeypatch, address):
    def publish(*names):
        repo = Repo(dict.fromkeys(names, b"x"))
        hubs.hf["lab/x"] = hubs.modelscope["lab/x"] = hubs.records["12345"] = repo

    publish("d/" * 51 + "f")
    with pytest.raises(dsfetch.DataError, match="more than 50 levels"):
        dsfetch.info(address)
    publish(*map(str, range(61)))
    monkeypatch.setattr(listing, "MOST_FILES", 60)
    with pytest.raises(dsfetch.DataError, match="more than 60 files"):
        dsfetch.info(address)
    assert not list(cache.glob("hubs/*"))
    publish("d/" * 50 + "f")
    assert len(dsfetch.info(address)["files"]) == 1


def test_a_guestbooks_message_is_shown(cli, hubs):
    hubs.records["dataverse"] = Repo({"a.txt": b"a"})
    message = "You may not download this file without the required Guestbook response"
    reply = json.dumps({"status": "ERROR", "message": message}).encode()
    hubs.canned["/api/access/"] = (400, reply, JSON)

    done = cli("get", DOI, exit=3)

    assert message in done.err and "dsfetch import" in done.err
    assert "same command" not in done.err


@pytest.mark.slow
def test_a_table_with_a_false_hash_is_pinned_by_its_first_download(cli, hubs):
    hubs.records["dataverse"], hubs.false_hashes = Repo(TABLES), {"odd.csv"}
    hubs.hf["lab/x"] = Repo(FILES)

    done = cli("get", "hf://lab/x", DOI)

    assert list(map(contents, done.out.splitlines())) == [FILES, TABLES]
    assert "does not fit odd.csv" in done.err
    for options in ({"offline": True}, {"update": True}):
        assert contents(dsfetch.get(DOI, **options)) == TABLES
        pins = {file["name"]: file["pinned_by"] for file in dsfetch.info(DOI)["files"]}
        assert pins == {"good.csv": "sha512", "odd.csv": "first_download", "notes.txt": "sha512"}


@pytest.mark.slow
def test_a_project_never_gets_a_false_hash_and_keeps_its_own(cli, hubs, tmp_path):
    hubs.records["dataverse"], hubs.false_hashes = Repo(TABLES), {"odd.csv"}
    cli("add", "tables", DOI)
    assert contents(dsfetch.get("tables", cache=tmp_path / "colleague")) == TABLES

    hubs.records["dataverse"] = Repo(TABLES | {"odd.csv": b"a,b\n5,6\n"})
    with pytest.raises(dsfetch.DataError):
        dsfetch.get("tables", cache=tmp_path / "later")


@pytest.mark.slow
def test_a_table_with_a_false_hash_loads_at_the_first_call(hubs):
    hubs.records["dataverse"], hubs.false_hashes = Repo({"odd.csv": b"a,b\n3,4\n"}), {"odd.csv"}

    assert dsfetch.load(DOI)[0] == {"a": 3, "b": 4}


def test_only_a_table_may_have_a_false_hash(hubs):
    hubs.records["dataverse"], hubs.false_hashes = Repo(TABLES), {"notes.txt"}

    with pytest.raises(dsfetch.DataError, match=r"notes\.txt"):
        dsfetch.get(DOI)


@pytest.mark.parametrize(("doi", "is_old"), [("doi:10.57745/FILE1", False), (f"{DOI}/FILE1", True)])
def test_a_files_own_doi_gives_that_file(hubs, doi, is_old):
    hubs.records["dataverse"] = Repo({"a.txt": b"a", "t/b.csv": b"a,b\n"})
    hubs.canned = {"/api/files/": (404, b"{}", JSON)} if is_old else {}

    assert contents(dsfetch.get(doi)) == {"t/b.csv": b"a,b\n"}
    with pytest.raises(dsfetch.UsageError, match="does not exist"):
        dsfetch.info(f"https://dataverse.example/file.xhtml?persistentId={doi}9")


def test_modelscopes_international_site_has_its_own_repositories(hubs):
    page = "https://modelscope.ai/datasets/lab/x/files"
    hubs.modelscope["datasets/lab/x"] = Repo({"a.txt": b"abroad"})
    assert contents(dsfetch.get(page)) == {"a.txt": b"abroad"}
    assert set(hubs.proxy.hosts) == {"www.modelscope.ai"}

    hubs.modelscope["datasets/lab/x"] = Repo({"a.txt": b"at home"})

    assert contents(dsfetch.get("modelscope://datasets/lab/x")) == {"a.txt": b"at home"}
    assert contents(dsfetch.get(f"{parse_address(page)}/a.txt", offline=True)) == {
        "a.txt": b"abroad"
    }
    tagged = parse_address("www.modelscope.ai/models/lab/%E5%9B%BE/tree/v%2F1")
    assert parse_address(str(tagged)) == tagged and tagged[1:3] == ("models/lab/图", "v/1")


def test_a_new_address_parses_no_other_listing(hubs, monkeypatch):
    hubs.hf = {f"lab/{name}": Repo({"a": b"a"}) for name in "abc"}
    dsfetch.info("hf://lab/a"), dsfetch.info("hf://lab/b")
    read, parsed = registry.read_table, set()
    monkeypatch.setattr(registry, "read_table", lambda path: parsed.add(path) or read(path))

    entry = dsfetch.info("hf://lab/c")["entry"]

    assert set(map(str, parsed)) == {entry}
