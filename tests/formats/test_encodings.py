"""Text that is not UTF-8 is read as it was written, or refused with an encoding that works."""

from pathlib import Path

import pytest

import dsfetch
from dsfetch.formats.unclear import UnclearError
from dsfetch.text import encodings_of
from support.files import write


def saved(words, encoding):
    text = "id;word\r\n" + "".join(f"{n};{word}\r\n" for n, word in enumerate(words))
    return write(Path("t.csv"), text.encode(encoding))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", "姓名 年龄 张三"),
        ("gbk", "男 女 是 否"),
        ("cp1251", "Иван Москва Ольга Санкт-Петербург Юлия Ярославль"),
        ("cp1252", "Käse Müsli Soße"),
        ("cp1252", "you\u2019re"),
        ("cp1253", "Γιώργος Αθήνα Μαρία Θεσσαλονίκη"),
    ],
)
def test_the_one_code_page_that_fits_is_used_and_named_at_each_load(caplog, encoding, words):
    path = saved(words.split(), encoding)

    for _ in range(2):
        assert dsfetch.load(path)["word"] == words.split()
    assert caplog.text.count("is not UTF-8") == 2


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Paweł Łódź Małgorzata Gdańsk"),
        ("cp1254", "Ayşe İstanbul Çağla Muğla"),
        ("cp1252", "España niño México"),
        ("cp1252", "€5 €7"),
        ("cp949", "이름 도시 김철수 서울"),
    ],
)
def test_a_tie_is_refused_with_a_line_in_each_encoding(encoding, words):
    path = saved(words.split(), encoding)

    with pytest.raises(UnclearError, match="several encodings") as caught:
        dsfetch.load(path)

    ways = caught.value.ways
    assert len({way.purpose.partition("(")[2] for way in ways}) > 1
    assert [dsfetch.load(path, **way.keywords)["word"] for way in ways].count(words.split()) == 1


@pytest.mark.parametrize("words", ["Łódź", "Łódź Śląsk żółty", "Łódź Kraków"])
def test_words_with_many_accents_are_not_misread(words):
    path = saved(right := words.split() * 10, "cp1250")

    try:
        tables = [dsfetch.load(path)]
    except UnclearError as refusal:
        tables = [dsfetch.load(path, **way.keywords) for way in refusal.ways]
    assert right in [table["word"] for table in tables]


def test_encodings_that_give_the_same_text_are_no_tie():
    data = "Käse, Müsli und Soße".encode("cp1252")

    assert encodings_of(data, ["cp1252", "cp1250"]) == ["cp1252"]
    assert encodings_of(data, ["cp1250", "cp1252"]) == ["cp1250"]
    assert encodings_of(b"\x81\x20", ["cp1252", "gbk"]) == []


def test_bytes_that_fit_no_code_page_can_still_be_read(monkeypatch):
    monkeypatch.setattr("dsfetch.formats.text.encodings._CODE_PAGES", {"cp1252": "Western"})
    path = write(Path("t.csv"), b"id,word\n" + b"".join(b"1,a%c b\n" % n for n in range(128, 256)))

    with pytest.raises(UnclearError) as caught:
        dsfetch.load(path)
    assert len(dsfetch.load(path, **caught.value.ways[0].keywords)) == 128
