"""`convert`: a dataset, or a user's own files, in another format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsfetch import fs, progress
from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError, local_errors
from dsfetch.formats.arrays import npy
from dsfetch.formats.dispatch import WRITERS, lookup
from dsfetch.formats.items import Array, Items
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, is_dataset_name
from dsfetch.operations import output
from dsfetch.operations.arguments import as_list, existing_path
from dsfetch.operations.load import ensure_arrays, readable_splits
from dsfetch.operations.places import ARRAYS_PART, arrays_name
from dsfetch.operations.session import Session
from dsfetch.store import trees
from dsfetch.text import some


@local_errors()
def convert(
    source: StrPath | Iterable[StrPath],
    *,
    to: str,
    out: StrPath,
    split: str | Iterable[str] | None = None,
    force: bool = False,
    channel_order: str = "bgr",
    **options: Unpack[Options],
) -> list[Path]:
    """Write a dataset, or files of images and labels, into `out`. Return the paths written."""
    write = lookup(WRITERS, to.lower().replace("_", "-"), "format")
    session = Session(options)
    folder = Path(out).expanduser()
    with output.staging_in(folder) as staging:
        name, splits = open_source(session, source, as_list(split), channel_order)
        total = sum(items.count for items in splits.values())
        with progress.bar(f"Writing {to}", total, unit=" images") as advance:
            write({key: _counted(items, advance) for key, items in splits.items()}, staging, name)
        written = [folder / path.name for path in fs.children(staging)]
        output.publish(staging, folder, force=force)
    return written


def dataset_named(session: Session, source: StrPath | Iterable[StrPath]) -> Dataset | None:
    """The dataset that `source` means, if it is not paths. A registered name wins over a path."""
    values = [source] if isinstance(source, str | os.PathLike) else list(source)
    if len(values) != 1 or not isinstance(name := values[0], str):
        return None
    is_a_name = is_dataset_name(name.partition(":")[0]) and "." not in name
    if name in session.registry or (is_a_name and not os.path.exists(name)):
        return session.registry.resolve(name)
    return None


def open_source(
    session: Session, source: StrPath | Iterable[StrPath], wanted: list[str], channel_order: str
) -> tuple[str, dict[str, Items]]:
    """A name for the source, and its splits."""
    source = source if isinstance(source, str | os.PathLike) else list(source)
    if dataset := dataset_named(session, source):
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
    chosen = sources.choose_splits(sources.find(paths, channel_order), wanted)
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
        from dsfetch.operations.folders import ensure_folder

        ensure_folder(session, dataset, dataset.select(cold))
    splits = {}
    for name in names:
        folder = ensure_arrays(session, dataset, name)
        items = replace(npy.open_array(folder / "images.npy"), classes=dataset.classes)
        if (labels := folder / "labels.npy").exists():
            items = items.with_labels(npy.open_array(labels).whole(), labels)
        splits[name] = items
    return splits


def _counted(items: Items, advance: progress.Advance) -> Items:
    def read() -> Iterator[Array]:
        for batch in items.read():
            yield batch
            advance(len(batch))

    return replace(items, read=read)
