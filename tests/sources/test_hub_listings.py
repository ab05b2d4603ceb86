"""What the hubs list: their real replies, and listings that are wrong."""

import json
import re

import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.model import FileSpec
from dsfetch.sources import huggingface, zenodo
from dsfetch.sources.address import Response
from dsfetch.sources.listing import splits_in
from dsfetch.sources.services import SERVICES, parse_address
from support.examples import given_few_and_many
from support.files import contents, noise
from support.hubs import Repo, git_id

COMMIT = "c" * 40
DATAVERSE = "https://dataverse.harvard.edu/dataset.xhtml?persistentId=doi:10.7910/DVN/X"
WHOLE_REPLIES = {
    "huggingface/model-tree.json": ("hf://Systran/faster-whisper-base", "/tree/"),
    "modelscope/model-files.json": (
        "modelscope://iic/nlp_structbert_word-segmentation_chinese-base",
        ".",
    ),
    "zenodo/record.json": ("doi:10.5281/zenodo.3723939", "."),
    "zenodo/record-name-with-spaces.json": ("doi:10.5281/zenodo.4927605", "."),
    "zenodo/record-inveniordm-form.json": ("doi:10.5281/zenodo.4924875", "."),
    "figshare/article.json": ("doi:10.6084/m9.figshare.14763051", "."),
    "dataverse/dataset-ingested-table.json": (DATAVERSE, "."),
    "dataverse/dataset-folders.json": (DATAVERSE, "."),
    "kaggle/croissant.json": ("kaggle://datasets/asinow/car-price-dataset", "croissant"),
}


@pytest.fixture
def real(shared):
    """real(name) gives a reply's status, body and headers; and the right answers."""
    folder = shared / "hubs/replies"

    def read(name):
        expected, data = (
            json.loads((folder / "expected.json").read_text())[name],
            (folder / name).read_bytes(),
        )
        if not name.endswith(".headers"):
            return (expected.get("status", 200), data, {}), expected
        fields = (line.partition(": ") for line in data.decode().splitlines()[1:] if line)
        headers = {
            key.lower(): value for key, _, value in fields if key.lower() != "content-length"
        }
        return (expected["status"], b"", headers), expected

    return read


def as_expected(name, size, pin, url):
    return {"name": name, "size": size, "hash": str(pin).replace("git_", "git-"), "url": url}


def described(file):
    return as_expected(file.name, file.size, file.pin, file.urls[0])


@pytest.mark.parametrize("name", WHOLE_REPLIES)
def test_a_real_listing_gives_the_right_files(hubs, real, name):
    (address, pattern), (reply, expected) = WHOLE_REPLIES[name], real(name)
    hubs.canned = {pattern: reply, "/revision/": (200, b'{"sha": "%s"}' % COMMIT.encode())}

    facts = dsfetch.info(address)

    [file] = [file for file in facts["files"] if file["name"] == expected["first"]["name"]]
    pin, url = (
        f"{file['pinned_by']}:{file[file['pinned_by']]}",
        file["urls"][0].replace(COMMIT, "main"),
    )
    assert as_expected(file["name"], file["size"], pin, url) == expected["first"]
    assert len(facts["files"]) == expected["count"]
    assert facts["version"] == expected.get("revision", facts["version"])


def test_the_real_parts_of_listings_give_the_right_files(real):
    (_, data, _), expected = real("huggingface/model-revision-blobs.json")
    info = json.loads(data)
    address = huggingface.address_of("models", info["id"], info["sha"])
    files = [huggingface.file_in(item, address) for item in info["siblings"]]
    assert (len(files), described(files[0])) == (expected["count"], expected["first"])

    (status, _, headers), expected = real("huggingface/resolve-xet-302.headers")
    masked = FileSpec(expected["first"]["name"], {}, None, (expected["first"]["url"],))
    assert (
        described(huggingface.as_redirect_states(masked, Response(status, headers, None)))
        == expected["first"]
    )

    (_, data, _), expected = real("zenodo/files.json")
    files = zenodo.files_in(json.loads(data))
    assert (len(files), described(files[0])) == (expected["count"], expected["first"])


def test_a_real_search_finds_an_article_on_a_universitys_own_figshare(hubs, real):
    reply, expected = real("figshare/search-by-doi.json")
    page = {"values": [{"type": "URL", "data": {"value": "https://data.example/articles/x/1"}}]}
    hubs.canned = {"handles": (200, json.dumps(page).encode()), "doi=": reply}
    hubs.canned[f"articles/{expected['article_id']}"] = real("figshare/article.json")[0]

    assert len(dsfetch.info("doi:10.1234/abc")["files"]) == 2


def test_modelscopes_real_redirect_is_followed(hubs, real):
    reply, expected = real("modelscope/download-302.headers")
    hubs.modelscope["lab/x"] = Repo({"a": b"data"})
    hubs.canned = {"cdn-lfs": (200, b"data"), "FilePath": reply}

    assert contents(dsfetch.get("modelscope://lab/x")) == {"a": b"data"}
    assert (
        f"https://{hubs.requests[-1].host}{hubs.requests[-1].path}"[:99]
        == expected["location"][:99]
    )


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("huggingface/gated-401.headers", "hf://lab/x"),
        ("huggingface/missing-401.headers", "hf://lab/x"),
        ("modelscope/unknown-revision-200.json", "modelscope://lab/x@v9"),
        ("modelscope/missing-404.json", "modelscope://lab/x"),
        ("kaggle/missing-403.json", "kaggle://datasets/lab/x"),
    ],
)
def test_a_real_refusal_is_understood(hubs, real, name, address):
    hubs.canned["."], expected = real(name)
    words = {
        "gated": "is gated",
        "missing or private": "does not exist, or is private",
        "unknown revision": "has no revision",
        "missing": r"does not exist\.",
    }

    with pytest.raises(dsfetch.DsfetchError, match=words[expected["error"]]):
        dsfetch.info(address)


