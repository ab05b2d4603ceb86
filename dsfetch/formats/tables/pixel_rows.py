"""Images, or other vectors, as rows of numbers in text: CSV, and CNTK's older layout."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsfetch.errors import UsageError
from dsfetch.formats.items import Splits
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import Sample, Samples, narrowed
from dsfetch.formats.shaping import from_planes
from dsfetch.formats.tables.dialect import SPACE, Dialect, rows_of
from dsfetch.formats.text.encodings import bad_line
from dsfetch.formats.text.numbers import parse_numbers, write_rows


class NumberRows(NamedTuple):
    path: Path
    dialect: Dialect
    labels: Sequence[int]  # the places of columns
    pixels: Sequence[int]
    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()  # if the labels are names
    has_targets: bool = False

    def open(self) -> Samples:
        return Samples(self._read, self.classes, has_targets=self.has_targets)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        header = list(self.dialect.names)
        for number, row, _ in rows_of(self.path, self.dialect):
            if row[:1] != header[:1] or row != header:
                yield number, row

    def _read(self) -> Iterator[Sample]:
        problems, numbers = Problems(), {name: str(n) for n, name in enumerate(self.classes)}
        for number, row in self.rows():
            try:
                sample = self._sample(row, numbers)
                if not problems:
                    yield sample
            except ValueError as exc:
                problems.add(bad_line(self.path, number, exc))
        problems.raise_any()

    def _sample(self, row: list[str], numbers: Mapping[str, str]) -> Sample:
        wanted, width = [*self.labels, *self.pixels], len(self.dialect.names)
        if not max(wanted) < len(row) <= width:
            raise ValueError(f"it has {len(row)} values, not {width}")
        row = [row[at] for at in wanted]
        if numbers:
            row[0] = numbers.get(row[0].strip(), "")
        text = " ".join(row)
        if self.dialect.separator != "," and "," in text:
            if unclear := re.search(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?!\d)", text):
                cause = f"{unclear[0]} may be a decimal or thousands; write it with no comma"
                raise ValueError(cause)
            text = text.replace(",", ".")
        values = parse_numbers(text)
        if len(values) != len(row) or not all(map(str.strip, row)):
            raise ValueError("a cell is empty, or holds two numbers")
        labels, pixels = np.split(values, [len(self.labels)])
        if not (self.has_targets or np.array_equal(labels, labels.round())):
            raise ValueError(f"the label {labels[0]} is not a whole number")
        label = labels if len(labels) > 1 else next(iter(labels), None)
        if self.dialect.separator == SPACE:
            return from_planes(narrowed(pixels), self.shape), label
        return narrowed(pixels).reshape(self.shape), label


def write_csv(splits: Splits, folder: Path, name: str) -> None:
    for split, items in splits.items():
        if items.labels is None:
            raise UsageError(
                f"CSV needs labels, but {split!r} has none.",
                hint="Give its labels too, or choose a --split.",
            )
        labels = [f"label{n}" for n in range(sum(items.labels.shape[1:]))] or ["label"]
        places = itertools.product(*(range(1, size + 1) for size in items.shape))
        header = labels + [
            "x".join(map(str, place)) if place[1:] else f"pixel{place[0]}" for place in places
        ]
        with open(folder / f"{split}.csv", "wb") as out:
            out.write(",".join(header).encode() + b"\n")
            for images, batch in items.batches():
                assert batch is not None
                rows = batch.reshape(len(images), -1).tolist()
                prefixes = [",".join(map(str, row)).encode() for row in rows]
                write_rows(out, prefixes, images.reshape(len(images), -1), b",")
