"""Tables and text as people save them."""

import csv
import gzip
import io
import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsfetch
from support.files import encoded, pixels, snapshot, tar_bytes, write, write_all, zip_bytes
from support.hubs import Repo

CLEAN = 'name,age,score\nAnn,31,1.5\n"Li, Wei",40,\n张三,7,2.25\n'
ROWS = {"name": ["Ann", "Li, Wei", "张三"], "age": [31, 40, 7], "score": [1.5, None, 2.25]}
SEMICOLONS = "name;age;score\nAnn;31;1,5\nLi, Wei;40;\n张三;7;2,25\n"


def read(data, name="t.csv", **options):
    return dsfetch.load(write(Path(name), data), **options)[:]


@pytest.fixture
def small_blocks(monkeypatch):
    for module in ("text.encodings", "tables.delimited"):
        monkeypatch.setattr(f"dsfetch.formats.{module}.BLOCK", 64)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r").strip(), ""),
        (CLEAN.encode("utf-16"), ""),
        (gzip.compress(CLEAN.encode()), ""),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,\n  \n", ""),
        (CLEAN.replace("\n", ",\n"), ""),
        (CLEAN.replace("2.25", " 2.25 ").replace("40,", "40,NA"), ""),
        ('name, age, score\nAnn, 31, 1.5\n"Li, Wei", 40, \n张三, 7, 2.25\n', ""),
        (SEMICOLONS.replace(";", "\t").replace("1,5", "1.5").replace("2,25", "2.25"), ""),
        (CLEAN.replace("张三", ",,\n张三"), "1 empty row, from line 4"),
        (CLEAN.encode("gbk"), "read as gb18030"),
        (SEMICOLONS, "comma as the decimal mark"),
        ("sep=;\n" + SEMICOLONS, "comma as the decimal mark"),
        ("Report, 2024\nMade by hand,,\n\n" + CLEAN, "left out 2 lines"),
        (CLEAN.replace("张三", "name,age,score\n张三"), "comes again"),
        (CLEAN.replace("40,", "40,?"), "'?' as a missing value"),
    ],
    ids=range(17),
)
def test_a_saved_table_gives_what_a_clean_one_gives(caplog, data, said):
    assert read(data) == ROWS
    assert said in caplog.text and bool(said) == bool(caplog.text)
    facts = dsfetch.inspect("t.csv")
    assert facts["ok"] and facts["rows"] == 3 and facts["types"]["age"] == "int64"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["01/02/2024", "03/04/2024"], ""),
        (["2024-01-02", "2024-01-03"], ""),
        (["10001", "02134"], ""),
        (["0x1F", "7"], ""),
        (["+4915112345", "+4915112346"], ""),
        (["2310009E13", "7"], ""),
        (["12345678901234567890", "1"], ""),
        (["NA", "US"], ""),
        (["1,234", "5,678"], "decimals or thousands"),
        (["1,234.5", "7"], "'1,234.5'"),
        (["1", "2", "3", "n.a."], "'n.a.'"),
        (["$5", "$6"], "'$5'"),
    ],
)
def test_what_is_not_surely_a_number_stays_text(caplog, values, said):
    assert read("id,value\n" + "".join(f'1,"{value}"\n' for value in values))["value"] == values
    assert said in caplog.text


def test_a_late_row_widens_a_column_from_its_first_row(small_blocks, caplog):
    rows = [f"{n},{n},{n},true" for n in range(200)] + ["0.5,007,many,FALSE"]

    found = read("a,b,c,d\n" + "\n".join(rows))

    assert [values[1] for values in found.values()] == [1.0, "1", "1", True]
    assert [values[-1] for values in found.values()] == [0.5, "007", "many", False]
    assert "c ('many')" in caplog.text


