"""Which files of a folder make one table, judged by their names."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats.splits import is_split_word, name_for, split_in
from dsfetch.text import some

_PACKED = r"(\.(gz|bz2|xz|zst))?"
# The best kind that a folder has is read.
_KINDS = (
    "parquet|pq",
    "csv|tsv|tab|jsonl|ndjson",
    "json",
    "data|test|dat",
    "txt|tokens|raw|conllu?",
)
_SHARD = re.compile(r"([-_. ]*(part|shard|chunk)?[-_. ]?\d+(-of-\d+)?([-_][0-9a-f-]{8,}.*)?)$")
_NUMBERED = re.compile(r"(?:^|part|shard|chunk)[-_. ]?(\d{1,9})|[-_.](0\d{2,8})\b")
_OF = re.compile(r"(.*?)(\d{5})-of-(\d{5})")


def table_files(names: Iterable[str]) -> list[str]:
    names = list(names)
    by_kind = ([n for n in names if re.search(rf"(?i)\.({kind}){_PACKED}$", n)] for kind in _KINDS)
    found = next(filter(None, by_kind), [])
    stems = {name.removesuffix(".test") for name in found if name.endswith(".test")}
    beside = (posixpath.splitext(name) for name in names if stems)  # x.train, beside x.test
    return sorted(
        {*found, *(s + end for s, end in beside if s in stems and is_split_word(end[1:]))}
    )


def by_split(names: Sequence[str], label: object) -> dict[str, list[str]]:
    """A table whose name gives no split is a split of that name, unless it is the only table."""
    tables: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)):
        tables[_place(name)].append(name)
    words = Counter((folder, split_in(stem)) for folder, stem in tables)
    found: dict[str, list[str]] = {}
    for (folder, stem), shards in tables.items():
        is_alone = split_in(stem) and words[folder, split_in(stem)] == 1
        split = _split_of(stem) if is_alone else stem if len(tables) > 1 and stem else "train"
        if split in found:
            folders = sorted({folder or "." for folder, _ in tables})
            raise UsageError(
                f"{label} holds several datasets, in these folders: {some(folders, 20)}.",
                hint="Add one of them to the path or the address.",
            )
        unpacked = Counter(re.sub(rf"(?i){_PACKED}$", "", name, count=1) for name in shards)
        if len(unpacked) < len(shards):
            message = (
                f"{label} has {unpacked.most_common(1)[0][0]} twice, packed in different ways."
            )
            raise UsageError(message, hint="Give one of those files, or move the other away.")
        found[split] = shards
    return found


def _place(name: str) -> tuple[str, str]:
    folder, file = posixpath.split(name)
    stem, suffix = posixpath.splitext(re.sub(rf"(?i){_PACKED}$", "", file, count=1))
    stem = _SHARD.sub("", stem.removesuffix(".snappy")) + f"-{suffix[1:]}" * is_split_word(
        suffix[1:]
    )
    parts = folder.split("/")
    if keys := partitions(name):
        return "/".join(part for part in parts if "=" not in part), keys.get("split", "")
    if at := next((at + 1 for at, part in enumerate(parts) if is_split_word(part)), 0):
        is_plain = not stem or split_in(stem) or stem in ("data", "part")
        return "/".join(parts[: at - 1]), parts[at - 1] + f"_{stem}" * (not is_plain)
    return folder, stem


def partitions(name: str) -> dict[str, str]:
    """Spark and pandas keep some of a Parquet table's columns in folders' names: `year=2020`."""
    folders = name.split("/")[:-1] if name.lower().endswith((".parquet", ".pq")) else []
    return {key: unquote(value) for key, _, value in (f.partition("=") for f in folders) if value}


def are_surely_shards(names: Sequence[str]) -> bool:
    """Not `data_v1` and `data_v2`, or `part-0` and `part-2`."""
    if len(names) == 1 or all(_OF.match(name) or partitions(name) for name in names):
        return True
    found = [_NUMBERED.search(posixpath.basename(name)) for name in names]
    numbers = sorted(int(one[one.lastindex or 0]) for one in found if one)
    return numbers in (list(range(start, start + len(names))) for start in (0, 1))


def _split_of(stem: str) -> str:
    return name_for(next(filter(is_split_word, re.split(r"[\W_]+", stem)), stem))


def report_missing(names: Iterable[str]) -> None:
    """A name like train-00001-of-00004 says how many shards there are."""
    counts = Counter((found[1], int(found[3])) for n in names if (found := _OF.match(n)))
    for (start, total), count in counts.items():
        if count < total:
            progress.warn(f"Only {count:,} of the {total:,} files {start}* are read.")
