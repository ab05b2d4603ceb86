"""The datasets of one offer, as the pages list and search them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from dsfetch.catalog.lookup.prebuilt import row_of, shipped_index
from dsfetch.catalog.trust import is_shipped
from dsfetch.fetching.cache_status import can_share
from dsfetch.model import Entry, Provenance, loose, split_name
from dsfetch.resolving.addresses import without_branches
from dsfetch.server.offer import Offer
from dsfetch.server.pages.file_tree import FileTree
from dsfetch.text import human_size, total_size

_SAMPLE = 32  # files that are looked for, to say whether a dataset is in the cache
_FRESH = 2  # seconds for which that answer is kept


class Group(IntEnum):
    OWN = 0
    CACHED = 1
    ON_REQUEST = 2


class Row(NamedTuple):
    name: str
    title: str
    description: str
    size: str
    words: str  # all that a search looks in
    versions: Sequence[Entry] = ()  # the current one first; none for an unused wider entry
    group: Group = Group.ON_REQUEST


class Catalogue:
    """It takes what has not changed from an earlier one. One thread at a time may use it."""

    def __init__(self, offer: Offer, earlier: Catalogue | None) -> None:
        self.offer = offer
        versions: dict[str, list[Entry]] = {}
        for entry in reversed(offer.entries().entries):
            versions.setdefault(loose(entry.name), []).append(entry)
        self._rows = dict(_wider_rows())
        for name in offer.session.registry.names():  # also if it is withheld
            self._rows.pop(loose(name), None)
        for key, entries in versions.items():
            if entries[0].provenance is Provenance.HUB:  # commits have no order; a branch has one
                entries.sort(key=lambda entry: without_branches(entry).addresses == entry.addresses)
            row = earlier._rows.get(key) if earlier else None
            if row is None or row.versions != entries:
                row = _row(row_of(entries[0]), title_of(entries[0]), entries)
            self._rows[key] = row
        self._grouped: list[Row] = []
        self._grouped_at = -float("inf")
        self._trees: dict[tuple[str, str], FileTree] = {}
        self._sizes: dict[str, str] = {}
        for (name, variant), tree in earlier._trees.items() if earlier else ():
            if self.entry(name) == tree.dataset.entry:
                self._trees[name, variant] = tree

    def rows(self) -> list[Row]:
        """By group, and then by title. An offline server lists only what it has."""
        if time.monotonic() - self._grouped_at > _FRESH:
            rows = [row._replace(group=self._group_of(row)) for row in self._rows.values()]
            if self.offer.session.settings.offline:
                rows = [row for row in rows if row.group is not Group.ON_REQUEST]
            self._grouped = sorted(rows, key=lambda row: (row.group, row.title.casefold()))
            self._grouped_at = time.monotonic()
        return self._grouped

    def search(self, query: str) -> list[Row]:
        words, whole = [loose(word) for word in query.split()], loose(query)
        found = self.rows()
        for word in words:
            found = [row for row in found if word in row.words]

        def rank(row: Row) -> tuple[bool, Group, bool, bool]:
            title = loose(row.title)
            return title != whole, row.group, not title.startswith(whole), whole not in title

        return sorted(found, key=rank) if words else found

    def versions(self, name: str) -> Sequence[Entry]:
        if (row := self._rows.get(loose(name))) is None:
            return ()
        if row.versions:
            return row.versions
        entry = self.offer.session.registry.readable(row.name)
        return [entry] if entry and self.offer.allows(entry) else []

    def entry(self, text: str) -> Entry | None:
        """The one that NAME[@VERSION] means."""
        name, version, variant = split_name(text)
        entries = () if variant else self.versions(name)
        return next((e for e in entries if version.casefold() in ("", e.version.casefold())), None)

    def tree(self, entry: Entry, variant: str) -> FileTree:
        key = entry.full_name, variant or next(iter(entry.variants), "")
        if key not in self._trees:
            self._trees[key] = FileTree(entry.choose(variant))
        return self._trees[key]

    def size_of(self, entry: Entry) -> str:
        if entry.full_name not in self._sizes:
            self._sizes[entry.full_name] = _size_in(row_of(entry))
        return self._sizes[entry.full_name]

    def _group_of(self, row: Row) -> Group:
        if not row.versions:
            return Group.ON_REQUEST
        entry = row.versions[0]
        if not is_shipped(entry.provenance) and entry.provenance is not Provenance.HUB:
            return Group.OWN
        places = range(0, len(entry.files), len(entry.files) // _SAMPLE + 1)
        is_here = any(can_share(self.offer.session, [entry.files[at]]) for at in places)
        return Group.CACHED if is_here else Group.ON_REQUEST


def title_of(entry: Entry) -> str:
    """People know a hub's repository by its address. Its name is one that dsfetch made up."""
    is_listing = entry.provenance is Provenance.HUB and entry.addresses
    return entry.addresses[0].partition("@")[0] if is_listing else entry.name


def _size_in(facts: dict[str, Any]) -> str:
    size = facts["size"]
    return human_size(size) if facts["size_is_exact"] else total_size([size, None])


@cache
def _wider_rows() -> dict[str, Row]:
    rows = shipped_index().rows
    return {loose(name): _row(facts, name) for name, facts in rows.items() if not facts["gated"]}


def _row(facts: dict[str, Any], title: str, versions: Sequence[Entry] = ()) -> Row:
    name, description = facts["name"], facts["description"]
    words = (name, title, description, facts["kind"], *facts["variants"])
    words += tuple(entry.full_name for entry in versions)
    description = "" if description == title else description
    return Row(name, title, description, _size_in(facts), loose("\n".join(words)), versions)
