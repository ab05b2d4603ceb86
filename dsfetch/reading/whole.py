"""Several splits of a source, read from their files: for `convert` and `preview`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dsfetch import notes
from dsfetch.catalog.cache_keys import ARRAYS_PART, arrays_name
from dsfetch.catalog.entry import ARRAY_READERS
from dsfetch.errors import DataError, UsageError
from dsfetch.fetching.holding import hold_if_possible
from dsfetch.formats.arrays import npy
from dsfetch.formats.items import Items
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Sample, Samples, narrowed
from dsfetch.formats.tables.rows import Batches, Rows, arrow
from dsfetch.model import Dataset
from dsfetch.reading import steps
from dsfetch.reading.execute import execute
from dsfetch.reading.planning.label_columns import (
    FOR_ROWS,
    are_amounts,
    is_label_name,
    stated_label,
    unclear_label,
)
from dsfetch.reading.source import Source
from dsfetch.session import Session
from dsfetch.text import some

SplitData = Items | Samples | Rows


def splits_of(
    session: Session,
    source: Source,
    wanted: Sequence[str],
    options: ReadOptions,
    *,
    with_others: bool = False,
) -> tuple[dict[str, SplitData], list[SplitData]]:
    """Those that are `wanted`, or all. `with_others`: also the rest, for their classes."""
    if isinstance(source, Dataset) and source.read:
        wanted = steps.readable_splits(source, wanted)
        is_of_arrays = source.read.get("reader") in ARRAY_READERS
        if is_of_arrays and (cached := _cached(session, source, wanted)):
            return cached, []
        with_others = False  # its entry names its classes
    planned = steps.plan(session, source, options, () if with_others else wanted)
    names_its_splits = isinstance(source, Dataset) and (source.splits or not source.entry.addresses)
    chosen = planned.splits(wanted, may_rename=not names_its_splits)
    notes.say(planned.plan.notes)
    plans = filter(None, planned.plan.splits.values()) if with_others else ()
    others = (one for one in plans if all(one is not own for own in chosen.values()))
    return {name: execute(one) for name, one in chosen.items()}, list(map(execute, others))


def _cached(session: Session, dataset: Dataset, splits: Sequence[str]) -> dict[str, SplitData]:
    """The arrays that `load` has made, if it has made them all."""
    found: dict[str, SplitData] = {}
    for split in splits:
        if not (tree := session.find_tree(arrays_name(dataset, split), [ARRAYS_PART])):
            return {}
        items, labels = npy.open_array(tree.path / "images.npy"), Path(tree.path, "labels.npy")
        if labels.exists():
            items = items.with_labels(npy.open_array(labels).whole(), labels)
        found[split] = replace(items, classes=dataset.classes)
    hold_if_possible(session, dataset)
    return found


def not_images(label: object, cause: str = "") -> UsageError:
    return UsageError(f"{label} is a table, not images. {cause}".strip(), hint=FOR_ROWS)


def as_vectors(tables: Mapping[str, Rows], stated: str | None, label: str) -> dict[str, Samples]:
    """Tables whose columns are numbers, beside one of labels."""
    schema = next(iter(tables.values())).feed(lambda batches: deque(batches, maxlen=1)[0].schema)
    types = arrow().types
    words = [f.name for f in schema if not (types.is_integer(f.type) or types.is_floating(f.type))]
    claims = list(filter(is_label_name, schema.names)) or words
    column = stated_label(schema.names, stated, label) if stated else next(iter(claims), None)
    if others := [name for name in words if name != column]:
        raise not_images(label, f"These columns are not numbers: {some(others)}.")
    if not (features := [name for name in schema.names if name != column]):
        raise not_images(label)
    if not stated and len(claims) != 1:
        raise unclear_label(claims or schema.names[::-1], label)

    def values_in(batches: Batches) -> set[str]:
        labelled = (table for table in batches if column in table.column_names)
        return {str(value) for table in labelled for value in table[column].unique().to_pylist()}

    values = set().union(*(rows.feed(values_in) for rows in tables.values())) - {"None"}
    classes = tuple(sorted(values)) if column in words else ()
    numbers = {name: at for at, name in enumerate(classes)}

    def read(rows: Rows) -> Iterator[Sample]:
        for table in rows.batches():  # its types are settled, since it has been read once
            if gaps := [name for name in table.column_names if table[name].null_count]:
                raise DataError(f"{label} has missing values in {some(gaps)}.", hint=FOR_ROWS)
            matrix = np.column_stack([table[name].to_numpy() for name in features]).astype(float)
            cells = table[column].to_pylist() if column in table.column_names else None
            labels = (numbers.get(str(one), one) for one in cells or [None] * len(matrix))
            yield from zip(narrowed(matrix), labels, strict=True)

    def samples(rows: Rows) -> Samples:
        own = classes or rows.classes
        has_targets = bool(column and not own and are_amounts(column, values))
        return Samples(partial(read, rows), own, has_targets=has_targets)

    return {split: samples(rows) for split, rows in tables.items()}
