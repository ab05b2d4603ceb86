"""The splits of a dataset whose entry says how to read it."""

from __future__ import annotations

from pathlib import Path

from dsfetch import progress
from dsfetch.model import Dataset
from dsfetch.store import trees
from dsfetch.workspace.cache_keys import ARRAYS_PART, arrays_name
from dsfetch.workspace.keeping.holding import hold, hold_if_possible
from dsfetch.workspace.loading.naming import split_of
from dsfetch.workspace.session import Session


def ensure_arrays(session: Session, dataset: Dataset, split: str) -> Path:
    """The cache's folder for a split: its arrays, its table, or the list of its pictures."""
    name = arrays_name(dataset, split := split_of(dataset, split))
    if found := trees.find(session.cache, name, [ARRAYS_PART]):
        if found.root == session.cache.home:
            hold_if_possible(session, dataset)
        return found.path
    from dsfetch.workspace.loading import derived, prepared, published

    data, records = published.read(session, dataset, split)
    hold(session, dataset)

    def fill(folder: Path) -> dict[str, str]:
        with progress.warnings_heard(mute=False) as heard:
            return prepared.write(session, folder, data, records, dataset.label, split, heard)

    return derived.build(session, name, ARRAYS_PART, fill)
