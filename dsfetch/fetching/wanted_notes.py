"""The wanted list on disk: a small file for each miss, named for what it says.

Nothing is appended to or locked, so any number of jobs and users can add at once, also on NFS.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.digest import key_of
from dsfetch.fetching.wanted_lines import Line, parse_line
from dsfetch.retention.own_names import own_files
from dsfetch.store.cache import Cache

FOLDER = "wanted"


class MissNote(NamedTuple):
    lines: list[Line]
    as_published: bool = False  # a file's unpacked content is not enough
    lacks_a_secret: bool = False  # so its URLs cannot work as they stand


def write(cache: Cache, note: MissNote) -> Path:
    fields = note._asdict() | {"lines": list(map(str, note.lines))}
    if not (path := cache.folder(FOLDER) / key_of(fields)).exists():
        with fs.atomic_file(path, durable=False) as stream:
            cache.open_to_group(Path(stream.name))
            stream.write(json.dumps(fields).encode())
    return path


def paths(cache: Cache) -> list[Path]:
    return own_files(cache.home, FOLDER)


def everything(cache: Cache) -> Iterator[tuple[Path, MissNote]]:
    """One that is damaged has no lines. One that this user may not read is left out."""
    for path in paths(cache):
        with suppress(FileNotFoundError, PermissionError):
            yield path, _parse(path.read_bytes())


def _parse(data: bytes) -> MissNote:
    with suppress(ValueError, TypeError, AttributeError):
        note = MissNote(**json.loads(data))
        return note._replace(lines=list(filter(None, (parse_line(str(x)) for x in note.lines))))
    return MissNote([])
