"""Recording who needs which files, so that `rm` and `gc` never take a last copy."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dsfetch import fs
from dsfetch.catalog.cache_keys import arrays_name, folder_name
from dsfetch.model import UNREGISTERED, Dataset, LongList, Provenance
from dsfetch.retention import holds
from dsfetch.retention.holds import Holder
from dsfetch.session import Session


def holder_of(session: Session, name: str, version: str) -> Holder:
    """Whose dataset this is: a project's, a registry folder's, or everyone's who uses the cache."""
    full_name = f"{name}@{version}" if version else name
    if full_name not in session.registry:
        return Holder(name, version)
    if (source := session.registry.source(full_name)) == session.settings.project_file:
        return projects_holder(source, name, version)
    is_own = session.registry.provenance(full_name) in (Provenance.PROJECT, Provenance.USER)
    return Holder(name, version, os.path.realpath(source.parent) if is_own else "")


def projects_holder(project_file: Path, name: str, version: str) -> Holder:
    from dsfetch.catalog.project_state import ProjectState

    return Holder(name, version, os.path.realpath(project_file), ProjectState(project_file).id())


def hold_path(session: Session, dataset: Dataset) -> Path:
    return holder_of(session, dataset.name, dataset.entry.version).path(
        session.cache.home, _key(dataset)
    )


def hold(session: Session, dataset: Dataset, holder: Holder | None = None) -> None:
    """Record that `dataset` needs its files, and that this job is using them.

    Call this before they are stored, or read from the store.
    """
    holder = holder or holder_of(session, dataset.name, dataset.entry.version)
    path = holder.path(session.cache.home, key := _key(dataset))
    session.lease.add([path.name])
    if not path.exists():
        session.cache.folder(holds.FOLDER)
        session.lease.add([path.name])  # the cache may not have been there a moment ago
        _write(session, dataset, holder, key)
    if session.is_importing or _is_of_a_local_path(dataset):
        holds.mark_as_imported(session.cache, path)


def hold_if_possible(session: Session, dataset: Dataset) -> None:
    """For a dataset that is already here. The cache may be one that we can only read."""
    holder, key = holder_of(session, dataset.name, dataset.entry.version), _key(dataset)
    if not holder.path(session.cache.home, key).exists() and session.cache.is_writable:
        with suppress(OSError):
            _write(session, dataset, holder, key)


def hold_blobs(session: Session, blobs: Sequence[tuple[Holder, str]]) -> None:
    """Like `hold`, for files of which no folder is made. Each is given by its sha256."""
    cache = session.cache
    cache.folder(holds.FOLDER)
    paths = {holder.path(cache.home, sha256): (holder, sha256) for holder, sha256 in blobs}
    session.lease.add([path.name for path in paths])
    if new := {path: blob for path, blob in paths.items() if not path.exists()}:
        with holds.frozen(cache):
            _note_unrecorded(session, [], [sha256 for _, sha256 in new.values()])
            for holder, sha256 in new.values():
                holds.write(cache, holder, sha256, [], [sha256], durable=False)
            fs.sync_files(list(map(str, new)))
    for path in paths if session.is_importing else ():
        holds.mark_as_imported(cache, path)


@contextmanager
def journal(session: Session, holder: Holder) -> Iterator[None]:
    """Keep each file that is stored in this block. The block must end by writing a real hold."""
    opened, blobs = holds.Journal(session.cache, holder), session.blobs
    before = blobs.before_storing, blobs.before_adding
    blobs.before_storing, blobs.before_adding = session.lease.add, opened.note
    try:
        yield
    except BaseException:
        with suppress(OSError):
            opened.abandon()
        raise
    finally:
        blobs.before_storing, blobs.before_adding = before
    opened.remove()


def trees_of(dataset: Dataset) -> list[str]:
    splits = dataset.read.get("splits", ())
    return [folder_name(dataset), *(arrays_name(dataset, split) for split in splits)]


def pins_of(dataset: Dataset) -> list[str]:
    pieces = (piece for file in dataset.files for piece in (file, *file.contents))
    return list(dict.fromkeys(piece.pin.key for piece in pieces))


def _is_of_a_local_path(dataset: Dataset) -> bool:
    """With no entry, nothing else would later show that no host has the file."""
    urls = (url for file in dataset.files for url in file.urls)
    return dataset.name == UNREGISTERED and all(url.startswith("file:") for url in urls)


def _key(dataset: Dataset) -> str:
    if isinstance(dataset.files, LongList):  # so that the list need not be read
        return f"{dataset.files.sha256} {dict(dataset.read)}"
    return " ".join(trees_of(dataset))


def _write(session: Session, dataset: Dataset, holder: Holder, key: str) -> None:
    trees, pins = trees_of(dataset), pins_of(dataset)
    with holds.frozen(session.cache):
        _note_unrecorded(session, trees, pins)
        holds.write(session.cache, holder, key, trees, pins)


def _note_unrecorded(session: Session, trees: list[str], pins: list[str]) -> None:
    """Files that are here with no hold came from an older dsfetch. Anyone may need them."""
    from dsfetch.store.blobs import Blob

    home = session.cache.home
    blobs = (Blob(home, sha256) for sha256 in holds.hashes_in(home, pins))
    stored = {
        b.sha256 for b in blobs if b not in session.blobs.added and os.path.exists(b.location)
    }
    made = {name for name in trees if os.path.exists(home / name)}
    if stored or made:
        others = holds.everything(home)
        stored -= holds.hashes_held(home, others)
        made -= {name for other in others for name in other.trees}
    if stored or made:
        key = os.urandom(8).hex()
        holds.write(session.cache, Holder(holds.UNRECORDED), key, sorted(made), sorted(stored))
