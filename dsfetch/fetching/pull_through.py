"""Pull-through: one download of a missing file, which any number of clients can follow."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from errno import EDQUOT, ENOSPC
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access
from dsfetch.digest import Digest
from dsfetch.errors import DataError, DsfetchError, NoSpaceError, local_errors
from dsfetch.fetching.holding import hold
from dsfetch.fetching.http_caching import as_decoded
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.jobs import Batch, Groups, Privacy

_FAILURE_KEPT = 10  # seconds, so that a class's retries do not each start a download
_WRONG_BYTES_KEPT = 600  # each try would download the whole file again
_STOP_SECONDS = 2
_UNREAD_SECONDS = 1  # a program that stops reading may never want the rest


class Arriving:
    """One file on the scheduler, whose bytes can be read as they arrive."""

    def __init__(self, session: Session, file: FileSpec, groups: Groups, batch: Batch) -> None:
        self.file, self.groups = file, groups
        self.ended_at: float | None = None
        self._scheduler, self._batch = session.scheduler, batch
        self._job = batch.add(file, groups, partial_key(file), file.name)
        batch.on_done = self._end

    @property
    def error(self) -> Exception | None:
        return self._batch.fatal or self._job.error

    @property
    def failed_here(self) -> bool:
        """As for a full disk, and through no fault of a mirror."""
        return self._batch.fatal is not None

    @property
    def access(self) -> Access:
        return self._job.access

    @property
    def spool(self) -> Spool | None:
        """Its bytes so far. They are not yet verified."""
        return self._job.spool_so_far

    @property
    def size(self) -> int | None:
        return self.spool.size if self.file.size is None and self.spool else self.file.size

    @property
    def arrived(self) -> int:
        return self.spool.written.total if self.spool else 0

    @property
    def is_left_to_resume(self) -> bool:
        """If it is stopped now."""
        has_version = bool(self.spool and self.spool.version) and self.access == OPEN
        return bool(self.arrived) and (self.file.shows_damage or has_version)

    def read(self, at: int, most: int) -> tuple[bytes, object]:
        spool = self.spool
        # What an earlier run left of a file with no pin may be of an older version.
        if spool is None or not (self.file.shows_damage or self._job.url):
            return b"", None
        with spool.lock:  # it gets a new record of its bytes whenever it throws some out
            return spool.read(at, most), spool.written

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        return self._batch.done.wait(seconds)

    def cancel(self) -> None:
        if self.ended_at is None and not self._batch.is_cancelled:
            self._scheduler.cancel(self._batch)

    def fail(self, error: Exception) -> None:
        self._batch.fail(error)

    def want(self, position: int) -> None:
        """Have the bytes from here on fetched next."""
        self._scheduler.want(self._job, position)

    def join(self) -> None:
        self.wait(_STOP_SECONDS)

    def _end(self) -> None:
        self.ended_at = time.monotonic()


class Pull(Arriving):
    """Of an entry's file, into the store."""

    def __init__(
        self,
        session: Session,
        entry: Entry,
        file: FileSpec,
        groups: Groups,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` may refuse it, once the cache has made what room it can."""
        from dsfetch.fetching.downloads import check_space, privacy_of

        super().__init__(session, file, groups, batch := Batch(_uncounted, Privacy(), alone=True))
        self._blobs = session.blobs
        try:
            hold(session, dataset := entry.whole())
            batch.privacy = privacy_of(session, dataset)
            self._job.access = batch.privacy.always
            check_space(self._scheduler, [file])
            check()
        except (DsfetchError, OSError) as error:
            batch.fail(error)
            batch.finish()
        else:
            self._scheduler.submit(batch)

    @property
    def succeeded(self) -> bool:
        return self._job.digest is not None

    @property
    def got_wrong_bytes(self) -> bool:
        return isinstance(self._job.error, DataError)

    @property
    def is_current(self) -> bool:
        kept = _WRONG_BYTES_KEPT if self.got_wrong_bytes else _FAILURE_KEPT
        kept = 0 if self.lacked_space else kept  # there may be room now
        return self.ended_at is None or time.monotonic() < self.ended_at + kept

    @property
    def lacked_space(self) -> bool:
        is_full = isinstance(self.error, OSError) and self.error.errno in (ENOSPC, EDQUOT)
        return is_full or isinstance(self.error, NoSpaceError)

    def blob(self) -> Blob | None:
        return self._blobs.find(self.file.pin)

    def _end(self) -> None:
        super()._end()
        try:
            with local_errors():
                if self.error:
                    raise self.error
        except Exception as exc:  # the server goes on, whatever one pull meets
            progress.warn(str(exc) if isinstance(exc, DsfetchError) else repr(exc))


class Received(NamedTuple):
    """All of a reply that has no pin."""

    data: Path | bytearray  # a path of our own
    digest: Digest
    source: str  # the URL that gave it
    headers: Mapping[str, str]
    access: Access

    def head(self, size: int) -> bytes:
        with fs.open_data(self.data) as stream:
            return stream.read(size)


class UrlPull(Arriving):
    """Of a URL that has no pin. Unless `keep` stores the file, it is gone after `close`."""

    is_optional = False

    def __init__(
        self,
        session: Session,
        file: FileSpec,
        groups: Groups,
        access: Access,
        *,
        keep: Callable[[Received], Blob | None],
        find: Callable[[], tuple[Blob, Mapping[str, str]] | None],
    ) -> None:
        """`find` gives the file and its headers, if another process has stored it meanwhile."""
        # Where a program's own request is repeated, `access` already says if that had a login.
        its_own = {route.url for group in groups for route in group if route.headers}
        privacy = Privacy(access, lambda url: OPEN if url in its_own else self._cache.gated_access)
        super().__init__(session, file, groups, Batch(_uncounted, privacy, alone=True, sink=self))
        self._cache, self._keep, self._find = session.cache, keep, find
        self._blob: Blob | None = None
        self._scratch = ExitStack()
        self._read_at = time.monotonic()
        self._batch.should_pause = lambda: time.monotonic() > self._read_at + _UNREAD_SECONDS
        self._batch.notes = progress.FirstFew(progress.detail)
        self._scheduler.submit(self._batch)

    @property
    def headers(self) -> dict[str, str]:
        """Empty until a host has answered."""
        return as_decoded(self._job.headers, self.file.name)

    def read(self, at: int, most: int) -> tuple[bytes, object]:
        self._read_at = time.monotonic()
        return super().read(at, most)

    def blob(self) -> Blob | None:
        return self._blob

    def has(self, file: FileSpec) -> bool:
        if found := self._find():
            self._blob, self._job.headers = found
        return bool(found)

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        blob = self._keep(Received(data, digest, self._job.url, self.headers, access))
        if blob and blob.path.exists():  # a small one may wait to be stored with others
            self._blob = blob
            return
        blob = Blob(self._scratch.enter_context(self._cache.scratch(access)), digest.sha256)
        blob.path.parent.mkdir(parents=True)
        if isinstance(data, Path):
            fs.replace(data, blob.path)
        else:
            blob.path.write_bytes(data)
        self._blob = blob

    def cancel(self) -> None:
        """What has arrived is kept for a later run, unless it is private."""
        if self.ended_at is None and self.spool and self.access != OPEN:
            self.spool.is_worth_keeping = False
        super().cancel()

    def close(self) -> None:
        self.cancel()
        self.join()
        self._scratch.close()


def _uncounted(count: int) -> None:
    pass
