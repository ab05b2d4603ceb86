"""Telling a file's or a folder's format by its content."""

from __future__ import annotations

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from dsfetch import fs
from dsfetch.archives.compression import HEAD, Codec, codec_of, head_of, open_content
from dsfetch.archives.members import is_tar, is_zip
from dsfetch.archives.parts import parts_beside
from dsfetch.errors import DataError, LocalError, UsageError
from dsfetch.formats import foreign, not_data
from dsfetch.formats.arrays import idx, mat, npy, safe_pickle
from dsfetch.formats.caffe import binary
from dsfetch.formats.folders import photos
from dsfetch.formats.folders.as_rows import MEDIA_SUFFIXES
from dsfetch.formats.folders.file_set import scan
from dsfetch.formats.images import pictures
from dsfetch.formats.lmdb import datums, pages
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.tables import parquet
from dsfetch.formats.tables.dialect import SPACE, sniff
from dsfetch.formats.tables.header import is_number
from dsfetch.formats.tfrecord import framing, recovery
from dsfetch.text import encoding_of

FormatName = Literal[
    Codec,
    pictures.PictureKind,
    not_data.WrongKind,
    "idx", "npy", "npz", "ctf", "cntk_legacy", "csv", "tfrecord", "tfrecord_index", "lmdb",
    "images", "cityscapes", "prototxt", "caffemodel", "binaryproto", "tar", "zip", "text",
    "part", "folder", "unknown", "pickle", "mat", "json", "parquet",
]  # fmt: skip
_MEDIA_SAMPLE = 100
_CTF_STREAM = re.compile(r"(?i)#.*|[a-z_]\S*(\s+([-+.\d]\S*|nan|inf))*\s*")


def detect(path: Path) -> FormatName:
    """The order of the rules matters: a plain TFRecord file can start like a gzip file."""
    if path.is_dir():
        return _folder(path)
    if len(parts_beside(path)) > 1:
        return "part"
    with open(path, "rb") as stream:
        raw = stream.read(HEAD)
    is_named_tfrecord = "tfrecord" in path.name.lower()
    if framing.is_header(raw) or (is_named_tfrecord and len(raw) < framing.HEADER.size):
        return "tfrecord"
    if wrong := not_data.identify(raw):
        return wrong.format
    if pages.matches(raw):
        return "lmdb"
    if parquet.matches(raw):
        return "parquet"
    if mat.matches(raw):
        return "mat"
    if is_zip(raw):
        name_size = int.from_bytes(raw[26:28], "little")
        return "npz" if raw[30 : 30 + name_size].endswith(b".npy") else "zip"
    with suppress(DataError):
        if framing.compression_of(path):
            with framing.open_records(path) as stream:
                if framing.is_header(head_of(stream)) or (
                    is_named_tfrecord and not head_of(stream)
                ):
                    return "tfrecord"
        with open_content(path) as stream:
            if found := _content(path, head_of(stream), stream.peek()):
                return found
    if foreign.by_content(raw):
        return "unknown"
    return pictures.kind_of(raw) or _by_elimination(path, raw, is_named_tfrecord)


def _folder(path: Path) -> FormatName:
    if datums.databases_in(path):
        return "lmdb"
    if (path / "leftImg8bit").is_dir():
        return "cityscapes"
    names = (entry.name.lower() for entry in fs.walk(path) if not entry.name.startswith("."))
    media = (name for name in names if name.endswith(MEDIA_SUFFIXES))
    if first := list(itertools.islice(media, _MEDIA_SAMPLE)):  # recordings may have a cover
        return "images" if 2 * len(photos.named_so(first)) >= len(first) else "folder"
    with suppress(UsageError):  # the pictures may all be behind links
        return "images" if photos.among(scan(path)) else "folder"
    return "folder"


