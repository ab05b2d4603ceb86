"""Tables for which Dataverse states a hash that is not theirs. Only a download shows which."""

from __future__ import annotations

from collections.abc import Iterable

from dsfetch import progress
from dsfetch.errors import DataError, ListingChangedError
from dsfetch.fetching.downloads import download
from dsfetch.model import Dataset, FileSpec, Provenance
from dsfetch.resolving.addresses import remember, without_false_hashes
from dsfetch.session import Session
from dsfetch.sources.dataverse import if_hash_is_false
from dsfetch.text import some


def in_doubt(dataset: Dataset, file: FileSpec) -> bool:
    """Never a project's or a bundle's pin: only what the service itself has stated."""
    return dataset.entry.provenance is Provenance.HUB and if_hash_is_false(file) is not None


def mend_listing(session: Session, dataset: Dataset, files: Iterable[FileSpec]) -> None:
    """After a download of `files` has failed. Raises if the listing now has other pins."""
    doubted = (file for file in files if in_doubt(dataset, file))
    false = [if_hash_is_false(file) for file in doubted if _fails_again(session, dataset, file)]
    if not (unpinned := list(filter(None, false))):
        return
    names = some([file.name for file in unpinned])
    progress.warn(
        f"Dataverse states a hash that does not fit {names}, as it does for some tables. "
        "dsfetch checks only the size, and pins what arrives."
    )
    download(session, dataset, unpinned)
    remember(session, without_false_hashes(session, dataset.entry))
    raise ListingChangedError(
        f"{dataset.label} now has another pin for {names}.", hint="Run the command again."
    )


def _fails_again(session: Session, dataset: Dataset, file: FileSpec) -> bool:
    """Bytes that were damaged on the way would be right the next time."""
    try:
        if not session.blobs.find(file.pin):
            download(session, dataset, [file])
    except DataError:
        return True
    return False
