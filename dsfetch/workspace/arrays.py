"""Making a split's arrays from its dataset's folder."""

from __future__ import annotations

from pathlib import Path

from dsfetch import fs
from dsfetch.errors import UsageError
from dsfetch.model import Dataset
from dsfetch.store import trees
from dsfetch.workspace.cache_keys import ARRAYS_PART, arrays_name
from dsfetch.workspace.keeping.holding import hold, hold_if_possible
from dsfetch.workspace.session import Session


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
    if found and found.root == session.cache.home:
        hold_if_possible(session, dataset)
    return (found or _build_arrays(session, dataset, split, name)).path


def _build_arrays(session: Session, dataset: Dataset, split: str, name: str) -> trees.Tree:
    from dsfetch.digest import digest_file
    from dsfetch.formats.arrays import npy, published
    from dsfetch.formats.dispatch import READERS, ArrayReader, lookup
    from dsfetch.store.locks import locked
    from dsfetch.workspace.folders import ensure_folder

    readers = {key: value for key, value in READERS.items() if isinstance(value, ArrayReader)}
    read = lookup(readers, dataset.read.get("reader", ""), "reader").read
    source = ensure_folder(session, dataset, dataset.select([split]))
    hold(session, dataset)
    tree = trees.Tree(session.cache, session.cache.home, name)
    with locked(session.cache, name, f"converting {dataset.name}"):
        if not tree.has(ARRAYS_PART):
            with session.cache.scratch() as scratch:
                (built := scratch / "tree").mkdir()
                items = published.read_split(read, source, split, dataset.read, dataset.variant)
                npy.write_pair(items, built)
                hashes = {}
                for path in built.iterdir():
                    hashes[path.name] = digest_file(path).sha256
                    fs.make_read_only(path)
                tree.add({ARRAYS_PART: trees.Part(hashes)}, built)
    return tree
