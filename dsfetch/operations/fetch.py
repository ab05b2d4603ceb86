"""`fetch`: one file that is in no registry."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.model import UNREGISTERED, Dataset
from dsfetch.workspace.arguments import as_list
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.session import Session
from dsfetch.workspace.urls import file_at, pinned


@local_errors()
def fetch(
    url: str | Iterable[str],
    sha256: str | None = None,
    *,
    size: int | None = None,
    **options: Unpack[Options],
) -> Path:
    """Download one file, verify it, and return its path. Several URLs are mirrors of it.

    A URL that an entry lists uses that entry's pin and mirrors. For any other, with no `sha256`,
    nothing is verified and the file is downloaded every time.
    """
    session = Session(options)
    file = pinned(session, file_at(as_list(url), sha256, size))
    return ensure_folder(session, Dataset(UNREGISTERED, (file,)), [file]) / file.name
