"""Pinning a dataset in the project's dsfetch.toml."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dsfetch import progress
from dsfetch.catalog import editing
from dsfetch.catalog.entry import NAME_RULE
from dsfetch.catalog.file_list import as_saved
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, is_dataset_name, is_version
from dsfetch.store.holds import Holder
from dsfetch.store.locks import locked
from dsfetch.workspace.cache_keys import variants_of
from dsfetch.workspace.keeping.holding import hold
from dsfetch.workspace.session import Session

_UNVERSIONED = "unversioned"


def checked_name(text: str) -> tuple[str, str]:
    """The two parts of NAME[@VERSION], for a new entry."""
    name, at, version = text.partition("@")
    if not is_dataset_name(name) or (at and not is_version(version)):
        raise UsageError(f"{text!r} is not a valid name for a dataset.", hint=NAME_RULE)
    return name, version


def project_file(session: Session) -> Path:
    return session.settings.project_file or Path.cwd() / PROJECT_FILE


def holder_of(session: Session, name: str, version: str) -> Holder:
    return Holder(name, version, os.path.realpath(project_file(session)))


def in_project(session: Session, name: str) -> Dataset | None:
    registry = session.registry
    is_there = name in registry and registry.source(name) == session.settings.project_file
    return registry.entry(name) if is_there else None


@contextmanager
def editing_alone(session: Session) -> Iterator[None]:
    path = project_file(session)
    with locked(session.cache, os.path.realpath(path), f"editing {path}"):
        session.reload()
        yield


@contextmanager
def saving(session: Session, dataset: Dataset, old: Dataset | None) -> Iterator[None]:
    """Hold a dataset's files, run the block, and then write its entry.

    `old` is what the bare name meant before. Use this inside `editing_alone`.
    """
    # Its pins would otherwise be lost, now that the bare name means a version.
    is_lost = old and dataset.version and not old.version
    entries = [old._replace(version=_UNVERSIONED), dataset] if old and is_lost else [dataset]
    for entry in entries:
        for form in variants_of(as_saved(entry)):
            hold(session, form, os.path.realpath(project_file(session)))
    yield
    editing.save_datasets(project_file(session), entries)
    if is_lost:
        progress.note(f"The earlier pins are kept as {entries[0].full_name}.")
