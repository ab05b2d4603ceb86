"""Folders made from blobs: a dataset's files, or a split's arrays.

A tree grows by parts. Each part is built aside and renamed in, and its manifest is written last:
with no manifest, a part does not exist.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.digest import CHUNK, key_of
from dsfetch.errors import DataError
from dsfetch.store import stamps
from dsfetch.store.cache import Cache
from dsfetch.store.stamps import Record
from dsfetch.windows import long_path

KINDS = ("datasets", "arrays")


class Manifest(NamedTuple):
    part: str
    sources: list[str]  # the sha256 of each blob that it was made from
    files: dict[str, Record]


class Part(NamedTuple):
    hashes: Mapping[str, str]  # each file's sha256, by its path in the tree
    sources: Sequence[str] = ()


class Tree(NamedTuple):
    cache: Cache
    root: Path
    name: str  # KIND/DATASET-KEY

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def dataset(self) -> str:
        return self.name.partition("/")[2].rpartition("-")[0]

    @property
    def manifest_folder(self) -> Path:
        return self.root / "manifests" / self.name

    def manifest_path(self, part: str) -> Path:
        return self.manifest_folder / _manifest_name(part)

    def manifest(self, part: str) -> Manifest | None:
        return read_manifest(self.manifest_path(part))

    def manifest_paths(self) -> list[Path]:
        return [path for path in fs.children(self.manifest_folder) if path.suffix == ".json"]

    def manifests(self) -> Iterator[Manifest]:
        return filter(None, map(read_manifest, self.manifest_paths()))

    def has(self, part: str) -> bool:
        """Whether a part is complete and its files look as they did."""
        manifest = self.manifest(part)
        return manifest is not None and stamps.looks_intact(
            self.cache, self.root, self.name, manifest.files
        )

    def missing(self, parts: Iterable[str]) -> set[str]:
        is_begun = self.manifest_folder.exists()
        return {part for part in parts if not (is_begun and self.has(part))}

    def add(self, parts: Mapping[str, Part], built: Path, keep_first: Sequence[str] = ()) -> None:
        """Move in the folder `built`, which holds the files of these parts."""
        base = os.path.join(built, "")
        manifests = [
            Manifest(
                name, list(part.sources), {f: _record(base + f, h) for f, h in part.hashes.items()}
            )
            for name, part in parts.items()
        ]
        if self.path.exists():
            self._settle_overlaps(manifests, built, keep_first)
        with self.cache.scratch() as scratch:
            (written := scratch / "manifests").mkdir()
            for manifest in manifests:
                body = json.dumps(manifest._asdict()).encode()
                fs.write_new(f"{written}{os.sep}{_manifest_name(manifest.part)}", body)
            kind = self.name.partition("/")[0]
            for folder in (kind, f"manifests/{kind}"):
                self.cache.folder(folder)
            _merge(built, self.path)
            _merge(written, self.manifest_folder)

    def remove(self) -> None:
        self.cache.discard(self.manifest_folder)
        self.cache.discard(self.path)

    def _settle_overlaps(self, new: list[Manifest], built: Path, keep_first: Sequence[str]) -> None:
        """Refuse a path that another part holds with other bytes, before anything moves."""
        from fnmatch import fnmatch

        def is_taken(name: str) -> bool:
            try:
                os.lstat(os.path.join(self.path, name))
            except OSError as exc:
                return isinstance(exc, NotADirectoryError)
            return True

        taken = [(manifest, name) for manifest in new for name in manifest.files if is_taken(name)]
        if not taken:
            return
        parts = {manifest.part for manifest in new}
        others = [manifest for manifest in self.manifests() if manifest.part not in parts]
        owners = {name: other for other in others for name in other.files}
        folded = {name.casefold(): other for name, other in owners.items()}
        folders = {str(up): other for name, other in owners.items() for up in _parents(name)}
        for (part, _, files), name in taken:
            owner = owners.get(name)
            if owner and owner.files[name].sha256 == files[name].sha256:
                continue
            if owner and any(fnmatch(name, pattern) for pattern in keep_first):
                fs.remove(built / name)
                del files[name]
                continue
            blockers = [
                folded.get(name.casefold()),
                folders.get(name),
                *map(owners.get, _parents(name)),
            ]
            if rival := next(filter(None, blockers), None):
                raise DataError(
                    f"{part} and {rival.part} hold different files at {name}.",
                    hint='In the entry, give one of them a folder of its own: subfolder = "NAME".',
                )


def find(cache: Cache, name: str, parts: Iterable[str]) -> Tree | None:
    """The first cache's tree that has all of `parts`."""
    wanted = list(parts)
    trees = (Tree(cache, root, name) for root in cache.roots)
    return next((tree for tree in trees if all(map(tree.has, wanted))), None)


def everything(cache: Cache, root: Path) -> list[Tree]:
    names = {
        f"{kind}/{path.name}"
        for kind in KINDS
        for folder in (root / kind, root / "manifests" / kind)
        for path in fs.children(folder)
        if len(path.name.rpartition("-")[2]) == len(key_of())
    }
    return [Tree(cache, root, name) for name in sorted(names)]


def read_manifest(path: Path) -> Manifest | None:
    try:
        body = json.loads(path.read_bytes())
        files = {name: Record(*record) for name, record in body["files"].items()}
        return Manifest(body["part"], body["sources"], files)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _manifest_name(part: str) -> str:
    return f"{key_of(part)}.json"


def _record(path: str, sha256: str) -> Record:
    status = os.stat(long_path(path))
    # A sync for each small file would take most of the time of unpacking. If a power cut empties
    # one, its size no longer matches.
    if status.st_size >= CHUNK:
        fs.sync_file(path)
    return Record(sha256, status.st_size, status.st_mtime_ns)


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _merge(source: Path, target: Path) -> None:
    """Rename `source` to `target`, descending only into folders that both have."""
    if not source.is_dir():
        if target.is_dir():
            fs.remove(target)
        fs.replace(source, target)
        return
    if target.is_file():
        fs.remove(target)
    with suppress(OSError):
        if not target.exists():
            fs.replace(source, target)
            return
    target.mkdir(exist_ok=True)
    for child in source.iterdir():
        _merge(child, target / child.name)
