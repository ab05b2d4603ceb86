"""Telling a file's or a folder's format by its content."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from dsfetch import fs
from dsfetch.archives.compression import HEAD, Codec, codec_of, head_of, open_content
from dsfetch.archives.members import is_tar, is_zip
from dsfetch.archives.parts import parts_beside
from dsfetch.errors import DataError, LocalError, UsageError
from dsfetch.formats import not_data
from dsfetch.formats.arrays import idx, npy
from dsfetch.formats.caffe import binary
from dsfetch.formats.images import pictures
from dsfetch.formats.lmdb import datums, lmdb_file
from dsfetch.formats.tfrecord import framing, recovery
from dsfetch.text import encoding_of

FormatName = Literal[
    Codec,
    pictures.PictureKind,
    not_data.WrongKind,
    "idx", "npy", "npz", "ctf", "cntk_legacy", "csv", "tfrecord", "tfrecord_index", "lmdb",
    "images", "cityscapes", "prototxt", "caffemodel", "binaryproto", "tar", "zip", "text",
    "part", "folder", "unknown",
]  # fmt: skip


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
    if lmdb_file.matches(raw):
        return "lmdb"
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
            if found := _content(head_of(stream), stream.peek()):
                return found
    return pictures.kind_of(raw) or _by_elimination(path, raw, is_named_tfrecord)


def _folder(path: Path) -> FormatName:
    if datums.databases_in(path):
        return "lmdb"
    if (path / "leftImg8bit").is_dir():
        return "cityscapes"
    names = (entry.name.lower() for entry in fs.walk(path) if not entry.name.startswith("."))
    if any(name.endswith(pictures.SUFFIXES) for name in names):
        return "images"
    with suppress(UsageError):  # the pictures may all be behind links
        return "images" if any(pictures.images_in(path)) else "folder"
    return "folder"


def _content(head: bytes, start: bytes) -> FormatName | None:
    if is_tar(head):
        return "tar"
    if idx.matches(head):
        return "idx"
    if head.startswith(npy.MAGIC):
        return "npy"
    if not not_data.is_text(head):
        return None
    text = start.decode(encoding_of(head), errors="replace")
    lines = [line.strip() for line in text.splitlines() if line.strip()][:30]
    code = [line for line in lines if not line.startswith("#")]
    if any(re.match(r"\d*\s*\|[A-Za-z_#]", line) for line in code[:3]):
        return "ctf"
    if code and all(re.fullmatch(r"\d+ \d+", line) for line in code[:-1] or code):
        return "tfrecord_index"
    numeric = [line for line in code if re.fullmatch(r"[-+.\deE\s]+", line) and " " in line]
    if numeric and 2 * len(numeric) >= len(code):
        return "cntk_legacy"
    if any(
        re.search(r"""([,;\t|]\s*["']?(pixel)?-?\d[\dx.e-]*["']?\s*){3}""", line) for line in code
    ) and not re.match(r"\w+\s*[{<]|name\s*:", code[0]):
        return "csv"
    if code and re.match(r"""[a-z_]\w*\s*(:\s*["'\w\[{]|[{<])""", code[0]):
        has_blocks = re.search(r"\b(layers?|item)\s*:?\s*[{<\[]|\b(base_lr|net|input)\s*:", text)
        return "prototxt" if has_blocks else "text"
    return "text"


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
