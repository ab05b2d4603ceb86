"""A CSV file gives its true cells, and no two of them as one value; or it is refused."""

import csv
import errno
import hashlib
import io
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.tables import delimited
from dsfetch.formats.tables.dialect import sniff
from dsfetch.formats.tables.rows import map_arrow, write_arrow
from dsfetch.formats.unclear import UnclearError
from support.examples import few_and_many, given_few_and_many
from support.files import write


def read(data, name="t.csv", **options):
    return dsfetch.load(write(Path(name), data), **options)[:]


def table_of(path, *peers, **options):
    own, *others = [{p: sniff(p, ReadOptions(**options)).dialect} for p in (path, *peers)]
    return delimited.rows(own, others).feed(pa.concat_tables)


def column(cells):
    return "id\tvalue\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))


@pytest.fixture(params=[1, 1 << 20], ids=["a block a row", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr("dsfetch.formats.text.encodings.BLOCK", request.param)
    monkeypatch.setattr(delimited, "_BYTES_A_COLUMN", 0)


@pytest.mark.quick_cases(12)
@pytest.mark.parametrize(
    "pair",
    [
        "250.10 250.1",
        "8,20 8,2",
        "1 1.00",
        "1 1.",
        "1 +1",
        "0 -0",
        ".5 0.5",
        "1e3 1000",
        "1e-05 0.00001",
        "1e-05 1E-05",
        "1e+16 1.0e+16",
        "inf Infinity",
        "0.1 0.10000000000000001",
        "0.12345678901234567891 0.12345678901234567892",
        "true TRUE",
    ],
)
def test_two_spellings_of_one_value_make_a_column_text(blocks, caplog, pair):
    cells = [pair.split()[0], "NA", pair.split()[1]]

    assert read(column(cells), "t.tsv")["value"] == cells
    assert all(repr(cell) in caplog.text for cell in pair.split())


def test_a_whole_number_is_the_same_with_point_zero(blocks):
    assert read(column(["8", "9.5", "8.0", "-2.0", "-2"]), "t.tsv")["value"] == [8, 9.5, 8, -2, -2]


@pytest.mark.parametrize(
    "cells",
    [
        "9007199254740993 0.5",
        "0.5 9007199254740993",
        "18446744073709551615 18446744073709551614",
        "8,20 3,4",
        "1,5 2.5",
        "1 true",
        "NA None",
        "1_000 2",
        "1'000 2",
        "5% 6%",
        "-007 1",
        "١٢ 3",
    ],
)
def test_other_columns_that_numbers_would_change_stay_text(blocks, cells):
    assert read(column(cells.split()), "t.tsv")["value"] == cells.split()


@pytest.mark.parametrize(
    ("cells", "is_read_once"),
    [
        ("250.10 3.00 -0.25 3.00", True),
        ("250.1 3 0.125 30", True),
        ("3.0 0.30000000000000004 1e-05 0.001 -2.5e+20", True),
        ("250.10 3.5 7 250.10", False),
        ("+1.0 -1.0 .5 1E5", False),
    ],
)
def test_numbers_with_one_spelling_each_stay_numbers(blocks, monkeypatch, cells, is_read_once):
    passes, blocks_of = [], delimited.blocks_of
    monkeypatch.setattr(
        delimited, "blocks_of", lambda *given: passes.append(1) or blocks_of(*given)
    )

    table = table_of(write(Path("t.tsv"), column(cells.split())))

    assert table["value"].to_pylist() == list(map(float, cells.split()))
    assert (len(passes) == 1) == is_read_once


def test_a_column_has_one_type_in_all_splits(blocks):
    train = write(
        Path("train.csv"), "code,land,n,version,label\nV57,DE,1,1.10,0\n250,FR,2,2.25,1\n"
    )
    test = write(Path("test.csv"), "n,code,land,version\n0.5,250.10,NA,1.1\n3,250.1,NA,3.5\n")
    damaged = write(Path("val.csv"), "n,code\nmany,1\n2,3\n4,5\n6\n")

    one, other = table_of(train, test, damaged), table_of(test, damaged, train)

    assert other.to_pydict() == {
        "n": [0.5, 3],
        "code": ["250.10", "250.1"],
        "land": ["NA", "NA"],
        "version": ["1.1", "3.5"],
    }
    assert one.select(other.column_names).schema == other.schema
    assert one["label"].to_pylist() == [0, 1]


def test_columns_with_no_names_are_shared_only_if_they_are_as_many():
    train, test = write(Path("a.csv"), "x,1,2\nx,3,4\n"), write(Path("b.csv"), "1,2\n3,4\n")

    assert table_of(test, train)["column1"].to_pylist() == [1, 3]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("Country,2019,2020\nPeru,1234,5678\nChad,4321,8765\n", {"2019": [1234, 4321]}),
        ("Land,2019,2020\nPeru,1234,5678\nChad,4321,8765\n", {"2020": [5678, 8765]}),
        ("Age,0,1\n90+,5,6\n47,7,8\n12,3,4\n", {"0": [5, 7, 3]}),
        ("2024-01-02,Ann\n2024-01-03,Bob\n", {"column2": ["Ann", "Bob"]}),
        ("Land,1/22/20\nPeru,4\nChad,7\n", {"1/22/20": [4, 7]}),
        ("a;b\n1e1;+1\n1,5;-1\n", {"a": [10, 1.5], "b": [1, -1]}),
        ("Ann,1950,2010\nBob,1931,1999\n", {"column2": [1950, 1931]}),
        ("Temperatur\r\n21,5\r\n22\r\n19,25\r\n", {"Temperatur": [21.5, 22, 19.25]}),
        ("0,1\n0,2\n3,1\n", {"column2": [1, 2, 1]}),
        ("25,10\n17,3\n", {"column2": [10, 3]}),
        ("1|Room 100\n2|Room 101\n", {"column2": ["Room 100", "Room 101"]}),
        ("1.5\t2\t3\n4.5\t\t5\t6\n7.5 8\t9\n", {"column2": [2, 5, 8]}),
        ('1 2 "a\tb"\n3 4  "a b"\n', {"column3": ["a\tb", "a b"]}),
        ("word,n\nword,3\nthe,5\n", {"word": ["word", "the"]}),
        ("word\nthe\nword\nof\n", {"word": ["the", "word", "of"]}),
        ('n,size,note\n1,5" disk,"a, b"\n2, 3,"c, d, e, f, g"\n', {"size": ['5" disk', " 3"]}),
    ],
    ids=range(16),
)
def test_tables_that_need_no_flag(blocks, text, right):
    found = read(text)

    assert {name: found.get(name) for name in right} == right


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("21,5\r\n22,3\r\n19,25\r\n", [(3, 1), (3, 2)]),
        ("21,5\r\n22\r\n19,25\r\n", [(3, 1)]),
        ("Temperatur\r\n21,5\r\n22,3\r\n", [(2, 1), (2, 2)]),
        ("Country,2019,2020\nPeru,1999,2021\nChad,2001,1987\n", [(2, 3), (3, 3)]),
        ("Product,1,2,3\nTea,5,9,4\n", [(1, 4), (2, 4)]),
        ("LINE,3,0,male\n3101,1,1,male\n1138,2,0,female\n", [(2, 4), (3, 4)]),
        ("101,Kansas City,3.5,pending\n102,Austin,2.5,7\n103,Reno,1.5,8\n", [(2, 4), (3, 4)]),
        ("C536379,22.5\n4698,0.5\n5105,29.5\n", [(2, 2), (3, 2)]),
        ("male\nfemale\nmale\n", [(2, 1), (3, 1)]),
        ("name,height\n,cm\nAnn,170\nBob,180\n", [(3, 2)]),
        ("name,height,weight\n,cm,kg\nAnn,170,60\nBob,180,80\n", [(3, 3)]),
    ],
    ids=range(11),
)
def test_two_plausible_readings_are_refused_with_ways_that_work(text, shapes):
    with pytest.raises(UnclearError) as caught:
        read(text)

    tables = [dsfetch.load("t.csv", **way.keywords) for way in caught.value.ways]
    assert [(len(table), len(table.columns)) for table in tables] == shapes
    assert sniff(Path("t.csv"), ReadOptions(header=False, separator=",")).rows


