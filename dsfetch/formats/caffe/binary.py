"""Caffe's binary files: nets and blobs."""

from __future__ import annotations

import math
from collections.abc import MutableSequence
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats import protobuf
from dsfetch.formats.caffe.prototxt import Fields
from dsfetch.formats.items import Array, check_shape
from dsfetch.formats.samples import Facts
from dsfetch.fs import StrPath

_LARGEST = 2 << 30  # protobuf's own limit, and so Caffe's


def is_net(head: bytes) -> bool:
    """An optional name, and then the tag of a layer or an input."""
    rest = head[2 + head[1] :] if head[:1] == b"\x0a" and len(head) > 1 else head
    return rest.startswith((b"\xa2\x06", b"\x12", b"\x1a"))


def is_blob(head: bytes) -> bool:
    return head[:1] == b"\x2a" or head[:3:2] in (b"\x08\x10", b"\x3a\x0a")


def parse_net(path: Path) -> Fields:
    return _fields_of(_parse(path, "Net"))


@local_errors()
def read_caffe_blob(path: StrPath) -> Array:
    """A BlobProto such as mean.binaryproto, as stored: usually 1 x C x H x W floats, in BGR."""
    blob = _parse(Path(path), "Blob")
    old_style = (blob.num, blob.channels, blob.height, blob.width)
    shape = tuple(blob.shape.dim) if blob.HasField("shape") else old_style
    check_shape(shape, path)
    values = np.array(blob.double_data or blob.data, np.float64 if blob.double_data else np.float32)
    if not len(values) or len(values) != math.prod(shape):
        raise DataError(f"{path} is not a whole Caffe blob: its values do not fill {shape}.")
    return values.reshape(shape)


def inspect_blob(path: Path) -> Facts:
    return {"shape": list(read_caffe_blob(path).shape)}


def _parse(path: Path, name: str) -> Any:
    if path.stat().st_size >= _LARGEST:
        raise DataError(f"{path} is over 2 GiB, which is the limit for a Caffe file.")
    if (message := protobuf.parse(name, path.read_bytes())) is None:
        raise DataError(f"{path} is cut off or damaged.", hint="Get the file again.")
    return message


def _fields_of(message: Any) -> Fields:
    """A message in the form that a prototxt is read into."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, int) else _fields_of(value)

    return {
        field.name: list(map(plain, value if isinstance(value, MutableSequence) else [value]))
        for field, value in message.ListFields()
    }
