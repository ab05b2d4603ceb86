"""Is it cached? Judged by names alone: nothing is hashed or written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cache
from typing import Literal

from dsfetch.model import Dataset, FileSpec
from dsfetch.store.trees import Tree
from dsfetch.workspace.cache_keys import folder_name, variants_of
from dsfetch.workspace.session import Session


class Presence(IntEnum):
    """How much of a file is cached. Each level allows all that the levels below it allow."""

    ABSENT = 0
    UNPACKED = 1  # only in the dataset's folder: `get` needs no download
    CONTENT = 2  # its unpacked content is in the store: it can be shared
    PUBLISHED = 3  # the pinned file itself is in the store


def presence(
    session: Session, dataset: Dataset, files: Iterable[FileSpec] | None = None
) -> dict[str, Presence]:
    """By name, for `files` or for all of the dataset's files."""

    def trees() -> list[Tree]:
        names = map(folder_name, [dataset] if dataset.variant else variants_of(dataset))
        return [Tree(session.cache, root, name) for name in names for root in session.cache.roots]

    @cache
    def unpacked() -> set[str]:
        return {
            part for tree in trees() for part in tree.listed(file.name for file in dataset.files)
        }

    def is_stored(file: FileSpec) -> bool:
        return any(session.blobs.candidates(file.pin))

    def level(file: FileSpec) -> Presence:
        if is_stored(file):
            return Presence.PUBLISHED
        if file.contents and all(map(is_stored, file.contents)):
            return Presence.CONTENT
        return Presence.UNPACKED if file.name in unpacked() else Presence.ABSENT

    return {file.name: level(file) for file in (dataset.files if files is None else files)}


def can_share(session: Session, dataset: Dataset, files: Iterable[FileSpec]) -> bool:
    """Whether the store has each of `files`, or its content."""
    return all(level >= Presence.CONTENT for level in presence(session, dataset, files).values())


def state_of(
    dataset: Dataset, levels: Mapping[str, Presence]
) -> Literal["complete", "partial", "absent"]:
    """A dataset is complete when a plain `get` needs no download."""
    if not any(levels.values()):
        return "absent"
    return "complete" if all(levels[file.name] for file in dataset.select()) else "partial"
