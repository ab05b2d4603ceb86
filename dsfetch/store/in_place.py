"""Files that are pinned where they lie. Nothing here opens one for writing.

Only `add --in-place` writes the record that names their folder, and it is in the cache. So no
project file, bundle or mirror can lead dsfetch to a folder.
"""

from __future__ import annotations

import io
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dsfetch import fs
from dsfetch.access import Access, access_in, restrict
from dsfetch.digest import CHUNK, Digest, Hasher, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.model import loose
from dsfetch.store.cache import IN_PLACE, Cache
from dsfetch.store.stamps import Record
from dsfetch.windows import long_path

MISSING, CHANGED = "is missing", "has changed"
_Result = TypeVar("_Result")
_IN_USE = "changed while it was being read"
_SEEN = ".seen"
_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND  # of the clocks that give files their times

# The size and both times. A program can set the first time back, but not the second.
Stamp = tuple[int, int, int]


class Pinned(NamedTuple):
    """A file as it was when it was hashed."""

    sha256: str
    size: int
    mtime_ns: int
    ctime_ns: int
    is_private: bool  # only its owner could read it

    @property
    def stamp(self) -> Stamp:
        return self.size, self.mtime_ns, self.ctime_ns


class About(NamedTuple):
    """The first line of a record. The second has the files."""

    dataset: str
    folder: str
    is_whole: bool  # the user gave the folder, and not some files in it
    access: Access  # to the least readable file or folder
    archives: list[str]


def stamp_of(status: os.stat_result) -> Stamp:
    # On Windows, `stat` gives no second time that a write would change.
    changed_at = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
    return status.st_size, status.st_mtime_ns, changed_at


def changed_in_use(path: object) -> DataError:
    hint = "Wait until nothing is writing to it, then run the command again."
    return DataError(f"{path} changed while it was being read.", hint=hint)


class Unchanging(io.FileIO):
    """Gives no byte that was read after the file changed."""

    def __init__(self, path: str, stamp: Stamp | None = None) -> None:
        super().__init__(long_path(path))
        self.stamp = stamp or stamp_of(os.fstat(self.fileno()))

    def read(self, size: int | None = -1, /) -> bytes:
        return self._if_unchanged(super().read(size))

    def readall(self) -> bytes:
        return self._if_unchanged(super().readall())

    def readinto(self, buffer: Any, /) -> int:
        return self._if_unchanged(super().readinto(buffer))

    def _if_unchanged(self, result: _Result) -> _Result:
        if stamp_of(os.fstat(self.fileno())) != self.stamp:
            raise changed_in_use(self.name)
        return result


def hashed(path: str, take: Callable[[bytes], None] = lambda chunk: None) -> tuple[Digest, Stamp]:
    """The stamp stands for the digest: any later write gives the file another."""
    hasher = Hasher()
    with Unchanging(path) as stream:
        size, _, changed_at = stream.stamp
        tick = _TICK if changed_at % _SECOND else _COARSE_TICK
        if 0 <= (age := time.time_ns() - changed_at) < tick:  # a write now could leave no trace
            time.sleep((tick - age) / _SECOND)
        while hasher.size < size and (chunk := stream.read(min(CHUNK, size - hasher.size))):
            hasher.update(chunk)
            take(chunk)
    if hasher.size != size:
        raise changed_in_use(path)
    return hasher.digest(), stream.stamp


