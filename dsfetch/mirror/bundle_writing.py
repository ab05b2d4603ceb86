"""Writing a bundle: as one tar, to a file or a stream, or as volumes."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from dsfetch import fs, progress
from dsfetch.access import Access
from dsfetch.catalog.index import INDEX_FILE, SMALL_INDEX, SUMS_FILE, Index, compressed
from dsfetch.digest import digest_of, key_of
from dsfetch.errors import DataError, DsfetchError, LocalError, NoSpaceError, UsageError
from dsfetch.folders import output
from dsfetch.mirror import bundle_files, tars, volumes
from dsfetch.mirror.leaving import Written
from dsfetch.mirror.volumes import LABEL, LABEL_COPY, Item, Label
from dsfetch.store.blobs import Blob
from dsfetch.store.cache import Cache
from dsfetch.text import some

_SPARE_INDEX = 20  # a delta has a second index only if its files are this many times as large


class Writer:
    """`request` names the command. It may replace a bundle that it has left incomplete."""

    def __init__(
        self, index: Index, blobs: Mapping[str, Blob], access: Access, request: str
    ) -> None:
        self._index, self._blobs, self._access, self._request = index, blobs, access, request
        self._items = volumes.items_of(index)
        self._size = sum(item.size for item in self._items)
        self._mode = 0o644 if access.everyone else 0o600

    def to_stream(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and not self._access.everyone and hasattr(os, "fchmod"):
            with suppress(PermissionError):  # some mounts have no modes
                os.fchmod(descriptor, self._access.mode_for(status))
        with _explained("The stream"), open(descriptor, "wb", closefd=False) as tar:
            self._whole(tar)

    def to_file(self, out: Path, *, force: bool) -> None:
        force = force or self._is_left_incomplete(out)
        with _explained(out), output.one_file(out, self._access, force=force) as tar:
            self._whole(tar)

    def to_volumes(self, out: Path, limit: int, cache: Cache, *, force: bool) -> list[Path]:
        """Each appears whole, and those that an unfinished run has written are kept.

        If they have been moved away, they are written again only last, and if there is room.
        """
        planned = volumes.plan(self._items, len(self._small_index), limit)
        bundle, total = key_of(digest_of(self._small_index).sha256, limit), len(planned)
        paths = {number: volumes.path_of(out, number, total) for number in range(1, total + 1)}
        stale = self._stale_volumes(out, bundle, set(paths.values()), force=force)
        pieces = self._hashed_pieces([item for items in planned for item in items])
        for path in stale:
            fs.remove(path)
        repeats_index = volumes.repeats_index(len(self._small_index), limit)

        def write(number: int) -> None:
            items = [pieces.get(item, item) for item in planned[number - 1]]
            has_index = repeats_index or number == 1
            label = Label(bundle, number, total, has_index, self._index.incomplete, items)
            self._volume(paths[number], label, advance)

        written = Written(cache, bundle)
        moved = {n for n, path in paths.items() if n <= written.count and not path.exists()}
        with progress.bar("Bundling", self._size) as advance:
            for number in sorted(paths.keys() - moved):
                write(number)
                written.reach(number)
            with suppress(NoSpaceError):  # the free space does not show a quota
                for number in sorted(moved) if _has_room(out, len(moved) * limit) else ():
                    write(number)
        written.forget()
        if absent := [path.name for path in paths.values() if not path.exists()]:
            progress.warn(
                f"An earlier run wrote {some(absent)}, and there is no room to do that again. "
                "If you did not keep each of them, run the same command once more."
            )
        return list(paths.values())

    def _volume(self, path: Path, label: Label, advance: progress.Advance) -> None:
        first = {LABEL: label.to_json()}
        last = {LABEL_COPY: first[LABEL]}
        if label.has_index:
            first[SMALL_INDEX] = self._small_index
        if _is_finished(path, _sums(first, label.items, last)):
            advance(sum(item.stop - item.start for item in label.items))
            return
        with _explained(path), output.one_file(path, self._access, force=True) as tar:
            self._write(tar, first, label.items, last, advance)

    @cached_property
    def _small_index(self) -> bytes:
        return compressed(self._index.to_json(indent=None))

    def _whole(self, tar: IO[bytes]) -> None:
        """With a second index, damage at either end still leaves the entries readable."""
        last = {SMALL_INDEX: self._small_index}
        if not self._index.earlier:  # unpacked, it is a mirror
            first = {INDEX_FILE: self._index.to_json()}
        else:
            first, last = last, last if _SPARE_INDEX * len(self._small_index) < self._size else {}
        with progress.bar("Bundling", self._size) as advance:
            self._write(tar, first, self._items, last, advance)

    def _write(
        self,
        tar: IO[bytes],
        first: dict[str, bytes],
        items: list[Item],
        last: dict[str, bytes],
        advance: progress.Advance,
    ) -> None:
        for name, data in first.items():
            tars.add(tar, name, len(data), [data], self._mode)
        for item in items:
            chunks = self._chunks(item, advance)
            tars.add(tar, item.member, item.stop - item.start, chunks, self._mode)
        listing = volumes.sums(_sums(first, items, last).items())
        for name, data in {SUMS_FILE: listing, **last}.items():
            tars.add(tar, name, len(data), [data], self._mode)
        tar.write(tars.END)

    def _chunks(self, item: Item, advance: progress.Advance) -> Iterator[bytes]:
        """A whole file is checked as it is read. A piece has been checked with its file."""
        state, left = hashlib.sha256(), item.stop - item.start
        with self._blobs[item.path].open() as source:
            source.seek(item.start)
            for chunk in fs.take(source, left):
                if not item.is_piece:
                    state.update(chunk)
                left -= len(chunk)
                advance(len(chunk))
                yield chunk
        if left or not (item.is_piece or state.hexdigest() == item.sha256):
            raise damaged(item.path)

    def _hashed_pieces(self, items: list[Item]) -> dict[Item, Item]:
        """Each file that is cut is checked first, so that no volume has a piece of a bad one."""
        files = defaultdict(list)
        for piece in (item for item in items if item.is_piece):
            files[piece.path].append(piece)
        hashed = {}
        with (
            progress.bar("Checking", sum(own[0].size for own in files.values())) as advance,
            ThreadPoolExecutor(1) as beside,
        ):
            for path, pieces in files.items():
                whole = hashlib.sha256()
                for piece in pieces:
                    own = hashlib.sha256()
                    for chunk in self._chunks(piece, advance):
                        other = beside.submit(whole.update, chunk)
                        own.update(chunk)
                        other.result()
                    hashed[piece] = piece._replace(piece_sha256=own.hexdigest())
                if whole.hexdigest() != pieces[0].sha256:
                    raise damaged(path)
        return hashed

    def _is_left_incomplete(self, out: Path) -> bool:
        with suppress(DsfetchError):
            if out.is_file() and bundle_files.is_bundle(out):
                return bundle_files.summary_of(out).incomplete == self._request
        return False

    def _stale_volumes(
        self, out: Path, bundle: str, needed: set[Path], *, force: bool
    ) -> list[Path]:
        """What must go, so that volumes of two bundles never lie under one name."""
        stale, blocked = [], []
        for path in volumes.paths_at(out):
            label = bundle_files.label_in(path)
            if (label and label.bundle == bundle) or not (label or path in needed):
                continue
            if path.is_dir():
                raise UsageError(f"{path} is a folder.", hint="Choose another --out.")
            stale.append(path)
            if not force and not (label and label.incomplete == self._request):
                blocked.append(str(path))
        if blocked:
            raise UsageError(
                f"These files already exist, with other content: {some(blocked, 4)}.",
                hint="Add --force to replace them, or choose another --out.",
            )
        return stale


def damaged(name: str) -> DataError:
    return DataError(f"{name} is damaged in the cache.", hint="Run: dsfetch verify --repair")


def _sums(first: dict[str, bytes], items: list[Item], last: dict[str, bytes]) -> dict[str, str]:
    own = {name: digest_of(data).sha256 for name, data in (first | last).items()}
    return {item.member: item.member_sha256 for item in items} | own


def _has_room(out: Path, size: int) -> bool:
    return not out.parent.exists() or size <= shutil.disk_usage(out.parent).free


def _is_finished(volume: Path, sums: dict[str, str]) -> bool:
    if not volume.is_file():
        return False
    found = {}
    with open(volume, "rb") as stream:
        for member in tars.members(stream):
            state = hashlib.sha256()
            for chunk in member.chunks:
                state.update(chunk)
            found[member.name] = state.hexdigest()
        stream.seek(-min(stream.tell(), len(tars.END)), os.SEEK_CUR)
        has_end = stream.read() == tars.END
    return has_end and found == sums | {SUMS_FILE: digest_of(volumes.sums(sums.items())).sha256}


@contextmanager
def _explained(out: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError as exc:
        hint = "Check the program that reads it, then run the same command."
        raise LocalError(f"{out} was closed before the bundle's end.", hint=hint) from exc
    except OSError as exc:
        if exc.errno == errno.EFBIG:
            hint = "This disk, or `ulimit -f`, limits a file's size. Write parts that are within "
            hint += "the limit, with --volume SIZE. For FAT32, that is --volume 4G."
            raise LocalError(f"{out}: {exc.strerror}.", hint=hint) from exc
        if exc.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "Free some space there, then run the same command. With --volume SIZE, you can "
            hint += (
                "move the finished parts away or change the stick, and it goes on with the next."
            )
            raise NoSpaceError(f"{out}: {exc.strerror}.", hint=hint) from exc
        raise
