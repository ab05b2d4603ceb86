"""Which registered files could these bytes be, and which does this URL hold?"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from dsfetch.catalog.lookup.clues import clues_in, clues_to, plain_name
from dsfetch.catalog.lookup.prebuilt import keys_of, shipped_index, sites_in
from dsfetch.catalog.lookup.signatures import split_secrets
from dsfetch.catalog.lookup.spellings import request_key, site_in, url_key
from dsfetch.catalog.registry import MORE, Provenance, Registry
from dsfetch.digest import FIRST_DOWNLOAD, HEX_LENGTHS, Digest
from dsfetch.model import Dataset, FileSpec


class Match(NamedTuple):
    dataset: Dataset
    file: FileSpec
    piece: FileSpec  # the file itself, or one of its contents
    provenance: Provenance

    @property
    def is_content(self) -> bool:
        return self.piece is not self.file


class PinIndex:
    """Each entry is read when a question first needs it. Any thread may ask."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._shipped = shipped_index()
        self._lock = threading.RLock()
        self._by_key: defaultdict[str, list[Match]] = defaultdict(list)
        self._by_url: defaultdict[str, list[Match]] = defaultdict(list)
        self._keyed: set[str] = set()
        self._with_urls: set[tuple[str, bool]] = set()

    def has_size(self, size: int) -> bool:
        return any(str(size) in clues for _, clues in self._clues)

    def algorithms(self, name: str, size: int, head: bytes, *, thorough: bool = False) -> set[str]:
        """The hashes that could show what a file is. None, if it can be ruled out unread."""
        shown = clues_in(name, size, head)
        found = {algorithm for algorithm, clues in self._clues if not clues.isdisjoint(shown)}
        return found.union(HEX_LENGTHS) if thorough else found

    def matches(self, digest: Digest) -> list[Match]:
        """Those of the wider registry count only where there is no other."""
        found = (match for value in digest.hashes.values() for match in self.with_hash(value))
        met = list({id(m.piece): m for m in found if digest.meets(m.piece.pin)}.values())
        return [match for match in met if match.provenance is not Provenance.WIDER] or met

    def same_name(self, name: str) -> list[Match]:
        return self._with_key(f"={plain_name(name)}")

    def with_hash(self, value: str) -> list[Match]:
        """By any of a file's hashes, in hex."""
        return self._with_key(value) if value.isalnum() else []

    def at_url(self, url: str, *, bundles: bool) -> list[Match]:
        """The files that entries list at a URL, however it is spelt. The best comes first."""
        if not (key := url_key(url)):
            return []
        with self._lock:
            for name in self._shipped.entries_with(key):
                self._add_urls(name, is_shipped=True)
            for name in self._own_by_site.get(site_in(url), ()):
                self._add_urls(name, is_shipped=False)
            found = self._by_url.get(key, [])
        exact = request_key(split_secrets(url)[0])
        usable = (
            match
            for match in found
            if (bundles or match.provenance is not Provenance.BUNDLE)
            # A recorded reply may be a page, and the same URL with a download flag its file.
            and (not match.file.headers or exact in map(request_key, match.file.urls))
        )
        # In rare cases two spellings hold different files.
        return sorted(usable, key=lambda match: (self._rank(match), url not in match.file.urls))

    def sites(self, *, bundles: bool) -> set[str]:
        """Those at which `at_url` may find something."""
        provenance = self._registry.provenance
        return set(self._shipped.sites) | {
            site
            for site, names in self._own_by_site.items()
            if bundles or any(provenance(name) is not Provenance.BUNDLE for name in names)
        }

    def _rank(self, match: Match) -> tuple[int, bool, float]:
        # Some URLs that a main entry only tries are known to hold a file of its NAME-more.
        is_more = match.provenance is Provenance.WIDER and match.dataset.name.endswith(MORE)
        rank = Provenance.MAIN if is_more else match.provenance
        if match.provenance is Provenance.BUNDLE:  # the newest recording first
            return len(Provenance), True, -self._mtime(match.dataset)
        return rank, not is_more, 0

    def _mtime(self, dataset: Dataset) -> float:
        return os.path.getmtime(self._registry.source(dataset.full_name))

    def _with_key(self, key: str) -> list[Match]:
        with self._lock:
            _ = self._clues  # which reads the user's own entries
            for name in self._shipped.entries_with(key):
                if name not in self._keyed and not self._registry.hides(name):
                    self._add_keys(self._registry.entry(name))
            return sorted(self._by_key.get(key, ()), key=lambda match: match.dataset.name)

    @cached_property
    def _clues(self) -> list[tuple[str, set[str]]]:
        """For each algorithm, what shows that it is worth computing."""
        own: defaultdict[str, set[str]] = defaultdict(set)
        for entry in self._registry.entries(self._registry.own_names()):
            self._add_keys(entry)
            for file in entry.files:
                for piece in (file, *file.contents):
                    found = clues_to(piece, is_content=piece is not file, is_wider=False)
                    own[piece.pin.algorithm].update(found)
        return [*own.items(), *self._shipped.clues.items()]

    @cached_property
    def _own_by_site(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for entry in self._registry.entries(self._registry.own_names(), with_files=False):
            for site in sites_in(entry.files):
                names[site].append(entry.full_name)
        return names

    def _add_keys(self, entry: Dataset) -> None:
        self._keyed.add(entry.full_name)
        provenance = self._registry.provenance(entry.full_name)
        for file in entry.files:
            for key, piece in keys_of(file, is_wider=provenance is Provenance.WIDER):
                self._by_key[key].append(Match(entry, file, piece, provenance))

    def _add_urls(self, name: str, *, is_shipped: bool) -> None:
        """A shipped entry's URLs count even where another entry has taken its name."""
        if (name, is_shipped) in self._with_urls:
            return
        self._with_urls.add((name, is_shipped))
        registry = self._registry
        entry, provenance = (
            registry.shipped(name)
            if is_shipped
            else (registry.readable(name), registry.provenance(name))
        )
        if entry is None:
            return
        for file in (file for file in entry.files if FIRST_DOWNLOAD not in file.hashes):
            for key in filter(None, dict.fromkeys(map(url_key, file.urls))):
                self._by_url[key].append(Match(entry, file, file, provenance))
