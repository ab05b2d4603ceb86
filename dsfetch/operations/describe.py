"""What `list` and `info` report. Nothing here hashes, writes or connects."""

from __future__ import annotations

from typing import Any

from dsfetch.model import Dataset, FileSpec
from dsfetch.operations.places import cached_files, folder_name, variants_of
from dsfetch.operations.session import Session
from dsfetch.store.cache import FORMAT


def summary(session: Session, entry: Dataset) -> dict[str, Any]:
    """A dataset's line in a listing. Its size is that of a plain `get`."""
    states = [_state(session, dataset) for dataset in variants_of(entry)]
    files = entry.choose().select()
    return {
        "name": entry.name,
        "description": entry.description,
        "licence": entry.licence,
        "size": sum(file.size or 0 for file in files),
        "size_is_exact": all(file.size is not None for file in files),
        "variants": list(entry.variants),
        "gated": bool(entry.manual),
        "cached": "complete" in states,
        "state": min(states, key=("complete", "partial", "absent").index),
    }


def details(session: Session, dataset: Dataset) -> dict[str, Any]:
    have = {file.name for file in cached_files(session, dataset)}
    folders = (root / folder_name(dataset) for root in session.cache.roots)
    state = _state(session, dataset)
    return {
        "name": dataset.name,
        "variant": dataset.variant or None,
        "variants": list(dataset.variants),
        "description": dataset.description,
        "homepage": dataset.homepage,
        "licence": dataset.licence,
        "citation": dataset.citation,
        "notes": dataset.notes,
        "manual": dataset.manual or None,
        "splits": list(dataset.splits),
        "classes": list(dataset.classes),
        "loadable": bool(dataset.read),
        "entry": str(session.registry.source(dataset.name)),
        "cached": state == "complete",
        "state": state,
        "folder": next((str(folder) for folder in folders if folder.is_dir()), None),
        "files": [_file(session, dataset, file, file.name in have) for file in dataset.files],
    }


def paths(session: Session) -> dict[str, Any]:
    settings = session.settings
    return {
        "cache": str(session.cache.home),
        "cache_format": FORMAT,
        "shared_caches": [str(path) for path in settings.shared_caches],
        "project_file": str(settings.project_file) if settings.project_file else None,
        "user_file": str(settings.user_file),
        "site_file": str(settings.site_file),
        "registry_folders": [str(path) for path in settings.registry_folders],
    }


def _state(session: Session, dataset: Dataset) -> str:
    have = {file.name for file in cached_files(session, dataset)}
    if not have:
        return "absent"
    return "complete" if have.issuperset(file.name for file in dataset.select()) else "partial"


def _file(session: Session, dataset: Dataset, file: FileSpec, cached: bool) -> dict[str, Any]:
    blobs = session.blobs
    return {
        "name": file.name,
        "size": file.size,
        **file.hashes,
        "pinned_by": file.pin.algorithm,
        "splits": list(file.splits),
        "optional": file.optional,
        "cached": cached,
        "content_only": blobs.has(file) and not any(blobs.candidates(file.pin)),
        "urls": session.mirrors.urls(dataset.name, file),
    }
