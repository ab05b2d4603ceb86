"""Pinned archives are unpacked into one folder, where only their names told splits apart."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.folders.as_rows import MEDIA_SUFFIXES
from dsfetch.formats.folders.file_set import is_about, without_clutter
from dsfetch.formats.splits import split_in
from dsfetch.formats.tables import shards
from dsfetch.text import some
from dsfetch.workspace.loading.packed import ARCHIVE


class Origins(NamedTuple):
    by_folder: set[str]  # the splits that the folders of data files name
    by_pin: dict[str, str]  # for the other data: a pinned file for each split that one names


def origins(parts: Mapping[str, Collection[str]]) -> Origins:
    """`parts` gives the files that came from each pinned file."""
    found = Origins(set(), {})
    if not any(split_in(part) for part in filter(ARCHIVE.search, parts)):
        return found
    pins = {name: part for part, names in parts.items() for name in names}
    names = [name for name in without_clutter(pins) if not is_about(name)]
    media = [name for name in names if name.lower().endswith(MEDIA_SUFFIXES)]
    data = max(media, shards.table_files(names), key=len) or names
    for pin, folder in sorted({(pins[name], posixpath.dirname(name)) for name in data}):
        if split := split_in(folder):
            found.by_folder.add(split)
        else:
            found.by_pin.setdefault(split_in(pin), pin)
    return found


def only_archive(found: Origins) -> str:
    """Its name says the split, as a folder's does."""
    return "".join(found.by_pin.values()) if len(found.by_pin) == 1 else ""


def check_apart(found: Origins, splits: Collection[str], label: str) -> None:
    """Names of tables, or a table of labels, may have parted them again."""
    if len(found.by_pin) < 2:
        return
    others = [split for split in splits if split_in(split) not in found.by_folder]
    is_joined = len(others) < len(found.by_pin)
    shared = f"{some(list(found.by_pin.values()))} of {label} are unpacked into the same folders"
    if is_joined and found.by_pin.keys() != {"train", ""}:
        hint = "Add them again with --no-unpack."
        if "" in found.by_pin:
            hint = "Unpack them into a folder for each split, as train and test, and add those."
        raise UsageError(f"{shared}, so their splits would be mixed.", hint=hint)
    is_lost = found.by_pin.keys() - {"", *map(split_in, splits)}
    if is_lost or (is_joined and ARCHIVE.search(found.by_pin[""])):
        progress.warn(
            f"{shared}, and may be read as one split. To part them, add them again with "
            "--no-unpack."
        )
