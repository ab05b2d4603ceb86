"""A zip's members. zipfile reads the directory; inflating here is faster, and adds Deflate64."""

from __future__ import annotations

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from dsfetch import progress
from dsfetch.archives.compression import fast_zlib, inflate
from dsfetch.archives.members import Member
from dsfetch.archives.zip_directory import WRAP, open_zip
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.extras import require
from dsfetch.text import likely_encoding

_DEFLATE64 = 9
_BEST_RATIO = 1032  # of deflate
_ENCRYPTED, _UTF8 = 0x1, 0x800
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_zlib = fast_zlib()


def members(paths: Sequence[Path], label: object, encoding: str = "") -> Iterator[Member]:
    """`paths` are the zip's parts. `encoding` is that of names which the zip does not mark."""
    with open_zip(paths, label) as (archive, stream):
        infos = archive.infolist()
        encoding = encoding or _guess_encoding(infos, label)
        for info in infos:
            name = _stated_name(info) or _raw_name(info).decode(encoding, "replace")
            chunks = partial(_chunks, archive, stream, info, f"{label} is damaged: {name}")
            mode = info.external_attr >> 16 if info.create_system == 3 else 0
            if name.endswith(("/", "\\")):
                yield Member(name, "folder", 0, chunks)
            elif stat.S_ISLNK(mode) and info.file_size < 4096:
                yield Member(
                    name, "symlink", 0, chunks, b"".join(chunks()).decode(errors="replace")
                )
            elif stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                yield Member(name, "device", 0, chunks)
            else:
                yield Member(name, "file", info.file_size, chunks, executable=bool(mode & 0o100))


def declared_size(paths: Sequence[Path], label: object) -> int:
    with open_zip(paths, label) as (archive, _):
        return sum(info.file_size for info in archive.infolist())


def _chunks(
    archive: zipfile.ZipFile, stream: IO[bytes], info: zipfile.ZipInfo, damaged: str
) -> Iterator[bytes]:
    if info.flag_bits & _ENCRYPTED:
        raise DataError(f"{info.filename} needs a password.", hint="Unpack the zip by hand.")
    size = crc = 0
    may_wrap = info.compress_size * _BEST_RATIO >= WRAP
    try:
        for chunk in _content(archive, stream, info):
            size += len(chunk)
            if size > info.file_size and not may_wrap:
                break
            crc = _zlib.crc32(chunk, crc)
            yield chunk
    except DataError:
        raise
    except Exception as exc:  # each method has its own classes
        if getattr(exc, "exit_code", None) or getattr(exc, "errno", None) not in (None, 22):
            raise
        raise DataError(f"{damaged} cannot be inflated ({exc}).") from exc
    if (size - info.file_size) % WRAP or crc != info.CRC:
        raise DataError(f"{damaged} fails its CRC.", hint="Get the file again.")


def _content(archive: zipfile.ZipFile, stream: IO[bytes], info: zipfile.ZipInfo) -> Iterator[bytes]:
    method = info.compress_type
    if method == zipfile.ZIP_STORED:
        yield from _stored(stream, info, CHUNK)
    elif method == zipfile.ZIP_DEFLATED:
        with suppress(EOFError):  # the size and the CRC decide whether it is whole
            yield from inflate(_stored(stream, info, CHUNK), -zlib.MAX_WBITS, library=_zlib)
    elif method == _DEFLATE64:
        inflater = require("inflate64", extra="archives", purpose="This zip (Deflate64)").Inflater()
        # It has no limit on its output, so small inputs keep memory bounded.
        yield from map(inflater.inflate, _stored(stream, info, 2048))
    else:
        with archive.open(info) as member:
            while chunk := member.read(4096):  # zipfile sets no limit on these methods either
                yield chunk


def _stored(stream: IO[bytes], info: zipfile.ZipInfo, step: int) -> Iterator[bytes]:
    stream.seek(info.header_offset)
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    if magic != b"PK\3\4":
        raise ValueError("its header is missing")
    stream.seek(name_size + extra_size, 1)
    left = info.compress_size
    while chunk := stream.read(min(left, step)):
        left -= len(chunk)
        yield chunk


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode("cp437", "replace")


def _stated_name(info: zipfile.ZipInfo) -> str | None:
    if info.flag_bits & _UTF8 or info.orig_filename.isascii():
        return info.orig_filename
    extra = info.extra
    while len(extra) >= 4:  # Info-ZIP's field gives the true name
        tag, size = struct.unpack_from("<HH", extra)
        if tag == 0x7075 and extra[5:9] == struct.pack("<I", zlib.crc32(_raw_name(info))):
            return extra[9 : 4 + size].decode(errors="replace")
        extra = extra[4 + size :]
    return None


def _guess_encoding(infos: list[zipfile.ZipInfo], label: object) -> str:
    names = [_raw_name(info) for info in infos if _stated_name(info) is None]
    if (encoding := likely_encoding(names, "cp437")) != "utf-8":
        progress.warn(
            f"{label} does not say how its names are encoded. They are read as {encoding}: "
            f"{names[0].decode(encoding)}\nIf that is wrong, give the file a `names_encoding` in "
            "its entry."
        )
    return encoding
