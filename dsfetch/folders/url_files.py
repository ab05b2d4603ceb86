"""The path of a file that is given by its URL."""

from __future__ import annotations

from pathlib import Path

from dsfetch.fetching.urls import dataset_at_url, file_at
from dsfetch.folders.building import ensure_folder
from dsfetch.session import Session


def path_of(
    session: Session, urls: list[str], sha256: str | None = None, size: int | None = None
) -> Path:
    dataset = dataset_at_url(session, file_at(urls, sha256, size))
    return ensure_folder(session, dataset, dataset.files) / dataset.files[0].name
