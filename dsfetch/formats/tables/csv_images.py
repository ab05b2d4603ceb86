"""Images as CSV: a row each, with a label and then the pixels."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.items import Splits
from dsfetch.formats.samples import (
    Facts,
    ReadOptions,
    Sample,
    Samples,
    narrowed,
    sample_facts,
    square_shape,
)
from dsfetch.formats.text.lines import bad_line, read_lines
from dsfetch.formats.text.numbers import parse_numbers, write_rows

_NUMBER = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?")
_LABEL = re.compile(r"(labels?|class|target|digit|y)[ _]?\d*")
_PIXEL = re.compile(r"(pixel|px|p)[ _.]?\d{1,9}|\d{1,9}(x\d{1,9}){1,2}")
_ROW_NUMBER = re.compile(r"|#|id|imageid|index|unnamed: 0")


class Columns(NamedTuple):
    width: int
    labels: list[int]
    pixels: list[int]
    shape: tuple[int, ...]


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


def inspect(path: Path) -> Facts:
    return sample_facts(_read(path))


def samples(path: Path, options: ReadOptions) -> list[Samples]:
    return [Samples("", lambda: _read(path))]


def _read(path: Path) -> Iterator[Sample]:
    first = list(itertools.islice(read_lines(path), 30))
    # A comma comes last, since it may be the decimal mark.
    counts = {mark: max((line.count(mark) for line in first), default=0) for mark in ";\t|,"}
    separator = next((mark for mark in counts if counts[mark] > max(counts.values()) // 3), ",")
    reader = csv.reader(read_lines(path), delimiter=separator, skipinitialspace=True)
    header: list[str] = []
    columns = None
    try:
        for row in reader:
            while row and not row[-1].strip():
                row.pop()
            if not row or row == header:
                continue
            if columns is None:
                if _is_heading(row):
                    header = row if len(row) >= len(header) else header
                    continue
                columns = _columns(header if len(header) > len(row) / 2 else [], len(row))
                if not columns.labels:
                    progress.warn(f"{path} seems to have no label column; every value is a pixel.")
            yield _sample(row, columns, separator)
        if columns is None:
            raise ValueError("there is no row of numbers up to this line")
    except (ValueError, csv.Error) as exc:
        raise bad_line(path, reader.line_num, exc) from exc


def _is_heading(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row]
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    counts_up = len(numbers) > 8 and numbers[-1] in (str(len(numbers) - 1), str(len(numbers)))
    if counts_up and numbers[:3] in (["0", "1", "2"], ["1", "2", "3"]):  # pandas' default names
        return len(set(numbers)) == len(numbers)
    return 2 * len(numbers) <= len(cells) or len(cells) == 1


def _columns(header: list[str], width: int) -> Columns:
    if header and len(header) != width:
        raise ValueError(f"it has {width} values, but the header has {len(header)} names")
    names = [name.strip().lstrip("#").strip().lower() for name in header]
    labels = [at for at, name in enumerate(names) if _LABEL.fullmatch(name)]
    # Where the header numbers the pixels, that gives their order, and other columns are notes.
    places = {
        at: tuple(map(int, re.findall(r"\d+", name)))
        for at, name in enumerate(names)
        if _PIXEL.fullmatch(name)
    }
    pixels = sorted(places, key=places.__getitem__)
    others = [at for at in range(width) if at not in places and at not in labels]
    others = [at for at in others if not (names and _ROW_NUMBER.fullmatch(names[at]))]
    if not labels and others and (places or square_shape(len(others) - 1)):
        labels = [others.pop(0)]
    pixels = pixels or others
    shape = square_shape(len(pixels))
    if places and len(corner := max(places.values())) > 1:
        shape = tuple(max(axis) for axis in zip(*places.values(), strict=True))
        if not math.prod(shape) == len(set(places.values())) == len(places):
            raise ValueError(f"the header does not name each pixel up to {corner} once")
    if not pixels or not (shape or labels):
        raise ValueError(f"{width} values make no square image; add a header that names `label`")
    return Columns(width, labels, pixels, shape or (len(pixels),))


def _sample(row: list[str], columns: Columns, separator: str) -> Sample:
    if len(row) != columns.width:
        raise ValueError(f"it has {len(row)} values, not {columns.width}")
    row = [row[at] for at in columns.labels + columns.pixels]
    text = " ".join(row)
    if separator != "," and "," in text:
        if ambiguous := re.search(r"(?<![\d,])[1-9]\d{0,2},\d{3}(?!\d)", text):
            raise ValueError(
                f"{ambiguous[0]} may be a decimal or thousands; write it with no comma"
            )
        text = text.replace(",", ".")
    values = parse_numbers(text)
    if len(values) != len(row) or not all(map(str.strip, row)):
        raise ValueError("a cell is empty, or holds two numbers")
    labels, pixels = np.split(values, [len(columns.labels)])
    if not np.array_equal(labels, labels.round()):
        raise ValueError(f"the label {labels[0]} is not a whole number")
    label = labels if len(labels) > 1 else next(iter(labels), None)
    return narrowed(pixels).reshape(columns.shape), label
