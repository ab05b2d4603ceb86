"""Names that a disk cannot hold, or cannot tell apart, and what to use in their place."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
import unicodedata
from pathlib import Path

from dsfetch import notes
from dsfetch.notes import Code
from dsfetch.text import plural, some

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"|?*]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³])(?= *(\.|$))", re.I)


class SafeNames:
    """Gives each path a name of its own on one disk. Most Linux disks need no change.

    The disk is tested, not the system: Linux mounts FAT and SMB, and macOS has both kinds.
    """

    def __init__(self, scratch: Path) -> None:
        """`scratch` is a private folder on that disk."""
        self._is_strict = not _accepts(scratch, "a?", "a?")
        self._ignores_case = _accepts(scratch, "Case", "cASE")
        self._given: dict[str, str] = {"": ""}
        self._taken: set[str] = set()
        self._changes: list[str] = []

    def __call__(self, path: str) -> str:
        """The name for a clean relative path. It is the same each time."""
        if not (self._is_strict or self._ignores_case or path[1:2] == ":"):
            return path
        if path not in self._given:
            parent, _, name = path.rpartition("/")
            self._given[path] = given = self._free_name(self(parent), name)
            if posixpath.basename(given) != name:
                self._changes.append(f"{path} is {given}")
        return self._given[path]

    def report(self, label: str) -> None:
        if self._changes:
            count, listing = plural(len(self._changes), "name"), some(self._changes, 5)
            text = f"{label}: changed {count} that this disk cannot hold: {listing}."
            notes.add(Code.RENAMED, text)
            self._changes.clear()

    def _free_name(self, parent: str, name: str) -> str:
        if self._is_strict:
            name = _FORBIDDEN.sub("_", name)
            if device := _DEVICE.match(name):
                name = f"{device[0]}_{name[device.end() :]}"
        elif not parent and name[1:2] == ":":  # to Windows, a copy of the cache would name a drive
            name = name.replace(":", "_", 1)
        stem, suffix = posixpath.splitext(name)
        spellings = itertools.chain([name], (f"{stem}_{n}{suffix}" for n in itertools.count(2)))
        paths = (posixpath.join(parent, spelling) for spelling in spellings)
        free = next(path for path in paths if self._key(path) not in self._taken)
        self._taken.add(self._key(free))
        return free

    def _key(self, path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold() if self._ignores_case else path


def _accepts(folder: Path, name: str, other_name: str) -> bool:
    """Whether a file can be made as `name`, and then be found as `other_name`."""
    try:
        (folder / name).touch()
    except OSError:
        return False
    try:
        return os.path.exists(folder / other_name)
    finally:
        (folder / name).unlink()
