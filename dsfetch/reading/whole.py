"""Several splits of a source, read from their files: for `convert` and `preview`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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
from dsfetch.reading.planning.label_columns import is_label_name, stated_label, unclear_label
from dsfetch.reading.source import Source
from dsfetch.session import Session
from dsfetch.text import some

SplitData = Items | Samples | Rows
_FOR_ROWS = "For its rows, use --to parquet or dsfetch.load, with no --label or --shape."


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
        if source.read.get("reader") in ARRAY_READERS and (
            cached := _cached(session, source, wanted)
        ):
            return cached, []
        with_others = False  # its entry names its classes
    planned = steps.plan(session, source, options, () if with_others else wanted)
    may_rename = not isinstance(source, Dataset) or bool(
        source.entry.addresses and not source.splits
    )
    chosen = planned.splits(wanted, may_rename=may_rename)
    notes.say(planned.plan.notes)
    rest = (
        p
        for p in planned.plan.splits.values()
        if p and all(p is not own for own in chosen.values())
    )
    return {name: execute(one) for name, one in chosen.items()}, list(
        map(execute, rest if with_others else ())
    )


def _cached(session: Session, dataset: Dataset, splits: Sequence[str]) -> dict[str, SplitData]:
    """The arrays that `load` has made, if it has made them all."""
    found: dict[str, SplitData] = {}
    for split in splits:
        if not (tree := session.find_tree(arrays_name(dataset, split), [ARRAYS_PART])):
            return {}
        items, labels = npy.open_array(tree.path / "images.npy"), Path(tree.path, "labels.npy")
        items = (
            items.with_labels(npy.open_array(labels).whole(), labels) if labels.exists() else items
        )
        found[split] = replace(items, classes=dataset.classes)
    hold_if_possible(session, dataset)
    return found


def not_images(label: object, cause: str = "") -> UsageError:
    return UsageError(f"{label} is a table, not images. {cause}".strip(), hint=_FOR_ROWS)


def as_vectors(tables: Mapping[str, Rows], stated: str | None, label: str) -> dict[str, Samples]:
    """Tables whose columns are numbers, beside one of labels."""
    from dsfetch.reading.planning.number_rows import are_amounts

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
        return {
            str(v)
            for t in batches
            if column in t.column_names
            for v in t[column].unique().to_pylist()
        }

    values = set().union(*(rows.feed(values_in) for rows in tables.values())) - {"None"}
    classes = tuple(sorted(values)) if column in words else ()
    numbers = {name: at for at, name in enumerate(classes)}

    def read(rows: Rows) -> Iterator[Sample]:
        for table in rows.batches():  # its types are settled, since it has been read once
            if gaps := [name for name in table.column_names if table[name].null_count]:
                raise DataError(f"{label} has missing values in {some(gaps)}.", hint=_FOR_ROWS)
            matrix = narrowed(
                np.column_stack([table[name].to_numpy() for name in features]).astype(float)
            )
            labels: Any = (
                table[column].to_pylist() if column in table.column_names else [None] * len(matrix)
            )
            yield from zip(matrix, (numbers.get(str(one), one) for one in labels), strict=True)

    return {
        split: Samples(
            partial(read, rows),
            classes or rows.classes,
            has_targets=bool(column)
            and not (classes or rows.classes)
            and are_amounts(str(column), values),
        )
        for split, rows in tables.items()
    }
