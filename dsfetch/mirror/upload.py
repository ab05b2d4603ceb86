"""Putting files in a mirror. Each can be repeated safely, so a killed worker costs only time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.catalog.index import Listed
from dsfetch.catalog.settings import Options
from dsfetch.digest import Digest, Hasher
from dsfetch.errors import DataError, DsfetchError, UnavailableError, local_errors
from dsfetch.fetching.cache_status import can_share
from dsfetch.folders.building import ensure_blobs
from dsfetch.mirror.contents import checked, hash_paths, placements
from dsfetch.mirror.destination import Destination, open_destination
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session


class Upload(NamedTuple):
    address: str
    entry: Entry  # with only this file
    path: str
    exists: bool | None  # whether something is under the file's name; None if unknown
    listed: Listed | None  # what the index says is there
    has_content: bool  # its unpacked content is there
    is_named: bool  # it goes under its name, and not by its hash
    include_gated: bool

    @property
    def file(self) -> FileSpec:
        return self.entry.files[0]


class Outcome(NamedTuple):
    listed: dict[str, Listed]
    written: list[str]


def upload_all(
    session: Session, uploads: list[Upload], executor: Executor | None
) -> Iterator[Outcome]:
    with progress.bar("Syncing", len(uploads), unit=" files") as advance:
        left = uploads if executor is None else []
        for outcome in _by_workers(session, uploads, executor, left) if executor else ():
            yield outcome
            advance(1)
        pool = ThreadPoolExecutor(4)
        try:
            for outcome in pool.map(lambda task: upload(session, task), left):
                yield outcome
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)


def _by_workers(
    session: Session, uploads: list[Upload], executor: Executor, left: list[Upload]
) -> Iterator[Outcome]:
    """Those that no worker can do are added to `left`."""
    options = session.portable_options(is_private=any(task.include_gated for task in uploads))
    futures = {executor.submit(upload_remotely, task, options): task for task in uploads}
    try:
        for future in as_completed(futures):
            try:
                yield future.result()
            except Exception as exc:
                task = futures[future]
                is_lost = isinstance(exc, BrokenExecutor) or not isinstance(exc, DsfetchError)
                is_unavailable = isinstance(exc, UnavailableError)
                if not (is_lost or (is_unavailable and can_share(session, [task.file]))):
                    raise
                progress.note(f"No worker could copy {task.file.name}, so this process does.")
                left.append(task._replace(exists=None))
    finally:
        for future in futures:
            future.cancel()


@local_errors()
def upload_remotely(task: Upload, options: Options) -> Outcome:
    """On a worker: with the caller's cache if that is mounted here, and otherwise its own."""
    if not os.path.isdir(options.get("cache") or ""):
        options = options | {"cache": None}
    with Session(options) as session:
        return upload(session, task, is_remote=True)


def upload(session: Session, task: Upload, *, is_remote: bool = False) -> Outcome:
    target = open_destination(task.address)
    entry, file, path = task.entry, task.file, task.path
    outcome = Outcome({}, [])
    if task.exists or (task.exists is None and path in target.listing()):
        found = digest_at(target, path, file.hashes, file.size)
        if found.meets(file.pin):
            listed = Listed(found.sha256, found.size, entry.name, file.pin.hex[:64])
            return Outcome({path: listed}, [])
        if task.is_named and task.listed and task.listed.sha256 == found.sha256:
            # Before a name gets new bytes, put its old ones where clients that pin them will look.
            for place in hash_paths(task.listed):
                target.copy(path, place)
                outcome.listed[place] = task.listed
    if task.has_content and not session.blobs.find(file.pin):
        return outcome
    for _ in range(2):  # hashing may show that the cached copy is damaged
        if is_remote or not session.blobs.stored(file):
            ensure_blobs(session, entry.whole(), [file])
            checked(session, entry, include_gated=task.include_gated)
        if stored := session.blobs.stored(file, rehash=True):
            for place, listed, blob in placements(entry.name, stored, is_named=task.is_named):
                target.put(blob, place)
                outcome.listed[place] = listed
                outcome.written.append(place)
            return outcome
    raise DataError(f"{file.name} is damaged in the cache.", hint="Run: dsfetch verify --repair")


def digest_at(
    target: Destination, path: str, algorithms: Iterable[str] = (), size: int | None = None
) -> Digest:
    hasher = Hasher(algorithms, size)
    with target.open(path) as stream:
        for chunk in fs.chunks_of(stream):
            hasher.update(chunk)
    return hasher.digest()
