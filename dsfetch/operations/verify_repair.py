"""`verify --repair`: rebuild what is damaged, or download it again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.digest import Digest
from dsfetch.errors import UnavailableError
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import stamps, trees
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import Record
from dsfetch.store.trees import Tree
from dsfetch.workspace.cache_keys import arrays_name, folder_name, packed, variants_of
from dsfetch.workspace.folders import ensure_blobs, ensure_folder
from dsfetch.workspace.keeping.damage import Damage, is_repaired
from dsfetch.workspace.loading.arrays import ensure_arrays
from dsfetch.workspace.session import Session


def repair_damage(session: Session, damage: Sequence[Damage]) -> None:
    """What cannot be repaired stays as it is, so that `verify` goes on reporting it."""
    by_tree: defaultdict[Tree, list[Damage]] = defaultdict(list)
    for item in damage:
        stamps.distrust(item.path)
        if isinstance(item.owner, Tree):
            by_tree[item.owner].append(item)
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
        self._session = session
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
        for dataset in self._session.registry if lost else ():
            files = [
                file
                for file in dataset.files
                if any(
                    blob in lost for f in (file, *file.contents) for blob in blobs.candidates(f.pin)
                )
            ]
            with self.going_on():
                self._download_again(dataset, files)
                pieces = (piece for file in files for piece in (file, *file.contents))
                for blob in lost.intersection(b for p in pieces for b in blobs.candidates(p.pin)):
                    if blob.damage():  # its other form has taken its place
                        blobs.drop(blob)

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
                        if file.name in parts or (has_lost_a_manifest and session.blobs.held(file))
                    ]
                    ensure_folder(session, form, files)
            for split in dataset.read.get("splits", ()):
                if arrays_name(dataset, split) == tree.name:
                    ensure_arrays(session, dataset, split)
        for item in damage:
            if (
                not is_repaired(item)
                and tree.name.startswith("arrays")
                and tree.root == session.cache.home
            ):
                tree.remove()  # the next `load` makes it again
            elif not is_repaired(item):
                _repair_with_no_entry(tree, item)

    def _download_again(self, dataset: Dataset, files: list[FileSpec]) -> None:
        try:
            ensure_blobs(self._session, dataset, files)
        except UnavailableError:
            for file in (file for file in files if not self._session.blobs.held(file)):
                hashes = [part.hashes.get("sha256", "") for part in file.contents]
                if not hashes or not all(map(self._restore, hashes)):
                    raise
                progress.warn(
                    f"{file.name} cannot be downloaded now. Its unpacked content is used instead."
                )

    def _restore(self, sha256: str) -> bool:
        """From a good copy in some folder."""
        for path, record in self._copies.get(sha256, ()):
            if not stamps.damage(path.parent, path.name, record):
                self._session.blobs.commit_copy(path, Digest(record.size, {"sha256": sha256}))
                return True
        return False

    @cached_property
    def _copies(self) -> dict[str, list[tuple[Path, Record]]]:
        cache, found = self._session.cache, defaultdict(list)
        for tree in trees.everything(cache, cache.home):
            for manifest in tree.manifests():
                for name, record in manifest.files.items():
                    found[record.sha256].append((tree.path / name, record))
        return found


def _repair_with_no_entry(tree: Tree, item: Damage) -> None:
    """A plain copy of a blob, such as a fetched file, can be made again without its entry."""
    if item.record is None:
        fs.remove(item.path)  # the next `get` writes a new manifest
    elif not (blob := Blob(tree.root, item.record.sha256)).damage():
        status = item.path.stat() if item.path.is_file() else None
        if (
            status
            and status.st_size
            and status.st_mtime_ns - item.record.mtime_ns != stamps.DISTRUST
        ):
            folder = tree.rescue(item.path.relative_to(tree.path).as_posix())
            progress.warn(f"The edited {item.path.name} is now in {folder}.")
        with fs.atomic_file(item.path) as out, open(blob.path, "rb") as source:
            fs.copy_hashing(fs.chunks_of(source), out)
        fs.make_read_only(item.path)
