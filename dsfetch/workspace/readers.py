"""Datasets that are read from their folders, item by item."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dsfetch.catalog.settings import check_keywords
from dsfetch.formats.dispatch import READERS, FolderReader
from dsfetch.model import Dataset
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.session import Session


def open_in_place(
    session: Session, dataset: Dataset, split: str, keywords: Mapping[str, Any]
) -> Any | None:
    """The split, with its files downloaded. None if the dataset has no such reader."""
    reader = READERS.get(dataset.read.get("reader", ""))
    if not isinstance(reader, FolderReader):
        return None
    check_keywords(keywords, reader.keywords)
    files = dataset.select([split], reader.optional_files(keywords))
    return reader.open(ensure_folder(session, dataset, files), dataset.split(split), **keywords)
