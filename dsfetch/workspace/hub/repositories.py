"""Which files a Hugging Face repository has, for a stand-in of the Hub."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.registry import Provenance
from dsfetch.catalog.settings import Options
from dsfetch.digest import is_hex
from dsfetch.errors import DataError, UnavailableError
from dsfetch.hubs import huggingface, stand_in
from dsfetch.hubs.address import Address, HubRefusalError, Said
from dsfetch.hubs.services import entry_of, list_files
from dsfetch.model import Dataset, loose
from dsfetch.workspace.hub.addresses import ask_and_remember, entries_at, remembered, warn_of_part
from dsfetch.workspace.session import Session

_BRIEFLY: Options = {"retries": 0, "timeout": 5}  # where there is an earlier answer to use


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
        self._lookups: dict[str, Future[Repository | None]] = {}
        self._lock = threading.Lock()

    def forget(self) -> None:
        self._lookups = {}

    def find(self, address: Address) -> Future[Repository | None]:
        """In a thread of its own, so that a slow Hub holds up no other request and no exit."""
        with self._lock:
            if (lookup := self._lookups.get(str(address))) is None:
                lookup = self._lookups[str(address)] = Future()
                lookup.set_running_or_notify_cancel()
                threading.Thread(target=self._settle, args=(address, lookup), daemon=True).start()
        return lookup

    def _settle(self, address: Address, lookup: Future[Repository | None]) -> None:
        try:
            if found := self._look_for(address):
                self._lookups.setdefault(str(found.address), lookup)
            else:
                self._lookups.pop(str(address), None)
            lookup.set_result(found)
        except Exception as exc:
            self._lookups.pop(str(address), None)
            lookup.set_exception(exc)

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
                entry, facts = self._ask(address, _BRIEFLY if entries else None)
                return self._widened([(Provenance.HUB, entry)], facts)
            except (UnavailableError, DataError) as error:
                if isinstance(error, HubRefusalError) or not entries:
                    raise
                progress.note(
                    f"The Hub does not answer, so {address} means {entries[0][1].addresses[0]}."
                )
        if entries:
            return self._widened(entries)
        return self._recorded(address, bundles=True) if outlook.trusts_bundles else None

    def _widened(
        self, entries: list[tuple[Provenance, Dataset]], facts: Mapping[str, Any] = {}
    ) -> Repository:
        """The first entry's commit. It may pin only some of the files; the others are added."""
        address = _pinned_address(first := entries[0][1])
        assert address
        same = [pair for pair in entries if pair[1].addresses[0] == first.addresses[0]]
        if all(entry.is_part for _, entry in same):
            whole = remembered(self._session, address)
            if not whole and self._outlook.may_ask:
                with suppress(UnavailableError, DataError, HubRefusalError):
                    whole, facts = self._ask(address, None)
            same += [(Provenance.HUB, whole)] if whole else []
        repository = _repository(address, same, facts)
        warn_of_part(address, [entry for _, entry in same], len(repository.files))
        return repository

    def _ask(self, address: Address, patience: Options | None) -> tuple[Dataset, Mapping[str, Any]]:
        """What `get` means by a branch moves only for --update."""
        moves = self._session.settings.options.get("update", False)
        return ask_and_remember(self._session, address, moves_branch=moves, patience=patience)

    def _recorded(self, address: Address, *, bundles: bool) -> Repository | None:
        asker = _RecordingAsker(self._session, bundles)
        try:
            listing = list_files(address, asker)
        except UnavailableError:
            return None
        entry, source = entry_of(address, listing, "a recording"), asker.used[0]
        entry = entry._replace(manual=entry.manual or source.dataset.manual)
        repository = _repository(listing.address, [(source.provenance, entry)], listing.facts)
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
    address: Address, entries: list[tuple[Provenance, Dataset]], facts: Mapping[str, Any]
) -> Repository:
    files: dict[str, Match] = {}
    for source, entry in entries:
        for file in entry.files:
            files.setdefault(file.name, Match(entry, file, file, source))
    return Repository(address, files, facts, entries[0][1], entries[0][0])
