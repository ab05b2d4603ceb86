"""A table beside some files that names them, and gives their labels."""

from __future__ import annotations

import itertools
import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import Problems
from dsfetch.formats.splits import name_for, split_in
from dsfetch.formats.tables.dialect import MISSING, NO_SEPARATOR, SPACE, is_number, rows_of, sniff
from dsfetch.formats.tables.label_column import label_among, unclear
from dsfetch.formats.text.encodings import encoding_for, next_line, open_text
from dsfetch.formats.text.lines import bad_line

_TABLE = re.compile(r"(?i)(?!.*submission).*\.(csv|tsv|txt|jsonl)")
_MOST_IN_A_FOLDER = 16  # more are captions or boxes, one for each picture
_SAMPLE = 200
_Cells = tuple[int, list[str]]  # a line's number, and its cells


class LabelTable(NamedTuple):
    name: str
    labels: dict[str, str | None]  # by file. None: the table has no labels; empty: this has none
    splits: dict[str, str]  # by file, where the table or its name says


def tables_among(names: Sequence[str]) -> list[str]:
    tables = [name for name in names if _TABLE.fullmatch(posixpath.basename(name))]
    counts = Counter(map(posixpath.dirname, tables))
    return [name for name in tables if counts[posixpath.dirname(name)] <= _MOST_IN_A_FOLDER]


def read(root: Path, name: str, files: Sequence[str], options: ReadOptions) -> LabelTable | None:
    """None if the table is not about these files."""
    path, finder = root / name, _Finder(posixpath.dirname(name), files)
    try:
        with progress.warnings_heard(mute=True) as heard:
            header, rows = _open(path, options)
            sample = list(itertools.islice(rows, _SAMPLE))
    except DataError:
        if re.search(r"(?i)label|annot|metadata", name):
            raise
        return None
    if (column := finder.column_in([cells for _, cells in sample])) is None:
        return None
    if column < len(header) and finder.find(header[column]) and options.header is None:
        header, sample = [""] * len(header), [(1, header), *sample]
    for message in heard:
        progress.warn(message)
    names = [name or f"column{at}" for at, name in enumerate(header, 1)]
    split_at = next(
        (at for at, n in enumerate(names) if n.lower() in ("split", "set", "subset")), None
    )
    label_at = _label_column(path, header, names, {column, split_at}, options.label)
    table, problems = LabelTable(name, {}, {}), Problems()
    own_split = name_for(stem) if split_in(stem := Path(name).stem) else ""
    for line, cells in itertools.chain(sample, rows):
        cells = [cell.strip() for cell in cells] + [""] * (len(names) - len(cells))
        label = None if label_at is None else cells[label_at]
        label = "" if label in MISSING[:1] + MISSING[2:] and label != "None" else label
        if cells == header:
            continue
        if len(cells) > len(names):
            problems.add(bad_line(path, line, f"it has {len(cells)} values, not {len(names)}"))
        elif len(found := finder.find(cells[column])) != 1:
            problems.add(
                bad_line(path, line, f"{len(found) or 'no'} files match {cells[column]!r}")
            )
        elif table.labels.setdefault(found[0], label) != label:
            problems.add(bad_line(path, line, f"it gives {found[0]} a second label"))
        else:
            table.splits[found[0]] = own_split if split_at is None else name_for(cells[split_at])
    problems.raise_any()
    if number := next(
        (v for v in table.labels.values() if v and re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", v)), None
    ):
        hint = "Choose another column with --label, or load the table by itself."
        raise UsageError(f"The label {number} in {path} is not a class.", hint=hint)
    return table


def _label_column(
    path: Path, header: list[str], names: list[str], taken: set[int | None], stated: str | None
) -> int | None:
    free = [name for at, name in enumerate(names) if at not in taken]
    free = [name for name in free if name != "column1" or not any(header)]  # pandas' index
    if not free and stated is None:
        return None
    label = label_among(free, stated, path)
    if label is None and stated is None:
        if len(free) > 1 and any(header):
            raise unclear(free, path)
        label = free[0]
        if len(free) > 1:
            progress.warn(f"{path} has no header. It is read with --label {label}.")
    return None if label is None else names.index(label)


def _open(path: Path, options: ReadOptions) -> tuple[list[str], Iterator[_Cells]]:
    if path.suffix.lower() == ".jsonl":
        objects = _objects(path, encoding_for(path, options.encoding))
        first = next(objects, (0, {}))
        keys = list(first[1])
        rows = itertools.chain([first], objects)
        return keys, (
            (n, ["" if row.get(k) is None else str(row[k]) for k in keys]) for n, row in rows
        )
    dialect, rows_seen, _, doubts = sniff(path, options)
    if (
        dialect.separator == NO_SEPARATOR
        and rows_seen
        and all(re.match(r"\S+\.\w+ +\S", row[0]) for row in rows_seen)
    ):
        dialect, rows_seen, _, doubts = sniff(path, options._replace(separator=SPACE))
    for doubt in (doubt for doubt in doubts if "left out" in doubt):
        progress.warn(doubt)
    header = list(dialect.names)
    found = ((row.line, row.cells) for row in rows_of(path, dialect))
    if options.header is None and any(is_number(n) or re.search(r"\.\w{3,4}$", n) for n in header):
        return [""] * len(header), itertools.chain([(dialect.skip, header)], found)
    return header, found


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    with open_text(path, encoding) as text:
        for number, line in enumerate(iter(lambda: next_line(text, path), ""), 1):
            try:
                if line.strip():
                    yield number, dict(json.loads(line).items())
            except (ValueError, AttributeError, RecursionError) as exc:
                raise bad_line(path, number, "it is not a JSON object") from exc


class _Finder:
    """A table may give a file's path, the end of that, or its name with no suffix."""

    def __init__(self, folder: str, files: Sequence[str]) -> None:
        near = [name for name in files if name.startswith(f"{folder}/")] if folder else []
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        for name in near or files:
            base = name.rpartition("/")[2]
            for key in {base, base.rpartition(".")[0]}:
                self._by_name[key].append(name)

    def find(self, cell: str) -> list[str]:
        *folders, base = cell.strip().replace("\\", "/").split("/")
        found = self._by_name.get(base, [])
        for depth in range(1, len(folders) + 1):
            ending = "/" + "/".join(folders[-depth:])
            if folders[-depth] in ("", ".", "..") or all(name.count("/") < depth for name in found):
                break
            closer = [name for name in found if f"/{posixpath.dirname(name)}".endswith(ending)]
            if not closer and len(found) == 1:  # it was made on another machine
                break
            found = closer
        return found

    def column_in(self, rows: list[list[str]]) -> int | None:
        """Row numbers may match too, so a column with suffixes wins."""
        scores = {}
        for at in range(min(100, max(map(len, rows), default=0))):
            cells = {row[at] for row in rows if at < len(row)}
            matches = [cell for cell in cells if self.find(cell)]
            hits = sum(at < len(row) and row[at] in matches for row in rows)
            if 2 * hits >= len(rows):
                scores[at] = (not all(map(is_number, matches)), len(matches), -at)
        return max(scores, key=scores.__getitem__, default=None)


def mentions(path: Path, words: Sequence[str]) -> bool:
    """Whether a table's start has one of some files' names."""
    with open(path, "rb") as stream:
        cells = set(re.split(r"""[\s,;|"'/\\.]+""", stream.read(1 << 16).decode(errors="replace")))
    return not cells.isdisjoint(word.rpartition(" ")[2].rpartition(".")[2] for word in words)