def test_empty_rows_and_stray_quotes_do_not_slow_the_other_rows(blocks, monkeypatch, caplog):
    monkeypatch.setattr(delimited, "split_lines", None)
    monkeypatch.setattr(delimited, "rows_of", None)

    found = read('n,text,\n1,5" disk,\n,,\n2,"a\n""b""\n",\n \n3,c",\n,,\n')

    assert found == {"n": [1, 2, 3], "text": ['5" disk', 'a\n"b"\n', 'c"']}
    assert "left out 1 empty row" in caplog.text


@pytest.mark.parametrize("width", few_and_many(70, 700))
def test_each_column_of_a_wide_table_gets_its_own_type(width):
    kinds = [[1, 2], [1, 2.5], [1.25, 2], ["a", "1"], ["1", "a"], [1, None], ["1.50", "1.5"]]
    right = {f"c{n}": kinds[n % len(kinds)] for n in range(width)}
    csv.writer(out := io.StringIO()).writerows([right, *zip(*right.values(), strict=True)])

    assert read(out.getvalue()) == right
    assert dsfetch.load("t.csv").to_arrow().schema.types[:2] == [pa.int64(), pa.float64()]


def test_the_cached_table_is_hashed_as_it_is_written():
    table, path = pa.table({"n": range(9)}), Path("t.arrow")

    assert write_arrow(iter([table] * 3), path) == hashlib.sha256(path.read_bytes()).hexdigest()
    assert map_arrow(path) == pa.concat_tables([table] * 3)


