"""Tables and text as people save them."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsfetch
from support.files import write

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
        (CLEAN.replace("张三", ",,\n张三"), "left out 1 empty row"),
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


@pytest.mark.slow
@given(
    rows=st.lists(st.tuples(CELLS, st.integers(-99, 99), CELLS), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t"),
)
def test_what_csv_writes_is_read_back(small_blocks, rows, separator):
    from dsfetch.formats.options import ReadOptions
    from dsfetch.formats.tables import delimited
    from dsfetch.formats.tables.dialect import sniff

    csv.writer(out := io.StringIO(), delimiter=separator).writerows([("a", "n", "b"), *rows])
    path = write(Path("t.csv"), out.getvalue())

    table = delimited.rows({path: sniff(path, ReadOptions()).dialect}).feed(pa.concat_tables)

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
        ('a,b\n1.234,"1,5"\n', {"a": ["1.234"]}, "decimals or thousands"),
        (",".join(f"Q{n}" for n in range(64)) + "\n" + "1," * 63 + "1", {"Q63": [1]}, ""),
    ],
    ids=range(11),
)
def test_headers_and_rows_that_are_easy_to_misread(caplog, text, right, said):
    assert right.items() <= read(text).items()
    assert said in caplog.text and bool(said) == bool(caplog.text)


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
