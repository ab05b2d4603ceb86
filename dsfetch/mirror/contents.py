"""Which files a mirror holds, and at which paths."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.index import Index, Listed
from dsfetch.catalog.packs import Pack, packs_of
from dsfetch.catalog.registry import Provenance
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, FileSpec
from dsfetch.store.blobs import Blob, Held
from dsfetch.text import some
from dsfetch.workspace.cache_keys import variants_of
from dsfetch.workspace.hub.choosing import resolve
from dsfetch.workspace.keeping.inventory import names_in_use
from dsfetch.workspace.pinning import settled
from dsfetch.workspace.presence import Presence, presence
from dsfetch.workspace.session import Session


class Share(NamedTuple):
    entry: Dataset
    files: list[FileSpec]
    is_current: bool  # the version that the bare name means here


def choose(session: Session, names: Sequence[str], *, include_gated: bool) -> list[Share]:
    """Named datasets with their usual files and any others cached; or else, all that is cached."""
    registry = session.registry
    wanted: dict[str, set[str]] = {}
    named: dict[str, Dataset] = {}
    narrowed: set[str] = set()  # by a path in an address
    for dataset in (resolve(session, name) for name in names):
        wanted.setdefault(name := dataset.full_name, set()).update(f.name for f in dataset.select())
        named[name] = (
            dataset._replace(asked="", within="") if dataset.asked else registry.entry(name)
        )
        narrowed.update([name] * bool(dataset.within))
    shares = []
    for entry in named.values() if names else registry.entries(names_in_use(session)):
        usual = wanted.get(entry.full_name, ())
        levels = presence(session, entry)
        cached = {name for name, level in levels.items() if level >= Presence.CONTENT}
        chosen = set(usual) if entry.full_name in narrowed else cached.union(usual)
        files = [file for file in entry.files if file.name in chosen]
        dropped = sorted(name for name, level in levels.items() if level is Presence.UNPACKED)
        if dropped and not names:
            progress.warn(
                f"Left out {some(dropped)}: only the unpacked files are cached. "
                f"Name {entry.name} in the command to download it."
            )
        if files and entry.manual and not include_gated:
            title = next(iter(entry.addresses), entry.name)
            message = f"{title} needs a login, and its terms may forbid sharing it."
            hint = "If everyone who can read the copy has accepted them, add --include-gated."
            if names:
                raise UsageError(message, hint=hint)
            progress.warn(f"{message} It is left out. {hint}")
        elif files:
            entry = settled(session, entry, files)
            files = [file for file in entry.files if file.name in chosen]
            shares.append(Share(entry, files, _is_current(session, entry)))
    return sorted(shares, key=lambda share: not share.is_current)


def _is_current(session: Session, entry: Dataset) -> bool:
    registry = session.registry
    if (
        not registry.knows(entry.full_name)
        or registry.provenance(entry.full_name) is Provenance.HUB
    ):
        return len(entry.addresses) > 1  # a branch leads to it
    current = registry.readable(entry.name, with_files=False)
    return not current or current.version == entry.version


def named_path(dataset: str, file: FileSpec) -> str:
    return f"{dataset}/{file.name}"


def hash_paths(listed: Listed) -> list[str]:
    """Where clients look for bytes that are not under a name: by whichever hash they pin."""
    return [f"by-hash/{value}" for value in dict.fromkeys((listed.sha256, listed.pin))]


def by_name(index: Index, entry: Dataset) -> set[str]:
    """The files of an entry that lie under their names. Those of other versions lie by hash."""
    current = index.datasets.get(entry.name, entry)
    pins = {file.name: file.pin for file in current.files}
    return {file.name for file in entry.files if pins.get(file.name) == file.pin}


def packs_for(entry: Dataset) -> list[Pack]:
    return [pack for dataset in variants_of(entry) for pack in packs_of(dataset.files)]


def pack_bytes(session: Session, pack: Pack) -> bytes | None:
    """None if the cache lacks a member."""
    pieces = []
    for member in pack.members:
        if (found := session.blobs.read_small(member.pin)) is None:
            return None
        pieces.append(found[1])
    return b"".join(pieces)


def placements(dataset: str, held: Held, *, is_named: bool) -> Iterator[tuple[str, Listed, Blob]]:
    for piece, blob in held.pieces:
        listed = Listed(blob.sha256, os.path.getsize(blob.location), dataset, piece.pin.hex[:64])
        for path in (
            hash_paths(listed)
            if held.content_only or not is_named
            else [named_path(dataset, piece)]
        ):
            yield path, listed, blob
