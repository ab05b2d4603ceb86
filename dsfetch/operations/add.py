"""`add`: pinning a dataset in the project's dsfetch.toml."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from dsfetch import fs, progress
from dsfetch.archives.kinds import unpacked_name
from dsfetch.catalog import editing
from dsfetch.catalog.checksums import read_checksums
from dsfetch.catalog.entry import NAME_RULE, is_url
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, FileSpec, inner_path, is_dataset_name, loose
from dsfetch.store.blobs import Blob
from dsfetch.text import some, without_login
from dsfetch.workspace.arguments import existing_path
from dsfetch.workspace.session import Session
from dsfetch.workspace.urls import file_at, pin_by_download

_CLUTTER = {".git", ".DS_Store", "Thumbs.db", "__MACOSX", "__pycache__", PROJECT_FILE}


def project_file(session: Session) -> Path:
    return session.settings.project_file or Path.cwd() / PROJECT_FILE


def pin_registered(session: Session, name: str) -> Dataset:
    if name not in session.registry and (offered := _from_a_mirror(session, name)):
        editing.save_dataset(project_file(session), offered)
        return offered
    dataset = session.registry.entry(name.partition(":")[0])
    if variant := session.registry.resolve(name).variant:  # it becomes the project's default
        dataset = dataset._replace(
            variants={variant: dataset.variants[variant], **dataset.variants}
        )
    if _in_project(session, dataset.name) is None:
        editing.save_dataset(project_file(session), dataset)
    return dataset


def add_own(
    session: Session,
    name: str,
    sources: Sequence[str],
    *,
    listing: str | None,
    base_url: str | None,
    unpack: bool,
    force: bool,
) -> Dataset:
    """Pin URLs, files, folders and a checksum list. Files of an existing entry are kept."""
    if not is_dataset_name(name):
        raise UsageError(f"{name!r} is not a valid name for a dataset.", hint=NAME_RULE)
    if base_url and not is_url(base_url):
        raise UsageError(f"{without_login(base_url)!r} is not a URL.", hint="Correct --base-url.")
    old = _in_project(session, name)
    if old is None and name in session.registry:
        progress.warn(
            f"In this project, {name} now hides the registry's dataset of that name. If these are "
            f"its files, delete the entry from {PROJECT_FILE} and use `dsfetch import` instead."
        )
    new = read_checksums(existing_path(listing)) if listing else []
    for source in sources:
        is_remote = is_url(source) or "://" in source
        new += [_pin_url(session, source)] if is_remote else _pin_paths(session, source)
    files = {file.name: file for file in (old.files if old else ())}
    names = {*files, *(file.name for file in new)}
    changed = []
    for file in new:
        if base_url and not file.urls:
            file = file._replace(urls=(f"{base_url.removesuffix('/')}/{quote(file.name)}",))
        has_twin = unpacked_name(file.name) != file.name and unpacked_name(file.name) in names
        file = file._replace(unpack=unpack and not has_twin)
        known = files.setdefault(file.name, file)
        if known.hashes.get(file.pin.algorithm) == file.pin.hex:
            files[file.name] = known._replace(urls=tuple(dict.fromkeys(known.urls + file.urls)))
        else:
            changed.append(file.name)
            files[file.name] = known._replace(
                hashes=file.hashes, size=file.size, urls=file.urls or known.urls, contents=()
            )
    if changed and not force:
        raise UsageError(
            f"{name} would pin two versions of {some(changed)}.",
            hint="Add --force to keep the newer one. If two different files have the same name, "
            "add the folder that holds them.",
        )
    dataset = (old or Dataset(name, ()))._replace(files=tuple(files.values()))
    editing.save_dataset(project_file(session), dataset)
    return dataset


def _from_a_mirror(session: Session, name: str) -> Dataset | None:
    """A dataset that only a named mirror's index knows. Adding it is how the user trusts it."""
    for mirror in (mirror for mirror in session.mirrors.named if mirror.url):
        file = pin_by_download(session, file_at([mirror.url + INDEX_FILE], None))
        blob = Blob(session.cache.home, file.pin.hex)
        index = parse_index(blob.path.read_bytes(), f"The index of {mirror.id}")
        session.blobs.drop(blob)
        for entry in index.datasets.values():
            if loose(entry.name) == loose(name):
                return entry
    return None


def _in_project(session: Session, name: str) -> Dataset | None:
    is_there = loose(name) in map(loose, session.registry.project_names())
    return session.registry.entry(name) if is_there else None


def _pin_url(session: Session, url: str) -> FileSpec:
    if url != without_login(url):
        progress.warn("The URL's login is not saved. Put it in ~/.netrc.")
    return pin_by_download(session, file_at([url], None))


def _pin_paths(session: Session, source: str) -> list[FileSpec]:
    """Hash a file, or all under a folder, and copy them to the cache so that `get` works here."""
    files = []
    with progress.bar(f"Hashing {source}", None) as advance:
        for name, path in _files_under(existing_path(source)):
            if inner_path(name) != name or not name.isprintable():
                raise UsageError(
                    f"{path} has a name that other systems cannot use.", hint="Rename it."
                )
            digest = session.blobs.commit_copy(path)
            files.append(FileSpec(name, digest.hashes, digest.size))
            advance(digest.size)
    if not files:
        raise UsageError(f"{source} holds no file.", hint="Check the path.")
    return files


def _files_under(path: Path) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield path.name, path
        return
    for entry in fs.walk(path):
        parts = os.path.relpath(entry, path).split(os.sep)
        if _CLUTTER.isdisjoint(parts):
            yield "/".join(parts), Path(entry)