def test_a_failed_sync_of_a_large_table_is_an_error(monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "lost")

    monkeypatch.setattr("dsfetch.formats.tables.rows._SYNC_BYTES", 1)
    monkeypatch.setattr("os.fsync", fail)

    with pytest.raises(OSError, match="lost"):
        write_arrow(iter([pa.table({"n": range(9)})] * 3), Path("t.arrow"))


@pytest.mark.parametrize(("row", "marks"), [("{},p;q,7", ";,"), ("{}|p;q|7", ";|")])
def test_two_separators_that_fit_every_row_are_refused(row, marks):
    with pytest.raises(UnclearError) as refusal:
        read("\n".join(map(row.format, (10, 25, 31))))

    assert [way.keywords["separator"] for way in refusal.value.ways] == list(marks)


@pytest.mark.parametrize(
    ("row", "cell"),
    [
        ('{},"p;q",7', "p;q"),
        ('{};"p,q";7', "p,q"),
        ("{};Curie, Marie;7", "Curie, Marie"),
        ("{};2,5;7", 2.5),
        ("{}\tp,q\t7", "p,q"),
    ],
)
def test_a_mark_that_belongs_to_a_cell_is_no_separator(row, cell):
    assert read("\n".join(map(row.format, (10, 25, 31))))["column2"] == [cell] * 3


def test_tabs_do_not_count_against_an_alphabet():
    city = "Москва"

    tables = readings(write(Path("t.tsv"), f"1\t{city}\t\t\n2\ta\t5\t\n".encode("cp1251")))

    assert [city, "a"] in [table.column(1).to_pylist() for table in tables]


