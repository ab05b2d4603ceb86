"""What is cached, judged by names alone: nothing is hashed or written."""

from __future__ import annotations

from dsfetch.model import Dataset, FileSpec
from dsfetch.store.trees import Tree
from dsfetch.workspace.cache_keys import folder_name
from dsfetch.workspace.session import Session


def cached_files(session: Session, dataset: Dataset) -> list[FileSpec]:
    """The files that need no download, judged by names alone: nothing is hashed or written."""
    name = folder_name(dataset)
    trees = [Tree(session.cache, root, name) for root in session.cache.roots]
    return [
        file
        for file in dataset.files
        if session.blobs.has(file) or any(tree.manifest_path(file.name).exists() for tree in trees)
    ]


def state_of(session: Session, dataset: Dataset) -> str:
    have = {file.name for file in cached_files(session, dataset)}
    if not have:
        return "absent"
    return "complete" if have.issuperset(file.name for file in dataset.select()) else "partial"
