"""What libarchive does not tell of a RAR file: whether it is all there, and members' checksums."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

_RAR4, _RAR5 = b"Rar!\x1a\7\0", b"Rar!\x1a\7\1\0"
_STORED = 0x30  # in RAR 4
_LARGEST_HEADER = 2 << 20  # in RAR 5


class Listed(NamedTuple):
    """A member that ends in a volume."""

    crc: int | None  # libarchive does not always check these two
    blake2sp: bytes = b""
    copy_of: str = ""  # libarchive gives a copy as an empty file


@dataclass
class Volume:
    """One file of a RAR archive. Most archives have only one."""

    number: int | None = 0  # from 0. RAR 4 need not say
    has_end: bool = False
    has_next: bool = False
    is_encrypted: bool = False
    unreadable: str = ""  # what it is, if libarchive cannot read that
    ends_reading: bool = False  # libarchive stops after a RAR 4 volume that ends with a member
    members: list[Listed] = field(default_factory=list)


def volume_in(stream: IO[bytes], size: int) -> Volume:
    """Raises EOFError if the stream is cut off, and ValueError if a header is damaged."""
    volume = Volume()
    start = stream.read(len(_RAR5))
    if start == _RAR5:
        read_header = _rar5_header
    elif start.startswith(_RAR4):
        stream.seek(len(_RAR4))
        read_header = _rar4_header
    else:
        raise ValueError("it does not start as a RAR file")
    while stream.tell() < size and not (volume.has_end or volume.is_encrypted):
        data_size = read_header(stream, volume)
        if stream.tell() + data_size > size:
            raise EOFError
        stream.seek(data_size, 1)
    if start == _RAR5 and not (volume.has_end or volume.is_encrypted):
        raise EOFError  # only RAR 4 may lack the mark
    return volume


def is_a_volume(path: Path) -> bool:
    with open(path, "rb") as stream:
        return stream.read(len(_RAR5)).startswith((_RAR4, _RAR5))


def _rar4_header(stream: IO[bytes], volume: Volume) -> int:
    """Note what the next header says, and return the size of the data after it."""
    kind, flags, size = struct.unpack("<2xBHH", _exactly(stream, 7))
    if size < 7 or not 0x73 <= kind <= 0x7B:
        raise ValueError(f"there is no header at byte {stream.tell() - 7:,}")
    body = _exactly(stream, size - 7)
    data_size = int.from_bytes(body[:4], "little") if flags & 0x8000 or kind == 0x74 else 0
    if kind in (0x74, 0x7A):  # a member, or a block such as a comment
        if len(body) < 25:
            raise ValueError("a header is too short")
        if flags & 0x100:
            data_size += int.from_bytes(body[25:29], "little") << 32
        version, method = body[17:19]
        if flags & 0x10:
            volume.unreadable = "a RAR 4 archive with solid blocks"
        elif kind == 0x74 and version < 29 and method != _STORED and data_size:
            volume.unreadable = "an archive of RAR 2 or older"
    if kind == 0x73:  # the archive's own
        volume.is_encrypted = bool(flags & 0x80)
        volume.number = None if flags & 0x1 and not flags & 0x100 else 0
    elif kind == 0x74:
        volume.is_encrypted = bool(flags & 0x4)
        volume.has_next = bool(flags & 0x2)  # the member goes on there
        volume.ends_reading = not volume.has_next
        if not volume.has_next:
            volume.members.append(Listed(int.from_bytes(body[9:13], "little")))
    elif kind == 0x7B:
        volume.has_end = True
        volume.has_next |= bool(flags & 0x1)
        if flags & 0x8:
            at = 4 if flags & 0x2 else 0
            volume.number = int.from_bytes(body[at : at + 2], "little")
    return data_size


def _rar5_header(stream: IO[bytes], volume: Volume) -> int:
    start = stream.tell()
    crc, first = struct.unpack("<I3s", _exactly(stream, 7))
    rest = iter(first)
    size = _number(rest)
    if not 2 <= size <= _LARGEST_HEADER:
        raise ValueError(f"there is no header at byte {start:,}")
    header = first + _exactly(stream, size - len(bytes(rest)))
    if zlib.crc32(header) != crc:
        raise ValueError(f"the header at byte {start:,} fails its CRC")
    fields = iter(header[-size:])
    kind, flags = _number(fields), _number(fields)
    extra_size = _number(fields) if flags & 0x1 else 0
    data_size = _number(fields) if flags & 0x2 else 0
    if kind == 1:  # the archive's own
        volume.number = _number(fields) if _number(fields) & 0x2 else 0
    elif kind == 2 and not flags & 0x10:  # a member that does not go on in the next volume
        _rar5_member(fields, header[len(header) - extra_size :], volume)
    elif kind == 4:
        volume.is_encrypted = True
    elif kind == 5:
        volume.has_end, volume.has_next = True, bool(_number(fields) & 0x1)
    return data_size


def _rar5_member(fields: Iterator[int], extra: bytes, volume: Volume) -> None:
    flags, _size, _attributes = _number(fields), _number(fields), _number(fields)
    if flags & 0x2:
        bytes(islice(fields, 4))  # its time
    crc = int.from_bytes(bytes(islice(fields, 4)), "little") if flags & 0x4 else None
    records, blake2sp, copy_of = iter(extra), b"", ""
    while record_bytes := _counted(records):
        record = iter(record_bytes)
        kind = _number(record)
        if kind == 1:
            volume.is_encrypted = True
        elif kind == 2 and _number(record) == 0:
            blake2sp = bytes(record)
        elif kind == 5 and _number(record) == 5:  # a link, of the kind that `rar -oi` writes
            _link_flags, copy_of = _number(record), _counted(record).decode()
    volume.members.append(Listed(crc, blake2sp, copy_of))


def _counted(fields: Iterator[int]) -> bytes:
    return bytes(islice(fields, min(_number(fields), _LARGEST_HEADER)))


def _number(fields: Iterator[int]) -> int:
    """RAR 5 writes seven bits in each byte. The eighth says that another follows."""
    value = 0
    for shift, byte in zip(range(0, 70, 7), fields, strict=False):
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data
