"""Pictures that are decoded one at a time."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats.images.pictures import Decoder, pillow
from dsfetch.formats.images.sequence import ImageSequence
from dsfetch.formats.items import Array
from dsfetch.retention.leases import Lease
from dsfetch.text import plural
from dsfetch.windows import long_path

_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class PictureFiles:
    """With `stamps`, each file is checked as it is read, and `restore` mends their folder."""

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        stamps: Array | None = None,
        restore: Callable[[], Path | None] = lambda: None,
    ) -> None:
        self.root, self.names, self._stamps, self._restore = root, names, stamps, restore

    @classmethod
    def listed_in(
        cls, folder: Path, root: Path, restore: Callable[[], Path | None]
    ) -> PictureFiles:
        names = (folder / "names.txt").read_bytes().decode(errors="surrogateescape").split("\0")
        return cls(root, names, np.load(folder / "stamps.npy"), restore)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int) -> tuple[bytes, str]:
        try:
            return self._read(index)
        except (FileNotFoundError, DataError):
            self.root = self._restore() or self.root
        return self._read(index)

    def _read(self, index: int) -> tuple[bytes, str]:
        """With as few calls to the system as can be, which matters for small pictures."""
        file = os.open(long_path(path := f"{self.root}{os.sep}{self.names[index]}"), _READ)
        try:
            status, data = os.fstat(file), b""
            while len(data) < status.st_size and (more := os.read(file, status.st_size)):
                data += more
        finally:
            os.close(file)
        if self._stamps is not None and status.st_mtime_ns != self._stamps.item(index, 0):
            start_of_hash = int(hashlib.sha256(data).hexdigest()[:15], 16)
            if start_of_hash != self._stamps.item(index, 1):
                raise DataError(f"{path} has changed.", hint="Run `dsfetch verify --repair`.")
        return data, path


class PicturePack:
    """The files of a table or of records, end to end in the cache."""

    def __init__(self, folder: Path, name: str) -> None:
        self._name, self._ends = name, np.load(folder / "ends.npy")
        path = folder / "pictures.bin"
        self._data = np.memmap(path, mode="r") if self._ends[-1] else np.empty(0, np.uint8)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def read(self, index: int) -> tuple[bytes, str]:
        data = self._data[self._ends[index] : self._ends[index + 1]].tobytes()
        return data, f"{self._name}: image {index:,}"


class PhotoSplit(ImageSequence):
    """Pictures of any size. It is a map-style dataset for PyTorch.

    An item is `(image, label)`. `labels` is a read-only int64 array, or None, and `classes` names
    them. `paths` has each picture's file, or is None where they came from a table or from records.
    """

    _reopen: Callable[..., Any]
    _reference: tuple[Any, ...]
    _lease: Lease

    def __init__(
        self,
        store: PictureFiles | PicturePack,
        name: str,
        split: str,
        labels: Array | None,
        classes: Sequence[str],
        mode: str,
    ) -> None:
        pillow()
        self._store, self._decoder = store, Decoder(mode)
        self.name, self.split, self.labels, self.classes = name, split, labels, list(classes)
        if labels is not None:
            labels.flags.writeable = False

    @cached_property
    def paths(self) -> list[Path] | None:
        self._lease.keep_until_exit()
        if isinstance(store := self._store, PictureFiles):
            return [store.root / name for name in store.names]
        return None

    def __len__(self) -> int:
        return len(self._store)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, tuple(self._reference), self._transforms_state()

    def __repr__(self) -> str:
        counts = f"{plural(len(self), 'picture')}, {len(self.classes):,} classes"
        return f"<dsfetch.PhotoSplit {self.name} {self.split}: {counts}>"

    def _item(self, index: int) -> tuple[Any, Any]:
        try:
            image = self._decoder.picture(*self._store.read(index))
        except OSError:
            with local_errors():
                raise
        if self.labels is None:  # a DataLoader cannot batch None
            return image, -1
        if self.labels.ndim == 1:
            return image, self.labels.item(index)
        return image, self.labels[index].copy()
