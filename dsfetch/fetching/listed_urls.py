"""Getting the files that a wanted list asks for by URL.

The list may be a stranger's, and knowing a hash gives no right to the bytes. So they must come from
the URL, now or earlier: never by hash from the cache or from a dsfetch mirror.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dsfetch.catalog import trust
from dsfetch.catalog.file_spec import REPLAYED_HEADERS, is_header_value
from dsfetch.concurrently import concurrently
from dsfetch.digest import Pin, key_of
from dsfetch.errors import DataError
from dsfetch.fetching import remembered
from dsfetch.fetching.downloads import Order, tiers_for
from dsfetch.fetching.holding import hold_blobs
from dsfetch.fetching.urls import copy_from, if_current, listed_at, may_have_moved, name_in
from dsfetch.fetching.wanted_lines import Line
from dsfetch.gating import why_gated
from dsfetch.model import UNREGISTERED, Entry, FileSpec, Provenance, Route
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.transfer.jobs import Job
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.reports import DownloadError
from dsfetch.transfer.share_links import by_hand
from dsfetch.transfer.urls import direct_link

NO_ENTRY = Entry(UNREGISTERED, (), provenance=Provenance.BUNDLE)
_OF_A_WRONG_URL = frozenset({Cause.GONE, Cause.FORBIDDEN, Cause.FOLDER})


@dataclass
class ListedUrl:
    line: Line
    file: FileSpec  # as it is downloaded
    entry: Entry = NO_ENTRY  # a built-in one that lists it
    blob: Blob | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    problem: str = ""
    causes: frozenset[Cause] = frozenset()  # of that problem
    is_wrong: bool = False  # its URL has other bytes than its hash
    given: str = ""  # the name that its host gave
    is_left_out: bool = False  # an earlier bundle had the line's hash, so no bytes are needed

    @property
    def holder(self) -> Holder:
        return Holder(UNREGISTERED, remembered.key_for(self.file.urls[0]))

    def as_packed(self) -> FileSpec:
        """Under the line's own kind of hash, by which the other machine will look for it."""
        pin = self.line.pin or (self.blob and Pin("sha256", self.blob.sha256))
        assert pin
        # The file is stored decoded.
        names = (name for name in REPLAYED_HEADERS if name != "content-encoding")
        headers = [(n, self.headers[n]) for n in names if is_header_value(self.headers.get(n, ""))]
        return FileSpec(
            self.file.name,
            {pin.algorithm: pin.hex},
            self.blob.path.stat().st_size if self.blob else self.line.size,
            tuple(dict.fromkeys((*self.line.urls, *map(direct_link, self.line.urls)))),
            unpack=False,
            headers=() if self.line.pin else tuple(headers),
        )


class UrlDownloads(ABC):
    """The lines' downloads. What counts as being here, and how it is kept, is for a subclass."""

    def __init__(self, session: Session, asker: Entry = NO_ENTRY) -> None:
        """`asker` says whose URLs they are."""
        self._session, self._asker = session, asker
        self._names: set[str] = set()
        self._waiting: list[ListedUrl] = []

    def order(self) -> Order:
        plan = {one.file.name: self._routes(one) for one in self._waiting}
        for one in self._waiting:
            if not plan[one.file.name]:
                is_offline = self._session.settings.offline
                one.problem = "You are offline." if is_offline else "No chosen mirror has it."
        self._waiting = [one for one in self._waiting if not one.problem]
        files = tuple(one.file for one in self._waiting)
        return Order(self._asker._replace(files=files).whole(), files, plan)

    def take(self, jobs: Mapping[str, Job]) -> None:
        """Keep what has arrived, so that the same command need not get it again."""
        ended: list[ListedUrl] = []
        waiting: list[ListedUrl] = []
        for one in self._waiting:
            job = jobs[one.file.name]
            (ended if job.digest or job.error or job.batch.done.is_set() else waiting).append(one)
        self._waiting = waiting
        for one in ended:
            self._settle(one, jobs[one.file.name])
        self._keep(ended, jobs)

    @abstractmethod
    def _keep(self, ended: Sequence[ListedUrl], jobs: Mapping[str, Job]) -> None: ...

    def _listed(self, line: Line, name: str) -> ListedUrl:
        hashes = {line.pin.algorithm: line.pin.hex} if line.pin else {}
        urls = tuple(map(direct_link, (line.what, *line.other_urls)))
        file = FileSpec(self._free_name(line, name), hashes, line.size, urls, unpack=False)
        link = by_hand(line.what) if all(map(by_hand, urls)) else None
        return ListedUrl(line, file, self._asker, problem=f"It {link.reason}." if link else "")

    def _free_name(self, line: Line, name: str) -> str:
        if name.casefold() in self._names:
            name = f"{key_of(line, len(self._names))}/{name}"
        self._names.add(name.casefold())
        return name

    def _routes(self, one: ListedUrl) -> list[list[Route]]:
        tiers = tiers_for(self._session, one.entry, one.file)
        if one.entry is not self._asker:
            return [[route._replace(url=_by_hash(route, one.file)) for route in t] for t in tiers]
        return list(filter(None, ([route for route in t if not route.by_hash] for t in tiers)))

    def _settle(self, one: ListedUrl, job: Job) -> None:
        blobs, pin = self._session.blobs, one.line.pin
        if job.error:
            one.problem, one.causes = _reason(job), getattr(job.error, "causes", frozenset())
            one.is_wrong = bool(pin) and isinstance(job.error, DataError)
            if one.causes & _OF_A_WRONG_URL and _may_end_at_a_space(one.line):
                one.problem = f"{one.problem.rstrip('.')}. Write a space in a URL as %20."
        elif one.file.hashes:
            one.blob = blobs.find(one.file.pin)
        elif job.digest:
            blob = blobs.find(job.digest.pin)
            if pin and blob != blobs.find(pin):
                one.problem = f"The file at that URL does not have the {pin.algorithm} on the line."
                one.is_wrong = True
                hold_blobs(self._session, [(one.holder, job.digest.sha256)])  # for `rm URL`
            else:
                one.blob, one.headers = blob, job.headers


