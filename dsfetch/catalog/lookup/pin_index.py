"""Which registered files could these bytes be, and which does this URL hold?"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

from dsfetch.archives.kinds import unpacked_name
from dsfetch.catalog import trust
from dsfetch.catalog.lookup.candidates import inner_files, plain_name, traits_in, traits_of
from dsfetch.catalog.lookup.prebuilt import keys_of, shipped_index, shipped_sites, sites_in
from dsfetch.catalog.lookup.url_normalisation import request_key, site_in, url_key
from dsfetch.catalog.registry import MORE, Registry, shipped_entry
from dsfetch.digest import HEX_LENGTHS, Digest
from dsfetch.model import Entry, FileSpec, Provenance
from dsfetch.redaction import only_harmless


class Match(NamedTuple):
    entry: Entry
    file: FileSpec
    piece: FileSpec  # the file itself, or one of its contents

    @property
    def provenance(self) -> Provenance:
        return self.entry.provenance

    @property
    def is_content(self) -> bool:
        return self.piece is not self.file


_ByUrl = defaultdict[str, list[Match]]


class LabPins(Protocol):
    def sites(self) -> set[str]: ...

    def entries_for(self, url: str) -> Iterator[Entry]: ...


class PinIndex:
    """Each entry is read when a question first needs it. Any thread may ask."""

    def __init__(self, registry: Registry, labs: Callable[[], LabPins] | None = None) -> None:
        self._registry, self._labs = registry, labs
        self._of_labs: dict[int, _ByUrl] = {}  # by the id of an entry
        self._lock = threading.RLock()
        self._by_key: defaultdict[str, list[Match]] = defaultdict(list)
        self._by_url: defaultdict[str, list[Match]] = defaultdict(list)
        self._keyed: set[str] = set()
        self._with_urls: set[tuple[str, bool]] = set()

    def has_size(self, size: int) -> bool:
        return any(str(size) in traits for _, traits in self._traits)

    def algorithms(self, name: str, size: int, head: bytes, *, thorough: bool = False) -> set[str]:
        """The hashes that could show what a file is. None, if it can be ruled out unread."""
        shown = traits_in(name, size, head)
        found = {algorithm for algorithm, traits in self._traits if not traits.isdisjoint(shown)}
        return found.union(HEX_LENGTHS) if thorough else found

    def matches(self, digest: Digest) -> list[Match]:
        """Those of the wider registry count only where there is no other."""
        found = (match for value in digest.hashes.values() for match in self.with_hash(value))
        met = list({id(m.piece): m for m in found if digest.meets(m.piece.pin)}.values())
        return [match for match in met if match.provenance is not Provenance.WIDER] or met

    def same_name(self, name: str) -> list[Match]:
        return self._with_key(f"={plain_name(name)}")

    def by_start(self, name: str, sha256: str) -> list[Match]:
        """The files with no pin that have this name, and whose hashes start like this one."""
        return [
            match
            for match in self.same_name(name)
            if (start := match.piece.sha256_start)
            and sha256.startswith(start.hex)
            and trust.may_know_by_name(match.provenance)
        ]

    def packed_in(self, name: str) -> dict[str, list[str]]:
        """The datasets that read a file of this name but pin only its archive, with their archives.

        This parses every entry but the wider ones, so it is only for explaining a failure.
        """
        return self._by_inner_name.get(plain_name(unpacked_name(name)), {})

    @cached_property
    def _by_inner_name(self) -> dict[str, dict[str, list[str]]]:
        found: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for entry in self._registry.entries(self._registry.names()):
            for inner, archives in inner_files(entry):
                found[plain_name(unpacked_name(inner))].setdefault(entry.full_name, archives)
        return found

    def with_hash(self, value: str) -> list[Match]:
        """By any of a file's hashes, in hex."""
        return self._with_key(value) if value.isalnum() else []

    def at_url(self, url: str, *, offline: bool) -> list[Match]:
        """The files that entries list at a URL, however it is spelt. The best comes first."""
        if not (key := url_key(url)):
            return []
        labs = self._labs if self._registry.labs else None
        of_labs = list(labs().entries_for(url)) if labs else []  # this may wait for the network
        with self._lock:
            for name in shipped_index().entries_with(key):
                self._add_urls(name, is_shipped=True)
            for name in self._own_by_site.get(site_in(url), ()):
                self._add_urls(name, is_shipped=False)
            found = list(self._by_url.get(key, ()))
            for entry in of_labs:
                if id(entry) not in self._of_labs:
                    self._of_labs[id(entry)] = _add_urls_of(entry, defaultdict(list))
                found += self._of_labs[id(entry)].get(key, ())
        exact = _exact_key(url) if found else ""
        usable = (
            match
            for match in found
            if trust.answers_for_url(match.provenance, offline=offline)
            # A recorded reply may be a page, and the same URL with a download flag its file.
            and (not match.file.headers or exact in map(_exact_key, match.file.urls))
        )
        # In rare cases two spellings hold different files.
        return sorted(usable, key=lambda match: (self._rank(match), url not in match.file.urls))

    def sites(self, *, offline: bool) -> set[str]:
        """Those at which `at_url` may find something."""
        provenance = self._registry.provenance
        of_labs = self._labs().sites() if self._labs and self._registry.labs else set()
        return (
            shipped_sites()
            | of_labs
            | {
                site
                for site, names in self._own_by_site.items()
                if any(trust.answers_for_url(provenance(name), offline=offline) for name in names)
            }
        )

    def _rank(self, match: Match) -> tuple[int, bool, float]:
        # Some URLs that a main entry only tries are known to hold a file of its NAME-more.
        is_more = match.provenance is Provenance.WIDER and match.entry.name.endswith(MORE)
        rank = Provenance.MAIN if is_more else match.provenance
        if match.provenance is Provenance.BUNDLE:  # the newest recording first
            return len(Provenance), True, -self._mtime(match.entry)
        return rank, not is_more, 0

    def _mtime(self, entry: Entry) -> float:
        return os.path.getmtime(self._registry.source(entry.full_name))

    def _with_key(self, key: str) -> list[Match]:
        with self._lock:
            _ = self._traits  # which reads the user's own entries
            for name in shipped_index().entries_with(key):
                if name not in self._keyed and not self._registry.hides(name):
                    self._add_keys(self._registry.entry(name))
            return sorted(self._by_key.get(key, ()), key=lambda match: match.entry.name)

    @cached_property
    def _traits(self) -> list[tuple[str, set[str]]]:
        """For each algorithm, what shows that it is worth computing."""
        own: defaultdict[str, set[str]] = defaultdict(set)
        for entry in self._registry.entries(self._registry.own_names()):
            self._add_keys(entry)
            for file in entry.files:
                for piece in (file, *file.contents):
                    found = traits_of(piece, is_content=piece is not file, is_wider=False)
                    own[piece.pin.algorithm].update(found)
        return [*own.items(), *shipped_index().traits.items()]

    @cached_property
    def _own_by_site(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for entry in self._registry.entries(self._registry.own_names(), with_files=False):
            for site in () if entry.provenance is Provenance.LAB else sites_in(entry.files):
                names[site].append(entry.full_name)
        return names

    def _add_keys(self, entry: Entry) -> None:
        self._keyed.add(entry.full_name)
        for file in entry.files:
            for key, piece in keys_of(file, is_wider=entry.provenance is Provenance.WIDER):
                self._by_key[key].append(Match(entry, file, piece))

    def _add_urls(self, name: str, *, is_shipped: bool) -> None:
        """A shipped entry's URLs count even where another entry has taken its name."""
        if (name, is_shipped) in self._with_urls:
            return
        self._with_urls.add((name, is_shipped))
        if entry := shipped_entry(name) if is_shipped else self._registry.readable(name):
            _add_urls_of(entry, self._by_url)


def _add_urls_of(entry: Entry, by_url: _ByUrl) -> _ByUrl:
    for file in entry.files:
        urls = trust.urls_answered(file, entry.provenance)
        for key in filter(None, dict.fromkeys(map(url_key, urls))):
            by_url[key].append(Match(entry, file, file))
    return by_url


def _exact_key(url: str) -> str:
    return request_key(only_harmless(url).url)
