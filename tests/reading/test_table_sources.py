"""Which files make a table or a split, and tables that hold pictures."""

import gzip
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsfetch
from support.files import encoded, pixels, snapshot, tar_bytes, write, write_all, zip_bytes
from support.hubs import Repo
from support.ways import ways_from

CLEAN = 'name,age,score\nAnn,31,1.5\n"Li, Wei",40,\n张三,7,2.25\n'
ROWS = {"name": ["Ann", "Li, Wei", "张三"], "age": [31, 40, 7], "score": [1.5, None, 2.25]}


def read(data, name="t.csv", **options):
    return dsfetch.load(write(Path(name), data), **options)[:]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("dsfetch.formats.text.encodings.BLOCK", 64)


def test_only_shards_are_joined_without_a_word(caplog):
    write_all("parts", {"part-0.csv": "n\n1\n", "part-1.csv": "n\n2\n"})
    write_all("versions", {"data_v1.csv": "n\n1\n", "data_v2.csv": "n\n2\n"})
    write_all("twice", {"a.csv": "n\n1\n", "a.csv.gz": gzip.compress(b"n\n1\n")})
    pq.write_to_dataset(pa.table({"n": [1, 2], "year": [2020, 2021]}), "hive", ["year"])

    assert dsfetch.load("./hive")[:] == {"n": [1, 2], "year": [2020, 2021]}
    assert dsfetch.load("./parts")["n"] == [1, 2] and not caplog.text
    assert [table["n"] for table in ways_from("./versions", "data_v2.csv")] == [[1], [2], [1, 2]]
    assert dsfetch.load("./twice")["n"] == [1]
    write(Path("twice/a.csv"), "n\n2\n")
    assert [table["n"] for table in ways_from("./twice", "a.csv.gz")] == [[2], [1]]


def test_lines_documents_and_recordings():
    write_all(
        "reviews",
        {"train/pos/1.txt": "good", "train/neg/notice.txt": "bad", "train/unsup/3.txt": "?"},
    )
    write_all("clips", {"yes/a.wav": "", "no/b.wav": ""})

    assert read("One, two.\r\n\r\nThree, four.", "t.txt") == {
        "text": ["One, two.", "", "Three, four."]
    }
    assert dsfetch.load("./reviews")[:] == {"text": ["bad", "good"], "label": [0, 1]}
    assert dsfetch.load("./reviews", "unsupervised")["label"] == [-1]
    clips = dsfetch.load("./clips")
    assert clips[1] == {"path": str(Path("clips/yes/a.wav").absolute()), "label": 1}
    assert clips.classes == ["no", "yes"]


def test_the_tables_of_a_folder(caplog):
    names = ("train-1.csv", "train-0.csv", "test_matched.csv", "test_mismatched.csv", "dev.csv")
    write_all("in", {name: f"n\n{at}\n" for at, name in enumerate(names)} | {"notes.xlsx": "PK"})

    found = {split: dsfetch.load("./in", split)["n"] for split in ("train", "val", "test_matched")}

    assert (
        found == {"train": [1, 0], "val": [4], "test_matched": [2]} and "notes.xlsx" in caplog.text
    )
    write_all("two", {"cola/train.csv": "n\n1\n", "sst2/train.csv": "n\n2\n"})
    with pytest.raises(dsfetch.UsageError, match="several datasets: cola, sst2"):
        dsfetch.load("./two")


