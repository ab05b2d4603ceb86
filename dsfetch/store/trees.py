"""Folders made from blobs: a dataset's files, or a split's arrays.

A tree grows by parts. Each part is built aside and renamed in, and its manifest is written last:
with no manifest, a part does not exist. Many parts that are each one plain file share a manifest.
"""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access, access_to, restrict
from dsfetch.digest import CHUNK, digest_file, is_key, key_of
from dsfetch.errors import DataError
from dsfetch.store import stamps
from dsfetch.store.cache import Cache
from dsfetch.store.stamps import Record
from dsfetch.windows import long_path

KINDS = ("datasets", "arrays")
_BATCH, _BATCH_FROM, _LARGEST_BATCH = "batch-", 17, 20_000
_ADDING = "adding"
RESCUED = "rescued"


class Manifest(NamedTuple):
    part: str
    sources: list[str]  # the sha256 of each blob that it was made from
    files: dict[str, Record]
    renamed: dict[str, str] | None = None  # in a batch: the part of each file not named like it

    def parts(self) -> Iterator[Manifest]:
        if self.renamed is None:
            yield self
            return
        for name, record in self.files.items():
            yield Manifest(self.renamed.get(name, name), [record.sha256], {name: record})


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
        """One for each part."""
        whole = filter(None, map(read_manifest, self.manifest_paths()))
        return iter({one.part: one for manifest in whole for one in manifest.parts()}.values())

    def unfinished(self) -> set[str]:
        """The files that a killed process may have moved in, before it could list them."""
        with suppress(OSError, ValueError, TypeError):
            return set(json.loads((self.manifest_folder / _ADDING).read_bytes()))
        return set()

    def has(self, part: str) -> bool:
        """Whether a part is complete and its files look as they did."""
        manifest = self.manifest(part)
        return manifest is not None and stamps.looks_intact(
            self.cache, self.root, self.name, manifest.files
        )

    def missing(self, parts: Iterable[str]) -> set[str]:
        wanted = set(parts)
        names = self._manifest_names()
        for name in filter(_is_batch, names):
            wanted.difference_update(self._intact_in(name))
        listed = (part for part in wanted if _manifest_name(part) in names) if names else ()
        return wanted - {part for part in listed if self.has(part)}

    def listed(self, parts: Iterable[str]) -> set[str]:
        """Those of `parts` that have a manifest, whatever the state of their files."""
        names = self._manifest_names()
        found = {part for part in parts if _manifest_name(part) in names} if names else set()
        batches = (read_manifest(self.manifest_folder / name) for name in filter(_is_batch, names))
        return found.union(one.part for batch in batches if batch for one in batch.parts())

    def count_intact(self) -> int:
        """How many parts are complete, for a caller that knows only how many there should be."""
        return len({part for name in self._manifest_names() for part in self._intact_in(name)})

    def add(
        self,
        parts: Mapping[str, Part],
        built: Path,
        keep_first: Sequence[str] = (),
        access: Access = OPEN,
        share: Callable[[str, Record], Record] = lambda path, record: record,
    ) -> None:
        """Move in the folder `built`, which holds the files of these parts.

        The tree's own folder is then no more open than any part, so it speaks for them all.
        `share` may put a link to an equal file in the place of each.
        """
        restrict(built, access)
        if self.path.exists():
            restrict(self.path, access, inside=False)
        base = os.path.join(built, "")
        manifests = [
            Manifest(
                name,
                list(part.sources),
                {f: share(base + f, _record(base + f, h)) for f, h in part.hashes.items()},
            )
            for name, part in parts.items()
        ]
        if self.path.exists():
            self._settle_overlaps(manifests, built, keep_first)
        self.cache.folder(self.name.partition("/")[0])
        self.cache.folder(f"manifests/{self.name}")
        adding = [*self.unfinished(), *(name for manifest in manifests for name in manifest.files)]
        fs.write_atomically(
            self.manifest_folder / _ADDING, json.dumps(adding).encode(), durable=False
        )
        _merge(built, self.path)
        is_plain = all(
            manifest.sources == [r.sha256 for r in manifest.files.values()]
            for manifest in manifests
        )
        if len(manifests) >= _BATCH_FROM and is_plain:
            self._write_batches(manifests)
        else:
            for manifest in manifests:
                self._write(self.manifest_path(manifest.part), manifest)
        fs.remove(self.manifest_folder / _ADDING)
        records = (record for manifest in manifests for record in manifest.files.values())
        self.cache.after_growing(sum(record.size + fs.BLOCK for record in records))

    def forget(self, parts: set[str]) -> None:
        """Take parts out of the manifests, before they are made again."""
        for name in (names := self._manifest_names()):
            if _is_batch(name) and (batch := read_manifest(self.manifest_folder / name)):
                renamed = batch.renamed or {}
                kept = {f: r for f, r in batch.files.items() if renamed.get(f, f) not in parts}
                if len(kept) < len(batch.files):
                    self._write(self.manifest_folder / name, batch._replace(files=kept))
        for name in (
            names.intersection(map(_manifest_name, parts)) if len(parts) >= _BATCH_FROM else ()
        ):
            if (one := read_manifest(self.manifest_folder / name)) and len(one.files) == 1:
                fs.remove(self.manifest_folder / name)

    def distrust(self, names: set[str]) -> None:
        """Have these files hashed when they are next used, whatever their sizes and times."""
        for path in self.manifest_paths():
            if (one := read_manifest(path)) and (damaged := names.intersection(one.files)):
                for name in damaged:
                    record = one.files[name]
                    one.files[name] = record._replace(mtime_ns=-abs(record.mtime_ns))
                stamps.write_stamp(self.cache, self.root, self.name, one.files, {})
                self._write(path, one)

    def rescue(self, name: str) -> Path:
        """Move a file or folder of the user's out of the tree, to where nothing deletes it."""
        folder = self.root / RESCUED / self.path.name
        for target in (folder / name, *(folder / str(n) / name for n in range(2, 1000))):
            with suppress(FileExistsError, NotADirectoryError):
                target.parent.mkdir(parents=True, exist_ok=True)
                if not os.path.lexists(target) or _same_file_content(self.path / name, target):
                    break
        status = os.lstat(source := self.path / name)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            # It is copied, or a later edit in another version's folder would overwrite it.
            with fs.atomic_file(target) as out:
                restrict(out.name, access_to([source]))
                fs.clone(source, out.name)
            fs.remove(source)
        else:
            fs.replace(source, target)
        return folder

    def _manifest_names(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return {name for name in os.listdir(self.manifest_folder) if name.endswith(".json")}
        return set()

    def _intact_in(self, name: str) -> Iterable[str]:
        if (manifest := read_manifest(self.manifest_folder / name)) is None:
            return ()
        changed = stamps.changed_files(self.cache, self.root, self.name, manifest.files)
        if manifest.renamed is None:
            return () if changed else [manifest.part]
        intact = manifest.files.keys() - changed if changed else manifest.files.keys()
        return [manifest.renamed.get(file, file) for file in intact] if manifest.renamed else intact

    def _write_batches(self, manifests: list[Manifest]) -> None:
        for start in range(0, len(manifests), _LARGEST_BATCH):
            some = manifests[start : start + _LARGEST_BATCH]
            files = {name: record for one in some for name, record in one.files.items()}
            renamed = {name: one.part for one in some for name in one.files if name != one.part}
            part = f"{_BATCH}{os.urandom(8).hex()}"
            self._write(self.manifest_folder / f"{part}.json", Manifest(part, [], files, renamed))

    def _write(self, path: Path, manifest: Manifest) -> None:
        body = {key: value for key, value in manifest._asdict().items() if value is not None}
        fs.write_atomically(path, json.dumps(body, separators=(",", ":")).encode(), durable=False)
        self.cache.open_to_group(path)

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
        known = list(self.manifests())
        ours = self.unfinished().union(*(manifest.files for manifest in known))
        others = [manifest for manifest in known if manifest.part not in parts]
        owners = {name: other for other in others for name in other.files}
        folded = {name.casefold(): other for name, other in owners.items()}
        folders = {str(up): other for name, other in owners.items() for up in _parents(name)}
        for (part, _, files, _), name in taken:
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
            self._clear_the_way(name, files[name], ours)

    def _clear_the_way(self, name: str, new: Record, ours: set[str]) -> None:
        """Rescue what the user has put where a new file goes."""
        in_the_way = next((up for up in _parents(name) if (self.path / up).is_file()), name)
        is_ours = in_the_way in ours and not (self.path / in_the_way).is_dir()
        if is_ours or not self.name.startswith("datasets"):
            return
        if os.path.lexists(self.path / in_the_way) and stamps.damage(self.path, name, new):
            folder = self.rescue(in_the_way)
            progress.warn(f"Your {in_the_way} was in the way of the dataset's. It is in {folder}.")


def find(cache: Cache, name: str, parts: Iterable[str]) -> Tree | None:
    """The first cache's tree that has all of `parts`. A read-only cache's must be open to us."""
    wanted = list(parts)
    for root in cache.roots:
        try:
            if not (tree := Tree(cache, root, name)).missing(wanted):
                return tree
        except PermissionError:
            if root == cache.home:
                raise
    return None


def sources_of(made: Iterable[Tree]) -> set[str]:
    """The blobs that some trees were made from."""
    return {sha256 for tree in made for manifest in tree.manifests() for sha256 in manifest.sources}


def everything(cache: Cache, root: Path) -> list[Tree]:
    names = {
        f"{kind}/{path.name}"
        for kind in KINDS
        for folder in (root / kind, root / "manifests" / kind)
        for path in fs.children(folder)
        if is_key(path.name.rpartition("-")[2])
    }
    return [Tree(cache, root, name) for name in sorted(names)]


def read_manifest(path: Path) -> Manifest | None:
    try:
        body = json.loads(path.read_bytes())
        files = dict(zip(body["files"], map(Record._make, body["files"].values()), strict=True))
        manifest = Manifest(body["part"], body["sources"], files, body.get("renamed"))
        # Joining fails for anything but text, and is much quicker than a test of each value.
        "".join([manifest.part, *manifest.sources, *(manifest.renamed or {}).values()])
        "".join(record.sha256 for record in files.values())
        return None if "\0" in "".join(files) else manifest
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _is_batch(name: str) -> bool:
    return name.startswith(_BATCH)


def _same_file_content(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and digest_file(one) == digest_file(other)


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
