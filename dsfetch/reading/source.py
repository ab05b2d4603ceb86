"""Resolving, first half: whether a source is a dataset or paths. This reads no data."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from dsfetch import progress
from dsfetch.arguments import as_list, existing_path
from dsfetch.catalog.cache_keys import folder_name
from dsfetch.catalog.registry import shipped_entry
from dsfetch.errors import UsageError
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, Provenance, is_dataset_name, split_name
from dsfetch.resolving.lab_datasets import Purpose
from dsfetch.resolving.names import (
    Choice,
    address_in,
    check_all_is_listed,
    dataset_or_file,
    is_plain_url,
    may_be_a_folder,
    resolve,
)
from dsfetch.session import Session
from dsfetch.text import is_web

Source = Dataset | list[Path]


def source_of(session: Session, given: StrPath | Iterable[StrPath]) -> Source:
    """A registered name wins over a path, unless it is a lab's or in the wider registry."""
    values = [given] if isinstance(given, str | os.PathLike) else list(given)
    name = values[0] if len(values) == 1 and isinstance(values[0], str) else ""
    if name and (may_be_a_folder(name) or _is_a_dataset(session, name)):

        def as_dataset(text: str) -> Source:
            dataset = resolve(session, text, Choice(), Purpose.READ)
            check_all_is_listed(dataset, dataset.files)
            return _with_reader(dataset)

        return dataset_or_file(session, name, as_dataset, lambda: [local_path(session, name)])
    for name in as_list(values):
        if name in session.registry and not os.path.exists(name):
            raise UsageError(
                f"{name} is a dataset, not a path.",
                hint="Give one dataset at a time, with no files.",
            )
    if not values:
        raise UsageError("There is nothing to read.", hint="Give a dataset's name, or files.")
    return list(dict.fromkeys(local_path(session, value) for value in values))


def local_path(session: Session, given: StrPath) -> Path:
    """A URL's file is fetched, and is then read like any other."""
    if not (is_plain_url(given) or (is_web(given) and str(given).endswith("/"))):
        return existing_path(given)
    from dsfetch.folders.url_files import path_of

    return path_of(session, [str(given)])


def _is_a_dataset(session: Session, name: str) -> bool:
    registry, bare = session.registry, split_name(name)[0]
    if (name in registry and registry.provenance(name) is not Provenance.LAB) or address_in(name):
        return True
    if is_plain_url(name) or os.path.exists(name) or os.path.splitdrive(name)[0]:
        return False
    is_plain = is_dataset_name(bare) and "." not in bare
    return is_plain or registry.knows(name) or bool(registry.on_a_lab(name))


def _with_reader(dataset: Dataset) -> Dataset:
    """A project or a bundle may have copied a shipped entry before that had a reader."""
    if dataset.read or not isinstance(dataset.files, tuple):
        return dataset
    entry = shipped_entry(dataset.name)
    if entry and (dataset.variant in entry.variants or not dataset.variant):
        shipped = entry.choose(dataset.variant)
        if folder_name(shipped) == folder_name(dataset):
            return dataset._replace(
                read=shipped.read, splits=shipped.splits, classes=shipped.classes
            )
    return dataset


def entrys_split(dataset: Dataset, wanted: str) -> str:
    """The name of a split that an entry's `read` table covers."""
    if wanted not in (readable := dataset.read.get("splits", dataset.splits)):
        from dsfetch.reading.splits import same_split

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
