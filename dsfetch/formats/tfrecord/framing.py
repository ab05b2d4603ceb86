"""TFRecord's framing: a length and a payload, each with a masked CRC-32C; and its index files."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from dsfetch import fs
from dsfetch.archives import compression
from dsfetch.digest import CHUNK
from dsfetch.extras import require
from dsfetch.formats.samples import Facts
from dsfetch.formats.text.encodings import bad_line, read_lines

HEADER = struct.Struct("<QI")
OVERHEAD = HEADER.size + 4


@cache
def native_crc() -> Any:
    return require("google_crc32c", extra="records", purpose="TFRecord")


def mask(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_header(head: bytes) -> bool:
    """Bit by bit, so that telling a file's format needs no extra."""
    crc = 0xFFFFFFFF
    for byte in head[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return len(head) >= HEADER.size and mask(crc ^ 0xFFFFFFFF) == HEADER.unpack_from(head)[1]


def frame(payload: bytes) -> bytes:
    crc = native_crc().value
    length, footer = len(payload).to_bytes(8, "little"), struct.pack("<I", mask(crc(payload)))
    return b"".join([HEADER.pack(len(payload), mask(crc(length))), payload, footer])


def compression_of(path: Path) -> str:
    """`gzip`, `zlib` or nothing. A plain file can start like either, so its CRC is tried first."""
    with open(path, "rb") as stream:
        head = stream.read(4096)
    for codec, bits in () if is_header(head) else (("gzip", 31), ("zlib", 15)):
        with suppress(zlib.error):
            inflater = zlib.decompressobj(bits)
            if inflater.decompress(head, HEADER.size) or inflater.eof:
                return codec
    return ""


@contextmanager
def open_records(path: Path) -> Iterator[io.BufferedReader]:
    codec = compression_of(path)
    with open(path, "rb", buffering=1 << 16) as stream:
        assert isinstance(stream, io.BufferedReader)
        if codec:
            yield compression.buffered(compression.inflate_exactly(stream, codec, path))
        else:
            yield stream


class Reader:
    """Reads intact records, and stops at the first that is not."""

    def __init__(self, stream: IO[bytes], offset: int = 0) -> None:
        self._stream = stream
        self.offset = offset  # of the next record; after a stop, of the bad one
        self.problem = ""

    def records(self, largest: int) -> Iterator[bytes | None]:
        """Each payload. One over `largest` bytes is checked in pieces, and given as None."""
        read, unpack, crc = self._stream.read, HEADER.unpack, native_crc().value
        known, length = b"", 0
        self.problem = "truncated record"
        while header := read(12):
            if header != known:
                if len(header) < 12:
                    return
                length, stated = unpack(header)
                if mask(crc(header[:8])) != stated:
                    self.problem = "corrupted length"
                    return
                known = header
            payload: bytes | None
            if length <= CHUNK:
                value = crc(payload := read(length))
            else:
                payload, value = self._read_large(length, keep=length <= largest)
            footer = read(4)
            if len(footer) < 4:
                return
            masked = ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF  # `mask`, with no call
            if masked != int.from_bytes(footer, "little"):
                self.problem = "corrupted record"
                return
            self.offset += length + OVERHEAD
            yield payload
        self.problem = ""

    def _read_large(self, length: int, *, keep: bool) -> tuple[bytes | None, int]:
        extend: Callable[[int, bytes], int] = native_crc().extend
        chunks, value = [], 0
        for chunk in fs.take(self._stream, length):
            value = extend(value, chunk)
            if keep:
                chunks.append(chunk)
        return b"".join(chunks) if keep else None, value


def inspect(path: Path) -> Facts:
    records = end = 0
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            found = re.fullmatch(r"([0-9]{1,18}) ([0-9]{1,18})", line.strip())
            if not found or int(found[1]) != end:
                raise bad_line(path, number, f"it does not give a record at offset {end}")
            records, end = records + 1, end + int(found[2])
    return {"records": records, "implied_file_size": end}
