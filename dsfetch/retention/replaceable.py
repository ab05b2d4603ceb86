"""Which stored files can be downloaded again. In doubt, a file counts as an only copy."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from dsfetch.catalog.lab_folder import LabFolder
from dsfetch.catalog.registry import ENTRY_FOLDERS, MAIN_FOLDER, Registry
from dsfetch.catalog.settings import Settings
from dsfetch.errors import DsfetchError
from dsfetch.model import UNREGISTERED, Entry, FileSpec, Provenance, Route, unregistered
from dsfetch.redaction import is_redacted
from dsfetch.retention import holds
from dsfetch.retention.deletable import UNKNOWN, Holdings
from dsfetch.retention.holds import Hold
from dsfetch.retention.on_labs import pins_on_labs
from dsfetch.retention.own_names import own_files
from dsfetch.retention.receipts import Receipts
from dsfetch.store import gates
from dsfetch.store.blobs import SMALL

if TYPE_CHECKING:
    from dsfetch.retention.origins import Origins

_NO_URL = "no URL is known to give it again"
_NOT_NOW = "its host does not give it now"
_SMALL_FILES_ASKED = 32  # of one dataset. If its host has them all, it speaks for the others

Listed = tuple[Entry, FileSpec]


class Verdict(NamedTuple):
    """About the files of one hold."""

    pins: Mapping[str, Listed | None] = {}  # those that have a URL or a lab
    reason: str = ""  # why the others stay


def lasting_urls(entry: Entry, file: FileSpec) -> Iterable[str]:
    """Not that of a recorded reply, nor one that has lost its key, nor a path."""
    if file.headers or entry.gated:
        return ()
    return (url for url in file.urls if not url.startswith("file:") and not is_redacted(url))


def downloadable_pins(entries: Sequence[Entry], seen: Mapping[str, str] = {}) -> dict[str, Listed]:
    """A URL holds one file: that of the current version, which comes first.

    `seen` has the sha256 that some URLs gave when they were last asked.
    """
    now = {url: f.pin for entry in entries[:1] for f in entry.files for url in f.urls}

    def gives(url: str, file: FileSpec) -> bool:
        sha256 = file.hashes.get("sha256")
        return now.get(url, file.pin) == file.pin and seen.get(url, sha256) == sha256

    return {
        piece.pin.key: (entry, file)
        for entry in reversed(entries)
        for file in entry.files
        if any(gives(url, file) for url in lasting_urls(entry, file))
        for piece in (file, *file.contents)
    }


def _may_change_at_its_host(entry: Entry) -> bool:
    """Whether it pins what its URLs held on one day. Nobody has promised to keep that there."""
    if not entry.addresses:
        return entry.provenance is Provenance.PROJECT
    return not _keeps_old_files(entry.addresses[0])


@lru_cache
def _keeps_old_files(text: str) -> bool:
    from dsfetch.sources.services import parse_address

    with suppress(DsfetchError):
        if address := parse_address(text):
            return address.service.keeps_old_files
    return False


class _SettingsOfHolder(Settings):
    """Only the place that a hold names, and what is shipped. The current folder has no say."""

    def __init__(self, place: str) -> None:
        super().__init__({})
        self.project_file = Path(place) if os.path.isfile(place) else None
        self._folders = {Path(place): Provenance.USER} if os.path.isdir(place) else {}

    @property
    def registry_folders(self) -> dict[Path, Provenance]:
        return self._folders | {MAIN_FOLDER: Provenance.MAIN}


class Replaceable:
    """Judges each hold by its holder's own entry, whichever project that is in."""

    def __init__(
        self, holdings: Holdings, new_origins: Callable[[], Origins], *, offline: bool
    ) -> None:
        self._new_origins = new_origins
        self._in_reach: set[str] = set()  # hosts
        self._confirmed = defaultdict[Path, float](int)  # small files, by hold
        self._holdings, self._cache, self._offline = holdings, holdings.cache, offline
        self._registries: dict[str, Registry] = {}
        self._of_datasets: dict[tuple[str, str], Verdict] = {}

    def of(self, hold: Hold) -> Verdict:
        holder = hold.holder
        if holder.dataset == holds.UNRECORDED:
            return Verdict(reason=UNKNOWN)
        if hold.is_journal:
            return Verdict(reason=f"{holder.dataset}: it is not finished")
        if holds.is_imported(hold):
            return Verdict(reason=f"{holder.dataset}: it was imported")
        if self._offline:
            return Verdict(reason=f"{holder.dataset}: you are offline")
        if holder.dataset == UNREGISTERED:
            return self._of_url(hold)
        if (key := (holder.dataset, holder.place)) not in self._of_datasets:
            self._of_datasets[key] = self._of_dataset(*key)
        return self._of_datasets[key]

    def doubt(self, hold: Hold, sha256: str, listed: Listed | None) -> str:
        """Why a file that has a URL may still be out of reach. This may ask its host."""
        name, receipts = hold.holder.dataset, self._receipts
        if sha256 not in receipts:
            is_near = listed and self._origins.is_in_a_folder(*listed, sha256)
            return "" if is_near else f"{name}: there is no record that a host gave it"
        if (listed or hold.trees) and receipts.has_moved(sha256):
            return f"{name}: its host now gives another file"
        if listed and _may_change_at_its_host(listed[0]):
            return "" if self._has_this_file(hold, sha256, listed) else f"{name}: {_NOT_NOW}"
        if self._was_online:
            return ""
        if not (listed := listed or self._remembered(hold, sha256)):
            return f"{name}: nothing has been downloaded lately" if hold.trees else ""
        if (host := urlsplit("".join(listed[1].urls[:1])).netloc) not in self._in_reach:
            if not self._origins.is_on_a_host(*listed, sha256, lambda version: True):
                return f"{name}: {_NOT_NOW}"
            self._in_reach.add(host)
        return ""

    def _remembered(self, hold: Hold, sha256: str) -> Listed | None:
        if (record := self._records.get(hold.holder.version, {})).get("sha256") != sha256:
            return None
        file = FileSpec(UNREGISTERED, {"sha256": sha256}, record.get("size"), (record["url"],))
        return unregistered(file).entry, file

    def _has_this_file(self, hold: Hold, sha256: str, listed: Listed) -> bool:
        is_small = (listed[1].size or 0) <= SMALL
        if is_small and self._confirmed[hold.path] >= _SMALL_FILES_ASKED:
            return True
        if self._origins.is_on_a_host(*listed, sha256, partial(self._receipts.fits, sha256)):
            self._confirmed[hold.path] += is_small
            return True
        self._confirmed[hold.path] = -math.inf
        return False

    def _of_dataset(self, name: str, place: str) -> Verdict:
        entries: list[Entry] = []
        with suppress(DsfetchError, OSError):
            if (registry := self._registry_at(place)).knows(name):
                entries = list(registry.entries([name]))
        label = f"{name} of {place}" if place else name
        if any(entry.provenance is Provenance.BUNDLE for entry in entries[:1]):
            return Verdict(reason=f"{label}: it came in a bundle")
        usable = [
            entry if self._needs_no_person(entry) else entry._replace(gated=True)
            for entry in entries
        ]
        why = "it is gated" if any(entry.gated for entry in usable) else _NO_URL
        pins = downloadable_pins(usable, self._seen)
        if not (place or entries) and any(
            lab.taken(name) for lab in LabFolder.all_in(self._cache.roots)
        ):
            pins, why = pins_on_labs(self._origins.labs(), name), "no lab offers it now"
        return Verdict(pins, f"{label}: {why}")

    def _of_url(self, hold: Hold) -> Verdict:
        key, hashes = hold.holder.version, self._holdings.hashes(hold)
        record = self._records.get(key, {})
        if hold.holder.place or record.get("is_imported"):
            return Verdict(reason=f"{UNREGISTERED}: it was imported")
        if any(gates.gate_of(self._cache, sha256) for sha256 in hashes):
            return Verdict(reason=f"{UNREGISTERED}: it is gated")
        is_current = record["sha256"] in hashes if record else self._newest[key] == hold.path
        # With no folder, no user asked for it, and nothing can reach an older version.
        if key and hold.trees and not is_current:
            return Verdict(reason=f"{UNREGISTERED}: its host now gives another file")
        return Verdict(dict.fromkeys(hold.pins or ()))

    def _needs_no_person(self, entry: Entry) -> bool:
        """A hub's gated files come again with the user's token. Other sites need a browser."""
        if not entry.manual or entry.provenance is not Provenance.HUB:
            return not entry.manual
        from dsfetch.transfer.protocols.credentials import Credentials

        return any(Credentials().can_log_in(Route(u)) for f in entry.files[:1] for u in f.urls)

    def _registry_at(self, place: str) -> Registry:
        if place not in self._registries:
            folders = [root / name for name in ENTRY_FOLDERS for root in self._cache.roots]
            self._registries[place] = Registry(_SettingsOfHolder(place), [] if place else folders)
        return self._registries[place]

    @cached_property
    def _was_online(self) -> bool:
        return self._receipts.was_online(self._cache)

    @cached_property
    def _origins(self) -> Origins:
        return self._new_origins()

    @cached_property
    def _receipts(self) -> Receipts:
        return Receipts.read(self._cache)

    @cached_property
    def _records(self) -> dict[str, dict[str, Any]]:
        """Of remembered URLs."""
        found = {}
        for path in own_files(self._cache.home, "urls"):
            with suppress(OSError, ValueError, TypeError):
                if {"url", "sha256"} <= (record := dict(json.loads(path.read_bytes()))).keys():
                    found[path.name] = record
        return found

    @cached_property
    def _seen(self) -> dict[str, str]:
        return {record["url"]: record["sha256"] for record in self._records.values()}

    @cached_property
    def _newest(self) -> dict[str, Path]:
        """The last hold that was written for each URL."""
        own = (hold for hold in self._holdings.holds if hold.holder.dataset == UNREGISTERED)
        return {h.holder.version: h.path for h in sorted(own, key=lambda h: changed_at(h.path))}


def changed_at(path: str | Path) -> int:
    """In nanoseconds; 0 if it is not there."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
