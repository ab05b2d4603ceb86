"""Pull-through: one download of a missing file, which any number of clients can follow."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from dsfetch import progress
from dsfetch.errors import DsfetchError, local_errors
from dsfetch.model import Dataset, FileSpec
from dsfetch.transfer.disk.partial import Partial
from dsfetch.transfer.engine import partial_key
from dsfetch.workspace.downloads import download
from dsfetch.workspace.session import Session

_FAILURE_KEPT = 10  # seconds, so that a class's retries do not each start a download


class Pull:
    def __init__(self, session: Session, dataset: Dataset, file: FileSpec) -> None:
        self.file = file
        self.ended_at: float | None = None
        self.succeeded = False
        self._engine = session.new_engine()
        self._partial: Partial | None = None
        self._thread = threading.Thread(target=self._run, args=(session, dataset), daemon=True)
        self._thread.start()

    @property
    def partial(self) -> Partial | None:
        self._partial = self._engine.in_progress.get(partial_key(self.file), self._partial)
        return self._partial

    @property
    def size(self) -> int | None:
        return self.partial.size if self.file.size is None and self.partial else self.file.size

    @property
    def cost(self) -> int:
        """The disk space that it has claimed."""
        if self.ended_at is not None and not self.succeeded:
            return self.partial.held.total if self.partial else 0
        return self.size or (self.partial.held.total if self.partial else 0)

    def peek(self, offset: int, most: int) -> bytes:
        """Bytes that have arrived but are not yet verified; none if there are none so far."""
        partial = self.partial
        if partial and partial.held.prefix > offset:
            with suppress(FileNotFoundError), open(partial.path, "rb", buffering=0) as stream:
                stream.seek(offset)
                return stream.read(max(0, min(most, partial.held.prefix - offset)))
        return b""

    def cancel(self) -> None:
        self._engine.cancel.set()

    def join(self) -> None:
        self._thread.join(2)

    def _run(self, session: Session, dataset: Dataset) -> None:
        try:
            with local_errors():
                download(session, dataset, [self.file], engine=self._engine)
            self.succeeded = session.blobs.find(self.file.pin) is not None
        except DsfetchError as error:
            progress.warn(error.message)
        except KeyboardInterrupt:  # how a cancelled download ends
            pass
        finally:
            self.ended_at = time.monotonic()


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
        if pull and (pull.ended_at is None or time.monotonic() < pull.ended_at + _FAILURE_KEPT):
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
