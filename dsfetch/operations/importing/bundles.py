"""Taking in a bundle: its entries, and each of its files that is intact."""

from __future__ import annotations

import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access, access_to
from dsfetch.catalog import trust
from dsfetch.catalog.editing import save_entry
from dsfetch.catalog.index import INDEX_FILE, Index, is_index, parse_index
from dsfetch.catalog.registry import BUNDLED_FOLDER
from dsfetch.digest import HEX_LENGTHS, Digest, digest_of, key_of
from dsfetch.errors import DataError
from dsfetch.folders.own_files import difference
from dsfetch.gating import folder_access
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL
from dsfetch.text import some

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
    of_bundle = access_to([bundle]).as_original()
    gated = {entry.name for entry in index.entries if folder_access(session, entry) != OPEN}
    open_files = {listed.sha256 for listed in index.files.values() if listed.dataset not in gated}
    narrowest = of_bundle & session.cache.gated_access if gated else of_bundle
    wanted = {listed.sha256 for listed in index.files.values()}
    found = {}
    with progress.bar("Importing", Path(bundle).stat().st_size) as advance:
        # Members are told by their hashes, so one whose name is damaged is still saved.
        for info in (info for info in _members(bundle) if info.size in algorithms):
            chunks, names = _chunks(bundle, info), algorithms[info.size]
            with _spooled(session, chunks, info.size, names, narrowest) as (digest, commit):
                if digest.sha256 in wanted and digest.sha256 not in found:
                    found[digest.sha256] = digest, not session.blobs.find(digest.pin)
                    commit(of_bundle if digest.sha256 in open_files else narrowest)
            advance(info.size)
    return {path: found[file.sha256] for path, file in index.files.items() if file.sha256 in found}


@contextmanager
def _spooled(
    session: Session, chunks: Iterator[bytes], size: int, algorithms: set[str], access: Access
) -> Iterator[tuple[Digest, Callable[[Access], object]]]:
    """A member's digest, and a function that stores it."""
    if size <= SMALL:
        digest = digest_of(data := b"".join(chunks), algorithms)
        yield digest, partial(session.blobs.commit_bytes, data, digest)
        return
    with session.cache.scratch(access) as scratch:
        with open(scratch / "file", "wb") as out:
            digest = fs.copy_hashing(chunks, out, algorithms, size)
        yield digest, partial(session.blobs.commit, scratch / "file", digest)


def adopt_entries(session: Session, index: Index) -> list[Entry]:
    """Register the datasets that are new here, and return each as it is known here.

    One that disagrees with ours gets another name.
    """
    registry, cache = session.registry, session.cache
    names = []
    for entry in (part for one in index.entries for part in _parts_of(session, index, one)):
        is_current = entry is index.datasets.get(entry.name)
        entry = _clear_of_the_wider_registry(session, entry._replace(listed_by=""))
        ours = registry.readable(entry.full_name) if entry.full_name in registry else None
        if ours and not _covers(ours, entry):
            is_adopted = registry.source(ours.full_name).parent.parent == cache.home
            if is_adopted and not entry.version and not ours.version and _covers(entry, ours):
                entry = entry._replace(name=ours.name)  # the same pins, and more files
            else:
                key = key_of([(file.name, file.pin) for file in entry.files])[:6]
                entry, is_current = entry._replace(name=f"{entry.name[:50]}-{key}"), False
                progress.warn(
                    f"The bundle pins {ours.full_name} differently from "
                    f"{registry.source(ours.full_name)}, which stays as it is. "
                    f"The bundle's version is named {entry.full_name}."
                )
            ours = None
        if ours is None and not (entry.name in registry.wider_names() and not entry.version):
            save_as_bundled(session, entry)
        names.append(entry.full_name)
        if entry.version and is_current:  # now the bare name's meaning
            pointer = f'version = "{entry.version}"\n'.encode()
            fs.write_atomically(cache.folder(BUNDLED_FOLDER) / f"{entry.name}.toml", pointer)
    session.reload()
    return list(map(registry.entry, names))


def _parts_of(session: Session, index: Index, entry: Entry) -> list[Entry]:
    """A bundle has pins for files that their built-in entry cannot check, such as weights.

    They are only the bundle's word. So they get an entry of their own, which counts only offline.
    """
    registry = session.registry
    if entry.version or entry.name in registry or not registry.knows(entry.name):
        return [entry]
    built_in = registry.entry(entry.name)
    unpinned = {file.name: file for file in built_in.files if not trust.has_pin(file)}
    own = [file for file in entry.files if _settles(file, unpinned.get(file.name))]
    others = tuple(file for file in entry.files if file not in own)
    if not own or not _covers(built_in, entry._replace(files=others)):
        return [entry]
    name = f"{built_in.name[:50]}-{key_of([(file.name, file.pin) for file in own])[:6]}"
    used = {variant for file in own for variant in file.variants}
    variants = {key: variant for key, variant in entry.variants.items() if key in used}
    progress.note(
        f"No full hash is known for {some([file.name for file in own])}, so the bundle's copy is "
        f"kept apart, as {name}. `dsfetch run --offline` uses it."
    )
    parts = [entry._replace(name=name, files=tuple(own), variants=variants)]
    carried = {listed.pin for listed in index.files.values()}
    if any(piece.pin.hex in carried for file in others for piece in (file, *file.contents)):
        parts.append(built_in)
    return parts


def _settles(file: FileSpec, unpinned: FileSpec | None) -> bool:
    sha256 = file.hashes.get("sha256", "")
    return bool(sha256 and unpinned and not unpinned.is_ruled_out(sha256))


def _clear_of_the_wider_registry(session: Session, entry: Entry) -> Entry:
    """A bundle may not give a built-in name another meaning. All its versions get one new name."""
    if entry.name in session.registry or not session.registry.knows(entry.name):
        return entry
    built_in = session.registry.entry(entry.name)
    if not entry.version and _covers(built_in, entry):
        return entry._replace(name=built_in.name)
    entry = entry._replace(name=f"{built_in.name[:50]}-{key_of(built_in.name)[:6]}")
    progress.warn(
        f"{built_in.name} is also the name of a built-in dataset, which has other files. The "
        f"bundle's is named {entry.full_name}."
    )
    return entry


def save_as_bundled(session: Session, entry: Entry) -> None:
    save_entry(session.cache.folder(BUNDLED_FOLDER) / f"{entry.full_name}.toml", entry)


def _covers(dataset: Entry, other: Entry) -> bool:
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
