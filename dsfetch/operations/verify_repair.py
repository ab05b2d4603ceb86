"""`verify --repair`: rebuild what is damaged, or download it again."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from dsfetch import fs, progress
from dsfetch.access import access_to, restrict
from dsfetch.catalog.cache_keys import arrays_name, folder_name, packed, variants_of
from dsfetch.errors import UnavailableError
from dsfetch.fetching.blob_repair import Copies
from dsfetch.folders.building import ensure_blobs, ensure_tree
from dsfetch.folders.damage import Damage, is_repaired
from dsfetch.model import Dataset, FileSpec
from dsfetch.reading.array_split import ensure_arrays
from dsfetch.retention import rescue
from dsfetch.retention.deletable import Candidates, Item
from dsfetch.retention.deletion import delete
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree


def repair_damage(session: Session, damage: Sequence[Damage]) -> None:
    """What cannot be repaired stays as it is, so that `verify` goes on reporting it."""
    by_tree: defaultdict[Tree, list[Damage]] = defaultdict(list)
    for item in damage:
        if isinstance(item.owner, Tree):
            by_tree[item.owner].append(item)
        else:
            session.blobs.distrust(item.owner)
    for tree, items in by_tree.items():
        tree.distrust(
            {item.path.relative_to(tree.path).as_posix() for item in items if item.record}
        )
    repairer = _Repairer(session)
    repairer.repair_blobs([item.owner for item in damage if isinstance(item.owner, Blob)])
    # Folders come before the arrays that are made from them.
    for tree in sorted(by_tree, key=lambda tree: tree.name.startswith("arrays")):
        with repairer.going_on():
            repairer.repair_tree(tree, by_tree[tree])
    if repairer.unavailable:
        raise repairer.unavailable


class _Repairer:
    def __init__(self, session: Session) -> None:
        self._session, self._restore = session, Copies(session).restore
        self.unavailable: UnavailableError | None = None

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """A file that cannot be downloaded must not stop the repair of the others."""
        try:
            yield
        except UnavailableError as error:
            self.unavailable = self.unavailable or error

    def repair_blobs(self, damaged: list[Blob]) -> None:
        blobs = self._session.blobs
        with blobs.grouping():
            lost = {blob for blob in damaged if not self._restore(blob.sha256)}
        for entry in self._session.registry if lost else ():
            files = [
                file
                for file in entry.files
                if any(
                    blob in lost for f in (file, *file.contents) for blob in blobs.candidates(f.pin)
                )
            ]
            with self.going_on():
                self._download_again(entry.whole(), files)
                pieces = (piece for file in files for piece in (file, *file.contents))
                found = lost.intersection(b for p in pieces for b in blobs.candidates(p.pin))
                # Its other form has taken the place of one that is still damaged.
                self._drop(blob for blob in found if blob.damage())

    def repair_tree(self, tree: Tree, damage: list[Damage]) -> None:
        session, registry = self._session, self._session.registry
        names = [tree.dataset, *(f"{tree.dataset}@{v}" for v in registry.versions(tree.dataset))]
        entries = (registry.readable(name) for name in names if registry.knows(name))
        has_lost_a_manifest = any(item.record is None for item in damage)
        for dataset in (dataset for entry in entries if entry for dataset in variants_of(entry)):
            for form in (dataset, packed(dataset)):
                if folder_name(form) == tree.name:
                    parts = tree.listed(file.name for file in form.files)
                    files = [
                        file
                        for file in form.files
                        if file.name in parts
                        or (has_lost_a_manifest and session.blobs.stored(file))
                    ]
                    ensure_tree(session, form, files)
            for split in dataset.read.get("splits", ()):
                if arrays_name(dataset, split) == tree.name:
                    ensure_arrays(session, dataset, split)
        left = [item for item in damage if not is_repaired(item)]
        if left and tree.name.startswith("arrays"):
            self._drop([tree])  # the next `load` makes it again
            return
        self._drop(item.path for item in left if item.record is None)  # `get` writes a new manifest
        for item in left:
            _repair_with_no_entry(session, tree, item)

    def _drop(self, damaged: Iterable[Item]) -> None:
        if spare := dict.fromkeys(damaged, "damaged"):
            session = self._session
            delete(session.cache, lambda holdings: Candidates(spare=spare), own=session.lease)

    def _download_again(self, dataset: Dataset, files: list[FileSpec]) -> None:
        try:
            ensure_blobs(self._session, dataset, files)
        except UnavailableError:
            for file in (file for file in files if not self._session.blobs.stored(file)):
                hashes = [part.hashes.get("sha256", "") for part in file.contents]
                if not hashes or not all(map(self._restore, hashes)):
                    raise
                progress.warn(
                    f"{file.name} cannot be downloaded now. Its unpacked content is used instead."
                )


def _repair_with_no_entry(session: Session, tree: Tree, item: Damage) -> None:
    """A plain copy of a blob, such as a fetched file, can be made again without its entry."""
    if not (item.record and (blob := session.blobs.find(item.record.pin, rehash=True))):
        return
    name = item.path.relative_to(tree.path).as_posix()
    if os.path.lexists(item.path) and rescue.may_be_edited(os.lstat(item.path), item.record):
        progress.warn(f"Restoring {item.path}, which has changed. {rescue.set_aside(tree, [name])}")
    with fs.atomic_file(item.path) as out, open(blob.path, "rb") as source:
        restrict(out.name, access_to([blob.path, tree.path]))
        fs.copy_hashing(fs.chunks_of(source), out)
    fs.make_read_only(item.path)
