"""What the caches hold of some datasets, under today's pins and earlier ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch.catalog.cache_keys import packed, variants_of
from dsfetch.fetching.holding import pins_of, trees_of
from dsfetch.model import Dataset, Entry, loose, split_name
from dsfetch.retention import holds
from dsfetch.retention.holds import Hold, hashes_held, hashes_in
from dsfetch.session import Session
from dsfetch.store import trees
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Tree, sources_of


class Inventory(NamedTuple):
    blobs: list[Blob]
    trees: list[Tree]
    holds: list[Hold]


def take_inventory(session: Session, names: Sequence[str], roots: Sequence[Path]) -> Inventory:
    """With no names, everything. A name covers every project, and need not be registered."""
    found = Inventory([], [], [])
    for root in roots:
        all_trees, all_holds = trees.everything(session.cache, root), holds.everything(root)
        if not names:
            parts = Inventory(list(session.blobs.everything(root)), all_trees, all_holds)
        else:
            parts = named(session, root, names, all_trees, all_holds)
        found.blobs.extend(parts.blobs)
        found.trees.extend(parts.trees)
        found.holds.extend(parts.holds)
    return found


def named(
    session: Session, root: Path, names: Sequence[str], all_trees: list[Tree], all_holds: list[Hold]
) -> Inventory:
    own_holds = [hold for hold in all_holds if any(is_for(hold, name) for name in names)]
    forms = [form for name in names for form in _forms(session, name)]
    tree_names = {name for hold in own_holds for name in hold.trees}
    tree_names.update(name for form in forms for name in trees_of(form))
    whole = {loose(name) for name, version, _ in map(split_name, names) if not version}
    own_trees = [
        tree for tree in all_trees if tree.name in tree_names or loose(tree.dataset) in whole
    ]
    hashes = hashes_held(root, own_holds) | sources_of(own_trees)
    hashes |= hashes_in(root, (pin for form in forms for pin in pins_of(form)))
    blobs = (Blob(root, sha256) for sha256 in sorted(hashes))
    return Inventory(
        [blob for blob in blobs if os.path.exists(blob.location)], own_trees, own_holds
    )


def is_for(hold: Hold, text: str) -> bool:
    name, version, _ = split_name(text)
    holder = hold.holder
    return loose(holder.dataset) == loose(name) and version.casefold() in (
        "",
        holder.version.casefold(),
    )


def known_names(session: Session, names: Sequence[str]) -> list[str]:
    """The names, spelt out. One that is neither registered nor cached is refused."""
    for name in names:
        if not session.registry.knows(name) and not any(
            take_inventory(session, [name], session.cache.roots)
        ):
            session.registry.resolve(name)
    return list(map(session.registry.spelt_out, names))


def names_in_use(session: Session) -> list[str]:
    """Every registered name but those of the wider registry that no cache has used."""
    held = {name for root in session.cache.roots for name in holds.holders(root)}
    wider = [name for name in session.registry.wider_names() if loose(name) in held] if held else []
    return sorted([*session.registry.names(), *wider])


def entries_named(session: Session, text: str) -> list[Entry]:
    """One version, or all that can be read. The current one comes first."""
    registry = session.registry
    name, version, _ = split_name(text)
    names = [text] if version else [name, *(f"{name}@{v}" for v in registry.versions(name))]
    entries = (registry.readable(one) for one in names if registry.knows(one))
    return list({entry.version: entry for entry in entries if entry}.values())


def _forms(session: Session, text: str) -> list[Dataset]:
    chosen = [dataset for entry in entries_named(session, text) for dataset in variants_of(entry)]
    return chosen + [packed(dataset) for dataset in chosen if isinstance(dataset.files, tuple)]
