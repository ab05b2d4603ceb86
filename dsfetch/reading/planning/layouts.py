"""The layouts that dsfetch knows, and choosing the one that explains a source's files.

| The files are                        | Planned by   |
| ------------------------------------ | ------------ |
| Cityscapes' folders                  | here         |
| Pictures, recordings or many texts   | `items`      |
| Records, arrays, tables or lines     | `data_files` |
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from dsfetch import notes
from dsfetch.formats.options import ReadOptions
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import (
    DATA,
    FEW_PICTURES,
    SAMPLE_TABLE,
    Kind,
    is_about,
    stem_of,
    suffix_of,
)
from dsfetch.reading.plan import ItemFiles, Plan, Scenes, SplitPlan
from dsfetch.reading.splits import split_in

Splits = Mapping[str, SplitPlan | None]
_Kinds = Mapping[Kind, list[str]]
_FIGURE = re.compile(
    r"(?i)fig|plot|chart|doc|asset|static|cover|logo|banner|preview|screenshot|diagram|teaser"
)
_OF_SCENES = re.compile("leftImg8bit|gtFine|gtCoarse")
_MANY_TEXTS, _MANY_FILES = 20, 200


def plan(files: Files, options: ReadOptions, wanted: Sequence[str] = ()) -> Plan:
    """For the whole dataset. Where that costs more, only the `wanted` splits are described."""
    with notes.collected() as found:
        splits = _scenes(files) or _by_layout(files, options, wanted)
    return Plan(splits, found)


def _scenes(files: Files) -> Splits:
    if "leftImg8bit/" not in "\0".join(files.names):
        return {}
    inside = [name for name in files.names if "leftImg8bit/" in name]
    top, _, _ = inside[0].partition("leftImg8bit/")
    splits = {name.partition("leftImg8bit/")[2].split("/")[0] for name in inside}
    others = [name for kind in DATA for name in files.kinds[kind] if not _OF_SCENES.search(name)]
    if outside := [name for name in others if not name.startswith(top)]:
        way = files.only("For Cityscapes", top.rstrip("/"))
        raise files.unclear("it holds Cityscapes and other data", outside, way)
    masks = [name for name in files.kinds[Kind.PICTURE] if "/gtFine/" in name]
    if masks and not any(name.startswith(top) for name in masks):
        hint = "Unpack or move them so that gtFine is beside leftImg8bit."
        raise files.unclear("Cityscapes' masks lie apart from its pictures", masks, hint=hint)
    files.leave_out(others)
    root = files.folder(f"{top}leftImg8bit").parent
    return {split: Scenes(root, split) for split in sorted(splits) if "." not in split}


def _by_layout(files: Files, options: ReadOptions, wanted: Sequence[str]) -> Splits:
    kinds = _kinds_of(files)
    pictures, sounds = kinds[Kind.PICTURE] or _pictures_by_content(files, kinds), kinds[Kind.SOUND]
    if sounds and len(sounds) > len(pictures):
        return _items(files, "sounds", sounds, options)
    if pictures and not _only_decorate(files, pictures, kinds, options):
        return _items(files, "pictures", pictures, options)
    if texts := _texts_among(files, kinds, options):
        return _items(files, "texts", texts, options)
    from dsfetch.reading.planning import data_files

    splits, used = data_files.plan(files, kinds, options, wanted)
    rest = [name for name in files.names if name not in used and not is_about(name)]
    if unread := [name for name in rest if name in files.given]:
        raise files.unclear(
            "these do not go with the other files",
            unread,
            files.only("Without them", *sorted(used)),
        )
    files.leave_out(rest)
    return splits


def _kinds_of(files: Files) -> _Kinds:
    """If nothing else is data, then files that the user has named are, and so is a sample.csv."""
    kinds = files.kinds.copy()
    if not any(kinds[kind] for kind in DATA):
        if files.given:
            kinds[Kind.UNKNOWN] = [name for name in files.names if name in files.given]
        else:
            kinds[Kind.TABLE] = list(filter(SAMPLE_TABLE.search, kinds[Kind.SIDE]))
    return kinds


def _items(
    files: Files,
    kind: Literal["pictures", "sounds", "texts"],
    items: Sequence[str],
    options: ReadOptions,
) -> Splits:
    from dsfetch.formats.detect import not_a_source
    from dsfetch.reading.planning import side_files
    from dsfetch.reading.planning.items import file_sets

    if files.given.issuperset(items) and not items[1:]:
        raise not_a_source(files.path(items[0]), None)
    others: list[str] = []
    if len(items) < len(files.names):
        taken = set(items)
        others = [name for name in files.names if name not in taken and not is_about(name)]
    if kind == "pictures" and options.label is None:
        side_files.check_for_boxes(files, items, others)
    if kind == "pictures" and options.label != "last":
        items = side_files.without_masks(files, items)
    if kind == "pictures" and options.label is None:
        side_files.check_not_pairs(files, items)
    sets = file_sets(files, items, others, options)
    if kind != "texts":
        return {split: ItemFiles(kind, own) for split, own in sets.items()}
    other = "utf-8" if options.encoding else _other_encoding(files.paths(items))
    return {split: ItemFiles(kind, own, options.encoding, other) for split, own in sets.items()}


def _other_encoding(paths: Sequence[Path]) -> str:
    """One for all the texts that are not Unicode. The longest of them shows it best."""
    from dsfetch.formats.text.encodings import encoding_for
    from dsfetch.text import encoding_of

    longest, most = None, 0
    for path in paths:
        try:
            (data := path.read_bytes()).decode(encoding_of(data))
        except UnicodeError:
            if (count := len(data) - len(data.decode("ascii", "ignore"))) > most:
                longest, most = path, count
    return encoding_for(longest, None) if longest else "utf-8"


def _pictures_by_content(files: Files, kinds: _Kinds) -> list[str]:
    """Where no name says what a file is, and the deepest is a picture."""
    if files.fetch or len(names := kinds[Kind.UNKNOWN]) < 2:
        return []
    from dsfetch.formats.images.pictures import kind_of

    def is_picture(name: str) -> bool:
        with open(files.path(name), "rb") as stream:
            return bool(kind_of(stream.read(32)))

    deepest = max(names, key=lambda name: name.count("/"))
    return list(filter(is_picture, names)) if is_picture(deepest) else []


def _only_decorate(files: Files, pictures: list[str], kinds: _Kinds, options: ReadOptions) -> bool:
    """A few pictures beside tables or records may be the figures of a read-me file."""
    data = [*kinds[Kind.TABLE], *kinds[Kind.RECORDS]]
    if len(pictures) >= FEW_PICTURES or not data:
        return False
    if any(suffix_of(name) in (".parquet", ".pq") and "meta" not in name for name in data):
        return True
    from dsfetch.reading.planning.side_files import count_lines, names_any
    from dsfetch.reading.planning.tables import ABOUT_OTHERS

    if any(names_any(files.path(name), pictures) for name in kinds[Kind.TABLE][:_MANY_FILES]):
        return False
    if all(map(_FIGURE.search, pictures)):
        return True
    is_data = (
        name in kinds[Kind.RECORDS]
        or count_lines(files.path(name)) > len(pictures) + 1
        or not pictures[1:]
        for name in data[:_MANY_FILES]
        if suffix_of(name) not in (".txt", ".json") and not ABOUT_OTHERS.search(stem_of(name))
    )
    return len(set(map(posixpath.dirname, pictures))) == 1 and not options.label and any(is_data)


def _texts_among(files: Files, kinds: _Kinds, options: ReadOptions) -> list[str]:
    """Texts with a file each, if that is what the source has: many, or in folders for classes."""
    tables = [name for name in kinds[Kind.TABLE] if suffix_of(name) != ".txt"]
    holders = {"", *(posixpath.dirname(posixpath.dirname(name)) for name in files.names)}
    pattern = re.compile(rf"(?i)\.({'txt' if kinds[Kind.TABLE] else 'md'})$|(^|/)[^./]+$")
    texts = [
        name
        for name in files.names
        if pattern.search(name) and name not in files.given and "ubyte" not in name
        if not (is_about(name) and (posixpath.dirname(name) in holders or "README" in name))
    ]
    unnamed = [name for name in texts if not split_in(posixpath.basename(name))]
    folders = {posixpath.dirname(name) for name in unnamed}
    classes = [folder for folder in folders if folder and not split_in(posixpath.basename(folder))]
    if len(texts) <= 2 * len(tables) or 2 * len(unnamed) < len(texts) or kinds[Kind.RECORDS]:
        return []
    is_stated = options.separator or options.header is not None
    if len(classes) < 2 and (is_stated or len(unnamed) <= _MANY_TEXTS):
        return []
    from dsfetch.formats.detect import detect
    from dsfetch.formats.unclear import Way

    formats = {detect(files.path(name)) for name in unnamed[:3] + unnamed[-2:]}
    if formats.isdisjoint(("text", "csv", "cntk_legacy", "json", "empty", "html")):
        return []
    if formats <= {"csv", "cntk_legacy"} and len(classes) < 2 and options.label is None:
        from dsfetch.formats.tables.dialect import sniff

        mark = sniff(files.path(unnamed[0]), options._replace(header=False)).dialect.separator
        as_one = Way("To join them as one table", {"separator": {"\t": "tab"}.get(mark, mark)})
        as_texts = Way("For a row for each file", {"label": "none"})
        raise files.unclear("its many texts have columns", unnamed, as_one, as_texts)
    return unnamed
