"""An archive that was cut into several files, read as the one file that it was."""

from __future__ import annotations

import io
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_ARCHIVE = r"(.+\.(?:zip|7z|rar|tar|tgz|tbz2?|txz|tzst|gz|bz2|xz|zst))"
# As `split`, 7-Zip and HJSplit name them. Bare letters start at aa, and `.gz` or `.md` is no part.
_PART = re.compile(
    _ARCHIVE + r"(?:[._-]?part[._-]?([a-z]{2,4}|\d+)|[._-]?(\d+|[a-f][a-z]|aa[a-z]))"
)
_SPAN = re.compile(r"(.+)\.z(\d{2,})")
_RAR_PART = re.compile(r"(.+)\.part(\d+)\.rar")
_OLD_RAR_PART = re.compile(r"(.+)\.r(\d{2,})")  # these come after the .rar


def parts_by_archive(names: Iterable[str]) -> dict[str, list[str]]:
    """The name of each archive that some of `names` are parts of, and those parts in order."""
    spelled = {name.lower(): name for name in names}
    found: defaultdict[str, list[tuple[int, str, str]]] = defaultdict(list)
    for lower, name in spelled.items():
        if (span := _SPAN.fullmatch(lower)) and (last := spelled.get(f"{span[1]}.zip")):
            found[last].append((int(span[2]), "", name))
        elif (old := _OLD_RAR_PART.fullmatch(lower)) and (first := spelled.get(f"{old[1]}.rar")):
            found[first].append((int(old[2]), "", name))
        elif (rar := _RAR_PART.fullmatch(lower)) and f"{rar[1]}.rar" not in spelled:
            found[f"{name[: len(rar[1])]}.rar"].append((int(rar[2]), "", name))
        elif (part := _PART.fullmatch(lower)) and part[1] not in spelled:
            mark = part[2] or part[3]
            found[name[: len(part[1])]].append((int(mark) if mark.isdecimal() else 0, mark, name))
    ordered = {whole: [name for *_, name in sorted(parts)] for whole, parts in found.items()}
    for whole, parts in ordered.items():
        if whole.lower() in spelled:  # a .rar is the first of its parts, and a .zip is the last
            parts.insert(0 if whole.lower().endswith(".rar") else len(parts), whole)
    return ordered


def parts_beside(path: Path) -> list[Path]:
    """All the parts of the archive that a file is a part of; otherwise, the file alone."""
    name = path.name.lower()
    others = {".zip": (".z01", ".Z01"), ".rar": (".r00", ".R00")}.get(name[-4:], ())
    is_part = any(form.fullmatch(name) for form in (_PART, _SPAN, _RAR_PART, _OLD_RAR_PART))
    if is_part or any(path.with_suffix(suffix).exists() for suffix in others):
        for names in parts_by_archive(other.name for other in path.parent.iterdir()).values():
            if path.name in names:
                return [path.with_name(name) for name in names]
    return [path]


def open_joined(
    paths: Sequence[Path], stop: int | None = None, end: bytes = b""
) -> io.BufferedReader:
    """The files as one stream. With `stop`, `end` takes the place of all that comes after it."""
    if len(paths) == 1 and stop is None:
        return open(paths[0], "rb")
    return io.BufferedReader(_Joined(paths, stop, end), 1 << 17)


def starts_of(paths: Sequence[Path]) -> list[int]:
    """Where each file starts in the joined stream, and then where that ends."""
    return [0, *accumulate(path.stat().st_size for path in paths)]


class _Joined(io.RawIOBase):
    def __init__(self, paths: Sequence[Path], stop: int | None, end: bytes) -> None:
        self._paths, self._starts, self._end = paths, starts_of(paths), end
        self._stop = self._starts[-1] if stop is None else stop
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._stop + len(self._end))[whence]
        if position < 0:
            raise OSError(22, "a position is before the start")
        self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        out = memoryview(buffer).cast("B")
        if self._position >= self._stop:
            data = self._end[self._position - self._stop :][: len(out)]
            out[: len(data)], count = data, len(data)
        else:
            index = bisect_right(self._starts, self._position) - 1
            with open(self._paths[index], "rb") as part:
                part.seek(self._position - self._starts[index])
                count = part.readinto(out[: self._stop - self._position])
        self._position += count
        return count
