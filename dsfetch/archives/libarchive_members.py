"""The members of a 7z or RAR archive, through libarchive."""

from __future__ import annotations

import ctypes
import hashlib
import locale
import os
import stat
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch.archives import rar_headers
from dsfetch.archives.compression import COPY_AGAIN, HEAD, CutOffError
from dsfetch.archives.kinds import libarchive_kind
from dsfetch.archives.members import BY_HAND, Member, needs_password, no_end_mark
from dsfetch.archives.parts import open_joined, starts_of
from dsfetch.errors import DataError, DsfetchError, LocalError
from dsfetch.extras import require
from dsfetch.windows import long_path

_BLOCK = 1 << 18
_END, _WARNING = 1, -20  # ARCHIVE_EOF and ARCHIVE_WARN
_7Z_START = struct.Struct("<8xIQQ4x")  # a CRC, then the directory's offset and size
_ALL_PARTS = "Get the file again. If it is in parts, give all of them together."


class UnsupportedError(LocalError):
    """This machine cannot unpack an archive that may well be whole."""


class _Rar(NamedTuple):
    """As many volumes as libarchive reads in one go."""

    paths: list[Path]
    members: list[rar_headers.Listed]


def members(paths: Sequence[Path], label: object, *, needs_end: bool = False) -> Iterator[Member]:
    """`paths` are the archive's parts. `needs_end` is as for a tar."""
    ffi = _binding(label)
    with open(paths[0], "rb") as stream:
        kind = libarchive_kind(stream.read(HEAD))
    try:
        if kind == "7z":
            _check_7z(paths, label)
            with _opened(ffi, paths, ["7zip"], label) as reader:
                yield from reader.members()
        else:
            for rar in _checked_rars(paths, label, needs_end):
                with _opened(ffi, rar.paths, ["rar", "rar5"], label) as reader:
                    yield from _as_listed(reader.members(), rar.members, label)
    except EOFError as exc:
        hint = _ALL_PARTS if paths[1:] else f"{COPY_AGAIN} If it has other parts, give them too."
        raise CutOffError(f"{label} is cut off: it ends early.", hint=hint) from exc
    except ValueError as exc:
        raise DataError(f"{label} is damaged: {exc}.", hint=_ALL_PARTS) from exc


def _as_listed(
    found: Iterator[Member], listed: list[rar_headers.Listed], label: object
) -> Iterator[Member]:
    def checked(member: Member, stated: rar_headers.Listed) -> Iterator[bytes]:
        crc, blake2sp = 0, _Blake2sp() if stated.blake2sp else None
        for chunk in member.chunks():
            crc = zlib.crc32(chunk, crc)
            if blake2sp:
                blake2sp.update(chunk)
            yield chunk
        if stated.crc not in (None, crc) or (blake2sp and blake2sp.digest() != stated.blake2sp):
            message = f"{label} is damaged: {member.name} fails its checksum."
            raise DataError(message, hint=_ALL_PARTS)

    for member, facts in zip_longest(found, listed):
        if member is None or facts is None:
            raise ValueError("libarchive does not find the members that its headers list")
        if facts.copy_of:
            yield member._replace(kind="hardlink", target=facts.copy_of)
        elif member.kind == "file":
            yield member._replace(chunks=partial(checked, member, facts))
        else:
            yield member


class _Blake2sp:
    """The checksum of `rar -htb`: blocks of 64 bytes are dealt out to eight hashes."""

    def __init__(self) -> None:
        self._node = partial(hashlib.blake2s, fanout=8, depth=2, inner_size=32)
        self._leaves = [self._node(node_offset=n, last_node=n == 7) for n in range(8)]
        self._rest = b""

    def update(self, chunk: bytes) -> None:
        import numpy as np

        data = self._rest + chunk
        whole = len(data) - len(data) % 512
        rounds, self._rest = np.frombuffer(data, np.uint8, whole).reshape(-1, 8, 64), data[whole:]
        for n, leaf in enumerate(self._leaves):
            leaf.update(rounds[:, n].tobytes())

    def digest(self) -> bytes:
        root = self._node(node_depth=1, last_node=True)
        for n, leaf in enumerate(self._leaves):
            (last := leaf.copy()).update(self._rest[64 * n : 64 * (n + 1)])
            root.update(last.digest())
        return root.digest()


