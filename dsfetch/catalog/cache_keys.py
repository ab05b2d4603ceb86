"""Where the things made from a dataset live. Each is named for its inputs and its recipe.

These names are part of the cache's format: changing a recipe's inputs orphans what users have.
"""

from __future__ import annotations

from collections.abc import Iterable

from dsfetch.catalog.entry import ARRAY_READERS
from dsfetch.catalog.registry import shipped_entry
from dsfetch.digest import key_of
from dsfetch.model import Dataset, Entry, FileSpec, Provenance

_FOLDER_RECIPE = 1
_ARRAYS_RECIPE = 1
READING_RECIPE = 2  # of all that is not read by one of the ARRAY_READERS
ARRAYS_PART = "arrays"
LOADED_FILES = "loaded-files"  # stands for a dataset, in the names of what is made from paths


def folder_name(dataset: Dataset) -> str:
    inputs = (_pins(dataset.files), *_own_claims(dataset))
    return f"datasets/{dataset.name}-{key_of(_FOLDER_RECIPE, *inputs)}"


def arrays_name(dataset: Dataset, split: str) -> str:
    inputs = (_pins(dataset.select([split])), dict(dataset.read), dataset.variant, split)
    claims = _own_claims(dataset, with_classes=True)
    recipe = _ARRAYS_RECIPE if dataset.read.get("reader") in ARRAY_READERS else READING_RECIPE
    return f"arrays/{dataset.name}-{key_of(recipe, *inputs, *claims)}"


def packed(dataset: Dataset) -> Dataset:
    """The dataset with every file left as published. It has a folder of its own."""
    files = tuple(file._replace(unpack=False, subfolder="") for file in dataset.files)
    return dataset._replace(files=files)


def variants_of(entry: Entry) -> list[Dataset]:
    return [entry.choose(variant) for variant in entry.variants] or [entry.whole()]


def _own_claims(dataset: Dataset, *, with_classes: bool = False) -> list[object]:
    """What a stranger's entry says that no pin checks, and that no shipped entry says too.

    It gets folders of its own. Otherwise it could fill those of a built-in name with other data.
    """
    if dataset.entry.provenance not in (Provenance.PROJECT, Provenance.BUNDLE, Provenance.LAB):
        return []
    contents = _contents(dataset.files)
    if not contents and not (with_classes and dataset.classes):
        return []
    claims: list[object] = []
    if shipped := shipped_entry(dataset.name):
        contents -= _contents(shipped.files)
        known = [shipped.classes, *(variant.classes for variant in shipped.variants.values())]
        claims += [dataset.classes] if with_classes and dataset.classes not in known else []
    return claims + sorted(contents)


def _contents(files: Iterable[FileSpec]) -> set[tuple[str, ...]]:
    return {
        (str(file.pin), *(f"{part.name} {part.pin}" for part in file.contents))
        for file in files
        if file.contents
    }


def _pins(files: Iterable[FileSpec]) -> list[tuple[str | bool, ...]]:
    return sorted(
        (f.name, str(f.pin), f.unpack, f.subfolder, *filter(None, [f.names_encoding]))
        for f in files
    )
