"""What a file's name says that it is."""

from __future__ import annotations

import operator
import re
from collections import defaultdict
from collections.abc import Collection
from enum import Enum, auto
from itertools import compress, repeat

from dsfetch.archives.kinds import ARCHIVE_SUFFIX
from dsfetch.formats.file_sets import PICTURE_SUFFIXES, SOUND_SUFFIXES

ARCHIVE = re.compile(rf"(?i){ARCHIVE_SUFFIX}$")
COMPRESSED = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")
FEW_PICTURES = 10  # beside other data, fewer may only decorate its read-me file
# The kinds of table, best first. A folder's best kind is its data.
TABLE_SUFFIXES = (
    (".parquet", ".pq"),
    (".csv", ".tsv", ".tab", ".jsonl", ".ndjson"),
    (".json",),
    (".data", ".test", ".dat"),
    (".txt", ".tokens", ".raw", ".conll", ".conllu", ".lst", ".list"),
)


class Kind(Enum):
    PICTURE = auto()
    SOUND = auto()
    TABLE = auto()  # or lines of text
    RECORDS = auto()  # many images, or their labels, in one file
    ARCHIVE = auto()
    FOREIGN = auto()  # data in a format that dsfetch does not read
    SIDE = auto()  # code, documents and sample submissions: never the data, and never its labels
    UNKNOWN = auto()


_SUFFIXES: dict[Kind, Collection[str]] = {
    Kind.PICTURE: PICTURE_SUFFIXES,
    Kind.SOUND: SOUND_SUFFIXES,
    Kind.TABLE: [suffix for tier in TABLE_SUFFIXES for suffix in tier],
    Kind.RECORDS: (
        *(".npy", ".npz", ".idx", ".pkl", ".pickle"),
        *(".mdb", ".ctf", ".tfrecord", ".tfrecords", ".record"),
    ),
    Kind.FOREIGN: (
        *(".h5", ".hdf5", ".nc", ".mat", ".dcm", ".nii"),  # arrays
        *(".arrow", ".feather", ".xls", ".xlsx", ".ods", ".arff", ".db", ".sqlite"),  # tables
        *(".xml", ".yaml", ".yml", ".cls"),  # annotations
        *(".pt", ".pth", ".ckpt", ".safetensors", ".gguf", ".onnx"),  # models
        *(".mp4", ".avi", ".mov", ".mkv", ".heic", ".avif"),
    ),
    Kind.SIDE: (
        *(".py", ".ipynb", ".sh", ".bat", ".m", ".r", ".lua", ".js", ".c", ".cpp", ".h", ".java"),
        *(".pdf", ".doc", ".docx", ".ppt", ".pptx", ".html", ".htm", ".css", ".svg"),
        *(".tex", ".bib", ".rst", ".names", ".url"),
        *(".toml", ".cfg", ".ini", ".log", ".md5", ".sha256"),
    ),
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_MEDIA = (Kind.PICTURE, Kind.SOUND)
DATA = (*_MEDIA, Kind.TABLE, Kind.RECORDS)
_USUAL_PICTURES = (".jpg", ".png", ".JPEG", ".jpeg")
SAMPLE_TABLE = re.compile(r"(?i)(^|/)(sample|example)\.([ct]sv|jsonl?|parquet|txt)$")
_SUBMISSION = re.compile(r"(?i).*submi(t|ssion)(?!s|ted).*|(config|tokenizer\w*)\.json")
_RECORDS = re.compile(r"(?i)tfrecord|ubyte")
# What systems, NAS boxes and dsfetch add to a folder.
_CLUTTER = (
    *("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "Icon\r", "lost+found", "lock.mdb"),
    *("$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle", "#snapshot", "@Recycle"),
    *("@Recently-Snapshot", "@__thumb", "dsfetch.toml", "dsfetch.lists", "channel-order.txt"),
)
_IN_CLUTTER = re.compile(rf"(^|/)(\.|~\$|({'|'.join(map(re.escape, _CLUTTER))})(/|$))|:Zone\.Id")
# Each such name has one of these. There are few, since each takes a pass over all the names.
_SIGNS_OF_CLUTTER = (*"@#$:+\r", "/.", "__", " V", "db", ".ini", "dsfetch", "-order")
_ABOUT = re.compile(
    r"(?i)(readme|licen[cs]e|citation|copying|changelog|notice|sha\d+sums|md5sums)"
    r"([._ -][^.]*)?(\.(txt|rst|html|pdf|cff|bib))?|.*readme(.*\.(txt|1st)|[._ v\d-]*)"
    r"|.*\.md|(dataset[_-](infos?|metadata|dict)|datapackage|croissant|state)\.json"
)


def is_clutter(name: str) -> bool:
    return bool(_IN_CLUTTER.search(name))


def without_clutter(names: list[str]) -> list[str]:
    """One look at all the names spares a look at each, for the many folders that have none."""
    text = "/" + "/".join(names)
    has_any = any(mark in text for mark in _SIGNS_OF_CLUTTER)
    return [name for name in names if not is_clutter(name)] if has_any else names


def is_about(name: str) -> bool:
    """A README, a licence and the like."""
    return bool(_ABOUT.fullmatch(name.rpartition("/")[2]))


def stem_of(name: str) -> str:
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def suffix_of(name: str) -> str:
    """In lower case, and from before that of a compression."""
    _, dot, suffix = COMPRESSED.sub("", name).rpartition("/")[2].rpartition(".")
    return f".{suffix.lower()}" if dot else ""


def kind_of(name: str) -> Kind:
    base = name.rpartition("/")[2]
    kind = _KINDS.get(suffix_of(base), Kind.UNKNOWN)
    if kind in _MEDIA:
        return Kind.UNKNOWN if COMPRESSED.search(base) else kind
    plain = COMPRESSED.sub("", base)
    if kind is not Kind.UNKNOWN and (_SUBMISSION.fullmatch(plain) or SAMPLE_TABLE.match(plain)):
        return Kind.SIDE
    if ARCHIVE.search(base):
        return Kind.ARCHIVE
    return Kind.RECORDS if kind is Kind.UNKNOWN and _RECORDS.search(base) else kind


def by_kind(names: Collection[str]) -> defaultdict[Kind, list[str]]:
    """Without what is only about the data."""
    found: defaultdict[Kind, list[str]] = defaultdict(list)
    # There may be a million pictures, so those with the usual suffixes are told apart in one step.
    is_usual = list(map(str.endswith, names, repeat(_USUAL_PICTURES)))
    found[Kind.PICTURE] = list(compress(names, is_usual))
    for name in () if all(is_usual) else compress(names, map(operator.not_, is_usual)):
        if (kind := kind_of(name)) in _MEDIA or not is_about(name):
            found[kind].append(name)
    if len(found[Kind.PICTURE]) > sum(is_usual):
        found[Kind.PICTURE].sort()
    return found
