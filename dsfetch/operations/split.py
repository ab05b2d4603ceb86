"""What `load` returns for arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsfetch.errors import local_errors
from dsfetch.formats.images.sequence import ImageSequence
from dsfetch.model import Dataset
from dsfetch.workspace.loading.arrays import ensure_arrays
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.items import Array


class Split(ImageSequence):
    """Images of one size, mapped from the cache. It is a map-style dataset for PyTorch.

    `images` is N x H x W (x C, in RGB). `labels` is int64, N or N x K, or None. Both are
    read-only. `classes` names the labels. An item is a writable copy: `(image, label)`.
    """

    def __init__(
        self, folder: Path, name: str, split: str, classes: tuple[str, ...], has_labels: bool
    ) -> None:
        self._reopen: Callable[..., Split] = _reopen
        self._reference: tuple[Any, ...] = (folder, name, split, classes, has_labels)
        self.name = name
        self.split = split
        self.classes = list(classes)
        self.images: Array = np.load(folder / "images.npy", mmap_mode="r")
        self.labels: Array | None = None
        if has_labels:
            self.labels = np.load(folder / "labels.npy", mmap_mode="r")

    def __len__(self) -> int:
        return len(self.images)

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference, so that each DataLoader worker maps the files and copies nothing.
        return self._reopen, tuple(self._reference), self._viewing_state()

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.images.shape))
        return f"<dsfetch.Split {self.name} {self.split}: {shape} {self.images.dtype}>"

    def _item(self, index: int) -> tuple[Array, Any]:
        image = np.array(self.images[index])
        if self.labels is None:  # a DataLoader cannot batch None
            return image, -1
        label = self.labels[index]
        return image, np.array(label) if label.ndim else int(label)

    def _items(self, indices: Sequence[int]) -> Iterable[tuple[Array, Any]]:
        images, labels = self._arrays(indices)
        return zip(images, labels.tolist() if labels.ndim == 1 else labels, strict=True)

    def _batch(self, indices: Sequence[int]) -> tuple[Any, Any]:
        return super()._batch(indices) if self._viewing_state() else self._arrays(indices)

    def _arrays(self, indices: Sequence[int]) -> tuple[Array, Array]:
        at = np.asarray(indices, np.intp)
        labels = np.full(len(at), -1) if self.labels is None else np.asarray(self.labels)[at]
        return np.asarray(self.images)[at], labels


@local_errors()
def load_split(session: Session, dataset: Dataset, split: str) -> Split:
    folder = ensure_arrays(session, dataset, split)
    has_labels = (folder / "labels.npy").exists()
    return Split(folder, dataset.label, split, dataset.classes, has_labels)


def _reopen(
    folder: Path, name: str, split: str, classes: tuple[str, ...], has_labels: bool
) -> Split:
    try:
        return Split(folder, name, split, classes, has_labels)
    except (OSError, ValueError, EOFError):  # removed or cut since, or this is another machine
        root = folder.parent.parent
        session = Session({"cache": root if root.is_dir() else None})
        return load_split(session, session.registry.resolve(name), split)
