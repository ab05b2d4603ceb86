"""IDX, the format of the MNIST family."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from dsfetch import fs
from dsfetch.archives.compression import COPY_AGAIN, CutOffError, head_of, open_content
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats import foreign
from dsfetch.formats.items import (
    Array,
    Items,
    Splits,
    check_shape,
    compact_labels,
    from_array,
    read_batches,
)
from dsfetch.formats.samples import Facts, array_facts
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
        raise foreign.not_a("an IDX file", label, head)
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
            f"{label} is damaged: it has more than the {header.shape[0]:,} items in its header.",
            hint="Get the file again.",
        )


def inspect(path: Path) -> Facts:
    return array_facts(open_array(path))


def repair(path: Path, out: IO[bytes]) -> Facts:
    """Keep the whole items of a cut-off file. IDX has no checksum to find other damage by."""
    size = 0
    with open_content(path) as stream:
        header = parse_header(head_of(stream), path)
        with suppress(CutOffError):
            while chunk := stream.read1():
                size += len(chunk)
    count, item_size = header.shape[0], math.prod(header.shape[1:]) * header.dtype.itemsize
    kept = min(count, (size - header.size) // item_size) if item_size else count
    with open_content(path) as stream:
        out.write(_header_bytes(header.dtype, (kept, *header.shape[1:])))
        stream.read(header.size)
        out.writelines(fs.take(stream, kept * item_size))
    lost = [{"problem": f"the last {count - kept:,} of {count:,} items"}] if kept < count else []
    return {"records": kept, "lost": lost}


def write_idx(splits: Splits, folder: Path, name: str) -> None:
    for split, items in splits.items():
        arrays = {"images": items}
        if items.labels is not None:
            arrays["labels"] = from_array(compact_labels(items.labels))
        for kind, array in arrays.items():
            stored = array.dtype.newbyteorder(">")
            if stored not in map(np.dtype, _TYPES.values()):
                raise UsageError(f"IDX cannot hold {array.dtype} {kind}.", hint="Use --to npy.")
            word = {"uint8": "ubyte", "int32": "int"}.get(array.dtype.name, array.dtype.name)
            prefix = "t10k" if split == "test" else split  # what MNIST's readers look for
            with open(folder / f"{prefix}-{kind}-idx{len(array.shape) + 1}-{word}", "wb") as out:
                out.write(_header_bytes(stored, (array.count, *array.shape)))
                out.writelines(batch.astype(stored).tobytes() for batch in array.read())


def _header_bytes(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    code = next(code for code, stored in _TYPES.items() if np.dtype(stored) == dtype)
    return struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape)
