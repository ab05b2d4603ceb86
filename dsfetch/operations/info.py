"""`info`: all about one dataset, or the paths in use. It downloads no data."""

from __future__ import annotations

from typing import Any, cast

from dsfetch.catalog.cache_keys import folder_name
from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.fetching.cache_status import CacheStatus, state_of
from dsfetch.folders.in_place import place_of, status_to_show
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
    return facts_of(name, cast("Options", {"cache": cache, **options}))


def facts_of(
    name: str | None, options: Options, most_with_urls: int | None = None
) -> dict[str, Any]:
    with Session(options) as session:
        if not name:
            return paths(session)
        return details(session, resolve(session, name, purpose=Purpose.SHOW), most_with_urls)


def details(session: Session, dataset: Dataset, most_with_urls: int | None) -> dict[str, Any]:
    """Working out the mirrors' URLs is slow, so it can be left out for all but the first files."""
    registry, levels = session.registry, status_to_show(session, dataset)
    folders = [root / folder_name(dataset) for root in session.cache.roots]
    folders = [place.folder] if (place := place_of(session, dataset)) else folders
    entry, state = dataset.entry, state_of(dataset, levels)
    files = dataset.inside(dataset.files)
    described = [_file(file, levels[file.name]) for file in files]
    for facts, file in zip(described[:most_with_urls], files, strict=False):
        facts["urls"] = session.mirrors.urls(entry, file)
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
        "files": described,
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


def _file(file: FileSpec, level: CacheStatus) -> dict[str, Any]:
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
    }
