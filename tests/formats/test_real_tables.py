"""Small files with the oddities of published tables and corpora."""

from pathlib import Path

import pytest

import dsfetch
from support.files import write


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_replacement_character_in_the_text_is_no_damage(caplog, encoding):
    data = ("a \ufffd b\n" * 9).encode(encoding)

    assert read(data, "t.txt")["text"] == ["a \ufffd b"] * 9 and not caplog.text
    with pytest.raises(dsfetch.DataError, match="line 10 is not"):
        read(data + b"\xe4", "t.txt")


def test_chinese_text_with_rare_letters():
    lines = ["体验巅峰十大创新", "瓦伦西亚 𠮷 夺冠"]

    assert read("\n".join(lines).encode("gb18030"), "t.txt")["text"] == lines


def test_a_spreadsheets_errors_among_numbers_are_named(caplog):
    assert read("n\n#NULL!\n1\n#NULL!\n")["n"] == ["#NULL!", "1", "#NULL!"]
    assert "n ('#NULL!')" in caplog.text
