"""The labels and the splits that tables and lists give to the files that they name."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from dsfetch import notes
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.tables.header import MISSING, is_number
from dsfetch.formats.text.encodings import bad_line
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import Kind, kind_of, stem_of, suffix_of
from dsfetch.reading.planning import listings, structure
from dsfetch.reading.planning.label_columns import (
    PLACES,
    is_label_name,
    named_as_labels,
    stated_label,
    unclear_label,
    ways_to_label,
)
from dsfetch.reading.planning.listings import Finder, Listing
from dsfetch.reading.planning.structure import AS_CLASSES, NO_LABELS, Folders, Groups
from dsfetch.reading.splits import (
    OF_SPLITS,
    is_split_word,
    name_for,
    same_split,
    split_in,
    splits_in,
)
from dsfetch.text import some

_NO_LABEL = frozenset(MISSING) - {"NA", "None"}
_PROSE = re.compile(r"(?i)text|caption|sentence|transcri|prompt|description")
_NOT_A_CLASS = re.compile(r"-?\d*[.,]\d*[1-9]\d*|\[.*\]|\{.*\}|\([-\d.,\s]+\)", re.DOTALL)
_SPLIT_COLUMN = re.compile(r"(?i)(data[ _]?)?(split|partition)s?")
_SPLIT_FLAG = re.compile(
    r"(?i)(?:i[sn]_?)?(train|test|val(?:id|idation)?)(?:ing)?(_?(set|image|img))?"
)
_YES, _NO = ("true", "1", "1.0", "yes", "y"), ("false", "0", "0.0", "no", "n")
_DESCRIBES_ALL = re.compile(r"(?i)label|meta|annot|class|data|all|gt")

_MANY = 20  # so many different words, with none twice, are hardly classes


class _Table(NamedTuple):
    listing: Listing
    labels: dict[str, str]  # by file; none if it gives no labels
    splits: dict[str, str]  # for each file that it names; empty where it does not say
    classes: set[str]  # also those of rows whose files are absent
    column: str | None  # of the labels, if one column has them


def listings_among(
    files: Files, others: Sequence[str], splits: Mapping[str, Folders], options: ReadOptions
) -> Iterator[Listing]:
    """A table is about the files under its own folder, or in the split that its name gives."""
    by_split = {split: structure.files_in(folders) for split, folders in splits.items()}
    everything = sorted(name for names in by_split.values() for name in names)
    folders = listings.folders_of(files.names)

    @cache
    def finder(folder: str, split: str) -> Finder:
        start, stop = (bisect_left(everything, folder + end) for end in "/0")  # 0 follows /
        near = everything[start:stop]
        scope = near if folder and near else everything
        return Finder(sorted(set(scope).intersection(by_split[split])) if split else scope, folders)

    for name in others:
        is_a_table = suffix_of(name) in listings.SUFFIXES and kind_of(name) is Kind.TABLE
        if is_a_table and files.size(name):
            folder, split = name.rpartition("/")[0], same_split(_split_of(name) or "?", splits)
            # A list of `val` may pick its files from the folder of `train`.
            for scope in dict.fromkeys([split, ""]):
                if found := listings.read(name, files.path(name), finder(folder, scope), options):
                    yield found
                    break


def _split_of(table: str) -> str:
    found = splits_in(stem_of(table))
    return name_for(stem_of(table)) if len(found) == 1 else ""


def grouped(
    files: Files, splits: Mapping[str, Folders], found: Sequence[Listing], label: str | None
) -> tuple[dict[str, Groups], set[str], str | None]:
    """Each split's files under their classes; the tables' further classes; and the same --label."""
    is_a_column = label not in (None, *PLACES)
    classes: dict[str, str] = {}  # by file, where folders give them
    said, doubts = {}, {}
    for split, folders in splits.items():
        with notes.collected() as said[split]:
            try:
                own = structure.by_class(files, folders, "none" if is_a_column else label)
                classes |= {name: one for one, names in own.items() if one for name in names}
            except UnclearError as doubt:  # a table may settle it
                doubts[split] = doubt
    for listing in found:
        notes.say(listing.notes)
        if listing.problem:
            raise listing.problem
    tables = _tables(files, found, classes, label)
    labels = _labels(files, tables)
    places: defaultdict[str, set[str]] = defaultdict(set)
    for table in tables:
        for name, place in table.splits.items():
            places[name].add(place)
    has_train = any("train" in own for own in places.values())
    groups: defaultdict[str, Groups] = defaultdict(list)
    unlisted, unlabelled = [], []
    for split, folders in splits.items():
        names = structure.files_in(folders)
        by_table = not labels.keys().isdisjoint(names)
        by_folder = not classes.keys().isdisjoint(names)
        if not by_table:
            if split in doubts:
                raise doubts[split]
            notes.say(said[split])
        is_listed = not places.keys().isdisjoint(names)
        is_parted = any(places.get(name, set()) - {""} for name in names)
        for name in (name for name in names if name in classes or not by_folder or by_table):
            if name not in places and is_listed and (by_table or (has_train and is_parted)):
                unlisted.append(name)
                continue
            one = classes.get(name) or labels.get(name, "")
            if by_table and not one:
                unlabelled.append(name)
            for place in _places(files, name, split, places.get(name, set()), tables, label):
                groups[place].append((one, [name]))
    files.leave_out(unlisted, " that no table lists")
    if unlabelled:
        text = f"These files of {files.label} have no label, and get -1: {some(unlabelled, 4)}."
        notes.add(Code.NO_LABELS, text)
    stated = "first" if classes else next((table.column for table in tables if table.column), None)
    return groups, {one for table in tables for one in table.classes}, stated


def _places(
    files: Files, name: str, split: str, listed: set[str], tables: list[_Table], label: str | None
) -> list[str]:
    """A table may move a file from the training folder to another split."""
    others = {place for place in listed - {""} if not same_split(place, [split])}
    others -= {"trainval"} if split else set()
    is_in_both = bool(others) and (len(others) < len(listed - {""}) or split not in ("", "train"))
    if is_in_both or len(others - {"trainval"}) > 1:
        if label in PLACES:
            return [split]
        about = [table.listing.name for table in tables if name in table.splits]
        way = Way("To take the splits from the folders alone", {"label": "first"})
        raise files.unclear(f"{name} is put in two splits", about, way, NO_LABELS)
    return sorted(others or {split})


def _labels(files: Files, tables: list[_Table]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for table in tables:
        for name, label in table.labels.items():
            if labels.setdefault(name, label) != label:
                about = [other.listing.name for other in tables if name in other.labels]
                doubt = f"its tables give {name} different labels"
                raise files.unclear(doubt, about, NO_LABELS, hint="Or move one table away.")
    return labels


def _tables(
    files: Files, found: Sequence[Listing], classes: Mapping[str, str], label: str | None
) -> list[_Table]:
    free = {one.name: [c for c in one.columns if c != _split_column(one)] for one in found}
    if label not in (None, *PLACES) and not any(_has(names, label) for names in free.values()):
        stated_label(max(free.values(), key=len), label, found[0].path)
    tables, unexplained = [], []
    # The folder for each of the tables' labels, where both are given.
    names: dict[str, str] = {}
    for listing in sorted(found, key=lambda one: not any(map(classes.__contains__, one.files))):
        columns, column, labels = free[listing.name], None, None
        if any(map(classes.__contains__, listing.files)):
            if label is None:
                names |= _agreement(files, listing, columns, classes)
        elif label != "none" and columns and (label in (None, *PLACES) or _has(columns, label)):
            column = _label_column(listing, columns, label)
            if column:
                labels = _classes_in(listing, column, is_stated=label is not None)
            elif listing.has_header:
                labels = _one_hot(listing, columns)
            if labels is None:
                unexplained.append(listing)
        tables.append(_table(listing, [names.get(one, one) for one in labels or ()], column, label))
    if unexplained and not any(table.labels for table in tables):
        listing = max(unexplained, key=lambda one: len(free[one.name]))
        columns = free[listing.name]
        if not any(_PROSE.search(name) or _is_prose(listing.columns[name]) for name in columns):
            raise unclear_label(_may_be_classes(listing, columns) or columns, listing.path)
        text = f"No labels are read from {listing.path}. For some, give --label COLUMN"
        notes.add(Code.NO_LABELS, f"{text}: {some(columns)}.")
    if label is None:
        _check_none_is_a_split(files, tables, classes)
    return tables


def _check_none_is_a_split(files: Files, tables: list[_Table], classes: Mapping[str, str]) -> None:
    """For the tables that have given no split."""
    total = len({name for table in tables for name in table.splits}.union(classes))
    for listing, labels, splits, *_ in tables:
        stem = stem_of(listing.name)
        is_about_all = listing.columns and (_DESCRIBES_ALL.search(stem) or "/" in listing.name)
        picks_some = len(splits) < total and not (labels or is_about_all)
        if not any(splits.values()) and (picks_some or OF_SPLITS.search(stem)):
            doubt = "a list may give splits, but does not name them"
            hint = "If it does, name it for its split, as test.txt, or add a column `split`."
            way = AS_CLASSES if classes else NO_LABELS
            raise files.unclear(doubt, [listing.name], way, hint=hint)


def _has(columns: Sequence[str], name: str | None) -> bool:
    return str(name).lower() in map(str.lower, columns)


def _agreement(
    files: Files, listing: Listing, columns: list[str], classes: Mapping[str, str]
) -> dict[str, str]:
    """Where folders give the classes, a table's labels must be other names for those."""
    claims = named_as_labels(columns, is_sole_source=False) if listing.has_header else columns[-1:]
    for column in [*claims, *columns]:
        rows = zip(listing.columns[column], listing.files, strict=True)
        pairs = {(value, classes[name]) for value, name in rows if name and name in classes}
        if not len(pairs) == len(names := dict(pairs)) == len({folder for _, folder in pairs}):
            continue
        # Two numberings of the same classes are no names for each other.
        if all(is_number(a) and is_number(b) and a.strip("0") != b.strip("0") for a, b in pairs):
            if column in claims:
                return names
        elif len(names.keys() & classes.values()) == sum(a == b for a, b in pairs):
            return names if column in claims else {}
    if claims:
        doubt = "its folders and a table give different classes"
        raise files.unclear(doubt, [listing.name], AS_CLASSES, *ways_to_label(claims)[:-1])
    if words := [name for name in columns if not all(map(is_number, listing.columns[name]))]:
        text = f"No labels or splits are read from these columns of {listing.path}: {some(words)}."
        notes.add(Code.LEFT_OUT_COLUMNS, text)
    return {}


