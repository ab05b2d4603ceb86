"""A source's files, as the planner sees them: one tree of names, wherever each file lies."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dsfetch import notes
from dsfetch.errors import UsageError
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.notes import Code
from dsfetch.reading.kinds import Kind, by_kind, is_clutter, without_clutter
from dsfetch.store.stamps import Record
from dsfetch.text import plural, some

Records = Mapping[str, Record]  # by each file's name in some folder
_DEEPEST = 200
MOST_WAYS = 4


@dataclass(frozen=True)
class Files:
    """An archive is a folder here, under its own name: `train.zip/cat/1.jpg`."""

    root: Path
    names: Sequence[str]  # relative, with `/`
    label: str = "the folder"  # for messages
    title: str = ""  # the source's own name, which may give its split
    given: frozenset[str] = frozenset()  # the files that the user named one by one
    elsewhere: Mapping[str, tuple[Path, str]] = field(default_factory=dict)  # not under `root`
    # For a folder that is one split: the folders in each of the splits beside it.
    classes_beside: Mapping[str, Sequence[str]] = field(default_factory=dict)
    records: Records = field(default_factory=dict)  # of pinned files, by real name
    unpacked: Mapping[Path, Records] = field(default_factory=dict)  # folders made from archives
    fetch: Callable[[Sequence[str]], list[Path]] | None = None  # if they are not all here yet
    is_a_chosen_part: bool = False

    @cached_property
    def kinds(self) -> defaultdict[Kind, list[str]]:
        return by_kind(self.names)

    def place(self, name: str) -> tuple[Path, str]:
        return self.elsewhere.get(name) or (self.root, name)

    def path(self, name: str) -> Path:
        return self.paths([name])[0]

    def paths(self, names: Sequence[str]) -> list[Path]:
        return self.fetch(names) if self.fetch else [Path(*self.place(name)) for name in names]

    def folder(self, prefix: str) -> Path:
        """Where a folder of these names really is."""
        inner = next((name for name in self.names if name.startswith(f"{prefix}/")), None)
        if inner is None:
            return self.root / prefix
        return Path(*self.place(inner)).parents[inner.count("/") - prefix.count("/") - 1]

    def only(self, purpose: str, *names: str) -> Way:
        """The way to read some files or folders of these by themselves."""
        if self.fetch and "://" in self.label and not names[1:]:
            return Way(purpose, paths=[f"{self.label}/{names[0]}"])
        known = set(self.names)
        paths = [self.path(name) if name in known else self.folder(name) for name in names]
        starts = tuple(f"{name}/" for name in names)
        # Pinned archives share one folder, in which only their names kept their files apart.
        others = (n for n in self.elsewhere if n not in names and not n.startswith(starts))
        folders = (folder for name in others for folder in Path(*self.place(name)).parents)
        if self.records and not set(paths).isdisjoint(folders):
            return Way(f"{purpose}, add the archives again with --no-unpack, and load that.")
        return Way(purpose, paths=paths)

    def each_alone(self, names: Sequence[str]) -> list[Way]:
        return [self.only(f"For {name}", name) for name in names[:MOST_WAYS]]

    def size(self, name: str) -> int:
        with suppress(OSError):
            return os.path.getsize(Path(*self.place(name)))
        return 0

    def unclear(self, doubt: str, names: Iterable[str], *ways: Way, hint: str = "") -> UnclearError:
        return UnclearError(f"{self.label}: {doubt}: {some(list(names), 5)}.", ways, hint=hint)

    def leave_out(self, names: Iterable[str], why: str = "") -> None:
        if found := sorted(names):
            text = f"Left out {plural(len(found), 'file')} of {self.label}{why}: {some(found, 4)}."
            notes.add(Code.LEFT_OUT_FILES, text)


def names_in(folder: Path) -> list[str]:
    """Every file under a folder but its clutter, in name order. Links are followed."""
    names: list[str] = []

    def add(path: str, prefix: str, above: frozenset[tuple[int, int]]) -> None:
        status = os.stat(path)
        if status.st_ino and (status.st_dev, status.st_ino) in above:
            raise UsageError(f"{path} is a link to a folder that holds it.", hint="Remove it.")
        if prefix.count("/") > _DEEPEST:
            message = f"{folder} has folders over {_DEEPEST} deep, which is the limit."
            raise UsageError(message, hint="Give a folder further in.")
        with os.scandir(path) as listing:
            entries = list(listing)
        plain = sorted([entry.name for entry in entries if entry.is_file()])
        names.extend(map(prefix.__add__, without_clutter(plain)))
        others = (e for e in entries if not e.is_file()) if len(plain) < len(entries) else ()
        for entry in sorted((e for e in others if not is_clutter(e.name)), key=lambda e: e.name):
            if not entry.is_dir():
                what = "a link that leads to no file" if entry.is_symlink() else "not a plain file"
                raise UsageError(f"{entry.path} is {what}.", hint="Repair it, or move it away.")
            add(entry.path, f"{prefix}{entry.name}/", above | {(status.st_dev, status.st_ino)})

    add(str(folder), "", frozenset())
    return names


def folders_in(folder: Path) -> list[str]:
    """Nothing if it cannot be listed."""
    with suppress(OSError), os.scandir(folder) as listing:
        return sorted(e.name for e in listing if e.is_dir() and not is_clutter(e.name))
    return []
