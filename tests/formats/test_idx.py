import bz2
import gzip
import lzma

import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import dsfetch
from support.examples import given_few_and_many
from support.files import idx_bytes, pixels, write

PACKERS = [
    bytes,
    gzip.compress,
    bz2.compress,
    lzma.compress,
    lambda b: gzip.compress(gzip.compress(b)),
]
TYPES = st.sampled_from(["u1", "i1", "i2", "i4", "f4", "f8"])


@given_few_and_many(
    15, array=arrays(TYPES, array_shapes(max_dims=4, min_side=0)), pack=st.sampled_from(PACKERS)
)
def test_every_type_and_shape_reads_back_plain_or_compressed(tmp_path, array, pack):
    read = dsfetch.read_idx(write(tmp_path / "any", pack(idx_bytes(array))))

    assert (read.dtype, read.shape, read.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert read.flags.writeable


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_a_file_cut_anywhere_or_overlong_is_refused(tmp_path, pack):
    whole = pack(idx_bytes(pixels(3, 2, 2)))

    for data in [*(whole[:size] for size in range(len(whole))), whole + b"\xee\xee"]:
        with pytest.raises(dsfetch.DataError, match="bad"):
            dsfetch.read_idx(write(tmp_path / "bad", data))
