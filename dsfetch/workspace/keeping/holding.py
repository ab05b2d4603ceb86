"""Recording who needs which files, so that `rm` and `gc` never take a last copy."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsfetch.catalog.registry import Provenance
from dsfetch.model import Dataset, LongList
from dsfetch.store import holds
from dsfetch.store.holds import Hold, Holder
from dsfetch.workspace.cache_keys import arrays_name, folder_name
from dsfetch.workspace.session import Session


def place_of(session: Session, name: str) -> str:
    """Whose dataset this is: a project's, a registry folder's, or everyone's who uses the cache."""
    if name not in session.registry:
        return ""
    source, provenance = session.registry.source(name), session.registry.provenance(name)
    if provenance is Provenance.PROJECT:
        return os.path.realpath(source)
    return os.path.realpath(source.parent) if provenance is Provenance.USER else ""


def hold_path(session: Session, dataset: Dataset) -> Path:
    return _holder(session, dataset).path(session.cache.home, _key(dataset))


def hold(session: Session, dataset: Dataset, place: str | None = None) -> None:
    """Record that `dataset` needs its files. Call this before they are stored."""
    holder = (
        _holder(session, dataset) if place is None else Holder(dataset.name, dataset.version, place)
    )
    if holder.path(session.cache.home, key := _key(dataset)).exists():
        return
    trees, pins = trees_of(dataset), pins_of(dataset)
    with holds.frozen(session.cache):
        _note_unrecorded(session, trees, pins)
        holds.write(session.cache, holder, key, trees, pins)


def hold_if_possible(session: Session, dataset: Dataset) -> None:
    """For a dataset that is already here. The cache may be one that we can only read."""
    with suppress(OSError):
        hold(session, dataset)


@contextmanager
def journal(session: Session, holder: Holder) -> Iterator[None]:
    """Hold each file that is stored in this block. The block must end by writing a real hold."""
    session.blobs.journal = opened = holds.Journal(session.cache, holder)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            opened.abandon()
        raise
    finally:
        session.blobs.journal = None
    opened.remove()


def trees_of(dataset: Dataset) -> list[str]:
    splits = dataset.read.get("splits", ())
    return [folder_name(dataset), *(arrays_name(dataset, split) for split in splits)]


def pins_of(dataset: Dataset) -> list[str]:
    pieces = (piece for file in dataset.files for piece in (file, *file.contents))
    return list(dict.fromkeys(holds.pin_line(piece.pin) for piece in pieces))


def hashes_in(root: Path, pins: Iterable[str]) -> set[str]:
    """The sha256 for each pin of a hold, where it is known."""
    from dsfetch.store.blobs import read_alias

    return {read_alias(root, pin) if "-" in pin else pin for pin in pins} - {""}


def hashes_held(root: Path, some: Iterable[Hold]) -> set[str]:
    return hashes_in(root, (pin for one in some for pin in one.pins or ()))


def _holder(session: Session, dataset: Dataset) -> Holder:
    return Holder(dataset.name, dataset.version, place_of(session, dataset.full_name))


def _key(dataset: Dataset) -> str:
    if isinstance(dataset.files, LongList):  # so that the list need not be read
        return f"{dataset.files.sha256} {dict(dataset.read)}"
    return " ".join(trees_of(dataset))


def _note_unrecorded(session: Session, trees: list[str], pins: list[str]) -> None:
    """Files that are here with no hold came from an older dsfetch. Anyone may need them."""
    from dsfetch.store.blobs import Blob

    home = session.cache.home
    blobs = (Blob(home, sha256) for sha256 in hashes_in(home, pins))
    stored = {
        b.sha256 for b in blobs if os.path.exists(b.location) and b not in session.blobs.added
    }
    made = {name for name in trees if (home / name).exists()}
    if stored or made:
        others = holds.everything(home)
        stored -= hashes_held(home, others)
        made -= {name for other in others for name in other.trees}
    if stored or made:
        key = os.urandom(8).hex()
        holds.write(session.cache, Holder(holds.UNRECORDED), key, sorted(made), sorted(stored))
