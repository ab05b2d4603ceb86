"""A zip's directory, also where zipfile alone cannot read it: in parts, or over 4 GiB on macOS."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.errors import DataError

WRAP = 1 << 32  # with no zip64, Finder writes larger sizes and offsets modulo this
_END = struct.Struct("<4sHH2xHII2x")  # the fields of _Ending
_END64 = struct.Struct("<4sQ4xII8xQQQ")  # after its own size, the same
_LOCATOR = struct.Struct("<4sIQI")  # the part and the offset of _END64, and the count of parts


class _Ending(NamedTuple):
    last_part: int
    directory_part: int
    members: int
    size: int
    offset: int
    is_zip64: bool


@contextmanager
def open_zip(paths: Sequence[Path], label: object) -> Iterator[zipfile.ZipFile]:
    """The archive, with each member's true offset in the joined parts."""
    starts = starts_of(paths)
    with open_joined(paths) as stream:
        ending = _ending(stream, starts[-1], label)
    stop, end = None, b""
    if ending.last_part:  # zipfile refuses these, so it is shown the ending of a whole zip
        if ending.last_part + 1 != len(paths) or ending.directory_part > ending.last_part:
            raise CutOffError(
                f"{label} has {ending.last_part + 1:,} parts, of which {len(paths)} are here.",
                hint="Give its .z01, .z02 and so on together with the .zip.",
            )
        offset = starts[ending.directory_part] + ending.offset
        stop = min(offset + ending.size, starts[-1])
        end = (
            _END64.pack(b"PK\6\6", _END64.size - 12, 0, 0, 0, ending.size, min(offset, stop))
            + _LOCATOR.pack(b"PK\6\7", 0, stop, 1)
            + _END.pack(b"PK\5\6", 0, 0, 0, WRAP - 1, WRAP - 1)
        )
    with open_joined(paths, stop, end) as stream, _open(stream, label) as archive:
        # Tools with no zip64 let the count wrap, so it may be less than the truth, but never more.
        if (listed := len(archive.infolist())) < ending.members:
            message = f"{label} is damaged: it lists {listed:,} of its {ending.members:,} members."
            raise DataError(message, hint="Get the file again.")
        for info in archive.infolist() if ending.last_part else ():
            info.header_offset += starts[min(info.volume, ending.last_part)]
        if not ending.is_zip64 and not ending.last_part and starts[-1] >= WRAP:
            _unwrap(archive, stream)
        if paths[1:] and min((i.header_offset for i in archive.infolist()), default=0) >= starts[1]:
            message = f"{label}: its parts are not those of one zip."
            raise DataError(message, hint="If each is a whole zip, name each NAME.zip.")
        yield archive


def _ending(stream: IO[bytes], size: int, label: object) -> _Ending:
    stream.seek(max(0, size - (1 << 16) - 200))
    tail = stream.read()
    at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
    if at < 0:
        message = f"{label} is cut off: the zip's directory, at its end, is missing."
        raise CutOffError(message, hint=COPY_AGAIN)
    at64 = at - _LOCATOR.size - _END64.size
    if at64 >= 0 and tail.startswith(b"PK\6\6", at64):
        return _Ending._make((*_END64.unpack_from(tail, at64)[2:], True))
    return _Ending._make((*_END.unpack_from(tail, at)[1:], False))


def _open(stream: IO[bytes], label: object) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, OSError) as exc:
        raise DataError(f"{label} is damaged: {exc}.", hint="Get the file again.") from exc


def _unwrap(archive: zipfile.ZipFile, stream: IO[bytes]) -> None:
    """Members lie in the directory's order, so each is at the next offset that has its header."""

    def has_header(offset: int) -> bool:
        stream.seek(offset)
        return stream.read(4) == b"PK\3\4"

    infos, at = archive.infolist(), 0
    for info in infos:
        offsets = range(at + (info.header_offset - at) % WRAP, archive.start_dir, WRAP)
        info.header_offset = next(filter(has_header, offsets), info.header_offset)
        at = info.header_offset + info.compress_size + 1
    ends = [info.header_offset for info in infos[1:]] + [archive.start_dir]
    for info, end in zip(infos, ends, strict=False):
        info.compress_size += max(0, end - info.header_offset - info.compress_size) // WRAP * WRAP