class ListedUrls(UrlDownloads):
    """For a bundle. Each file is kept as a remembered URL."""

    def __init__(
        self, session: Session, lines: Sequence[Line], had: set[str], *, include_gated: bool
    ) -> None:
        super().__init__(session)
        self._had, self._include_gated = had, include_gated
        self.all = [self._plan(line) for line in lines]
        unpinned = (one for one in self.all if not (one.line.pin or one.file.hashes))
        for outcome in concurrently(self._use_if_current, unpinned):
            outcome.result()
        self._hold([one for one in self.all if one.blob])
        self._waiting = [
            one for one in self.all if not (one.blob or one.problem or one.is_left_out)
        ]

    def _plan(self, line: Line) -> ListedUrl:
        session, pin = self._session, line.pin
        one = self._listed(line, (line.file or name_in(line.what)).rpartition("/")[2])
        if one.problem and (link := by_hand(line.what)):
            one.problem = " ".join([one.problem, *link.steps])
            return one
        match = listed_at(session, (urls := one.file.urls)[0])
        if match and not self._include_gated and why_gated(session, match.entry, [match.file]):
            one.problem = f"It is a file of {match.entry.name}, which is gated."
            one.problem += " If everyone who can read the bundle may have it, add --include-gated."
        elif pin and pin.hex[:64] in self._had:
            one.is_left_out = True
        elif (
            match
            and trust.is_shipped(match.provenance)
            and (match.file.pin == pin if pin else not may_have_moved(match, urls[0]))
        ):
            listed = match.file._replace(name=one.file.name, contents=())
            one.entry, one.blob = match.entry, session.blobs.find(listed.pin)
            one.file = listed
        elif pin and (blob := session.blobs.find(pin)):
            is_listed = match and blob in session.blobs.candidates(match.file.pin)
            copy, _ = remembered.find(session, urls[0]) or (None, None)
            is_held = one.holder.path(session.cache.home, blob.sha256).exists()
            if is_listed or is_held or (copy and copy.sha256 == blob.sha256):
                one.blob = blob
            else:  # with its pin, it would not be downloaded
                one.file = one.file._replace(hashes={})
        return one

    def _use_if_current(self, one: ListedUrl) -> None:
        url = one.file.urls[0]
        copy, blob = remembered.find(self._session, url) or (None, None)
        fits = copy and not one.problem and one.file.size in (None, copy.size)
        if copy and fits and if_current(self._session, one.file, url, copy):
            one.blob, one.headers = blob, copy.headers

    def _keep(self, ended: Sequence[ListedUrl], jobs: Mapping[str, Job]) -> None:
        self._hold(arrived := [one for one in ended if one.blob])
        unpinned = (one.file for one in arrived if not one.file.hashes)
        copies = (copy_from(jobs[file.name], file.urls[0], file.name) for file in unpinned)
        if kept := list(filter(None, copies)):
            remembered.save(self._session, kept)

    def _hold(self, found: Sequence[ListedUrl]) -> None:
        if found:
            hold_blobs(self._session, [(one.holder, one.blob.sha256) for one in found if one.blob])


def _may_end_at_a_space(line: Line) -> bool:
    """The rest of the URL was then read as a size or a file's name."""
    return not (line.pin or line.what.endswith("/")) and bool(line.file or line.size is not None)


def _reason(job: Job) -> str:
    """With one URL, only what went wrong there."""
    assert job.error
    sources = job.download.sources
    if isinstance(job.error, DownloadError) and len(sources) == 1 and (fault := sources[0].fault):
        return fault.reason
    return " ".join(job.error.message.split())


def _by_hash(route: Route, file: FileSpec) -> str:
    """A built-in file has another name here than it has on a dsfetch mirror."""
    return route.by_hash + file.pin.hex if route.by_hash else route.url
