import gzip
import itertools
import json
import zlib

import numpy as np
import pytest
from hypothesis import strategies as st

import dsfetch
from support.examples import few_and_many, given_few_and_many
from support.files import encoded, flip_bit, idx_bytes, noise, pixels, write


def peer():
    """Imported late, since a process that has it can no longer import TensorFlow."""
    import tfrecord

    return tfrecord


def frame(payload):
    """Framed by the tfrecord package's CRC, not by ours."""
    length, crc = len(payload).to_bytes(8, "little"), peer().TFRecordWriter.masked_crc
    return length + crc(length) + payload + crc(payload)


def repaired(tmp_path, data):
    source = write(tmp_path / "in.tfrecord", data)
    report = dsfetch.repair(source, out="out", force=True)
    records = list(dsfetch.read_tfrecord("out", raw=True))
    assert source.read_bytes() == data and report["records"] == len(records)
    return records


PAYLOADS = st.lists(
    st.binary(max_size=30) | st.just(bytes(40)) | st.builds(lambda: b"<" + frame(b"inner") + b">"),
    min_size=1,
    max_size=5,
)


@given_few_and_many(10, payloads=PAYLOADS, data=st.data())
def test_after_any_flipped_byte_exactly_the_other_records_are_kept(tmp_path, payloads, data):
    whole = bytearray(b"".join(map(frame, payloads)))
    at = data.draw(st.integers(0, len(whole) - 1))
    whole[at] ^= data.draw(st.integers(1, 255))
    hit = sum(end <= at for end in itertools.accumulate(len(p) + 16 for p in payloads))

    assert repaired(tmp_path, bytes(whole)) == payloads[:hit] + payloads[hit + 1 :]
    assert not dsfetch.inspect("in.tfrecord")["ok"]


@pytest.mark.parametrize("step", few_and_many(7, 1))
def test_after_a_cut_at_any_byte_exactly_the_earlier_records_are_kept(tmp_path, step):
    payloads = [b"first", b"", bytes(30), noise(20)]
    whole = b"".join(map(frame, payloads))
    ends = list(itertools.accumulate(len(payload) + 16 for payload in payloads))

    for size in range(0, len(whole) + 1, step):
        assert repaired(tmp_path, whole[:size]) == payloads[: sum(end <= size for end in ends)]


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize(
    "filler", [b"", bytes(200_000), noise(200_000)], ids=["gone", "zeros", "noise"]
)
def test_records_after_a_hole_are_kept(tmp_path, pack, filler):
    payloads = [noise(size, size) for size in (500, 600, 700, 2_000_000)]
    whole = b"".join(map(frame, payloads))

    assert repaired(tmp_path, pack(whole[:600] + filler + whole[1200:])) == payloads[::3]


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_cut_compressed_file_gives_its_earlier_records(tmp_path, pack):
    payloads = [noise(1000, seed) for seed in range(100)]

    assert repaired(tmp_path, pack(b"".join(map(frame, payloads)))[:50_500]) == payloads[:49]


@pytest.mark.parametrize("size", [35_615, 40_056, 559_903])
def test_a_plain_file_that_starts_like_a_compressed_one_is_plain(tmp_path, size):
    assert repaired(tmp_path, frame(bytes(size))) == [bytes(size)]


def test_inspect_reports_each_shard_and_each_damaged_range(cli, tmp_path):
    for name in "ab":
        write(tmp_path / name, frame(b"x" * 84) * 5)
    flip_bit(tmp_path / "b", 3)
    flip_bit(tmp_path / "b", 250)

    good, bad = map(json.loads, cli("inspect", "a", "b", "--json", exit=4).out.splitlines())

    assert (good["ok"], good["records"], bad["ok"], bad["records"]) == (True, 5, False, 3)
    assert [(item["start"], item["stop"]) for item in bad["damage"]] == [(0, 100), (200, 300)]
    assert "bytes 200 to 300" in cli("repair", "b", "--out", "c").out
    cli("repair", "b", "--out", "b", "--force", exit=2)
    with pytest.raises(dsfetch.DataError, match="dsfetch repair"):
        list(dsfetch.read_tfrecord("b"))


def test_the_tfrecord_package_reads_what_convert_writes():
    [path] = dsfetch.convert("fashion-mini", split="test", to="tfrecord", out=".")

    theirs = [
        (bytes(e["image_raw"]), e["label"][0]) for e in peer().tfrecord_loader(str(path), None)
    ]

    assert theirs == [
        (image.tobytes(), label) for image, label in dsfetch.load("fashion-mini", "test")
    ]


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
def test_repair_keeps_the_whole_items_of_a_cut_idx_file(tmp_path, pack):
    images = pixels(100, 10, 10)
    source = write(tmp_path / "cut", pack(idx_bytes(images))[:4290])

    assert dsfetch.repair(source, out="out")["records"] == 42
    assert np.array_equal(dsfetch.read_idx("out"), images[:42])


def test_no_feature_is_dropped_unsaid(caplog):
    writer = peer().TFRecordWriter("a.tfrecord")
    numbers = dict.fromkeys(("height", "width", "label", "camera"), (2, "int"))
    writer.write({"image_raw": (bytes(4), "byte"), **numbers})
    writer.close()

    assert dsfetch.load("a.tfrecord")[0][1] == 2 and "camera" in caplog.text


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
@pytest.mark.parametrize("label", [1.75, [1.0, 0.5]], ids=["one", "several"])
def test_a_label_with_a_fraction_is_not_cut_to_a_class(to, label):
    writer = peer().TFRecordWriter("a.tfrecord")
    writer.write({"image": (encoded(pixels(2, 2), "PNG"), "byte"), "label": (label, "float")})
    writer.close()

    with pytest.raises(dsfetch.DataError, match=r"record 1: the label .* is not a class"):
        dsfetch.convert("a.tfrecord", to=to, out="out", keep_encoded=True)
    assert dsfetch.convert("a.tfrecord", to=to, out="out", keep_encoded=True, label="none")
