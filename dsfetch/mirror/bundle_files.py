"""Telling bundles from other files, and reading what they say about themselves."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.archives.compression import codec_of, decompress, head_of
from dsfetch.archives.parts import open_joined
from dsfetch.catalog.index import INDEX_FILE, SMALL_INDEX, Summary, is_index, summarise
from dsfetch.errors import DataError, UsageError
from dsfetch.mirror import tars, volumes
from dsfetch.mirror.volumes import LABEL, LABEL_COPY, Label

FIRST_NAMES = (INDEX_FILE, SMALL_INDEX, LABEL)  # of a whole bundle, a delta and a volume
INDEX_NAMES = (INDEX_FILE, SMALL_INDEX, "index.copy.json")  # earlier releases wrote the last
LABEL_NAMES = (LABEL, LABEL_COPY)
# As `split` and 7-Zip end the name of a first part.
FIRST_PART = re.compile(r"(?:a{2,}|0+[01]|(?<=[._-])[01])$")
_LONGEST_MARK = 6


def starts_a_bundle(head: bytes) -> bool:
    """By its first header or by the text after that, since one of them may be damaged."""
    header, text = head[: tars.BLOCK], head[tars.BLOCK : 2 * tars.BLOCK]
    if (
        header.partition(b"\0")[0].decode("latin-1") in FIRST_NAMES
        and tars.OWNER.encode() in header
    ):
        return True
    return b"\0" in header and (is_index(text) or volumes.is_label(text))


def is_bundle(path: Path) -> bool:
    with suppress(DataError), open(path, "rb") as stream:
        return starts_a_bundle(content_of(stream, path).read(2 * tars.BLOCK))
    return False


def content_of(stream: io.BufferedReader, label: object) -> io.BufferedReader:
    """A bundle may have been compressed for its trip."""
    codec = codec_of(head_of(stream))
    return decompress(stream, codec, str(label)) if codec else stream


def parts_of(path: Path, given: Mapping[str, Path] = {}) -> list[Path]:
    """The bundle that `path` is, or that `split` cut it from. Empty for any other file.

    The other parts are beside it, or among `given`, which are by name.
    """
    is_first = is_bundle(path)
    if is_first and not FIRST_PART.search(path.name):
        return [path]
    for name in [path.name] if is_first else _first_names(path.name):
        first = path if is_first else given.get(name, path.with_name(name))
        if first.is_file() and is_bundle(first):
            beside = {other.name: other for other in fs.children(first.parent)}
            if path in (parts := [first, *_later_parts(name, {**beside, **given})]):
                return parts
    return []


def starting_at(file: os.DirEntry[str]) -> list[Path]:
    """As `parts_of`, for the search of a folder. Most files are ruled out by their names."""
    if file.name.lower().endswith((".tar", ".tar.gz", ".tgz")) or FIRST_PART.search(file.name):
        return parts_of(Path(file)) if is_bundle(Path(file)) else []
    return []


def is_index_file(path: Path) -> bool:
    if path.is_file():
        with suppress(DataError), open(path, "rb") as stream:
            return is_index(head_of(content_of(stream, path)))
    return False


def _first_names(name: str) -> Iterable[str]:
    """A later part's mark may be longer than the first one's."""
    for length in range(1, min(_LONGEST_MARK, len(name)) + 1):
        start, mark = name[:-length], name[-length:]
        for width in range(1, length + 1) if mark.isalnum() else ():
            firsts = ("0" * width, "1".zfill(width)) if mark.isdigit() else ("a" * width,)
            yield from filter(FIRST_PART.search, (start + first for first in firsts))


def _later_parts(first: str, files: dict[str, Path]) -> list[Path]:
    start = FIRST_PART.split(first)[0]
    length = len(first) - len(start)
    # When `split` runs short of names, it goes on with longer ones: xyz, and then xzaaa.
    mark = rf"[a-z]{{{length}}}|a*z[a-z]+" if first.endswith("a") else rf"[0-9]{{{length},}}"
    form = re.compile(f"{re.escape(start)}(?:{mark})")
    names = sorted((name for name in files if form.fullmatch(name)), key=lambda n: (len(n), n))
    return [
        files[n] for n in names if n != first and files[n].is_file() and not is_bundle(files[n])
    ]


def label_in(path: Path) -> Label | None:
    """None if it is no volume."""
    with suppress(DataError, IsADirectoryError), open(path, "rb") as stream:
        for member in tars.members(stream) if is_bundle(path) else ():
            if member.name in LABEL_NAMES:
                return volumes.parse_label(b"".join(member.chunks), str(path))
            break
    return None


def summary_of(path: Path) -> Summary:
    """What an earlier bundle had: from its tar, any of its volumes or parts, or its index."""
    if path.is_dir():
        path = next((path / name for name in INDEX_NAMES if (path / name).is_file()), path)
    if path.is_file() and (parts := parts_of(path)):
        return _summary_in(_with_the_index(parts))
    if is_index_file(path):
        return summarise(path.read_bytes(), str(path))
    raise UsageError(
        f"{path} is neither a bundle nor a bundle's intact index.",
        hint=f"Give --since an earlier bundle, or the {SMALL_INDEX} that was in it.",
    )


def _with_the_index(parts: list[Path]) -> list[Path]:
    label = label_in(parts[0])
    if not label or label.has_index:
        return parts
    for path in (path for path in fs.children(parts[0].parent) if path.name.endswith("1.tar")):
        if (other := label_in(path)) and other.bundle == label.bundle and other.has_index:
            return [path]
    raise UsageError(
        f"{parts[0]} is part {label.number} of a bundle whose index is only in part 1.",
        hint=f"Give --since part 1, or the {SMALL_INDEX} that was in it.",
    )


def _summary_in(parts: list[Path]) -> Summary:
    with open_joined(parts) as stream:
        for member in tars.members(content_of(stream, parts[0])):
            if member.name in INDEX_NAMES:
                try:
                    return summarise(b"".join(member.chunks), f"{parts[0]}/{member.name}")
                except DataError as error:
                    progress.warn(error.message)
    raise no_index(parts[0])


def no_index(bundle: object) -> DataError:
    message = f"{bundle} is a damaged bundle: it has no readable index."
    return DataError(message, hint="Copy it again.")
