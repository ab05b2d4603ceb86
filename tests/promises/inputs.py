"""The files and datasets that the user of a release starts with."""

import gzip
import io
from pathlib import Path

from PIL import Image

from support.files import MINI, MNIST_FILES, noise, pixels, tar_bytes, write

ARCHIVE = tar_bytes({"top/a.txt": b"a" * 5000, "top/图片.bin": noise(3000)})
FILES = {
    "a.tar.gz": ARCHIVE,
    "plain.bin": noise(40_000),
    "x.csv.gz": gzip.compress(b"1,2", mtime=0),
}
WEAK = {"weak.bin": noise(500, seed=1)}
LARGE = {"large.bin": noise(3_000_000, seed=2)}
NET = """name: "n" input: "d" input_dim: 1 input_dim: 3 input_dim: 9 input_dim: 9
layer { type: "Convolution" bottom: "d" top: "c" convolution_param {num_output: 2 kernel_size: 3} }
layer { type: "Pooling" bottom: "c" top: "p" pooling_param { kernel_size: 2 } }"""


def register_datasets(register, server):
    register("own", FILES, server, licence="MIT", each={"splits": ["train"]})
    register("weak", WEAK, server, algorithm="md5", sized=False)


def write_files():
    """Into the working folder."""
    write(Path("mine/notes.txt"), "mine")
    write(Path("mine/深/b.bin"), noise(100))
    write(Path("SUMS"), f"{'0' * 64}  listed.bin\n")
    write(Path("unpacked/raw"), gzip.decompress((MINI / MNIST_FILES[0]).read_bytes()))
    write(Path("net.prototxt"), NET)
    write(
        Path("net.caffemodel"), b"\x0a\1n\xa2\6\x17\x0a\1c\x12\x0bConvolution\xd2\6\4\x08\2\x20\3"
    )
    write(Path("mean.binaryproto"), b"\x08\1\x10\1\x18\1\x20\2\x2a\x08" + bytes(8))
    write(Path("a.tar.gz"), ARCHIVE)
    for name, array in {
        "leftImg8bit/train/ulm/ulm_1_1_leftImg8bit.png": pixels(2, 4, 3),
        "gtFine/train/ulm/ulm_1_1_gtFine_labelIds.png": pixels(2, 4) % 34,
    }.items():
        Image.fromarray(array).save(buffer := io.BytesIO(), "PNG")
        write(Path("streets", name), buffer.getvalue())
