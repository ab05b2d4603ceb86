"""Telling a file's or a folder's format by its content."""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from dsfetch import fs
from dsfetch.archives.compression import HEAD, Codec, codec_of, head_of, open_content
from dsfetch.archives.kinds import libarchive_kind
from dsfetch.archives.members import is_tar, is_zip
from dsfetch.archives.parts import parts_beside
from dsfetch.errors import DataError, LocalError, UsageError
from dsfetch.formats import foreign
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.tables.dialect import SPACE, sniff
from dsfetch.formats.tables.header import is_number
from dsfetch.text import encoding_of

FormatName = Literal[
    Codec,
    "png", "jpeg", "webp", "gif", "bmp", "tiff",
    foreign.WrongKind,
    "idx", "npy", "npz", "ctf", "cntk_legacy", "csv", "tfrecord", "tfrecord_index", "lmdb",
    "images", "cityscapes", "prototxt", "caffemodel", "binaryproto", "tar", "zip", "text",
    "part", "folder", "unknown", "pickle", "mat", "json", "parquet", "7z", "rar",
]  # fmt: skip
_NAMED_TEXT = re.compile(r"(?i)\.(csv|tsv|txt|jsonl|ndjson)(\.(gz|bz2|xz|zst))?$")
_CTF_STREAM = re.compile(r"(?i)#.*|[a-z_]\S*(\s+([-+.\d]\S*|nan|inf))*\s*")


def detect(path: Path) -> FormatName:
    if path.is_dir():
        return _folder(path)
    if len(parts_beside(path)) > 1:
        return "part"
    with open(path, "rb") as stream:
        raw = stream.read(HEAD)
    is_plain_text = raw[:4].isascii() and b"\0" not in raw and foreign.is_text(raw)
    if path.suffix.lower() in (".csv", ".tsv") and is_plain_text and not foreign.wrong_file(raw):
        return "csv"  # the commonest case, which needs no other format's code
    return _by_content(path, raw)


def _by_content(path: Path, raw: bytes) -> FormatName:
    """The order of the rules matters: a plain TFRecord file can start like a gzip file."""
    from dsfetch.formats.arrays import mat
    from dsfetch.formats.images import pictures
    from dsfetch.formats.lmdb import pages
    from dsfetch.formats.tables import parquet
    from dsfetch.formats.tfrecord import framing

    is_named_tfrecord = "tfrecord" in path.name.lower()
    if framing.is_header(raw) or (is_named_tfrecord and len(raw) < framing.HEADER.size):
        return "tfrecord"
    if wrong := foreign.wrong_file(raw):
        return wrong.format
    if pages.matches(raw):
        return "lmdb"
    if parquet.matches(raw):
        return "parquet"
    if mat.matches(raw):
        return "mat"
    if archive := libarchive_kind(raw):
        return archive
    if is_zip(raw):
        name_size = int.from_bytes(raw[26:28], "little")
        return "npz" if raw[30 : 30 + name_size].endswith(b".npy") else "zip"
    with suppress(DataError):
        if framing.compression_of(path):
            with framing.open_records(path) as stream:
                head = head_of(stream)
                if framing.is_header(head) or (is_named_tfrecord and not head):
                    return "tfrecord"
        with open_content(path) as stream:
            if found := _content(path, head_of(stream), stream.peek()):
                return found
    if foreign.by_content(raw):
        return "unknown"
    return pictures.kind_of(raw) or _by_elimination(path, raw, is_named_tfrecord)


def _folder(path: Path) -> FormatName:
    from dsfetch.formats.lmdb import datums

    if datums.databases_in(path):
        return "lmdb"
    return "cityscapes" if (path / "leftImg8bit").is_dir() else "folder"


def not_a_source(path: Path, name: FormatName | None) -> DataError:
    """The error for a file that holds neither images nor rows."""
    name = name or detect(path)
    if name in ("unknown", *get_args(foreign.WrongKind)) or foreign.identify(path):
        return foreign.unknown(path)
    if name in get_args(Codec):
        with open_content(path) as stream:  # it may be cut off
            deque(fs.chunks_of(stream), maxlen=0)
    if name in ("text", "csv", "json"):
        message = f"It is not clear from its name whether {path} is data."
        return DataError(message, hint="Give that file by itself.")
    hint = "`dsfetch inspect` shows what it is."
    if name == "mat":
        hint = "Its axes have no fixed order. Read it with scipy.io, and save it with numpy.savez."
    elif name in ("tar", "zip", "7z", "rar"):
        hint = "Unpack it, or give its name the usual suffix."
    elif name in ("png", "jpeg", "webp", "gif", "bmp", "tiff"):
        hint = "Give its folder."
    return DataError(f"{path} ({name}) is not a source of labelled images, or of rows.", hint=hint)


def _content(path: Path, head: bytes, start: bytes) -> FormatName | None:
    from dsfetch.formats.arrays import idx, npy, safe_pickle

    if is_tar(head):
        return "tar"
    if idx.matches(head):
        return "idx"
    if head.startswith(npy.MAGIC):
        return "npy"
    if safe_pickle.matches(head):
        return "pickle"
    named = _NAMED_TEXT.search(path.name)
    if not foreign.is_text(head, is_named_so=bool(named and head)) or head.startswith(b"%PDF"):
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
    """`1|Room 100` could be CNTK text, but there an input has several values, or company."""
    is_a_list = all(re.fullmatch(r"\d+\|[^|]*", line) for line in lines)
    has_vectors = all(re.fullmatch(r"\d+\|\S+(\s+[-+.\d]\S*){2,}", line) for line in lines)
    return is_a_list and not has_vectors and ".ctf" not in path.suffixes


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
        dialect, rows, is_regular, _ = sniff(path, ReadOptions(encoding=encoding, header=False))
    except (DataError, UsageError):
        return False
    if rows[1:] and not any(map(is_number, rows[0][:2000])):  # it may be a header
        rows = rows[1:]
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
    from dsfetch.formats.caffe import binary
    from dsfetch.formats.tfrecord import recovery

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
