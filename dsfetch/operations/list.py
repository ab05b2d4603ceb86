"""`list`: a line for each dataset. Nothing here hashes, writes or connects."""

from __future__ import annotations

from typing import Any

from dsfetch.model import Dataset
from dsfetch.workspace.cache_keys import variants_of
from dsfetch.workspace.presence import presence, state_of
from dsfetch.workspace.session import Session


def summary(session: Session, entry: Dataset) -> dict[str, Any]:
    """A dataset's line in a listing. Its size is that of a plain `get`."""
    states = [state_of(dataset, presence(session, dataset)) for dataset in variants_of(entry)]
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
