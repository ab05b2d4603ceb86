"""`status`: what differs between a dataset's pins and a folder. Nothing is written."""

from __future__ import annotations

from pathlib import Path

from dsfetch import progress
from dsfetch.catalog.cache_keys import folder_name
from dsfetch.digest import digest_file
from dsfetch.errors import UnavailableError
from dsfetch.folders.in_place import place_of, unpinned_in
from dsfetch.folders.own_files import Difference, difference, files_under, login_in
from dsfetch.model import Dataset, FileSpec
from dsfetch.retention.rescue import changes_in
from dsfetch.session import Session
from dsfetch.store.in_place import MISSING
from dsfetch.store.trees import Tree


def against_path(dataset: Dataset, path: Path) -> Difference:
    """What `add NAME PATH --replace` would change. For one file, only that file is compared."""
    pinned = {file.name: file for file in dataset.files}
    found = []
    with progress.bar(f"Hashing {path}", None) as advance:
        for name, source in files_under(path):
            if name not in pinned and login_in(name) and path.is_dir():
                continue
            digest = digest_file(source, pinned[name].hashes) if name in pinned else None
            found.append(FileSpec(name, digest.hashes if digest else {}))
            advance(digest.size if digest else 0)
    result = difference(pinned.values(), found)
    return result if path.is_dir() else result._replace(removed=[])


def against_folder(session: Session, dataset: Dataset) -> tuple[Path, Difference]:
    """What has happened to the folder that `get` prints."""
    if place := place_of(session, dataset):
        problems = place.problems(file.name for file in dataset.files)
        missing = sorted(name for name, problem in problems.items() if problem == MISSING)
        changed = sorted(problems.keys() - missing)
        return place.folder, Difference(unpinned_in(place), changed, missing)
    for root in session.cache.roots:
        if (tree := Tree(session.cache, root, folder_name(dataset))).manifest_folder.exists():
            added, edited, damaged, missing = changes_in(tree)
            return tree.path, Difference(added, sorted(edited + damaged), sorted(missing))
    raise UnavailableError(
        f"{dataset.label} has no folder in the cache.",
        hint=f"Give the PATH of your own files, or run: dsfetch get {dataset.label}",
    )
