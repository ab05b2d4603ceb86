"""`get`: a dataset's folder, downloaded, verified and unpacked."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Unpack

from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.model import Dataset, FileSpec
from dsfetch.operations.arguments import as_list
from dsfetch.operations.folders import ensure_folder
from dsfetch.operations.session import Session


class Selection(NamedTuple):
    dataset: Dataset
    files: list[FileSpec]


@local_errors()
def get(
    name: str,
    *,
    split: str | Iterable[str] | None = None,
    only: str | Iterable[str] | None = None,
    unpack: bool = True,
    **options: Unpack[Options],
) -> Path:
    """Download what is missing of a dataset, verify and unpack it, and return its folder."""
    session = Session(options)
    return ensure_folder(session, *select(session, name, as_list(split), as_list(only), unpack))


def select(
    session: Session, name: str, splits: list[str], only: list[str], unpack: bool = True
) -> Selection:
    dataset = session.registry.resolve(name)
    if not unpack:
        dataset = packed(dataset)
    return Selection(dataset, dataset.select(splits, only))


def packed(dataset: Dataset) -> Dataset:
    """The dataset with every file left as published. It has a folder of its own."""
    files = tuple(file._replace(unpack=False, subfolder="") for file in dataset.files)
    return dataset._replace(files=files)
