"""Which files make one split, judged by their names."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import unquote

from dsfetch import notes, progress
from dsfetch.reading.files import MOST_WAYS, Files
from dsfetch.reading.kinds import ARCHIVE, COMPRESSED
from dsfetch.reading.splits import is_split_word, name_for, split_in
from dsfetch.text import some

_SHARD = re.compile(r"([-_. ]*(part|shard|chunk)?[-_. ]?\d+(-of-\d+)?([-_][0-9a-f-]{8,}.*)?)$")
_NUMBER = re.compile(
    r"(?:^|part|shard|chunk|batch)[-_. ]?(\d{1,9})|(?:[-_. ]|(?=\d{4}))(\d{1,9})(?=\.|$)"
)
_NO_SHARD = re.compile(r"(?i)(?<![a-z])(v|ver|version|rev|copy|fold|run|seed)[-_. ]?\d")
_OF = re.compile(r"(.*?)(\d+)-of-(\d+)")
_MOST_IN_A_COMMAND = 50


def by_split(files: Files, names: Sequence[str]) -> dict[str, list[str]]:
    """A file whose name gives no split is a split of that name, unless it is the only one."""
    if files.given.issuperset(names):  # the user has chosen them, and their order
        found: dict[str, list[str]] = defaultdict(list)
        for name in names:
            found[split_of(name) or "train"].append(name)
        return dict(found)
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)):
        groups[_place(name)].append(name)
    words = Counter((folder, split_in(stem)) for folder, stem in groups)
    found = {}
    for (folder, stem), shards in groups.items():
        is_alone = split_in(stem) and words[folder, split_in(stem)] == 1
        split = _split_word_in(stem) if is_alone else stem if len(groups) > 1 and stem else "train"
        if split in found:
            firsts = {folder: own[0] for (folder, _), own in reversed(groups.items())}
            tops = sorted(
                f if f and name.startswith(f"{f}/") else name for f, name in firsts.items()
            )
            raise files.unclear("it holds several datasets", tops, *files.each_alone(tops))
        found[split] = shards
    return found


def split_of(name: str) -> str:
    """By a file's own name, or by a folder or an archive that is called train, test or the like."""
    *folders, base = name.split("/")
    if base == "data.mdb":
        return split_in("".join(folders[-1:]))
    bare = (ARCHIVE.sub("", folder) for folder in reversed(folders))
    return split_in(base) or next(map(split_in, filter(is_split_word, bare)), "")


def _place(name: str) -> tuple[str, str]:
    """The folder of its dataset, and its name without the number of a shard."""
    folder, file = posixpath.split(name)
    stem, suffix = posixpath.splitext(COMPRESSED.sub("", file))
    stem = _SHARD.sub("", stem.removesuffix(".snappy"))
    stem = posixpath.splitext(stem)[0] if "tfrecord" in stem.rpartition(".")[2] else stem
    stem += f"-{suffix[1:]}" if is_split_word(suffix[1:]) else ""
    parts = [ARCHIVE.sub("", part) for part in folder.split("/")]
    kept = [part for part in folder.split("/") if not ARCHIVE.search(part)]
    if keys := partitions(name):
        return "/".join(part for part in kept if "=" not in part), keys.get("split", "")
    if word := next(filter(is_split_word, parts), ""):
        is_plain = not stem or split_in(stem) or stem in ("data", "part")
        outer = "/".join(part for part in parts[: parts.index(word)] if part in kept)
        return outer, word if is_plain else f"{word}_{stem}"
    return "/".join(kept), stem


def _split_word_in(stem: str) -> str:
    return name_for(next(filter(is_split_word, re.split(r"[\W_]+", stem)), stem))


def partitions(name: str) -> dict[str, str]:
    """Spark and pandas keep some of a Parquet table's columns in folders' names: `year=2020`."""
    folders = name.split("/")[:-1] if name.lower().endswith((".parquet", ".pq")) else []
    return {key: unquote(value) for key, _, value in (f.partition("=") for f in folders) if value}


def check_whole(files: Files, split: str, names: Sequence[str]) -> None:
    """That they are all the shards of one split, and not two versions of it."""
    is_given = files.given.issuperset(names)
    counts = Counter((found[1], int(found[3])) for name in names if (found := _OF.match(name)))
    for (start, total), count in counts.items():
        if count < total and not (files.is_a_chosen_part or (is_given and count == 1)):
            doubt = f"it has only {count:,} of the {total:,} files {start}*"
            hint = "For all of the data, get the other files."
            raise files.unclear(doubt, names, *files.each_alone(names[:1]), hint=hint)
        if count < total:
            text = f"Only {count:,} of the {total:,} files {start}* are read."
            notes.add(notes.Code.LEFT_OUT_FILES, text)
    is_chosen = is_given or files.is_a_chosen_part
    if names[1:] and not is_chosen and (not _are_surely_shards(names) or _are_nested(files, names)):
        ways = files.each_alone(names[: MOST_WAYS - 1])
        if len(names) <= _MOST_IN_A_COMMAND:
            ways.append(files.only("If they are all the parts of one split", *names))
        raise files.unclear("these may be versions, folds, or shards with a gap", names, *ways)
    if names[1:]:
        progress.note(f"Joining {some(list(map(posixpath.basename, names)), 4)} as {split}.")


def _are_nested(files: Files, names: Sequence[str]) -> bool:
    """Shards have about one size. Files that keep halving are ever smaller samples of one."""
    steps = list(pairwise(map(files.size, names)))
    return len(steps) > 2 and (
        all(2 * a > 3 * b for a, b in steps) or all(2 * b > 3 * a for a, b in steps)
    )


def _are_surely_shards(names: Sequence[str]) -> bool:
    """Not `data_v1` and `data_v2`, or `part-0` and `part-2`."""
    bases = [posixpath.basename(COMPRESSED.sub("", name)) for name in names]
    if all(map(partitions, names)):
        return True
    if all(map(_OF.match, names)):
        sets = {(found[1], found[3]) for name in names if (found := _OF.match(name))}
        return len(sets) == 1 and len(set(bases)) == len(bases)
    if any(map(_NO_SHARD.search, bases)):
        return False
    numbers = sorted(int(one[one.lastindex or 0]) for one in map(_NUMBER.search, bases) if one)
    start = min(numbers, default=0)
    is_a_start = start in (0, 1) or 1800 < start < 2100  # there may be one for each year
    return is_a_start and numbers == list(range(start, start + len(names)))
