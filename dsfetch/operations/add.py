"""`add`: pinning a dataset in the project's dsfetch.toml."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Unpack
from urllib.parse import quote

from dsfetch import progress
from dsfetch.archives.kinds import unpacked_name
from dsfetch.catalog import editing
from dsfetch.catalog.checksums import read_checksums
from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.catalog.mirrors import Mirror
from dsfetch.catalog.settings import PROJECT_FILE, Options
from dsfetch.digest import digest_file
from dsfetch.errors import UsageError, local_errors
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, FileSpec, loose, split_name
from dsfetch.store.blobs import SMALL, Blob
from dsfetch.text import plural, quoted, some, without_login
from dsfetch.workspace.arguments import as_list, existing_path
from dsfetch.workspace.detours import read_url
from dsfetch.workspace.hub.choosing import Choice, address_in, resolve
from dsfetch.workspace.keeping.holding import journal
from dsfetch.workspace.keeping.project import (
    checked_name,
    editing_alone,
    holder_of,
    in_project,
    project_file,
    saving,
)
from dsfetch.workspace.own_files import difference, files_under, is_same
from dsfetch.workspace.pinning import page_of_a_login, pinned_part
from dsfetch.workspace.session import Session
from dsfetch.workspace.urls import file_at, pin_by_download


class AddReport(NamedTuple):
    name: str  # with its version, if it has one
    project_file: Path
    files: int
    added: list[str]  # these three are since the pins that the bare name meant before
    changed: list[str]
    removed: list[str]


class _Wish(NamedTuple):
    name: str
    version: str
    base_url: str | None
    unpack: bool
    force: bool
    is_exact: bool  # the given files are the whole dataset
    choice: Choice


@local_errors()
def add(
    name: str,
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    listing: StrPath | None = None,
    base_url: str | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    unpack: bool = True,
    replace: bool = False,
    force: bool = False,
    **options: Unpack[Options],
) -> AddReport:
    """Pin files, folders, URLs, an address or a checksum list in the project's dsfetch.toml.

    The files of an existing entry are kept, unless `replace` is set or `name` is NAME@VERSION.
    With no sources, this pins a registered dataset, or one that a named mirror lists.
    """
    session = Session(options)
    choice = Choice(include=as_list(include), exclude=as_list(exclude))
    if address_in(name):
        raise UsageError("An address needs a name.", hint=f"Run: dsfetch add NAME {quoted(name)}")
    if not (given := as_list(sources)) and not listing:
        if any(choice):
            raise UsageError("--include and --exclude need a PATH or an address.", hint="Give one.")
        return _pin_registered(session, name)
    bare, version = checked_name(name)
    if base_url and not is_url(base_url):
        raise UsageError(f"{without_login(base_url)!r} is not a URL.", hint="Correct --base-url.")
    wish = _Wish(bare, version, base_url, unpack, force, replace or bool(version), choice)
    addresses = filter(None, map(address_in, given))
    if any(len(given) == 1 or not address.is_a_file_page for address in addresses):
        if len(given) > 1 or listing or base_url:
            hint = "Give each address a name of its own, with no other source."
            raise UsageError("An address is a whole dataset.", hint=hint)
        return _add_address(session, wish, resolve(session, given[0]))
    return _add_own(session, wish, given, read_checksums(existing_path(listing)) if listing else [])


def _add_address(session: Session, wish: _Wish, listed: Dataset) -> AddReport:
    """Nothing is downloaded, except a file whose host states no hash."""
    chosen = {file.name for file in wish.choice.of(listed)}
    if not chosen:
        raise UsageError(f"These options select no file of {listed.label}.", hint="Change them.")
    with editing_alone(session):
        old = in_project(session, wish.name)
        same = in_project(session, f"{wish.name}@{wish.version}") if wish.version else old
        is_same_source = same and same.addresses[:1] == listed.addresses[:1]
        if same and not is_same_source and not (wish.force or (wish.is_exact and not wish.version)):
            hint = "Add --replace, or name a new version: NAME@VERSION"
            raise UsageError(f"{same.full_name} already pins other files.", hint=hint)
        before = same.files if same and is_same_source else ()
        chosen.update(file.name for file in (() if wish.is_exact else before))
        dataset = pinned_part(session, listed, chosen, before, unpack=wish.unpack)
        dataset = dataset._replace(name=wish.name, version=wish.version)
        with saving(session, dataset, old):
            return _report(session, dataset, old)


def _add_own(session: Session, wish: _Wish, sources: list[str], new: list[FileSpec]) -> AddReport:
    old = in_project(session, wish.name)
    if old is None and wish.name in session.registry:
        progress.warn(
            f"In this project, {wish.name} now hides the registry's dataset of that name. If these "
            f"are its files, delete the entry from {PROJECT_FILE} and use `dsfetch import` instead."
        )
    paths: dict[str, str] = {}  # by sha256
    new = [file for file in new if wish.choice.takes(file.name)]
    with journal(session, holder_of(session, wish.name, wish.version)):
        for source in sources:
            is_remote = is_url(source) or "://" in source
            new += (
                [_pin_url(session, source)]
                if is_remote
                else _pin_paths(session, source, old, paths, wish.choice)
            )
        with editing_alone(session):
            old = in_project(session, wish.name)
            dataset = _merged(session, wish, old, new)
            dataset = dataset._replace(manual=dataset.manual or page_of_a_login(session, dataset))
            with saving(session, dataset, old):
                for sha256, path in paths.items():  # an `rm` may have taken one before it was held
                    if not os.path.exists(Blob(session.cache.home, sha256).location):
                        session.blobs.commit_copy(path)
    if (
        old
        and not (wish.is_exact or any(wish.choice))
        and any(map(os.path.isdir, map(os.path.expanduser, sources)))
    ):
        _warn_of_files_gone(old, new, sources)
    return _report(session, dataset, old)


def _merged(session: Session, wish: _Wish, old: Dataset | None, new: list[FileSpec]) -> Dataset:
    before = {file.name: file for file in old.files} if old else {}
    files = {} if wish.is_exact else dict(before)
    names = {*files, *(file.name for file in new)}
    clashes = []
    for file in new:
        if wish.base_url and not file.urls:
            file = file._replace(urls=(f"{wish.base_url.removesuffix('/')}/{quote(file.name)}",))
        has_twin = (plain := unpacked_name(file.name)) != file.name and plain in names
        file = file._replace(unpack=wish.unpack and not has_twin)
        known = files.get(file.name) or before.get(file.name) or file
        known = known._replace(unpack=known.unpack and wish.unpack)
        if is_same(known, file):
            files[file.name] = known._replace(urls=tuple(dict.fromkeys(known.urls + file.urls)))
            continue
        clashes += [file.name] * (file.name in files)
        urls = file.urls or known.urls
        files[file.name] = known._replace(
            hashes=file.hashes, size=file.size, urls=urls, contents=()
        )
    if clashes and not wish.force:
        raise UsageError(
            f"{wish.name} would pin two versions of {some(clashes)}.",
            hint="Add --force to keep the newer one, or --replace to pin only what you give. If "
            "two different files have the same name, add the folder that holds them.",
        )
    dataset = (old or Dataset(wish.name, ()))._replace(
        files=tuple(files.values()), version=wish.version, addresses=()
    )
    if wish.version and (same := in_project(session, dataset.full_name)):
        if any(difference(same.files, dataset.files)) and not wish.force:
            hint = "Choose a new version, or add --force to change this one."
            raise UsageError(f"{same.full_name} already pins other files.", hint=hint)
        dataset = same._replace(files=dataset.files)
    return dataset


def _warn_of_files_gone(old: Dataset, new: list[FileSpec], sources: list[str]) -> None:
    if gone := difference(old.files, new).removed:
        progress.warn(
            f"{old.name} still pins {plural(len(gone), 'file')} not found in {some(sources, 3)}: "
            f"{some(gone, 5)}.\n"
            f"To drop such files, add --replace, or name a version: {old.name}@VERSION"
        )


def _pin_registered(session: Session, name: str) -> AddReport:
    with editing_alone(session):
        offered, mirror = ([], None) if name in session.registry else _from_a_mirror(session, name)
        if not offered:
            entry = session.registry.entry(name)
            if variant := session.registry.resolve(name).variant:  # the project's default
                entry = entry._replace(
                    variants={variant: entry.variants[variant], **entry.variants}
                )
            offered = [entry]
        old = in_project(session, offered[-1].name)
        if mirror or in_project(session, offered[-1].full_name) is None:
            editing.save_datasets(project_file(session), offered, _url_to_save(session, mirror))
            session.reload()
    return _report(session, offered[-1], old)


def _from_a_mirror(session: Session, text: str) -> tuple[list[Dataset], Mirror | None]:
    """A dataset that only a named mirror's index knows. Adding it is how the user trusts it."""
    name, version, _ = split_name(text)
    for mirror in (mirror for mirror in session.mirrors.named if mirror.url):
        index = parse_index(read_url(session, mirror.url + INDEX_FILE), f"The index of {mirror.id}")
        offered = [
            entry
            for entry in index.entries
            if loose(entry.name) == loose(name)
            and version.casefold() in ("", entry.version.casefold())
        ]
        if offered:
            return offered, mirror
    return [], None


