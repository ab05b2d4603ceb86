"""Asking the user's mirrors which datasets of their own they have, and keeping the answers."""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from dsfetch import fs, progress
from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.catalog.lab_folder import (
    NAMES_FILE,
    TAKEN,
    Edition,
    LabFolder,
    Listing,
    Taken,
    dump_names,
)
from dsfetch.catalog.lab_names import ENTRIES_PATH, NAMES_PATH, name_files, parse_names
from dsfetch.catalog.lookup.prebuilt import short_key
from dsfetch.catalog.lookup.url_normalisation import site_in, url_key
from dsfetch.catalog.registry import Registry
from dsfetch.catalog.tables import Table, read_table
from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.model import Entry, FileSpec, Provenance, Route, loose
from dsfetch.sources.api_client import cut_if_silent
from dsfetch.store.cache import Cache
from dsfetch.store.locks import locked
from dsfetch.text import is_web
from dsfetch.transfer.protocols.body import Body, decoded
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import local_path

# Seconds of silence: where the command can go on with no answer, and where it cannot.
_BRIEF, _PATIENT = 3.0, 20.0
_PAUSES = (0.2, 1.0)  # before each later try of a request that the command needs
_LARGEST_FILE = 1 << 30
_UNSTAMPED_LIFE = 300  # seconds for which an index with no date or ETag is not read again
_DOWN = (Kind.UNREACHABLE, Kind.SILENT)
_ABSENT = (Kind.MISSING, Kind.FORBIDDEN)  # a bucket answers 403 for a missing file


