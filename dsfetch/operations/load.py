"""`load`: a split as arrays. When they are cached, this reads a manifest and maps two files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

from dsfetch.catalog.settings import Options, check_keywords
from dsfetch.errors import local_errors
from dsfetch.operations.split import Split, load_split
from dsfetch.workspace.arrays import readable_splits
from dsfetch.workspace.hub.choosing import resolve
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.cityscapes.scenes import CityscapesSplit


@overload
def load(name: Literal["cityscapes"], split: str = ..., **options: Any) -> CityscapesSplit: ...  # type: ignore[overload-overlap]
@overload
def load(name: str, split: str = ..., **options: Unpack[Options]) -> Split: ...
@local_errors()
def load(name: str, split: str = "train", **options: Any) -> Split | CityscapesSplit:
    """One split of a dataset as read-only, memory-mapped arrays. It is downloaded if needed.

    Cityscapes is read from its files instead, and also takes `read_cityscapes`'s keywords.
    """
    for_reader = {key: options.pop(key) for key in options.keys() - Options.__annotations__}
    session = Session(cast("Options", options))
    dataset = resolve(session, name)
    if "splits" not in dataset.read:  # a warm load of arrays does not import the readers
        from dsfetch.workspace.readers import open_in_place

        if (opened := open_in_place(session, dataset, split, for_reader)) is not None:
            return cast("CityscapesSplit", opened)
    check_keywords(for_reader)
    readable_splits(dataset)
    return load_split(session, dataset, dataset.split(split))
