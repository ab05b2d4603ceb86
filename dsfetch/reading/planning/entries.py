"""Planning as an entry's `read` table says: for its own dataset, and for files that it knows."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.registry import shipped_entry
from dsfetch.formats.entries.listed import Published
from dsfetch.model import Dataset
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import COMPRESSED
from dsfetch.reading.plan import AsPublished
from dsfetch.reading.splits import is_split_word, split_in

# Their files do not say all that is needed to read them, and have names that no others have.
_KNOWN_BY_NAME = ("emnist", "qmnist", "cifar10", "cifar100", "svhn", "stl10")


def keys_of(dataset: Dataset, split: str) -> dict[str, Any]:
    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        return value.replace("{variant}", dataset.variant) if isinstance(value, str) else value

    keys = {**dataset.read, **dataset.read["splits"][split], "split": split}
    return {key: filled(value) for key, value in keys.items()}


def peers_of(dataset: Dataset, split: str) -> list[str]:
    """The splits that must agree with this one on classes or types, since the entry leaves it open.

    A built-in entry keeps its publisher's numbers, which may start again in each split.
    """
    shipped = shipped_entry(dataset.name)
    if shipped and any(dataset.read == one.read for one in variants_of(shipped)):
        return []
    reader = dataset.read["reader"]
    others = [other for other in dataset.read["splits"] if other != split]
    if reader == "table":
        others = [other for other in others if split_in(other) and split_in(split)]
    elif reader not in ("photos", "texts", "audio") or dataset.classes:
        return []
    return [other for other in others if not any(file.optional for file in dataset.select([other]))]


def as_published(dataset: Dataset, split: str, root: Path, names: Sequence[str]) -> AsPublished:
    others = [keys_of(dataset, other) for other in peers_of(dataset, split)]
    source = Published(root, names, keys_of(dataset, split), dataset.classes, others)
    return AsPublished(source, dataset.label)


def known_by_name(files: Files, names: Sequence[str]) -> tuple[dict[str, AsPublished], set[str]]:
    """The splits that some entry can read, and the files that those use."""
    found: dict[frozenset[str], dict[str, AsPublished]] = {}
    for entry in filter(None, map(shipped_entry, _KNOWN_BY_NAME)):
        for dataset in variants_of(entry):
            splits = dataset.read["splits"]
            matches = {s: _matches(files, names, keys_of(dataset, s)) for s in splits}
            matches = {split: own for split, own in matches.items() if own["images"]}
            used = frozenset(n for own in matches.values() for n in own["images"] + own["labels"])
            if used and used not in found:
                found[used] = {s: _of_files(files, dataset, s, own) for s, own in matches.items()}
    if len(found) > 1:
        ways = (files.only(f"For {min(used)}", *sorted(used)) for used in found)
        raise files.unclear("it holds several datasets", map(min, found), *ways)
    return next(((splits, set(used)) for used, splits in found.items()), ({}, set()))


def _matches(files: Files, names: Sequence[str], keys: Mapping[str, Any]) -> dict[str, list[str]]:
    def is_it(name: str, wanted: str) -> bool:
        base = posixpath.basename(wanted)
        if is_split_word(base):  # CIFAR-100's files are train and test, so their folder tells them
            return files.path(name).as_posix().endswith(f"/{wanted}")
        return COMPRESSED.sub("", posixpath.basename(name)) == COMPRESSED.sub("", base)

    found = {}
    for key in ("images", "labels"):
        wanted = [keys[key]] if isinstance(keys.get(key), str) else keys.get(key, [])
        found[key] = [name for one in wanted for name in names if is_it(name, one)]
        if found[key] and len(found[key]) != len(wanted) and not files.given.issuperset(found[key]):
            doubt = f"{keys['split']} should have {len(wanted)} such files, but it has these"
            raise files.unclear(doubt, found[key], *files.each_alone(found[key][:1]))
    return found


def _of_files(
    files: Files, dataset: Dataset, split: str, own: Mapping[str, list[str]]
) -> AsPublished:
    paths = {key: list(map(str, files.paths(names))) for key, names in own.items()}
    keys = {key: value for key, value in keys_of(dataset, split).items() if key != "count"}
    return AsPublished(Published(Path(), (), keys | paths, dataset.classes), files.label)
