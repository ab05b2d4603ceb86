"""A tar's members, in one pass over a stream."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from dsfetch import notes
from dsfetch.archives.compression import COPY_AGAIN, CutOffError
from dsfetch.archives.members import Member, is_tar, no_end_mark
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.notes import Code

_BLOCK = 512
_LARGEST_HEADER = 1 << 22


def members(
    stream: io.BufferedReader, label: object, encoding: str = "", *, needs_end: bool = False
) -> Iterator[Member]:
    """Those of each tar in the stream, since people join tars with `cat`.

    With `needs_end`, a tar that has no mark at its end is cut off.
    """
    source: Any = _Forward(stream, label)
    yield from _one_tar(source, label, encoding, needs_end)
    while source.skip_padding():
        if is_tar(source.next_block()):
            yield from _one_tar(source, label, encoding, needs_end)
        else:
            source.skip_other_data()
    if source.skipped:
        text = f"{label}: left out {source.skipped:,} bytes that follow the tar's end."
        notes.add(Code.LEFT_OUT_FILES, text)


def _one_tar(source: Any, label: object, encoding: str, needs_end: bool) -> Iterator[Member]:
    try:
        archive = tarfile.TarFile(fileobj=source, encoding=encoding or "utf-8")
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            yield _member(archive, info, source)
    except (tarfile.TarError, ValueError, OverflowError, LookupError, RecursionError) as exc:
        if source.ended:
            raise source.cut_off() from exc
        raise DataError(f"{label} is damaged near byte {source.tell():,}: {exc}.") from exc
    # tarfile takes a damaged or cut header for the end of the archive.
    if source.last_block.strip(b"\0"):
        if source.ended:
            raise source.cut_off()
        raise source.no_header(source.tell() - _BLOCK)
    if not source.last_block:
        no_end_mark(label, needs_end)


def _member(archive: tarfile.TarFile, info: tarfile.TarInfo, source: _Forward) -> Member:
    if info.isreg():
        chunks = partial(_chunks, archive, info, source)
        return Member(info.name, "file", info.size, chunks, executable=bool(info.mode & 0o100))
    if info.isdir():
        return Member(info.name, "folder", 0, _nothing)
    if info.issym() or info.islnk():
        kind: Any = "symlink" if info.issym() else "hardlink"
        return Member(info.name, kind, 0, _nothing, info.linkname)
    return Member(info.name, "device", 0, _nothing)


def _nothing() -> Iterator[bytes]:
    return iter(())


def _chunks(archive: tarfile.TarFile, info: tarfile.TarInfo, source: _Forward) -> Iterator[bytes]:
    reader: Any = archive.extractfile(info) if info.sparse is not None else source
    left = info.size
    while left > 0:
        try:
            chunk = reader.read(min(left, CHUNK))
        except tarfile.TarError:
            chunk = b""
        if not chunk:
            raise source.cut_off()
        left -= len(chunk)
        yield chunk


class _Forward:
    """Enough of a seekable file for tarfile, whose own stream mode copies every block twice."""

    def __init__(self, stream: io.BufferedReader, label: object) -> None:
        self._stream = stream
        self._label = label
        self._position = 0
        self.ended = False
        self._ahead = b""
        self.last_block = b""
        self.skipped = 0

    def cut_off(self) -> CutOffError:
        return CutOffError(f"{self._label} is cut off: its tar ends early.", hint=COPY_AGAIN)

    def no_header(self, position: int) -> DataError:
        return DataError(f"{self._label} is damaged: there is no header at byte {position:,}.")

    def next_block(self) -> bytes:
        """The block that the next read will start with."""
        self._ahead = self._ahead or self._stream.read(_BLOCK)
        return self._ahead

    def skip_padding(self) -> bool:
        """False at the stream's end, where a compression has checked its CRC."""
        while (block := self.next_block()) and not block.strip(b"\0\r\n "):
            self.read(len(block))
        return bool(block)

    def skip_other_data(self) -> None:
        """A signature or a note may follow a tar. If members come after it, it was a member."""
        start = self._position
        while block := self.next_block():
            if block[257:262] == b"ustar":
                raise self.no_header(start)
            self.skipped += len(self.read(len(block)))

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_HEADER:
            raise tarfile.ReadError("a header is too large")
        ahead, self._ahead = self._ahead[:size], self._ahead[size:]
        self.last_block = data = ahead + self._stream.read(size - len(ahead))
        self._position += len(data)
        self.ended = len(data) < size
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a header points backwards")
        if position - self._position > CHUNK and self._stream.seekable():
            end = self._stream.seek(0, io.SEEK_END)
            self._position = self._stream.seek(min(position, end))
        while self._position < position and self.read(min(position - self._position, CHUNK)):
            pass

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position
