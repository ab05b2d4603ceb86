"""Making a hub's files fit to be pinned in a project, or shared."""

from __future__ import annotations

import os
from collections.abc import Iterable

from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.folders.building import ensure_blobs
from dsfetch.folders.own_files import is_same
from dsfetch.model import Dataset, Entry, FileSpec
from dsfetch.resolving.false_hashes import in_doubt
from dsfetch.session import Session


def with_sha256(session: Session, file: FileSpec) -> FileSpec:
    """With its sha256 too, if the cache has seen the file."""
    if "sha256" in file.hashes or not (blob := session.blobs.find(file.pin)):
        return file
    hashes = {name: value for name, value in file.hashes.items() if name != FIRST_DOWNLOAD}
    return file._replace(
        hashes={"sha256": blob.sha256, **hashes},
        size=os.path.getsize(blob.location),
        sha256_start=None,
    )


def settled(session: Session, dataset: Dataset, files: Iterable[FileSpec]) -> Entry:
    """Download those of `files` with no sure hash, and pin them, so that others can check."""
    unpinned = {f.name: f for f in files if FIRST_DOWNLOAD in f.hashes or in_doubt(dataset, f)}
    if not unpinned:
        return dataset.entry
    ensure_blobs(session, dataset, list(unpinned.values()))
    pinned = (with_sha256(session, f) if f.name in unpinned else f for f in dataset.entry.files)
    return dataset.entry._replace(files=tuple(pinned))


def pinned_part(
    session: Session, dataset: Dataset, names: set[str], before: Iterable[FileSpec], *, unpack: bool
) -> Entry:
    """Some of an address's files, for a project. Unchanged ones keep their keys from `before`."""
    listed = settled(session, dataset, (file for file in dataset.files if file.name in names))
    known = {file.name: file for file in before}
    chosen = [with_sha256(session, file) for file in listed.files if file.name in names]
    chosen = [old if (old := known.get(f.name)) and is_same(old, f) else f for f in chosen]
    files = tuple(with_sha256(session, f.unpacked_only_if(unpack)) for f in chosen)
    # With the others listed, they are known to be missing, and cannot be taken for absent.
    rest = () if listed.is_part else tuple(f for f in listed.files if f.name not in names)
    is_part = listed.is_part or bool(rest)
    return listed._replace(files=files, is_part=is_part, rest=rest, listed_by="")
