"""Pull-through: one download of a missing file, which any number of clients can follow."""

from __future__ import annotations

import time
import zlib

from dsfetch import fs, progress
from dsfetch.errors import DataError, DsfetchError, local_errors
from dsfetch.model import Dataset, FileSpec
from dsfetch.store.blobs import Blob
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.jobs import Batch, Groups
from dsfetch.transfer.ranges import Ranges
from dsfetch.workspace.downloads import check_space
from dsfetch.workspace.keeping.holding import hold
from dsfetch.workspace.session import Session

_FAILURE_KEPT = 10  # seconds, so that a class's retries do not each start a download
_WRONG_BYTES_KEPT = 600  # each try would download the whole file again
_STOP_SECONDS = 2


class Pull:
    def __init__(self, session: Session, dataset: Dataset, file: FileSpec, groups: Groups) -> None:
        self.file = file
        self.ended_at: float | None = None
        self._blobs, self._scheduler = session.blobs, session.scheduler
        self._batch = batch = Batch(lambda count: None, alone=True)
        self._job = batch.add(file, groups, partial_key(file), file.name)
        batch.on_done = self._end
        try:
            hold(session, dataset)
            check_space(self._scheduler, [file])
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
    def failed_here(self) -> bool:
        """As for a full disk, and through no fault of a mirror."""
        return self._batch.fatal is not None

    @property
    def is_current(self) -> bool:
        kept = _WRONG_BYTES_KEPT if self.got_wrong_bytes else _FAILURE_KEPT
        return self.ended_at is None or time.monotonic() < self.ended_at + kept

    @property
    def spool(self) -> Spool | None:
        """Its bytes so far. They are not yet verified."""
        return self._job.spool_so_far

    @property
    def size(self) -> int | None:
        return self.spool.size if self.file.size is None and self.spool else self.file.size

    @property
    def cost(self) -> int:
        """The disk space that it has claimed."""
        written = self.spool.written.total if self.spool else 0
        return written if self.ended_at is not None and not self.succeeded else self.size or written

    def blob(self) -> Blob | None:
        return self._blobs.find(self.file.pin)

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        return self._batch.done.wait(seconds)

    def cancel(self) -> None:
        if self.ended_at is None and not self._batch.is_cancelled:
            self._scheduler.cancel(self._batch)

    def join(self) -> None:
        self.wait(_STOP_SECONDS)

    def _end(self) -> None:
        self.ended_at = time.monotonic()
        try:
            with local_errors():
                if error := self._batch.fatal or self._job.error:
                    raise error
        except Exception as exc:  # the server goes on, whatever one pull meets
            progress.warn(str(exc) if isinstance(exc, DsfetchError) else repr(exc))


class Follower:
    """Reads a file in order while it is pulled. Nothing is verified until `agrees_with`."""

    def __init__(self, pull: Pull, start: int) -> None:
        self.at = self._start = start
        self._pull = pull
        self._checksum = 0
        self._verdict: bool | None = None
        self._record: Ranges | None = None  # the spool gets a new one when it throws bytes out

    @property
    def is_in_doubt(self) -> bool:
        spool = self._pull.spool
        return self._record is not None and (spool is None or spool.written is not self._record)

    def read(self, most: int) -> bytes:
        """What has arrived. Nothing once the bytes that were read so far are in doubt."""
        if most <= 0 or (spool := self._pull.spool) is None:
            return b""
        with spool.lock:
            if self.is_in_doubt or not (data := spool.read(self.at, most)):
                return b""
            self._record = spool.written
        self._checksum = zlib.crc32(data, self._checksum)
        self.at += len(data)
        return data

    def agrees_with(self, blob: Blob) -> bool:
        """Whether the verified file has the bytes that were read."""
        if self._verdict is None:
            checksum = 0
            with open(blob.location, "rb") as stream:
                stream.seek(self._start)
                for chunk in fs.take(stream, self.at - self._start):
                    checksum = zlib.crc32(chunk, checksum)
            self._verdict = checksum == self._checksum
        return self._verdict
