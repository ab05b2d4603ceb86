"""Noting what was asked for and could not be had, with what will be asked for next."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.errors import DsfetchError
from dsfetch.fetching import remembered, wanted_notes
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.fetching.offline_copies import is_another_file, offline_copy
from dsfetch.fetching.wanted_lines import Line, parse_line
from dsfetch.fetching.wanted_notes import MissNote
from dsfetch.model import UNREGISTERED, Dataset, Entry, FileSpec
from dsfetch.redaction import has_a_secret, is_redacted, only_harmless
from dsfetch.session import Session
from dsfetch.sources import hf_clients
from dsfetch.sources.address import Address
from dsfetch.sources.hf_routes import Question
from dsfetch.text import is_web

NOTED = (
    "What is missing is on the wanted list. To get it through another machine:\n"
    "  here:   dsfetch wanted > want.txt\n"
    "  there:  dsfetch bundle --for want.txt --out in.tar\n"
    "  here:   dsfetch import in.tar"
)
MOST_NOTES = 10_000
_RECOUNT_AFTER = 10  # seconds
_LONGEST_LINE = 2000  # of those that a client chooses
_MOST_URLS = 8
# Programs ask for these in passing, and an old answer is of no use to them.
_NO_DATA = re.compile(
    r"https?://(?:[^/]*/?$"
    r"|(?:169\.254\.|metadata\.google\.internal|(?:www\.)?pypi\.[a-z]+/pypi/).*"
    r"|[^/]*\b(?:telemetry|analytics|sentry|posthog|scarf|wandb|api\.gradio)\b[^/]*/.*"
    r"|api\.github\.com/repos/[^/]+/[^/]+/releases/latest"
    r"|(?:www\.)?github\.com/[^/]+/[^/]+(?:/releases(?:/latest)?)?/?"
    r"|[^?]*/(?:telemetry|generate_204|whoami(?:-v2)?|xet-read-token|auth-check|discussions"
    r"|(?:latest|pkg|check)[-_]version|version[-_]check)(?:[/?].*)?)",
    re.IGNORECASE,
)


class Misses:
    """Any thread may use it. Its methods never fail, and say whether the miss is now listed."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._written: dict[Hashable, Path] = {}
        self._clients: dict[str, str] = {}  # by repository
        self._count, self._counted_at = 0, -float("inf")

    def of_files(self, dataset: Dataset, files: Sequence[FileSpec]) -> bool:
        """For a command or a call. The rest of the variant is noted too."""
        if dataset.name == UNREGISTERED:
            return all(map(self._of_typed, files))

        def note() -> MissNote:
            wider = {file.name: file for file in (*_with_the_rest(dataset, files[0]), *files)}
            levels = cache_status_of(self._session, dataset, wider.values())
            asked = {file.name for file in files}
            missing = [file for name, file in wider.items() if name in asked or not levels[name]]
            as_published = any(levels[name] for name in asked)
            return MissNote(lines_for(self._session, dataset.entry, missing), as_published)

        return self._add(object(), note)

    def of_published(self, entry: Entry, file: FileSpec) -> bool:
        """For a client of `run` or `serve`, which may go on to ask for each file of a long list."""

        def note(files: Iterable[FileSpec]) -> MissNote:
            missing = [one for one in files if not self._session.blobs.find(one.pin)]
            return MissNote(lines_for(self._session, entry, missing), as_published=True)

        if entry.addresses or file.optional:
            return self._add((entry.full_name, file.name), lambda: note([file]))
        variant = entry.full_name, file.variants
        return self._add(variant, lambda: note(_with_the_rest(entry.whole(), file)))

    def of_programs_url(self, url: str, shown: str) -> bool:
        """`shown` has only what is known to be harmless."""
        if _NO_DATA.fullmatch(shown) or len(shown) > _LONGEST_LINE:
            return False
        lacks_a_secret = is_redacted(shown) or "***" in shown or has_a_secret(url)
        return self._of_url(Line(shown), lacks_a_secret)

    def of_address(self, address: Address, patterns: Sequence[str] = ()) -> bool:
        names = [address.path] if address.path else [p.replace("\\", "/") for p in patterns] or [""]
        return self._of_lines([Line(str(address), file=name) for name in names])

    def of_name(self, name: str) -> bool:
        """For a lab's dataset whose files are not known here."""
        return self._of_lines([Line(name)])

    def of_hub_question(self, question: Question, user_agent: str) -> bool:
        """What this means is worked out where the repository's listing is known."""
        address, client = question.address, hf_clients.client_of(user_agent)
        if client == hf_clients.PLAIN:  # a library does not name itself in each of its requests
            client = self._clients.get(address.repository, client)
        elif len(self._clients) < MOST_NOTES:
            self._clients[address.repository] = client
        is_a_snapshot = question.route == "info" and client == hf_clients.PLAIN
        line = Line(str(address), file=address.path, client="" if is_a_snapshot else client)
        return len(str(line)) <= _LONGEST_LINE and self._of_lines([line])

    def _of_typed(self, file: FileSpec) -> bool:
        if not (urls := [url for url in file.urls if is_web(url)]):
            return False
        matches = self._session.pins.at_url(urls[0], offline=False)
        if matches and not file.hashes and trust.has_pin(matches[0].file):
            return self.of_published(matches[0].entry, matches[0].file)
        usable = _usable_urls(file)
        first, *others = usable or [only_harmless(urls[0]).url]
        line = Line(first, file.pin if file.hashes else None, file.size, other_urls=tuple(others))
        return self._of_url(line, lacks_a_secret=not usable)

    def _of_url(self, line: Line, lacks_a_secret: bool) -> bool:
        def note() -> MissNote:
            is_here = not line.pin and answers_offline(self._session, line.what)
            return MissNote([] if is_here else [_as_a_url(line)], True, lacks_a_secret)

        return self._add(line, note) and not lacks_a_secret

    def _of_lines(self, lines: list[Line]) -> bool:
        """Their words come from outside, so they must prove that they can be read again."""

        def note() -> MissNote:
            return MissNote(list(filter(None, (parse_line(str(line)) for line in lines))), True)

        return self._add(tuple(lines), note)

    def _add(self, key: Hashable, make: Callable[[], MissNote]) -> bool:
        cache = self._session.cache
        with suppress(OSError, ValueError, DsfetchError):
            if (earlier := self._written.get(key)) and earlier.exists():
                return True
            is_closed = cache.exists and not cache.is_writable
            if not is_closed and self._has_room() and (note := make()).lines:
                if len(self._written) >= MOST_NOTES:
                    self._written.clear()
                self._written[key] = wanted_notes.write(cache, note)
                self._count += 1
                return True
        return False

    def _has_room(self) -> bool:
        if time.monotonic() > self._counted_at + _RECOUNT_AFTER:
            count = len(os.listdir(self._session.cache.folder(wanted_notes.FOLDER)))
            if count >= MOST_NOTES and self._counted_at < 0:
                progress.warn("The wanted list is full. To empty it, run: dsfetch wanted --clear")
            self._count, self._counted_at = count, time.monotonic()
        return self._count < MOST_NOTES


