"""Pull-through: one download of a missing file, which any number of clients can follow."""

from __future__ import annotations

import time

from dsfetch import progress
from dsfetch.errors import DataError, DsfetchError, local_errors
from dsfetch.model import Dataset, FileSpec
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.jobs import Batch
from dsfetch.workspace.downloads import check_space, tiers_for
from dsfetch.workspace.keeping.holding import hold
from dsfetch.workspace.session import Session

_FAILURE_KEPT = 10  # seconds, so that a class's retries do not each start a download
_WRONG_BYTES_KEPT = 600  # each try would download the whole file again
_STOP_SECONDS = 2


class Pull:
    def __init__(self, session: Session, dataset: Dataset, file: FileSpec) -> None:
        self.file = file
        self.ended_at: float | None = None
        self._scheduler = session.scheduler
        self._batch = batch = Batch(lambda count: None, alone=True)
        self._job = batch.add(file, tiers_for(session, dataset, file), partial_key(file), file.name)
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

    def cancel(self) -> None:
        if self.ended_at is None and not self._batch.is_cancelled:
            self._scheduler.cancel(self._batch)

    def join(self) -> None:
        self._batch.done.wait(_STOP_SECONDS)

    def _end(self) -> None:
        self.ended_at = time.monotonic()
        try:
            with local_errors():
                if error := self._batch.fatal or self._job.error:
                    raise error
        except Exception as exc:  # the server goes on, whatever one pull meets
            progress.warn(exc.message if isinstance(exc, DsfetchError) else repr(exc))


class Pulls:
    """The pulls of one server, within a cap on the bytes that they may add to the disk."""

    def __init__(self, session: Session, cap: float) -> None:
        self._session = session
        self._cap = cap
        self._pulls: dict[str, Pull] = {}
        self._spent = 0  # by pulls whose files have since been removed

    def has_room(self, size: int | None) -> bool:
        used = self._spent + sum(pull.cost for pull in self._pulls.values())
        return used + (size or 1) <= self._cap

    def follow(self, dataset: Dataset, file: FileSpec) -> Pull | None:
        """The file's pull, started if need be; None if the cap forbids it."""
        pull = self._pulls.get(file.pin.hex)
        if pull and pull.is_current:
            return pull
        if not self.has_room(file.size):
            return None
        self._spent += pull.cost if pull and pull.succeeded else 0
        self._pulls[file.pin.hex] = pull = Pull(self._session, dataset, file)
        return pull

    def enforce_cap(self) -> None:
        """A file with no pinned size can be stopped only once its size shows."""
        if not self.has_room(-1):
            for pull in self._pulls.values():
                if pull.file.size is None:
                    pull.cancel()

    def stop(self) -> None:
        for action in (Pull.cancel, Pull.join):
            for pull in self._pulls.values():
                action(pull)