@pytest.mark.slow
def test_a_table_is_converted_once_and_again_when_its_file_changes(cli, cache):
    table = dsfetch.load(path := write(Path("t.csv"), CLEAN))
    before, pickled = snapshot(cache, but="leases"), pickle.dumps(table)

    assert pickle.loads(pickled)[:] == dsfetch.load(path)[:] == ROWS
    assert snapshot(cache, but="leases") == before
    del table
    status = path.stat()
    os.utime(write(path, CLEAN.replace("31", "32")), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert dsfetch.load(path)[0]["age"] == 32 and len(list(cache.glob("arrays/*"))) == 1
    with pytest.raises(dsfetch.DataError, match="has changed"):
        pickle.loads(pickled)
    assert dsfetch.verify().checked == 2
    cli("gc", "--arrays")
    assert not list(cache.glob("arrays/*"))


def test_a_table_indexes_like_a_list_and_shows_its_head(small_blocks, cli):
    table = dsfetch.load(
        write(Path("t.csv"), "n,text\n" + "".join(f"{n},<b>{n}\n" for n in range(99)))
    )

    assert table[-1] == {"n": 98, "text": "<b>98"} and [row["n"] for row in table] == table["n"]
    assert (
        table[[70, 2, 71, 2]]["n"]
        == [row["n"] for row in table.__getitems__([70, 2, 71, 2])]
        == [70, 2, 71, 2]
    )
    assert table.to_pandas().n.sum() == sum(range(99)) == sum(table.to_arrow()["n"].to_pylist())
    assert "&lt;b&gt;4<" in table._repr_html_() and "&gt;5<" not in table._repr_html_()
    assert cli.path("preview", "t.csv", "--out", "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(IndexError):
        table[99]
    with pytest.raises(dsfetch.UsageError, match="is a table") as caught:
        dsfetch.load("t.csv", pil=True)
    assert len(caught.value._render_traceback_()) == 2


def digits(label_first, *, header=""):
    rows = [
        [label, *image]
        for label, image in zip([0, 1, 2] * 10, pixels(30, 64).tolist(), strict=True)
    ]
    return header + "\n".join(",".join(map(str, r if label_first else r[1:] + r[:1])) for r in rows)


@pytest.mark.parametrize(("first", "said"), [(True, "--label first"), (False, "--label last")])
def test_the_end_of_a_row_that_has_the_labels_is_found_and_said(caplog, first, said):
    data = dsfetch.load(write(Path("t.csv"), digits(first)))

    assert np.array_equal(data.images, pixels(30, 8, 8)) and data.labels[:4].tolist() == [
        0,
        1,
        2,
        0,
    ]
    assert said in caplog.text and len(dsfetch.load("t.csv", shape="none").columns) == 65
    caplog.clear()
    dsfetch.convert("t.csv", to="npy", out="o", label=said[8:], shape=(4, 16))
    assert np.load("o/train-images.npy").shape == (30, 4, 16) and not caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "age,income,kids,visits,churn\n26,165,0,8,0\n49,135,3,20,1\n",
        "26,165,0,8,0\n49,135,3,20,1\n68,73,0,15,0\n",
        "26 165 0 8 0\n49 135 3 20 1\n68 73 0 15 0\n",
        "1,14.2,1.7,2.4,15.6\n2,13.2,1.8,2.1,11.2\n",
    ],
)
def test_a_table_of_numbers_is_not_taken_for_images(text):
    with pytest.raises(dsfetch.UsageError, match="a table, not images"):
        dsfetch.convert(write(Path("t.txt"), text), to="npy", out="o")
    assert len(dsfetch.load("t.txt").columns) == 5


def test_named_columns_become_vectors_when_the_label_is_named():
    write(Path("t.csv"), "age,income,kids,visits,churn\n26,165,0,8,0\n49,135,3,20,1\n")

    images, labels = map(np.load, dsfetch.convert("t.csv", to="npy", out="o", label="churn"))

    assert images.tolist() == [[26, 165, 0, 8], [49, 135, 3, 20]] and labels.tolist() == [0, 1]


