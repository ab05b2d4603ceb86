"""Putting one file in a mirror. It can be repeated safely, so a killed worker costs only time."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.index import Listed
from dsfetch.catalog.settings import Options
from dsfetch.digest import HEX_LENGTHS, Digest, Hasher
from dsfetch.errors import DataError, local_errors
from dsfetch.mirror.contents import hash_paths, named_path, placements
from dsfetch.mirror.destination import Destination, open_destination
from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.folders import ensure_blobs
from dsfetch.workspace.session import Session


class Upload(NamedTuple):
    address: str
    entry: Dataset
    file: FileSpec
    exists: bool | None  # whether something is under the file's name; None if unknown
    listed: Listed | None  # what the index says is there
    has_content: bool  # its unpacked content is there
    is_named: bool  # it goes under its name, and not by its hash


class Outcome(NamedTuple):
    listed: dict[str, Listed]
    written: list[str]


@local_errors()
def upload_remotely(task: Upload, options: Options) -> Outcome:
    """On a worker: with the caller's cache if that is mounted here, and otherwise its own."""
    if not os.path.isdir(options.get("cache") or ""):
        options = options | {"cache": None}
    return upload(Session(options), task)


def upload(session: Session, task: Upload) -> Outcome:
    target = open_destination(task.address)
    entry, file = task.entry, task.file
    path = named_path(entry.name, file)
    outcome = Outcome({}, [])
    if task.is_named and (task.exists or (task.exists is None and path in target.listing())):
        found = digest_at(
            target, path, [*file.hashes, *(() if task.listed else HEX_LENGTHS)], file.size
        )
        if found.meets(file.pin):
            return Outcome(
                {path: Listed(found.sha256, found.size, entry.name, file.pin.hex[:64])}, []
            )
        outcome.listed.update(_keep_superseded(target, path, task, found))
    if task.has_content and not session.blobs.find(file.pin):
        return outcome
    for _ in range(2):  # hashing may show that the cached copy is damaged
        ensure_blobs(session, entry, [file])
        if held := session.blobs.held(file, rehash=True):
            for place, listed, blob in placements(entry.name, held, is_named=task.is_named):
                target.put(blob.path, place)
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


def _keep_superseded(
    target: Destination, path: str, task: Upload, found: Digest
) -> dict[str, Listed]:
    """Before a name gets new bytes, put its old ones where clients that pin them will look."""
    old = task.listed or Listed(found.sha256, found.size, task.entry.name, found.sha256)
    if old.sha256 != found.sha256:  # damage, which nobody pins
        return {}
    for place in hash_paths(old):
        target.copy(path, place)
    return dict.fromkeys(hash_paths(old), old)