def lines_for(session: Session, entry: Entry, files: Iterable[FileSpec]) -> list[Line]:
    """Lines that are enough for a machine that has only the built-in entries."""
    lines = []
    for file in files:
        pin, urls = file.pin if trust.has_pin(file) else None, _usable_urls(file)
        if offline_copy(session, file):
            continue
        if entry.addresses and (not pin or (not urls and entry.addresses[0].startswith("s3:"))):
            lines.append(Line(entry.addresses[0], pin, file.size, file.name))
        elif trust.is_shipped(entry.provenance) or not urls:
            lines.append(Line(entry.full_name, pin, file.size, file.name))
        else:
            lines.append(Line(urls[0], pin, file.size, file.name, urls[1:] if pin else ()))
    return lines


def answers_offline(session: Session, url: str) -> bool:
    """Whether the cache has a file for a URL."""
    files = [match.file for match in session.pins.at_url(url, offline=True)]
    listed = (file.pin for file in files if not is_another_file(session, file, files[0]))
    return any(map(session.blobs.find, listed)) or bool(remembered.find(session, url))


def _with_the_rest(dataset: Dataset, file: FileSpec) -> Sequence[FileSpec]:
    """A repository's files may be terabytes, so there it is only what was asked for."""
    entry = dataset.entry
    if dataset.asked or (entry.addresses and not trust.is_shipped(entry.provenance)):
        return ()
    if entry.variants and not dataset.variant:
        if not file.variants:  # it does not show which variant is meant
            return [one for one in dataset.select() if not one.variants]
        dataset = entry.choose(next(name for name in entry.variants if name in file.variants))
    return dataset.select()


def _usable_urls(file: FileSpec) -> tuple[str, ...]:
    urls = (url for url in file.urls if is_web(url) and not (has_a_secret(url) or is_redacted(url)))
    return tuple(url.partition("#")[0] for url in urls)[:_MOST_URLS]


def _as_a_url(line: Line) -> Line:
    """A file name keeps a hub's page from being read as an address."""
    return line._replace(file="download") if line.address else line
