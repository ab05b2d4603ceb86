"""Stronger pins for a hub's files, from what the cache has seen of them."""

from __future__ import annotations

import os
from collections.abc import Iterable

from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.folders import ensure_blobs
from dsfetch.workspace.session import Session


def with_sha256(session: Session, file: FileSpec) -> FileSpec:
    """With its sha256 too, if the cache has seen the file."""
    if "sha256" in file.hashes or not (blob := session.blobs.find(file.pin)):
        return file
    hashes = {name: value for name, value in file.hashes.items() if name != FIRST_DOWNLOAD}
    return file._replace(
        hashes={"sha256": blob.sha256, **hashes}, size=os.path.getsize(blob.location)
    )


def settled(session: Session, dataset: Dataset, files: Iterable[FileSpec]) -> Dataset:
    """Download those of `files` that have no hash yet, and pin them, so that others can check."""
    if not (unpinned := {file.name: file for file in files if FIRST_DOWNLOAD in file.hashes}):
        return dataset
    ensure_blobs(session, dataset, list(unpinned.values()))
    pinned = (with_sha256(session, f) if f.name in unpinned else f for f in dataset.files)
    return dataset._replace(files=tuple(pinned))
