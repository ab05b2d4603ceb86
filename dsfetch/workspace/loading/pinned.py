"""The files of a dataset's folder as its pins gave them, with none that a user has added."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from dsfetch import progress
from dsfetch.digest import key_of
from dsfetch.formats.folders.file_set import Contents, without_clutter
from dsfetch.model import Dataset, FileSpec
from dsfetch.store import trees
from dsfetch.store.stamps import Record
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.loading import derived
from dsfetch.workspace.session import Session

ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zst))$")
Records = Mapping[str, Record]


def contents_of(
    session: Session, dataset: Dataset, files: Sequence[FileSpec]
) -> tuple[Contents, Records]:
    with progress.warnings_apart():  # those of a download say nothing about the data
        folder = ensure_folder(session, dataset, files)
    tree = trees.Tree(session.cache, folder.parent.parent, f"{folder.parent.name}/{folder.name}")
    parts = {file.name for file in files}
    manifests = (manifest for manifest in tree.manifests() if manifest.part in parts)
    records = {name: record for manifest in manifests for name, record in manifest.files.items()}
    return Contents(folder, without_clutter(sorted(records))), records


def unpacked(session: Session, owner: str, archives: Mapping[str, Path]) -> Contents:
    """Archives as one folder, each under its key. They are unpacked in the cache, once."""
    from dsfetch.archives.parts import parts_beside
    from dsfetch.archives.safe_names import SafeNames
    from dsfetch.archives.unpack import unpack

    def fill(folder: Path) -> dict[str, str]:
        names, hashes = SafeNames(folder), dict[str, str]()

        def place(inside: str, name: str) -> str:
            return names(f"{inside}/{name}".strip("/"))

        for inside, path in archives.items():
            hashes |= unpack(parts_beside(path), path.name, folder, partial(place, inside))
        names.report(owner)
        return hashes

    name = f"arrays/{owner}-{key_of('unpacked', [str(p.absolute()) for p in archives.values()])}"
    stamp = derived.stamp_of(p.absolute() for path in archives.values() for p in parts_beside(path))
    if (tree := trees.find(session.cache, name, [stamp])) is None:
        derived.build(session, name, stamp, fill)
        tree = trees.Tree(session.cache, session.cache.home, name)
    return Contents(
        tree.path, without_clutter(sorted(n for m in tree.manifests() for n in m.files))
    )
