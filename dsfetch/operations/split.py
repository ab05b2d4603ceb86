"""What `load` returns."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from dsfetch.errors import local_errors
from dsfetch.model import Dataset
from dsfetch.workspace.arrays import ensure_arrays
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.items import Array


class Split:
    """One split of a dataset, mapped from the cache. It is a map-style dataset for PyTorch.

    `images` is N x H x W (x C, in RGB). `labels` is int64, N or N x K, or None. Both are
    read-only. `classes` names the labels. An item is a writable copy: `(image, label)`.
    """

    def __init__(
        self, folder: Path, name: str, split: str, classes: tuple[str, ...], has_labels: bool
    ) -> None:
        self._reference = (folder, name, split, classes, has_labels)
        self.name = name
        self.split = split
        self.classes = list(classes)
        self.images: Array = np.load(folder / "images.npy", mmap_mode="r")
        self.labels: Array | None = None
        if has_labels:
            self.labels = np.load(folder / "labels.npy", mmap_mode="r")

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: SupportsIndex | slice) -> tuple[Array, Any]:
        at = index if isinstance(index, slice) else operator.index(index)
        image = np.array(self.images[at])
        if self.labels is None:  # a DataLoader cannot batch None
            return image, np.full(len(image), -1) if isinstance(at, slice) else -1
        label = self.labels[at]
        return image, np.array(label) if label.ndim else int(label)

    def __iter__(self) -> Iterator[tuple[Array, Any]]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference, so that each DataLoader worker maps the files and copies nothing.
        return _reopen, self._reference

    def _repr_png_(self) -> bytes | None:
        from dsfetch.formats.images.grid import for_notebook

        return for_notebook(lambda: previews(self, 16))

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.images.shape))
        return f"<dsfetch.Split {self.name} {self.split}: {shape} {self.images.dtype}>"


@local_errors()
def load_split(session: Session, dataset: Dataset, split: str) -> Split:
    folder = ensure_arrays(session, dataset, split)
    has_labels = (folder / "labels.npy").exists()
    return Split(folder, dataset.label, split, dataset.classes, has_labels)


def previews(split: Split, count: int) -> list[tuple[Array, str]]:
    from dsfetch.formats.images.grid import cells_of

    labels = [None] * count if split.labels is None else split.labels
    return cells_of(zip(split.images, labels, strict=False), split.classes, count)


def _reopen(
    folder: Path, name: str, split: str, classes: tuple[str, ...], has_labels: bool
) -> Split:
    try:
        return Split(folder, name, split, classes, has_labels)
    except (OSError, ValueError, EOFError):  # removed or cut since, or this is another machine
        root = folder.parent.parent
        session = Session({"cache": root if root.is_dir() else None})
        return load_split(session, session.registry.resolve(name), split)