def _url_to_save(session: Session, mirror: Mirror | None) -> str:
    """So that a plain `get` finds the files. A mirror that the settings define needs no entry."""
    if mirror is None or any(known.url == mirror.url for known in session.mirrors.known):
        return ""
    if mirror.url != without_login(mirror.url):
        progress.warn("The mirror's login is not saved. Put it in ~/.netrc.")
    return without_login(mirror.url)


def _report(session: Session, dataset: Dataset, old: Dataset | None) -> AddReport:
    changes = difference(old.files if old else (), dataset.files)
    if not any(mirror.url for mirror in session.mirrors.named) and not all(
        f.urls for f in dataset.files
    ):
        progress.note(
            "Some files have no URL. Other people can get them by import, a bundle or a mirror. "
            "If they are online, add them again with --base-url."
        )
    return AddReport(dataset.full_name, project_file(session), len(dataset.files), *changes)


def _pin_url(session: Session, url: str) -> FileSpec:
    if url != without_login(url):
        progress.warn("The URL's login is not saved. Put it in ~/.netrc.")
    return pin_by_download(session, file_at([url], None))


def _pin_paths(
    session: Session, source: str, old: Dataset | None, paths: dict[str, str], choice: Choice
) -> list[FileSpec]:
    """Hash a file, or all under a folder, and copy them to the cache so that `get` works here."""
    large = {file.name: file for file in old.files if (file.size or 0) > SMALL} if old else {}
    files, empty = [], list[str]()
    with progress.bar(f"Hashing {source}", None) as advance, session.blobs.grouping():
        for name, path in files_under(existing_path(source), empty):
            if not choice.takes(name):
                continue
            # A large file that seems unchanged is only read, and not copied again.
            digest = (
                digest_file(path)
                if name in large and large[name].size == os.path.getsize(path)
                else None
            )
            if digest is None or not session.blobs.find(digest.pin, rehash=True):
                digest = session.blobs.commit_copy(path, digest)
            files.append(FileSpec(name, digest.hashes, digest.size))
            paths[digest.sha256] = path
            advance(digest.size)
    if not files:
        raise UsageError(
            f"{source} holds no file{' that is chosen' * any(choice)}.", hint="Check the path."
        )
    if empty := [name for name in empty if choice.takes(f"{name}.keep")]:
        progress.warn(
            f"Left out {plural(len(empty), 'empty folder')} of {source}: {some(empty, 4)}.\n"
            "Without an empty class, later classes get other labels. To keep a folder, put a "
            "file called .keep in it."
        )
    return files
