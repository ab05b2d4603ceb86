"""Which files a Hugging Face repository has, for a stand-in of the Hub."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import Provenance
from dsfetch.digest import is_hex
from dsfetch.errors import DataError, UnavailableError
from dsfetch.hubs import huggingface, stand_in
from dsfetch.hubs.address import Address, HubRefusalError, Said
from dsfetch.hubs.services import entry_of, list_files
from dsfetch.model import Dataset, loose
from dsfetch.workspace.hub.addresses import ask_and_remember, entries_at, remembered
from dsfetch.workspace.session import Session


class Repository(NamedTuple):
    address: Address  # with its commit
    files: dict[str, Match]
    facts: Mapping[str, Any]
    entry: Dataset  # the one that chose the commit
    provenance: Provenance

    def reply(self, question: stand_in.Question) -> stand_in.HubReply | Match:
        commit, files = self.address.revision, (match.file for match in self.files.values())
        if question.route == "info":
            return stand_in.info_reply(self.address, files, self.facts)
        if question.route == "tree":
            return stand_in.tree_reply(question, commit, files)
        return self.files.get(question.address.path) or stand_in.no_such_file(commit)


class Outlook(NamedTuple):
    may_ask: bool  # the Hub itself
    wants_newest: bool  # a branch is asked for again, once a run, unless a project pins it
    trusts_bundles: bool
    renewing: str = ""  # the entry that is being recorded


class Repositories:
    """Any thread may ask. A branch means one commit until `forget`."""

    def __init__(self, session: Session, outlook: Outlook) -> None:
        self._session, self._outlook = session, outlook
        self._known: dict[str, Repository] = {}
        self._asking = threading.Lock()

    def forget(self) -> None:
        self._known = {}

    def find(self, address: Address) -> Repository | None:
        if (found := self._known.get(text := str(address))) is None:
            with self._asking:
                if found := self._known.get(text) or self._look_for(address):
                    self._known[text] = found
                    self._known.setdefault(str(found.address), found)
        return found

    def _look_for(self, address: Address) -> Repository | None:
        outlook = self._outlook
        entries = [
            (provenance, entry)
            for provenance, entry in entries_at(self._session, address)
            if outlook.trusts_bundles or provenance is not Provenance.BUNDLE
            if loose(entry.name) != loose(outlook.renewing) and _pinned_address(entry)
        ]
        if entries and entries[0][0] < Provenance.HUB:
            return self._widened(entries)
        if not outlook.renewing and (recorded := self._recorded(address, bundles=False)):
            return recorded
        is_settled = entries and (not outlook.wants_newest or is_hex(address.revision, "sha1"))
        if outlook.may_ask and not is_settled:
            try:
                entry, listing = ask_and_remember(self._session, address)
                return _repository([(Provenance.HUB, entry)], listing.facts)
            except (UnavailableError, DataError) as error:
                if isinstance(error, HubRefusalError) or not entries:
                    raise
        if entries:
            return _repository(entries)
        return self._recorded(address, bundles=True) if outlook.trusts_bundles else None

    def _widened(self, entries: list[tuple[Provenance, Dataset]]) -> Repository:
        """An entry may pin only some files. The others are those of the same commit."""
        address = _pinned_address(entries[0][1])
        whole = address and remembered(self._session, address)
        if address and not whole and self._outlook.may_ask:
            with suppress(UnavailableError, DataError, HubRefusalError):
                whole, _ = ask_and_remember(self._session, address)
        return _repository(entries + ([(Provenance.HUB, whole)] if whole else []))

    def _recorded(self, address: Address, *, bundles: bool) -> Repository | None:
        asker = _RecordingAsker(self._session, bundles)
        try:
            listing = list_files(address, asker)
        except UnavailableError:
            return None
        entry, source = entry_of(address, listing, "a recording"), asker.used[0]
        entry = entry._replace(manual=entry.manual or source.dataset.manual)
        repository = _repository([(source.provenance, entry)], listing.facts)
        for name, match in repository.files.items():
            if found := asker.match(match.file.urls[0]):  # which has its sha256
                file = match.file._replace(hashes={**match.file.hashes, **found.file.hashes})
                repository.files[name] = found._replace(file=file, piece=file)
        return repository._replace(entry=source.dataset)


class _RecordingAsker:
    def __init__(self, session: Session, bundles: bool) -> None:
        self.used: list[Match] = []
        self._session, self._bundles = session, bundles

    def match(self, url: str) -> Match | None:
        found = self._session.pins.at_url(url, bundles=self._bundles)
        return next(
            (m for m in found if m.provenance in (Provenance.PROJECT, Provenance.BUNDLE)), None
        )

    def json(self, url: str) -> Said:
        if not (match := self.match(url)) or not (blob := self._session.blobs.find(match.file.pin)):
            raise UnavailableError(f"{url} is not recorded.")
        self.used.append(match)
        return Said(200, {}, json.loads(blob.path.read_bytes()))

    def headers(self, url: str, *, follow: bool) -> Said:
        return Said(404, {}, None)

    def needs_login(self, url: str) -> bool:
        return False


def _pinned_address(entry: Dataset) -> Address | None:
    address = huggingface.parse(entry.addresses[0])
    return address if address and is_hex(address.revision, "sha1") else None


def _repository(
    entries: list[tuple[Provenance, Dataset]], facts: Mapping[str, Any] = {}
) -> Repository:
    """The first entry's commit, with the files of each entry that has that commit."""
    (provenance, first), files = entries[0], dict[str, Match]()
    for source, entry in entries:
        for file in entry.files if entry.addresses[0] == first.addresses[0] else ():
            files.setdefault(file.name, Match(entry, file, file, source))
    address = _pinned_address(first)
    assert address
    return Repository(address, files, facts, first, provenance)
