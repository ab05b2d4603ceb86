"""Published means fixed: what a sync may change in a mirror's index."""

from __future__ import annotations

import re

from dsfetch import progress
from dsfetch.catalog.index import Index, state_of
from dsfetch.errors import UsageError
from dsfetch.folders.own_files import difference
from dsfetch.mirror.contents import Share
from dsfetch.model import Entry
from dsfetch.text import some


def allowed(index: Index, share: Share, *, prune: bool) -> Share:
    """The share as it may be published with no --force. Raises if it may not be."""
    entry = share.entry
    same = next((one for one in index.entries if one.full_name == entry.full_name), None)
    if same and entry.version and (changes := _changes(same, entry)):
        raise UsageError(
            f"The mirror already has {entry.full_name}, and yours differs in {some(changes, 4)}.",
            hint="Give yours a new version: dsfetch add NAME@VERSION PATH\n"
            "To replace what others may be using, add --force.",
        )
    current = index.datasets.get(entry.name)
    if not (current and share.is_current and _is_older(index, entry, current)):
        return share
    if entry.version and not prune:
        progress.warn(
            f"On the mirror, {entry.name} still means {current.full_name}, which is newer than "
            f"{entry.full_name}. To go back, add --force."
        )
        # Nor may an address of a branch go back.
        return share._replace(entry=entry._replace(addresses=entry.addresses[:1]), is_current=False)
    raise UsageError(
        f"The mirror has a newer {current.full_name}, and this would undo it.",
        hint="Bring your project up to date, as with `git pull`. To go back, add --force.",
    )


def _changes(old: Entry, new: Entry) -> list[str]:
    if old.addresses and old.addresses[:1] == new.addresses[:1]:  # it may have more of its files
        before = {file.name: file.hashes for file in old.files}
        pairs = ((file, before.get(file.name, {})) for file in new.files)
        return [f.name for f, had in pairs if any(had.get(k, v) != v for k, v in f.hashes.items())]
    forms = {file.name: (file.unpack, file.subfolder) for file in old.files}
    unpacked_otherwise = [
        file.name
        for file in new.files
        if forms.get(file.name, form := (file.unpack, file.subfolder)) != form
    ]
    keys = [f"`{key}`" for key in ("classes", "read") if getattr(old, key) != getattr(new, key)]
    names = [name for kind in difference(old.files, new.files) for name in kind]
    return list(dict.fromkeys([*names, *unpacked_otherwise, *keys]))


def _is_older(index: Index, entry: Entry, current: Entry) -> bool:
    if not current.version:
        is_same = state_of(entry) == state_of(current)
        return not (entry.version or is_same) and _was_replaced(index, entry, current)
    if not entry.version or entry.version == current.version:
        return not entry.version
    (shape, ours), (other_shape, theirs) = map(_numbered, (entry.version, current.version))
    is_in_order = ours and theirs and shape == other_shape and not entry.addresses
    return ours < theirs if is_in_order else entry.full_name in index.versions


def _was_replaced(index: Index, entry: Entry, current: Entry) -> bool:
    """With no version to go by: whether the mirror had these pins before its present ones."""
    if entry.name in index.replaced:
        return state_of(entry) in index.replaced[entry.name]
    # An index of format 1 shows that only by the old files that it has kept.
    changed = set(difference(current.files, entry.files).changed)
    paths = [f"by-hash/{file.pin.hex[:64]}" for file in entry.files if file.name in changed]
    return bool(paths) and all(path in index.files for path in paths)


def _numbered(version: str) -> tuple[str, list[int]]:
    """`v1.10` gives `v` and [1, 10]."""
    return re.sub(r"[\d.]+", "", version), [int(number) for number in re.findall(r"\d+", version)]
