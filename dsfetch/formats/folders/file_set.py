"""A folder's files, and those of them that are one split's items."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsfetch import fs, progress
from dsfetch.formats.items import Array
from dsfetch.text import plural, some

_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "dsfetch.toml", "dsfetch.lists")
_ABOUT = re.compile(
    r"(?i)(readme|licen[cs]e|citation|copying|changelog|notice|sha\d+sums|md5sums)"
    r"([._ -][^.]*)?(\.(txt|rst|html|pdf|cff|bib))?"
    r"|.*\.md|(dataset[_-](infos?|metadata|dict)|datapackage|croissant|state)\.json|lock\.mdb"
)
_MOST_NUMBERED_CLASSES = 100_000


class Contents(NamedTuple):
    root: Path
    names: Sequence[str]  # relative, with `/`
    title: str = ""  # the folder's name, unless the cache made that up


class FileSet(NamedTuple):
    root: Path
    names: Sequence[str]
    labels: Array | None = None
    classes: tuple[str, ...] = ()  # none where the labels were numbers already
    columns: Mapping[str, Sequence[str]] = {}  # what else a list says of each file
    highest: int = -1  # of those numbers, in any split
    mode: str = "RGB"

    def labels_or_none(self) -> Array:
        return np.full(len(self.names), -1) if self.labels is None else self.labels

    def class_names(self) -> tuple[str, ...]:
        count = self.highest + 1 if self.highest < _MOST_NUMBERED_CLASSES else 0
        return self.classes or tuple(map(str, range(count)))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def scan(folder: Path) -> Contents:
    return Contents(folder, [name for name, _ in fs.walk_all(folder, is_clutter)], folder.name)


def without_clutter(names: Iterable[str]) -> list[str]:
    suspect = re.compile("|".join([r"(^|/)\.", *map(re.escape, _CLUTTER)])).search
    return [n for n in names if not (suspect(n) and any(map(is_clutter, n.split("/"))))]


def is_about(name: str) -> bool:
    """A README, a licence and the like."""
    return bool(_ABOUT.fullmatch(posixpath.basename(name)))


def report_left_out(root: Path, names: Iterable[str], why: str) -> None:
    if found := [name for name in names if not is_about(name)]:
        progress.warn(f"Left out {plural(len(found), 'file')} of {root}{why}: {some(found, 4)}.")
