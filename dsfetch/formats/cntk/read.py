"""Reading images from CNTK text, in either layout."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch.formats.cntk import ctf
from dsfetch.formats.cntk.write import is_colour
from dsfetch.formats.items import Array
from dsfetch.formats.samples import (
    Facts,
    ReadOptions,
    Sample,
    Samples,
    label_counts,
    narrowed,
    sample_facts,
    square_shape,
)
from dsfetch.formats.text.lines import bad_line, read_lines
from dsfetch.formats.text.numbers import parse_numbers

_LABEL_NAMES = ("labels", "label", "l", "y")


def inspect_text(path: Path) -> Facts:
    parser = ctf.SequenceReader(path)
    streams: dict[str, Facts] = {}
    labels, count = [], 0
    short_at = 0  # the last sequence with a dense sample that is shorter than earlier ones
    for sequence in parser.sequences():
        count += 1
        for name, samples in sequence.items():
            stream = streams.setdefault(name, {"samples": 0, "values": 0, "dimension": 0})
            stream["format"] = "sparse" if parser.is_sparse.get(name) else "dense"
            for values in samples:
                width = max(values) + 1 if isinstance(values, dict) else len(values)
                if not isinstance(values, dict) and 0 < width < stream["dimension"]:
                    short_at = count
                    warning = f"{name!r} is short near line {parser.first_line}"
                    parser.warnings.setdefault("short", f"{warning}; CNTK pads with zeros")
                stream["dimension"] = max(stream["dimension"], width)
                stream["samples"] += 1
                stream["values"] += len(values)
                if name.lower() in _LABEL_NAMES and len(values) and _is_one_hot(values):
                    labels.append(_hot_index(values))
    facts = {"records": count, "streams": streams, "warnings": list(parser.warnings.values())}
    if short_at == count and "end" in parser.warnings:
        facts["damage"] = [{"problem": f"{path} is cut off inside line {parser.line}."}]
    return facts | label_counts(labels)


def text_samples(path: Path, options: ReadOptions) -> list[Samples]:
    def read() -> Iterator[Sample]:
        parser, width = ctf.SequenceReader(path), None
        # One row cannot tell one-hot labels from several labels of which one is set.
        first_rows = itertools.islice(_pairs(ctf.SequenceReader(path)), 200)
        is_one_hot = all(_is_one_hot(row) for _, row in first_rows)
        for pixels, label in _pairs(parser):
            width = width or len(pixels)
            if len(pixels) != width:
                raise bad_line(path, parser.first_line, f"it has {len(pixels)} values, not {width}")
            if isinstance(label, dict) and not (is_one_hot and _is_one_hot(label)):
                raise bad_line(path, parser.first_line, "sparse labels must be one-hot")
            yield _image(pixels, path), _hot_index(label) if is_one_hot else label

    return [Samples("", read)]


def _pairs(parser: ctf.SequenceReader) -> Iterator[tuple[Any, Any]]:
    for sequence in parser.sequences():
        names = sorted(
            sequence, key=lambda name: (name.lower() in _LABEL_NAMES, -len(sequence[name][0]))
        )
        is_single = len(names) <= 2 and all(len(samples) == 1 for samples in sequence.values())
        if not is_single or parser.is_sparse.get(names[0]) or not len(sequence[names[0]][0]):
            cause = "images need one dense input, and at most one of labels, on each line"
            raise bad_line(parser.path, parser.first_line, cause)
        yield sequence[names[0]][0], sequence[names[1]][0] if names[1:] else None


def _is_one_hot(values: ctf.Values | None) -> bool:
    if isinstance(values, dict):
        return list(values.values()) == [1]
    return values is None or (len(values) > 1 and values.sum() == np.count_nonzero(values) == 1)


def _hot_index(values: ctf.Values | None) -> Any:
    if values is None or not _is_one_hot(values):
        return values  # `gather` refuses a mix of the two kinds
    return next(iter(values)) if isinstance(values, dict) else int(values.argmax())


def inspect_legacy(path: Path) -> Facts:
    return sample_facts(legacy_samples(path, ReadOptions())[0].read())


def legacy_samples(path: Path, options: ReadOptions) -> list[Samples]:
    def read() -> Iterator[Sample]:
        width = None
        for number, line in enumerate(read_lines(path), 1):
            if not line.strip():
                continue
            try:
                row = parse_numbers(line)
                if len(row) != (width := width or len(row)):
                    raise ValueError(f"it has {len(row)} values, not {width}")
                if not row[0].is_integer():
                    raise ValueError(f"the label {row[0]} is not a whole number")
            except ValueError as exc:
                raise bad_line(path, number, exc) from exc
            yield _image(row[1:], path), row[0]

    return [Samples("", read)]


def _image(values: Array, path: Path) -> Array:
    """The text has no shape, so it is taken from a name like Train-28x28, or else is square."""
    named = re.search(r"\d{1,9}(x\d{1,9}){1,2}", path.name)
    shape = tuple(map(int, named[0].split("x"))) if named else ()
    if not shape or math.prod(shape) != len(values):
        shape = square_shape(len(values)) or (len(values),)
    if is_colour(shape):
        return narrowed(values).reshape(shape[2], *shape[:2]).transpose(1, 2, 0)
    return narrowed(values).reshape(shape)
