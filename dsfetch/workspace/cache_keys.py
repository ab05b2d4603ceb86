"""Where the things made from a dataset live. Each is named for its inputs and its recipe.

These names are part of the cache's format: changing a recipe's inputs orphans what users have.
"""

from __future__ import annotations

from collections.abc import Iterable

from dsfetch.digest import key_of
from dsfetch.model import Dataset, FileSpec

_FOLDER_RECIPE = 1
_ARRAYS_RECIPE = 1
ARRAYS_PART = "arrays"
LOADED_FILES = "loaded-files"  # stands for a dataset, in the names of what is made from paths


def folder_name(dataset: Dataset) -> str:
    return f"datasets/{dataset.name}-{key_of(_FOLDER_RECIPE, _pins(dataset.files))}"


def arrays_name(dataset: Dataset, split: str) -> str:
    inputs = (_pins(dataset.select([split])), dict(dataset.read), dataset.variant, split)
    return f"arrays/{dataset.name}-{key_of(_ARRAYS_RECIPE, *inputs)}"


def packed(dataset: Dataset) -> Dataset:
    """The dataset with every file left as published. It has a folder of its own."""
    files = tuple(file._replace(unpack=False, subfolder="") for file in dataset.files)
    return dataset._replace(files=files)


def variants_of(entry: Dataset) -> list[Dataset]:
    return [entry.choose(variant) for variant in entry.variants] or [entry]


def _pins(files: Iterable[FileSpec]) -> list[tuple[str | bool, ...]]:
    return sorted(
        (f.name, str(f.pin), f.unpack, f.subfolder, *filter(None, [f.names_encoding]))
        for f in files
    )
