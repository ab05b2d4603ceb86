"""What a cache knows of one lab: a mirror that the user named, with datasets of its own.

Each lab has its own folder, so one lab's name never means another's data. Nothing here connects.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch import fs
from dsfetch.digest import key_of
from dsfetch.model import loose
from dsfetch.text import without_login

LABS_FOLDER = "labs"  # in a cache
NAMES_FILE = "names.txt"
TAKEN = "+taken.json"  # after a loose name


class Edition(NamedTuple):
    """One version of a dataset, with the pins that it has now."""

    version: str
    key: str
    sites: Sequence[str] = ()  # of the URLs that it pins
    urls: Sequence[str] = ()  # their short keys; none if there are very many


class Listing(NamedTuple):
    """What a lab said of a name, when it was last asked."""

    name: str
    row: dict[str, Any]  # for `list`
    editions: list[Edition]  # the current one first

    @property
    def versions(self) -> list[str]:
        """The current one last."""
        current, *others = (one.version for one in self.editions)
        return list(filter(None, [*reversed(others), current]))

    def edition(self, version: str) -> Edition | None:
        """With no version, the current one."""
        wanted = version.casefold()
        return next((e for e in self.editions if wanted in ("", e.version.casefold())), None)

    def label(self, edition: Edition) -> str:
        return f"{self.name}@{edition.version}" if edition.version else self.name


class Taken(NamedTuple):
    """What a lab's name means in this cache. It changes only when the user asks."""

    name: str
    keys: dict[str, str]  # by version
    current: str | None = None  # the version that the bare name means, once that has been used


class LabFolder:
    def __init__(self, url: str, roots: Sequence[Path], key: str = "") -> None:
        """`roots` are the caches, with the writable one last."""
        from dsfetch.redaction import without_secrets

        self.url, self._shown_url = url, without_secrets(without_login(url)).url
        self.name = f"{LABS_FOLDER}/{key or key_of(self._shown_url)}"
        self._folders = [root / self.name for root in reversed(roots)]
        self.unsaved = b""  # the names, where the cache could not take them

    @classmethod
    def all_in(cls, roots: Sequence[Path]) -> Iterator[LabFolder]:
        """Each lab that the writable cache has known, whoever named it. They cannot be asked."""
        for path in fs.children(roots[-1] / LABS_FOLDER):
            yield cls("", roots, path.name)

    @property
    def title(self) -> str:
        """As the user would type it."""
        if not self.url.startswith("file:"):
            return self._shown_url
        from urllib.request import url2pathname

        return os.path.normpath(url2pathname(self.url.removeprefix("file://")))

    def path(self, file: str) -> Path:
        """Where a cache has it; or else, where to write it."""
        paths = [folder / file for folder in self._folders]
        return next(filter(os.path.exists, paths), paths[0])

    @property
    def age(self) -> float:
        """The seconds since the lab last answered."""
        with suppress(OSError):
            return time.time() - os.path.getmtime(self.path(NAMES_FILE))
        return float("inf")

    @property
    def stamp(self) -> str:
        return self.names_file().partition(b"\n")[0].decode(errors="replace")

    def names_file(self) -> bytes:
        with suppress(OSError):
            return self.unsaved or self.path(NAMES_FILE).read_bytes()
        return b""

    def listing(self, name: str) -> Listing | None:
        start = f"\n{loose(name)}\t".encode(errors="replace")
        return _listing_in(self.names_file().partition(start)[2].partition(b"\n")[0])

    def listings(self) -> Iterator[Listing]:
        lines = self.names_file().split(b"\n")[1:]
        return filter(None, (_listing_in(line.partition(b"\t")[2]) for line in lines))

    def taken(self, name: str) -> Taken | None:
        with suppress(OSError, ValueError, TypeError):
            if loose(name).replace(".", "").isalnum():
                spelling, keys, current = json.loads(self.path(loose(name) + TAKEN).read_bytes())
                keys = {v: k for v, k in dict(keys).items() if self.path(f"{k}.toml").exists()}
                return Taken(spelling, keys, current if current in keys else None)
        return None

    def taken_names(self) -> set[str]:
        files = (path.name for folder in self._folders for path in fs.children(folder))
        return {file.removesuffix(TAKEN) for file in files if file.endswith(TAKEN)}


def dump_names(stamp: str, listings: Sequence[Listing]) -> bytes:
    """A line for each name, so that a warm load parses only its own."""
    lines = (f"{loose(one.name)}\t{json.dumps(one)}" for one in listings)
    return "\n".join([stamp, *lines]).encode()


def _listing_in(line: bytes) -> Listing | None:
    with suppress(ValueError, TypeError):
        name, row, editions = json.loads(line)
        return Listing(name, row, [Edition(*one) for one in editions])
    return None
