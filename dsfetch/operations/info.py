"""`info`: all about one dataset, or the paths in use. It downloads no data."""

from __future__ import annotations

from typing import Any, cast

from dsfetch.catalog.cache_keys import folder_name
from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.fetching.cache_status import CacheStatus, cache_status_of, state_of
from dsfetch.folders.in_place import place_of
from dsfetch.fs import StrPath
from dsfetch.gating import why_gated
from dsfetch.model import Dataset, FileSpec
from dsfetch.operations.list import versions_of
from dsfetch.resolving.lab_datasets import Purpose
from dsfetch.resolving.names import resolve
from dsfetch.session import Session
from dsfetch.store.cache import FORMAT


@local_errors()
def info(
    name: str | None = None, *, cache: StrPath | None = None, **options: Any
) -> dict[str, Any]:
    """What `dsfetch info --json` prints: a dataset's facts or, with no name, the paths in use."""
    with Session(cast("Options", {"cache": cache, **options})) as session:
        return (
            details(session, resolve(session, name, purpose=Purpose.SHOW))
            if name
            else paths(session)
        )


def details(session: Session, dataset: Dataset) -> dict[str, Any]:
    registry, levels = session.registry, cache_status_of(session, dataset)
    folders = [root / folder_name(dataset) for root in session.cache.roots]
    folders = [place.folder] if (place := place_of(session, dataset)) else folders
    entry, state = dataset.entry, state_of(dataset, levels)
    return {
        "name": dataset.name,
        "variant": dataset.variant or None,
        "variants": list(entry.variants),
        "more_variants": session.registry.more_variants(dataset.name),
        "description": entry.description,
        "homepage": entry.homepage,
        "licence": entry.licence,
        "citation": entry.citation,
        "notes": entry.notes,
        "manual": entry.manual or None,
        "gated": bool(why_gated(session, entry, dataset.files)),
        "splits": list(dataset.splits),
        "classes": list(dataset.classes),
        "loadable": bool(dataset.read) or _is_of_tables(dataset),
        "address": next(iter(entry.addresses), None),
        "entry": str(registry.source(name)) if registry.knows(name := entry.full_name) else None,
        **versions_of(session, entry),
        "cached": state == "complete",
        "state": state,
        "folder": next((str(folder) for folder in folders if folder.is_dir()), None),
        "files": [
            _file(session, dataset, f, levels[f.name]) for f in dataset.inside(dataset.files)
        ],
    }


def _is_of_tables(dataset: Dataset) -> bool:
    """With no `read` table, `load` may read others too, but only their files can show that."""
    suffixes = (".csv", ".tsv", ".jsonl", ".parquet")
    return all(file.name.removesuffix(".gz").endswith(suffixes) for file in dataset.select())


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


def _file(session: Session, dataset: Dataset, file: FileSpec, level: CacheStatus) -> dict[str, Any]:
    return {
        "name": file.name,
        "size": file.size,
        **file.hashes,
        **({"sha256_start": file.sha256_start.hex} if file.sha256_start else {}),
        "pinned_by": file.pin.algorithm,
        "splits": list(file.splits),
        "optional": file.optional,
        "cached": bool(level),
        "content_only": level is CacheStatus.CONTENT,
        "urls": session.mirrors.urls(dataset.entry, file),
    }
