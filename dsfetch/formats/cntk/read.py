"""Reading images from CNTK text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.cntk import ctf
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import (
    Facts,
    Sample,
    Samples,
    assumed_square,
    label_counts,
    narrowed,
)
from dsfetch.formats.shaping import check_size, from_planes, shape_in_name
from dsfetch.formats.text.lines import bad_line

_LABEL_NAMES = ("labels", "label", "l", "y")


def inspect_text(path: Path) -> Facts:
    parser = ctf.SequenceReader(path, Problems())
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
        parser, width = ctf.SequenceReader(path), 0
        # One row cannot tell one-hot labels from several labels of which one is set.
        with progress.warnings_heard(mute=True):
            first_rows = itertools.islice(_pairs(ctf.SequenceReader(path), options.label), 200)
            is_one_hot = all(_is_one_hot(row) for _, row in first_rows)
        for pixels, label in _pairs(parser, options.label):
            if not width:
                width = len(pixels)
                shape = options.shape or shape_in_name(path, width) or assumed_square(width, path)
                check_size(shape, width, path)
            if len(pixels) != width:
                raise bad_line(path, parser.first_line, f"it has {len(pixels)} values, not {width}")
            if isinstance(label, dict) and not (is_one_hot and _is_one_hot(label)):
                raise bad_line(path, parser.first_line, "sparse labels must be one-hot")
            yield from_planes(narrowed(pixels), shape), _hot_index(label) if is_one_hot else label

    return [Samples("", read)]


def _pairs(parser: ctf.SequenceReader, label: str | None) -> Iterator[tuple[Any, Any]]:
    is_named = label not in (None, "first", "last", "none")
    label_names = [str(label).lower()] if is_named else _LABEL_NAMES
    names: list[str] = []
    for sequence in parser.sequences():
        if not names:
            names = sorted(sequence, key=lambda n: (n.lower() in label_names, -len(sequence[n][0])))
            if label in ("first", "last"):
                names = list(sequence)[:: -1 if label == "first" else 1]
            elif is_named and names[-1].lower() not in label_names:
                raise UsageError(f"{parser.path} has no input {label!r}.", hint=f"It has: {names}.")
            elif len(names) == 2 and names[1].lower() not in label_names and not label:
                progress.warn(f"{parser.path} is read with --label {names[1]}, its shorter input.")
        is_single = len(names) <= 2 and [len(sequence.get(n, ())) for n in names] == [1] * len(
            sequence
        )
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
