"""Checking every record of a TFRecord file, and finding the way on after damage."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dsfetch import fs
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.formats.items import Array
from dsfetch.formats.tfrecord.framing import (
    HEADER,
    OVERHEAD,
    Reader,
    is_header,
    mask,
    native_crc,
    open_records,
)

_WINDOW = 1 << 16


class LostRange(NamedTuple):
    """Offsets are in the uncompressed stream, as in TensorFlow's errors."""

    start: int
    stop: int | None  # None: the compression breaks off, so the rest cannot be read
    problem: str


def scan(path: Path, damage: list[LostRange]) -> Iterator[bytes | None]:
    """Yield each intact payload, or None for a large one, and add what is lost to `damage`."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open_records(path))
        reader = Reader(stream)
        while True:
            try:
                yield from reader.records(CHUNK)
            except DataError as exc:
                problem = exc.message.removeprefix(f"{path} is ").removesuffix(".")
                damage.append(LostRange(reader.offset, None, problem))
                return
            if not reader.problem:
                return
            if not stream.seekable():
                stream = stack.enter_context(tempfile.TemporaryFile())
                with open_records(path) as again, suppress(DataError):
                    stream.writelines(iter(again.read1, b""))
            stop = _next_record(stream, reader.offset, reader.problem)
            damage.append(LostRange(reader.offset, stop, reader.problem))
            reader = Reader(stream, stream.seek(stop))


def copy_intact(path: Path, damage: list[LostRange], out: IO[bytes]) -> None:
    with open_records(path) as stream:
        at = 0
        for start, stop, _ in damage:
            out.writelines(fs.take(stream, start - at))
            if stop is None:
                return
            with suppress(DataError):
                for _ in fs.take(stream, stop - start):
                    pass
            at = stop
        with suppress(DataError):
            out.writelines(iter(stream.read1, b""))


def _next_record(stream: IO[bytes], start: int, problem: str) -> int:
    """Where intact records resume after the bad one at `start`, or the file's end.

    The bad record's own length is tried first, since its payload may look like records.
    """
    size = stream.seek(0, os.SEEK_END)
    header = _read_at(stream, start, HEADER.size)
    for length in _likely_lengths(header) if len(header) == HEADER.size else ():
        end = start + OVERHEAD + length
        if end == size or (end < size and is_header(_read_at(stream, end, HEADER.size))):
            return end
    at = start + 1
    while (found := _search(stream, at, size)) < size and problem == "truncated record":
        # What follows a cut is more records only if they run to the very end.
        reader = Reader(stream, stream.seek(found))
        for _ in reader.records(0):
            pass
        if not reader.problem:
            break
        at = reader.offset + 1
    return found


def _likely_lengths(header: bytes) -> Iterator[int]:
    """Each length that one changed byte would explain, and then the one stated."""
    crc = native_crc().value
    length, stated = HEADER.unpack(header)
    if not is_header(header):
        for place in range(8):
            for byte in range(256):
                guess = header[:place] + bytes([byte]) + header[place + 1 : 8]
                if mask(crc(guess)) == stated:
                    yield int.from_bytes(guess, "little")
    yield length


def _search(stream: IO[bytes], at: int, size: int) -> int:
    """The first offset from `at` where both CRCs hold."""
    for base in range(at, size, _WINDOW):
        window = np.frombuffer(_read_at(stream, base, _WINDOW + HEADER.size - 1), np.uint8)
        if len(window) < HEADER.size:
            break
        heads = np.lib.stride_tricks.sliding_window_view(window, HEADER.size)
        places = np.flatnonzero((heads[:, 4] | heads[:, 5] | heads[:, 6] | heads[:, 7]) == 0)
        heads = heads[places]
        crcs = np.bitwise_xor.reduce(_crc_table()[np.arange(4), heads[:, :4]], axis=1)
        stated = np.ascontiguousarray(heads[:, 8:]).view("<u4")[:, 0]
        for place in places[mask(crcs ^ native_crc().value(bytes(8))) == stated].tolist():
            stream.seek(base + place)
            for _ in Reader(stream).records(0):
                return int(base + place)
    return size


@cache
def _crc_table() -> Array:
    """What each of a length's four low bytes adds to its CRC, which is linear in them."""
    crc = native_crc().value
    rows = [[crc((byte << 8 * at).to_bytes(8, "little")) for byte in range(256)] for at in range(4)]
    return np.array(rows, np.uint32) ^ np.uint32(crc(bytes(8)))


def _read_at(stream: IO[bytes], offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def holds_a_record(path: Path) -> bool:
    """For a file whose first header is bad: whether a record starts in its first few MiB."""
    with open(path, "rb") as stream:
        limit = min(path.stat().st_size, 8 * CHUNK)
        return _search(stream, 0, limit) < limit