def _content(path: Path, head: bytes, start: bytes) -> FormatName | None:
    if is_tar(head):
        return "tar"
    if idx.matches(head):
        return "idx"
    if head.startswith(npy.MAGIC):
        return "npy"
    if safe_pickle.matches(head):
        return "pickle"
    named = re.search(r"(?i)\.(csv|tsv|txt|jsonl|ndjson)(\.(gz|bz2|xz|zst))?$", path.name)
    if not not_data.is_text(head, is_named_so=bool(named and head)) or head.startswith(b"%PDF"):
        return None
    if named and named[1].lower() != "txt":
        return "json" if "json" in named[1].lower() else "csv"
    text = start.decode(encoding_of(head), errors="replace")
    lines = [line.strip() for line in text.splitlines() if line.strip()][:30]
    code = [line for line in lines if not line.startswith("#")]
    if re.match(r"""\s*(\{\s*["}]|\[\s*[\[{\]"\d])""", text) and (
        "json" in path.name.lower() or re.match(r"\s*\[?\s*\{", text)
    ):
        return "json"
    if any(_is_ctf(line, path) for line in code[:3]) and not _is_a_numbered_list(code, path):
        return "ctf"
    if _is_an_index(code, path):
        return "tfrecord_index"
    numeric = [line for line in code if re.fullmatch(r"[-+.\deE\s]+", line) and " " in line]
    if numeric and 2 * len(numeric) >= len(code):
        return "cntk_legacy"
    if code and re.match(r"""[a-z_]\w*\s*(:\s*["'\w\[{]|[{<])""", code[0]):
        has_blocks = re.search(r"\b(layers?|item)\s*:?\s*[{<\[]|\b(base_lr|net|input)\s*:", text)
        if has_blocks:
            return "prototxt"
    return "csv" if _has_columns(path, head) else "text"


def _is_ctf(line: str, path: Path) -> bool:
    """Also a damaged line, but not a table's: `1|Apollo 13 (1995)|0`, or `|name|age|`."""
    if not re.match(r"\d*\s*\|[A-Za-z_#]", line):
        return False
    start, *streams = line.split("|")
    is_whole = all(map(_CTF_STREAM.fullmatch, streams)) and re.search(r"\s[-+.\d]|\|#", line)
    is_usual = re.search(r"\s\|\w", line) or not (start.isdecimal() or line.endswith("|"))
    return bool(is_whole or is_usual) or ".ctf" in path.suffixes


def _is_a_numbered_list(lines: list[str], path: Path) -> bool:
    """`1|Apollo 13` could be CNTK text, but there the word after the bar comes again and again."""
    rows = [re.fullmatch(r"(\d+)\|([^|\s]+)[^|]*", line) for line in lines]
    ids, words = ({row[at] for row in rows if row} for at in (1, 2))
    return (
        len(ids) == len(lines) and 2 * len(words) > len(lines) > 1 and ".ctf" not in path.suffixes
    )


def _is_an_index(lines: list[str], path: Path) -> bool:
    """Offsets and lengths, and not just any two columns of numbers."""
    if not lines or not all(re.fullmatch(r"\d+ \d+", line) for line in lines[:-1] or lines):
        return False
    follows = lines[0].startswith("0 ") and (
        not lines[2:] or lines[1].startswith(f"{lines[0][2:]} ")
    )
    return follows or path.suffix in (".idx", ".index")


def _has_columns(path: Path, head: bytes) -> bool:
    """Prose has commas too. A table has tabs in each row, or a column of numbers."""
    encoding = encoding_of(head).replace("utf-8-sig", "latin-1")
    try:
        dialect, rows, is_regular, _ = sniff(path, ReadOptions(encoding=encoding))
    except DataError:
        return False
    if len(dialect.names) < 2 or not rows:
        return False
    numbers = [sum(map(is_number, row[:2000])) for row in rows]
    if dialect.separator == SPACE:
        return is_regular and 2 * sum(numbers) > len(rows) * min(2000, len(dialect.names))
    if 2 * sum(count >= 3 for count in numbers) > len(rows):
        return True
    columns = zip(*(row[:2000] for row in rows if len(row) == len(dialect.names)), strict=True)
    has_numbers = any(len(cells) > 1 and all(map(is_number, cells)) for cells in columns)
    return is_regular and (has_numbers or dialect.separator == "\t")


def _by_elimination(path: Path, raw: bytes, is_named_tfrecord: bool) -> FormatName:
    """Formats with no magic number, and a TFRecord whose first header is damaged."""
    with suppress(LocalError):
        if is_named_tfrecord or recovery.holds_a_record(path):
            return "tfrecord"
    with suppress(DataError):
        if binary.is_net(raw) and (path.suffix == ".caffemodel" or binary.parse_net(path)):
            return "caffemodel"
    with suppress(DataError):
        if binary.is_blob(raw) and (
            path.suffix == ".binaryproto" or len(binary.read_caffe_blob(path))
        ):
            return "binaryproto"
    return codec_of(raw) or "unknown"
