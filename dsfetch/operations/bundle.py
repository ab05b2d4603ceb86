"""`bundle`: a mirror's tree as one uncompressed tar."""

from __future__ import annotations

import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from dsfetch import fs, progress
from dsfetch.access import OWNERS_ONLY, access_to
from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE, Index
from dsfetch.errors import DataError, UsageError
from dsfetch.folders import output
from dsfetch.folders.building import ensure_blobs
from dsfetch.mirror import contents
from dsfetch.operations.importing.bundles import INDEX_COPY, OWNER
from dsfetch.session import Session
from dsfetch.store.blobs import Blob


def write_bundle(
    session: Session, names: list[str], out: Path, *, include_gated: bool, force: bool
) -> Index:
    index = Index()
    blobs: dict[str, Blob] = {}
    for entry, files, is_current in contents.choose(session, names, include_gated=include_gated):
        ensure_blobs(session, entry.whole(), files)
        entry = contents.checked(session, entry, include_gated=include_gated)
        index.add_entry(contents.as_shared(entry), is_current=is_current)
        named = contents.by_name(index, entry)
        for file in files:
            stored = session.blobs.stored(file)
            if stored is None:
                raise _damaged(file.name)
            for path, listed, blob in contents.placements(
                entry.name, stored, is_named=file.name in named
            ):
                index.files[path], blobs[path] = listed, blob
    if not blobs:
        raise UsageError("There is nothing to bundle.", hint="Name a dataset.")
    total = sum(listed.size for listed in index.files.values())
    is_gated = any(entry.is_marked_gated for entry in index.entries)
    access = OWNERS_ONLY if is_gated else access_to(blob.location for blob in blobs.values())
    with (
        output.one_file(out, access, force=force) as tar,
        progress.bar("Bundling", total) as advance,
    ):
        described = index.to_json()
        _add(tar, INDEX_FILE, len(described), [described])
        for path, listed in index.files.items():
            with open(blobs[path].location, "rb") as source:
                if _add(tar, path, listed.size, fs.chunks_of(source)) != listed.sha256:
                    raise _damaged(path)
            advance(listed.size)
        # With a second index, damage at either end still leaves the entries readable.
        for name, data in ((SUMS_FILE, index.to_sums()), (INDEX_COPY, described)):
            _add(tar, name, len(data), [data])
        tar.write(bytes(2 * tarfile.BLOCKSIZE))
    return index


def _add(tar: IO[bytes], name: str, size: int, chunks: Iterable[bytes]) -> str:
    info = tarfile.TarInfo(name)
    info.size, info.uname = size, OWNER
    tar.write(info.tobuf(tarfile.PAX_FORMAT, "utf-8"))
    digest = fs.copy_hashing(chunks, tar)
    tar.write(bytes(-size % tarfile.BLOCKSIZE))
    return digest.sha256


def _damaged(name: str) -> DataError:
    return DataError(f"{name} is damaged in the cache.", hint="Run: dsfetch verify --repair")
