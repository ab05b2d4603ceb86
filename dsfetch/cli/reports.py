"""Reports that several commands print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dsfetch.cli import terminal
from dsfetch.text import human_size, plural

if TYPE_CHECKING:
    from dsfetch.workspace.keeping.removal import Cleanup


def cleanup_json(cleanup: Cleanup, *, dry_run: bool) -> dict[str, Any]:
    return {
        "freed": cleanup.freed,
        "dry_run": dry_run,
        "removed": [removal._asdict() for removal in cleanup.removed],
        "kept": [kept._asdict() for kept in cleanup.kept],
    }


def show_kept(cleanup: Cleanup) -> None:
    terminal.show_some(
        [
            f"Kept {plural(k.files, 'file')} ({human_size(k.size)}): {k.reason}."
            for k in cleanup.kept
        ]
    )


def show_changes(changes: Mapping[str, Sequence[str]]) -> None:
    for kind, names in changes.items():
        terminal.show_some([f"  {kind:<8} {name}" for name in names], 10)
    terminal.show(", ".join(f"{len(names):,} {kind}" for kind, names in changes.items()) + ".")
