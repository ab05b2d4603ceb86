"""What a caller hands to the scheduler, and gets back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Protocol

from dsfetch import progress
from dsfetch.access import OPEN, Access
from dsfetch.digest import Digest
from dsfetch.errors import DsfetchError
from dsfetch.model import FileSpec, Route
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.policy.download import Download
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.ranges import Span

Groups = Sequence[Sequence[Route]]  # a file's routes; a group is used when those before it fail


class Store(Protocol):
    """Where verified files go."""

    def has(self, file: FileSpec) -> bool: ...

    def first_download_of(self, file: FileSpec) -> str:
        """The sha256 that it had then, if that is known. The file itself may be gone."""

    def make_room(self, size: int, /) -> None:
        """Raises NoSpaceError if that many bytes more are not allowed."""

    def try_lock(self, key: str, what: str) -> Callable[[], None] | None:
        """A function that unlocks it, or None if another process holds it."""

    def note_downloads(self, downloads: Sequence[tuple[str, Route, str]], /) -> None:
        """Each is a sha256, a route that gave it, and that reply's version."""

    def commit(self, source: Path, digest: Digest, access: Access) -> object: ...

    def commit_group(self, files: Sequence[tuple[bytearray, Digest, Access]]) -> None: ...


class Sink(Protocol):
    """Takes files that have no pin, in place of the store."""

    is_optional: bool  # there is another way, so a mirror that has not delivered is not waited for

    def has(self, file: FileSpec) -> bool: ...

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        """It may move the path away."""


class Privacy(NamedTuple):
    """Who may read what a batch downloads."""

    always: Access = OPEN
    after_login: Callable[[str], Access] = lambda url: OPEN  # takes the URL that was sent one


class Batch:
    """Files that are asked for together."""

    def __init__(
        self,
        advance: progress.Advance,
        privacy: Privacy,
        *,
        alone: bool = False,
        sink: Sink | None = None,
    ) -> None:
        """With `alone`, each file starts at once, and waits only for its own mirrors."""
        self.advance = advance
        self.privacy = privacy
        self.alone = alone
        self.sink = sink
        self.jobs: list[Job] = []
        self.done = threading.Event()
        self.on_done: Callable[[], None] = lambda: None
        self.should_pause: Callable[[], bool] = lambda: False
        self.fatal: Exception | None = None  # a local failure, which stops the whole batch
        self.is_cancelled = False
        self.notes = progress.FirstFew(progress.note)
        self.warnings = progress.FirstFew(progress.warn)
        # These are the scheduler's own.
        self.downloading: set[Job] = set()
        self.unsettled = 0
        self.inner: list[Batch] = []
        self.stop: Callable[[], None] = lambda: None

    def add(self, file: FileSpec, groups: Groups, lock_key: str, what: str) -> Job:
        """`what` names the lock's files, for a process that waits for it."""
        self.jobs.append(job := Job(self, file, groups, lock_key, what))
        self.downloading.add(job)
        self.unsettled += 1
        return job

    def fail(self, error: Exception) -> None:
        self.fatal = self.fatal or error
        self.stop()

    def finish(self) -> None:
        self.on_done()
        self.done.set()


class Job:
    download: Download  # set when it is admitted
    spool: Spool  # set when it is prepared
    # Of the last reply that was used, if the file has no pin or the reply gave it a name.
    headers: Mapping[str, str] = MappingProxyType({})
    url = ""
    first_sha256 = ""  # if an earlier download has pinned the file

    def __init__(
        self, batch: Batch, file: FileSpec, groups: Groups, lock_key: str, what: str
    ) -> None:
        self.batch = batch
        self.file = file
        self.groups = groups
        self.lock_key = lock_key
        self.what = what
        self.digest: Digest | None = None  # set once it is downloaded and committed
        self.error: DsfetchError | None = None
        self.access = batch.privacy.always  # narrowed by each source, before its first byte
        self.is_settled = False
        # These are the scheduler's own.
        self.saved_at = 0.0
        self.saved_total = 0
        self.kept_copy: Path | None = None
        self.suspects: Sequence[tuple[Source, list[Span], int]] = ()  # with the bytes' checksum

    @property
    def disposition(self) -> str:
        return self.headers.get("content-disposition", "")

    @property
    def spool_so_far(self) -> Spool | None:
        return getattr(self, "spool", None)

    @property
    def wrong_routes(self) -> list[Route]:
        """After a failure: the routes that had other bytes."""
        return [route for route, source in self._sources() if source.is_wrong]

    @property
    def suppliers(self) -> list[tuple[Route, str]]:
        """The routes that gave its bytes, with their versions. If a killed run did, the first."""
        sources = [(route, source) for route, source in self._sources() if not source.is_wrong]
        used = [pair for pair in sources if pair[1].delivered] or sources[:1]
        return [(route, source.version) for route, source in used]

    def _sources(self) -> Iterator[tuple[Route, Source]]:
        routes = (route for group in self.groups for route in group)
        return zip(routes, self.download.sources, strict=True)

    def shed(self) -> None:
        """Once it is settled. With 100,000 files, the memory counts."""
        if self.digest:
            del self.download, self.spool