def _label_column(listing: Listing, columns: list[str], stated: str | None) -> str | None:
    """None if nothing says which column has the labels."""
    values = listing.columns
    if stated is not None:
        return stated_label(columns, stated, listing.path)
    if not listing.has_header:
        first, *others = (all(map(is_number, filter(None, values[name]))) for name in columns)
        cells = values[columns[0]]
        is_plain = not others or (all(others) and not first)
        is_new_each_time = _is_prose(cells) or (not first and _MANY < len(set(cells)) == len(cells))
        return columns[0] if is_plain and not is_new_each_time else None
    if not (claims := named_as_labels(columns)):
        return None
    # A number and a name for each class are the same labels.
    rows = set(zip(*(values[claim] for claim in claims), strict=True))
    numbered = [claim for claim in claims if all(map(is_number, values[claim]))]
    are_alike = all(len(set(values[claim])) == len(rows) for claim in claims)
    if claims[1:] and not (are_alike and len(numbered) == len(claims) - 1):
        raise unclear_label(claims, listing.path)
    return min(claims, key=numbered.__contains__)


def _one_hot(listing: Listing, columns: list[str]) -> list[str] | None:
    """Each row's label, if each has a 1 in just one column."""
    rows = zip(*(listing.columns[name] for name in columns), strict=True)
    marks = [[cell.removesuffix(".0") for cell in row] for row in rows]
    if columns[1:] and all(sorted(row) == ["0"] * (len(row) - 1) + ["1"] for row in marks):
        return [columns[row.index("1")] for row in marks]
    return None