def test_a_damaged_parquet_file_is_called_that():
    pq.write_table(pa.table({"n": range(99)}), "t.parquet")
    data = Path("t.parquet").read_bytes()

    with pytest.raises(dsfetch.DataError, match="damaged"):
        read(b"PAR1" + b"\xee" * 40 + data[44:], "a.parquet")
    assert dsfetch.inspect("a.parquet")["format"] == "parquet"
    assert read("PAR1,PAR2\n1,2\n") == {"PAR1": [1], "PAR2": [2]}


WORDS = {
    "utf-8": ["张三", "Łódź", "😀"],
    "utf-8-sig": ["Иван"],
    "utf-16": ["张三"],
    "gbk": ["张三", "上海市", "数据"],
    "cp1251": ["Москва", "Ольга"],
    "cp1250": ["Łódź", "Gdańsk"],
}
TEXTS = ["a b", 'say "hi"', "x, y", "p;q", "two\nlines", "NA", "a|b"]
NUMBERS = st.one_of(
    st.integers(-20, 20).map(str),
    st.sampled_from(["1.0", "+1", "2.5", "2.50", ".5", "0.5", "1e1", "007", "1e-05", "0.00001"]),
    st.integers(2**53, 2**53 + 2).map(str),
    st.floats(-9, 9).map(repr),
)


@st.composite
def saved_tables(draw):
    """The true rows, and a file in which someone has saved them."""
    encoding, separator = draw(st.sampled_from(list(WORDS))), draw(st.sampled_from(",;\t|"))
    mark = draw(st.sampled_from(".," if separator == ";" else "."))
    numbers = NUMBERS.map(lambda cell: cell.replace(".", mark)) | st.just("")
    texts = st.sampled_from(TEXTS + WORDS[encoding])
    rows = draw(st.lists(st.tuples(texts, numbers), min_size=2, max_size=8))
    rows = [[str(100 + 7 * n), *row] for n, row in enumerate(rows)]
    names = [["id", "text", "value"]] * draw(st.booleans())
    lines = names + rows
    for extra in draw(st.lists(st.sampled_from([[], ["", "", ""], *names]), max_size=2)):
        lines.insert(draw(st.integers(2, len(lines))), extra)
    lines = [["Report"]] * draw(st.integers(0, len(names))) + lines
    spare = [""] * draw(st.integers(0, 1))
    csv.writer(
        out := io.StringIO(),
        delimiter=separator,
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
    ).writerows(line and line + spare for line in lines)
    return rows, out.getvalue().encode(encoding)


def readings(path, **options):
    try:
        return [table_of(path, **options)]
    except UnclearError as exc:
        assert exc.ways
        return [table for way in exc.ways for table in readings(path, **options, **way.keywords)]
    except dsfetch.DataError:
        if "encoding" not in options:
            raise
        return []  # in a wrong encoding, a separator may be half of a letter


def is_true(values, cells):
    def is_same(value, cell):
        if value is None or isinstance(value, str):
            return (value or "") == cell or (value is None and cell == "NA")
        cell = cell.replace(",", ".")
        return value == (int(cell) if cell.lstrip("+-").isdecimal() else float(cell))

    is_text = any(isinstance(value, str) for value in values)
    different = set(cells) if is_text else {re.sub(r"^(-?\d+)\.0$", r"\1", cell) for cell in cells}
    is_lossless = len(set(map(repr, values))) == len(different)
    return len(values) == len(cells) and is_lossless and all(map(is_same, values, cells))


@pytest.mark.quick_cases(1)
@given_few_and_many(5, saved=saved_tables())
def test_any_saved_table_gives_its_true_cells_or_ways_to_them(blocks, saved):
    rows, data = saved
    columns = list(zip(*rows, strict=True))

    tables = readings(write(Path("t.csv"), data))

    found = [list(table.to_pydict().values()) for table in tables]
    found = [[*one, [None] * len(rows)][:3] for one in found if len(one) <= 3]  # may be all empty
    assert any(all(map(is_true, one, columns)) for one in found)
