"""Making a dataset's folder from its blobs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.errors import LocalError
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import trees
from dsfetch.store.blobs import Blob, Held
from dsfetch.store.locks import locked
from dsfetch.store.trees import Tree
from dsfetch.workspace.cache_keys import folder_name
from dsfetch.workspace.session import Session

# A smaller file is copied, so that either copy can mend the other.
_LINK_FROM = 64 << 20


def ensure_folder(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Path:
    """The dataset's folder, with at least `files` in it, downloaded and unpacked as needed."""
    name = folder_name(dataset)
    if found := trees.find(session.cache, name, (file.name for file in files)):
        return found.path
    tree = Tree(session.cache, session.cache.home, name)
    # A blob can prove damaged, or be removed by another process, between the two steps.
    for _ in range(3):
        files = [file for file in files if not tree.has(file.name)]
        ensure_blobs(session, dataset, files)
        with locked(session.cache, name, f"unpacking {dataset.name}"):
            files = [file for file in files if not _add(session, tree, dataset, file)]
        if not files:
            return tree.path
    raise LocalError(
        f"{files[0].name} keeps vanishing from {session.cache.home}, or changing there.",
        hint="Check the disk, and that no other program cleans that folder.",
    )


def ensure_blobs(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> None:
    """Download those of `files` that the store lacks."""
    if missing := [file for file in files if not held_for_use(session, file)]:
        from dsfetch.workspace.downloads import download

        download(session, dataset, [_without_stand_in(file) for file in missing])


def held_for_use(session: Session, file: FileSpec, *, rehash: bool = False) -> Held | None:
    return session.blobs.held(_without_stand_in(file), rehash=rehash)


def _without_stand_in(file: FileSpec) -> FileSpec:
    """Unpacked content never stands in for a file that is wanted as published."""
    return file if file.unpack else file._replace(contents=())


def _add(session: Session, tree: Tree, dataset: Dataset, file: FileSpec) -> bool:
    if tree.has(file.name):
        return True
    held = held_for_use(session, file, rehash=True)
    if held is None:
        return False
    with session.cache.scratch() as scratch:
        built = scratch / "tree"
        target = built / file.subfolder
        target.mkdir(parents=True)
        try:
            hashes = _unpack(session, file, held, target)
        except FileNotFoundError:
            if all(blob.path.exists() for _, blob in held.pieces):
                raise
            return False
        prefix = f"{file.subfolder}/" if file.subfolder else ""
        hashes = {prefix + name: sha256 for name, sha256 in hashes.items()}
        sources = [blob.sha256 for _, blob in held.pieces]
        tree.add(file.name, built, hashes, sources, dataset.keep_first)
    return True


def _unpack(session: Session, file: FileSpec, held: Held, target: Path) -> dict[str, str]:
    if file.unpack and not held.content_only:
        from dsfetch.archives import unpack

        if unpack.may_be_packed(file.name):
            hashes = unpack.unpack(held.pieces[0][1].path, file.name, target)
            if hashes is not None:
                progress.note(f"Unpacked {file.name}.")
                return hashes
    for piece, blob in held.pieces:
        _place(session, blob, target / piece.name)
    return {piece.name: blob.sha256 for piece, blob in held.pieces}


def _place(session: Session, blob: Blob, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if blob.root == session.cache.home and blob.path.stat().st_size >= _LINK_FROM:
        with suppress(OSError):
            os.link(blob.path, target)
            return
    fs.clone(blob.path, target)
    fs.make_read_only(target)
