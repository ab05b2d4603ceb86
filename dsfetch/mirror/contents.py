"""Which files a mirror holds, and at which paths."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.index import Index, Listed
from dsfetch.catalog.packs import Pack, packs_of
from dsfetch.catalog.trust import is_shipped
from dsfetch.digest import key_of
from dsfetch.errors import UsageError
from dsfetch.fetching.cache_status import CacheStatus, cache_status_of
from dsfetch.fetching.urls import dataset_at_url, file_at
from dsfetch.folders.inventory import names_in_use
from dsfetch.folders.pinning import settled
from dsfetch.gating import fit_to_store, why_gated
from dsfetch.model import UNREGISTERED, Dataset, Entry, FileSpec, Provenance
from dsfetch.resolving.addresses import without_branches
from dsfetch.resolving.names import check_all_is_listed, dataset_or_file, resolve
from dsfetch.session import Session
from dsfetch.store.blobs import Blob, StoredFile
from dsfetch.text import some

_INCLUDE_GATED = "If everyone who can read the copy may have it, add --include-gated."


class Share(NamedTuple):
    entry: Entry
    files: list[FileSpec]
    is_current: bool  # the version that the bare name means here


def choose(
    session: Session, names: Sequence[str], *, include_gated: bool, dry_run: bool = False
) -> list[Share]:
    """Named datasets with their usual files and any others cached; or else, all that is cached."""
    registry = session.registry
    wanted: dict[str, set[str]] = {}
    named: dict[str, Entry] = {}
    narrowed: set[str] = set()  # by a path in an address
    for dataset in (_dataset(session, name) for name in names):
        wanted.setdefault(name := dataset.entry.full_name, set()).update(
            f.name for f in dataset.select()
        )
        named[name] = dataset.entry
        narrowed.update([name] * bool(dataset.within))
    shares = []
    for entry in named.values() if names else registry.entries(names_in_use(session)):
        usual = wanted.get(entry.full_name, ())
        levels = cache_status_of(session, entry.whole())
        cached = {name for name, level in levels.items() if level >= CacheStatus.CONTENT}
        chosen = set(usual) if entry.full_name in narrowed else cached.union(usual)
        files = [file for file in entry.files if file.name in chosen]
        dropped = sorted(name for name, level in levels.items() if level is CacheStatus.UNPACKED)
        if dropped and not names:
            progress.warn(
                f"Left out {some(dropped)}: only the unpacked files are cached. "
                f"Name {entry.name} in the command to download it."
            )
        if files and (why := why_gated(session, entry)) and not include_gated:
            if names:
                raise _refusal(entry, why)
            progress.warn(f"{_refusal(entry, why).message} It is left out. {_INCLUDE_GATED}")
        elif files and dry_run:
            shares.append(Share(entry, files, _is_current(session, entry)))
        elif files:
            shares.append(share_of(session, entry, chosen))
    return sorted(shares, key=lambda share: not share.is_current)


def share_of(session: Session, entry: Entry, names: Collection[str]) -> Share:
    """Some of an entry's files. Those that have no hash yet are downloaded, and get one."""
    entry = settled(session, entry.whole(), [file for file in entry.files if file.name in names])
    return Share(entry, [f for f in entry.files if f.name in names], _is_current(session, entry))


def checked(session: Session, entry: Entry, *, include_gated: bool) -> Entry:
    """After a download, which may have shown that it needs a login: the entry, marked if so."""
    if (why := why_gated(session, entry)) and not include_gated:
        raise _refusal(entry, why)
    if entry.name == UNREGISTERED:
        entry = _with_a_name(entry)
    return entry._replace(gated=True) if why and not entry.is_marked_gated else entry


def as_shared(entry: Entry) -> Entry:
    """As an index lists it."""
    return entry if is_shipped(entry.provenance) else fit_to_store(entry._replace(listed_by=""))


def _dataset(session: Session, text: str) -> Dataset:
    def as_file() -> Dataset:
        return dataset_at_url(session, file_at([text], None))

    dataset = dataset_or_file(session, text, lambda name: resolve(session, name), as_file)
    check_all_is_listed(dataset, dataset.files)
    return dataset


def _with_a_name(entry: Entry) -> Entry:
    """A URL's file travels as a dataset. Each version of it has a name of its own."""
    file = entry.files[0]
    stem = re.sub(r"\W+", "-", file.name).strip("-")[:40].strip("-") or "file"
    return entry._replace(
        name=f"{stem}-{key_of(entry.version, file.pin)[:8]}",
        version="",
        notes="This is what its URL gave. No publisher's hash has verified it.",
    )


def _refusal(entry: Entry, why: str) -> UsageError:
    name = entry.files[0].name if entry.name == UNREGISTERED else entry.name
    return UsageError(f"{next(iter(entry.addresses), name)} {why}.", hint=_INCLUDE_GATED)


def _is_current(session: Session, entry: Entry) -> bool:
    registry = session.registry
    if entry.name == UNREGISTERED:
        return True
    if (
        not registry.knows(entry.full_name)
        or registry.provenance(entry.full_name) is Provenance.HUB
    ):
        return without_branches(entry).addresses != entry.addresses  # a branch leads to it
    current = registry.readable(entry.name, with_files=False)
    return not current or current.version == entry.version


def named_path(dataset: str, file: FileSpec) -> str:
    return f"{dataset}/{file.name}"


def hash_paths(listed: Listed) -> list[str]:
    """Where clients look for bytes that are not under a name: by whichever hash they pin."""
    return [f"by-hash/{value}" for value in dict.fromkeys((listed.sha256, listed.pin))]


def by_name(index: Index, entry: Entry) -> set[str]:
    """The files of an entry that lie under their names. Those of other versions lie by hash."""
    current = index.datasets.get(entry.name, entry)
    pins = {file.name: file.pin for file in current.files}
    return {file.name for file in entry.files if pins.get(file.name) == file.pin}


def packs_for(entry: Entry) -> list[Pack]:
    return [pack for dataset in variants_of(entry) for pack in packs_of(dataset.files)]


def pack_bytes(session: Session, pack: Pack) -> bytes | None:
    """None if the cache lacks a member."""
    pieces = []
    for member in pack.members:
        if (found := session.blobs.read_small(member.pin)) is None:
            return None
        pieces.append(found.data)
    return b"".join(pieces)


def placements(
    dataset: str, stored: StoredFile, *, is_named: bool
) -> Iterator[tuple[str, Listed, Blob]]:
    for piece, blob in stored.pieces:
        listed = Listed(blob.sha256, os.path.getsize(blob.location), dataset, piece.pin.hex[:64])
        for path in (
            hash_paths(listed)
            if stored.content_only or not is_named
            else [named_path(dataset, piece)]
        ):
            yield path, listed, blob
