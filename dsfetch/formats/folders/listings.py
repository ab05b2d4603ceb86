"""A table beside some files that names them, with each row matched to its file."""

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
from dsfetch.errors import DataError
from dsfetch.formats.options import NO_SEPARATOR, ReadOptions
from dsfetch.formats.problems import Problems
from dsfetch.formats.tables.dialect import SPACE, rows_of, sniff
from dsfetch.formats.tables.header import is_number
from dsfetch.formats.tables.label_column import is_label_name
from dsfetch.formats.text.encodings import encoding_for, next_line, open_text
from dsfetch.formats.text.lines import bad_line
from dsfetch.text import plural, some

_TABLE = re.compile(r"(?i)(?!.*submi[st]|(sample|example)\.).*\.(csv|tsv|txt|jsonl)")
_FILE_COLUMNS = ("file|path", "image|img|photo|picture|audio|clip|name", r"id\b")
_MOST_IN_A_FOLDER = 16  # more are captions or boxes, one for each picture
_SAMPLE = 1000
_Cells = tuple[int, list[str]]  # a line's number, and its cells


class ListedFile(NamedTuple):
    line: int
    name: str
    cells: list[str]


class FileTable(NamedTuple):
    name: str
    columns: dict[str, int]  # the place of each, but for those of files and of row numbers
    has_header: bool
    rows: list[ListedFile]
    problems: Problems  # these and the doubts matter only if the table is used
    doubts: list[str]


def tables_among(others: Sequence[str], items: Sequence[str]) -> list[str]:
    tables = [name for name in others if _TABLE.fullmatch(posixpath.basename(name))]
    counts = Counter(map(posixpath.dirname, tables))
    tables = [name for name in tables if counts[posixpath.dirname(name)] <= _MOST_IN_A_FOLDER]
    stems = set(map(stem_of, items)) if tables else ()
    return [name for name in tables if not (name.endswith(".txt") and stem_of(name) in stems)]


def stem_of(name: str) -> str:
    return posixpath.splitext(name.rpartition("/")[2])[0]


def read(root: Path, name: str, files: Sequence[str], options: ReadOptions) -> FileTable | None:
    """None if the table is not about these files."""
    path, finder, problems = root / name, _Finder(posixpath.dirname(name), files), Problems()
    try:
        with progress.warnings_heard(mute=True) as doubts:
            header, rows = _open(path, options)
            sample = list(itertools.islice(rows, _SAMPLE))
    except DataError:
        if re.search(r"(?i)label|annot|metadata", name):
            raise
        return None
    seen = [cells for _, cells in sample] or [header]  # a lone line may be a row
    if not (places := _columns_of_files(finder, header, seen)):
        return None
    column = places[0]
    if column < len(header) and finder.find(header[column]) and options.header is None:
        header, sample = [""] * len(header), [(1, header), *sample]
    names = [name or f"column{at}" for at, name in enumerate(header, 1)]
    if places[1:]:
        rivals = some([names[at] for at in places if at < len(names)])
        message = f"It is not clear which column of {path} names the files: {rivals}."
        problems.add(DataError(message, hint="Rename the right one to `file`."))
    found, absent, unclear = [], [], []
    for line, cells in itertools.chain(sample, rows):
        cells = [cell.strip() for cell in cells] + [""] * (max(len(names), column + 1) - len(cells))
        if cells == header:
            continue
        if len(cells) > len(names):
            problems.add(bad_line(path, line, f"it has {len(cells)} values, not {len(names)}"))
        elif len(matches := finder.find(cells[column])) > 1:
            unclear.append(f"line {line}: {cells[column]!r} may be {some(matches, 3)}")
        elif matches:
            found.append(ListedFile(line, matches[0], cells))
        else:
            absent.append(f"{cells[column]!r} (line {line})")
    if unclear:
        count = f" In all, {len(unclear):,} rows are not clear." * (len(unclear) > 1)
        hint = "Give each file's path in the table, or name the table for its split, as train.csv."
        problems.add(DataError(f"{path}: {unclear[0]}.{count}", hint=hint))
    if absent:
        count = plural(len(absent), "row")
        doubts.append(f"Left out {count} of {path}, with no file: {some(absent, 3)}.")
    is_index = any(header) and header[0] in ("", "Unnamed: 0")
    free = {name: at for at, name in enumerate(names) if at != column and (at or not is_index)}
    return FileTable(name, free, any(header), found, problems, doubts)


def _columns_of_files(finder: _Finder, header: list[str], rows: list[list[str]]) -> list[int]:
    """The best, and any that are as good but disagree. Row numbers and labels may match too."""
    scores, files = {}, {}
    for at in range(min(100, max(map(len, rows), default=0))):
        files[at] = [finder.find(row[at]) if at < len(row) else [] for row in rows]
        hits = [row[at] for row, found in zip(rows, files[at], strict=True) if found]
        name = header[at].lower() if at < len(header) else ""
        rank = max((3 - n for n, w in enumerate(_FILE_COLUMNS) if re.search(w, name)), default=0)
        is_text = not all(map(is_number, hits))
        is_sure = rank or any(re.search(r"\.[a-zA-Z]", cell) for cell in hits)
        if (
            hits
            and (is_sure or 2 * len(hits) >= len(rows))
            and (is_text or not is_label_name(name))
        ):
            scores[at] = (is_text, bool(rank), len(set(hits)), rank, bool(name))
    best = [at for at, score in scores.items() if score == max(scores.values())]
    return best[:1] + [at for at in best if files[at] != files[best[0]] and any(header)]


def _open(path: Path, options: ReadOptions) -> tuple[list[str], Iterator[_Cells]]:
    if path.suffix.lower() == ".jsonl":
        encoding = encoding_for(path, options.encoding)
        keys = list({key: None for _, row in _objects(path, encoding) for key in row})
        return keys, (
            (line, ["" if row.get(key) is None else str(row[key]) for key in keys])
            for line, row in _objects(path, encoding)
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
        self._by_number: defaultdict[str, list[str]] = defaultdict(list)
        for name in near or files:
            for key in {name.rpartition("/")[2], stem := stem_of(name)}:
                self._by_name[key].append(name)
            if stem.isdecimal():  # a spreadsheet drops leading zeros
                self._by_number[str(int(stem))].append(name)

    def find(self, cell: str) -> list[str]:
        *folders, base = cell.strip().replace("\\", "/").split("/")
        found = self._by_name.get(base) or self._by_number.get(base, [])
        for depth in range(1, len(folders) + 1):
            ending = "/" + "/".join(folders[-depth:])
            if folders[-depth] in ("", ".", "..") or all(name.count("/") < depth for name in found):
                break
            closer = [name for name in found if f"/{posixpath.dirname(name)}".endswith(ending)]
            if not closer and len(found) == 1:  # it was made on another machine
                break
            found = closer
        return found
