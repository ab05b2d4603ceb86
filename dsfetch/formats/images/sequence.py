"""What all image data shares: items and batches, resized and transformed as PyTorch expects."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

if TYPE_CHECKING:
    from dsfetch.formats.items import Array

S = TypeVar("S", bound="ImageSequence")


class ImageTransforms(NamedTuple):
    size: Any = None
    pil: bool = False
    transform: Callable[..., Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    def of(self, images: S) -> S:
        if self.size is not None:
            from dsfetch.formats.options import size_of

            images._size = size_of(self.size)
        images._pil = self.pil
        images.transform, images.target_transform = self.transform, self.target_transform
        return images


class ImageSequence:
    """An item is `(image, label)`. A slice or a list of indices gives `(images, labels)`."""

    transform: Callable[..., Any] | None = None
    target_transform: Callable[[Any], Any] | None = None
    classes: list[str]
    _size: tuple[int, ...] | None = None
    _pil = False

    def __len__(self) -> int:
        raise NotImplementedError

    def _item(self, index: int) -> tuple[Any, Any]:
        """An array or a PIL image, and its label."""
        raise NotImplementedError

    def _items(self, indices: Sequence[int]) -> Iterable[tuple[Any, Any]]:
        return map(self._item, indices)

    def _batch(self, indices: Sequence[int]) -> tuple[Any, Any]:
        items = [self._shown(*item) for item in self._items(indices)]
        return _stacked([item[0] for item in items]), _stacked([item[1] for item in items])

    def __getitem__(self, index: SupportsIndex | slice | Sequence[int] | Array) -> Any:
        if (indices := several(index, len(self))) is not None:
            return self._batch(indices)
        return self._shown(*self._item(position(index, len(self))))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A DataLoader fetches each batch through this."""
        if type(self).__getitem__ is not ImageSequence.__getitem__:  # a user's subclass
            return [self[index] for index in indices]
        return [self._shown(*item) for item in self._items(several(indices, len(self)) or ())]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def _repr_png_(self) -> bytes | None:
        from dsfetch.formats.images.grid import for_notebook

        return for_notebook(lambda: self._cells(16))

    def _cells(self, count: int) -> list[tuple[Array, str]]:
        from dsfetch.formats.images.grid import cells_of

        items = self._items(range(min(count, len(self))))
        return cells_of(((np.asarray(image), label) for image, label in items), self.classes, count)

    def _shown(self, image: Any, label: Any) -> Any:
        if self._size or self._pil or type(image) is not np.ndarray:
            from dsfetch.formats.images.pictures import presented

            image = presented(image, self._size, self._pil)
        if self.transform is not None:
            image = self.transform(image)
        return image, label if self.target_transform is None else self.target_transform(label)

    def _transforms_state(self) -> dict[str, Any]:
        """What a pickle holds beside the reference to the files."""
        names = ("_size", "_pil", "transform", "target_transform")
        found = {name: getattr(self, name) for name in names}
        return {
            name: value for name, value in found.items() if value is not None and value is not False
        }


def position(index: Any, count: int) -> int:
    if not -count <= (at := operator.index(index)) < count:
        raise IndexError(f"There is no item {at:,} among {count:,}.")
    return at % count


def several(index: Any, count: int) -> Sequence[int] | None:
    """The positions that a slice, a list or a mask means. None for one index."""
    if isinstance(index, slice):
        return range(*index.indices(count))
    if not isinstance(index, list | range) and not getattr(index, "ndim", 0):
        return None
    given = np.asarray(index)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if not given.size:
        return []
    if given.ndim > 1 or given.dtype.kind not in "iu":
        raise TypeError("A batch is chosen by a list of whole numbers, or a flag for each item.")
    position(given.min(), count), position(given.max(), count)
    positions: list[int] = (given.astype(np.int64) % count).tolist()
    return positions


def _stacked(values: list[Any]) -> Any:
    """One array or tensor where the values allow that, and otherwise the list."""
    kinds = {(type(value), getattr(value, "shape", ())) for value in values}
    if len(kinds) != 1:
        return values
    if (torch := sys.modules.get("torch")) and isinstance(values[0], torch.Tensor):
        return torch.stack(values)
    return np.array(values) if isinstance(values[0], np.ndarray | int | float) else values
