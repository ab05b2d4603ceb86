"""What other versions of a dataset have left in a folder that `get --out` writes to."""

from __future__ import annotations

import json
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.cache_keys import folder_name
from dsfetch.digest import digest_file, key_of
from dsfetch.folders.inventory import entries_named
from dsfetch.model import Dataset, inner_path, loose
from dsfetch.retention.holds import hashes_in
from dsfetch.session import Session
from dsfetch.store import trees
from dsfetch.store.trees import Manifest

_FOLDER = "exports"


class Exported(NamedTuple):
    """What one pinned file became."""

    name: str
    sources: list[str]  # the sha256 of that file, or of its parts or its content
    files: dict[str, str]  # each sha256, by path

    @classmethod
    def of(cls, manifest: Manifest) -> Exported:
        hashes = {name: record.sha256 for name, record in manifest.files.items()}
        return cls(manifest.part, manifest.sources, hashes)


def left_by_others(
    session: Session, dataset: Dataset, out: Path, wanted: Container[str]
) -> list[str]:
    """The files in `out` that are exactly as another version gave them. The rest are the user's."""
    if not any(not path.name.startswith(".dsfetch-") for path in fs.children(out)):
        return []
    is_current = _Current(session, dataset)
    known: dict[str, set[str]] = {}
    for part in _all_known(session, dataset, out):
        if part not in is_current:
            for name, sha256 in part.files.items():
                known.setdefault(name, set()).add(sha256)
    return sorted(
        name
        for name, hashes in known.items()
        if name not in wanted and inner_path(name) == name and (out / name).is_file()
        if not (out / name).is_symlink() and digest_file(out / name).sha256 in hashes
    )


def edited_since(
    session: Session, dataset: Dataset, out: Path, wanted: Container[str]
) -> list[str]:
    """The files that another version wrote to `out`, and that the user has changed."""
    is_current = _Current(session, dataset)
    return sorted(
        name
        for part in _noted(session, dataset, out)
        if part not in is_current
        for name, sha256 in part.files.items()
        if name not in wanted and inner_path(name) == name and (out / name).is_file()
        if digest_file(out / name).sha256 != sha256
    )


def note(session: Session, dataset: Dataset, out: Path, parts: Sequence[Exported]) -> None:
    """The cache may lose this version before the next one is written there."""
    is_current, names = _Current(session, dataset), {part.name for part in parts}
    earlier = _noted(session, dataset, out)
    kept = [part for part in earlier if part.name not in names and part in is_current]
    if session.cache.is_writable:
        with suppress(OSError):
            session.cache.folder(_FOLDER)
            data = os.fsencode(out.resolve()) + b"\n" + json.dumps([*kept, *parts]).encode()
            fs.write_atomically(_record(session, dataset, out), data, durable=False)


class _Current:
    """The parts of this version, with those of the splits and variants that were not asked for."""

    def __init__(self, session: Session, dataset: Dataset) -> None:
        self._roots = session.cache.roots
        self._files = {file.name: file for file in dataset.entry.files}

    def __contains__(self, part: Exported) -> bool:
        if (file := self._files.get(part.name)) is None:
            return False
        pins = [piece.pin.key for piece in (file, *file.contents)]
        hashes = set().union(*(hashes_in(root, pins) for root in self._roots))
        return not hashes.isdisjoint(part.sources)


def _all_known(session: Session, dataset: Dataset, out: Path) -> Iterator[Exported]:
    yield from _noted(session, dataset, out)
    own = folder_name(dataset)
    for root in session.cache.roots:
        for tree in trees.everything(session.cache, root):
            is_a_folder = tree.name.startswith("datasets") and tree.name != own
            if is_a_folder and loose(tree.dataset) == loose(dataset.name):
                yield from map(Exported.of, tree.manifests())
    for entry in entries_named(session, dataset.name):  # these are known with an empty cache too
        for file in entry.files if entry.version != dataset.entry.version else ():
            if sha256 := file.hashes.get("sha256"):
                path = f"{file.subfolder}/{file.name}".lstrip("/")
                yield Exported(file.name, [sha256], {path: sha256})


def _noted(session: Session, dataset: Dataset, out: Path) -> list[Exported]:
    with suppress(OSError, ValueError, TypeError):
        data = _record(session, dataset, out).read_bytes()
        return [Exported(*part) for part in json.loads(data.rpartition(b"\n")[2])]
    return []


def _record(session: Session, dataset: Dataset, out: Path) -> Path:
    name = f"{key_of(str(out.resolve()))}-{key_of(loose(dataset.name))}"
    return session.cache.home / _FOLDER / name
