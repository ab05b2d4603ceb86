"""A table or a list beside some files that names them, with each row matched to its file."""

from __future__ import annotations

import json
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats.options import NO_SEPARATOR, ReadOptions
from dsfetch.formats.tables.dialect import SPACE, rows_of, sniff
from dsfetch.formats.tables.header import column_names, is_number
from dsfetch.formats.text.encodings import bad_line, encoding_for, lines_of
from dsfetch.notes import Code, Note
from dsfetch.reading.kinds import ARCHIVE, suffix_of
from dsfetch.reading.planning.label_columns import is_label_name
from dsfetch.reading.splits import is_split_word
from dsfetch.text import plural, some

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".jsonl")
_FILE_COLUMNS = ("file|path", "image|img|photo|picture|audio|clip|name", r"id\b|^id")
_FILE_NAME = re.compile(r".+\.[a-zA-Z]\w{1,3}|[^ ]+[/\\][^ ]+")
_SAMPLE = 1000
_Rows = list[tuple[int, list[str]]]  # each line's number, and its cells


class Listing(NamedTuple):
    name: str
    path: Path
    files: list[str | None]  # for each row; None where it is absent
    lines: list[int]
    columns: dict[str, list[str]]  # but for those of files and of row numbers
    has_header: bool
    notes: list[Note]
    problem: DataError | None  # it matters only if the table is used


class Finder:
    """A table may give a file's path, the end of that, or either with no suffix."""

    def __init__(self, names: Sequence[str], all_folders: set[str]) -> None:
        self._paths = {name: _parts(name) for name in names}
        self._folders = all_folders
        self._deepest = max(map(len, self._paths.values()), default=1)
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    def find(self, cell: str) -> list[str]:
        parts = _parts(cell.strip().replace("\\", "/"))
        for depth in range(min(len(parts), self._deepest), 0, -1):
            if found := self._index(depth).get("/".join(parts[-depth:])):
                # A file system may tell apart what differs only in letter case.
                exact = [name for name in found[:9] if name.endswith(cell)] if found[1:] else []
                return exact if len(exact) == 1 and not found[9:] else found
            # Only folders of the machine that it was made on may be passed over.
            is_ours = parts[-depth] in self._folders or is_split_word(parts[-depth])
            if is_ours and (depth == 2 or parts[1 - depth] not in self._folders):
                break
        return []

    def _index(self, depth: int) -> dict[str, list[str]]:
        if depth not in self._by_depth:
            index = self._by_depth[depth] = defaultdict(list)
            for name, parts in self._paths.items():
                ending = "/".join(parts[-depth:])
                bare = posixpath.splitext(ending)[0]
                # A spreadsheet drops leading zeros.
                for key in {ending, bare, bare.lstrip("0") or "0" if bare.isdecimal() else bare}:
                    index[key].append(name)
        return self._by_depth[depth]


def _parts(path: str) -> list[str]:
    plain = path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
    *folders, base = plain.split("/")
    kept = [ARCHIVE.sub("", part) if "." in part else part for part in folders if part.strip(".")]
    return [*kept, base]


def folders_of(names: Sequence[str]) -> set[str]:
    return {part for folder in set(map(posixpath.dirname, names)) for part in _parts(f"{folder}/")}


