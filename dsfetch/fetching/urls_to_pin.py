"""Downloading many URLs for `add`, so that a second run needs only those that failed."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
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
from dsfetch.text import human_duration, is_web, plural, some
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.urls import direct_link, host_of, short_name
from dsfetch.transfer_setup import tuning_in

_KEPT_FOR = 7 * 24 * 3600  # seconds. After that, a URL may well hold something else
_MOST_FRUITLESS, _LONGEST_PAUSE = 2, 15  # rounds in a row; seconds
_CONNECTIONS = 12  # to a distant host, since small files spend their time waiting for replies
_MAY_PASS = {Cause.PASSING, Cause.NO_ANSWER, Cause.NO_NETWORK, Cause.NO_DNS, Cause.UNKNOWN_HOST}
_MAY_PASS |= {Cause.QUOTA}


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
        self._oldest, self._fruitless = time.time(), 0
        self._has_worked: dict[str, str] = {}  # by host, a URL that has sent bytes in this run
        self._asked_to_wait: set[str] = set()  # the hosts that have named too long a pause
        self.all = [self._plan(line, name) for line, name in names.items()]
        if count := sum(bool(one.blob) for one in self.all):
            progress.note(
                f"Already here: {plural(count, 'file')}, from up to "
                f"{human_duration(time.time() - self._oldest)} ago. --update gets them again."
            )

    def download(self) -> None:
        """The usual long wait is for a host that has gone away, and not for a URL that is dead.

        So it goes in rounds with few retries, and asks between them which is the case.
        """
        usual = tuning_in(self._session.settings.options)
        retries = usual.first_retries if usual.retries is None else usual.retries
        tuning = usual._replace(usual_connections=_CONNECTIONS, retries=retries)
        self._waiting = [one for one in self.all if not (one.blob or one.problem)]
        while tried := self._waiting:
            for one in tried:
                one.problem, one.causes = "", frozenset()
            session, scheduler = self._session, self._session.scheduler_with(tuning)
            download_together(session, [self.order()], lambda jobs: self.take(jobs[0]), scheduler)
            self._fruitless = 0 if any(one.blob for one in tried) else self._fruitless + 1
            if self._fruitless < _MOST_FRUITLESS:
                failed = [one for one in tried if one.causes & _MAY_PASS]
                self._waiting = self._answering(failed, usual.wait if usual.retries is None else 0)

    def _answering(self, failed: list[ListedUrl], wait: float) -> list[ListedUrl]:
        """Those that answer now. A run of dead URLs may have kept them from being tried."""
        by_host = defaultdict(list)
        for one in failed:
            if is_web(url := one.file.urls[0]) and host_of(url) not in self._asked_to_wait:
                by_host[host_of(url)].append(one)
        deadline, pause = time.monotonic() + wait, 1.0
        gone = self._silent({h: url for h, url in self._has_worked.items() if h in by_host})
        if gone and wait:
            hosts = some([short_name(host) for host in gone], 3)
            progress.warn(f"Waiting for {hosts} to come back, for {human_duration(wait)} (--wait).")
        while gone and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause := min(2 * pause, _LONGEST_PAUSE), left))
            gone, self._fruitless = self._silent(gone), 0
        # Where no connection could be made, one URL speaks for all.
        doubtful = {
            host: own[0].file.urls[0]
            for host, own in by_host.items()
            if host not in self._has_worked and not any(Cause.PASSING in one.causes for one in own)
        }
        gone |= self._silent(doubtful)
        asked = [one for host, own in by_host.items() if host not in gone for one in own]
        dead = self._silent({one.file.name: one.file.urls[0] for one in asked})
        return [one for one in asked if one.file.name not in dead]

    def _silent(self, urls: dict[str, str]) -> dict[str, str]:
        asked = concurrently(partial(answers, self._session), urls.values())
        return {key: urls[key] for key, one in zip(urls, asked, strict=True) if not one.result()}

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
            job, host = jobs[one.file.name], host_of(url := one.file.urls[0])
            sources = job.download.sources if job.error else []
            if any(source.fault and source.fault.pause for source in sources):
                self._asked_to_wait.add(host)
            if any(source.delivered for source in sources):
                self._has_worked.setdefault(host, url)
            if one.blob:
                self._has_worked[host], one.given = url, name_given_to(job)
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
