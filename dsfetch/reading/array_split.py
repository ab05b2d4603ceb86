"""What `load` returns for arrays."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsfetch.catalog.cache_keys import ARRAYS_PART, arrays_name
from dsfetch.errors import local_errors
from dsfetch.fetching.holding import hold_if_possible
from dsfetch.formats.images.sequence import ImageSequence
from dsfetch.model import Dataset
from dsfetch.reading.source import entrys_split
from dsfetch.retention.leases import Lease
from dsfetch.session import Session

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
        return self._reopen, tuple(self._reference), self._transforms_state()

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.images.shape))
        return f"<dsfetch.Split {self.name} {self.split}: {shape} {self.images.dtype}>"

    def _item(self, index: int) -> tuple[Array, Any]:
        image = np.array(self.images[index])
        if self.labels is None:  # a DataLoader cannot batch None
            return image, -1
        label = self.labels[index]
        return image, np.array(label) if label.ndim else label.item()

    def _items(self, indices: Sequence[int]) -> Iterable[tuple[Array, Any]]:
        images, labels = self._arrays(indices)
        return zip(images, labels.tolist() if labels.ndim == 1 else labels, strict=True)

    def _batch(self, indices: Sequence[int]) -> tuple[Any, Any]:
        return super()._batch(indices) if self._transforms_state() else self._arrays(indices)

    def _arrays(self, indices: Sequence[int]) -> tuple[Array, Array]:
        at = np.asarray(indices, np.intp)
        labels = np.full(len(at), -1) if self.labels is None else np.asarray(self.labels)[at]
        return np.asarray(self.images)[at], labels


@local_errors()
def load_split(session: Session, dataset: Dataset, split: str) -> Split:
    folder = ensure_arrays(session, dataset, split := entrys_split(dataset, split))
    has_labels = (folder / "labels.npy").exists()
    return Split(folder, dataset.label, split, dataset.classes, has_labels)


def ensure_arrays(session: Session, dataset: Dataset, split: str) -> Path:
    """The cache's folder for a split that an entry reads. If it is there, no reader is imported."""
    if found := session.find_tree(arrays_name(dataset, split), [ARRAYS_PART]):
        if found.root == session.cache.home:
            hold_if_possible(session, dataset)
        return found.path
    from dsfetch import notes
    from dsfetch.formats.options import ReadOptions
    from dsfetch.reading.cache import Prepared, open_split

    made = open_split(session, dataset, split, ReadOptions())
    assert isinstance(made, Prepared)
    notes.say(made.notes)
    return made.folder


def leased(loaded: Any, session: Session) -> Any:
    """Keep the cached folders that a split was opened from, for as long as the split lives."""
    loaded._lease, session.lease = session.lease.of_trees(), Lease(session.cache)
    weakref.finalize(loaded, loaded._lease.end)
    if getattr(loaded, "_has_paths", False):  # these outlive it, as in a DataFrame
        loaded._lease.keep_until_exit()
    return loaded


def _reopen(folder: Path, name: str, split: str, classes: tuple[str, ...], has_labels: bool) -> Any:
    root = folder.parent.parent
    with Session({"cache": root if root.is_dir() else None}) as session:
        session.lease.add([f"arrays/{folder.name}"])
        try:
            found = Split(folder, name, split, classes, has_labels)
        except (OSError, ValueError, EOFError):  # removed or cut since, or this is another machine
            found = load_split(session, session.registry.resolve(name), split)
        return leased(found, session)