def read(name: str, path: Path, finder: Finder, options: ReadOptions) -> Listing | None:
    """None if the table is not about these files."""
    with notes.collected() as said:
        readings = list(_readings(path, options))
    scored = [(_column_of_files(finder, rows[:_SAMPLE]), rows) for rows in readings if rows]
    if not (scored := [(best, rows) for best, rows in scored if best]):
        return None
    (_, column, *rivals), rows = max(scored, key=lambda one: one[0][0])
    width = max(len(cells) for _, cells in rows[:_SAMPLE])
    first = [*rows[0][1], *[""] * width][:width]
    has_header = options.header
    if has_header is None:
        is_a_row = finder.find(first[column]) or _FILE_NAME.fullmatch(first[column])
        has_header = not (is_a_row or any(map(is_number, first)))
    header = column_names(first if has_header else [""] * width, path)
    problems, files, lines, kept = [], list[str | None](), [], []
    if rivals and has_header:
        message = f"It is not clear which column of {path} names the files: "
        message += f"{some([header[at] for at in (column, *rivals)])}."
        problems.append(DataError(message, hint="Rename the right one to `file`."))
    for line, cells in rows[has_header:]:
        if len(cells) > width:
            problems.append(bad_line(path, line, f"it has {len(cells)} values, not {width}"))
        elif (cells := cells + [""] * (width - len(cells))) != first or not has_header:
            if (matches := finder.find(cells[column]))[1:]:
                hint = "Give each file's path in the table, or name it for its split, as train.csv."
                message = f"{path}: line {line}: {cells[column]!r} may be {some(matches, 3)}."
                problems.append(DataError(message, hint=hint))
            files.append(matches[0] if matches else None)
            lines.append(line)
            kept.append(cells)
    absent = [f"{kept[at][column]!r} (line {lines[at]})" for at, one in enumerate(files) if not one]
    if absent:
        text = f"Left out {plural(len(absent), 'row')} of {path}, with no file: {some(absent, 3)}."
        said.append(Note(Code.LEFT_OUT_LINES, text))
    is_index = has_header and first[0] in ("", "Unnamed: 0")
    free = (at for at in range(is_index, width) if at != column)
    columns = {header[at]: [cells[at] for cells in kept] for at in free}
    return Listing(name, path, files, lines, columns, has_header, said, next(iter(problems), None))


def _column_of_files(finder: Finder, rows: _Rows) -> list[int]:
    """How many files it names, its place, and the places of any as good that disagree."""
    scores, files = {}, {}
    header = rows[0][1]
    for at in range(min(100, max(len(cells) for _, cells in rows))):
        cells = [row[at] if at < len(row) else "" for _, row in rows]
        files[at] = [finder.find(cell) for cell in cells]
        hits = {cell for cell, found in zip(cells, files[at], strict=True) if found}
        name = header[at].lower() if at < len(header) and not files[at][0] else ""
        rank = max(
            (3 - n for n, word in enumerate(_FILE_COLUMNS) if re.search(word, name)), default=0
        )
        is_text = not all(map(is_number, hits))
        is_sure = rank or any(map(_FILE_NAME.fullmatch, hits))
        if re.fullmatch("(file_?)?path", name) and not hits and _FILE_NAME.fullmatch(cells[-1]):
            return []  # it is about other files, whatever its numbers match
        # Row numbers and labels may match files that are numbered.
        is_enough = is_sure or 2 * len(hits) >= len(rows) - 1
        if hits and is_enough and (is_text or not is_label_name(name)):
            scores[at] = (is_text, bool(rank), len(hits), rank, bool(name))
    if not (best := [at for at, score in scores.items() if score == max(scores.values())]):
        return []
    return [scores[best[0]][2], best[0], *(at for at in best if files[at] != files[best[0]])]


def _readings(path: Path, options: ReadOptions) -> Iterator[_Rows]:
    """A list with spaces may have two columns, or names with spaces in them."""
    if suffix_of(path.name) == ".jsonl":
        objects = list(_objects(path, encoding_for(path, options.encoding)))
        keys = list({key: None for _, row in objects for key in row})
        cells = [(n, [_cell(row.get(key)) for key in keys]) for n, row in objects]
        yield [(0, keys), *cells]
        return
    sniffed = sniff(path, options._replace(header=False))
    notes.say(note for note in sniffed.notes if note.code is Code.LEFT_OUT_LINES)
    if options.separator or sniffed.dialect.separator not in (SPACE, NO_SEPARATOR):
        found = rows_of(path, sniffed.dialect)
        yield [(row.line, [cell.strip() for cell in row.cells]) for row in found]
        return
    numbered = enumerate(lines_of(path, sniffed.dialect.encoding), 1)
    lines = [(n, line.strip()) for n, line in numbered if line.strip() and line[0] != "#"]
    yield [(number, [line.strip('"')]) for number, line in lines]
    spaced = [(number, line.split()) for number, line in lines]
    if len({len(row) for _, row in spaced}) == 1 and sum(map(str.isalpha, spaced[-1][1])) < 4:
        yield spaced
    yield [(number, line.split(maxsplit=1)) for number, line in lines]
    yield [(number, line.rsplit(maxsplit=1)) for number, line in lines]


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(lines_of(path, encoding), 1):
        try:
            if line.strip():
                yield number, dict(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError) as exc:
            raise bad_line(path, number, "it is not a JSON object") from exc


def _cell(value: object) -> str:
    return "" if value is None else str(value)
