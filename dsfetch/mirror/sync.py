"""`mirror sync`: writing, checking and trimming a static mirror."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Unpack

from dsfetch import progress
from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE, Index, Listed, parse_index
from dsfetch.catalog.settings import Options
from dsfetch.digest import digest_of
from dsfetch.errors import DataError, DsfetchError, UnavailableError, UsageError, local_errors
from dsfetch.fs import StrPath
from dsfetch.mirror import contents
from dsfetch.mirror.contents import Share, named_path
from dsfetch.mirror.destination import Destination, Stored, is_abandoned_write, open_destination
from dsfetch.mirror.upload import Outcome, Upload, digest_at, upload, upload_remotely
from dsfetch.model import FileSpec, loose, split_name
from dsfetch.workspace.arguments import as_list
from dsfetch.workspace.folders import ensure_blobs
from dsfetch.workspace.hub.choosing import address_in
from dsfetch.workspace.presence import can_share
from dsfetch.workspace.session import Session

_LISTED = 20


@dataclass
class SyncReport:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    files: int = 0  # in the mirror now


@local_errors()
def sync(
    dest: StrPath,
    names: str | Iterable[str] | None = None,
    *,
    check: bool = False,
    prune: bool = False,
    include_gated: bool = False,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> SyncReport:
    """Copy datasets, by default all that are cached, to a folder or an object store.

    `check` only hashes what is there, and raises DataError for damage. An `executor`'s workers
    each download and upload their own files.
    """
    session = Session(options)
    target = open_destination(os.fspath(dest))
    stored = target.listing()
    index = _read_index(target, stored, must_exist=check)
    if check:
        held = {loose(listed.dataset) for listed in index.files.values()}
        addresses = {text for entry in index.entries for text in entry.addresses}
        if absent := [
            name
            for name in as_list(names)
            if loose(split_name(name)[0]) not in held and str(address_in(name)) not in addresses
        ]:
            raise DataError(
                f"{target.address} does not have {', '.join(absent)}.", hint="Sync without --check."
            )
        return _audit(target, index, stored)
    shares = contents.choose(session, as_list(names), include_gated=include_gated)
    if not shares:
        hint = "Name the datasets: dsfetch mirror sync DEST mnist"
        raise UsageError("The cache holds nothing to put in a mirror.", hint=hint)
    report = SyncReport()
    if prune:  # a version that is dropped must not keep the names
        shared = {share.entry.full_name for share in shares}
        index.datasets = {n: e for n, e in index.datasets.items() if e.full_name in shared}
        index.versions = {n: e for n, e in index.versions.items() if n in shared}
    for share in shares:
        index.add_entry(share.entry, is_current=share.is_current)
    uploads = list(_uploads(shares, index, stored, target.address))
    if executor is None:
        for share in shares:
            own = (task for task in uploads if task.entry.full_name == share.entry.full_name)
            files = [
                t.file for t in own if not (t.has_content and can_share(session, t.entry, [t.file]))
            ]
            ensure_blobs(session, share.entry, files)
    for outcome in _run(session, uploads, executor):
        index.files |= outcome.listed
        report.written += outcome.written
    report.written += _write_packs(session, target, index, shares, stored)
    report.removed = _trim(index) if prune else []
    if report.written or uploads or not _is_current(target, index, stored):
        _write_index(session, target, index)
    # Only now, so that no index ever lists a file that is gone.
    for path in [*filter(is_abandoned_write, stored), *filter(stored.get, report.removed)]:
        target.remove(path)
    report.files = len(index.files)
    return report


def _read_index(target: Destination, stored: dict[str, Stored], *, must_exist: bool) -> Index:
    where = f"{target.address}/{INDEX_FILE}"
    if INDEX_FILE not in stored:
        if must_exist:
            raise DataError(f"{where} is missing.", hint="Run `dsfetch mirror sync` to write it.")
        return Index()
    with target.open(INDEX_FILE) as stream:
        try:
            return parse_index(stream.read(), where)
        except DataError as exc:
            raise DataError(exc.message, hint="Move it away, then sync again.") from exc


def _uploads(
    shares: list[Share], index: Index, stored: dict[str, Stored], address: str
) -> Iterator[Upload]:
    """The files for which the index cannot vouch, judged by sizes and times alone."""
    indexed_at = stored[INDEX_FILE].time if INDEX_FILE in stored else 0

    def is_there(path: str, piece: FileSpec) -> bool:
        listed, found = index.files.get(path), stored.get(path)
        if listed is None or found is None:
            return False
        return (listed.pin, listed.size) == (
            piece.pin.hex[:64],
            found.size,
        ) and found.time <= indexed_at

    planned = set()
    for entry, files, _ in shares:
        named = contents.by_name(index, entry)
        for file in files:
            is_named = file.name in named
            path = named_path(entry.name, file) if is_named else f"by-hash/{file.pin.hex[:64]}"
            if not is_there(path, file) and path not in planned:
                planned.add(path)
                has_content = bool(file.contents) and all(
                    is_there(f"by-hash/{part.pin.hex}", part) for part in file.contents
                )
                alone = entry._replace(files=(file,), read={}, variants={})
                yield Upload(
                    address,
                    alone,
                    file,
                    path in stored,
                    index.files.get(path),
                    has_content,
                    is_named,
                )


def _run(session: Session, uploads: list[Upload], executor: Executor | None) -> Iterator[Outcome]:
    with progress.bar("Syncing", len(uploads), unit=" files") as advance:
        left = uploads if executor is None else []
        if executor is not None:
            options = session.portable_options()
            futures = {executor.submit(upload_remotely, task, options): task for task in uploads}
            try:
                for future in as_completed(futures):
                    try:
                        yield future.result()
                        advance(1)
                    except Exception as exc:
                        task = futures[future]
                        is_lost = isinstance(exc, BrokenExecutor) or not isinstance(
                            exc, DsfetchError
                        )
                        only_here = isinstance(exc, UnavailableError) and can_share(
                            session, task.entry, [task.file]
                        )
                        if not (is_lost or only_here):
                            raise
                        progress.note(
                            f"No worker could copy {task.file.name}, so this process does."
                        )
                        left.append(task._replace(exists=None))
            finally:
                for future in futures:
                    future.cancel()
        pool = ThreadPoolExecutor(4)
        try:
            for outcome in pool.map(lambda task: upload(session, task), left):
                yield outcome
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)


def _trim(index: Index) -> list[str]:
    """Drop from the index the files that none of its entries pins, and return their paths."""
    pins: dict[str, str] = {}
    by_hash: set[str] = set()
    for entry in index.entries:
        named = contents.by_name(index, entry)
        for file in entry.files:
            by_hash.update(part.pin.hex for part in file.contents)
            if file.name in named:
                pins[named_path(entry.name, file)] = file.pin.hex
            else:
                by_hash.add(file.pin.hex)
    packs = {pack.path for entry in index.entries for pack in contents.packs_for(entry)}

    def is_needed(path: str, listed: Listed) -> bool:
        return pins.get(path) == listed.pin or (
            path.startswith("by-hash/") and listed.pin in by_hash
        )

    removed = [path for path, listed in index.files.items() if not is_needed(path, listed)]
    removed += index.packs.keys() - packs
    for path in removed:
        del (index.files if path in index.files else index.packs)[path]
    return removed


def _write_packs(
    session: Session,
    target: Destination,
    index: Index,
    shares: list[Share],
    stored: dict[str, Stored],
) -> list[str]:
    written = []
    for entry, _, _ in shares:
        for pack in contents.packs_for(entry):
            path = pack.path
            is_there = path in written or (path in stored and stored[path].size == pack.size)
            if not (is_there and path in index.packs) and (
                data := contents.pack_bytes(session, pack)
            ):
                _put_bytes(session, target, path, data)
                sha256 = digest_of(data).sha256
                index.packs[path] = Listed(sha256, len(data), entry.name, sha256)
                written.append(path)
    return written


def _is_current(target: Destination, index: Index, stored: dict[str, Stored]) -> bool:
    with suppress(DataError):
        same_sums = SUMS_FILE in stored and stored[SUMS_FILE].size == len(index.to_sums())
        return (
            same_sums and _read_index(target, stored, must_exist=True).to_json() == index.to_json()
        )
    return False


def _write_index(session: Session, target: Destination, index: Index) -> None:
    _put_bytes(session, target, SUMS_FILE, index.to_sums())
    _put_bytes(session, target, INDEX_FILE, index.to_json())


def _put_bytes(session: Session, target: Destination, path: str, data: bytes) -> None:
    with session.cache.scratch() as scratch:
        (scratch / "file").write_bytes(data)
        target.put(scratch / "file", path)


def _audit(target: Destination, index: Index, stored: dict[str, Stored]) -> SyncReport:
    problems = []
    everything = index.files | index.packs
    with progress.bar("Checking", sum(listed.size for listed in everything.values())) as advance:
        for path, listed in everything.items():
            if path not in stored:
                problems.append(f"\n  {path} is missing")
            elif digest_at(target, path).sha256 != listed.sha256:
                problems.append(f"\n  {path} does not match its sha256")
            advance(listed.size)
    if problems:
        hint = "Delete the damaged files there, then run `dsfetch mirror sync` again."
        more = f"\n  and {len(problems) - _LISTED:,} more" * (len(problems) > _LISTED)
        raise DataError(
            f"{target.address} is damaged:{''.join(problems[:_LISTED])}{more}", hint=hint
        )
    return SyncReport(files=len(index.files))
