"""What `add` has pinned."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.folders.own_files import difference
from dsfetch.model import Entry
from dsfetch.resolving.project import (
    project_file,
)
from dsfetch.session import Session


class AddReport(NamedTuple):
    name: str  # with its version, if it has one
    project_file: Path
    files: int
    added: list[str]  # these three are since the pins that the bare name meant before
    changed: list[str]
    removed: list[str]


def add_report(session: Session, entry: Entry, old: Entry | None) -> AddReport:
    changes = difference(old.files if old else (), entry.files)
    if not any(mirror.url for mirror in session.mirrors.named) and not all(
        f.urls for f in entry.files
    ):
        progress.note(
            "Some files have no URL. Other people can get them by import, a bundle or a mirror. "
            "If they are online, add them again with --base-url."
        )
    return AddReport(entry.full_name, project_file(session), len(entry.files), *changes)