def _is_prose(cells: Sequence[str]) -> bool:
    """Such as captions or transcripts: sentences, of which few come twice."""
    sentences = {cell for cell in cells if re.search(r"[^\W\d] \S+ \S|[\u3040-\u9fff]{7}", cell)}
    return 2 * len(sentences) > len(cells)


def _may_be_classes(listing: Listing, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if not any(map(_NOT_A_CLASS.fullmatch, listing.columns[name]))]


def _classes_in(listing: Listing, column: str, *, is_stated: bool = False) -> list[str]:
    labels = ["" if cell in _NO_LABEL else cell for cell in listing.columns[column]]
    distinct = set(labels) - {""}
    if odd := min(filter(_NOT_A_CLASS.fullmatch, distinct), default=None):
        message = f"The label {odd:.60} in {listing.path} is not a class."
        ways = ways_to_label(_may_be_classes(listing, listing.columns))
        raise UnclearError(message, ways, hint="Or load the table by itself.")
    parts = {label: re.split(r"\s*[ ,;|]\s*", label) for label in sorted(distinct)}
    tags = {tag for own in parts.values() for tag in own}
    sets = [
        label
        for label, own in parts.items()
        if own[1:] and (len(tags) < len(parts) or all(t in parts or t.isdecimal() for t in own))
    ]
    if sets and not is_stated:
        shown = some(list(map(repr, sets)), 3)
        message = f"{listing.path} may give a file several labels: {shown}."
        raise UnclearError(message, [Way("If each is one class", {"label": column}), NO_LABELS])
    return labels


