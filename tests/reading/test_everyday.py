"""The registry's photos, texts, tables and audio, in their published layouts."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import dsfetch
from support import everyday
from support.files import ROOT, sha256, tar_bytes, write, zip_bytes


@pytest.mark.parametrize(
    ("name", "split", "items"),
    [
        ("imagenette", "train", [("a.JPEG", 0, "n01440764"), ("b.JPEG", 1, "n02102040")]),
        ("imagenette", "validation", [("c.JPEG", 1, "n02102040")]),
        ("tiny-imagenet", "train", [("b.JPEG", 0, "n1"), ("a.JPEG", 1, "n2")]),
        ("tiny-imagenet", "val", [("val_0.JPEG", 1, "n2"), ("val_1.JPEG", 1, "n2")]),
        ("tiny-imagenet", "test", [("t.JPEG", -1, "n2")]),
        ("food101", "train", [("7.jpg", 1, "waffles"), ("2.jpg", 0, "churros")]),
        (
            "oxford-pets",
            "train",
            [("basset_hound_9.jpg", 1, "basset_hound"), ("Abyssinian_2.jpg", 0, "Abyssinian")],
        ),
        ("flowers102", "train", [("image_00003.jpg", 2, "2"), ("image_00001.jpg", 1, "1")]),
        ("caltech101", "train", [("image_0001.jpg", 0, "Faces"), ("image_0001.jpg", 1, "ant")]),
        ("eurosat", "train", [("Forest_1.jpg", 0, "Forest"), ("River_1.jpg", 1, "River")]),
        ("dtd", "val", [("w.jpg", 1, "woven"), ("c.jpg", 0, "banded")]),
        ("cub-200-2011", "train", [("b.jpg", 1, "002.Auklet")]),
        (
            "omniglot",
            "train",
            [
                ("3.png", 0, "Greek/character01"),
                ("2.png", 1, "Greek/character02"),
                ("1.png", 2, "Latin/character01"),
            ],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_photos(caplog, name, split, items):
    everyday.install(name)

    photos = pickle.loads(pickle.dumps(dsfetch.load(name, split, size=4, offline=True)))

    found = zip(photos.paths, photos, strict=True)
    assert [(path.name, label, photos.classes[label]) for path, (_, label) in found] == items
    assert photos[0][0].shape == ((4, 4) if name == "omniglot" else (4, 4, 3))
    [images, *_] = dsfetch.convert(name, split=split, to="npy", out="out", size=4, offline=True)
    assert len(np.load(images)) == len(items) and "WARNING" not in caplog.text


def test_thirteen_bands_are_all_kept(cli):
    everyday.install("eurosat")

    assert np.array_equal(dsfetch.load("eurosat:all-bands")[0][0], everyday.BANDS)
    assert dsfetch.load("eurosat:all-bands", size=8)[0][0].shape == (8, 8, 13)


@pytest.mark.quick_cases(6)
@pytest.mark.parametrize(
    ("name", "split", "columns"),
    [
        ("20newsgroups", "train", {"text": ["b", "From: a\n\ncafé"], "label": [0, 1]}),
        ("20newsgroups", "test", {"label": [1]}),
        ("iris", "train", {"sepal_length": [5.1, 6], "label": [0, 2]}),
        (
            "adult",
            "train",
            {"age": [39, 39], "workclass": ["?", "Private"], "label": [0, 0]},
        ),
        ("adult", "test", {"label": [1, 1]}),
        ("california-housing", "train", {"longitude": [-122.23], "value": [452600]}),
        ("covertype", "train", {"Elevation": [2596], "label": [6]}),
        ("movielens", "train", {"userId": [196], "movieId": [242], "rating": [3]}),
        ("movielens", "movies", {"title": ["Misérables, Les (1995)"], "Western": [0]}),
        ("movielens", "users", {"age": [24], "zip": ["05201"]}),
        ("movielens:1m", "users", {"age": [18], "sex": ["F"]}),
        ("movielens:1m", "ratings", {"movieId": [1193]}),
        ("movielens:20m", "ratings", {"rating": [3.5]}),
        (
            "glove",
            "50d",
            {"word": ["the", ". . .", "no\xa0break"], "vector": [[0.5, -1], [2, 3], [4, 5]]},
        ),
        ("tiny-shakespeare", "train", {"text": ["First Citizen:", "", "Speak, speak."]}),
        ("wikitext-103:raw", "valid", {"text": [" ", " = A = "]}),
        ("speech-commands", "train", {"label": [0, 1]}),
        ("speech-commands", "val", {"label": [1]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables(caplog, name, split, columns):
    everyday.install(name.partition(":")[0])

    table = pickle.loads(pickle.dumps(dsfetch.load(name, split, offline=True)))

    assert {key: table[key] for key in columns} == columns
    assert ("WARNING" in caplog.text) == (name == "glove")
    [written] = dsfetch.convert(name, split=split, to="parquet", out="out", offline=True)
    assert dsfetch.load(written)[:] == table[:]


def dummy(shared, name, prefix=""):
    with zipfile.ZipFile(shared / f"everyday/dummy/{name}.zip") as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        return {name.removeprefix(f"dummy_data/{prefix}"): archive.read(name) for name in names}


def test_the_dummy_texts_of_huggingface_datasets(shared):
    everyday.install("imdb", {"aclImdb_v1.tar.gz": tar_bytes(imdb := dummy(shared, "imdb"))})
    everyday.install("ag-news", {"test.csv": dummy(shared, "ag-news")["dummy_data"]})
    everyday.install("snli", {"snli_1.0.zip": zip_bytes(dummy(shared, "snli"))})
    everyday.install("sst2", {"SST-2.zip": zip_bytes(dummy(shared, "sst2"))})
    everyday.install("ptb", dummy(shared, "ptb"))
    everyday.install("wikitext-2", {"wikitext-2-v1.zip": zip_bytes(dummy(shared, "wikitext-2"))})

    assert dsfetch.load("imdb")["label"] == [0, 0, 0, 1, 1]
    assert dsfetch.load("imdb")[0]["text"] == imdb["aclImdb/train/neg/0_7.txt"].decode()
    assert dsfetch.load("imdb", "unsupervised")["label"] == [-1] * 3
    news = dsfetch.load("ag-news", "test")
    assert news["label"] == [1, 3, 2, 0] and news.columns == ["text", "label"]
    assert news[1]["text"].startswith("New iPad released Just like every other September, this")
    pair = dsfetch.load("snli", "val")[0]
    assert (pair["sentence1"][:9], pair["label"]) == ("Two women", 1)
    assert dsfetch.load("sst2")["label"] == [0, 0, 1]
    assert dsfetch.load("sst2", "test")[0]["text"] == "uneasy mishmash of styles and genres ."
    assert dsfetch.load("sst2", "test")["label"] == [-1]
    assert [len(line) - len(line.strip()) for line in dsfetch.load("ptb", "valid")["text"]] == [
        0
    ] * 5
    assert dsfetch.load("wikitext-2", "valid")[1] == {"text": " "}


def test_the_dummy_questions_recordings_and_photos(shared):
    questions = dummy(shared, "squad") | dummy(shared, "squad-v2")
    everyday.install("squad", {name: data for name, data in questions.items() if "json" in name})
    speech = dummy(shared, "librispeech", "dev-other.tar.gz/")
    everyday.install("librispeech", {"dev-other.tar.gz": tar_bytes(speech)})
    clips = dummy(shared, "ljspeech", "LJSpeech-1.1.tar.bz2/")
    everyday.install("ljspeech", {"LJSpeech-1.1.tar.bz2": tar_bytes(clips, "w:bz2")})
    everyday.install("food101", {"food-101.tar.gz": tar_bytes(food := dummy(shared, "food101"))})

    for variant in ("v1.1", "v2.0"):
        articles = json.loads(questions[f"dev-{variant}.json"])["data"]
        right = [q for article in articles for p in article["paragraphs"] for q in p["qas"]]
        rows = dsfetch.load(f"squad:{variant}", "dev")
        assert rows["id"] == [asked["id"] for asked in right]
        assert rows[0]["answers"]["text"] == [answer["text"] for answer in right[0]["answers"]]
    [row] = dsfetch.load("librispeech", "dev-other")
    assert (
        row["text"].startswith("MISTER QUILTER") and Path(row["path"]).read_bytes()[:4] == b"fLaC"
    )
    [row] = dsfetch.load("ljspeech")
    assert row["text"] == "in being comparatively modern." and Path(row["path"]).is_file()
    classes = sorted(json.loads(food["food-101/meta/train.json"]))
    assert dsfetch.load("food101").labels.tolist() == [classes.index("churros")]


@pytest.mark.slow
def test_the_real_files(shared):
    folder = shared / "everyday"
    right = json.loads((folder / "expected.json").read_text())

    for name in ("titanic.csv", "robot.parquet"):
        table, facts = dsfetch.load(folder / name), dsfetch.inspect(folder / name)
        assert len(table) == facts["rows"] == right[name]["rows"] and facts["ok"]
        assert table.columns == facts["columns"] == right[name]["columns"]
    assert (
        dsfetch.load(folder / "titanic.csv").to_pandas().survived.sum()
        == right["titanic.csv"]["survived"]
    )
    assert len(dsfetch.load(folder / "wiki.valid.tokens")) == right["wiki.valid.tokens"]["lines"]
    letters = dsfetch.load(folder / (name := "images_background_small1.zip"), label="last")
    assert {"images": len(letters), "classes": len(letters.classes)} == right[name]
    digits = dsfetch.load(folder / "mnist_5k.csv.gz")
    assert sha256(digits.images.tobytes()) == right["mnist_5k.csv.gz"]["images_sha256"]
    assert np.bincount(digits.labels).tolist() == [500] * 10
    words = dsfetch.load(folder / "ocr.lmdb")
    assert [list(image.shape[:2]) for image, _ in words] == right["ocr.lmdb"]["sizes_hw"]
    assert [text for _, text in words] == right["ocr.lmdb"]["labels"]
    assert dsfetch.inspect(folder / "ocr.lmdb")["records"] == len(words) == 10


def test_every_dataset_with_a_known_layout_has_a_reader(shared):
    import re

    names = re.findall(r"\*\*([\w-]+)\*\*(?=,| \[)", (shared / "everyday/layouts.md").read_text())

    unread = [name for name in names if not dsfetch.info(name)["loadable"]]
    assert len(names) > 25 and unread == ["voc2007", "voc2012", "coco-2017"]


@pytest.mark.parametrize(("name", "count"), [("iris", "150"), ("imagenette", "9,469")])
def test_a_wrong_count_is_an_error_and_nothing_is_cached(cache, name, count):
    everyday.install(name, keep_counts=True)

    with pytest.raises(
        dsfetch.DataError, match=f"has 2 items in train, but it should have {count}"
    ):
        dsfetch.load(name)
    assert not list(cache.glob("arrays/*"))


def test_nothing_is_downloaded_for_a_dataset_that_cannot_be_read(publish, cli):
    server = publish("own", {"a.csv": b"a\n1\n"}, read={"reader": "tabel", "splits": {"train": {}}})
    no_arrow = write(Path("blocked/pyarrow.py"), "raise ImportError('blocked')").parent

    with pytest.raises(dsfetch.UsageError, match="Did you mean table"):
        dsfetch.load("own")
    with pytest.raises(dsfetch.UsageError, match=r'dsfetch.get\("voc2007"\)'):
        dsfetch.load("voc2007")
    with pytest.raises(dsfetch.UsageError, match="is a table"):
        dsfetch.convert("imdb", to="npy", out="out")
    path = f"{no_arrow.absolute()}:{ROOT / 'tests/guard'}"
    said = cli("convert", "imdb", "--to", "parquet", "--out", "o", env={"PYTHONPATH": path}, exit=1)
    assert "pip install pyarrow" in said.err and not server.requests


def test_an_entry_that_was_copied_before_it_had_a_reader_borrows_it(tmp_path):
    import tomlkit

    entry = tomlkit.parse((ROOT / "registry/iris.toml").read_text())
    del entry["read"]
    write(tmp_path / "dsfetch.toml", tomlkit.dumps({"datasets": {"iris": entry.unwrap()}}))

    with pytest.raises(dsfetch.UsageError, match="Its splits: train"):
        dsfetch.load("iris", "test", offline=True)
