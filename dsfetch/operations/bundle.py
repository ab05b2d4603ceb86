"""`bundle`: choosing what crosses an air gap, and writing it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.access import OPEN, OWNERS_ONLY, Access
from dsfetch.arguments import existing_path
from dsfetch.catalog.index import Index, Summary, edition_of
from dsfetch.digest import key_of
from dsfetch.errors import UsageError
from dsfetch.fetching.holding import hold_path
from dsfetch.folders.building import ensure_blobs, stored_for_use
from dsfetch.mirror import contents
from dsfetch.mirror.bundle_files import summary_of
from dsfetch.mirror.bundle_writing import Writer, damaged
from dsfetch.operations.bundle_for import gather
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.store.in_place import refuse_writing


class Bundled(NamedTuple):
    listing: Index  # it has no entries if there was nothing to pack
    paths: list[Path]
    left_out: int  # files, which an earlier bundle had
    failures: list[str]


def write_bundle(
    session: Session,
    names: list[str],
    out: Path | None,
    *,
    wanted: Path | None = None,
    since: Sequence[str] = (),
    volume: int | None = None,
    include_gated: bool,
    force: bool,
) -> Bundled:
    """With no `out`, to stdout."""
    out = None if out and _is_stdout(out) else out
    _check_out(out, volume)
    if out:
        refuse_writing(session.cache, out)
    olds = [existing_path(name) for name in since]
    if out and not force and out.exists() and any(map(out.samefile, olds)):
        raise UsageError(f"{out} is both --since and --out.", hint="Choose another --out.")
    earlier = list(map(summary_of, olds))
    had = set[str]().union(*(summary.pins for summary in earlier))
    shares = contents.choose(session, names, include_gated=include_gated) if names else []
    failures: list[str] = []
    if wanted:
        gathered = gather(session, wanted, had, include_gated=include_gated)
        shares, failures = shares + gathered.shares, gathered.failures
    elif not shares:
        raise UsageError("There is nothing to bundle.", hint="Name a dataset.")
    index, blobs, left_out = _listed(session, shares, had, include_gated=include_gated)
    if failures and not shares:
        return Bundled(index, [], 0, failures)
    index.follows = _earlier_editions(index, earlier)
    request = key_of(names, wanted and os.path.abspath(wanted), list(map(os.path.abspath, olds)))
    index.incomplete = request if failures else ""
    is_gated = any(entry.is_marked_gated for entry in index.entries)
    accesses = {OWNERS_ONLY} if is_gated else {blob.access() for blob in blobs.values()}
    access = reduce(Access.__and__, accesses, OPEN)
    writer, paths = Writer(index, blobs, access, request), []
    if out is None:
        writer.to_stream(sys.stdout.fileno())
    elif out.is_fifo():
        with open(out, "wb") as pipe:
            writer.to_stream(pipe.fileno())
    elif volume is not None:
        paths = writer.to_volumes(out, volume, session.cache, force=force)
    else:
        writer.to_file(out, force=force)
        paths = [out]
    return Bundled(index, paths, left_out, failures)


def _is_stdout(out: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(out.stat(), os.fstat(sys.stdout.fileno()))
    return False


def _check_out(out: Path | None, volume: int | None) -> None:
    """Before any download. A finished file is renamed to `out`, which would replace a device."""
    if out and not out.is_fifo():
        if out.exists() and not out.is_file():
            kind = "a folder" if out.is_dir() else "not a plain file"
            raise UsageError(f"{out} is {kind}.", hint="Give --out the name of a file.")
    elif volume is not None:
        raise UsageError("--volume writes files, not a stream.", hint="Give --out a file's name.")
    elif not out and progress.is_terminal(sys.stdout):
        raise UsageError(
            "A bundle is not written to a terminal.",
            hint="Give --out a file's name, or add a pipe: | ssh HOST dsfetch import -",
        )


def _listed(
    session: Session, shares: list[contents.Share], had: set[str], *, include_gated: bool
) -> tuple[Index, dict[str, Blob], int]:
    """The index, the blob for each of its paths, and how many files are left out."""
    index, blobs, left_out = Index(earlier=had), {}, 0
    for entry, files, is_current in sorted(shares, key=lambda share: not share.is_current):
        new = [file for file in files if file.pin.hex[:64] not in had]
        left_out += len(files) - len(new)
        session.lease.add([hold_path(session, entry.whole()).name])
        # To find a small file is to hash it, so each is looked for only once.
        here = {file.name: stored_for_use(session, file) for file in new}
        ensure_blobs(session, entry.whole(), [file for file in new if not here[file.name]])
        entry = contents.checked(session, entry, include_gated=include_gated)
        index.add_entry(contents.as_shared(entry), is_current=is_current)
        is_named = index.datasets[entry.name].version == entry.version
        named = {file.name for file in new} if is_named else contents.by_name(index, entry)
        for file in new:
            if (stored := here[file.name] or session.blobs.stored(file)) is None:
                raise damaged(file.name)
            for path, listed, blob in contents.placements(
                entry.name, stored, is_named=file.name in named
            ):
                if listed.pin not in had:
                    index.files[path], blobs[path] = listed, blob
    return index, blobs, left_out


def _earlier_editions(index: Index, earlier: list[Summary]) -> dict[str, list[str]]:
    follows = {}
    for name, entry in index.datasets.items() if earlier else ():
        editions = {edition for summary in earlier for edition in summary.editions.get(name, ())}
        if editions := editions - {edition_of(entry)}:
            follows[name] = sorted(editions)
    return follows
