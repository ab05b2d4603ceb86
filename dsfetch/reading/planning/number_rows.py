"""Planning a table of numbers as images or vectors: which columns are which."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsfetch import notes
from dsfetch.errors import UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.shaping import check_size
from dsfetch.formats.tables.dialect import SPACE, Sniffed, rows_of
from dsfetch.formats.tables.header import is_number
from dsfetch.formats.tables.pixel_rows import NumberRows
from dsfetch.formats.text.encodings import bad_line
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code
from dsfetch.reading.plan import ImageRecords
from dsfetch.reading.planning.label_columns import (
    FOR_ROWS,
    are_amounts,
    stated_label,
    unclear_label,
    ways_to_label,
)
from dsfetch.reading.planning.shapes import (
    assumed_square,
    check_not_planes,
    shape_in_name,
    square_shape,
)
from dsfetch.text import some

_LABEL = re.compile(r"(labels?|class|target|digit|y)[ _]?\d*")
_PIXEL = re.compile(
    r"(pixel|pix|px|p)[ _.]?\d{1,9}(_\d{1,9})?|\d{1,9}(x\d{1,9}){1,2}|r\d{1,9}c\d{1,9}"
)
_NAMELESS = re.compile(r"[a-z]?|([a-z]|col|column|feature)?[ _.]?\d+")
_ROW_NUMBER = re.compile(r"|#|id|imageid|index|unnamed: 0")
_SMALLEST = 64  # a row with fewer values is far more often a table's than an image's
_AS_A_TABLE = Way("For a table", {"shape": "none"})


def plan(
    own: Mapping[Path, Sniffed], peers: Sequence[Mapping[Path, Sniffed]], options: ReadOptions
) -> ImageRecords | None:
    """None if it is a table, and nobody has asked for anything else."""
    with notes.collected() as said:
        found = [_columns(path, sniffed, options) for path, sniffed in own.items()]
    if len(parts := [part for part in found if part]) < len(found):
        return None
    said = [*next(iter(own.values())).notes, *said]
    notes.say(note for note in said if note.code is not Code.NO_HEADER)
    first = parts[0]
    is_of_words = not all(is_number(own[first.path].rows[0][at]) for at in first.labels)
    if len(first.labels) == 1 and (len(first.shape) == 1 or is_of_words):
        others = [
            first._replace(path=path, dialect=sniffed.dialect)
            for peer in peers
            for path, sniffed in peer.items()
            if sniffed.dialect.names == first.dialect.names
        ]
        parts = _with_classes(parts, others)
    if first.dialect.separator != SPACE:
        check_not_planes((image for image, _ in parts[0].open().read()), first.shape, first.path)
    return ImageRecords(parts)


def _with_classes(parts: list[NumberRows], others: list[NumberRows]) -> list[NumberRows]:
    """Labels may be names, numbers of classes, or amounts. All the splits decide."""
    cells = {
        row[part.labels[0]].strip()
        for part in (*parts, *others)
        for _, row in part.rows()
        if part.labels[0] < len(row)
    } - {""}
    if 2 * sum(map(is_number, cells)) < len(cells):
        return [part._replace(classes=tuple(sorted(cells))) for part in parts]
    name = parts[0].dialect.names[parts[0].labels[0]]
    return [part._replace(has_targets=are_amounts(name, cells)) for part in parts]


def _columns(path: Path, sniffed: Sniffed, options: ReadOptions) -> NumberRows | None:
    given = [name or f"column{at}" for at, name in enumerate(sniffed.dialect.names, 1)]
    names = [name.lstrip("#").strip().lower() for name in sniffed.dialect.names]
    is_asked = bool(options.as_images or options.shape)
    if not sniffed.rows or len(row := sniffed.rows[0]) != len(names):
        return None
    labels = [at for at, name in enumerate(names) if _LABEL.fullmatch(name)]
    if options.label is not None and (stated := stated_label(given, options.label, path)):
        labels = [given.index(stated)]
    places = _pixel_places(names, labels)
    others = [at for at in range(len(names)) if at not in places and at not in labels]
    others = [at for at in others if not (any(names) and _ROW_NUMBER.fullmatch(names[at]))]
    words = [at for at in others if not is_number(row[at])]
    is_a_class = len(words) == 1 and len(row[words[0]].split()) < 4
    if is_asked and is_a_class and not labels and options.label is None:
        labels, others = words, [at for at in others if at not in words]  # as Iris has
    pixels = sorted(places, key=places.__getitem__) or others
    texts = {given[at]: row[at] for at in pixels if not is_number(row[at])}
    if texts and is_asked:
        raise _not_numbers(path, texts)
    if texts or not pixels:
        return None
    is_legacy = sniffed.dialect.separator == SPACE
    named_shape = is_legacy and shape_in_name(path, len(pixels) - (not labels))
    is_nameless = all(_NAMELESS.fullmatch(names[at]) for at in others)
    is_bare = all(not names[at] or names[at].isdecimal() for at in others)
    is_like_pixels = len(pixels) >= _SMALLEST and (
        places or (is_bare and _are_bytes(sniffed, pixels))
    )
    if not (is_asked or named_shape or is_like_pixels):
        return None
    if not labels and options.label is None:
        if places and others[1:]:
            raise unclear_label([given[at] for at in others], path)
        if places:
            labels, others = others, []
        elif named_shape:
            labels, pixels = others[:1], others[1:]
        elif (end := _end_with_labels(path, sniffed, others, is_nameless, options)) is not None:
            labels, pixels = end, [at for at in others if at not in end]
        elif is_asked:
            message = f"{path} is a table, not images, and no column is named as labels."
            raise UnclearError(message, ways_to_label([given[others[-1]], given[others[0]]]))
        else:
            return None
        if not labels:
            notes.add(Code.NO_LABELS, f"{path} has no labels. If it has, give --label COLUMN.")
        elif places:
            notes.add(Code.LABELS, f"{path} is read with --label {given[labels[0]]}.")
    if places and others:
        text = f"Left out these columns of {path}: {some([given[at] for at in others])}."
        notes.add(Code.LEFT_OUT_COLUMNS, text)
    shape = options.shape or named_shape or _shape_in_header(places, path)
    signs = (is_nameless, len(pixels) >= _SMALLEST, _are_bytes(sniffed, pixels))
    if not shape and (places or sum(signs) >= 2):
        shape = assumed_square(len(pixels), path, "" if is_asked else " For a table, give none.")
    if not (is_asked or named_shape) and len(shape or ()) < 2:
        return None
    check_size(shape := shape or (len(pixels),), len(pixels), path)
    return NumberRows(path, sniffed.dialect, labels, pixels, shape)


def _pixel_places(names: list[str], labels: list[int]) -> dict[int, tuple[int, ...]]:
    """Where the header numbers the pixels, that gives their order, and other columns are notes."""
    places = {
        at: tuple(map(int, re.findall(r"\d+", name)))
        for at, name in enumerate(names)
        if _PIXEL.fullmatch(name) and at not in labels
    }
    return places if 2 * len(places) > len(names) - len(labels) else {}


def _not_numbers(path: Path, cells: Mapping[str, str]) -> UsageError:
    for name, cell in cells.items():
        parts = cell.strip("[] ").replace(",", " ").split()
        if len(parts) > 3 and all(map(is_number, parts)):
            message = f"{path} has all {len(parts):,} values of an image in one cell, in {name!r}."
            return UsageError(message, hint=f"{FOR_ROWS} Then split that column's text.")
    message = f"{path} is a table, not images. Text or gaps are in the columns {some(list(cells))}."
    return UsageError(message, hint=FOR_ROWS)


def _are_bytes(sniffed: Sniffed, pixels: list[int]) -> bool:
    cells = (row[at] for row in sniffed.rows[:2] for at in pixels if at < len(row))
    return all(re.fullmatch(r"\s*(1?\d?\d|2[0-4]\d|25[0-5])([.,]0*)?\s*", cell) for cell in cells)


def _shape_in_header(places: dict[int, tuple[int, ...]], path: Path) -> tuple[int, ...] | None:
    if not places or len(corner := max(places.values())) == 1:
        return None
    shape = tuple(max(axis) - min(axis) + 1 for axis in zip(*places.values(), strict=False))
    if not math.prod(shape) == len(set(places.values())) == len(places):
        raise bad_line(path, 1, f"the header does not name each pixel up to {corner} once")
    return shape


def _end_with_labels(
    path: Path, sniffed: Sniffed, columns: list[int], is_nameless: bool, options: ReadOptions
) -> list[int] | None:
    """With nothing named as the label, only the values can show which end of a row it is at."""
    size = math.prod(options.shape) if options.shape else 0
    is_large = len(columns) >= _SMALLEST
    if len(columns) == size or (not size and is_large and square_shape(len(columns))):
        return []
    is_legacy = sniffed.dialect.separator == SPACE and is_large
    if not size and not (is_nameless and (square_shape(len(columns) - 1) or is_legacy)):
        return None
    if not (size or is_large or _are_bytes(sniffed, columns[1:])):
        return None
    ends = Counter[str](), Counter[str]()
    for row in rows_of(path, sniffed.dialect):
        if len(row.cells) == len(sniffed.dialect.names):
            ends[0][row.cells[columns[0]]] += 1
            ends[1][row.cells[columns[-1]]] += 1
    first, last = map(_count_classes, ends)
    is_too_short_to_tell = not last and (len(ends[0]) == 1 or ends[0].total() < 20)
    if is_too_short_to_tell or (first and (not last or 2 * first <= last)):
        place = "first"
    elif not (size or is_large):
        return None
    elif last and (not first or 2 * last <= first):
        place = "last"
    else:
        ways = ways_to_label(["first", "last"]) + ([] if options.as_images else [_AS_A_TABLE])
        raise UnclearError(f"It is not clear which end of the rows of {path} has the labels.", ways)
    notes.add(Code.LABELS, f"{path} does not name its labels. It is read with --label {place}.")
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
