"""Which data is gated, and who may read what is made from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch import fs
from dsfetch.access import OPEN, OWNERS_ONLY, Access, access_to, restrict
from dsfetch.catalog import trust
from dsfetch.catalog.cache_keys import folder_name
from dsfetch.model import Dataset, Entry, FileSpec, LongList, loose
from dsfetch.retention import holds
from dsfetch.retention.holds import Holder
from dsfetch.session import Session

_REASONS = {"login": "needed a login", "owner": "came from a file that only its owner could read"}


def is_known_as_public(entry: Entry, files: Iterable[FileSpec] | None = None) -> bool:
    """By dsfetch's own registry, or by its hub. Then it does not matter how it came here."""
    is_vouched_for = trust.is_shipped(entry.provenance) or trust.has_a_hubs_word(entry)
    if not is_vouched_for and isinstance(entry.files, tuple):
        from dsfetch.catalog.registry import shipped_entry

        if shipped := shipped_entry(entry.name):  # a project or a bundle may have copied it
            pins = {file.pin for file in shipped.files}
            own = entry.files if files is None else files
            is_vouched_for = not shipped.manual and all(file.pin in pins for file in own)
    return is_vouched_for and not entry.is_marked_gated


def why_gated(session: Session, entry: Entry, files: Sequence[FileSpec] | None = None) -> str:
    """The end of a sentence about a dataset, or about some of its files; nothing if it is open."""
    if entry.manual:
        return "needs a login, and its terms may forbid sharing it"
    if entry.gated:
        return "is marked as gated"
    if is_known_as_public(entry, files):
        return ""
    from dsfetch.redaction import without_secrets

    has_marks = session.blobs.any_gated()
    for file in entry.files if files is None else files:
        if any(without_secrets(url).secrets for url in file.urls):
            return f"is gated: the URL of {file.name} has a secret"
        for piece in (file, *file.contents) if has_marks else ():
            if gate := session.blobs.gate_of(piece.pin):
                return f"is gated: {file.name} {_REASONS[gate]}"
    return ""


def fit_to_store(entry: Entry) -> Entry:
    """With no secret in its URLs. If it had any, it is gated."""
    from dsfetch.redaction import has_a_secret, only_harmless, without_secrets

    def cleaned(file: FileSpec) -> FileSpec:
        redact = only_harmless if file.headers else without_secrets  # a recording's, or a person's
        return file._replace(urls=tuple(dict.fromkeys(redact(url).url for url in file.urls)))

    if not any(has_a_secret(url) or file.headers for file in entry.files for url in file.urls):
        return entry
    urls = (url for file in entry.files for url in file.urls)
    is_gated = entry.gated or any(without_secrets(url).secrets for url in urls)
    files = tuple(map(cleaned, entry.files))
    is_same = isinstance(entry.files, LongList) and files == tuple(entry.files)
    return entry._replace(files=entry.files if is_same else files, gated=is_gated)


def close_copies(session: Session, holder: Holder, access: Access) -> None:
    """For a dataset that has become gated. What others hold too stays as open as it is."""
    from dsfetch.store.blobs import Blob

    cache, dataset = session.cache, (loose(holder.dataset), holder.place)
    with holds.frozen(cache):
        everyones = holds.everything(cache.home)
        own = [h for h in everyones if (loose(h.holder.dataset), h.holder.place) == dataset]
        others = [hold for hold in everyones if hold not in own]
        blobs = holds.hashes_held(cache.home, own) - holds.hashes_held(cache.home, others)
        trees = {name for hold in own for name in hold.trees}
        trees.difference_update(*(hold.trees for hold in others))
        access &= cache.gated_access
        for path in (*(Blob(cache.home, h).path for h in blobs), *(cache.home / t for t in trees)):
            with suppress(FileNotFoundError):
                if path.stat().st_size:  # an empty file tells nothing, and is part of many datasets
                    restrict(path, access)


def folder_access(session: Session, entry: Entry) -> Access:
    """For a dataset's folder, beside what its blobs allow. A built-in one's go by those alone."""
    is_private = entry.is_marked_gated and not trust.is_shipped(entry.provenance)
    return session.cache.gated_access if is_private else OPEN


def source_access(session: Session, source: Dataset | Iterable[Path]) -> Access:
    """For what is made in the cache from a dataset, or from the user's files and folders."""
    if isinstance(source, Dataset):
        from dsfetch.store.in_place import places_in

        folders = (root / folder_name(source) for root in session.cache.roots)
        access = access_to(folder for folder in folders if folder.exists())
        for place in places_in(session.cache, source.name):
            access &= place.about.access._replace(gate="")
        return access
    paths = list(source)
    inside = (entry for path in paths if path.is_dir() for entry in fs.walk(path))
    return access_to({*paths, *(p for entry in inside for p in (entry.path, Path(entry).parent))})


def output_access(session: Session, source: Dataset | Iterable[Path]) -> Access:
    """For what leaves the cache. Only its mode can then say that it is gated."""
    if isinstance(source, Dataset) and why_gated(session, source.entry, source.files):
        return OWNERS_ONLY
    return source_access(session, source)
