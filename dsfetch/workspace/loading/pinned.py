"""The files of a dataset's folder as its pins gave them, with none that a user has added."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dsfetch import progress
from dsfetch.formats.folders.file_set import Contents, without_clutter
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import trees
from dsfetch.store.stamps import Record
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.session import Session

Records = Mapping[str, Record]


class Pinned(NamedTuple):
    contents: Contents
    records: Records
    parts: Mapping[str, Records]  # what each pinned file gave


def contents_of(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Pinned:
    with progress.warnings_apart():  # those of a download say nothing about the data
        folder = ensure_folder(session, dataset, files)
    tree = trees.Tree(session.cache, folder.parent.parent, f"{folder.parent.name}/{folder.name}")
    wanted = {file.name for file in files}
    parts = {one.part: one.files for one in tree.manifests() if one.part in wanted}
    records = {name: record for given in parts.values() for name, record in given.items()}
    return Pinned(Contents(folder, without_clutter(sorted(records))), records, parts)
