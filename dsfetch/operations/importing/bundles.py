"""Taking in a bundle: its entries, and each of its files that is intact."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.catalog.editing import entry_text
from dsfetch.catalog.index import INDEX_FILE, Index, is_index, parse_index
from dsfetch.digest import Digest, key_of
from dsfetch.errors import DataError
from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.session import Session

OWNER = "dsfetch"
INDEX_COPY = "index.copy.json"
_LARGEST_INDEX = 256 << 20


def is_bundle(path: str) -> bool:
    """By its first header or by the index after that, since one of them may be damaged."""
    with open(path, "rb") as stream:
        head = stream.read(1024)
    is_ours = head.startswith(f"{INDEX_FILE}\0".encode()) and OWNER.encode() in head[:512]
    return is_ours or (b"\0" in head[:512] and is_index(head[512:]))


def read_index(bundle: str) -> Index:
    for info in _members(bundle):
        if info.name in (INDEX_FILE, INDEX_COPY) and info.size <= _LARGEST_INDEX:
            try:
                return parse_index(b"".join(_chunks(bundle, info)), f"{bundle}/{info.name}")
            except DataError as exc:
                progress.warn(exc.message)
    raise DataError(
        f"{bundle} is a damaged bundle: it has no readable index.", hint="Copy it again."
    )


def take_files(session: Session, bundle: str, index: Index) -> dict[str, tuple[Digest, bool]]:
    """Store the intact files. Return each one's digest, and whether it was new, by path."""
    algorithms: dict[int, set[str]] = {}
    for listed in index.files.values():
        algorithms.setdefault(listed.size, set()).add(listed.algorithm)
    wanted = {listed.sha256 for listed in index.files.values()}
    found = {}
    with progress.bar("Importing", Path(bundle).stat().st_size) as advance:
        # Members are told by their hashes, so one whose name is damaged is still saved.
        for info in (info for info in _members(bundle) if info.size in algorithms):
            with session.cache.scratch() as scratch:
                with open(scratch / "file", "wb") as out:
                    digest = fs.copy_hashing(_chunks(bundle, info), out, algorithms[info.size])
                if digest.sha256 in wanted and digest.sha256 not in found:
                    found[digest.sha256] = digest, not session.blobs.find(digest.pin)
                    session.blobs.commit(scratch / "file", digest)
            advance(info.size)
    return {path: found[file.sha256] for path, file in index.files.items() if file.sha256 in found}


def adopt_entries(session: Session, index: Index) -> None:
    """Register the datasets that are new here. One that disagrees with ours gets another name."""
    registry = session.registry
    for entry in index.datasets.values():
        if entry.name in registry:
            ours = registry.entry(entry.name)
            if _covers(ours, entry):
                continue
            is_adopted = registry.source(entry.name).parent == session.cache.home / "entries"
            if is_adopted and _covers(entry, ours):  # the same pins, and more files
                entry = entry._replace(name=ours.name)
            else:
                key = key_of([(file.name, file.pin) for file in entry.files])[:6]
                entry = entry._replace(name=f"{entry.name[:50]}-{key}")
                progress.warn(
                    f"The bundle pins {ours.name} differently from {registry.source(ours.name)}, "
                    f"which stays as it is. The bundle's version is named {entry.name}."
                )
        path = session.cache.folder("entries") / f"{entry.name}.toml"
        fs.write_atomically(path, entry_text(entry).encode())
    registry.reload()


def _covers(dataset: Dataset, other: Dataset) -> bool:
    def agree(first: FileSpec, second: FileSpec) -> bool:
        shared = first.hashes.keys() & second.hashes.keys()
        return bool(shared) and all(first.hashes[name] == second.hashes[name] for name in shared)

    files = {file.name: file for file in dataset.files}
    return all(file.name in files and agree(files[file.name], file) for file in other.files)


def _members(bundle: str) -> Iterator[tarfile.TarInfo]:
    """Each file whose header can be read. Damage is skipped a block at a time."""
    size = Path(bundle).stat().st_size
    with open(bundle, "rb") as stream:
        at = 0
        while at < size:
            stream.seek(at)
            at += tarfile.BLOCKSIZE
            try:
                with tarfile.TarFile(fileobj=stream, encoding="utf-8") as tar:
                    info = tar.next()
            except (tarfile.TarError, ValueError, OverflowError, MemoryError):
                continue
            if info and info.isreg() and 0 <= info.size <= size - info.offset_data:
                at = info.offset_data + info.size + -info.size % tarfile.BLOCKSIZE
                yield info


def _chunks(bundle: str, info: tarfile.TarInfo) -> Iterator[bytes]:
    with open(bundle, "rb", buffering=0) as stream:
        stream.seek(info.offset_data)
        yield from fs.take(stream, info.size)
