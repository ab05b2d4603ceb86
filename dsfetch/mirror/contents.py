"""Which files a mirror holds, and at which paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.index import Listed
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, FileSpec
from dsfetch.store.blobs import Blob, Held
from dsfetch.text import some
from dsfetch.workspace.presence import Presence, presence
from dsfetch.workspace.session import Session


class Share(NamedTuple):
    entry: Dataset
    files: list[FileSpec]


def choose(session: Session, names: Sequence[str], *, include_gated: bool) -> list[Share]:
    """Named datasets with their usual files and any others cached; or else, all that is cached."""
    wanted: dict[str, set[str]] = {}
    for dataset in map(session.registry.resolve, names):
        wanted.setdefault(dataset.name, set()).update(file.name for file in dataset.select())
    shares = []
    for entry in map(session.registry.entry, wanted) if names else session.registry:
        usual = wanted.get(entry.name, ())
        levels = presence(session, entry)
        files = [f for f in entry.files if f.name in usual or levels[f.name] >= Presence.CONTENT]
        dropped = sorted(name for name, level in levels.items() if level is Presence.UNPACKED)
        if dropped and not names:
            progress.warn(
                f"Left out {some(dropped)}: only the unpacked files are cached. "
                f"Name {entry.name} in the command to download it."
            )
        if files and entry.manual and not include_gated:
            message = f"{entry.name} needs a login, and its terms may forbid sharing it."
            hint = "If everyone who can read the copy has accepted them, add --include-gated."
            if names:
                raise UsageError(message, hint=hint)
            progress.warn(f"{message} It is left out. {hint}")
        elif files:
            shares.append(Share(entry, files))
    return shares


def named_path(dataset: str, file: FileSpec) -> str:
    return f"{dataset}/{file.name}"


def hash_paths(listed: Listed) -> list[str]:
    """Where clients look for bytes that are not under a name: by whichever hash they pin."""
    return [f"by-hash/{value}" for value in dict.fromkeys((listed.sha256, listed.pin))]


def placements(dataset: str, held: Held) -> Iterator[tuple[str, Listed, Blob]]:
    for piece, blob in held.pieces:
        listed = Listed(blob.sha256, blob.path.stat().st_size, dataset, piece.pin.hex)
        for path in hash_paths(listed) if held.content_only else [named_path(dataset, piece)]:
            yield path, listed, blob