class Place:
    """The folder in which one dataset's pinned files lie. Any thread may use it."""

    def __init__(self, cache: Cache, record: Path) -> None:
        self._cache, self.record = cache, record
        with open(record, "rb") as stream:
            about = About(*json.loads(stream.readline()))
        self.about = about._replace(access=Access(*about.access))
        self.folder = Path(about.folder)
        self._base = os.path.join(about.folder, "")
        self._hashing = threading.Lock()

    @cached_property
    def files(self) -> dict[str, Pinned]:
        """Nothing if the record has been damaged or removed."""
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            listed = json.loads(self.record.read_bytes().partition(b"\n")[2])
            return dict(zip(listed, map(Pinned._make, listed.values()), strict=True))
        return {}

    @property
    def notes_file(self) -> Path:
        """What later hashing has shown. Lines are appended, so a touch costs little."""
        return self._cache.home / IN_PLACE / (self.record.name + _SEEN)

    def location(self, name: str) -> str:
        return self._base + name.replace("/", os.sep)

    def record_of(self, name: str) -> Record:
        return Record(*self.files[name][:3])

    def look(self, name: str, *, rehash: bool = False) -> Stamp | str:
        """The file's stamp if it has the pinned bytes, and otherwise what is wrong."""
        pinned = self.files[name]
        try:
            status = os.stat(long_path(self.location(name)))
            if (stamp := stamp_of(status))[0] != pinned.size:
                return CHANGED
            if rehash or (is_right := self.verdict(name, stamp)) is None:
                is_right = self._hash(name, stamp, again=rehash)
        except (FileNotFoundError, NotADirectoryError):
            return MISSING
        except DataError:
            return _IN_USE
        except OSError as exc:
            if fs.is_shortage(exc):
                raise
            return f"cannot be read ({exc.strerror})"
        if not is_right:
            return CHANGED
        if pinned.size and not pinned.is_private and access_in(status).as_original().gate:
            return "has been made private"
        return stamp

    def problems(self, names: Iterable[str], *, rehash: bool = False) -> dict[str, str]:
        found = ((name, self.look(name, rehash=rehash)) for name in names)
        return {name: problem for name, problem in found if isinstance(problem, str)}

    def is_known_as_lost(self, name: str) -> bool:
        """With no hash, so a file that may only have been touched is not."""
        with suppress(OSError):
            stamp = stamp_of(os.stat(long_path(self.location(name))))
            return stamp[0] != self.files[name].size or self.verdict(name, stamp) is False
        return True

    def changed_since_hashed(self, names: Iterable[str]) -> dict[str, str]:
        """With no new hash, which could not show what a file held a moment ago."""

        def is_unchanged(name: str) -> bool:
            with suppress(FileNotFoundError, NotADirectoryError):
                return bool(self.verdict(name, stamp_of(os.stat(long_path(self.location(name))))))
            return False

        return {name: _IN_USE for name in names if not is_unchanged(name)}

    def verdict(self, name: str, stamp: Stamp) -> bool | None:
        """Whether the file had the pinned bytes when it had this stamp; None if unknown."""
        pinned = self.files[name]
        return self._verdicts.get((name, *stamp), stamp == pinned.stamp or None)

    @cached_property
    def _verdicts(self) -> dict[tuple[str, int, int, int], bool]:
        found = {}
        with suppress(OSError), open(self.notes_file, "rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):
                    name, size, mtime_ns, ctime_ns, is_right = json.loads(line)
                    found[name, size, mtime_ns, ctime_ns] = is_right
        return found

    def _hash(self, name: str, stamp: Stamp, *, again: bool) -> bool:
        if again:
            return self._hash_now(name, stamp)
        with self._hashing:  # many clients may ask for a touched file at once
            known = self.verdict(name, stamp)
            return self._hash_now(name, stamp) if known is None else known

    def _hash_now(self, name: str, stamp: Stamp) -> bool:
        digest, hashed_stamp = hashed(self.location(name))
        if hashed_stamp != stamp:
            raise changed_in_use(name)
        if (is_right := digest.sha256 == self.files[name].sha256) != self.verdict(name, stamp):
            self._verdicts[name, *stamp] = is_right
            with suppress(OSError):  # a cache that we can only read costs time, and no more
                self._cache.folder(IN_PLACE)
                with open(self.notes_file, "ab") as notes:
                    self._cache.open_to_group(self.notes_file)
                    restrict(self.notes_file, self.about.access)
                    notes.write(b"\n" + json.dumps([name, *stamp, is_right]).encode())
        return is_right


class Places:
    """All that the caches have a record of. It follows what other processes add and remove."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._folders = [os.path.join(root, IN_PLACE) for root in cache.roots]
        self._state: list[int] | None = None
        self._by_hash: dict[str, list[tuple[Place, str]]] = {}
        self._has_private = False
        self._lock = threading.Lock()

    def with_hash(self, sha256: str) -> list[tuple[Place, str]]:
        """Each file that was pinned with these bytes, whatever has become of it."""
        self._refresh()
        return self._by_hash.get(sha256, [])

    def any_private(self) -> bool:
        self._refresh()
        return self._has_private

    def _refresh(self) -> None:
        if (state := list(map(_changed_at, self._folders))) != self._state:
            with self._lock:
                if state != self._state:
                    found: dict[str, list[tuple[Place, str]]] = {}
                    for place in (places := places_in(self._cache)):
                        for name, pinned in place.files.items():
                            found.setdefault(pinned.sha256, []).append((place, name))
                    self._has_private = any(place.about.access.gate for place in places)
                    self._by_hash, self._state = found, state


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return 0


def places_in(cache: Cache, dataset: str = "") -> list[Place]:
    """Of one name, or of all; ours first. A record that we may not read is another user's."""
    found = []
    for record in cache.in_place_records(dataset):
        with suppress(PermissionError, FileNotFoundError, ValueError, TypeError):
            found.append(Place(cache, record))
    return found


def record_name(dataset: str, hashes: Mapping[str, str]) -> str:
    """`hashes` has each sha256 by its file's name. Versions with the same pins share a record."""
    return f"{loose(dataset)}-{key_of(hashes)}"


def write_record(cache: Cache, about: About, files: Mapping[str, Pinned]) -> None:
    name = record_name(about.dataset, {name: file.sha256 for name, file in files.items()})
    with fs.atomic_file(cache.folder(IN_PLACE) / name) as stream:
        cache.open_to_group(Path(stream.name))
        restrict(stream.name, about.access)
        stream.write(f"{json.dumps(about)}\n{json.dumps(files, separators=(',', ':'))}".encode())
    fs.remove(cache.home / IN_PLACE / (name + _SEEN))


def refuse_writing(
    cache: Cache, out: fs.StrPath, names: Iterable[str] = (), *, or_around: bool = False
) -> None:
    """Before a command writes `out`, or `names` in it. `or_around`: it may replace all in it."""
    if not (places := places_in(cache)):
        return
    spellings, names = {Path(os.path.abspath(out)), Path(os.path.realpath(out))}, list(names)
    for place in places:
        folder, is_whole = place.folder, place.about.is_whole
        for path in spellings:
            is_around = folder.is_relative_to(path)
            if not (is_around or path.is_relative_to(folder)):
                continue
            targets = (path, *(path / name for name in names))
            inside = (t.relative_to(folder) for t in targets if t.is_relative_to(folder))
            if (or_around and is_around) or any(
                is_whole or name.as_posix() in place.files for name in inside
            ):
                raise UsageError(
                    f"{place.about.dataset} is pinned in place in {folder}, and dsfetch never "
                    "writes there.",
                    hint=f"Nothing was written. Choose another place than {out}.",
                )