def _binding(label: object) -> Any:
    try:
        return require("libarchive.ffi", extra="archives", purpose=f"Unpacking {label}")
    except LocalError as exc:
        raise UnsupportedError(exc.message, hint=exc.hint) from exc
    except (OSError, AttributeError, TypeError) as exc:  # how ctypes fails, by system
        step = {
            "win32": "Run `conda install -c conda-forge libarchive`, and set LIBARCHIVE to the "
            "path of its archive.dll.",
            "darwin": "Run `brew install libarchive`, and set LIBARCHIVE to the path of its "
            "libarchive.dylib.",
        }.get(sys.platform, "Install it, as with `apt install libarchive-tools`.")
        message = f"Unpacking {label} needs the system's libarchive, which cannot be loaded."
        raise UnsupportedError(message, hint=step) from exc


def _has_unicode_locale() -> bool:
    return sys.platform == "win32" or locale.getencoding().upper() == "UTF-8"


def _check_7z(paths: Sequence[Path], label: object) -> None:
    """libarchive can take a 7z file that has lost its directory for an empty one."""
    starts = starts_of(paths)
    with open_joined(paths) as stream:
        if len(start := stream.read(_7Z_START.size)) < _7Z_START.size:
            raise EOFError
    crc, offset, size = _7Z_START.unpack(start)
    if zlib.crc32(start[12:]) != crc:
        raise ValueError("its first header fails its CRC")
    if (end := len(start) + offset + size) > starts[-1]:
        raise EOFError
    if end <= starts[-2]:
        message = f"{label}: its parts are not those of one 7z archive."
        raise DataError(message, hint="If each is a whole archive, name each NAME.7z.")


def _checked_rars(paths: Sequence[Path], label: object, needs_end: bool) -> list[_Rar]:
    """Where a member or a volume is missing, libarchive gives the others and reports nothing.

    Whole archives that are named `part1` and `part2` are read one after the other.
    """
    are_volumes = all(map(rar_headers.is_a_volume, paths))  # or else one file was cut into pieces
    rars: list[_Rar] = []
    expected, goes_on = 0, False
    for pieces in [[path] for path in paths] if are_volumes else [list(paths)]:
        with open_joined(pieces) as stream:
            volume = rar_headers.volume_in(stream, starts_of(pieces)[-1])
        if volume.is_encrypted:
            raise needs_password(label)
        if volume.unreadable:
            raise UnsupportedError(
                f"{label} is {volume.unreadable}, which libarchive does not read.",
                hint="Unpack it with `unrar x FILE`, then give dsfetch what it holds.",
            )
        if volume.number != expected and (volume.number is not None or not expected):
            raise CutOffError(f"{label} lacks its part {expected + 1}.", hint=_ALL_PARTS)
        if not goes_on:
            rars.append(_Rar([], []))
        rars[-1].paths.extend(pieces)
        rars[-1].members.extend(volume.members)
        goes_on = volume.has_next and not volume.ends_reading
        expected = expected + 1 if volume.has_next else 0
        if not (volume.has_end or volume.has_next):
            no_end_mark(label, needs_end)
    if expected:
        raise CutOffError(f"{label} lacks its part {expected + 1}.", hint=_ALL_PARTS)
    return rars


@contextmanager
def _opened(
    ffi: Any, paths: Sequence[Path], formats: Sequence[str], label: object
) -> Iterator[_Reader]:
    reader = _Reader(ffi, label)
    try:
        reader.open(paths, formats)
        yield reader
    finally:
        reader.close()


