"""Images as rows of numbers in text: a CSV file, or CNTK's older layout."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import Sample, Samples, assumed_square, narrowed, square_shape
from dsfetch.formats.shaping import check_size, from_planes, shape_in_name
from dsfetch.formats.tables.dialect import SPACE, Dialect, Sniffed, rows_of, sniff
from dsfetch.formats.tables.header import is_number
from dsfetch.formats.tables.label_column import stated_label, unclear
from dsfetch.formats.text.lines import bad_line
from dsfetch.formats.text.numbers import parse_numbers
from dsfetch.text import some

_LABEL = re.compile(r"(labels?|class|target|digit|y)[ _]?\d*")
_PIXEL = re.compile(
    r"(pixel|pix|px|p)[ _.]?\d{1,9}(_\d{1,9})?|\d{1,9}(x\d{1,9}){1,2}|r\d{1,9}c\d{1,9}"
)
_NAMELESS = re.compile(r"[a-z]?|([a-z]|col|column|feature)?[ _.]?\d+")
_ROW_NUMBER = re.compile(r"|#|id|imageid|index|unnamed: 0")
_SMALLEST = 64  # a row with fewer values is far more often a table's than an image's


class Columns(NamedTuple):
    labels: list[int]
    pixels: list[int]
    shape: tuple[int, ...]


def samples(path: Path, options: ReadOptions) -> list[Samples]:
    """Nothing if the file is a table, and not images."""
    if options.shape == ():
        return []
    with progress.warnings_heard(mute=True) as heard:
        sniffed = sniff(path, options)
        columns = _columns(path, sniffed, options)
    if columns is None:
        return []
    for doubt in heard + [doubt for doubt in sniffed.doubts if "no header" not in doubt]:
        progress.warn(doubt)
    return [Samples("", partial(_read, path, sniffed.dialect, columns))]


def _columns(path: Path, sniffed: Sniffed, options: ReadOptions) -> Columns | None:
    given = sniffed.dialect.names
    names = [name.lstrip("#").strip().lower() for name in given]
    if not sniffed.rows or len(sniffed.rows[0]) != len(names):
        return None
    labels = [at for at, name in enumerate(names) if _LABEL.fullmatch(name)]
    if options.label is not None:
        shown = [name or f"column{at}" for at, name in enumerate(given, 1)]
        stated = stated_label(shown, options.label, path)
        labels = [shown.index(stated)] if stated else labels  # `shaped` drops them
    # Where the header numbers the pixels, that gives their order, and other columns are notes.
    places = {
        at: tuple(map(int, re.findall(r"\d+", name)))
        for at, name in enumerate(names)
        if _PIXEL.fullmatch(name) and at not in labels
    }
    places = places if 2 * len(places) > len(names) - len(labels) else {}
    others = [at for at in range(len(names)) if at not in places and at not in labels]
    others = [at for at in others if not (any(names) and _ROW_NUMBER.fullmatch(names[at]))]
    is_nameless = all(_NAMELESS.fullmatch(names[at]) for at in others)
    pixels = sorted(places, key=places.__getitem__) or others
    if not pixels or not all(is_number(sniffed.rows[0][at]) for at in pixels + labels):
        return None
    legacy = sniffed.dialect.separator == SPACE and shape_in_name(path, len(pixels) - (not labels))
    is_asked = options.as_images or options.shape
    is_bare = all(not names[at] or names[at].isdecimal() for at in others)
    is_like_pixels = places or (is_bare and _are_bytes(sniffed, pixels))
    if not (is_asked or legacy or (len(pixels) >= _SMALLEST and is_like_pixels)):
        return None
    if not labels and options.label is None:
        if places and others:
            if len(others) > 1 or not is_number(sniffed.rows[0][others[0]]):
                raise unclear([given[at] for at in others], path)
            progress.warn(f"{path} is read with --label {given[others[0]]}.")
            labels, others = others, []
        elif not places:
            found = (
                [others[0]]
                if legacy
                else _nameless_label(path, sniffed, others, is_nameless, options)
            )
            if found is None:
                return None
            labels, pixels = found, [at for at in others if at not in found]
        if not labels:
            progress.warn(f"{path} seems to have no labels. If it has, give --label COLUMN.")
    if places and others:
        progress.warn(f"Left out these columns of {path}: {some([given[at] for at in others])}.")
    shape = options.shape or legacy or _named_shape(places, path)
    signs = (is_nameless, len(pixels) >= _SMALLEST, _are_bytes(sniffed, pixels))
    if not shape and (places or sum(signs) >= 2):
        shape = assumed_square(len(pixels), path, "" if is_asked else " For a table, give none.")
    if not (is_asked or legacy) and len(shape or ()) < 2:
        return None
    check_size(shape := shape or (len(pixels),), len(pixels), path)
    return Columns(labels, pixels, shape)


def _are_bytes(sniffed: Sniffed, pixels: list[int]) -> bool:
    cells = (row[at] for row in sniffed.rows[:2] for at in pixels if at < len(row))
    return all(re.fullmatch(r"\s*(1?\d?\d|2[0-4]\d|25[0-5])([.,]0*)?\s*", cell) for cell in cells)


def _named_shape(places: dict[int, tuple[int, ...]], path: Path) -> tuple[int, ...] | None:
    if not places or len(corner := max(places.values())) == 1:
        return None
    shape = tuple(max(axis) - min(axis) + 1 for axis in zip(*places.values(), strict=False))
    if not math.prod(shape) == len(set(places.values())) == len(places):
        raise bad_line(path, 1, f"the header does not name each pixel up to {corner} once")
    return shape


def _nameless_label(
    path: Path, sniffed: Sniffed, columns: list[int], is_nameless: bool, options: ReadOptions
) -> list[int] | None:
    """With nothing named as the label, only the values can show which end of a row it is at."""
    size = math.prod(options.shape) if options.shape else 0
    if len(columns) == size or (
        not size and len(columns) >= _SMALLEST and square_shape(len(columns))
    ):
        return []
    is_small = len(columns) < _SMALLEST and not size
    is_legacy = sniffed.dialect.separator == SPACE and len(columns) >= _SMALLEST
    if not size and not (is_nameless and (square_shape(len(columns) - 1) or is_legacy)):
        return None
    if is_small and not _are_bytes(sniffed, columns[1:]):
        return None
    ends = Counter[str](), Counter[str]()
    for row in rows_of(path, sniffed.dialect):
        if len(row.cells) == len(sniffed.dialect.names):
            ends[0][row.cells[columns[0]]] += 1
            ends[1][row.cells[columns[-1]]] += 1
    first, last = map(_count_classes, ends)
    if last and (not first or 2 * last <= first):
        place = "" if is_small else "last"
    elif (first and (not last or 2 * first <= last)) or (
        not last and (len(ends[0]) == 1 or ends[0].total() < 20)
    ):
        place = "first"
    else:
        place = ""
    if not place and is_small:
        return None
    if not place:
        raise unclear(["first", "last"], path)
    progress.warn(f"{path} does not say where its labels are. It is read with --label {place}.")
    return [columns[0 if place == "first" else -1]]


def _count_classes(cells: Counter[str]) -> int:
    """How many classes these values would be; 0 if they do not look like labels."""
    counts: Counter[float] = Counter()
    for cell, count in cells.items():
        if is_number(cell) and not re.search(r"[.,]\d*[1-9](?![\d.]*[eE])|[.,].*[.,]", cell):
            counts[float(cell.replace(",", "."))] += count
    if len(counts) < 2 or 2 * counts.total() < cells.total():
        return 0
    is_dense = 2 * len(counts) >= max(counts) - min(counts) + 1
    return len(counts) if is_dense and max(counts.values()) < 0.9 * counts.total() else 0


def _read(path: Path, dialect: Dialect, columns: Columns) -> Iterator[Sample]:
    problems, header = Problems(), list(dialect.names)
    for number, row, _ in rows_of(path, dialect):
        try:
            if row[:1] != header[:1] or row != header:
                sample = _sample(row, columns, dialect)
                if not problems:
                    yield sample
        except ValueError as exc:
            problems.add(bad_line(path, number, exc))
    problems.raise_any()


def _sample(row: list[str], columns: Columns, dialect: Dialect) -> Sample:
    wanted = columns.labels + columns.pixels
    if not max(wanted) < len(row) <= len(dialect.names):
        raise ValueError(f"it has {len(row)} values, not {len(dialect.names)}")
    row = [row[at] for at in wanted]
    text = " ".join(row)
    if dialect.separator != "," and "," in text:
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
    if dialect.separator == SPACE:
        return from_planes(narrowed(pixels), columns.shape), label
    return narrowed(pixels).reshape(columns.shape), label


def not_images(label: object) -> UsageError:
    return UsageError(
        f"{label} is a table, not images.",
        hint="For its rows, use --to parquet or dsfetch.load, with no --label or --shape. For "
        "arrays, each column must hold numbers: give --label COLUMN, and for images --shape HxW.",
    )