CELLS = st.text('ab "\n,;\té', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(
    rows=st.lists(st.tuples(CELLS, st.integers(-99, 99), CELLS), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t"),
)
def test_what_csv_writes_is_read_back(small_blocks, rows, separator):
    from dsfetch.formats.options import ReadOptions
    from dsfetch.formats.tables import delimited

    csv.writer(out := io.StringIO(), delimiter=separator).writerows([("a", "n", "b"), *rows])
    path = write(Path("t.csv"), out.getvalue())

    table = delimited.rows([path], ReadOptions()).feed(pa.concat_tables)

    assert [tuple(row.values()) for row in table.to_pylist()] == rows


def test_quotes_that_are_only_letters_lose_no_row(caplog):
    texts = ['"Hello', 'a 5" disk', 'she said "no" twice', 'bye"']

    assert read("label\ttext\n" + "".join(f"1\t{t}\n" for t in texts), "t.tsv")["text"] == texts
    assert read('word\ttag\n"\tQ\nhi\tUH\n"\tQ\n', "t.tsv")["word"] == ['"', "hi", '"']
    assert read('text\tn\n"two\nlines"\t1\n', "t.tsv")["text"] == ["two\nlines"]
    assert read('label,text\n1,a 5" disk\n2,b\n')["text"] == ['a 5" disk', "b"]
    with pytest.raises(dsfetch.DataError, match="after line 2, a quote is not closed"):
        read('label,text\n1,a\n2,"b\n3,c\n')


@pytest.mark.parametrize(
    ("text", "right", "said"),
    [
        ('age\n1\n""\n3\n', {"age": [1, None, 3]}, ""),
        ("Full name\nApollo 11\nGemini 4\n", {"Full name": ["Apollo 11", "Gemini 4"]}, ""),
        ("cat,chat\ndog,chien\n", {"cat": ["dog"]}, "--no-header"),
        ("Ann,unknown\nBob,31\n", {"column1": ["Ann", "Bob"]}, "--header"),
        ("country,2019\nPeru,1.5\n", {"2019": [1.5]}, ""),
        (",0,1\n0,0.5,1.5\n", {"1": [1.5]}, ""),
        ('"a","b"\n"1",2,3\n"2",4,5\n', {"b": [3, 5]}, "lacks one name"),
        ("# of items,n\n1,2\n", {"# of items": [1]}, ""),
        ("1,2,\n" * 400 + "1,2,3\n", {"column3": [None] * 400 + [3]}, "--header"),
        ('a,b\n1.234,"1,5"\n', {"a": [1.234]}, "may mark thousands"),
        (",".join(f"Q{n}" for n in range(64)) + "\n" + "1," * 63 + "1", {"Q63": [1]}, ""),
    ],
    ids=range(11),
)
def test_headers_and_rows_that_are_easy_to_misread(caplog, text, right, said):
    assert right.items() <= read(text).items()
    assert said in caplog.text and bool(said) == bool(caplog.text)


def test_only_shards_are_joined_without_a_word(caplog):
    write_all("parts", {"part-0.csv": "n\n1\n", "part-1.csv": "n\n2\n"})
    write_all("versions", {"data_v1.csv": "n\n1\n", "data_v2.csv": "n\n2\n"})
    write_all("twice", {"a.csv": "n\n1\n", "a.csv.gz": gzip.compress(b"n\n1\n")})
    pq.write_to_dataset(pa.table({"n": [1, 2], "year": [2020, 2021]}), "hive", ["year"])

    assert dsfetch.load("./hive")[:] == {"n": [1, 2], "year": [2020, 2021]}
    assert dsfetch.load("./parts")["n"] == [1, 2] and not caplog.text
    assert dsfetch.load("./versions")["n"] == [1, 2] and "data_v2.csv" in caplog.text
    with pytest.raises(dsfetch.UsageError, match=r"a\.csv twice"):
        dsfetch.load("./twice")


def test_every_bad_row_is_named(cli):
    write(Path("t.csv"), "a,b\n1,2\n3\n4,5\n6,7,8\n9,0\n")
    write(Path("t.jsonl"), '{"a": 1}\n{"a": \n{"a": 3}\n[4]\n')

    for name, lines in (("t.csv", ["3", "5"]), ("t.jsonl", ["2", "4"])):
        assert re.findall(r"line (\d)", str(dsfetch.inspect(name)["damage"])) == lines
        with pytest.raises(dsfetch.DataError, match=f"line {lines[0]}"):
            dsfetch.load(name)
    with pytest.raises(dsfetch.DataError, match="line 1"):
        read('// exported\n{"a": 1}\n', "t.jsonl")
    with pytest.raises(dsfetch.DataError, match="NUL at byte 26"):
        read("name,town,age\nAnn Lee,Bonn\0,31\n")
    with pytest.raises(dsfetch.DataError, match="line 3 is not utf-8"):
        read("a\n张三李四王五\nb".encode() + b"\xff\n")


def test_a_missing_header_is_said_each_time_and_a_flag_settles_it(caplog):
    for _ in range(2):
        caplog.clear()
        assert read("5.1,setosa\n4.9,setosa\n") == {
            "column1": [5.1, 4.9],
            "column2": ["setosa"] * 2,
        }
        dsfetch.load("t.csv")
        assert caplog.text.count("--header") == 2
    caplog.clear()
    assert list(read("town,2019\nUlm,4\n", header=True)) == ["town", "2019"] and not caplog.text
    assert read("\n".join(["имя", "Иван"]).encode("cp1251"), encoding="cp1251") == {"имя": ["Иван"]}


def test_json_lines_and_lists(small_blocks):
    rows = [{"n": n, "when": "2024-01-02", "tags": []} for n in range(9)]
    rows.append({"n": 0.5, "when": "soon", "tags": ["a"], "more": {"x": 1}})
    right = {key: [row.get(key) for row in rows] for key in rows[-1]}

    assert read("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "t.jsonl") == right
    assert read(json.dumps(rows, indent=1), "t.json") == right
    assert read('{"a": NaN, "b": "NaN"}\n', "t.jsonl") == {"a": [None], "b": ["NaN"]}
    with pytest.raises(dsfetch.DataError, match="one type"):
        read('{"a": 1}\n{"a": "x"}\n', "t.jsonl")
    with pytest.raises(dsfetch.DataError, match="nested"):
        read('{"a": 1}\n{"a": ' + "[" * 60 + "]" * 60 + "}\n", "t.jsonl")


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
    names = ("train-10.csv", "train-9.csv", "test_matched.csv", "test_mismatched.csv", "dev.csv")
    write_all("in", {name: f"n\n{at}\n" for at, name in enumerate(names)} | {"notes.xlsx": "PK"})

    found = {split: dsfetch.load("./in", split)["n"] for split in ("train", "val", "test_matched")}

    assert (
        found == {"train": [1, 0], "val": [4], "test_matched": [2]} and "notes.xlsx" in caplog.text
    )
    write_all("two", {"cola/train.csv": "n\n1\n", "sst2/train.csv": "n\n2\n"})
    with pytest.raises(dsfetch.UsageError, match="several datasets, in these folders: cola, sst2"):
        dsfetch.load("./two")


def test_a_table_is_converted_once_and_again_when_its_file_changes(cli, cache):
    table = dsfetch.load(path := write(Path("t.csv"), CLEAN))
    before, pickled = snapshot(cache), pickle.dumps(table)

    assert pickle.loads(pickled)[:] == dsfetch.load(path)[:] == ROWS and snapshot(cache) == before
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

    with pytest.raises(dsfetch.UsageError, match="--label COLUMN: fine_label, coarse_label"):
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


@pytest.mark.parametrize(
    ("name", "data", "flags"),
    [
        ("t.csv", "a,b\nc,d\n", {"header": False}),
        ("t.csv", "姓名,年龄\n张三,30\n".encode("gbk"), {"encoding": "gbk"}),
        ("t.jsonl", '{"a": "café"}\n'.encode("latin-1"), {"encoding": "latin-1"}),
        ("t.dat", "1::Heat::a\n2::Up::b\n", {"separator": "::", "header": False}),
        ("t.txt", "1|one 2\n2|two 3\n", {"separator": "|", "header": False}),
        ("t.csv", "0,1," * 32 + "7\n" + "2,3," * 32 + "8\n", {"shape": "none", "header": False}),
    ],
)
def test_inspect_reads_a_table_as_load_does_with_the_same_flags(name, data, flags):
    table = dsfetch.load(write(Path(name), data), **flags)

    facts = dsfetch.inspect(name, **flags)

    assert (facts["rows"], list(facts["types"])) == (len(table), list(table.columns))
    assert facts["ok"] and "warnings" not in facts


def test_inspect_lists_the_problems_that_a_flag_brings_out(cli):
    write(Path("t.dat"), "1::Heat::a\n2::Up::b\n3::x\n4\n")
    with pytest.raises(dsfetch.DataError, match="with the same flags, lists 1 more"):
        dsfetch.load("t.dat", separator="::")

    shown = cli("inspect", "t.dat", "--separator", "::", exit=4).out

    assert "line 3: it has 2 values" in shown and "line 4: it has 1 value," in shown


def test_inspect_of_a_folder_gives_the_warnings_about_its_files(cli):
    texts = {f"{n}.txt": "今天天气很好\n".encode("gbk") for n in range(25)}
    write_all("in", texts | {"mixed.txt": "été à Noël, déjà\n".encode() + b"\xff\n"})

    warnings = dsfetch.inspect("in")["warnings"]

    assert len(warnings) == 26 and "mixed.txt: line 2 is not utf-8" in warnings[-1]
    assert "and 6 more" in cli("inspect", "in").out
