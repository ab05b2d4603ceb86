"""What a source and a split's name mean: a dataset, an address, or paths."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from dsfetch import progress
from dsfetch.catalog.entry import ARRAY_READERS
from dsfetch.catalog.registry import MAIN_FOLDER
from dsfetch.errors import UsageError
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, is_dataset_name, split_name
from dsfetch.workspace.arguments import as_list, existing_path
from dsfetch.workspace.cache_keys import folder_name
from dsfetch.workspace.hub.choosing import address_in, resolve
from dsfetch.workspace.session import Session


def dataset_or_paths(session: Session, source: StrPath | Iterable[StrPath]) -> Dataset | list[Path]:
    """A registered name wins over a path."""
    values = [source] if isinstance(source, str | os.PathLike) else list(source)
    if len(values) == 1 and isinstance(name := values[0], str) and _is_a_dataset(session, name):
        return _with_reader(session, resolve(session, name))
    for name in as_list(values):
        if name in session.registry and not os.path.exists(name):
            raise UsageError(
                f"{name} is a dataset, not a path.",
                hint="Give one dataset at a time, with no files.",
            )
    if not values:
        raise UsageError("There is nothing to read.", hint="Give a dataset's name, or files.")
    return list(dict.fromkeys(existing_path(path) for path in values))


def _is_a_dataset(session: Session, name: str) -> bool:
    if name in session.registry or address_in(name):
        return True
    bare = split_name(name)[0]
    is_a_name = session.registry.knows(name) or (is_dataset_name(bare) and "." not in bare)
    return is_a_name and not os.path.exists(name) and not os.path.splitdrive(name)[0]


def _with_reader(session: Session, dataset: Dataset) -> Dataset:
    """A project or a bundle may have copied a shipped entry before that had a reader."""
    if dataset.read or not isinstance(dataset.files, tuple):
        return dataset
    if (MAIN_FOLDER / f"{dataset.name}.toml").is_file():
        entry, _ = session.registry.shipped(dataset.name)
        if dataset.variant in entry.variants or not dataset.variant:
            shipped = entry.choose(dataset.variant)
            if folder_name(shipped) == folder_name(dataset):
                return dataset._replace(
                    read=shipped.read, splits=shipped.splits, classes=shipped.classes
                )
    return dataset


def no_reader(dataset: Dataset) -> UsageError:
    return UsageError(
        f"dsfetch has no reader for {dataset.label}.",
        hint=f"`dsfetch get {dataset.label}` gives its folder. In Python:\n"
        f'  folder = dsfetch.get("{dataset.label}")\n'
        '  data = dsfetch.load(folder / "PATH")  # a table, or a folder of pictures in it',
    )


def has_arrays(dataset: Dataset) -> bool:
    return dataset.read.get("reader") in ARRAY_READERS


def split_of(dataset: Dataset, wanted: str) -> str:
    """The entry's name for a split that it can read."""
    if "splits" not in dataset.read:
        raise no_reader(dataset)
    if wanted not in (readable := dataset.read["splits"]):
        from dsfetch.formats.splits import same_split

        if wanted == "train" and (usual := dataset.read.get("default_split")):
            progress.note(f"{dataset.label} has no split called train. This is {usual}.")
            wanted = usual
        wanted = same_split(wanted, readable) or dataset.split(wanted)
    if wanted not in readable:
        raise UsageError(
            f"{dataset.label} has no reader for the split {wanted!r}.",
            hint=f"Use its files: dsfetch get {dataset.label} --split {wanted}",
        )
    return wanted
