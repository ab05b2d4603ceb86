"""Compressed streams, told by their first bytes and never by their names."""

from __future__ import annotations

import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, Literal

from dsfetch import notes
from dsfetch.digest import CHUNK
from dsfetch.errors import DataError
from dsfetch.extras import require
from dsfetch.fs import StrPath
from dsfetch.notes import Code

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Codec = Literal["gzip", "bzip2", "xz", "zstd"]
SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
HEAD = 512
GZIP = 16 + zlib.MAX_WBITS  # how zlib is told to expect a gzip header
COPY_AGAIN = "The copy or download was probably interrupted. Get the file again."
_MOST_LAYERS = 4
_BUFFER = 1 << 17
_PADDING = b"\0\r\n\t "
_LARGEST_DICTIONARY = 1600 << 20  # xz itself writes at most 1,536 MiB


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
    new_decompressor = _decompressor_for(codec)

    def chunks() -> Iterator[bytes]:
        given = 0
        try:
            for chunk in _each_stream(stream, new_decompressor, codec, label):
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
            if getattr(exc, "errno", None):
                raise
            if isinstance(exc, MemoryError) or "memory" in str(exc).lower():
                message = f"{label}: its {codec} stream asks for too much memory."
                raise DataError(message, hint="If you trust it, unpack it by hand.") from exc
            message = f"{label} is damaged: its {codec} stream is not valid ({exc})."
            raise DataError(message, hint="Get the file again.") from exc

    return buffered(chunks())


def _each_stream(
    stream: IO[bytes], new_decompressor: Callable[[], Any], codec: str, label: object
) -> Iterator[bytes]:
    """The libraries' own readers pass over a damaged second stream, or refuse a final newline."""
    data = stream.read(_BUFFER)
    while data:
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not data and not (data := stream.read(_BUFFER)):
                raise EOFError
            yield decompressor.decompress(data, _BUFFER)
            data = b""
        data = decompressor.unused_data.lstrip(_PADDING)
        while len(data) < HEAD and (more := stream.read(_BUFFER)):
            data = (data + more).lstrip(_PADDING)
        if data and codec_of(data) != codec and data.isascii() and len(data) < _BUFFER // 2:
            if not stream.read(1):
                text = f"{label}: left out the text after its end: {data[:40].decode()}"
                notes.add(Code.LEFT_OUT_LINES, text)
                return
            raise ValueError("other data follows it")


def inflate(chunks: Iterable[bytes], wbits: int, *, joined: bool = False) -> Iterator[bytes]:
    """Deflate data, in pieces of bounded size. With `joined`, more streams may follow the first.

    Raises EOFError if the data is cut off, and zlib.error if it is damaged.
    """
    inflater = zlib.decompressobj(wbits)
    for data in chunks:
        while data:
            if inflater.eof:
                if not (data := data.lstrip(_PADDING)):
                    break
                inflater = zlib.decompressobj(wbits)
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


def _decompressor_for(codec: str) -> Callable[[], Any]:
    if codec == "gzip":
        return _Gunzipper
    if codec == "bzip2":
        import bz2

        return bz2.BZ2Decompressor
    if codec == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(memlimit=_LARGEST_DICTIONARY)
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    zstd = require(module, extra="archives", purpose="Zstandard")
    return lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


class _Gunzipper:
    """zlib, with the interface of the other decompressors."""

    def __init__(self) -> None:
        self._inflater = fast_zlib().decompressobj(GZIP)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, most: int) -> bytes:
        inflater = self._inflater
        output: bytes = inflater.decompress(inflater.unconsumed_tail + data, most)
        self.needs_input = len(output) < most and not inflater.unconsumed_tail
        self.eof, self.unused_data = inflater.eof, inflater.unused_data
        return output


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
