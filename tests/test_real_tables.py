"""Small files with the oddities of published tables and corpora."""

import pickle
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dsfetch
from support.files import write, write_all


def read(data, name="t.csv", **options):
    return dsfetch.load(write(Path(name), data), **options)[:]


@pytest.mark.parametrize(
    ("text", "rows", "said"),
    [
        ("1,Ann,A/5 21\n2,Bo,3734\n3,Cy,PC 17\n4,Di,1138\n", 4, "no header"),
        ("1,Ann,LINE\n2,Bo,3734\n3,Cy,PC 17\n4,Di,1138\n", 4, "no header"),
        ("SE,6+\nSW,3-4\nW,6+\nN,4-5\n", 4, "no header"),
        ("who,ticket\nBo,3734\nCy,PC 17\nDi,1138\n", 3, "kept as text"),
        ("nm,400,410\n1,5,6\n2,7,8\n", 2, ""),
        ("nm,420,410,400\n1,5,6,7\n2,7,8,9\n", 2, ""),
        ("LINE,3,0,male\n3101,1,1,male\n1138,2,0,female\n", 2, "read as the header"),
        ("LINE,0,3,male\n3101,1,1,male\n1138,0,2,female\n", 2, "read as the header"),
        ("101,Kansas City,3.5,pending\n102,Austin,2.5,7\n103,Reno,1.5,8\n", 2, "--no-header"),
        ("Age,0,1\n90+,5,6\n47,7,8\n12,3,4\n", 3, "read as the header"),
        ("C536379,22.5\n4698,0.5\n5105,29.5\n", 2, "read as the header"),
    ],
)
def test_text_above_numbers_is_not_enough_to_make_a_header(caplog, text, rows, said):
    assert {len(column) for column in read(text).values()} == {rows} and said in caplog.text
    assert bool(said) == bool(caplog.text)


def test_spaces_after_separators_are_ignored_though_quoted_cells_have_none():
    text = 'id, name, sex\n1,"Allen, E.", female\n2," Hudson, T.", male\n'

    assert read(text) == {
        "id": [1, 2],
        "name": ["Allen, E.", " Hudson, T."],
        "sex": ["female", "male"],
    }


def test_a_corpus_of_tokens_keeps_its_quotes_and_names_its_sentence_breaks(caplog):
    sentence = ["He", '"', "Paris", '"', "."]
    text = "".join(f"{token} O\n" for token in sentence) + "\n"

    assert read(text * 4, "t.txt", separator="space", header=False)["column1"] == sentence * 4
    assert "--separator none" in caplog.text
    assert read(text * 4, "t.txt", separator="none")["text"].count("") == 4


def test_many_tables_named_txt_are_not_read_as_texts_in_silence(caplog):
    write_all("prose", {f"{n}.txt": "Hello, you.\nBye, now.\n" for n in range(30)})
    write_all("in", {f"yob{1900 + n}.txt": "Ann,F,7\nBo,M,5\n" for n in range(30)})

    assert len(dsfetch.load("./prose")) == 30 and not caplog.text
    assert len(dsfetch.load("./in")) == 30 and "--separator" in caplog.text
    assert dsfetch.load("./in", separator=",")["column3"] == [7, 5] * 30
    assert len(dsfetch.load("./prose", separator="none")) == 60


def test_tables_in_class_folders_are_not_read_as_texts_in_silence(caplog):
    write_all("in", {f"{name}/1.txt": "1,2\n3,4\n" for name in ("run", "walk")})

    assert dsfetch.load("./in")["label"] == [0, 1] and "though it has columns" in caplog.text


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_replacement_character_in_the_text_is_no_damage(caplog, encoding):
    data = ("a \ufffd b\n" * 9).encode(encoding)

    assert read(data, "t.txt")["text"] == ["a \ufffd b"] * 9 and not caplog.text
    with pytest.raises(dsfetch.DataError, match="line 10 is not"):
        read(data + b"\xe4", "t.txt")


def test_chinese_text_with_rare_letters():
    lines = ["体验巅峰十大创新", "瓦伦西亚 𠮷 夺冠"]

    assert read("\n".join(lines).encode("gb18030"), "t.txt")["text"] == lines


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


def test_a_spreadsheets_errors_among_numbers_are_named(caplog):
    assert read("n\n#NULL!\n1\n#NULL!\n")["n"] == ["#NULL!", "1", "#NULL!"]
    assert "n ('#NULL!')" in caplog.text
