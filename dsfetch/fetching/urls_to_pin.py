"""Downloading many URLs for `add`, so that a second run needs only those that failed."""

from __future__ import annotations

import json
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.concurrently import concurrently
from dsfetch.digest import Pin, digest_of, is_hex
from dsfetch.fetching import remembered
from dsfetch.fetching.downloads import download_together
from dsfetch.fetching.listed_urls import ListedUrl, UrlDownloads
from dsfetch.fetching.urls import answers, name_given_to
from dsfetch.fetching.wanted_lines import Line
from dsfetch.model import Entry
from dsfetch.session import Session
from dsfetch.text import human_duration, is_web, plural
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.urls import direct_link, host_of, short_name
from dsfetch.transfer_setup import tuning_in

_KEPT_FOR = 7 * 24 * 3600  # seconds. After that, a URL may well hold something else
_ROUND_SECONDS = 8  # with no progress
_CONNECTIONS = 12  # to a distant host, since small files spend their time waiting for replies
_MAY_PASS = {Cause.PASSING, Cause.NO_ANSWER, Cause.NO_NETWORK, Cause.NO_DNS, Cause.UNKNOWN_HOST}


class UrlsToPin(UrlDownloads):
    """Call it inside a `journal`. `record` lists what has arrived, until the caller removes it."""

    def __init__(
        self, session: Session, names: Mapping[Line, str], asker: Entry, record: Path
    ) -> None:
        super().__init__(session, asker)
        self._record = record
        self._earlier = {} if session.settings.options.get("update") else _read(record)
        fs.write_atomically(record, "".join(map(_row, self._earlier.values())).encode())
        session.lease.add([row[1] for row in self._earlier.values()])
        self._oldest = time.time()
        self.all = [self._plan(line, name) for line, name in names.items()]
        if count := sum(bool(one.blob) for one in self.all):
            progress.note(
                f"Already here: {plural(count, 'file')}, from up to "
                f"{human_duration(time.time() - self._oldest)} ago. --update gets them again."
            )

    def download(self) -> None:
        """The usual long wait is for a host that has gone away, and not for a URL that is dead.

        So it goes in short rounds, between which a URL that has worked shows which is the case.
        """
        usual = tuning_in(options := self._session.settings.options)
        tuning = usual._replace(usual_connections=_CONNECTIONS)
        has_rounds = options.get("wait") is None and options.get("retries") is None
        tuning = tuning._replace(wait=_ROUND_SECONDS) if has_rounds else tuning
        self._waiting = [one for one in self.all if not (one.blob or one.problem)]
        progress_at = time.monotonic()
        while tried := self._round(tuning):
            if any(one.blob for one in tried):
                progress_at = time.monotonic()
            if not has_rounds or time.monotonic() - progress_at > usual.wait:
                return
            self._waiting = self._worth_another_try(tried)

    def _round(self, tuning: Tuning) -> list[ListedUrl]:
        for one in (tried := list(self._waiting)):
            one.problem, one.causes = "", frozenset()
        if tried:
            scheduler = self._session.scheduler_with(tuning)
            download_together(
                self._session, [self.order()], lambda jobs: self.take(jobs[0]), scheduler
            )
        return tried

    def _worth_another_try(self, tried: list[ListedUrl]) -> list[ListedUrl]:
        def host(one: ListedUrl) -> str:
            return host_of(one.file.urls[0])

        failed = defaultdict(list)
        for one in tried:
            if one.causes & _MAY_PASS:
                failed[host(one)].append(one)
        worked = {host(one): one.file.urls[0] for one in self.all if one.blob}
        hosts = {name for name in failed if is_web(worked.get(name))}
        again = hosts & {host(one) for one in tried if one.blob}
        doubtful = sorted((hosts - again) & {host(one) for one in self.all if one.is_new})
        asked = concurrently(lambda name: answers(self._session, worked[name]), doubtful)
        for name, answer in zip(doubtful, asked, strict=True):
            if not answer.result():
                progress.note(f"Waiting for {short_name(name)} to come back (see --wait).")
                again.add(name)
        waiting = [one for name in again for one in failed[name]]
        random.shuffle(waiting)  # a run of dead URLs must not always stand before the others
        return waiting

    def _plan(self, line: Line, name: str) -> ListedUrl:
        one, blobs = self._listed(line, name), self._session.blobs
        if row := self._earlier.get(_key(line)):
            _, sha256, one.given, at = row
            one.blob = blobs.find(Pin("sha256", sha256))
            self._oldest = min(self._oldest, at)
        elif is_web(line.what) and remembered.is_imported(self._session, url := one.file.urls[0]):
            _, blob = remembered.find(self._session, url) or (None, None)
            one.blob = blob if not line.pin or blob == blobs.find(line.pin) else None
        if one.blob:
            one.problem = ""
        elif line.pin and blobs.find(line.pin):  # with its pin, it would not be downloaded
            one.file = one.file._replace(hashes={})
        return one

    def _keep(self, ended: Sequence[ListedUrl], jobs: Mapping[str, Job]) -> None:
        rows = []
        for one in ended:
            if one.blob:
                one.given, one.is_new = name_given_to(jobs[one.file.name]), True
                rows.append(_row((_key(one.line), one.blob.sha256, one.given, time.time())))
        with open(self._record, "a", encoding="ascii") as stream:
            stream.writelines(rows)


_Row = tuple[str, str, str, float]  # a line's key, the sha256, the name that its host gave, a time


def _key(line: Line) -> str:
    """A URL may hold a secret."""
    text = repr((direct_link(line.what), line.pin, line.size))
    return digest_of(text.encode(errors="replace")).sha256


def _row(row: _Row) -> str:
    return json.dumps(row) + "\n"


def _read(record: Path) -> dict[str, _Row]:
    rows = {}
    with suppress(FileNotFoundError):
        for text in record.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill may have cut it
                key, sha256, given, at = json.loads(text)
                if is_hex(sha256, "sha256") and "/" not in given and time.time() - at < _KEPT_FOR:
                    rows[key] = key, sha256, given, at
    return rows
