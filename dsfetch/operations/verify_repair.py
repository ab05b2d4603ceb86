"""`verify --repair`: rebuild or refetch what is damaged."""

from __future__ import annotations

from collections.abc import Sequence

from dsfetch import fs, progress
from dsfetch.digest import Digest
from dsfetch.errors import UnavailableError
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import stamps, trees
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree
from dsfetch.workspace.arrays import ensure_arrays
from dsfetch.workspace.cache_keys import arrays_name, folder_name, packed, variants_of
from dsfetch.workspace.damage import Damage
from dsfetch.workspace.folders import ensure_blobs, ensure_folder
from dsfetch.workspace.session import Session


def repair_damage(session: Session, damage: Sequence[Damage]) -> None:
    for item in damage:
        stamps.distrust(item.path)
    owners = list(dict.fromkeys(item.owner for item in damage))
    for blob in (owner for owner in owners if isinstance(owner, Blob)):
        _repair_blob(session, blob)
    # Folders come before the arrays that are made from them.
    broken = [owner for owner in owners if isinstance(owner, Tree)]
    for tree in sorted(broken, key=lambda tree: tree.name.startswith("arrays")):
        _repair_tree(session, tree)


def _repair_blob(session: Session, blob: Blob) -> None:
    if _restore_from_a_folder(session, blob.sha256):
        return
    for dataset in session.registry:
        for file in dataset.files:
            if any(blob in session.blobs.candidates(f.pin) for f in (file, *file.contents)):
                _refetch(session, dataset, file)
    if blob.damage():
        session.blobs.drop(blob)


def _refetch(session: Session, dataset: Dataset, file: FileSpec) -> None:
    try:
        ensure_blobs(session, dataset, [file])
    except UnavailableError:
        hashes = [part.hashes.get("sha256", "") for part in file.contents]
        if not hashes or not all(_restore_from_a_folder(session, sha256) for sha256 in hashes):
            raise
        progress.warn(
            f"{file.name} cannot be downloaded now. Its unpacked content is used instead."
        )


def _restore_from_a_folder(session: Session, sha256: str) -> bool:
    for tree in trees.everything(session.cache, session.cache.home):
        for manifest in tree.manifests():
            for name, record in manifest.files.items():
                if record.sha256 == sha256 and not stamps.damage(tree.path, name, record):
                    digest = Digest(record.size, {"sha256": sha256})
                    session.blobs.commit_copy(tree.path / name, digest)
                    return True
    return False


def _repair_tree(session: Session, tree: Tree) -> None:
    is_registered = tree.dataset in session.registry
    for dataset in variants_of(session.registry.entry(tree.dataset)) if is_registered else ():
        for form in (dataset, packed(dataset)):
            if folder_name(form) == tree.name:
                parts = [file for file in form.files if tree.manifest_path(file.name).exists()]
                ensure_folder(session, form, parts)
        for split in dataset.read.get("splits", ()):
            if arrays_name(dataset, split) == tree.name:
                ensure_arrays(session, dataset, split)
    for path in tree.manifest_paths():
        manifest = trees.read_manifest(path)
        if manifest is None or not (tree.has(manifest.part) or _copy_back(session, tree, manifest)):
            progress.warn(f"No entry describes {tree.path}. The next `get` will rebuild it.")
            fs.remove(path)


def _copy_back(session: Session, tree: Tree, manifest: trees.Manifest) -> bool:
    """Repair a part that is plain copies of blobs, such as a fetched file. That needs no entry."""
    blobs = {name: Blob(tree.root, record.sha256) for name, record in manifest.files.items()}
    if any(blob.damage() for blob in blobs.values()):
        return False
    for name, blob in blobs.items():
        with fs.atomic_file(tree.path / name) as out, open(blob.path, "rb") as source:
            fs.copy_hashing(fs.chunks_of(source), out)
        fs.make_read_only(tree.path / name)
    return True
