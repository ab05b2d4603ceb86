"""The splits in a source, read from its files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dsfetch import progress
from dsfetch.catalog.registry import Provenance
from dsfetch.errors import UsageError
from dsfetch.formats import data_files, sources
from dsfetch.formats.arrays import npy
from dsfetch.formats.folders import photos
from dsfetch.formats.folders.as_rows import AUDIO_SUFFIXES
from dsfetch.formats.folders.file_set import (
    Contents,
    is_about,
    report_left_out,
    without_clutter,
)
from dsfetch.formats.images.pictures import SUFFIXES, pillow
from dsfetch.formats.items import Items
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Samples
from dsfetch.formats.sources import SplitData
from dsfetch.formats.splits import find_split
from dsfetch.formats.tables import shards
from dsfetch.formats.tables.rows import arrow
from dsfetch.model import Dataset, FileSpec, is_dataset_name
from dsfetch.store import trees
from dsfetch.workspace.cache_keys import ARRAYS_PART, LOADED_FILES, arrays_name
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.loading import archive_splits, published
from dsfetch.workspace.loading.arrays import ensure_arrays
from dsfetch.workspace.loading.naming import has_arrays, no_reader, split_of
from dsfetch.workspace.loading.packed import ARCHIVE, expanded
from dsfetch.workspace.loading.pinned import Records, contents_of
from dsfetch.workspace.session import Session

_RECORDS = re.compile(
    r"(?i)tfrecord|ubyte|\.(np[yz]|mdb|pkl|pickle|idx|ctf|gz|bz2|xz|zst|z\d\d|\d{3}|part\w+)$"
)
_UNREAD = re.compile(
    r"(?i)\.(safetensors|gguf|onnx|pth?|ckpt|h5|hdf5|nc|arrow|xlsx?|xml|pdf|py|mp4|avi|7z|rar|dcm)$"
    r"|(^|/)(config|tokenizer\w*)\.json$"
)


def splits_of(
    session: Session, source: Dataset | list[Path], wanted: Sequence[str], options: ReadOptions
) -> dict[str, SplitData]:
    """With none `wanted`, all. One name picks among several splits, and names a lone one."""
    if isinstance(source, Dataset) and source.read:
        return _published(session, source, wanted)
    if isinstance(source, Dataset):
        is_unsplit = bool(source.addresses) and not source.splits
        found, _ = in_dataset(session, source, () if is_unsplit else wanted, options)
    else:
        found = sources.find(expanded(session, LOADED_FILES, source, options), options)
    if len(found) == len(wanted) == 1:
        if not is_dataset_name(wanted[0]):
            message = f"{wanted[0]!r} is not a valid name for a split."
            raise UsageError(message, hint="Use letters and digits.")
        if not isinstance(source, Dataset) or is_unsplit:
            return dict(zip(wanted, found.values(), strict=True))
    label = source.label if isinstance(source, Dataset) else source[0]
    return {name: found[find_split(name, found, label)] for name in wanted or found}


def in_dataset(
    session: Session, dataset: Dataset, wanted: Sequence[str], options: ReadOptions
) -> tuple[dict[str, SplitData], Records]:
    """For a dataset with no reader: a user's own, or a hub's. It is read as a folder would be."""
    registry = session.registry
    is_shipped = not dataset.asked and registry.provenance(dataset.full_name) in (
        Provenance.MAIN,
        Provenance.WIDER,
    )
    if is_shipped:
        raise no_reader(dataset)
    files = {_within(dataset, file.name): file for file in dataset.select()}
    tables = _check_before_download(dataset, without_clutter(files))
    if not (tables and dataset.addresses):
        return _read(session, dataset, list(files.values()), options)
    groups = shards.by_split(tables, dataset.label)
    is_one_file = bool(dataset.within) and list(files) == [dataset.within.rpartition("/")[2]]
    chosen = [] if is_one_file else [find_split(name, groups, dataset.label) for name in wanted]
    unused = sorted(set(without_clutter(files)).difference(tables))
    report_left_out(Path(dataset.label.replace("://", ":")), unused, "")
    if len(chosen) == 1 and len(groups) > 1:
        with progress.warnings_heard(mute=True) as heard:
            found, records = _read(session, dataset, [files[n] for n in groups[chosen[0]]], options)
        [data] = found.values()
        if not (isinstance(data, Samples) and data.has_own_classes):  # if so, all splits decide
            for message in heard:
                progress.warn(message)
            return {chosen[0]: data}, records
    return _read(session, dataset, [files[name] for name in tables], options)


def _within(dataset: Dataset, name: str) -> str:
    if name == dataset.within:
        return name.rpartition("/")[2]
    return name.removeprefix(f"{dataset.within}/") if dataset.within else name


def _check_before_download(dataset: Dataset, names: list[str]) -> list[str]:
    """By the names alone. Returns the tables, if those are all the data there is."""
    names = [name for name in names if not is_about(name)]
    pictures = photos.named_so(names)
    tables = shards.table_files(names)
    has_others = any(
        ARCHIVE.search(name)
        or name.lower().endswith(AUDIO_SUFFIXES)
        or (_RECORDS.search(name) and not shards.table_files([name]))
        for name in names
        if not name.lower().endswith(SUFFIXES)
    )
    # A hub's records may have any name, as `train.record` or `data-00000-of-00001`.
    may_be_records = dataset.addresses and not all(map(_UNREAD.search, names))
    if not (pictures or tables or has_others or may_be_records):
        raise no_reader(dataset)
    is_parquet = bool(tables) and tables[0].endswith(".parquet")
    if is_parquet:
        arrow()
    is_decorated = is_parquet and len(pictures) < data_files.FEW_PICTURES
    if pictures and not is_decorated:
        pillow()
    return (
        tables
        if tables
        and not has_others
        and (is_decorated or not pictures)
        and not tables[0].endswith(".txt")
        else []
    )


def _read(
    session: Session, dataset: Dataset, files: list[FileSpec], options: ReadOptions
) -> tuple[dict[str, SplitData], Records]:
    contents, records, parts = contents_of(session, dataset, files)
    root = contents.root / dataset.within
    origins = archive_splits.origins(parts)
    source = (
        Contents(
            root,
            [_within(dataset, name) for name in contents.names],
            dataset.within.rpartition("/")[2] or archive_splits.only_archive(origins),
        )
        if root.is_dir()
        else root
    )
    [read] = expanded(session, dataset.name, [source], options)
    found = sources.find([read], options)
    if read is not source:
        return found, {}
    archive_splits.check_apart(origins, found, dataset.label)
    return found, records


def _published(session: Session, dataset: Dataset, wanted: Sequence[str]) -> dict[str, SplitData]:
    published.checked_reader(dataset)
    if "splits" not in dataset.read:
        raise UsageError(
            f"{dataset.label} has masks for labels, which no format here holds.",
            hint=f"Use dsfetch.load, or its files: `dsfetch get {dataset.label}`.",
        )
    names = [split_of(dataset, name) for name in wanted] or [
        name
        for name in dataset.read["splits"]
        if not any(file.optional for file in dataset.select([name]))
    ]
    cold = [
        n for n in names if not trees.find(session.cache, arrays_name(dataset, n), [ARRAYS_PART])
    ]
    if len(cold) > 1:  # one download for all, and offline, one list of all that is missing
        ensure_folder(session, dataset, dataset.select(cold))
    if not has_arrays(dataset):
        return {name: published.read(session, dataset, name)[0] for name in names}
    return {name: _cached_arrays(ensure_arrays(session, dataset, name), dataset) for name in names}


def _cached_arrays(folder: Path, dataset: Dataset) -> Items:
    items = replace(npy.open_array(folder / "images.npy"), classes=dataset.classes)
    labels = folder / "labels.npy"
    return items.with_labels(npy.open_array(labels).whole(), labels) if labels.exists() else items
