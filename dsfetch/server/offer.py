"""What a server offers. A request's path is only ever a key to look up, never a path on disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dsfetch.catalog.index import Index
from dsfetch.catalog.packs import Pack
from dsfetch.folders.inventory import names_in_use
from dsfetch.gating import why_gated
from dsfetch.mirror import contents
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session


class Offered(NamedTuple):
    entry: Entry
    file: FileSpec
    is_published: bool  # and not only what another file unpacks to


class Offer:
    """Every registered file. An entry of the wider registry is listed only once it is in use."""

    def __init__(self, session: Session, *, include_gated: bool) -> None:
        self.session, self.include_gated = session, include_gated
        self._wider = set(session.registry.wider_names())
        self._entries: dict[str, list[Entry]] = {}
        self._named: dict[str, Offered] = {}
        self._packs: dict[str, tuple[Entry, Pack]] = {}
        self.entries()

    def entries(self) -> Index:
        index = Index()
        for name in names_in_use(self.session):
            for entry in filter(self.allows, self._versions_of(name)):
                marked = contents.checked(self.session, entry, include_gated=True)
                index.add_entry(contents.as_shared(marked), is_current=False)
        return index

    def index(self) -> Index:
        index = self.entries()
        for entry in index.entries:
            named = contents.by_name(index, entry)
            for file in entry.files:
                if stored := self.session.blobs.stored(file):
                    placed = contents.placements(entry.name, stored, is_named=file.name in named)
                    index.files |= {path: listed for path, listed, _ in placed}
        return index

    def allows(self, entry: Entry, files: Sequence[FileSpec] | None = None) -> bool:
        """Ask each time: a file may become gated while the server runs."""
        return self.include_gated or not why_gated(self.session, entry, files)

    def pack_at(self, path: str) -> tuple[Entry, Pack] | None:
        return self._packs.get(path)

    def bytes_of(self, entry: Entry, pack: Pack) -> bytes | None:
        return contents.pack_bytes(self.session, pack) if self.allows(entry, pack.members) else None

    def file_at(self, path: str) -> Offered | None:
        folder, _, name = path.partition("/")
        if folder == "by-hash":
            found = self.session.pins.with_hash(name)
            matches = [match for match in found if self.allows(match.entry, [match.file])]
            best = min(matches, key=lambda m: (m.is_content, m.provenance), default=None)
            return best and Offered(best.entry, best.piece, not best.is_content)
        if folder in self._wider:
            self._versions_of(folder)
        return self._named.get(path)

    def _versions_of(self, name: str) -> list[Entry]:
        if name not in self._entries:
            entries = list(filter(self.allows, self.session.registry.entries([name])))
            for entry in entries:  # the current version comes first
                self._packs |= {pack.path: (entry, pack) for pack in contents.packs_for(entry)}
                for file in entry.files:
                    path = contents.named_path(entry.name, file)
                    self._named.setdefault(path, Offered(entry, file, True))
            self._entries[name] = entries
        return self._entries[name]
