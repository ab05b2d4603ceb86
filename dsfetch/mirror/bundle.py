"""`bundle`: a mirror's tree as one uncompressed tar."""

from __future__ import annotations

import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from dsfetch import fs, progress
from dsfetch.catalog.index import INDEX_FILE, SUMS_FILE, Index
from dsfetch.errors import DataError, UsageError
from dsfetch.mirror import contents
from dsfetch.operations.importing.bundles import INDEX_COPY, OWNER
from dsfetch.store.blobs import Blob
from dsfetch.workspace import output
from dsfetch.workspace.folders import ensure_blobs
from dsfetch.workspace.session import Session


def write_bundle(
    session: Session, names: list[str], out: Path, *, include_gated: bool, force: bool
) -> Index:
    index = Index()
    blobs: dict[str, Blob] = {}
    for entry, files, is_current in contents.choose(session, names, include_gated=include_gated):
        ensure_blobs(session, entry, files)
        index.add_entry(entry, is_current=is_current)
        named = contents.by_name(index, entry)
        for file in files:
            held = session.blobs.held(file)
            if held is None:
                raise _damaged(file.name)
            for path, listed, blob in contents.placements(
                entry.name, held, is_named=file.name in named
            ):
                index.files[path], blobs[path] = listed, blob
    if not blobs:
        raise UsageError("There is nothing to bundle.", hint="Name a dataset.")
    total = sum(listed.size for listed in index.files.values())
    with output.one_file(out, force=force) as tar, progress.bar("Bundling", total) as advance:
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