def item(path, **changes):
    return {"type": "file", "path": path, "size": 1, "oid": git_id(b"a")} | changes


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ([item("a"), item("../b")], "not a path inside"),
        ([item("a"), item("/etc/b")], "not a path inside"),
        ([item("a"), item("C:/b")], "not a path inside"),
        ([item("a"), item("x\\..\\..\\b")], "not a path inside"),
        ([item("a", oid="12")], "git_sha1 that is not one"),
        ([item("a", lfs={"oid": "z" * 64, "size": 1})], "sha256 that is not one"),
        ([item("a", size=-1)], "the size -1"),
        ([item("a"), item("a")], "has a twice"),
        ([item("a"), item("a/b")], "as a file and as a folder"),
        ([item("b")], "is cut short: it lacks a"),
        ({"files": []}, "not in the form"),
        ([None], "not in the form"),
    ],
)
def test_a_bad_listing_is_refused_and_not_remembered(hubs, cache, tree, words):
    hubs.hf["lab/x"] = Repo({"a": b"a"})
    hubs.canned["tree"] = (200, json.dumps(tree).encode())

    with pytest.raises(dsfetch.DataError, match=re.escape(words)):
        dsfetch.get("hf://lab/x")
    assert not list(cache.glob("hubs/*"))


@pytest.mark.parametrize("page", [[item("a")], []])
def test_pages_without_end_are_refused_and_their_links_lead_nowhere_else(hubs, page):
    hubs.hf["lab/x"] = Repo({"a": b"a"})
    link = {"Link": '<https://elsewhere.example/tree?cursor=1>; rel="next"'}
    hubs.canned["tree"] = (200, json.dumps(page).encode(), link)

    with pytest.raises(dsfetch.DataError, match="without end"):
        dsfetch.info("hf://lab/x")
    assert set(hubs.proxy.hosts) == {"huggingface.co"}


@pytest.mark.slow
@pytest.mark.parametrize("address", ["modelscope://lab/x", "modelscope://datasets/lab/x"])
def test_modelscopes_silent_limit_and_refused_page_lose_no_file(hubs, address):
    repo = Repo({f"{n % 4}/{n % 3}/{n}": b"%d" % n for n in range(3300)})
    hubs.modelscope = {"lab/x": repo, "datasets/lab/x": repo}

    assert len(dsfetch.info(address)["files"]) == 3300


def test_a_listing_that_cannot_be_completed_is_an_error(hubs):
    hubs.modelscope["lab/x"] = Repo({str(n): b"" for n in range(3001)})
    hubs.records["12345"] = Repo({str(n): noise(9, n) for n in range(12)})
    assert len(dsfetch.info("doi:10.6084/m9.figshare.12345")["files"]) == 12
    hubs.canned["/files\\?page"] = (200, b"[]")

    for address in ("modelscope://lab/x", "doi:10.6084/m9.figshare.12345"):
        with pytest.raises(dsfetch.DataError, match="cut short"):
            dsfetch.info(address, update=True)


def test_a_dataverse_gives_the_uploaded_table_and_names_what_needs_a_login(cli, hubs):
    hubs.records["dataverse"] = Repo({"t/table.csv": b"a,b\n", "secret.txt": b"s"})

    done = cli("get", "doi:10.7910/DVN/X")

    assert contents(done.out.strip()) == {"t/table.csv": b"a,b\n"}
    assert "need a login: secret.txt" in done.err


def test_an_older_kaggle_version_is_checked_by_its_storages_hash(hubs):
    hubs.kaggle["lab/x"] = Repo({"a": b"new"}, older=[Repo({"a": b"old"})])

    assert contents(dsfetch.get("kaggle://datasets/lab/x@1")) == {"a": b"old"}
    assert dsfetch.info("kaggle://datasets/lab/x@1")["files"][0]["pinned_by"] == "md5"
    with pytest.raises(dsfetch.UsageError, match="no revision '3'"):
        dsfetch.info("kaggle://datasets/lab/x@3")


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("en/train/0000.parquet", ("train",)),
        ("data/valid_1.jsonl", ("validation",)),
        ("data/hard-00000-of-00002.parquet", ("hard",)),
        ("test/bullet_train/train.png", ("test",)),
        ("train_and_test/val/1.png", ("validation",)),
        ("trainTest.zip", ("train", "test")),
        ("contest/constraints.txt", ()),
    ],
)
def test_splits_come_from_whole_words(name, splits):
    assert splits_in(name) == splits


STARTS = ["hf://", "hf://datasets/a/b", "modelscope://a/b", "kaggle://a/b", "doi:10.1234/"]
STARTS += ["https://huggingface.co/a/", "https://a/citation?persistentId=", ""]


@given_few_and_many(20, st.sampled_from(STARTS), st.text("ab1./@%?=&# :图", max_size=20))
def test_an_address_that_is_written_out_means_the_same(start, rest):
    try:
        address = parse_address(start + rest)
    except dsfetch.UsageError:
        return
    if address:
        assert address.service in SERVICES
        assert parse_address(str(address))[:3] == address[:3]
