"""Which files are the data, where each holds many items: records and arrays, or tables."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsfetch.archives.compression import open_content
from dsfetch.errors import DataError
from dsfetch.formats import foreign
from dsfetch.formats.detect import FormatName, not_a_source
from dsfetch.formats.options import ReadOptions
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import COMPRESSED, FEW_PICTURES, Kind, is_about, stem_of, suffix_of
from dsfetch.reading.plan import SplitPlan
from dsfetch.reading.planning import tables
from dsfetch.reading.splits import split_in

_RECORDS = ("idx", "npy", "npz", "pickle", "ctf", "tfrecord", "lmdb")
_WITH_COLUMNS = ("csv", "cntk_legacy", "parquet", "json")
_MOST_OPENED = 200  # of the files whose names say nothing
_SETTINGS_AND_SHEETS = (".yaml", ".yml", ".xls", ".xlsx")


def plan(
    files: Files, kinds: Mapping[Kind, list[str]], options: ReadOptions, wanted: Sequence[str]
) -> tuple[Mapping[str, SplitPlan | None], set[str]]:
    """The splits, and the names of the files that they explain."""
    unknown = kinds[Kind.UNKNOWN]
    unknown = unknown if len(unknown) <= _MOST_OPENED or files.given else []
    copies = _packed_copies(files, [*kinds[Kind.RECORDS], *unknown, *kinds[Kind.TABLE]])
    binary = [name for name in (*kinds[Kind.RECORDS], *unknown) if name not in copies]
    texts = [name for name in kinds[Kind.TABLE] if name not in copies]
    suspects = [*binary, *(name for name in kinds[Kind.FOREIGN] if name.endswith(".mat"))]
    if suspects and options.label in (None, "none"):
        from dsfetch.reading.planning.entries import known_by_name

        published, used = known_by_name(files, list(dict.fromkeys(suspects)))
        if published:
            return published, used | copies
    best = texts if files.given.issuperset(texts) else tables.best_of(texts, unknown)
    # CNTK's text, and any file with no known suffix, can only be told by its content.
    opened = [*binary, *(name for name in best if suffix_of(name) == ".txt")]
    formats = {name: _format_of(files, name, options) for name in opened}
    for name in kinds[Kind.RECORDS]:
        if name not in copies and formats[name] not in (*_RECORDS, "tfrecord_index"):
            raise not_a_source(files.path(name), formats[name])
    if records := _records_among(files, formats, best):
        from dsfetch.reading.planning.records import plan as plan_records

        return plan_records(files, records, options), {*records, *copies}
    chosen = set(best)
    for name in (name for name in unknown if name not in chosen and name not in copies):
        if name in files.given or (not chosen and formats[name] in _WITH_COLUMNS):
            best.append(name)
    if not best:
        if not (others := [name for name in files.names if not is_about(name)]):
            raise DataError(f"{files.label} holds no data.", hint="Check the path.")
        raise not_a_source(files.path((kinds[Kind.FOREIGN] or others)[0]), None)
    _check_not_only_about(files, best, [*kinds[Kind.FOREIGN], *kinds[Kind.UNKNOWN][_MOST_OPENED:]])
    return tables.plan(files, best, options, wanted), {*best, *copies}


def _format_of(files: Files, name: str, options: ReadOptions) -> FormatName:
    """PyTorch's files are pickles too."""
    found = tables.format_of(path := files.path(name), options)
    return "unknown" if found == "pickle" and foreign.identify(path) else found


def _records_among(
    files: Files, formats: Mapping[str, FormatName], texts: Sequence[str]
) -> dict[str, FormatName]:
    """Nothing if the tables are the data, and these only a vocabulary or the like."""
    records = {name: format for name, format in formats.items() if format in _RECORDS}
    rivals = [name for name in texts if suffix_of(name) not in (".txt", ".json")]
    are_split, tables_are_split = any(map(split_in, records)), any(map(split_in, texts))
    are_pickles = set(records.values()) == {"pickle"}
    if not records or files.given.issuperset(records):
        return records
    if are_split:
        if not any(re.search("(?i)label", name) or split_in(name) for name in rivals):
            return records
    elif any(map(split_in, rivals)) or (are_pickles and (rivals or tables_are_split)):
        return {}
    elif not (rivals := rivals or list(filter(split_in, texts))):
        return records
    ways = files.only("For the records", *list(records)[:20]), *files.each_alone(rivals)
    raise files.unclear("it holds both records and tables", [min(records), *rivals], *ways)


def _check_not_only_about(files: Files, names: Sequence[str], unread: Sequence[str]) -> None:
    """A table beside data that dsfetch does not read is not passed off as that data."""
    unread = [name for name in unread if suffix_of(name) not in _SETTINGS_AND_SHEETS]
    is_about_them = all(tables.ABOUT_OTHERS.search(stem_of(name)) for name in names)
    if files.given.isdisjoint(names) and unread and (is_about_them or len(unread) >= FEW_PICTURES):
        doubt = "its tables may only describe files that dsfetch does not read"
        raise files.unclear(doubt, unread, *files.each_alone(names))


def _packed_copies(files: Files, names: Sequence[str]) -> set[str]:
    """torchvision keeps each file both packed and unpacked."""
    known = set(names)
    twins = {name: plain for name in names if name != (plain := COMPRESSED.sub("", name)) in known}
    for name, plain in twins.items():
        if not _has_content(files.path(name), files.path(plain)):
            both = [plain, name]
            raise files.unclear("two files of one name differ", both, *files.each_alone(both))
    return set(twins)


def _has_content(packed: Path, plain: Path) -> bool:
    with open_content(packed) as one, open(plain, "rb") as other:
        while (chunk := one.read(1 << 20)) == other.read(1 << 20):
            if not chunk:
                return True
    return False
