"""The CNTK text format in general: dense and sparse streams, and sequences."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats.items import Array
from dsfetch.formats.problems import Problems
from dsfetch.formats.text.encodings import bad_line, read_lines
from dsfetch.formats.text.numbers import parse_numbers
from dsfetch.fs import StrPath

Values = Array | dict[int, float]  # one sample: dense, or sparse
Sequence = dict[str, list[Values]]
_COMMENT = re.compile(r"\|#(?:[^|]+|\|#)*")
_MOST_PADDED = 1 << 25
_STOPS = "CNTK would stop there"


def read_cntk(path: StrPath) -> Iterator[dict[str, Array | list[dict[int, float]]]]:
    """Yield each sequence of a CNTK text file, as a dict by stream name.

    A dense stream is a float64 array with a row a sample; short rows are padded with zeros. A
    sparse stream is a list with an {index: value} dict a sample.
    """
    with local_errors():
        for sequence in SequenceReader(Path(path)).sequences():
            yield {name: _joined(samples, path) for name, samples in sequence.items()}


def _joined(samples: list[Values], path: object) -> Array | list[dict[int, float]]:
    if any(isinstance(sample, dict) for sample in samples):
        return [sample if isinstance(sample, dict) else {} for sample in samples]
    width = max(map(len, samples))
    if len(samples) * width > max(_MOST_PADDED, 4 * sum(map(len, samples))):
        raise DataError(f"{path} has a sequence whose samples differ too much in length.")
    rows = np.zeros((len(samples), width))
    for row, sample in zip(rows, samples, strict=True):
        row[: len(sample)] = np.asarray(sample)
    return rows


class SequenceReader:
    def __init__(self, path: Path, problems: Problems | None = None) -> None:
        """With `problems`, it goes on after a bad line, and raises them all at the end."""
        self.path = path
        self._problems = problems
        self.line = 0
        self.first_line = 0  # of the sequence that was last yielded
        self.is_sparse: dict[str, bool] = {}
        self.warnings: dict[str, str] = {}

    def sequences(self) -> Iterator[Sequence]:
        current: Sequence = {}
        lines, current_id, uses_ids = 0, None, None
        seen: set[int] = set()
        for sequence_id, samples in self._lines():
            uses_ids = sequence_id is not None if uses_ids is None else uses_ids
            if not uses_ids or sequence_id not in (None, current_id):
                if current:
                    yield current
                current, lines, current_id = {}, 0, sequence_id
                self.first_line = self.line
                if uses_ids and sequence_id is not None:
                    if sequence_id in seen:
                        self._refuse(f"the id {sequence_id} is used again")
                    seen.add(sequence_id)
            for name, values in samples.items():
                current.setdefault(name, []).append(values)
            lines += 1
            if lines > max(map(len, current.values())):
                self._refuse("the sequence has more lines than its longest stream has samples")
        if self._problems:
            self._problems.raise_any()
        if current:
            yield current

    def _refuse(self, cause: object) -> None:
        if self._problems is None:
            raise bad_line(self.path, self.line, cause)
        self._problems.add(bad_line(self.path, self.line, cause))

    def _lines(self) -> Iterator[tuple[int | None, dict[str, Values]]]:
        for self.line, text in enumerate(read_lines(self.path), 1):  # noqa: B020
            if not text.strip():
                self.warnings.setdefault("blank", f"line {self.line} is blank; {_STOPS}")
                continue
            if not text.endswith("\n"):
                self.warnings["end"] = f"line {self.line} has no final newline; {_STOPS}"
            start, *items = _COMMENT.sub("", text).split("|")
            try:
                if not re.fullmatch(r"[0-9]{0,18}", start.strip()) or "|" not in text:
                    raise ValueError(f"it starts with {start.strip()[:20]!r}, not an id or a bar")
                samples = [self._sample(item) for item in items]
                if len(dict(samples)) < len(samples):
                    repeated = Counter(name for name, _ in samples).most_common(1)[0][0]
                    raise ValueError(f"the input {repeated!r} is repeated")
            except ValueError as exc:
                self._refuse(exc)
                continue
            if samples:
                yield int(start.strip()) if start.strip() else None, dict(samples)

    def _sample(self, item: str) -> tuple[str, Values]:
        if not item[:1].strip():
            raise ValueError("a name must follow the bar, with no space")
        name, *rest = item.split(None, 1)
        if not rest:
            return name, np.empty(0)
        is_sparse = ":" in rest[0]
        if self.is_sparse.setdefault(name, is_sparse) != is_sparse:
            raise ValueError(f"{name!r} mixes dense and sparse values")
        if not is_sparse:
            return name, parse_numbers(rest[0])
        pairs = [word.partition(":") for word in rest[0].split()]
        for index, colon, value in pairs:
            if not (re.fullmatch(r"[0-9]{1,18}", index) and value):
                raise ValueError(f"{(index + colon + value)[:40]!r} is not index:value")
        values = parse_numbers(" ".join(value for _, _, value in pairs)).tolist()
        return name, dict(zip((int(index) for index, _, _ in pairs), values, strict=True))
