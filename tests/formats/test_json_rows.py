"""JSON as a table, in which no two values become one."""

import json
import math
from pathlib import Path

import pyarrow as pa
import pytest

import dsfetch
from dsfetch.formats.tables import json_rows
from support.files import write


def saved(rows, name="t.jsonl"):
    return write(Path(name), "".join(json.dumps(row) + "\n" for row in rows))


def table_of(path, *peers):
    return json_rows.rows({path: "utf-8"}, [{p: "utf-8"} for p in peers]).feed(pa.concat_tables)


@pytest.fixture(params=[8, 1 << 20], ids=["a block a row", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr("dsfetch.formats.text.encodings.BLOCK", request.param)


@pytest.mark.parametrize(
    ("values", "right"),
    [
        ([2**63 - 1, 2**63 - 2], None),
        ([1.5, math.inf, -math.inf, 1e300], None),
        ([None, [], [None], [1]], None),
        (["2024-01-02T03:04:05+08:00", "😀"], None),
        ([1, 2**64 - 1, 2**64 - 2], ["1", str(2**64 - 1), str(2**64 - 2)]),
        ([1, 2**53 + 1, 0.5], ["1", str(2**53 + 1), "0.5"]),
        ([0.5, 2**53 + 1], ["0.5", str(2**53 + 1)]),
        ([1, "n/a", 2.5, None, "12"], ["1", "n/a", "2.5", None, "12"]),
        ([1, True], ["1", "true"]),
        ([1, "1", '"1"'], ["1", '"1"', '"\\"1\\""']),
        ([[1, 2], [3, "a"]], [["1", "2"], ["3", "a"]]),
        ([{"x": 1, "y": 1}, {"x": "é", "y": 2}], [{"x": "1", "y": 1}, {"x": "é", "y": 2}]),
        ([{"x": "é"}, [1], "b"], ['{"x": "é"}', "[1]", "b"]),
    ],
)
def test_values_keep_their_type_or_become_text(blocks, caplog, values, right):
    table = dsfetch.load(saved({"a": value} for value in values))

    assert table["a"] == (right or values)
    assert ("kept as text" in caplog.text) == bool(right)


def test_a_key_has_one_type_in_all_splits(blocks):
    train = saved([{"id": "a", "n": 1, "at": {"x": 1}, "label": 1}], "train.jsonl")
    test = saved([{"id": 7, "n": 0.5, "at": {"y": 2}}], "test.jsonl")
    damaged = write(Path("val.jsonl"), '{"n": "x"}\n{"n": \n')

    one, other = table_of(train, test, damaged), table_of(test, damaged, train)

    assert one.drop_columns("label").schema == other.schema
    assert other.to_pylist() == [{"id": "7", "n": 0.5, "at": {"x": None, "y": 2}}]


def test_a_long_row():
    rows = [{"a": "x"}, {"a": "y" * 1_100_000}]

    assert list(dsfetch.load(saved(rows))) == rows


def test_many_rare_keys_cost_what_their_size_suggests(caplog):
    path = saved({"id": n, f"k{n % 1000}": n, "counts": {f"w{n % 999}": 1}} for n in range(4000))

    table = dsfetch.load(path)

    assert table[1005] == {"id": 1005, "counts": '{"w6": 1}', "other_keys": '{"k5": 1005}'}
    assert table.to_arrow().nbytes < 2 * path.stat().st_size and "other_keys" in caplog.text


def test_the_depth_that_is_the_limit_can_be_reached():
    value = json.loads("[" * 49 + "1" + "]" * 49)

    assert dsfetch.load(saved([{"a": value}]))["a"] == [value]
    with pytest.raises(dsfetch.DataError, match="nested over 50"):
        dsfetch.load(saved([{"a": [value]}]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ('{"a": "\\ud83d"}', "half of a pair"),
        ('{"a": 1} {"a": 2}', "Extra data"),
    ],
)
def test_a_line_that_would_lose_a_value_is_named(blocks, line, cause):
    with pytest.raises(dsfetch.DataError, match=f"line 2: .*{cause}"):
        dsfetch.load(write(Path("t.jsonl"), '{"a": 0.25}\n' + line))
