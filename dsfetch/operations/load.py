"""`load`: a split as arrays. When they are cached, this reads a manifest and maps two files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

from dsfetch import fs
from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError, local_errors
from dsfetch.model import Dataset
from dsfetch.operations.places import ARRAYS_PART, arrays_name
from dsfetch.operations.session import Session
from dsfetch.operations.split import Split
from dsfetch.store import trees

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
    from dsfetch.operations.folders import ensure_folder

    files = dataset.select([split], ["gtCoarse.zip"] if extra.get("coarse") else [])
    return read_cityscapes(ensure_folder(session, dataset, files), dataset.split(split), **extra)


def load_split(session: Session, dataset: Dataset, split: str) -> Split:
    folder = ensure_arrays(session, dataset, split)
    has_labels = (folder / "labels.npy").exists()
    return Split(folder, dataset.label, split, dataset.classes, has_labels)


def readable_splits(dataset: Dataset) -> list[str]:
    if "splits" not in dataset.read:
        raise UsageError(
            f"dsfetch has no reader that turns {dataset.label} into arrays.",
            hint=f"Use its files: `dsfetch get {dataset.label}`, or "
            f'dsfetch.get("{dataset.label}"), gives their folder.',
        )
    return list(dataset.read["splits"])


def ensure_arrays(session: Session, dataset: Dataset, split: str) -> Path:
    if split not in readable_splits(dataset):
        raise UsageError(
            f"{dataset.label} has no arrays for the split {split!r}.",
            hint=f"Use its files: dsfetch get {dataset.label} --split {split}",
        )
    name = arrays_name(dataset, split)
    found = trees.find(session.cache, name, [ARRAYS_PART])
    return (found or _build_arrays(session, dataset, split, name)).path


def _build_arrays(session: Session, dataset: Dataset, split: str, name: str) -> trees.Tree:
    from dsfetch.digest import digest_file
    from dsfetch.formats.arrays import npy, published
    from dsfetch.operations.folders import ensure_folder
    from dsfetch.store.locks import locked

    source = ensure_folder(session, dataset, dataset.select([split]))
    tree = trees.Tree(session.cache, session.cache.home, name)
    with locked(session.cache, name, f"converting {dataset.name}"):
        if not tree.has(ARRAYS_PART):
            with session.cache.scratch() as scratch:
                (built := scratch / "tree").mkdir()
                items = published.read_split(source, split, dataset.read, dataset.variant)
                npy.write_pair(items, built)
                hashes = {}
                for path in built.iterdir():
                    hashes[path.name] = digest_file(path).sha256
                    fs.make_read_only(path)
                tree.add(ARRAYS_PART, built, hashes)
    return tree
