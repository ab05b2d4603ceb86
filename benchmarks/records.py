"""Checking TFRecord files and reading LMDB databases, on tmpfs."""

import numpy as np

import dsfetch
from dsfetch.formats.tfrecord.framing import frame
from harness import DSFETCH, PYTHON, TMPFS, main, race, run, target, workspace
from support.files import noise, pixels

UNCHECKED = "from tfrecord.reader import tfrecord_iterator\nfor _ in tfrecord_iterator('a'): pass"
PLAIN_LOOP = """
import lmdb, numpy as np
from dsfetch.formats.protobuf import message_class
datum = message_class("Datum")()
for _, value in lmdb.open("train_lmdb", readonly=True, lock=False).begin().cursor():
    datum.ParseFromString(value)
    planes = np.frombuffer(datum.data, np.uint8).reshape(datum.channels, datum.height, datum.width)
    image, label = planes[::-1].transpose(1, 2, 0).copy(), datum.label
"""
READ_LMDB = "import dsfetch\nfor image, label in dsfetch.read_lmdb('train_lmdb'): pass"


def write_records(size, total):
    """Lengths vary, as they do in real files."""
    block = b"".join(frame(noise(size + n % 7, n)) for n in range(100))
    with open("a", "wb") as out:
        out.writelines([block] * int(total / len(block)))


def tfrecord():
    """every CRC, beside the tfrecord package reading with no check"""
    for size, total in ((800, 8e8), (100_000, 2e9)):
        with workspace(TMPFS):
            write_records(size, total)
            ours, theirs = race(
                {"inspect": [*DSFETCH, "inspect", "a"], "tfrecord": [PYTHON, "-c", UNCHECKED]}, 3
            ).values()
        target(f"ratio for {size:,}-byte records", ours.seconds / theirs.seconds, at_most=1.5)


def datums():
    """raw Datums, beside a plain lmdb and protobuf loop"""
    for shape in ((300_000, 28, 28), (100_000, 32, 32, 3)):
        with workspace(TMPFS):
            np.savez("a.npz", x=pixels(*shape), y=np.arange(shape[0]) % 10)
            dsfetch.convert("a.npz", to="lmdb", out=".")
            ours, theirs = race(
                {"read_lmdb": [PYTHON, "-c", READ_LMDB], "plain loop": [PYTHON, "-c", PLAIN_LOOP]},
                3,
            ).values()
        target(f"ratio for {shape}", ours.seconds / theirs.seconds, at_most=1)


def memory():
    """a 5 GB file, whole and then with a hole"""
    with workspace(TMPFS):
        write_records(100_000, 5e9)
        target("inspect's peak MB", run(*DSFETCH, "inspect", "a").megabytes, at_most=200)
        with open("a", "r+b") as stream:
            stream.seek(10**9)
            stream.write(bytes(10**7))
        target(
            "repair's peak MB", run(*DSFETCH, "repair", "a", "--out", "b").megabytes, at_most=200
        )


if __name__ == "__main__":
    main(tfrecord, datums, memory)
