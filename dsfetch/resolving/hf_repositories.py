"""Which files a Hugging Face repository has, for `serve` and `run` to answer as the Hub."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.digest import is_hex
from dsfetch.errors import DataError, UnavailableError
from dsfetch.model import Entry, FileSpec, Provenance, loose
from dsfetch.resolving import hf_listings
from dsfetch.resolving.addresses import (
    BRIEFLY,
    entries_at,
    is_growing,
    only_a_part,
    remember,
    still_holds,
    with_its_rest,
)
from dsfetch.session import Session
from dsfetch.sources import hf_routes, huggingface
from dsfetch.sources.address import Address, HubRefusalError, Response
from dsfetch.sources.services import entry_of, list_files, reading_listing

if TYPE_CHECKING:
    from dsfetch.sources.api_client import WebApiClient


@dataclass(eq=False)
class Repository:
    """What is known of one commit. `Repositories.look_closer` adds to it."""

    address: Address  # by the name that was asked for, and with its commit
    entry: Entry  # the one that chose the commit
    facts: Mapping[str, Any] | None = None  # None until the Hub has been asked for them
    entries: list[Entry] = field(default_factory=list)
    files: dict[str, Match] = field(default_factory=dict)  # by the Hub's own names
    absent: set[str] = field(default_factory=set)
    is_part: bool = True  # so what it does not list may still exist
    has_warned: bool = False
    lookups: dict[str, Lookup] = field(default_factory=dict)  # those of `look_closer`

    def add(self, entries: list[Entry]) -> Repository:
        for entry in entries:
            for file in entry.files:
                self.files.setdefault(huggingface.true_name(file), Match(entry, file, file))
        self.entries = self.entries + entries
        self.is_part = all(entry.is_part for entry in self.entries)  # last: other threads read it
        return self

    def add_the_rest(self) -> None:
        """For when the Hub cannot be asked: an entry may list the files that it does not pin."""
        self.add([whole for whole in map(with_its_rest, self.entries) if not whole.is_part])

    def as_listed(self) -> list[FileSpec]:
        return [huggingface.as_listed(match.file) for match in list(self.files.values())]

    def knows(self, question: hf_routes.Question) -> bool:
        if not self.is_part or question.route in ("refs", "access"):
            return True
        if question.route == "file":
            return question.address.path in self.files or question.address.path in self.absent
        is_described = question.route == "info" and "siblings" in (self.facts or ())
        return is_described and not question.wants_hashes

    def reply(self, question: hf_routes.Question) -> hf_routes.HubReply | Match:
        if not self.knows(question):
            message = only_a_part(question.address, self.entry)
            if not self.has_warned:
                self.has_warned = True
                progress.warn(message)
            return hf_routes.unknown_reply(message)
        commit, facts = self.address.revision, self.facts or {}
        if question.route == "file":
            return self.files.get(question.address.path) or hf_routes.no_such_file(commit)
        if question.route == "refs":
            return hf_routes.refs_reply(commit)
        if question.route == "access":
            return hf_routes.access_reply()
        if self.is_part:
            return hf_routes.description_reply(facts)
        files = self.as_listed()
        if question.route == "info":
            gate = {"gated": "manual"} if self.entry.is_marked_gated and not facts else {}
            return hf_routes.info_reply(self.address, files, {**facts, **gate})
        if question.route == "paths":
            return hf_routes.paths_reply(question, commit, files)
        return hf_routes.tree_reply(question, commit, files)


class LookupPolicy(NamedTuple):
    may_ask: bool  # the Hub itself
    wants_newest: bool  # a branch is asked for again, once a run, unless a project pins it
    trusts_bundles: bool
    renewing: str = ""  # the entry that is being recorded
    file_by_file: bool = False  # a large repository is listed only if its tree is asked for


Lookup = Future[Repository | None]


class Repositories:
    """Any thread may ask. A branch means one commit until `forget`."""

    def __init__(self, session: Session, policy: LookupPolicy) -> None:
        self._session, self._policy = session, policy
        self._lookups: dict[str, Lookup] = {}
        self._unsaved: set[Repository] = set()
        self._lock = threading.Lock()

    def forget(self, address: Address | None = None) -> None:
        if address is None:
            self._lookups = {}
        elif self.has_found(address):
            self._lookups.pop(str(address), None)

    def has_found(self, address: Address) -> bool:
        return bool((lookup := self._lookups.get(str(address))) and lookup.done())

    def trim(self, most: int, most_files: int) -> None:
        """Forget those that were asked for longest ago. Their listings stay in the cache."""
        with self._lock:
            kept: set[Repository] = set()
            count = 0
            for key, lookup in reversed(list(self._lookups.items())):
                if not lookup.done() or lookup.exception() or (found := lookup.result()) is None:
                    continue
                if found not in kept and len(kept) < most and count < most_files:
                    kept.add(found)
                    count += len(found.files) + len(found.lookups)
                elif found not in kept:
                    self._lookups.pop(key, None)
            self._unsaved &= kept

    def save(self) -> None:
        """Keep the files that were looked up one by one."""
        for repository in list(self._unsaved):
            self._save(repository)

    def find(self, address: Address) -> Lookup:
        def look() -> Repository | None:
            if found := self._look_for(address):
                with self._lock:
                    if lookup := self._lookups.get(str(address)):
                        self._lookups.setdefault(str(found.address), lookup)
            return found

        return self._start(self._lookups, str(address), look)

    def look_closer(self, repository: Repository, question: hf_routes.Question) -> Iterator[Lookup]:
        """Ask the Hub for what a question needs and the repository lacks. Wait for each in turn."""
        if not self._policy.may_ask:
            return
        own, name = repository.lookups, question.address.path
        if question.route == "info" and repository.facts is None:
            yield self._start(own, "facts", lambda: self._add_facts(repository))
        if repository.knows(question) or not any(map(is_growing, repository.entries)):
            return
        if question.route == "file":
            yield self._start(own, f"/{name}", lambda: self._add_file(repository, name))
        else:
            yield self._list_all(repository)

    def _start(
        self, lookups: dict[str, Lookup], key: str, look: Callable[[], Repository | None]
    ) -> Lookup:
        """In a thread of its own, so that a slow Hub holds up no other request and no exit."""

        def settle(lookup: Lookup) -> None:
            try:
                if not (found := look()):
                    lookups.pop(key, None)
                lookup.set_result(found)
            except Exception as exc:
                lookups.pop(key, None)
                lookup.set_exception(exc)

        with self._lock:
            known = lookups.pop(key, None)
            lookups[key] = lookup = known or Future()  # the last to be asked for is last
            if not known:
                lookup.set_running_or_notify_cancel()
                threading.Thread(target=settle, args=(lookup,), daemon=True).start()
        return lookup

    def _look_for(self, address: Address) -> Repository | None:
        policy, facts = self._policy, None
        entries = [
            entry
            for entry in entries_at(self._session, address)
            if trust.answers_for_url(entry.provenance, offline=policy.trusts_bundles)
            if loose(entry.name) != loose(policy.renewing) and hf_listings.commit_of(entry)
            if not policy.may_ask or still_holds(self._session, entry)
        ]
        if entries and entries[0].provenance < Provenance.HUB:
            return self._widened(address, entries)
        if not policy.renewing and (recorded := self._recorded(address, bundles=False)):
            return recorded
        is_settled = entries and (not policy.wants_newest or is_hex(address.revision, "sha1"))
        if policy.may_ask and not is_settled:
            try:
                limits, is_whole = BRIEFLY if entries else None, not policy.file_by_file
                entry, said = hf_listings.ask(self._session, address, limits, is_whole=is_whole)
                return self._widened(address, [entry], said)
            except (UnavailableError, DataError) as error:
                if isinstance(error, HubRefusalError) or not entries:
                    raise
                progress.note(
                    f"The Hub does not answer, so {address} means {entries[0].addresses[0]}."
                )
                facts = dict[str, Any]()  # or it would be waited for again
        may_be_recorded = policy.trusts_bundles and all(map(is_growing, entries))
        if may_be_recorded and (recorded := self._recorded(address, bundles=True)):
            return recorded
        return self._widened(address, entries, facts) if entries else None

    def _widened(
        self, asked: Address, entries: list[Entry], facts: Mapping[str, Any] | None = None
    ) -> Repository:
        """The first entry's commit. It may pin only some of the files; the others are added."""
        policy, first = self._policy, entries[0]
        address = asked._replace(revision=hf_listings.commit_of(first), path="")
        same = [entry for entry in entries if hf_listings.commit_of(entry) == address.revision]
        repository = Repository(address, first, facts).add(same)
        if repository.is_part and (listed := hf_listings.known(self._session, address)):
            repository.add([listed])
        if repository.is_part and policy.trusts_bundles:  # the rest may have come by its commit
            at_commit = entries_at(self._session, address)
            repository.add([e for e in at_commit if e.provenance is Provenance.BUNDLE])
        if policy.may_ask and policy.file_by_file and any(map(is_growing, repository.entries)):
            return repository
        if repository.is_part:
            self._widen(repository, is_whole=not policy.file_by_file)
        return repository

    def _widen(self, repository: Repository, *, is_whole: bool) -> None:
        if self._policy.may_ask:
            also_at = repository.entry.addresses if is_growing(repository.entry) else ()
            with suppress(UnavailableError, DataError, HubRefusalError):
                entry, facts = hf_listings.ask(
                    self._session, repository.address, is_whole=is_whole, also_at=also_at
                )
                repository.facts = repository.facts or facts
                repository.add([entry])
                return
        repository.add_the_rest()

    def _add_facts(self, repository: Repository) -> None:
        """Its tags, licence and the like are not kept, since they change within a commit."""
        address, facts = repository.address, dict[str, Any]()
        with suppress(UnavailableError, DataError, HubRefusalError), reading_listing(address):
            facts |= huggingface.describe(address, self._session.api_client(BRIEFLY)).facts
        repository.facts = facts

    def _add_file(self, repository: Repository, name: str) -> None:
        address = repository.address._replace(path=name)
        try:
            with reading_listing(address):
                file = huggingface.describe_file(address, self._file_api.head)
        except HubRefusalError:
            raise
        except UnavailableError as error:
            progress.warn(error.message)
            repository.add_the_rest()
        except DataError:  # this host cannot describe one file
            self._list_all(repository).result()
        else:
            if file is None:
                repository.absent.add(name)
                return
            # Alone in its entry, since a download writes a hold for all of its entry's files.
            alone = hf_listings.part_with(repository.entries, [file])
            repository.files[name] = Match(alone, alone.files[0], alone.files[0])
            self._unsaved.add(repository)
            if len(repository.files).bit_count() == 1:  # ever more seldom, as a save writes all
                self._save(repository)

    def _list_all(self, repository: Repository) -> Lookup:
        return self._start(
            repository.lookups, "all", lambda: self._widen(repository, is_whole=True)
        )

    @cached_property
    def _file_api(self) -> WebApiClient:
        """One for all files, so that it stays with the host that answers."""
        return self._session.api_client()

    def _save(self, repository: Repository) -> None:
        self._unsaved.discard(repository)
        files = [match.file for match in list(repository.files.values()) if is_growing(match.entry)]
        remember(self._session, hf_listings.part_with(repository.entries, files))

    def _recorded(self, address: Address, *, bundles: bool) -> Repository | None:
        api = _RecordedApiClient(self._session, bundles)
        try:
            listing = list_files(address, api)
        except UnavailableError:
            return None
        entry, source = entry_of(address, listing, "a recording"), api.used[0]
        entry = entry._replace(
            manual=entry.manual or source.entry.manual,
            gated=source.entry.gated,
            provenance=source.entry.provenance,
        )
        repository = Repository(listing.address, source.entry, listing.facts).add([entry])
        for name, match in repository.files.items():
            if found := api.match(match.file.urls[0]):  # which has its sha256
                file = match.file._replace(hashes={**match.file.hashes, **found.file.hashes})
                repository.files[name] = found._replace(file=file, piece=file)
        return repository


class _RecordedApiClient:
    def __init__(self, session: Session, bundles: bool) -> None:
        self.used: list[Match] = []
        self._session, self._bundles = session, bundles

    def match(self, url: str) -> Match | None:
        found = self._session.pins.at_url(url, offline=self._bundles)
        return next(
            (m for m in found if m.provenance in (Provenance.PROJECT, Provenance.BUNDLE)), None
        )

    def json(self, url: str, *, follow: bool = True) -> Response:
        if not (match := self.match(url)) or not (blob := self._session.blobs.find(match.file.pin)):
            raise UnavailableError(f"{url} is not recorded.")
        self.used.append(match)
        return Response(200, {}, json.loads(blob.path.read_bytes()))

    public_json = page = json

    def headers(self, url: str, *, follow: bool = False) -> Response:
        return Response(404, {}, None)

    head = headers

    def needs_login(self, url: str) -> bool:
        return False
