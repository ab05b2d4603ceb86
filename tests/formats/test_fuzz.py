"""Damaged copies of a valid file in each format: only DsfetchError may escape, in little memory."""

import contextlib
import gzip
import io
import pickle
import shutil
import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import strategies as st
from scipy.io import savemat

import dsfetch
from dsfetch.archives import unpack
from dsfetch.archives.safe_names import SafeNames
from dsfetch.catalog.checksums import parse_checksums
from dsfetch.catalog.index import Index, parse_index
from dsfetch.formats.arrays import published, safe_pickle
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Samples, gather
from dsfetch.formats.tables.rows import Rows
from dsfetch.formats.tfrecord import framing
from dsfetch.reading.whole import splits_of
from dsfetch.session import Session
from support.examples import given_few_and_many
from support.files import encoded, idx_bytes, pixels, tar_bytes, write, write_all, zip_bytes
from support.published import saved

NET = b"""input: "d" input_dim: 1 input_dim: 3 input_dim: 9 input_dim: 9
layer { type: "Convolution" bottom: "d" top: "c" convolution_param {num_output: 2 kernel_size: 3} }
layers { type: POOLING bottom: "c" top: "p" pooling_param { kernel_h: 2 kernel_w: 2 stride: 2 } }"""
TEXT_SEEDS = {
    "prototxt": NET,
    "caffemodel": b"\x0a\1n\xa2\6\x17\x0a\1c\x12\x0bConvolution\xd2\6\4\x08\2\x20\3",
    "binaryproto": b"\x08\1\x10\1\x18\1\x20\2\x2a\x08" + bytes(8),
    "ctf": b"0 |a 1 2.5 |b 3:1 |# c\n0 |a 1e3 |b 0:2\n1 |a 4\n",
    "tar": tar_bytes({"a/b": b"data", "c" * 120: b"x"}, "w")[:3072],
    "tgz": tar_bytes({"a/b": b"data"}),
    "zip": zip_bytes({"a/b": b"data" * 9, "c": b""}),
    "idx.gz": gzip.compress(idx_bytes(pixels(2, 2, 2)), mtime=0),
    "pickle": pickle.dumps({"data": pixels(2, 2), "labels": [1, 2]}, 2),
    "checksums": b"0" * 64 + b"  a\nMD5 (b) = " + b"0" * 32 + b"\n",
    "index": Index().to_json(),
}
MAT = {"X": pixels(2, 2, 3, 2), "y": [[1], [2]], "note": "text"}
NESTED = pa.table({"n": [1, None], "tags": [["a"], []], "kind": pa.array("xx").dictionary_encode()})
# These have their own readers, and are not given to the others.
EVERYDAY_SEEDS = {
    "a.csv": 'Title\nid;name;x\n1;"a;""b\n";1,5\n2;é;\n'.encode(),
    "a.tsv": "n\ttext\n1\ta\n".encode("utf-16"),
    "a.jsonl": b'{"a": 1, "b": {"c": ["2024-01-02"]}}\n{"a": 2.5, "d": null}\n',
    "a.json": b'{"rows": [{"a": "x"}, {"a": "\\u00e9"}]}',
    "a.parquet": saved(lambda file: pq.write_table(NESTED, file)),
    "a.mat": saved(lambda file: savemat(file, MAT)),
    "packed.mat": saved(lambda file: savemat(file, MAT, do_compression=True)),
    "a.libsvm": b"1 1:0.5 256:-1\n10 2:1e-3\n",
    "images/bands.tif": saved(lambda file: tifffile.imwrite(file, pixels(2, 2, 5), planarconfig=1)),
    "labels.csv": b"file,label,split\nimages/a.png,cat,train\nb,dog,test\n",
    **{
        f"images/a.{kind}": encoded(pixels(3, 3, 3), kind.upper())
        for kind in ("png", "jpeg", "tiff", "gif", "bmp", "webp")
    },
}
WRITTEN = ("idx", "npy", "npz", "cntk", "cntk-legacy", "csv", "tfrecord", "lmdb", "parquet")
PIECES = st.binary(max_size=3) | st.sampled_from(
    [b"\xff" * 8, bytes(4), b"9" * 12, b"{", b"|", b"\n", b"-", b'"', b","]
)
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 4) | st.just(9999), PIECES), min_size=1, max_size=3
)


@pytest.fixture
def seed(request, tmp_path):
    if request.param in TEXT_SEEDS:
        return TEXT_SEEDS[request.param]
    np.savez("seed.npz", x=pixels(2, 2, 2), y=[0, 1])
    path = dsfetch.convert("seed.npz", to=request.param, out="seed")[0]
    return (path / "data.mdb" if path.is_dir() else path).read_bytes()


def convert(path):
    with Session({}) as session:
        splits, _ = splits_of(session, [path], (), ReadOptions())
    for source in splits.values():
        if isinstance(source, Rows):
            source.feed(lambda batches: [batch.to_pylist() for batch in batches])
        else:
            list((gather(source, path) if isinstance(source, Samples) else source).read())


def unpacked(path):
    shutil.rmtree("out", ignore_errors=True)
    (folder := path.with_name("out")).mkdir()
    unpack.unpack([path], "fuzzed.zip", folder, SafeNames(folder))


