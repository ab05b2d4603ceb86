"""Reading a split as its entry says. The reader is checked before anything is downloaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsfetch.catalog.settings import check_keywords
from dsfetch.errors import DataError
from dsfetch.formats.arrays.published import read_split
from dsfetch.formats.dispatch import READERS, ArrayReader, FolderReader, ListReader, lookup
from dsfetch.formats.entries.listed import Published
from dsfetch.formats.samples import Samples
from dsfetch.formats.sources import SplitData
from dsfetch.formats.tables.rows import Batches, arrow
from dsfetch.model import Dataset
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.loading.naming import no_reader
from dsfetch.workspace.loading.packed import unpacked
from dsfetch.workspace.loading.pinned import Records, contents_of
from dsfetch.workspace.session import Session


def checked_reader(dataset: Dataset) -> ArrayReader | ListReader | FolderReader:
    reader = lookup(READERS, dataset.read.get("reader", ""), "reader")
    if not isinstance(reader, ArrayReader):
        reader.check_packages()
    return reader


def gives_a_table(dataset: Dataset) -> bool:
    reader = READERS.get(dataset.read.get("reader", ""))
    return isinstance(reader, ListReader) and reader.check_packages is arrow


def open_in_place(
    session: Session, dataset: Dataset, split: str, keywords: Mapping[str, Any]
) -> Any:
    """For a reader that goes to the dataset's folder for each item."""
    if not isinstance(reader := checked_reader(dataset), FolderReader):
        raise no_reader(dataset)
    check_keywords(keywords, reader.keywords)
    files = dataset.select([split], reader.optional_files(keywords))
    return reader.open(ensure_folder(session, dataset, files), dataset.split(split), **keywords)


def read(session: Session, dataset: Dataset, split: str) -> tuple[SplitData, Records]:
    reader, files = checked_reader(dataset), dataset.select([split])
    keys = {**dataset.read, **dataset.read["splits"][split]}
    if isinstance(reader, FolderReader):
        raise no_reader(dataset)
    if isinstance(reader, ArrayReader):
        folder = ensure_folder(session, dataset, files)
        items = read_split(reader.read, folder, split, dataset.read, dataset.variant)
        _check_count(items.count, keys, dataset, split)
        return replace(items, classes=dataset.classes), {}
    contents, records, _ = contents_of(session, dataset, files)
    keys = {
        k: v.replace("{variant}", dataset.variant) if isinstance(v, str) else v
        for k, v in keys.items()
    }
    if "unpack" in keys:
        [inner, *_] = Published(contents, keys | {"root": ""}, ()).names("unpack")
        contents, records = unpacked(session, dataset.name, contents.root / inner), {}
    data = reader.read(Published(contents, keys, dataset.classes))
    if isinstance(data, Samples):
        _check_count(len(data.opened.names), keys, dataset, split)
        return data, records

    def counted() -> Batches:
        count = 0
        for batch in data.batches():
            count += batch.num_rows
            yield batch
        _check_count(count, keys, dataset, split)

    return data._replace(batches=counted), records


def _check_count(count: int, keys: Mapping[str, Any], dataset: Dataset, split: str) -> None:
    if not count or count != keys.get("count", count):
        expected = f"{keys['count']:,}" if "count" in keys else "some"
        raise DataError(
            f"{dataset.label} has {count:,} items in {split}, but it should have {expected}.",
            hint="Its files are not laid out as its entry's `read` keys say. `dsfetch get "
            f"{dataset.label}` gives their folder.",
        )
