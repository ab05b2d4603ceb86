"""The number arrays of a MATLAB 5 file. SciPy's reader can crash the process on a damaged one."""

from __future__ import annotations

import io
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dsfetch import fs
from dsfetch.archives.compression import COPY_AGAIN, CutOffError, buffered, inflate
from dsfetch.errors import DataError
from dsfetch.formats import foreign
from dsfetch.formats.items import Array, check_shape, read_up_to
from dsfetch.formats.samples import Facts

_HEADER = 128
_MATRIX, _COMPRESSED = 14, 15
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
    16: "u1",  # UTF-8
}
_NUMBER_CLASSES = range(6, 16)
_COMPLEX = 0x800


def matches(head: bytes) -> bool:
    return head[124:128] in (b"\0\1IM", b"\1\0MI")


def read_arrays(path: Path) -> dict[str, Array]:
    return {name: array for name, array in _variables(path) if array is not None}


def inspect(path: Path) -> Facts:
    arrays, others = {}, []
    for name, array in _variables(path):
        if array is None:
            others.append(f"{name} is not an array of real numbers, and was not checked")
        else:
            arrays[name] = {"shape": list(array.shape), "dtype": array.dtype.name}
    return {"arrays": arrays, "warnings": others}


def _variables(path: Path) -> Iterator[tuple[str, Array | None]]:
    size = path.stat().st_size
    with open(path, "rb") as stream:
        if not matches(head := stream.read(_HEADER)):
            raise foreign.not_a("a MATLAB 5 file", path, head)
        order = "<" if head.endswith(b"IM") else ">"
        while tag := stream.read(8):
            kind, length = struct.unpack(f"{order}II", tag.ljust(8, b"\xff"))
            if (stop := stream.tell() + length) > size:
                raise CutOffError(f"{path} is cut off inside a variable.", hint=COPY_AGAIN)
            try:
                chunks = fs.take(stream, length)
                body = buffered(inflate(chunks, zlib.MAX_WBITS) if kind == _COMPRESSED else chunks)
                if kind == _COMPRESSED:
                    kind, _ = struct.unpack(f"{order}II", body.read(8))
                if kind != _MATRIX:
                    raise ValueError("it has an element of no known kind")
                variable = _matrix(body, order, path)
                for _ in fs.chunks_of(body):  # so that zlib checks its sum
                    pass
            except (ValueError, LookupError, EOFError, struct.error, zlib.error) as exc:
                cause = exc if isinstance(exc, ValueError) else "a variable cannot be read"
                raise DataError(f"{path} is damaged: {cause}.", hint="Get it again.") from exc
            yield variable
            stream.seek(stop)


def _matrix(body: io.BufferedReader, order: str, path: Path) -> tuple[str, Array | None]:
    flags = int(_element(body, order, 2)[0])
    shape = tuple(map(int, _element(body, order, 32)))
    name = _name(_element(body, order, 4096).tobytes())
    if flags & 0xFF not in _NUMBER_CLASSES or flags & _COMPLEX:
        return name, None
    check_shape(shape, path)
    values = _element(body, order, math.prod(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"the values of {name} do not fill {shape}")
    return name, values.astype(values.dtype.newbyteorder("="), copy=False).reshape(shape, order="F")


def _name(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")  # as SciPy writes it


def _element(body: io.BufferedReader, order: str, most: int) -> Array:
    [kind] = struct.unpack(f"{order}I", body.read(4))
    if kind >> 16:  # a small element has its length in the tag
        kind, length, room = kind & 0xFFFF, kind >> 16, 4
    else:
        [length] = struct.unpack(f"{order}I", body.read(4))
        room = length + -length % 8
    dtype = np.dtype(order + _TYPES[kind])
    if length > min(room, most * dtype.itemsize):
        raise ValueError("an element is larger than its array")
    return np.frombuffer(read_up_to(body, room), dtype, length // dtype.itemsize)
