"""`load`: a split as arrays. When they are cached, this reads a manifest and maps two files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.model import Dataset
from dsfetch.operations.split import Split, load_split
from dsfetch.workspace.arrays import readable_splits
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.cityscapes.scenes import CityscapesSplit

_CITYSCAPES_OPTIONS = ("target", "coarse", "size", "transform")


@overload
def load(name: Literal["cityscapes"], split: str = ..., **options: Any) -> CityscapesSplit: ...  # type: ignore[overload-overlap]
@overload
def load(name: str, split: str = ..., **options: Unpack[Options]) -> Split: ...
@local_errors()
def load(name: str, split: str = "train", **options: Any) -> Split | CityscapesSplit:
    """One split of a dataset as read-only, memory-mapped arrays. It is got first if need be.

    Cityscapes is read from its files instead, and also takes `read_cityscapes`'s keywords.
    """
    extra = {key: options.pop(key) for key in _CITYSCAPES_OPTIONS if key in options}
    session = Session(cast("Options", options))
    dataset = session.registry.resolve(name)
    if dataset.read.get("reader") == "cityscapes":
        return load_cityscapes(session, dataset, split, extra)
    if extra:
        raise TypeError(f"Only Cityscapes takes {', '.join(extra)}.")
    readable_splits(dataset)
    return load_split(session, dataset, dataset.split(split))


def load_cityscapes(
    session: Session, dataset: Dataset, split: str, extra: dict[str, Any]
) -> CityscapesSplit:
    from dsfetch.formats.cityscapes.scenes import read_cityscapes
    from dsfetch.workspace.folders import ensure_folder

    files = dataset.select([split], ["gtCoarse.zip"] if extra.get("coarse") else [])
    return read_cityscapes(ensure_folder(session, dataset, files), dataset.split(split), **extra)
