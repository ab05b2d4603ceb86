"""`bundle --for`: getting all that a wanted list asks for, or as much of it as can be had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.digest import digest_file, key_of
from dsfetch.errors import DataError, DsfetchError, UnavailableError, UsageError
from dsfetch.fetching.downloads import Order, download_together, tiers_for
from dsfetch.fetching.holding import hold, journal
from dsfetch.fetching.listed_urls import ListedUrl, ListedUrls
from dsfetch.fetching.pack_download import read_url
from dsfetch.fetching.wanted_lines import Line, read_list
from dsfetch.folders.building import stored_for_use
from dsfetch.gating import why_gated
from dsfetch.mirror import contents
from dsfetch.mirror.contents import Share
from dsfetch.model import UNREGISTERED, Dataset, Entry, FileSpec, Provenance, loose, split_name
from dsfetch.redaction import without_secrets
from dsfetch.resolving.addresses import dataset_at
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.resolving.wanted_files import files_meant
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.text import is_web, plural, printable, total_size, without_login
from dsfetch.transfer.jobs import Job

_INCLUDE_GATED = "If everyone who can read the bundle may have it, add --include-gated."


class Gathered(NamedTuple):
    shares: list[Share]  # their files are in the store
    failures: list[str]  # one for each line that cannot be had


def gather(session: Session, list_path: Path, *, include_gated: bool) -> Gathered:
    """`list_path` may be `-`. A bad line is an error, before anything is downloaded."""
    distinct: dict[Line, Line] = {}
    for line in read_list(list_path):
        distinct.setdefault(line._replace(number=0), line)
    _ = session.mirrors.named  # a wrong --mirror is no line's fault
    return _Gathering(session, include_gated).of(list(distinct.values()))


class _Asked(NamedTuple):
    entry: Entry
    files: list[tuple[Line, FileSpec]]


class _Gathering:
    def __init__(self, session: Session, include_gated: bool) -> None:
        self._session, self._include_gated = session, include_gated
        self._asked: dict[str, _Asked] = {}
        self._failures: dict[int, str] = {}

    def of(self, lines: list[Line]) -> Gathered:
        session, by_url, by_dataset = self._session, [], defaultdict(list)
        for line in lines:
            if not (urls := line.urls):
                by_dataset[line.what].append(line)
            elif all(map(is_web, urls)):
                by_url.append(line)
            else:
                self._fail(line, "A list may ask only for http and https URLs.")
        for own in by_dataset.values():
            self._look_up(own)
        asked = list(self._asked.values())
        jobs: list[dict[str, Job]] = [{} for _ in asked]
        with journal(session, Holder(UNREGISTERED)):
            listed = ListedUrls(session, by_url, include_gated=self._include_gated)

            def take(now: list[dict[str, Job]]) -> None:
                listed.take(now[0])
                jobs[:] = now[1:]

            download_together(session, [listed.order(), *map(self._order, asked)], take)
        shares = [share for pair in zip(asked, jobs, strict=True) for share in self._share(*pair)]
        shares += self._shares_of_urls(listed.all)
        failures = [self._failures[number] for number in sorted(self._failures)]
        return Gathered(sorted(shares, key=lambda share: not share.is_current), failures)

    def _look_up(self, lines: list[Line]) -> None:
        try:
            dataset = self._dataset(lines[0])
        except (UsageError, UnavailableError, DataError) as error:
            for line in lines:
                self._fail(line, str(error))
            return
        entry = dataset.entry
        refusal = self._refusal(entry)
        for line, files in files_meant(dataset, lines):
            if refusal or not files:
                missing = line.file or "with that hash"
                self._fail(line, refusal or f"{dataset.label} has no file {missing}.")
                continue
            if line.client and len(files) < len(entry.files):
                progress.note(
                    f"{dataset.label}: taking {len(files):,} of {plural(len(entry.files), 'file')}"
                    f" ({total_size(file.size for file in files)}), for {line.client}."
                )
            # A later listing of the same commit also has the earlier one's addresses.
            earlier = self._asked.get(entry.full_name, _Asked(entry, []))
            earlier.files.extend((line, file) for file in files)
            self._asked[entry.full_name] = _Asked(entry, earlier.files)

    def _dataset(self, line: Line) -> Dataset:
        if address := line.address:
            return dataset_at(self._session, address)
        name, version, variant = split_name(line.what)
        try:
            entry = self._session.registry.entry(line.what)
        except UsageError:
            named = (entry for entry in self._on_mirrors if loose(entry.name) == loose(name))
            if not (found := [entry for entry in named if version in ("", entry.version)]):
                raise
            entry = found[-1]
        return entry.whole() if (line.pin or line.file) and not variant else entry.choose(variant)

    @cached_property
    def _on_mirrors(self) -> list[Entry]:
        """The best come last."""
        entries = []
        for mirror in reversed(self._session.mirrors.for_listings):
            with suppress(DsfetchError):
                index = parse_index(read_url(self._session, mirror.url + INDEX_FILE), mirror.id)
                entries += index.entries
        return entries

    def _order(self, asked: _Asked) -> Order:
        session, entry = self._session, asked.entry
        hold(session, entry.whole())
        # As published, since a program under `run` can use nothing else.
        files = {file.name: file._replace(contents=()) for _, file in asked.files}
        missing = [file for file in files.values() if not session.blobs.find(file.pin)]
        missing = list(with_modelscope_copies(session, entry, missing)) if missing else []
        plan = {file.name: tiers_for(session, entry, file) for file in missing}
        return Order(entry.whole(), [file for file in missing if plan[file.name]], plan)

    def _share(self, asked: _Asked, jobs: dict[str, Job]) -> Iterator[Share]:
        refusal, names = self._refusal(asked.entry), set()  # a download may have needed a login
        for line, file in asked.files:
            if problem := refusal or self._problem_with(line, file, jobs.get(file.name)):
                self._fail(line, problem)
            else:
                names.add(file.name)
        if names:
            yield contents.share_of(self._session, asked.entry, names)

    def _problem_with(self, line: Line, file: FileSpec, job: Job | None) -> str:
        if not stored_for_use(self._session, file):
            if job and job.error:
                return job.error.message
            return f"{file.name} is not in the cache, and no URL for it can be used."
        if (pin := line.pin) and file.hashes.get(pin.algorithm) != pin.hex:
            blob = self._session.blobs.find(file.pin)
            if not (blob and digest_file(blob.location, [pin.algorithm]).meets(pin)):
                return f"Here, {file.name} has another {pin.algorithm} than on the line."
        return ""

    def _shares_of_urls(self, listed: Sequence[ListedUrl]) -> Iterator[Share]:
        """All of them travel as one dataset, and those that are gated as another."""
        by_gate: defaultdict[bool, list[FileSpec]] = defaultdict(list)
        for one in listed:
            if not one.blob:
                self._fail(one.line, one.problem or "It has gone from the cache. Try again.")
                continue
            file = one.as_packed()
            why = why_gated(self._session, one.entry, [file])
            if why and not self._include_gated:
                self._fail(one.line, f"It {why}. {_INCLUDE_GATED}")
            else:
                by_gate[bool(why)].append(file)
        for is_gated, files in by_gate.items():
            entry = Entry(
                f"wanted-{key_of([(file.name, file.urls, file.pin) for file in files])[:8]}",
                tuple(files),
                description="Files that a wanted list asked for by URL",
                notes="Each is what its URL gave. Only a hash on the list has verified it.",
                gated=is_gated,
                provenance=Provenance.BUNDLE,
            )
            yield Share(entry, files, is_current=True)

    def _refusal(self, entry: Entry) -> str:
        why = "" if self._include_gated else why_gated(self._session, entry)
        return why and f"It {why}. {_INCLUDE_GATED}"

    def _fail(self, line: Line, cause: str) -> None:
        what = without_secrets(line.what).url if is_web(line.what) else line.what.partition("?")[0]
        text = f"line {line.number}: {without_login(what)}: {' '.join(cause.split())}"
        self._failures.setdefault(line.number, printable(text))
