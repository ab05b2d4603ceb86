"""Compressed streams, told by their first bytes and never by their names."""

from __future__ import annotations

import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, Literal

from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.extras import require
from dsfetch.fs import StrPath

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Codec = Literal["gzip", "bzip2", "xz", "zstd"]
SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
HEAD = 512
GZIP = 16 + zlib.MAX_WBITS  # how zlib is told to expect a gzip header
COPY_AGAIN = "The copy or download was probably interrupted. Get the file again."
_MOST_LAYERS = 4
_BUFFER = 1 << 17


class CutOffError(DataError):
    """A file ends before its own format says that it should."""


def codec_of(head: bytes) -> Codec | None:
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    # pzstd starts with a skippable frame.
    return "zstd" if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")) else None


def fast_zlib() -> Any:
    """isal's zlib, which inflates about twice as fast, where it is installed."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def buffered(chunks: Iterator[bytes]) -> io.BufferedReader:
    """A stream over chunks. `read1` gives every byte that came before an error."""
    return io.BufferedReader(_ChunkReader(chunks), _BUFFER)


def head_of(stream: io.BufferedReader) -> bytes:
    return stream.peek(HEAD)[:HEAD]


def decompress(stream: IO[bytes], codec: str, label: object) -> io.BufferedReader:
    """The content of one layer. Damage surfaces as a DataError that names `label`."""
    inner = _open_codec(stream, codec)

    def chunks() -> Iterator[bytes]:
        given = 0
        try:
            while chunk := inner.read1(_BUFFER):
                given += len(chunk)
                yield chunk
        except EOFError as exc:
            if codec == "gzip" and stream.seekable():  # isal drops what lies just before a cut
                stream.seek(0)
                for chunk in inflate_exactly(stream, codec, label):
                    yield chunk[given:]
                    given = max(0, given - len(chunk))
            message = f"{label} is cut off: its {codec} stream ends early."
            raise CutOffError(message, hint=COPY_AGAIN) from exc
        except DataError:
            raise
        except Exception as exc:  # each codec has its own classes, some of them OSErrors
            if isinstance(exc, MemoryError) or getattr(exc, "errno", None):
                raise
            message = f"{label} is damaged: its {codec} stream is not valid ({exc})."
            raise DataError(message, hint="Get the file again.") from exc

    return buffered(chunks())


def inflate(
    chunks: Iterable[bytes], wbits: int, *, joined: bool = False, library: Any = zlib
) -> Iterator[bytes]:
    """Deflate data, in pieces of bounded size. With `joined`, more streams may follow the first.

    Raises EOFError if the data is cut off, and the library's own error if it is damaged.
    """
    inflater = library.decompressobj(wbits)
    for data in chunks:
        while data:
            if inflater.eof:
                inflater = library.decompressobj(wbits)
            while not inflater.eof and (output := inflater.decompress(data, CHUNK)):
                yield output
                data = inflater.unconsumed_tail
            if inflater.eof and not joined:
                return
            data = inflater.unused_data if inflater.eof else b""
    if not inflater.eof:
        raise EOFError


def inflate_exactly(stream: IO[bytes], codec: str, label: object) -> Iterator[bytes]:
    """gzip or zlib in small steps, so that all which lies before any damage is given out."""
    steps = iter(lambda: stream.read(1 << 14), b"")
    try:
        yield from inflate(steps, GZIP if codec == "gzip" else zlib.MAX_WBITS, joined=True)
    except zlib.error as exc:
        raise DataError(f"{label} is damaged: its {codec} stream is not valid ({exc}).") from exc
    except EOFError as exc:
        message = f"{label} is cut off: its {codec} stream ends early."
        raise CutOffError(message, hint=COPY_AGAIN) from exc


def peel(stream: io.BufferedReader, label: object) -> io.BufferedReader:
    """The content under any layers of compression; browsers and people add them freely."""
    for _ in range(_MOST_LAYERS):
        if not (codec := codec_of(head_of(stream))):
            return stream
        stream = decompress(stream, codec, label)
    raise DataError(f"{label} is compressed too many times.", hint="Unpack it by hand.")


@contextmanager
def open_content(path: StrPath) -> Iterator[io.BufferedReader]:
    with open(path, "rb", buffering=_BUFFER) as stream:
        assert isinstance(stream, io.BufferedReader)
        yield peel(stream, path)


def _open_codec(stream: IO[bytes], codec: str) -> Any:
    if codec == "gzip":
        try:
            from isal.igzip import open as open_gzip
        except ImportError:
            from gzip import open as open_gzip  # type: ignore[assignment,unused-ignore]
        return open_gzip(stream, "rb")  # type: ignore[no-untyped-call,unused-ignore]
    if codec == "bzip2":
        import bz2

        return bz2.open(stream)
    if codec == "xz":
        import lzma

        return lzma.open(stream)
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return require(module, extra="archives", purpose="Zstandard").open(stream)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pending = memoryview(b"")
        self._error: DataError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        out = memoryview(buffer).cast("B")
        filled = 0
        while filled < min(len(out), HEAD) and not self._error:  # so that `peek` sees a whole head
            if not self._pending:
                try:
                    self._pending = memoryview(next(self._chunks))
                except StopIteration:
                    break
                except DataError as exc:
                    self._error = exc
            count = min(len(self._pending), len(out) - filled)
            out[filled : filled + count] = self._pending[:count]
            self._pending, filled = self._pending[count:], filled + count
        if self._error and not filled:
            raise self._error
        return filled