class Labs:
    """Any thread may use it."""

    def __init__(
        self,
        registry: Registry,
        cache: Cache,
        opener: Opener,
        token_for: Callable[[str], str],
        *,
        offline: bool,
    ) -> None:
        self.faults: dict[LabFolder, Fault] = {}
        self._registry, self._cache, self._opener = registry, cache, opener
        self._token_for, self._offline = token_for, offline
        self._asked: dict[LabFolder, bool] = {}  # and whether the answer was needed
        self._for_urls: dict[str, Entry | None] = {}
        self._lock = threading.RLock()

    def look(self, *, is_needed: bool = False) -> None:
        """Ask each lab for its names, once. One that fails keeps those that it last gave."""
        with self._lock:
            for lab in filter(self._may_ask, self._registry.labs):
                if lab not in self._asked or (is_needed and not self._asked[lab]):
                    self._asked[lab] = is_needed
                    self.faults.pop(lab, None)
                    try:
                        self._save_names(lab, self._names(lab, is_needed))
                    except Fault as fault:
                        self.faults[lab] = fault
                        progress.detail(f"{lab.title} gave no names: {fault.reason}")

    def answering(self) -> list[LabFolder]:
        self.look()
        return [lab for lab in self._asked if lab not in self.faults]

    def failures(self) -> dict[LabFolder, str]:
        """Why each lab gave no answer. A mirror that is only a folder of files is no lab."""
        faults = self.faults.items()
        return {
            lab: f.reason for lab, f in faults if f.kind is not Kind.MISSING or lab.names_file()
        }

    def entry(self, lab: LabFolder, listing: Listing, edition: Edition) -> Entry:
        """It is downloaded only once."""
        from dsfetch.catalog.editing import save_entry

        name, file = listing.label(edition), f"{edition.key}.toml"
        if not lab.path(file).exists():
            source = f"{name} on {lab.title} (its entry)"
            entry = parse_entry(name, _with_web_urls(self._entry_bytes(lab, name, edition), source))
            with locked(self._cache, f"listing {edition.key}", f"saving the list of {name}"):
                if not lab.path(file).exists():
                    save_entry(self._cache.folder(lab.name) / file, entry)
        return parse_entry(name, read_table(lab.path(file)), Provenance.LAB)

    def take(self, lab: LabFolder, listing: Listing, edition: Edition, *, as_current: bool) -> None:
        """Let NAME@VERSION mean this edition here. With `as_current`, the bare name too."""
        self.entry(lab, listing, edition)
        with locked(self._cache, f"taking {loose(listing.name)}", f"updating {listing.name}"):
            old = lab.taken(listing.name) or Taken(listing.name, {})
            keys = old.keys | {edition.version: edition.key}
            new = Taken(listing.name, keys, edition.version if as_current else old.current)
            path = self._cache.folder(lab.name) / (loose(listing.name) + TAKEN)
            if new != old:
                fs.write_atomically(path, json.dumps(new).encode())
        self._registry.reload_labs()

    def sites(self) -> set[str]:
        """Those of the URLs that the labs pin."""
        self.look()
        editions = (e for _, listing in self._registry.on_labs() for e in listing.editions)
        return {site for edition in editions for site in edition.sites}

    def entries_for(self, url: str) -> Iterator[Entry]:
        """Those that may pin a URL. Like the URL's own host, a lab gives its newest file."""
        site, key = site_in(url), short_key(url_key(url))
        for lab, listing in self._registry.on_labs():
            for edition in listing.editions:
                if site in edition.sites and (key in edition.urls or not edition.urls):
                    with self._lock:
                        if edition.key not in self._for_urls:
                            self._for_urls[edition.key] = self._registered(lab, listing, edition)
                    yield from filter(None, [self._for_urls[edition.key]])

    def _registered(self, lab: LabFolder, listing: Listing, edition: Edition) -> Entry | None:
        """So that `rm` and `du` know it. If it cannot be had, the one that is in use here."""
        taken = lab.taken(listing.name)
        try:
            if not taken or edition.version not in taken.keys:
                self.take(lab, listing, edition, as_current=False)
            return self.entry(lab, listing, edition)._replace(addresses=())
        except (DsfetchError, OSError) as error:
            progress.detail(str(error))
        return self._registry.readable(listing.name) if taken and taken.keys else None

    def _may_ask(self, lab: LabFolder) -> bool:
        return not self._offline or lab.url.startswith("file:")

    def _names(self, lab: LabFolder, is_needed: bool) -> bytes:
        try:
            try:
                return dump_names("", parse_names(self._read(lab, NAMES_PATH, is_needed)))
            except Fault as fault:
                if fault.kind not in _ABSENT:
                    raise
            return self._names_by_index(lab, is_needed)
        except DsfetchError as error:
            raise Fault(Kind.WRONG, error.message.rstrip(".")) from error

    def _names_by_index(self, lab: LabFolder, is_needed: bool) -> bytes:
        """Earlier releases wrote only the index. It is read again only when it has changed."""
        stamp = self._stamp_of_index(lab, is_needed)
        if stamp == lab.stamp and (stamp or (not is_needed and lab.age < _UNSTAMPED_LIFE)):
            return lab.names_file() if stamp else b""
        files = name_files(parse_index(self._read(lab, INDEX_FILE, is_needed), "its index"))
        listings = parse_names(files.pop(NAMES_PATH))
        with suppress(OSError):
            folder = self._cache.folder(lab.name)
            kept = {folder / f"{path.rpartition('/')[2]}.json": d for path, d in files.items()}
            for path in (path for path in kept if not path.exists()):
                fs.write_atomically(path, kept[path])
            for path in set(folder.glob("*.json")) - set(folder.glob(f"*{TAKEN}")) - set(kept):
                fs.remove(path)
        return dump_names(stamp, listings)

    def _stamp_of_index(self, lab: LabFolder, is_needed: bool) -> str:
        with self._open(lab, INDEX_FILE, (0, 1), is_needed) as body:
            if lab.url.startswith("file:"):
                status = os.stat(local_path(lab.url + INDEX_FILE))
                return f"{status.st_mtime_ns} {status.st_size}"
            # A file may change again within the second that its date names.
            is_new = body.headers.get("last-modified", "") == body.headers.get("date")
            return body.answer.version and json.dumps(
                [body.answer.version, body.answer.total, is_new]
            )

    def _save_names(self, lab: LabFolder, data: bytes) -> None:
        if data:
            lab.unsaved = data
            with suppress(OSError):  # a cache that we can only read
                path = self._cache.folder(lab.name) / NAMES_FILE
                fs.write_atomically(path, data, durable=False)
                lab.unsaved = b""
            self._registry.reload_labs()

    def _entry_bytes(self, lab: LabFolder, name: str, edition: Edition) -> bytes:
        if (from_index := lab.path(f"{edition.key}.json")).exists():
            data = from_index.read_bytes()
        elif not self._may_ask(lab):
            hint = "Run the command once with a network, or import a bundle of it."
            raise UnavailableError(f"{name} is on {lab.title}, and you are offline.", hint=hint)
        else:
            try:
                if (fault := self.faults.get(lab)) and fault.kind in _DOWN and self._asked[lab]:
                    raise fault
                data = self._read(lab, ENTRIES_PATH + edition.key, is_needed=True)
            except Fault as fault:
                raise UnavailableError(
                    f"Could not get the entry of {name} from {lab.title}: {fault.reason}.",
                    hint="Run the command again when that mirror works.",
                ) from fault
        if hashlib.sha256(data).hexdigest() != edition.key:
            hint = "Ask its owner to sync it again, or to restart it."
            raise DataError(f"The entry of {name} on {lab.title} is damaged.", hint=hint)
        return data

    def _read(self, lab: LabFolder, path: str, is_needed: bool) -> bytes:
        for pause in _PAUSES if is_needed else ():
            try:
                return self._read_once(lab, path, is_needed)
            except Fault as fault:
                if fault.kind not in (Kind.TRANSIENT, Kind.BUSY):
                    raise
            time.sleep(pause)
        return self._read_once(lab, path, is_needed)

    def _read_once(self, lab: LabFolder, path: str, is_needed: bool) -> bytes:
        data = bytearray()
        with self._open(lab, path, None, is_needed) as body:
            for chunk in decoded(body.chunks, body.codings):
                data += chunk
                if len(data) > _LARGEST_FILE:
                    raise Fault(Kind.REFUSED, "its reply has no end")
        return bytes(data)

    @contextmanager
    def _open(
        self, lab: LabFolder, path: str, span: Span | None, is_needed: bool
    ) -> Iterator[Body]:
        url = lab.url + path
        route, scheme = Route(url, self._token_for(url)), self._opener.scheme_of(url)
        with cut_if_silent(_PATIENT if is_needed else _BRIEF) as (control, on_data):
            body = scheme.open(route, FileSpec(path, {}), lambda: span, control)

            def chunks() -> Iterator[bytes]:
                for chunk in body.chunks:
                    on_data()
                    yield chunk

            with closing(body):
                yield body._replace(chunks=chunks())


def _with_web_urls(data: bytes, source: str) -> Table:
    """A lab has its own files. It may not point at those on this machine, or in a user's bucket."""
    try:
        values: Any = json.loads(data)
        for file in (*values["files"], *values.get("rest", ())):
            file["urls"] = list(filter(is_web, file.get("urls", ())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as exc:
        raise DataError(f"{source} is damaged.", hint="Ask its owner to sync it again.") from exc
    return Table(values, source)
