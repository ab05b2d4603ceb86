"""From a user's files to splits of labelled images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dsfetch.errors import DataError, UsageError
from dsfetch.formats import impostors
from dsfetch.formats.detect import detect
from dsfetch.formats.items import Items
from dsfetch.formats.samples import Sample, Samples, gather
from dsfetch.formats.table import FORMATS, resolve
from dsfetch.fs import children
from dsfetch.model import is_dataset_name
from dsfetch.text import some

Source = Items | Samples
_SPLIT_WORDS = {
    "train": "train|training",
    "test": "test|testing|t10k",
    "val": "val|valid|validation",
    "extra": "extra",
    "unlabeled": "unlabeled",
}


class Loose(NamedTuple):
    """An array that may be images or labels."""

    name: str
    label: str
    array: Items

    @property
    def is_labels(self) -> bool:
        is_named = re.search(r"label|target|(?<![a-z])y(?![a-z])", self.name.lower())
        return self.array.shape in ((), (1,)) or (len(self.array.shape) == 1 and bool(is_named))


def find(paths: Sequence[Path], channel_order: str) -> dict[str, Source]:
    """The splits in some files and folders. Shards of one split are joined in the order given."""
    arrays: list[Loose] = []
    shards: dict[str, list[Samples]] = {}
    for path, name in _readable(paths):
        format = FORMATS[name]
        if format.arrays:
            for key, array in resolve(format.arrays)(path).items():
                label = str(path) if key == path.name else f"{path}:{key}"
                arrays.append(Loose(key if split_in(key) else f"{path.name} {key}", label, array))
            continue
        for part in resolve(format.samples)(path, *[channel_order] * (name == "lmdb")):
            where = path.parent.name if path.name == "data.mdb" else path.name
            shards.setdefault(part.split or split_in(where) or "train", []).append(part)
    splits: dict[str, Source] = dict(pair(arrays))
    for split, parts in shards.items():
        if split in splits:
            raise UsageError(
                f"Two formats both give the split {split!r}.", hint="Give one of them."
            )
        splits[split] = Samples(split, partial(_chained, parts), parts[0].classes)
    return splits


def as_items(source: Source, label: object) -> Items:
    return gather(source.read(), source.classes, label) if isinstance(source, Samples) else source


def _chained(parts: Sequence[Samples]) -> Iterator[Sample]:
    for part in parts:
        yield from part.read()


def _readable(paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each source with its format. A plain folder stands for the sources in it."""

    def has_images(name: str) -> bool:
        return name in FORMATS and bool(FORMATS[name].samples or FORMATS[name].arrays)

    for path in paths:
        name = detect(path)
        inner = (
            [p for p in children(path) if not p.name.startswith(".")] if name == "folder" else []
        )
        found = (
            [(p, kind) for p in inner if has_images(kind := detect(p))] if inner else [(path, name)]
        )
        if not found or not has_images(found[0][1]):
            with suppress(OSError), open(path, "rb") as stream:
                if impostor := impostors.identify(stream.read(512)):
                    raise impostor.error(path)
            hint = "`dsfetch inspect` says more. Unpack an archive first."
            raise DataError(f"{path} ({name}) is not a source of labelled images.", hint=hint)
        yield from found


def split_in(name: str) -> str:
    """The split that a file's name suggests, or nothing."""
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return ""


def pair(arrays: Sequence[Loose]) -> dict[str, Items]:
    """Give each array of images its labels: by the split in their names, or else by count."""
    images = [array for array in arrays if not array.is_labels]
    labels = [array for array in arrays if array.is_labels]
    splits: dict[str, Items] = {}
    for found in images:
        split = split_in(found.name)
        mates = labels if len(images) == 1 else [m for m in labels if split_in(m.name) == split]
        if len(mates) > 1 or not (mates or split):
            mates = [mate for mate in mates or labels if mate.array.count == found.array.count]
        split = split or (split_in(mates[0].name) if mates else "") or "train"
        if len(mates) > 1 or split in splits:
            raise UsageError(
                f"Cannot tell which belong together: {some([array.label for array in arrays])}.",
                hint="Convert one file of images and its labels at a time, with --split NAME.",
            )
        splits[split] = found.array
        for mate in mates:
            splits[split] = found.array.with_labels(mate.array.whole(), mate.label)
            labels = [other for other in labels if other is not mate]
    if labels:
        raise UsageError(
            f"{labels[0].label} holds labels, but no images go with it.",
            hint="Give the file of images too.",
        )
    return splits


def choose_splits(splits: dict[str, Source], wanted: Sequence[str]) -> dict[str, Source]:
    """Apply --split: it picks among several splits, and names a lone one."""
    if len(splits) == len(wanted) == 1:
        if not is_dataset_name(wanted[0]):
            raise UsageError(f"{wanted[0]!r} cannot name a split.", hint="Use letters and digits.")
        return dict(zip(wanted, splits.values(), strict=True))
    for name in wanted:
        if name not in splits:
            raise UsageError(f"There is no split {name!r}.", hint=f"Found: {', '.join(splits)}.")
    return {name: splits[name] for name in wanted or splits}