class _Reader:
    """The binding's own reader only logs a warning, and a 7z member's wrong CRC is one."""

    def __init__(self, ffi: Any, label: object) -> None:
        self._ffi, self._label = ffi, label
        self._archive, self._entry = ffi.read_new(), ffi.entry_new()
        self._buffer = ctypes.create_string_buffer(_BLOCK)
        self._next = self._function("read_next_header2", ctypes.c_void_p)
        self._read = self._function("read_data", ctypes.c_void_p, ctypes.c_size_t)
        self._read.restype = ctypes.c_ssize_t

    def open(self, paths: Sequence[Path], formats: Sequence[str]) -> None:
        for format in formats:
            self._function(f"read_support_format_{format}")(self._archive)
        # By name, since Ctrl-C would be lost inside a callback that read for libarchive.
        if sys.platform == "win32" and not paths[1:]:
            function = self._function("read_open_filename_w", ctypes.c_wchar_p, ctypes.c_size_t)
            status = function(self._archive, long_path(paths[0]), _BLOCK)
        else:
            encoding = "mbcs" if sys.platform == "win32" else sys.getfilesystemencoding()
            names = [os.fspath(path).encode(encoding, "surrogateescape") for path in paths]
            function = self._function("read_open_filenames", ctypes.c_void_p, ctypes.c_size_t)
            status = function(self._archive, (ctypes.c_char_p * (len(names) + 1))(*names), _BLOCK)
        if status:
            raise self._error("its start")

    def close(self) -> None:
        self._ffi.entry_free(self._entry)
        self._function("read_free")(self._archive)
        self._archive = None

    def members(self) -> Iterator[Member]:
        while (status := self._next(self._archive, self._entry)) != _END:
            if status == _WARNING and not _has_unicode_locale():
                raise UnsupportedError(
                    f"{self._label} has a name that libarchive cannot spell in this locale.",
                    hint="Set LC_ALL=C.UTF-8, and run it again.",
                )
            if status:
                raise self._error("a header")
            yield self._member()

    def _member(self) -> Member:
        ffi, entry = self._ffi, self._entry
        name, mode, size = self._text("pathname"), ffi.entry_mode(entry), ffi.entry_size(entry)
        if target := self._text("hardlink"):
            return Member(name, "hardlink", 0, ().__iter__, target)
        if stat.S_ISLNK(mode):
            return Member(name, "symlink", 0, ().__iter__, self._text("symlink"))
        if stat.S_ISDIR(mode):
            return Member(name, "folder", 0, ().__iter__)
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            return Member(name, "device", 0, ().__iter__)
        chunks = partial(self._chunks, name, size)
        return Member(name, "file", size, chunks, executable=bool(mode & 0o100))

    def _chunks(self, name: str, size: int) -> Iterator[bytes]:
        while self._archive and (count := self._read(self._archive, self._buffer, _BLOCK)):
            if count < 0:
                raise self._error(name)
            size -= count
            yield ctypes.string_at(self._buffer, count)
        if size:
            message = f"{self._label} is damaged: {name} does not have its stated size."
            raise DataError(message, hint=_ALL_PARTS)

    def _text(self, field: str) -> str:
        wide: str | None = getattr(self._ffi, f"entry_{field}_w")(self._entry)
        return wide or os.fsdecode(getattr(self._ffi, f"entry_{field}")(self._entry) or b"")

    def _error(self, what: str) -> DsfetchError:
        if self._function("read_has_encrypted_entries")(self._archive) > 0:
            return needs_password(self._label)
        cause = (self._ffi.error_string(self._archive) or b"").decode(errors="replace").strip(".\n")
        return DataError(
            f"{self._label} is damaged, or is packed in a way that libarchive does not read: "
            f"{what} cannot be read" + (f" ({cause})." if cause else "."),
            hint=f"Get the file again. {BY_HAND}",
        )

    def _function(self, name: str, *arguments: Any) -> Any:
        """A function of an archive, without the binding's check of its result."""
        function = self._ffi.libarchive[f"archive_{name}"]
        function.argtypes = (ctypes.c_void_p, *arguments)
        return function
