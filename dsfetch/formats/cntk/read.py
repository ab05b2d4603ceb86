"""Reading images from CNTK text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch.formats.cntk import ctf
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import Facts, Sample, Samples, label_counts, narrowed
from dsfetch.formats.shaping import from_planes
from dsfetch.formats.text.encodings import bad_line

LABEL_NAMES = ("labels", "label", "l", "y")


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
                if name.lower() in LABEL_NAMES and len(values) and is_one_hot(values):
                    labels.append(_hot_index(values))
    facts = {"records": count, "streams": streams, "warnings": list(parser.warnings.values())}
    if short_at == count and "end" in parser.warnings:
        facts["damage"] = [{"problem": f"{path} is cut off inside line {parser.line}."}]
    return facts | label_counts(labels)


class TextFile(NamedTuple):
    path: Path
    features: str  # the names of two inputs
    labels: str | None
    is_one_hot: bool
    shape: tuple[int, ...]
    has_targets: bool

    def open(self) -> Samples:
        return Samples(self._read, has_targets=self.has_targets)

    def _read(self) -> Iterator[Sample]:
        parser, width = ctf.SequenceReader(self.path), math.prod(self.shape)
        for pixels, label in pairs(parser, [self.features, *filter(None, [self.labels])]):
            if len(pixels) != width:
                cause = f"it has {len(pixels)} values, not {width}"
                raise bad_line(self.path, parser.first_line, cause)
            if isinstance(label, dict) and not (self.is_one_hot and is_one_hot(label)):
                raise bad_line(self.path, parser.first_line, "sparse labels must be one-hot")
            if self.is_one_hot or self.has_targets:
                label = label[0] if self.has_targets and len(label) == 1 else _hot_index(label)
            yield from_planes(narrowed(pixels), self.shape), label


def pairs(parser: ctf.SequenceReader, names: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """The values of the first input, and of the second if there is one."""
    for sequence in parser.sequences():
        counts = [len(sequence.get(name, ())) for name in names]
        is_single = len(names) <= 2 and counts == [1] * len(sequence)
        if not is_single or parser.is_sparse.get(names[0]) or not len(sequence[names[0]][0]):
            cause = "images need one dense input, and at most one of labels, on each line"
            raise bad_line(parser.path, parser.first_line, cause)
        yield sequence[names[0]][0], sequence[names[1]][0] if names[1:] else None


def is_one_hot(values: ctf.Values | None) -> bool:
    if isinstance(values, dict):
        return list(values.values()) == [1]
    return values is None or (len(values) > 1 and values.sum() == np.count_nonzero(values) == 1)


def _hot_index(values: ctf.Values | None) -> Any:
    if values is None or not is_one_hot(values):
        return values  # `gather` refuses a mix of the two kinds
    return next(iter(values)) if isinstance(values, dict) else int(values.argmax())
