"""Offline, a file with no pin is what the cache has for its URL, as it is for a program in `run`.

That may be only a bundle's word. So it never becomes the file's first download, which would count
online too. It goes into one call's `Dataset` as a pin, and so gets a folder of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.fetching import remembered
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.fetching.http_caching import is_compressed_on_the_way
from dsfetch.model import Dataset, FileSpec
from dsfetch.session import Session
from dsfetch.text import some


class OfflineCopy(NamedTuple):
    file: FileSpec  # pinned to the copy
    source: str  # the name of the entry that lists it; empty for a remembered URL


def offline_copy(session: Session, file: FileSpec) -> OfflineCopy | None:
    """For a file with no pin. It must have the size and the start of a hash, if those are known."""
    if trust.has_pin(file) or not file.urls:
        return None
    for sha256, size, source in _copies_at(session, file.urls[0], file.name):
        if file.may_be(sha256, size):
            pinned = file._replace(hashes={"sha256": sha256}, size=size, sha256_start=None)
            return OfflineCopy(pinned, source)
    return None


def with_offline_copies(session: Session, dataset: Dataset) -> Dataset:
    """In place of the files that are missing. No copy can show that it has a file's `stamp`."""
    unpinned = [f for f in dataset.files if not (trust.has_pin(f) or f.stamp)]
    levels = cache_status_of(session, dataset, unpinned)
    missing = (file for file in unpinned if not levels[file.name])
    copies = {file.name: copy for file in missing if (copy := offline_copy(session, file))}
    if not copies:
        return dataset
    sources = dict.fromkeys(copy.source or "a remembered URL" for copy in copies.values())
    progress.warn(
        f"Not verified: no full hash is known for {some(list(copies))}. "
        f"You are offline, so the copy from {some(list(sources))} is used."
    )
    files = (copies[f.name].file if f.name in copies else f for f in dataset.files)
    return dataset._replace(files=tuple(files))


def is_another_file(session: Session, copy: FileSpec, file: FileSpec) -> bool:
    """Whether the cache has `copy`, which a bundle lists, and it plainly is not the `file`."""
    found = None if trust.has_pin(file) else _stored(session, copy, file.name)
    return bool(found and not file.may_be(*found))


def _stored(session: Session, listed: FileSpec, name: str) -> tuple[str, int] | None:
    """Its sha256 and size. Those of a compressed reply say nothing about the file."""
    is_the_file = not is_compressed_on_the_way(dict(listed.headers), name)
    blob = session.blobs.find(listed.pin) if is_the_file else None
    return (blob.sha256, blob.path.stat().st_size) if blob else None


def _copies_at(session: Session, url: str, name: str) -> Iterator[tuple[str, int, str]]:
    """Each one's sha256, size and source. The user's own comes before a bundle's."""
    if found := remembered.find(session, url):
        yield found[0].sha256, found[0].size, ""
    for entry, listed, _ in session.pins.at_url(url, offline=True):
        if stored := _stored(session, listed, name):
            yield *stored, entry.full_name
