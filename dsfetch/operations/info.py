"""`info`: all about one dataset, or the paths in use. Only a new address takes the network."""

from __future__ import annotations

from typing import Any, cast

from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, FileSpec
from dsfetch.operations.list import versions_of
from dsfetch.store.cache import FORMAT
from dsfetch.workspace.cache_keys import folder_name
from dsfetch.workspace.hub.choosing import resolve
from dsfetch.workspace.presence import Presence, presence, state_of
from dsfetch.workspace.session import Session


@local_errors()
def info(
    name: str | None = None, *, cache: StrPath | None = None, **options: Any
) -> dict[str, Any]:
    """What `dsfetch info --json` prints: a dataset's facts or, with no name, the paths in use."""
    session = Session(cast("Options", {"cache": cache, **options}))
    return details(session, resolve(session, name)) if name else paths(session)


def details(session: Session, dataset: Dataset) -> dict[str, Any]:
    registry, levels = session.registry, presence(session, dataset)
    folders = (root / folder_name(dataset) for root in session.cache.roots)
    state = state_of(dataset, levels)
    return {
        "name": dataset.name,
        "variant": dataset.variant or None,
        "variants": list(dataset.variants),
        "more_variants": session.registry.more_variants(dataset.name),
        "description": dataset.description,
        "homepage": dataset.homepage,
        "licence": dataset.licence,
        "citation": dataset.citation,
        "notes": dataset.notes,
        "manual": dataset.manual or None,
        "splits": list(dataset.splits),
        "classes": list(dataset.classes),
        "loadable": bool(dataset.read),
        "address": next(iter(dataset.addresses), None),
        "entry": str(registry.source(name)) if registry.knows(name := dataset.full_name) else None,
        **versions_of(session, dataset),
        "cached": state == "complete",
        "state": state,
        "folder": next((str(folder) for folder in folders if folder.is_dir()), None),
        "files": [
            _file(session, dataset, f, levels[f.name]) for f in dataset.inside(dataset.files)
        ],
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


def _file(session: Session, dataset: Dataset, file: FileSpec, level: Presence) -> dict[str, Any]:
    return {
        "name": file.name,
        "size": file.size,
        **file.hashes,
        "pinned_by": file.pin.algorithm,
        "splits": list(file.splits),
        "optional": file.optional,
        "cached": bool(level),
        "content_only": level is Presence.CONTENT,
        "urls": session.mirrors.urls(dataset.name, file),
    }
