"""What `convert` and `preview` read: a dataset's name, or a user's files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.arrays import npy
from dsfetch.formats.items import Items
from dsfetch.formats.samples import ReadOptions
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, is_dataset_name, split_name
from dsfetch.store import trees
from dsfetch.text import some
from dsfetch.workspace.arguments import as_list, existing_path
from dsfetch.workspace.arrays import ensure_arrays, readable_splits
from dsfetch.workspace.cache_keys import ARRAYS_PART, arrays_name
from dsfetch.workspace.hub.choosing import address_in, resolve
from dsfetch.workspace.session import Session


def dataset_named(session: Session, source: StrPath | Iterable[StrPath]) -> Dataset | None:
    """The dataset that `source` means, if it is not paths. A registered name wins over a path."""
    values = [source] if isinstance(source, str | os.PathLike) else list(source)
    if len(values) != 1 or not isinstance(name := values[0], str):
        return None
    is_a_name = (
        is_dataset_name(bare := split_name(name)[0]) and "." not in bare + split_name(name)[2]
    )
    if name in session.registry or (is_a_name and not os.path.exists(name)) or address_in(name):
        return resolve(session, name)
    return None


def open_source(
    session: Session, source: StrPath | Iterable[StrPath], wanted: list[str], channel_order: str
) -> tuple[str, dict[str, Items]]:
    """A name for the source, and its splits."""
    source = source if isinstance(source, str | os.PathLike) else list(source)
    dataset = dataset_named(session, source)
    if dataset and dataset.addresses and not dataset.read:  # its files are read as a user's own
        from dsfetch.workspace.folders import ensure_folder

        splits = wanted if set(wanted) <= set(dataset.splits) else ()
        source = ensure_folder(session, dataset, dataset.select(splits)) / dataset.within
    elif dataset:
        return dataset.label.replace(":", "-"), _dataset_splits(session, dataset, wanted)
    from dsfetch.formats import sources

    for name in as_list(source):
        if name in session.registry and not os.path.exists(name):
            raise UsageError(
                f"{name} is a dataset, not a path.",
                hint="Give one dataset at a time, with no files.",
            )
    paths = [existing_path(path) for path in as_list(source)]
    if not paths:
        raise UsageError("There is nothing to read.", hint="Give a dataset's name, or files.")
    chosen = sources.choose_splits(sources.find(paths, ReadOptions(channel_order)), wanted)
    if classes := next(iter(chosen.values())).classes if chosen else ():
        progress.note(f"Labels: {some([f'{n} is {name}' for n, name in enumerate(classes)], 20)}.")
    where = some(list(map(str, paths)), 2)
    return "data", {
        split: sources.as_items(found, f"{where} ({split})") for split, found in chosen.items()
    }


def _dataset_splits(session: Session, dataset: Dataset, wanted: list[str]) -> dict[str, Items]:
    readable = readable_splits(dataset)
    names = [dataset.split(name) for name in wanted] or [
        name for name in readable if not any(file.optional for file in dataset.select([name]))
    ]
    cold = [
        n for n in names if not trees.find(session.cache, arrays_name(dataset, n), [ARRAYS_PART])
    ]
    if len(cold) > 1:  # one download for all, and offline, one list of all that is missing
        from dsfetch.workspace.folders import ensure_folder

        ensure_folder(session, dataset, dataset.select(cold))
    splits = {}
    for name in names:
        folder = ensure_arrays(session, dataset, name)
        items = replace(npy.open_array(folder / "images.npy"), classes=dataset.classes)
        if (labels := folder / "labels.npy").exists():
            items = items.with_labels(npy.open_array(labels).whole(), labels)
        splits[name] = items
    return splits
