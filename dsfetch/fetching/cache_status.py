"""Is it cached? Judged by names alone: nothing is hashed or written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cache
from typing import Literal

from dsfetch.catalog.cache_keys import folder_name, variants_of
from dsfetch.model import Dataset, FileSpec
from dsfetch.session import Session
from dsfetch.store.trees import Tree


class CacheStatus(IntEnum):
    """How much of a file is cached. Each level allows all that the levels below it allow."""

    ABSENT = 0
    UNPACKED = 1  # only in the dataset's folder: `get` needs no download
    CONTENT = 2  # its unpacked content is in the store: it can be shared
    PUBLISHED = 3  # the pinned file itself is in the store


def cache_status_of(
    session: Session, dataset: Dataset, files: Iterable[FileSpec] | None = None
) -> dict[str, CacheStatus]:
    """By name, for `files` or for all of the dataset's files."""

    def trees() -> list[Tree]:
        has_every_variant = dataset.entry.variants and not dataset.variant
        names = map(folder_name, variants_of(dataset.entry) if has_every_variant else [dataset])
        return [Tree(session.cache, root, name) for name in names for root in session.cache.roots]

    @cache
    def unpacked() -> set[str]:
        return {
            part for tree in trees() for part in tree.listed(file.name for file in dataset.files)
        }

    def level(file: FileSpec) -> CacheStatus:
        if stored := _in_store(session, file):
            return stored
        return CacheStatus.UNPACKED if file.name in unpacked() else CacheStatus.ABSENT

    return {file.name: level(file) for file in (dataset.files if files is None else files)}


def can_share(session: Session, files: Iterable[FileSpec]) -> bool:
    """Whether the store has each of `files`, or its content."""
    return all(_in_store(session, file) for file in files)


def _in_store(session: Session, file: FileSpec) -> CacheStatus:
    def is_stored(piece: FileSpec) -> bool:
        return any(session.blobs.candidates(piece.pin))

    if is_stored(file):
        return CacheStatus.PUBLISHED
    if file.contents and all(map(is_stored, file.contents)):
        return CacheStatus.CONTENT
    return CacheStatus.ABSENT


def state_of(
    dataset: Dataset, levels: Mapping[str, CacheStatus]
) -> Literal["complete", "partial", "absent"]:
    """A dataset is complete when a plain `get` needs no download."""
    if not any(levels.values()):
        return "absent"
    return "complete" if all(levels[file.name] for file in dataset.select()) else "partial"