def hub_parquet(images, **columns):
    features = {"label": {"names": ["zero", "one", "two"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    files = [{"bytes": encoded(image), "path": None} for image in images]
    pq.write_table(pa.table({"image": files, **columns}, metadata=metadata), out := io.BytesIO())
    return out.getvalue()


def test_the_hubs_parquet_is_labelled_images_and_only_one_split_is_fetched(hubs, cli):
    images = pixels(3, 28, 28)
    files = {
        f"mnist/{s}-00000-of-00001.parquet": hub_parquet(images, label=[2, 0, last])
        for last, s in enumerate(("train", "test"))
    }
    hubs.hf["datasets/ylecun/mnist"] = Repo(files | {"README.md": b"# MNIST"})
    address = "hf://datasets/ylecun/mnist"

    data = dsfetch.load(address, "test")

    assert np.array_equal(data[:][0], images) and data.classes[data[0][1]] == "two"
    assert [file["name"] for file in dsfetch.info(address)["files"] if file["cached"]] == [
        list(files)[1]
    ]
    assert not cli("convert", address, "--to", "cntk", "--out", "out").err.count("warning")
    assert Path("out/Train-28x28_cntk_text.txt").read_text().startswith("|labels 0 0 1 |features")


def test_text_labels_get_the_same_numbers_in_every_split(hubs):
    labels = {"train": ["cat", "dog"], "test": ["dog", "dog"]}
    hubs.hf["datasets/a/b"] = Repo(
        {f"{s}.parquet": hub_parquet(pixels(2, 4, 4), category=c) for s, c in labels.items()}
    )

    assert dsfetch.load("hf://datasets/a/b", "test").labels.tolist() == [1, 1]


def test_parquet_columns_are_never_guessed_or_dropped_unsaid(caplog):
    write(Path("two.parquet"), hub_parquet(pixels(1, 4, 4), fine_label=[5], coarse_label=[1]))
    write(Path("captions.parquet"), hub_parquet(pixels(1, 4, 4), caption=["a cat"]))

    with pytest.raises(dsfetch.UsageError, match="the labels: fine_label, coarse_label"):
        dsfetch.load("two.parquet")
    assert (
        dsfetch.load("two.parquet", label="coarse_label")[0][1] == 1 and "fine_label" in caplog.text
    )
    assert dsfetch.load("captions.parquet")["caption"] == ["a cat"]


@pytest.mark.system
def test_huggingface_datasets_reads_our_parquet(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    [path] = dsfetch.convert("fashion-mini", split="test", to="parquet", out="out")

    theirs, ours = (
        datasets.Dataset.from_parquet(str(path), cache_dir="theirs"),
        dsfetch.load("fashion-mini", "test"),
    )
    assert theirs.features["label"].names == ours.classes and theirs[7]["label"] == ours[7][1]
    assert np.array_equal(theirs[7]["image"], ours[7][0])


@pytest.mark.parametrize(
    ("name", "start", "format", "said"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n", "hdf5", "h5py"),
        ("a.db", b"SQLite format 3\0", "sqlite", "read_sql"),
        ("a.feather", b"ARROW1\0\0", "arrow", "pyarrow"),
        ("a.pt", b"\x80\2\x8a\n", "pytorch", "torch.load"),
        ("a.nii.gz", gzip.compress(bytes(344) + b"n+1\0"), "gzip", "nibabel"),
    ],
    ids=range(5),
)
def test_a_format_that_is_not_read_is_named_with_the_next_step(name, start, format, said):
    facts = dsfetch.inspect(write(Path(name), start + bytes(99)))

    assert facts["format"] == format and said in str(facts.get("hint") or facts["warnings"])
    with pytest.raises(dsfetch.DataError, match=said):
        dsfetch.load(name)


@pytest.mark.slow
def test_what_is_cached_follows_later_parts_and_new_pins(cli):
    for count in (1, 2):
        packed = tar_bytes({"t.csv": f"n\n{count}\n".encode()}, "w")
        write(Path("d.tar.002"), packed[512:])
        if count == 1:
            write(Path("d.tar.001"), packed[:512])
        assert dsfetch.load("d.tar.001")["n"] == [count]
    dsfetch.add("own", write(Path("t.csv"), "n\n1\n"))
    pickled = pickle.dumps(dsfetch.load("own"))
    dsfetch.add("own", write(Path("t.csv"), "n\n2\n"), force=True)
    cli("gc", "--arrays")

    with pytest.raises(dsfetch.DataError, match="has changed"):
        pickle.loads(pickled)


def test_the_paths_of_recordings_exist_wherever_they_are_cached(cache, monkeypatch):
    packed = write(Path("a.zip"), zip_bytes({"yes/a.wav": b"", "no/b.wav": b""}))
    dsfetch.add("packed", packed, unpack=False)
    dsfetch.add("plain", packed)
    folder = dsfetch.get("plain")
    assert Path(dsfetch.load("packed")[0]["path"]).is_file()

    monkeypatch.setenv("DSFETCH_PATH", str(cache))
    for source in (folder, "plain", "packed"):
        assert Path(dsfetch.load(source, cache="other")[0]["path"]).is_file()


@pytest.mark.parametrize("name", ["pixel_{}_{}", "r{}c{}", "at {} {}"])
def test_pixels_under_other_names_keep_their_shape_also_from_a_hub(hubs, name):
    header = ",".join(["label", *(name.format(*divmod(n, 8)) for n in range(64))]) + "\n"
    hubs.hf["datasets/a/b"] = Repo({"digits.csv": digits(True, header=header).encode()})

    [images, _] = dsfetch.convert("hf://datasets/a/b", to="npy", out="out", split="val")

    assert images.name == "val-images.npy" and np.array_equal(np.load(images), pixels(30, 8, 8))


def test_inspect_and_load_agree_on_recordings_with_a_cover():
    sounds = dict.fromkeys(("no/a.wav", "yes/b.wav"), b"RIFF\0\0\0\0WAVEfmt ")
    write_all("in", sounds | {"cover.png": encoded(pixels(4, 4))})

    assert dsfetch.inspect("in")["format"] == "folder" and dsfetch.load("./in")["label"] == [0, 1]


def test_inspect_of_a_folder_gives_the_warnings_about_its_files(cli):
    texts = {f"{n}.txt": "今天天气很好\n".encode("gbk") for n in range(25)}
    write_all("in", texts | {"mixed.txt": "été à Noël, déjà\n".encode() + b"\xff\n"})

    warnings = dsfetch.inspect("in")["warnings"]

    assert len(warnings) == 26 and "mixed.txt: line 2 is not utf-8" in warnings[-1]
    assert "and 6 more" in cli("inspect", "in").out


def test_many_tables_named_txt_are_not_read_as_texts_in_silence(caplog):
    write_all("prose", {f"{n}.txt": "Hello, you.\nBye, now.\n" for n in range(30)})
    write_all("in", {f"yob{1900 + n}.txt": "Ann,F,7\nBo,M,5\n" for n in range(30)})

    assert len(dsfetch.load("./prose")) == 30 and not caplog.text
    assert list(map(len, ways_from("./in", "have columns"))) == [60, 30]
    assert dsfetch.load("./in", separator=",")["column3"] == [7, 5] * 30
    assert len(dsfetch.load("./prose", separator="none")) == 60


def test_tables_in_class_folders_are_texts_with_labels():
    write_all("in", {f"{name}/1.txt": "1,2\n3,4\n" for name in ("run", "walk")})

    assert dsfetch.load("./in")[:] == {"text": ["1,2\n3,4\n"] * 2, "label": [0, 1]}


@pytest.mark.parametrize("suffix", [".wav", ".txt"])
def test_a_label_column_can_be_chosen_for_recordings_and_texts(suffix):
    names = [f"{n:02}{suffix}" for n in range(24)]
    rows = "".join(f"{name},{n % 3},{'ab'[n % 2]}\n" for n, name in enumerate(names))
    tables = {"meta.csv": "filename,target,category\n" + rows, "words.csv": "word,n\nx,1\n"}
    write_all("in", {f"data/{name}": "Hello" for name in names} | tables)

    for label, right in (("category", [0, 1] * 12), ("none", [-1] * 24)):
        [path] = dsfetch.convert("./in", to="parquet", out=label, label=label)
        assert pq.read_table(path)["label"].to_pylist() == right
        assert dsfetch.load("./in", label=label)["label"] == right


@pytest.mark.parametrize("title", ["Toy Story (1995)", "Apollo 13 (1995)", "Apollo 13", "Heat"])
def test_a_table_with_bars_is_not_cntk_text(title):
    assert read(f"1|{title}|0\n2|{title}|1\n", "u.item")["column2"] == [title] * 2
    assert read(f"1|Route 66\n2|{title}\n", "films.txt")["column2"] == ["Route 66", title]
    write_all("in", {"train.txt": "1|Room 100\n2|Room 101\n"})
    assert dsfetch.load("./in", separator="|")["column1"] == [1, 2]
    for line in ("1|x 1 2 |y 0:1", "1|x 1 nan|y 1", "1 |x 1", "|x 1", "0|x 1|# hi", "0|x a |y 1"):
        assert dsfetch.inspect(write(Path("t.txt"), line + "\n"))["format"] == "ctf"


def test_a_pickle_beside_tables_is_named_and_left_out(caplog):
    write_all("in", {"train.csv": "n\n1\n", "vocab.pkl": pickle.dumps({"word": 1})})

    assert dsfetch.load("./in")["n"] == [1] and "vocab.pkl" in caplog.text


def test_a_suffix_may_name_the_split():
    write_all("in", {f"stsa.{split}": f"{split} words\n" for split in ("train", "dev", "test")})

    for split in ("train", "dev", "test"):
        assert dsfetch.load("./in", split)["text"] == [f"{split} words"]
    write_all("other", {"train.txt": "Hello\n", "Dockerfile.dev": "FROM debian\n"})
    assert dsfetch.load("./other")["text"] == ["Hello"]


def test_several_corpora_are_not_read_as_the_note_beside_them():
    names = [f"{task}/{split}.txt" for task in ("a", "b") for split in ("train", "test")]
    write_all("in", dict.fromkeys([*names, "mapping.txt"], "Hello\n"))

    with pytest.raises(dsfetch.UsageError, match="several datasets"):
        dsfetch.load("./in")
