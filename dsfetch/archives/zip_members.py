"""A zip's members. zipfile reads the directory; inflating here is faster, and adds Deflate64."""

from __future__ import annotations

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from dsfetch.archives.compression import COPY_AGAIN, CutOffError, fast_zlib, inflate
from dsfetch.archives.members import Member
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.extras import require

_DEFLATE64 = 9
_ENCRYPTED, _UTF8 = 0x1, 0x800
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_zlib = fast_zlib()


def members(path: Path, label: object) -> Iterator[Member]:
    with open(path, "rb") as stream, _open(stream, label) as archive:
        infos = archive.infolist()
        encoding = _legacy_encoding([_raw_name(i) for i in infos if not i.flag_bits & _UTF8])
        for info in infos:
            name = _name(info, encoding)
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


def declared_size(path: Path, label: object) -> int:
    with open(path, "rb") as stream, _open(stream, label) as archive:
        return sum(info.file_size for info in archive.infolist())


def _open(stream: IO[bytes], label: object) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, OSError) as exc:
        if "not a zip file" in str(exc):
            message = f"{label} is cut off: the zip's directory, at its end, is missing."
            raise CutOffError(message, hint=COPY_AGAIN) from exc
        raise DataError(f"{label} is damaged: {exc}.", hint="Get the file again.") from exc


def _chunks(
    archive: zipfile.ZipFile, stream: IO[bytes], info: zipfile.ZipInfo, damaged: str
) -> Iterator[bytes]:
    if info.flag_bits & _ENCRYPTED:
        raise DataError(f"{info.filename} needs a password.", hint="Unpack the zip by hand.")
    size = crc = 0
    try:
        for chunk in _content(archive, stream, info):
            size += len(chunk)
            if size > info.file_size:
                break
            crc = _zlib.crc32(chunk, crc)
            yield chunk
    except DataError:
        raise
    except Exception as exc:  # each method has its own classes
        if getattr(exc, "exit_code", None) or getattr(exc, "errno", None) not in (None, 22):
            raise
        raise DataError(f"{damaged} cannot be inflated ({exc}).") from exc
    if (size, crc) != (info.file_size, info.CRC):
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
    return info.orig_filename.encode("cp437")


def _name(info: zipfile.ZipInfo, encoding: str) -> str:
    if info.flag_bits & _UTF8 or info.orig_filename.isascii():
        return info.orig_filename
    extra = info.extra
    while len(extra) >= 4:  # Info-ZIP's field gives the true name
        tag, size = struct.unpack_from("<HH", extra)
        if tag == 0x7075 and extra[5:9] == struct.pack("<I", zlib.crc32(_raw_name(info))):
            return extra[9 : 4 + size].decode(errors="replace")
        extra = extra[4 + size :]
    return _raw_name(info).decode(encoding)


def _legacy_encoding(names: list[bytes]) -> str:
    """Guess from the names alone, never the locale, so every machine unpacks to the same paths."""
    joined = b"\n".join(name for name in names if not name.isascii())
    for encoding in ("utf-8", "gb2312", "cp932", "gbk"):
        with suppress(UnicodeError):
            text = joined.decode(encoding)
            has_kana = any("\u3041" <= letter <= "\u30ff" for letter in text)
            # Accented Latin letters can pass for GBK, but they seldom come in runs.
            is_dense = sum(byte > 0x7F for byte in joined) > 1.5 * (len(joined) - len(text))
            if {"cp932": has_kana, "gbk": is_dense}.get(encoding, True):
                return encoding
    return "cp437"
