"""Which of a folder's files are its data, and what to say of the others."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from dsfetch import progress
from dsfetch.archives.compression import Codec
from dsfetch.errors import DataError
from dsfetch.formats import foreign, not_data
from dsfetch.formats.detect import FormatName, detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.folders import listings
from dsfetch.formats.folders.file_set import Contents, is_about, report_left_out
from dsfetch.formats.options import NO_SEPARATOR, ReadOptions
from dsfetch.formats.splits import split_in
from dsfetch.formats.tables import shards

FEW_PICTURES = 10  # beside a table, fewer may only decorate its README
TEXT_TABLES = ("csv", "cntk_legacy")
_MANY_TEXTS = 20
_NOT_RECORDS = (".xml", ".json", ".jsonl", ".parquet", ".html", ".py", ".yaml", ".yml", ".toml")


def format_of(path: Path, options: ReadOptions) -> FormatName:
    """A stated separator wins over what the text looks like."""
    name = detect(path)
    return "csv" if options.separator and name in ("ctf", "prototxt") else name


def rows_format(name: FormatName, options: ReadOptions) -> FormatName:
    """A stated header or separator settles whether text is a table or lines."""
    if name not in ("text", *TEXT_TABLES) or not (options.separator or options.header is not None):
        return name
    return "text" if options.separator == NO_SEPARATOR and options.header is None else "csv"


def records_in(
    root: Path, names: list[str], options: ReadOptions
) -> dict[str, tuple[Path, FormatName]]:
    """The files that may hold many images, in the outermost folder that has any file."""
    if any(map(split_in, shards.table_files(names))):  # these are then vocabularies and the like
        names = [n for n in names if split_in(n) or not n.endswith((".pkl", ".pickle"))]
    names = [name.removesuffix("/data.mdb") for name in names]
    depth = min((name.count("/") for name in names), default=0)
    names = [name for name in names if name.count("/") == depth and not name.endswith(_NOT_RECORDS)]
    if len(set(map(posixpath.dirname, names))) > 1:  # as train/a.tfrecord and test/b.tfrecord
        names = [name for name in names if re.search(r"tfrecord|\.np[yz]$|ubyte|lmdb", name)]
    if sum(name.endswith(".txt") for name in names) > 5 * _MANY_TEXTS:
        names = [name for name in names if not name.endswith(".txt")]
    found = {name: (root / name, format_of(root / name, options)) for name in names}
    return {
        name: (path, kind)
        for name, (path, kind) in found.items()
        if kind in FORMATS and (FORMATS[kind].samples or FORMATS[kind].arrays)
    }


def only_decorate(root: Path, pictures: list[str], sounds: list[str], tables: list[str]) -> bool:
    if not tables or sounds or len(pictures) >= FEW_PICTURES:
        return False
    if tables[0].lower().endswith(".parquet"):
        return True
    if len(set(map(posixpath.dirname, pictures))) > 1 or tables[0].lower().endswith(
        (".txt", ".json")
    ):
        return False
    return detect(root / tables[0]) in ("csv", "json") and not any(
        listings.read(root, name, pictures, ReadOptions()) for name in tables[:FEW_PICTURES]
    )


def documents_in(names: Sequence[str], tables: list[str], options: ReadOptions) -> list[str]:
    """Texts with a file each, if that is what the folder has: many, or in folders for classes."""
    holders = {"", *(posixpath.dirname(posixpath.dirname(name)) for name in names)}
    suffixes = "txt" if tables else "txt|md"
    texts = [
        name
        for name in names
        if re.search(rf"(?i)\.({suffixes})$|(^|/)[^./]+$", name)
        and not (is_about(name) and (posixpath.dirname(name) in holders or "README" in name))
    ]
    if tables and not tables[0].lower().endswith(".txt") and len(texts) <= 2 * len(tables):
        return []
    folders = {posixpath.dirname(name) for name in texts}
    classes = [f for f in folders if f and not split_in(posixpath.basename(f))]
    unnamed = [name for name in texts if not split_in(posixpath.basename(name))]
    if 2 * len(unnamed) < len(texts) or not (len(classes) > 1 or len(unnamed) > _MANY_TEXTS):
        return []
    is_stated = options.separator or options.header is not None
    return [] if is_stated and len(classes) < 2 and unnamed[0] in tables else unnamed


def report_columns(root: Path, texts: list[str]) -> None:
    if all(detect(root / name) in TEXT_TABLES for name in texts[:3] + texts[-2:]):
        progress.warn(
            f"Each file of {root} is read as one text, though it has columns. To join the files "
            "of one folder as a table, give that folder and --separator."
        )


def report_unused(contents: Contents, used: list[str]) -> None:
    taken, rest = set(used), list[str]()
    for name in contents.names:
        if name in taken or name.removesuffix("/data.mdb") in taken:
            continue
        path = contents.root / name
        if split_in(name) and len(rest) < _MANY_TEXTS and (kind := detect(path)) not in FORMATS:
            progress.warn(f"Left out: {not_a_source(path, kind).message}")
        else:
            rest.append(name)
    has_archives = any(name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz")) for name in rest)
    report_left_out(contents.root, rest, " (unpack an archive to have it read)" * has_archives)


def no_data(root: Path) -> DataError:
    return DataError(f"{root} holds no data.", hint="Check the path.")


def not_a_source(path: Path, name: FormatName) -> DataError:
    if name not in FORMATS or foreign.identify(path):
        return not_data.unknown(path)
    if name in get_args(Codec):
        FORMATS[name].inspect(path, ReadOptions())  # it may be cut off
    hints = {
        "mat": "Its axes have no fixed order. Read it with scipy.io, and save it with numpy.savez.",
        **dict.fromkeys(("tar", "zip", "part"), "Unpack it first, or give it alone."),
        **dict.fromkeys(("png", "jpeg", "webp", "gif", "bmp", "tiff"), "Give its folder."),
    }
    if name in ("text", "csv", "json"):
        message = f"It is not clear from its name whether {path} is data."
        return DataError(message, hint="Give that file by itself.")
    hint = hints.get(name, "`dsfetch inspect` shows what it is.")
    return DataError(f"{path} ({name}) is not a source of labelled images, or of rows.", hint=hint)