READERS = [
    lambda path: dsfetch.repair(path, out="repaired", force=True),
    lambda path: list(dsfetch.read_cntk(path)),
    lambda path: list(dsfetch.read_tfrecord(path)),
    lambda path: parse_index(path.read_bytes(), "fuzzed"),
    *(convert, unpacked, dsfetch.read_idx, dsfetch.read_caffe_net, dsfetch.read_caffe_blob),
    *(safe_pickle.load_dict, lambda path: parse_checksums(path.read_bytes(), "list")),
]


def check(path, readers=READERS):
    for read in readers:
        tracemalloc.start()
        try:
            with contextlib.suppress(dsfetch.DsfetchError):
                read(path)
            assert tracemalloc.get_traced_memory()[1] < 100e6
        finally:
            tracemalloc.stop()


def damaged(seed, edits):
    """LMDB's pages are mostly empty and have fixed places, so there the bytes in use change."""
    data = bytearray(seed)
    in_use = np.flatnonzero(np.frombuffer(seed, np.uint8)) if len(seed) > 8192 else None
    for where, removed, inserted in edits:
        if in_use is None:
            at = int(where * len(data))
        else:
            at, removed = in_use[int(where * (len(in_use) - 1))], len(inserted)
        data[at : at + removed] = inserted
    return bytes(data)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("seed", [*TEXT_SEEDS, *WRITTEN], indirect=True)
@given_few_and_many(10, edits=EDITS)
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, seed, edits):
    check(write(tmp_path / "fuzzed", damaged(seed, edits)))


@pytest.mark.quick_cases(1)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", EVERYDAY_SEEDS)
@given_few_and_many(10, edits=EDITS)
def test_a_damaged_table_or_picture(tmp_path, name, edits):
    picture = EVERYDAY_SEEDS["images/a.png"]
    folder = write_all(tmp_path / "in", {"images/a.png": picture, "images/b.png": picture})
    path = write(folder / name, damaged(EVERYDAY_SEEDS[name], edits))
    files = published.SplitFiles([path], None, {})
    own = {".mat": published.read_svhn, ".libsvm": published.read_usps}.get(path.suffix)

    check(folder if name.startswith(("images", "labels")) else path, [convert, dsfetch.inspect])
    check(files, [own] if own else [])


@given_few_and_many(10, payload=st.binary(max_size=40), at=st.integers(0, 150))
def test_a_record_with_a_valid_frame_and_any_payload(tmp_path, payload, at):
    if not (tmp_path / "train.tfrecord").exists():
        np.savez("seed.npz", x=pixels(1, 2, 2), y=[0])
        dsfetch.convert("seed.npz", to="tfrecord", out=".")
    [example] = dsfetch.read_tfrecord("train.tfrecord", raw=True)
    framed = framing.frame(example[:at] + payload[:1] + example[at + 1 :]) + framing.frame(payload)

    check(write(tmp_path / "fuzzed", framed), [convert, READERS[2]])


def npy_claiming(shape):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


TERABYTES = struct.pack("<Q", 1 << 42)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "data",
    [
        b"\0\0\x08\3" + struct.pack(">3I", 2, 1 << 20, 1 << 21),
        npy_claiming((2, 1 << 42)),
        TERABYTES + struct.pack("<I", framing.mask(framing.native_crc().value(TERABYTES))),
    ],
    ids=["idx", "npy", "tfrecord"],
)
def test_a_header_that_claims_terabytes_allocates_nothing(tmp_path, data, pack):
    path = write(tmp_path / "huge", pack(data + bytes(99)))

    check(path, [*READERS, dsfetch.inspect])
    assert not dsfetch.inspect(path)["ok"]


@pytest.mark.parametrize("text", ["0 |a 1 2 |b 3:2\n", "\x1f0 |a 1 2 3 |b 0:1 1:1\n"])
def test_cntk_labels_that_are_sparse_but_not_one_hot_are_refused(tmp_path, text):
    with pytest.raises(dsfetch.DataError, match="line 1: sparse labels"):
        convert(write(tmp_path / "a", text))


def test_a_pickle_cannot_claim_memory_with_a_memo_index(tmp_path):
    path = write(tmp_path / "a", b"\x80\2}r\xff\xff\xff\x7f.")

    with pytest.raises(dsfetch.DataError, match="memo index"):
        safe_pickle.load_dict(path)


def test_a_text_pickle_from_python_2_may_hold_any_bytes(tmp_path):
    path = write(tmp_path / "a", b"(dp0\nS'data'\np1\nS'\\xff\\x00'\np2\ns.")

    assert safe_pickle.load_dict(path) == {"data": "\xff\0"}


@pytest.mark.slow
def test_a_huge_item_and_a_huge_prototxt_are_refused_by_their_limits(tmp_path):
    with open(
        write(tmp_path / "a.idx", b"\0\0\x08\3" + struct.pack(">3I", 1, 3 << 15, 1 << 15)), "r+b"
    ) as file:
        file.truncate(16 + (3 << 30))
    strings = write(tmp_path / "a.prototxt", "layer { name: " + '"a"' * 5_000_000 + "}")

    with pytest.raises(dsfetch.DataError, match="limit"):
        dsfetch.convert("a.idx", to="npy", out="out")
    with pytest.raises(dsfetch.DataError, match="limit"):
        dsfetch.read_caffe_net(strings)
