"""What a server offers. A request's path is only ever a key to look up, never a path on disk."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dsfetch.catalog.index import Index
from dsfetch.catalog.lookup.prebuilt import shipped_index
from dsfetch.catalog.packs import Pack
from dsfetch.errors import UsageError
from dsfetch.gating import why_gated
from dsfetch.mirror import contents
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session


class Offered(NamedTuple):
    entry: Entry
    file: FileSpec
    is_published: bool  # and not only what another file unpacks to


class Version:
    """One entry, with its files by name and by hash. Offers share it until the entry changes."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.named = {file.name: file for file in entry.files}
        self.hashed = {value: file for file in entry.files for value in file.hashes.values()}
        parts = (part for file in entry.files for part in file.contents)
        self.contents = {value: part for part in parts for value in part.hashes.values()}
        self.packs = {pack.path: pack for pack in contents.packs_for(entry)}


class Listed(NamedTuple):
    version: Version
    shared: Entry | None  # as an index has it; None if it is withheld


class Replaced(NamedTuple):
    """An entry that has given way to another. Clients that have begun it can finish it by hash."""

    version: Version
    until: float


class Offer:
    """Every registered file, at one moment. Of the wider registry, it lists only what is used."""

    def __init__(
        self,
        session: Session,
        datasets: Mapping[str, Sequence[Listed]],
        replaced: Sequence[Replaced],
        last: Offer | None,
        *,
        include_gated: bool,
    ) -> None:
        """Each dataset's current version comes first."""
        self.session, self.include_gated = session, include_gated
        self.datasets, self.replaced = datasets, replaced
        self._unused = set(session.registry.wider_names()) - datasets.keys()
        self._asked_for: dict[str, list[Version]] = {}  # of those
        self._versions = [one.version for versions in datasets.values() for one in versions]
        is_same = last is not None and last.datasets == datasets
        self._index: Index = last.entries() if last and is_same else _index_of(datasets)

    def entries(self) -> Index:
        """With no files. It is shared, so it must not be changed."""
        return self._index

    def allows(self, entry: Entry, files: Sequence[FileSpec] | None = None) -> bool:
        """Ask each time: a file may have become gated a moment ago."""
        return self.include_gated or not why_gated(self.session, entry, files)

    def pack_at(self, path: str) -> tuple[Entry, Pack] | None:
        return next(((v.entry, v.packs[path]) for v in self._by_hash() if path in v.packs), None)

    def file_at(self, path: str) -> Offered | None:
        """At by-hash/HEX, NAME/FILE or NAME@VERSION/FILE."""
        folder, _, file_name = path.partition("/")
        if folder == "by-hash":
            return self.with_hash(file_name)
        name, _, wanted = folder.partition("@")
        listed = [one.version for one in self.datasets.get(name, ()) if one.shared]
        for version in listed or self._wider(name):
            if wanted in ("", version.entry.version) and (file := version.named.get(file_name)):
                return Offered(version.entry, file, True)
        return None

    def with_hash(self, value: str) -> Offered | None:
        names = shipped_index().entries_with(value) if value.isalnum() else ()
        found = []
        for version in (*self._by_hash(), *(one for name in names for one in self._wider(name))):
            if file := version.hashed.get(value):
                found.append(Offered(version.entry, file, True))
            elif part := version.contents.get(value):
                found.append(Offered(version.entry, part, False))
        found.sort(key=lambda one: (not one.is_published, one.entry.provenance))
        return next((one for one in found if self.allows(one.entry, _source_of(one))), None)

    def _by_hash(self) -> Iterator[Version]:
        yield from self._versions
        yield from (old.version for old in self.replaced if time.monotonic() < old.until)

    def _wider(self, name: str) -> list[Version]:
        if name in self._unused and name not in self._asked_for:
            with suppress(UsageError):
                self._asked_for[name] = [Version(self.session.registry.entry(name))]
        return self._asked_for.get(name, [])


def _index_of(datasets: Mapping[str, Sequence[Listed]]) -> Index:
    index = Index()
    for versions in datasets.values():
        own = Index()  # since adding a hub's entry looks at all the others
        for entry in filter(None, (one.shared for one in versions)):
            own.add_entry(entry, is_current=False)
        index.datasets |= own.datasets
        index.versions |= own.versions
    return index


def _source_of(found: Offered) -> list[FileSpec]:
    """The published files that it is, or is unpacked from."""
    if found.is_published:
        return [found.file]
    return [file for file in found.entry.files if found.file in file.contents]
