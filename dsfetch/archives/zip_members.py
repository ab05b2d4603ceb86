"""A zip's members, through zipfile."""

from __future__ import annotations

import re
import stat
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsfetch import notes
from dsfetch.archives.members import BY_HAND, Member, needs_password
from dsfetch.archives.zip_directory import WRAP, open_zip
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError, DsfetchError
from dsfetch.extras import require
from dsfetch.notes import Code
from dsfetch.text import encodings_of

_DEFLATE64 = 9
_BEST_RATIO = 1032  # of deflate
_ENCRYPTED, _UTF8 = 0x1, 0x800
# The encodings that names may be in, each with the bytes of its everyday letters.
_EVERYDAY = {
    "gb18030": rb"[\xa1-\xf7][\xa1-\xfe]",  # GB 2312
    "cp932": rb"\x81[\x45\x58\x5b]|\x82[\x9f-\xf1]|[\x83\x88-\x9f\xe0-\xea].",  # kana and kanji
    "cp437": rb"[\x80-\x9a\xa0-\xa7\xe1]",  # Latin letters
}
_SMALL_STEP = 2048  # for the methods that set no limit on their output


class UnclearNamesError(DataError):
    """A zip does not say how its names are encoded, and they do not show it."""


def members(paths: Sequence[Path], label: object, encoding: str = "") -> Iterator[Member]:
    """`paths` are the zip's parts. `encoding` is that of names which the zip does not mark."""
    with open_zip(paths, label) as archive:
        infos = archive.infolist()
        encoding = encoding or _names_encoding(infos, label)
        for info in infos:
            name = _stated_name(info) or _raw_name(info).decode(encoding, "replace")
            chunks = partial(_chunks, archive, info, label, name)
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
    with open_zip(paths, label) as archive:
        return sum(info.file_size for info in archive.infolist())


def _chunks(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, label: object, name: str
) -> Iterator[bytes]:
    if info.flag_bits & _ENCRYPTED:
        raise needs_password(label)
    size, read = 0, _deflate64 if info.compress_type == _DEFLATE64 else _content
    try:
        for chunk in read(archive, info):
            size += len(chunk)
            yield chunk
        if (size - info.file_size) % WRAP:
            raise ValueError("it does not have its stated size")
    except NotImplementedError as exc:
        message = f"{label}: {name} is damaged, or is packed in a way that is not read ({exc})."
        raise DataError(message, hint=BY_HAND) from exc
    except Exception as exc:  # each method has its own classes
        if isinstance(exc, DsfetchError) or getattr(exc, "errno", None) not in (None, 22):
            raise
        message = f"{label} is damaged: {name} cannot be read ({str(exc) or 'it ends early'})."
        raise DataError(message, hint=f"Get the file again. {BY_HAND}") from exc


def _content(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    # zipfile stops at the stated size, which Finder may have wrapped.
    may_wrap = info.compress_size * _BEST_RATIO >= WRAP
    is_bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    size = sys.maxsize if may_wrap else info.file_size
    with archive.open(_described(info, info.compress_type, size, info.CRC)) as member:
        while chunk := member.read(CHUNK if is_bounded else _SMALL_STEP):
            yield chunk


def _deflate64(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """zipfile lacks this method, so it is asked for the bytes as they are stored."""
    inflater = require("inflate64", extra="archives", purpose="This zip (Deflate64)").Inflater()
    crc = 0
    with archive.open(_described(info, zipfile.ZIP_STORED, info.compress_size, None)) as member:
        while stored := member.read(_SMALL_STEP):
            crc = zlib.crc32(chunk := inflater.inflate(stored), crc)
            yield chunk
    if crc != info.CRC:
        raise ValueError("it fails its CRC")


def _described(info: zipfile.ZipInfo, method: int, size: int, crc: int | None) -> zipfile.ZipInfo:
    """A new record, since newer Pythons check the old one against offsets that we have mended."""
    new = zipfile.ZipInfo(info.orig_filename)
    new.header_offset, new.compress_size = info.header_offset, info.compress_size
    new.flag_bits, new.compress_type, new.file_size = info.flag_bits, method, size
    new.CRC = crc  # type: ignore[assignment]
    return new


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode("cp437", "replace")


def _stated_name(info: zipfile.ZipInfo) -> str | None:
    if info.flag_bits & _UTF8 or info.orig_filename.isascii():
        return info.orig_filename
    extra = info.extra
    while len(extra) >= 4:  # Info-ZIP's field has the true name. zipfile reads it only from 3.12
        tag, size = struct.unpack_from("<HH", extra)
        if tag == 0x7075 and extra[5:9] == struct.pack("<I", zlib.crc32(_raw_name(info))):
            return extra[9 : 4 + size].decode(errors="replace")
        extra = extra[4 + size :]
    return None


def _names_encoding(infos: list[zipfile.ZipInfo], label: object) -> str:
    names = [_raw_name(info) for info in infos if _stated_name(info) is None]
    joined = b"\n".join(names)
    with suppress(UnicodeDecodeError):
        joined.decode()
        return "utf-8"
    # Names are so short that most would tie with a reading in letters that no name has.
    plausible = [one for one, letter in _EVERYDAY.items() if re.sub(letter, b"", joined).isascii()]
    best = encodings_of(joined, plausible or list(_EVERYDAY))
    problem = f"{label} does not say how its names are encoded."
    step = 'put names_encoding = "{0}" beside the file in its entry; for a path, add --encoding {0}'
    if len(best) != 1:
        shown = best or ("cp866", "cp949", "cp950", "cp852", "cp850")
        readings = [f"  {one}: {names[0].decode(one, 'replace')}" for one in shown]
        raise UnclearNamesError(
            "\n".join([f"{problem} The first may be:", *readings]),
            hint=f"Say which is right. For {shown[0]}, {step.format(shown[0])}",
        )
    notes.add(
        Code.ENCODING,
        f"{problem} They are read as {best[0]}: {names[0].decode(best[0], 'replace')}\n"
        f"If that is wrong, {step.format('NAME')}",
    )
    return best[0]
