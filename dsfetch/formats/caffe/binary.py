"""Caffe's binary files. They are walked rather than parsed, so weights are skipped unread."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats.caffe.prototxt import Tree
from dsfetch.formats.items import Array, check_shape
from dsfetch.formats.samples import Facts
from dsfetch.fs import StrPath

Schema = dict[int, tuple[str, Any]]  # a field's name, and int, str, bytes or another schema


def _numbers(fields: str) -> Schema:
    return {int(number): (name, int) for number, name in map(str.split, fields.split(","))}


_SHAPE = _numbers("1 dim")
_RULE = _numbers("1 phase")
_INNER = _numbers("1 num_output")
_CONVOLUTION = _numbers(
    "1 num_output, 3 pad, 4 kernel_size, 5 group, 6 stride, 9 pad_h, 10 pad_w, 11 kernel_h, "
    "12 kernel_w, 13 stride_h, 14 stride_w, 18 dilation"
)
_POOLING = _numbers(
    "1 pool, 2 kernel_size, 3 stride, 4 pad, 5 kernel_h, 6 kernel_w, 7 stride_h, 8 stride_w, "
    "9 pad_h, 10 pad_w, 12 global_pooling, 13 round_mode"
)
_LAYER: Schema = {
    1: ("name", str),
    2: ("type", str),
    3: ("bottom", str),
    4: ("top", str),
    8: ("include", _RULE),
    106: ("convolution_param", _CONVOLUTION),
    117: ("inner_product_param", _INNER),
    121: ("pooling_param", _POOLING),
    143: ("input_param", {1: ("shape", _SHAPE)}),
}
_V0 = {1: ("name", str), 2: ("type", str)} | _numbers(
    "3 num_output, 7 pad, 8 kernelsize, 9 group, 10 stride, 11 pool"
)
_V1: Schema = {
    1: ("layer", _V0),
    2: ("bottom", str),
    3: ("top", str),
    4: ("name", str),
    5: ("type", int),
    10: ("convolution_param", _CONVOLUTION),
    17: ("inner_product_param", _INNER),
    19: ("pooling_param", _POOLING),
    32: ("include", _RULE),
}
_NET: Schema = {
    1: ("name", str),
    2: ("layers", _V1),
    3: ("input", str),
    4: ("input_dim", int),
    8: ("input_shape", _SHAPE),
    100: ("layer", _LAYER),
}
_BLOB = _numbers("1 num, 2 channels, 3 height, 4 width") | {
    5: ("data", bytes),
    7: ("shape", _SHAPE),
    8: ("double_data", bytes),
}


def is_net(head: bytes) -> bool:
    """An optional name, and then the tag of a layer or an input."""
    rest = head[2 + head[1] :] if head[:1] == b"\x0a" and len(head) > 1 else head
    return rest.startswith((b"\xa2\x06", b"\x12", b"\x1a"))


def is_blob(head: bytes) -> bool:
    return head[:1] == b"\x2a" or head[:3:2] in (b"\x08\x10", b"\x3a\x0a")


def parse_net(path: Path) -> Tree:
    return _parse(path, _NET)


@local_errors()
def read_caffe_blob(path: StrPath) -> Array:
    """A BlobProto such as mean.binaryproto, as stored: usually 1 x C x H x W floats, in BGR."""
    blob = _parse(Path(path), _BLOB)
    old_style = [blob.get(name, [0])[-1] for name in ("num", "channels", "height", "width")]
    shape = tuple(blob["shape"][-1].get("dim", []) if "shape" in blob else old_style)
    check_shape(shape, path)
    dtype = np.dtype("<f8" if "double_data" in blob else "<f4")
    data = bytearray().join(blob.get("double_data") or blob.get("data", []))
    if not data or len(data) != math.prod(shape) * dtype.itemsize:
        raise DataError(f"{path} is not a whole Caffe blob: its values do not fill {shape}.")
    return np.frombuffer(data, dtype).reshape(shape)


def inspect_blob(path: Path) -> Facts:
    return {"shape": list(read_caffe_blob(path).shape)}


def _parse(path: Path, schema: Schema) -> Tree:
    with open(path, "rb") as stream:
        try:
            return _message(stream, path.stat().st_size, schema)
        except ValueError as exc:
            message = f"{path} is cut off or damaged near byte {stream.tell():,}: {exc}."
            raise DataError(message, hint="Get the file again.") from exc


def _message(stream: IO[bytes], end: int, schema: Schema) -> Tree:
    tree: Tree = {}
    while stream.tell() < end:
        number, wire_type = divmod(_varint(stream), 8)
        if not number or wire_type not in (0, 1, 2, 5):
            raise ValueError("a field has no valid tag")
        name, kind = schema.get(number, ("", None))
        value = _varint(stream) if wire_type in (0, 2) else {1: 8, 5: 4}[wire_type]
        stop = stream.tell() + (value if wire_type else 0)
        if stop > end:
            raise ValueError("a field runs past the end")
        if kind is int and wire_type in (0, 2):
            tree.setdefault(name, []).extend(_packed(stream, stop) if wire_type else [value])
        elif kind in (str, bytes) and wire_type:
            data = stream.read(value)
            tree.setdefault(name, []).append(
                data if kind is bytes else data.decode(errors="replace")
            )
        elif isinstance(kind, dict) and wire_type == 2:
            tree.setdefault(name, []).append(_message(stream, stop, kind))
        stream.seek(stop, os.SEEK_SET)
    return tree


def _packed(stream: IO[bytes], stop: int) -> Iterator[int]:
    while stream.tell() < stop:
        yield _varint(stream)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number does not end")
