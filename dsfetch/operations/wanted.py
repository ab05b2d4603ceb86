"""`wanted`: what was asked for here and could not be had.

What has arrived is found as the list is read, so it does not matter how it came.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch.catalog.settings import Options
from dsfetch.errors import DsfetchError
from dsfetch.fetching import wanted_notes
from dsfetch.fetching.cache_status import CacheStatus, cache_status_of
from dsfetch.fetching.misses import answers_offline, lines_for
from dsfetch.fetching.wanted_lines import Line
from dsfetch.model import Dataset, Entry, FileSpec
from dsfetch.resolving.addresses import dataset_at
from dsfetch.resolving.folder_urls import known_folder
from dsfetch.resolving.hf_repositories import LookupPolicy, Repositories
from dsfetch.resolving.names import resolve
from dsfetch.resolving.wanted_files import files_meant
from dsfetch.retention.deletion import delete
from dsfetch.session import Session
from dsfetch.sources import huggingface
from dsfetch.sources.address import Address
from dsfetch.store.cache import Cache


class Wanted(NamedTuple):
    lines: list[Line]
    lack_a_secret: list[Line]


def wanted(options: Options) -> Wanted:
    with Session(options | {"offline": True}) as session:
        notes = dict(wanted_notes.everything(session.cache))
        missing = _Missing(session)
        for as_published in (False, True):
            own = (note for note in notes.values() if note.as_published == as_published)
            missing.judge([line for note in own for line in note.lines], as_published)
        unusable = {line for note in notes.values() if note.lacks_a_secret for line in note.lines}
        with suppress(OSError, DsfetchError):  # a cache that we can only read
            _prune(session.cache, notes, missing.unsettled)
    lines = sorted({str(line): line for line in missing.lines}.items())
    return Wanted(
        [line for _, line in lines if line not in unusable],
        [line for _, line in lines if line in unusable],
    )


def clear(cache: Cache) -> None:
    delete(cache, dict.fromkeys(wanted_notes.paths(cache), "wanted"))


def _prune(cache: Cache, notes: dict[Path, wanted_notes.MissNote], unsettled: set[Line]) -> None:
    outdated, kept = [], set()
    for path, note in notes.items() if cache.is_writable else ():
        rest = [line for line in note.lines if line in unsettled]
        if not rest or len(rest) < len(note.lines):
            outdated.append(path)
            kept.update([wanted_notes.write(cache, note._replace(lines=rest))] if rest else [])
    delete(cache, {path: "wanted" for path in outdated if path not in kept})


class _Missing:
    def __init__(self, session: Session) -> None:
        self.unsettled: set[Line] = set()  # as they were noted
        self.lines: list[Line] = []  # what those come to
        self._session = session
        self._repositories = Repositories(session, LookupPolicy(False, False, True))

    def judge(self, lines: Sequence[Line], as_published: bool) -> None:
        session, pinned, by_dataset = self._session, [], defaultdict(list)
        for line in dict.fromkeys(lines):
            if line.pin:
                pinned += [] if session.blobs.find(line.pin) else [line]
            elif not line.urls:
                by_dataset[line.what].append(line)
            elif not (self._has_the_folder_at(line.what) or answers_offline(session, line.what)):
                self._keep([line])
        unpacked = set() if as_published else set(self._unpacked(pinned))
        self._keep([line for line in pinned if line not in unpacked])
        for own in by_dataset.values():
            try:
                self._judge_dataset(own)
            except DsfetchError:  # it is not known here
                self._keep(own)

    def _has_the_folder_at(self, url: str) -> bool:
        if folder := known_folder(self._session, url.removesuffix("/")):
            with suppress(DsfetchError):
                files = resolve(self._session, folder).select()
                return all(self._session.blobs.find(file.pin) for file in files)
        return False

    def _keep(self, lines: Sequence[Line]) -> None:
        self.unsettled.update(lines)
        self.lines += lines

    def _unpacked(self, lines: Sequence[Line]) -> Iterator[Line]:
        """Those whose files are here, though not as they were published."""
        entries: dict[str, Entry] = {}
        files: defaultdict[str, list[tuple[Line, FileSpec]]] = defaultdict(list)
        for line in lines:
            for entry, file, piece in self._session.pins.with_hash(
                line.pin.hex if line.pin else ""
            ):
                entries[entry.full_name] = entry
                files[entry.full_name] += [(line, file)] * (piece is file)
        for name, own in files.items():
            levels = cache_status_of(self._session, entries[name].whole(), [f for _, f in own])
            partly = CacheStatus.UNPACKED, CacheStatus.CONTENT
            yield from (line for line, file in own if levels[file.name] in partly)

    def _judge_dataset(self, lines: list[Line]) -> None:
        if not (address := lines[0].address):
            self._expand(self._session.registry.entry(lines[0].what).whole(), lines)
        elif address.service is huggingface.SERVICE:
            self._judge_repository(address, lines)
        else:
            self._expand(dataset_at(self._session, address), lines)

    def _judge_repository(self, address: Address, lines: list[Line]) -> None:
        """As `run --offline` sees it."""
        if not (repository := self._repositories.find(address).result()):
            self._keep(lines)
            return
        files = {name: match.file for name, match in repository.files.items()}
        commit = str(repository.address)
        if not repository.is_part:
            entry = repository.entry._replace(files=tuple(files.values()), addresses=(commit,))
            self._expand(entry.whole(), lines)
            return
        for line in lines:  # the branch may have moved, and what is here must stay of use
            if not (line.file in files and self._session.blobs.find(files[line.file].pin)):
                self.unsettled.add(line)
                self.lines.append(line._replace(what=commit))

    def _expand(self, dataset: Dataset, lines: list[Line]) -> None:
        session = self._session
        for line, files in files_meant(dataset, lines):
            absent = [file for file in files if not session.blobs.find(file.pin)]
            if found := lines_for(session, dataset.entry, absent):
                self.lines += found
                alike = (one for one in lines if one.client == line.client)
                self.unsettled.update(alike if line.client else [line])
