"""What a server offers. A request's path is only ever a key to look up, never a path on disk."""

from __future__ import annotations

from typing import NamedTuple

from dsfetch.catalog.index import Index
from dsfetch.catalog.packs import Pack
from dsfetch.mirror import contents
from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.keeping.inventory import names_in_use
from dsfetch.workspace.session import Session


class Offered(NamedTuple):
    dataset: Dataset
    file: FileSpec
    is_published: bool  # and not only what another file unpacks to


class Offer:
    """Every registered file. An entry of the wider registry is listed only once it is in use."""

    def __init__(self, session: Session, *, include_gated: bool) -> None:
        self._session, self._include_gated = session, include_gated
        self._wider = set(session.registry.wider_names())
        self._entries: dict[str, list[Dataset]] = {}
        self._named: dict[str, Offered] = {}
        self._packs: dict[str, Pack] = {}
        self.entries()

    def entries(self) -> Index:
        index = Index()
        for name in names_in_use(self._session):
            for entry in self._versions_of(name):
                index.add_entry(entry, is_current=False)
        return index

    def index(self) -> Index:
        index = self.entries()
        for entry in index.entries:
            named = contents.by_name(index, entry)
            for file in entry.files:
                if held := self._session.blobs.held(file):
                    placed = contents.placements(entry.name, held, is_named=file.name in named)
                    index.files |= {path: listed for path, listed, _ in placed}
        return index

    def pack_at(self, path: str) -> Pack | None:
        return self._packs.get(path)

    def file_at(self, path: str) -> Offered | None:
        folder, _, name = path.partition("/")
        if folder == "by-hash":
            matches = [m for m in self._session.pins.with_hash(name) if self._allows(m.dataset)]
            best = min(matches, key=lambda m: (m.is_content, m.provenance), default=None)
            return best and Offered(best.dataset, best.piece, not best.is_content)
        if folder in self._wider:
            self._versions_of(folder)
        return self._named.get(path)

    def _versions_of(self, name: str) -> list[Dataset]:
        if name not in self._entries:
            entries = list(filter(self._allows, self._session.registry.entries([name])))
            for entry in entries:  # the current version comes first
                self._packs |= {pack.path: pack for pack in contents.packs_for(entry)}
                for file in entry.files:
                    path = contents.named_path(entry.name, file)
                    self._named.setdefault(path, Offered(entry, file, True))
            self._entries[name] = entries
        return self._entries[name]

    def _allows(self, entry: Dataset) -> bool:
        return self._include_gated or not entry.manual
