"""Taking in a bundle: its entries, and each of its files that is intact."""

from __future__ import annotations

import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.catalog.editing import save_entry
from dsfetch.catalog.entry import has_later_keys
from dsfetch.catalog.file_list import is_long
from dsfetch.catalog.index import INDEX_FILE, Index, is_index, parse_index
from dsfetch.digest import HEX_LENGTHS, Digest, digest_of, key_of
from dsfetch.errors import DataError
from dsfetch.model import Dataset
from dsfetch.store.blobs import SMALL
from dsfetch.workspace.own_files import difference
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
    for file in (file for entry in index.entries for file in entry.files):
        for size in algorithms if file.size is None else algorithms.keys() & {file.size}:
            algorithms[size].update({file.pin.algorithm} - HEX_LENGTHS.keys())
    wanted = {listed.sha256 for listed in index.files.values()}
    found = {}
    with progress.bar("Importing", Path(bundle).stat().st_size) as advance:
        # Members are told by their hashes, so one whose name is damaged is still saved.
        for info in (info for info in _members(bundle) if info.size in algorithms):
            with _spooled(session, _chunks(bundle, info), info.size, algorithms[info.size]) as (
                digest,
                commit,
            ):
                if digest.sha256 in wanted and digest.sha256 not in found:
                    found[digest.sha256] = digest, not session.blobs.find(digest.pin)
                    commit()
            advance(info.size)
    return {path: found[file.sha256] for path, file in index.files.items() if file.sha256 in found}


@contextmanager
def _spooled(
    session: Session, chunks: Iterator[bytes], size: int, algorithms: set[str]
) -> Iterator[tuple[Digest, Callable[[], object]]]:
    """A member's digest, and a function that stores it."""
    if size <= SMALL:
        digest = digest_of(data := b"".join(chunks), algorithms)
        yield digest, partial(session.blobs.commit_bytes, data, digest)
        return
    with session.cache.scratch() as scratch:
        with open(scratch / "file", "wb") as out:
            digest = fs.copy_hashing(chunks, out, algorithms, size)
        yield digest, partial(session.blobs.commit, scratch / "file", digest)


def adopt_entries(session: Session, index: Index) -> list[Dataset]:
    """Register the datasets that are new here, and return each as it is known here.

    One that disagrees with ours gets another name.
    """
    registry, cache = session.registry, session.cache
    names = []
    for entry in index.entries:
        ours = registry.readable(entry.full_name) if entry.full_name in registry else None
        if ours and not _covers(ours, entry):
            is_adopted = registry.source(ours.full_name).parent.parent == cache.home
            if is_adopted and not entry.version and not ours.version and _covers(entry, ours):
                entry = entry._replace(name=ours.name)  # the same pins, and more files
            else:
                key = key_of([(file.name, file.pin) for file in entry.files])[:6]
                entry = entry._replace(name=f"{entry.name[:50]}-{key}")
                progress.warn(
                    f"The bundle pins {ours.full_name} differently from "
                    f"{registry.source(ours.full_name)}, which stays as it is. "
                    f"The bundle's version is named {entry.full_name}."
                )
            ours = None
        if ours is None and not _is_in_wider_registry(session, entry):
            save_as_bundled(session, entry)
        names.append(entry.full_name)
        if entry.version and entry is index.datasets.get(entry.name):  # now the bare name's meaning
            pointer = f'version = "{entry.version}"\n'.encode()
            fs.write_atomically(cache.folder("bundled") / f"{entry.name}.toml", pointer)
    session.reload()
    return list(map(registry.entry, names))


def _is_in_wider_registry(session: Session, entry: Dataset) -> bool:
    """With the same files. A bundle's entry wins over one that only has its name."""
    if entry.full_name in session.registry or not session.registry.knows(entry.full_name):
        return False
    return not any(difference(session.registry.entry(entry.full_name).files, entry.files))


def save_as_bundled(session: Session, entry: Dataset) -> None:
    # Older versions of dsfetch read all of `entries/`, and would stop at what they do not know.
    is_new_style = entry.version or is_long(entry.files) or has_later_keys(entry)
    file = f"{entry.full_name}.toml"
    save_entry(session.cache.folder("bundled" if is_new_style else "entries") / file, entry)
    if is_new_style:
        fs.remove(session.cache.home / "entries" / file)


def _covers(dataset: Dataset, other: Dataset) -> bool:
    changes = difference(dataset.files, other.files)
    return not changes.added and not changes.changed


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
