"""The files of a dataset's folder as its pins gave them, with none that a user has added."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dsfetch import progress
from dsfetch.formats.folders.file_set import Contents, without_clutter
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import trees
from dsfetch.store.stamps import Record
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.session import Session

Records = Mapping[str, Record]


def contents_of(
    session: Session, dataset: Dataset, files: Sequence[FileSpec]
) -> tuple[Contents, Records]:
    with progress.warnings_apart():  # those of a download say nothing about the data
        folder = ensure_folder(session, dataset, files)
    tree = trees.Tree(session.cache, folder.parent.parent, f"{folder.parent.name}/{folder.name}")
    parts = {file.name for file in files}
    manifests = (manifest for manifest in tree.manifests() if manifest.part in parts)
    records = {name: record for manifest in manifests for name, record in manifest.files.items()}
    return Contents(folder, without_clutter(sorted(records))), records
