"""`mirror sync`: writing and trimming a static mirror."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, Unpack

from dsfetch import progress
from dsfetch.arguments import as_list
from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE, Index, Listed, parse_index
from dsfetch.catalog.lab_names import ENTRIES_PATH, name_files
from dsfetch.catalog.packs import Pack
from dsfetch.catalog.settings import Options
from dsfetch.digest import Pin, digest_of
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.fetching.cache_status import can_share
from dsfetch.folders.building import ensure_blobs
from dsfetch.fs import StrPath
from dsfetch.mirror import audit, contents, published
from dsfetch.mirror.contents import Share, named_path
from dsfetch.mirror.destination import Destination, Stored, is_abandoned_write, open_destination
from dsfetch.mirror.upload import Upload, digest_at, upload_all
from dsfetch.model import FileSpec
from dsfetch.session import Session
from dsfetch.store.in_place import refuse_writing
from dsfetch.text import some


@dataclass
class SyncReport:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    files: int = 0  # in the mirror now
    datasets: list[str] = field(default_factory=list)  # those that are new there, or changed
    removed_datasets: list[str] = field(default_factory=list)


class _Plan(NamedTuple):
    """What a sync would do to a mirror as it is now."""

    stored: dict[str, Stored]
    before: dict[str, object]  # what the index says of each entry, by its full name
    new_index: Index  # with the new entries, and not yet with their files
    shares: list[Share]
    uploads: list[Upload]
    packs: dict[str, tuple[str, Pack]]  # those to write, each with its dataset
    damaged: set[str]


@local_errors()
def sync(
    dest: StrPath,
    names: str | Iterable[str] | None = None,
    *,
    check: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    force: bool = False,
    include_gated: bool = False,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> SyncReport:
    """Copy datasets, by default all that are cached, to a folder or an object store.

    `check` only hashes what is there, and raises DataError for damage. `dry_run` reports what
    would change. `force` replaces a published version, or goes back to an older one. An
    `executor`'s workers each download and upload their own files.
    """
    target = open_destination(os.fspath(dest))
    with Session(options) as session:
        if check:
            index = _read_index(target, stored := target.listing(), must_exist=True)
            audit.check(target, index, stored, as_list(names))
            return SyncReport(files=len(index.files))
        if "://" not in target.address:
            refuse_writing(session.cache, target.address, or_around=True)
        shares = contents.choose(
            session, as_list(names), include_gated=include_gated, dry_run=dry_run
        )
        if not shares:
            hint = "Name the datasets: dsfetch mirror sync DEST mnist"
            raise UsageError("The cache holds nothing to put in a mirror.", hint=hint)

        def planned() -> _Plan:
            marked = (
                contents.checked(session, s.entry, include_gated=include_gated) for s in shares
            )
            current = [share._replace(entry=e) for share, e in zip(shares, marked, strict=True)]
            return _plan(target, current, include_gated=include_gated, prune=prune, force=force)

        # Downloads may take hours, so they come before the lock that other syncs wait for.
        is_cached = all(can_share(session, share.files) for share in shares)
        if not (dry_run or is_cached or executor):
            _download(session, planned())
        with nullcontext(lambda: None) if dry_run else target.alone() as check_lock:
            plan = planned()
            report = SyncReport()
            if dry_run:
                _pretend(session, plan, report)
            else:
                _write_files(session, target, plan, executor, report)
            _finish_report(plan, report, prune=prune)
            if not dry_run:
                check_lock()
                _write_index_and_remove(target, plan, report)
        return report


def _plan(
    target: Destination, shares: list[Share], *, include_gated: bool, prune: bool, force: bool
) -> _Plan:
    stored = target.listing()
    index = _read_index(target, stored, must_exist=False)
    before = _summary(index)
    if not force:
        shares = [published.allowed(index, share, prune=prune) for share in shares]
    if prune:  # a version that is dropped must not keep the names
        shared = {share.entry.full_name for share in shares}
        index.datasets = {n: e for n, e in index.datasets.items() if e.full_name in shared}
        index.versions = {n: e for n, e in index.versions.items() if n in shared}
    for share in shares:
        index.add_entry(contents.as_shared(share.entry), is_current=share.is_current)
    damaged = audit.noted_as_damaged(target, stored)
    indexed_at = stored[INDEX_FILE].time if INDEX_FILE in stored else 0
    # The files for which the index can vouch, judged by sizes and times alone.
    sound = {
        path: listed
        for path, listed in (index.files | index.packs).items()
        if path in stored and path not in damaged
        if stored[path].size == listed.size and stored[path].time <= indexed_at
    }
    uploads = list(_uploads(shares, index, stored, sound, target.address, include_gated))
    _check_nobodys_files_are_replaced(target, stored, uploads)
    packs = {
        pack.path: (share.entry.name, pack)
        for share in shares
        for pack in contents.packs_for(share.entry)
        if pack.path not in sound
    }
    return _Plan(stored, before, index, shares, uploads, packs, damaged)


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
            hint = f"Move it and {SUMS_FILE} away, then sync again. Or choose another folder."
            raise DataError(exc.message, hint=hint) from exc


def _summary(index: Index) -> dict[str, object]:
    return {
        entry.full_name: (
            entry is index.datasets.get(entry.name),
            {f.name: f.pin for f in entry.files},
        )
        for entry in index.entries
    }


def _uploads(
    shares: list[Share],
    index: Index,
    stored: dict[str, Stored],
    sound: dict[str, Listed],
    address: str,
    include_gated: bool,
) -> Iterator[Upload]:
    def is_there(path: str, piece: FileSpec) -> bool:
        return path in sound and sound[path].pin == piece.pin.hex[:64]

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
                alone = entry._replace(files=(file,), rest=(), read={}, variants={})
                listed = index.files.get(path)
                yield Upload(
                    address,
                    alone,
                    path,
                    path in stored,
                    listed,
                    has_content,
                    is_named,
                    include_gated,
                )


def _check_nobodys_files_are_replaced(
    target: Destination, stored: dict[str, Stored], uploads: list[Upload]
) -> None:
    """One with the very bytes that we would write, as a stopped sync leaves, is taken as ours."""
    theirs = [SUMS_FILE] if SUMS_FILE in stored and INDEX_FILE not in stored else []
    for task in (task for task in uploads if task.is_named and task.exists and not task.listed):
        if not digest_at(target, task.path, task.file.hashes, task.file.size).meets(task.file.pin):
            theirs.append(task.path)
    if theirs:
        raise UsageError(
            f"{target.address} has files that no sync has listed, where this one would write: "
            f"{some(theirs, 4)}.",
            hint="Nothing was changed. Move them away, or give the mirror a folder of its own.",
        )


def _download(session: Session, plan: _Plan) -> None:
    for share in plan.shares:
        own = (task for task in plan.uploads if task.entry.full_name == share.entry.full_name)
        files = [t.file for t in own if not (t.has_content and can_share(session, [t.file]))]
        ensure_blobs(session, share.entry.whole(), files)


def _pretend(session: Session, plan: _Plan, report: SyncReport) -> None:
    for task in plan.uploads:
        pin, size = task.file.pin.hex[:64], task.file.size or 0
        is_same = task.exists and (not task.listed or task.listed.pin == pin)
        if is_same and task.path not in plan.damaged and plan.stored[task.path].size == size:
            plan.new_index.files.setdefault(task.path, Listed(pin, size, task.entry.name, pin))
        elif not task.has_content or session.blobs.find(task.file.pin):
            if task.is_named and task.listed and task.listed.pin != pin:
                plan.new_index.files |= dict.fromkeys(contents.hash_paths(task.listed), task.listed)
            plan.new_index.files[task.path] = Listed(pin, size, task.entry.name, pin)
            report.written.append(task.path)
    report.written += plan.packs


def _write_files(
    session: Session,
    target: Destination,
    plan: _Plan,
    executor: Executor | None,
    report: SyncReport,
) -> None:
    index = plan.new_index
    if executor is None:
        _download(session, plan)
    for outcome in upload_all(session, plan.uploads, executor):
        index.files |= outcome.listed
        report.written += outcome.written
    for path, (name, pack) in plan.packs.items():
        if data := contents.pack_bytes(session, pack):
            sha256 = digest_of(data).sha256
            if path not in plan.stored or digest_at(target, path).sha256 != sha256:
                target.write(path, data)
                report.written.append(path)
            index.packs[path] = Listed(sha256, len(data), name, sha256)
    plan.damaged.difference_update(plan.packs, (task.path for task in plan.uploads))
    for path in plan.damaged & index.files.keys():  # old versions, and other datasets
        if blob := session.blobs.find(Pin("sha256", index.files[path].sha256), rehash=True):
            target.put(blob, path)
            report.written.append(path)
            plan.damaged.remove(path)


def _finish_report(plan: _Plan, report: SyncReport, *, prune: bool) -> None:
    after = _summary(plan.new_index)
    report.removed = _trim(plan.new_index) if prune else []
    report.files = len(plan.new_index.files)
    shared = [share.entry.full_name for share in plan.shares]
    report.datasets = [name for name in shared if after.get(name) != plan.before.get(name)]
    report.removed_datasets = [name for name in plan.before if name not in after and prune]


def _trim(index: Index) -> list[str]:
    """Drop from the index the files that none of its entries pins, and return their paths."""
    pins: dict[str, str] = {}
    by_hash: set[str] = set()
    for entry in index.entries:
        named = contents.by_name(index, entry)
        for file in entry.files:
            by_hash.update(part.pin.hex[:64] for part in file.contents)
            if file.name in named:
                pins[named_path(entry.name, file)] = file.pin.hex[:64]
            else:
                by_hash.add(file.pin.hex[:64])
    packs = {pack.path for entry in index.entries for pack in contents.packs_for(entry)}

    def is_needed(path: str, listed: Listed) -> bool:
        is_by_hash = path.startswith("by-hash/") and listed.pin in by_hash
        return is_by_hash or pins.get(path) == listed.pin

    removed = [path for path, listed in index.files.items() if not is_needed(path, listed)]
    removed += index.packs.keys() - packs
    for path in removed:
        del (index.files if path in index.files else index.packs)[path]
    return removed


def _write_index_and_remove(target: Destination, plan: _Plan, report: SyncReport) -> None:
    index, stored = plan.new_index, plan.stored
    # The index comes first, since a list of sums with no index beside it is somebody else's.
    files = {INDEX_FILE: index.to_json(), SUMS_FILE: index.to_sums()}
    is_touched = report.written or plan.uploads or plan.packs
    if is_touched or not all(_holds(target, stored, *item) for item in files.items()):
        for path, data in files.items():
            target.write(path, data)
    _write_names(target, stored, name_files(index))
    # Only now, so that no index ever lists a file that is gone.
    for path in [*filter(is_abandoned_write, stored), *filter(stored.get, report.removed)]:
        target.remove(path)
    if left := sorted(plan.damaged & (index.files.keys() | index.packs.keys())):
        target.write(audit.DAMAGE_NOTE, "\n".join(left).encode())
        progress.warn(f"Still damaged, since this sync has no good copy: {some(left, 4)}.")
    elif audit.DAMAGE_NOTE in stored:
        target.remove(audit.DAMAGE_NOTE)


def _write_names(target: Destination, stored: dict[str, Stored], files: dict[str, bytes]) -> None:
    """A mirror of only built-in datasets has the list too, or clients would read its index."""
    for path, data in files.items():
        if not _holds(target, stored, path, data):
            target.write(path, data)
    for path in stored:
        if path.startswith(ENTRIES_PATH) and path not in files:
            target.remove(path)


def _holds(target: Destination, stored: dict[str, Stored], path: str, data: bytes) -> bool:
    if path not in stored or stored[path].size != len(data):
        return False
    with target.open(path) as stream:
        return stream.read() == data
