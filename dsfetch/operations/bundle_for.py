"""`bundle --for`: getting all that a wanted list asks for, or as much of it as can be had."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.concurrently import concurrently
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
from dsfetch.resolving.folder_urls import folder_at
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.resolving.names import check_all_is_listed
from dsfetch.resolving.wanted_files import files_meant
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.sources import s3
from dsfetch.sources.address import Address
from dsfetch.sources.index_pages import NotAFolderError
from dsfetch.sources.listing import path_among
from dsfetch.text import is_web, plural, printable, total_size, without_login
from dsfetch.transfer.advice import OF_A_FOLDER
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.share_links import by_hand

_INCLUDE_GATED = "If everyone who can read the bundle may have it, add --include-gated."


class Gathered(NamedTuple):
    shares: list[Share]  # their files are in the store, or an earlier bundle had them
    failures: list[str]  # one for each line that cannot be had


def gather(session: Session, list_path: Path, had: set[str], *, include_gated: bool) -> Gathered:
    """`list_path` may be `-`. A bad line is an error, before anything is downloaded.

    A file whose pin is in `had` is listed, but not downloaded.
    """
    distinct: dict[Line, Line] = {}
    for line in read_list(list_path):
        distinct.setdefault(line._replace(number=0), line)
    _ = session.mirrors.named  # a wrong --mirror is no line's fault
    return _Gathering(session, had, include_gated).of(list(distinct.values()))


class _Asked(NamedTuple):
    entry: Entry
    files: list[tuple[Line, FileSpec]]


class _Gathering:
    def __init__(self, session: Session, had: set[str], include_gated: bool) -> None:
        self._session, self._had, self._include_gated = session, had, include_gated
        self._asked: dict[str, _Asked] = {}
        self._failures: dict[int, str] = {}
        self._buckets: set[str] = set()  # entries that a line names by an S3 address

    def of(self, lines: list[Line]) -> Gathered:
        session, by_url = self._session, []
        by_name, by_address = defaultdict(list), defaultdict(list)
        for line in lines:
            if line.is_a_name:
                by_name[line.what].append(line)
            elif address := line.address:
                by_address[address._replace(path="", is_a_file_page=False)].append(line)
            elif all(is_web(url) or by_hand(url) for url in line.urls):
                by_url.append(line)
            else:
                self._fail(line, "A list may ask only for http and https URLs.")
        for name, own in by_name.items():
            with self._failing(own):
                self._ask_by_name(self._entry_named(name), own)
        by_url += self._ask_at(by_address)
        asked = list(self._asked.values())
        jobs: list[dict[str, Job]] = [{} for _ in asked]
        with journal(session, Holder(UNREGISTERED)):
            listed = ListedUrls(session, by_url, self._had, include_gated=self._include_gated)

            def take(now: list[dict[str, Job]]) -> None:
                listed.take(now[0])
                jobs[:] = now[1:]

            download_together(session, [listed.order(), *map(self._order, asked)], take)
        shares = [share for pair in zip(asked, jobs, strict=True) for share in self._share(*pair)]
        folders = {one.line: url for one in listed.all if (url := self._folder_for(one))}
        shares += self._shares_of_urls([one for one in listed.all if one.line not in folders])
        if folders:
            self._asked = {}
            shares += self.of([Line(url, number=one.number) for one, url in folders.items()]).shares
        failures = [self._failures[number] for number in sorted(self._failures)]
        return Gathered(sorted(shares, key=lambda share: not share.is_current), failures)

    def _folder_for(self, one: ListedUrl) -> str:
        """A machine with no network cannot know that a URL is a folder's."""
        line = one.line
        if line.pin or line.is_a_file or not one.causes & OF_A_FOLDER:
            return ""
        if Line(line.what).address:  # a program asked for its page, or a server's client did
            return line.what
        with suppress(UsageError):
            return folder_at(self._session, line.what)
        return ""

    @contextmanager
    def _failing(self, lines: list[Line]) -> Iterator[None]:
        try:
            yield
        except (UsageError, UnavailableError, DataError) as error:
            for line in lines:
                self._fail(line, str(error))

    def _ask_by_name(self, entry: Entry, lines: list[Line]) -> None:
        """With no variant in it, a line's hash or file name reaches those of all variants."""
        variant = split_name(lines[0].what)[2]
        of_any = [line for line in lines if (line.pin or line.file) and not variant]
        self._ask(entry.whole(), of_any)
        if of_one := [line for line in lines if variant or not (line.pin or line.file)]:
            self._ask(entry.choose(variant), of_one)

    def _ask_at(self, lines: dict[Address, list[Line]]) -> list[Line]:
        """Returns the lines that turn out to be of files."""
        sessions: dict[int, Session] = {}  # one for each thread, which cannot share a registry

        def listed(address: Address) -> Dataset:
            if (thread := threading.get_ident()) not in sessions:
                sessions[thread] = ending.enter_context(Session(self._session.settings.options))
            return dataset_at(sessions[thread], address)

        with ExitStack() as ending:
            listings = concurrently(listed, lines)
        self._session.reload()
        of_files = []
        for (address, own), listing in zip(lines.items(), listings, strict=True):
            if isinstance(listing.exception(), NotAFolderError):
                of_files += [line._replace(is_a_file=True) for line in own]
                continue
            with self._failing(own):
                if address.service is s3.SERVICE:
                    self._buckets.add(listing.result().entry.full_name)
                self._ask_within(listing.result(), own)
        return of_files

    def _ask_within(self, dataset: Dataset, lines: list[Line]) -> None:
        """A list may have a line for each file, so those are not searched for one by one."""
        names, by_path = {file.name for file in dataset.files}, defaultdict(list)
        for line in lines:
            path = path_among(dataset.files, line.address.path) if line.address else ""
            if path in names and not (line.file or line.client):
                by_path[""].append(line._replace(file=path))
            else:
                by_path[path].append(line)
        for path, own in by_path.items():
            self._ask(dataset._replace(within=path), own)

    def _ask(self, dataset: Dataset, lines: list[Line]) -> None:
        entry = dataset.entry
        refusal = self._refusal(entry) if lines else ""
        for line, files in files_meant(dataset, lines):
            if refusal or not files:
                missing = line.file or ("with that hash" if line.pin else "at that path")
                self._fail(line, refusal or f"{dataset.label} has no file {missing}.")
                continue
            check_all_is_listed(dataset, files)
            if line.client and len(files) < len(entry.files):
                progress.note(
                    f"{dataset.label}: taking {len(files):,} of {plural(len(entry.files), 'file')}"
                    f" ({total_size(file.size for file in files)}), for {line.client}."
                )
            # A later listing of the same commit also has the earlier one's addresses.
            earlier = self._asked.get(entry.full_name, _Asked(entry, []))
            earlier.files.extend((line, file) for file in files)
            latest = max(entry, earlier.entry, key=lambda one: len(one.addresses))
            self._asked[entry.full_name] = _Asked(latest, earlier.files)

    def _entry_named(self, text: str) -> Entry:
        try:
            return self._session.registry.entry(text)
        except UsageError:
            name, version, _ = split_name(text)
            named = (entry for entry in self._on_mirrors if loose(entry.name) == loose(name))
            if not (found := [entry for entry in named if version in ("", entry.version)]):
                raise
            return found[-1]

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
        needed = (file for line, file in asked.files if not self._is_left_out(line, file))
        files = {file.name: file._replace(contents=()) for file in needed}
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

    def _is_left_out(self, line: Line, file: FileSpec) -> bool:
        is_meant = not line.pin or file.hashes.get(line.pin.algorithm) == line.pin.hex
        return is_meant and trust.has_pin(file) and file.pin.hex[:64] in self._had

    def _problem_with(self, line: Line, file: FileSpec, job: Job | None) -> str:
        if self._is_left_out(line, file):
            return ""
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
            if not (one.blob or one.is_left_out):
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
        if entry.full_name in self._buckets and why_gated(self._session, entry):
            return "A list may not ask for a bucket that needs your keys."
        why = "" if self._include_gated else why_gated(self._session, entry)
        return why and f"It {why}. {_INCLUDE_GATED}"

    def _fail(self, line: Line, cause: str) -> None:
        what = without_secrets(line.what).url if is_web(line.what) else line.what.partition("?")[0]
        text = f"line {line.number}: {without_login(what)}: {' '.join(cause.split())}"
        self._failures.setdefault(line.number, printable(text))
