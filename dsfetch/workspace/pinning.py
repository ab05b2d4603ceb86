"""Making a hub's files fit to be pinned in a project, or shared."""

from __future__ import annotations

import os
from collections.abc import Iterable

from dsfetch import progress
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


def pinned_part(
    session: Session, listed: Dataset, names: set[str], before: Iterable[FileSpec], *, unpack: bool
) -> Dataset:
    """Some of an address's files, for a project. Those in `before` keep their other keys."""
    listed = settled(session, listed, (file for file in listed.files if file.name in names))
    known = {file.name: file for file in before}
    chosen = (known.get(file.name, file) for file in listed.files if file.name in names)
    files = tuple(with_sha256(session, f._replace(unpack=f.unpack and unpack)) for f in chosen)
    is_part = listed.is_part or len(files) < len(listed.files)
    return listed._replace(files=files, is_part=is_part, asked="", within="")


def page_of_a_login(session: Session, dataset: Dataset) -> str:
    """A hub's URL gets the user's login, so what it gives may not be for everyone."""
    from dsfetch.transfer.protocols.hub_logins import login_headers
    from dsfetch.transfer.protocols.share_links import direct_link
    from dsfetch.workspace.hub.addresses import asking

    by_repository = {"/".join(url.split("/")[:6]): url for f in dataset.files for url in f.urls}
    for page, url in by_repository.items():
        if login_headers(url):
            with asking(session) as asker:
                if session.settings.offline or asker.needs_login(direct_link(url)):
                    progress.note(f"{dataset.name} needs your login, so it is marked as gated.")
                    return page
    return ""
