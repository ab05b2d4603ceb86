"""Datasets as their authors published them, read as an entry's `read` table says."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch.errors import DataError
from dsfetch.formats import idx
from dsfetch.formats.items import Array, Items
from dsfetch.formats.table import DATASET_READERS, lookup


class Request(NamedTuple):
    images: list[Path]
    labels: Path | None
    options: Mapping[str, Any]


def read_split(folder: Path, split: str, options: Mapping[str, Any], variant: str) -> Items:
    """One split, with the quirks that the options name put right."""

    def paths(key: str) -> list[Path]:
        value = options["splits"][split].get(key, [])
        names = [value] if isinstance(value, str) else value
        return [folder / name.replace("{variant}", variant) for name in names]

    reader: Callable[[Request], Items] = lookup(
        DATASET_READERS, options.get("reader", ""), "reader"
    )
    try:
        items = reader(Request(paths("images"), next(iter(paths("labels")), None), options))
    except FileNotFoundError as exc:
        raise DataError(
            f"The dataset has no file {exc.filename}.", hint="Check the entry's `read.splits`."
        ) from exc
    if options.get("transpose") and len(items.shape) >= 2:
        items = items.mapped(lambda images: images.swapaxes(1, 2))
    if items.labels is None:
        return items
    labels = items.labels
    if 0 <= (column := options.get("label_column", -1)) < sum(labels.shape[1:]):
        labels = labels[:, column]
    return items.with_labels(labels - options.get("label_offset", 0), folder)


def read_idx(request: Request) -> Items:
    return _labelled(idx.open_array(request.images[0]), request, idx.read_idx)


def _labelled(images: Items, request: Request, read: Callable[[Path], Array]) -> Items:
    return images.with_labels(read(request.labels), request.labels) if request.labels else images
