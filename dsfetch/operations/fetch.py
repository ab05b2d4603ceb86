"""`fetch`: one file that is in no registry."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from dsfetch.arguments import as_list
from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.folders.url_files import path_of
from dsfetch.session import Session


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
    nothing is verified. It is downloaded again only if its host says that it has changed.
    """
    with Session(options) as session:
        path = path_of(session, as_list(url), sha256, size)
        session.lease.keep_until_exit()
    return path
