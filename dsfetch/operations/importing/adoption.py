"""Registering a bundle's entries, without changing what any other name means."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.catalog import trust
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.editing import save_entry
from dsfetch.catalog.index import Index, edition_of
from dsfetch.catalog.registry import BUNDLED_FOLDER
from dsfetch.digest import key_of
from dsfetch.fetching.holding import hold
from dsfetch.folders.own_files import difference
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session
from dsfetch.text import some

_LONG_AGO = 10**9  # in 2001; FAT cannot store a time before 1980


def adopt_entries(session: Session, index: Index) -> list[Entry]:
    """Register the datasets that are new here, and return each as it is known here.

    One that disagrees with ours gets another name.
    """
    registry, cache = session.registry, session.cache
    names = []
    for entry in (part for one in index.entries for part in _parts_of(session, index, one)):
        is_current = entry is index.datasets.get(entry.name)
        follows = index.follows.get(entry.name, [])
        entry = _clear_of_the_wider_registry(session, entry._replace(listed_by=""))
        is_outdated = is_current and _is_outdated(session, entry, follows)
        ours = registry.readable(entry.full_name) if entry.full_name in registry else None
        may_change = bool(ours and not ours.version and not entry.version) and (
            registry.source(entry.full_name).parent.parent == cache.home
        )
        if ours and may_change and follows and edition_of(ours) in follows:
            save_as_bundled(session, before := _renamed(ours), is_outdated=True)
            for variant in variants_of(before):
                hold(session, variant)
            progress.note(f"{ours.name} is updated. What it was is now named {before.name}.")
            entry, ours = entry._replace(name=ours.name), None
        elif ours and not _covers(ours, entry):
            if may_change and not is_outdated and _covers(entry, ours):
                entry = entry._replace(name=ours.name)  # the same pins, and more files
            else:
                entry, is_current = _renamed(entry), False
                if not is_outdated:
                    progress.warn(
                        f"The bundle pins {ours.full_name} differently from "
                        f"{registry.source(ours.full_name)}, which stays as it is. "
                        f"The bundle's version is named {entry.full_name}."
                    )
            ours = None
        if ours is None and not (entry.name in registry.wider_names() and not entry.version):
            save_as_bundled(session, entry, is_outdated=is_outdated)
        names.append(entry.full_name)
        if is_current and follows and not is_outdated:
            cache.folder(BUNDLED_FOLDER)
            fs.write_atomically(_earlier_editions(session, entry), "\n".join(follows).encode())
        if entry.version and is_current and not is_outdated:  # now the bare name's meaning
            pointer = f'version = "{entry.version}"\n'.encode()
            fs.write_atomically(cache.folder(BUNDLED_FOLDER) / f"{entry.name}.toml", pointer)
    session.reload()
    return list(map(registry.entry, names))


def _renamed(entry: Entry) -> Entry:
    key = key_of([(file.name, file.pin) for file in entry.files])[:6]
    return entry._replace(name=f"{entry.name[:50]}-{key}")


def _earlier_editions(session: Session, entry: Entry) -> Path:
    return session.cache.home / BUNDLED_FOLDER / f"{entry.name}+earlier.txt"


def _is_outdated(session: Session, entry: Entry, follows: list[str]) -> bool:
    """Whether a bundle that was made with `--since` this one has been imported already."""
    with suppress(FileNotFoundError):
        earlier = _earlier_editions(session, entry).read_text("utf-8").split()
        if edition_of(entry) in earlier and entry.name in session.registry:
            current = session.registry.readable(entry.name)
            return bool(current and edition_of(current) not in follows)
    return False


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
        f"kept apart, as {name}. With --offline, it stands in for {built_in.name}'s file."
    )
    parts = [entry._replace(name=name, files=tuple(own), variants=variants)]
    carried = {listed.pin for listed in index.files.values()} | index.earlier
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


def save_as_bundled(session: Session, entry: Entry, *, is_outdated: bool = False) -> None:
    save_entry(path := session.cache.folder(BUNDLED_FOLDER) / f"{entry.full_name}.toml", entry)
    if is_outdated:  # of the entries for one URL or address, the newest file's is taken
        os.utime(path, (_LONG_AGO, _LONG_AGO))


def _covers(dataset: Entry, other: Entry) -> bool:
    changes = difference(dataset.files, other.files)
    return not changes.added and not changes.changed