def _split_column(listing: Listing) -> str | None:
    for name, cells in listing.columns.items():
        values = set(cells) - {""}
        words = [word for value in values if (word := split_in(value))] if len(values) < 9 else []
        is_of_words = len(set(words)) > 1 and 2 * len(words) > len(values)
        is_one_word = len(values) == 1 and is_split_word(min(values)) and not is_label_name(name)
        is_a_flag = _SPLIT_FLAG.fullmatch(name) and set(map(str.lower, values)) <= {*_YES, *_NO}
        if _SPLIT_COLUMN.fullmatch(name) or is_a_flag or is_of_words or is_one_word:
            return name

    return None


def _splits_in(listing: Listing, column: str) -> list[str]:
    values = set(listing.columns[column])
    if flag := _SPLIT_FLAG.fullmatch(column):
        own = split_in(flag[1])
        other = "test" if own == "train" else "train"
        names = {value: value and (own if value.lower() in _YES else other) for value in values}
    else:  # PublicTest and PrivateTest are two splits
        count = Counter(map(name_for, {value.lower(): value for value in values}.values()))
        names = {
            v: name_for(v) if is_split_word(v) or count[name_for(v)] < 2 else v for v in values
        }
    return [names[value] for value in listing.columns[column]]


def _table(
    listing: Listing, labels: list[str], of_labels: str | None, stated: str | None
) -> _Table:
    places = [_split_of(listing.name)] * len(listing.files)
    if column := _split_column(listing):
        places = _splits_in(listing, column)
    table = _Table(listing, {}, {}, set(labels) - {""}, of_labels)
    for at, name in enumerate(listing.files):
        if name is None:
            continue
        if column and not places[at]:
            raise bad_line(listing.path, listing.lines[at], f"its {column} is empty")
        if table.splits.setdefault(name, places[at]) != places[at] and stated not in PLACES:
            raise _twice(listing, at, "puts {} in a second split")
        if labels and table.labels.setdefault(name, labels[at]) != labels[at]:
            raise _twice(listing, at, "gives {} a second label. Boxes are not read")
    return table


def _twice(listing: Listing, row: int, cause: str) -> UnclearError:
    message = f"{listing.path}: line {listing.lines[row]} {cause.format(listing.files[row])}."
    return UnclearError(message, [NO_LABELS], hint="Or correct that line.")
