"""IDX, the format of the MNIST family."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats import impostors
from dsfetch.formats.compression import COPY_AGAIN, CutOffError, head_of, open_content
from dsfetch.formats.items import Array, Items, check_shape, read_batches
from dsfetch.fs import StrPath

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Header(NamedTuple):
    dtype: np.dtype[Any]  # as stored
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return 4 + 4 * len(self.shape)

    @property
    def file_size(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize


def matches(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 16


def parse_header(head: bytes, label: object) -> Header:
    if not matches(head):
        raise impostors.not_a("an IDX file", label, head)
    if len(head) < 4 + 4 * head[3]:
        raise CutOffError(f"{label} is cut off inside its header.", hint=COPY_AGAIN)
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    check_shape(shape, label)
    return Header(np.dtype(_TYPES[head[2]]), shape)


def open_array(path: Path) -> Items:
    with open_content(path) as stream:
        header = parse_header(head_of(stream), path)

    def read() -> Iterator[Array]:
        with open_content(path) as stream:
            yield from _read_body(stream, header, path)

    return Items(header.shape[0], header.shape[1:], header.dtype.newbyteorder("="), read)


@local_errors()
def read_idx(path: StrPath) -> Array:
    """Read an IDX file of any type, plain or compressed, in the machine's byte order."""
    items = open_array(Path(path))
    data = bytearray()
    for batch in items.read():
        data += batch.tobytes()
    return np.frombuffer(data, items.dtype).reshape(items.count, *items.shape)


def _read_body(stream: io.BufferedReader, header: Header, label: object) -> Iterator[Array]:
    stream.read(header.size)
    yield from read_batches(stream, header.shape[0], header.shape[1:], header.dtype, label)
    if stream.read(1):  # this also makes gzip check its CRC
        raise DataError(
            f"{label} is damaged: it goes on past the {header.shape[0]:,} items in its header.",
            hint="Get the file again.",
        )
