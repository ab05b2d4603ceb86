"""Planning tables and lines of text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dsfetch import notes
from dsfetch.errors import DataError, UnavailableError, UsageError
from dsfetch.formats.detect import FormatName, detect, not_a_source
from dsfetch.formats.options import NO_SEPARATOR, ReadOptions
from dsfetch.formats.tables.dialect import Sniffed, sniff
from dsfetch.formats.text.encodings import encoding_for
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import TABLE_SUFFIXES, stem_of, suffix_of
from dsfetch.reading.plan import Delimited, Parquet, SplitPlan, Text
from dsfetch.reading.planning import shards
from dsfetch.reading.splits import is_split_word, same_split, split_in

T = TypeVar("T")
# A table that is named so is about other data.
ABOUT_OTHERS = re.compile(
    r"(?i)(?<![a-z])(labels?|meta(data)?|annotations?|class(es)?|dict(ionary)?|columns|schema|info"
    r"|descriptions?|index|manifest|vocab|mapping|sources|requirements)(?![a-z])"
)
_SMALLEST_IMAGE = 64  # a row with fewer values is far more often a table's than an image's


def best_of(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """Those of the best format, and any that give a split which those lack."""
    tiers = [[name for name in names if suffix_of(name) in tier] for tier in TABLE_SUFFIXES]
    # x.train and x.dev, beside x.test
    stems = {name.removesuffix(".test") for name in names if name.endswith(".test")}
    tiers[3] += (
        n for n in others if is_split_word(suffix_of(n)[1:]) and n.rpartition(".")[0] in stems
    )
    main = [tier for tier in tiers if not all(ABOUT_OTHERS.search(stem_of(name)) for name in tier)]
    best = next(filter(None, main or tiers), [])
    known = set(map(shards.split_of, best))
    more = (
        name for tier in tiers[:3] for name in tier if shards.split_of(name) not in {"", *known}
    )
    return [*best, *more] if known - {""} else best


def format_of(path: Path, options: ReadOptions) -> FormatName:
    """A stated header or separator wins over what the text looks like."""
    name = detect(path)
    if name in ("text", "csv", "cntk_legacy") and options.separator == NO_SEPARATOR:
        return "text" if options.header is None else "csv"
    is_a_table = options.separator or (options.header is not None and name == "text")
    return "csv" if is_a_table and name in ("text", "ctf", "prototxt", "tfrecord_index") else name


def plan(
    files: Files, names: Sequence[str], options: ReadOptions, wanted: Sequence[str]
) -> dict[str, SplitPlan | None]:
    groups = shards.by_split(files, names)
    chosen = [same_split(name, groups) for name in wanted] if wanted and len(groups) > 1 else groups
    return {
        split: _one_split(files, groups, split, options) if split in chosen else None
        for split in groups
    }


def _one_split(
    files: Files, groups: Mapping[str, list[str]], split: str, options: ReadOptions
) -> SplitPlan:
    names = groups[split]
    shards.check_whole(files, split, names)
    format = _one_format(files, names, options)
    paths = files.paths(names)

    def of_peers(describe: Callable[[Path], T]) -> list[dict[Path, T]]:
        """The other splits of the same table. One that cannot be read does not stop this one."""
        found = []
        for other, own in groups.items() if split_in(split) else ():
            if other != split and split_in(other) and suffix_of(own[0]) == suffix_of(names[0]):
                with suppress(DataError, UsageError, UnavailableError), notes.collected():
                    found.append({path: describe(path) for path in files.paths(own)})
        return found

    def encoding_of(path: Path) -> str:
        return encoding_for(path, options.encoding)

    if format == "parquet":
        from dsfetch.reading.planning.records import images_in_parquet

        images = images_in_parquet(
            paths, lambda: [p for one in of_peers(str) for p in one], options
        )
        columns = (shards.partitions(name) for name in names)
        return images or Parquet(dict(zip(paths, columns, strict=True)))
    if format == "json":
        return Text("json", {path: encoding_of(path) for path in paths}, of_peers(encoding_of))
    if format == "text":
        return Text("lines", {path: encoding_of(path) for path in paths})

    def sniffed(path: Path) -> Sniffed:
        return sniff(path, options)

    own, peers = {path: sniffed(path) for path in paths}, of_peers(sniffed)
    is_wide = len(own[paths[0]].dialect.names) >= _SMALLEST_IMAGE or format == "cntk_legacy"
    if options.shape != () and (options.as_images or options.shape or is_wide):
        from dsfetch.reading.planning import number_rows

        if images := number_rows.plan(own, peers, options):
            return images
    notes.say(own[paths[0]].notes)
    dialects = [{path: one.dialect for path, one in some.items()} for some in (own, *peers)]
    return Delimited(dialects[0], dialects[1:])


def _one_format(files: Files, names: Sequence[str], options: ReadOptions) -> FormatName:
    formats = {}
    for name, path in zip(names, files.paths(names), strict=True):
        found = format_of(path, options)
        if found not in ("parquet", "json", "text", "csv", "cntk_legacy", "tfrecord_index"):
            raise not_a_source(path, found)
        formats[found if found in ("parquet", "json", "text") else "csv"] = found, name
    if len(formats) > 1:
        firsts = [name for _, name in formats.values()]
        doubt = "one split is in several formats"
        raise files.unclear(doubt, map(posixpath.basename, firsts), *files.each_alone(firsts))
    return next(iter(formats.values()))[0]
