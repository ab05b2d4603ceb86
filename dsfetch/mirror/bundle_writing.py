"""Writing a bundle: as one tar, to a file or a stream, or as volumes."""

from __future__ import annotations

import errno
import hashlib
import os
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
from dsfetch.errors import DataError, DsfetchError, LocalError, UsageError
from dsfetch.folders import output
from dsfetch.mirror import bundle_files, tars, volumes
from dsfetch.mirror.volumes import LABEL, LABEL_COPY, Item, Label
from dsfetch.store.blobs import Blob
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

    def to_volumes(self, out: Path, limit: int, *, force: bool) -> list[Path]:
        """Each appears whole, and those that an earlier run has finished are kept."""
        if out.is_dir():
            raise UsageError(f"{out} is a folder.", hint="Give --out the name of a file.")
        planned = volumes.plan(self._items, len(self._small_index), limit)
        bundle = key_of(digest_of(self._small_index).sha256, limit)
        paths = [volumes.path_of(out, n, len(planned)) for n in range(1, len(planned) + 1)]
        stale = self._stale_volumes(out, bundle, paths, force=force)
        pieces = self._hashed_pieces([item for items in planned for item in items])
        for path in stale:
            fs.remove(path)
        repeats_index = volumes.repeats_index(len(self._small_index), limit)
        with progress.bar("Bundling", self._size) as advance:
            for number, (path, items) in enumerate(zip(paths, planned, strict=True), 1):
                has_index = repeats_index or number == 1
                items = [pieces.get(item, item) for item in items]
                label = Label(bundle, number, len(paths), has_index, self._index.incomplete, items)
                first = {LABEL: label.to_json()}
                last = {LABEL_COPY: first[LABEL]}
                if has_index:
                    first[SMALL_INDEX] = self._small_index
                if _is_finished(path, _sums(first, items, last)):
                    advance(sum(item.stop - item.start for item in items))
                    continue
                with _explained(path), output.one_file(path, self._access, force=True) as tar:
                    self._write(tar, first, items, last, advance)
        return paths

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
        with open(self._blobs[item.path].location, "rb", buffering=0) as source:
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
        self, out: Path, bundle: str, paths: list[Path], *, force: bool
    ) -> list[Path]:
        """What must go, so that volumes of two bundles never lie under one name."""
        stale, blocked, needed = [], [], set(paths)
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
        elif exc.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "Free some space there, then run the same command: finished volumes are kept. "
            hint += (
                "For small sticks, write to a larger disk with --volume SIZE, and copy each part."
            )
        else:
            raise
        raise LocalError(f"{out}: {exc.strerror}.", hint=hint) from exc
