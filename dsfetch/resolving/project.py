"""Pinning a dataset in the project's dsfetch.toml."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dsfetch import progress
from dsfetch.catalog import editing
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.entry import NAME_RULE
from dsfetch.catalog.file_list import as_saved
from dsfetch.catalog.project_state import ProjectState
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import UsageError
from dsfetch.fetching.holding import hold, projects_holder
from dsfetch.gating import fit_to_store, why_gated
from dsfetch.model import Entry, Provenance, is_dataset_name, is_version, loose
from dsfetch.redaction import without_secrets
from dsfetch.retention import holds
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.store.locks import exclusive
from dsfetch.text import without_login

UNVERSIONED = "unversioned"


def checked_name(text: str) -> tuple[str, str]:
    """The two parts of NAME[@VERSION], for a new entry."""
    name, at, version = text.partition("@")
    if not is_dataset_name(name) or (at and not is_version(version)):
        raise UsageError(f"{text!r} is not a valid name for a dataset.", hint=NAME_RULE)
    return name, version


def project_file(session: Session) -> Path:
    return session.settings.project_file or Path.cwd() / PROJECT_FILE


def holder_here(session: Session, name: str, version: str) -> Holder:
    return projects_holder(project_file(session), name, version)


def ensure_id(session: Session) -> None:
    """Before a project gets files that may be only copies. Use this inside `editing_alone`."""
    path = project_file(session)
    if (state := ProjectState(path)).id() and path.exists():
        return
    new_id, place = os.urandom(8).hex(), os.path.realpath(path)
    names = set(map(loose, session.registry.project_names()))
    # The holds that were made here before it had one are its own, if it has their datasets.
    with holds.frozen(session.cache):
        for earlier in holds.everything(session.cache.home):
            is_own = earlier.holder[2:] == (place, "") and loose(earlier.holder.dataset) in names
            if is_own and not earlier.is_journal:
                holds.assign(session.cache, earlier, new_id)
    state.renew(new_id)


def in_project(session: Session, name: str) -> Entry | None:
    registry = session.registry
    is_there = name in registry and registry.source(name) == session.settings.project_file
    return registry.entry(name) if is_there else None


@contextmanager
def editing_alone(session: Session, *, reload: bool = True) -> Iterator[None]:
    path = project_file(session)
    # The lock is in the project, since two commands there may have two caches.
    with exclusive(ProjectState(path).lock_file(), f"editing {path}"):
        if reload:
            session.reload()
        yield


def as_kept(old: Entry) -> Entry:
    """Earlier pins, once the bare name means a new version."""
    return old._replace(version=old.version or UNVERSIONED)


@contextmanager
def saving(session: Session, entry: Entry, old: Entry | None) -> Iterator[None]:
    """Hold a dataset's files, run the block, and then write its entry.

    `old` is what the bare name meant before. Use this inside `editing_alone`.
    """
    # Its pins would otherwise be lost, now that the bare name means a version.
    is_lost = old and entry.version and not old.version
    entries = [as_kept(old), entry] if old and is_lost else [entry]
    ensure_id(session)
    for saved in entries:
        for form in variants_of(as_saved(saved)._replace(provenance=Provenance.PROJECT)):
            hold(session, form, holder_here(session, saved.name, saved.version))
    yield
    editing.save_datasets(project_file(session), entries)
    if is_lost:
        progress.note(f"The earlier pins are kept as {entries[0].full_name}.")


def fit_for_project(session: Session, entry: Entry, why: str) -> Entry:
    """With no secret, and marked if it is gated, so that the mark travels with the project."""
    urls = (url for file in entry.files for url in file.urls)
    if any(url != without_login(url) or without_secrets(url).secrets for url in urls):
        progress.warn(
            "The login or key in the URL is not saved. Others can get the files from a bundle or "
            "a mirror, or with their own login in ~/.netrc."
        )
    if not entry.is_marked_gated and (why := why or why_gated(session, entry)):
        progress.note(f"{entry.name} {why}. Sharing it takes --include-gated.")
        entry = entry._replace(gated=True)
    return fit_to_store(entry)
