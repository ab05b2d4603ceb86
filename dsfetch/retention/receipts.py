"""How each file came. Eviction drops no file that lacks a receipt, whatever URLs its entry has.

`receipts` in the cache gets a line for each download: the sha256, a key of the URL, and a key of
the host's ETag or date. A line that is lost only makes a file stay. Lines that start with `online`
say when that was, and in which copy of the cache.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from dsfetch import fs
from dsfetch.digest import key_of
from dsfetch.model import Route
from dsfetch.store.cache import Cache
from dsfetch.text import without_login

FILE = "receipts"
# In place of a URL's key. A mirror keeps its earlier versions, and a plain URL does not.
_MIRROR, _FOLDER, _MOVED = "mirror", "folder", "moved"
_NO_VERSION = "-"
_ONLINE, _ONLINE_LASTS = "online", 3600  # seconds
_SPARE_LINES = 1000


def note(cache: Cache, downloads: Iterable[tuple[str, Route, str]]) -> None:
    """Each is a sha256, the route that gave it, and that reply's version."""
    rows = [
        (sha256, _key(route), key_of(version) if version else _NO_VERSION)
        for sha256, route, version in downloads
    ]
    with suppress(OSError):
        if any(url != _FOLDER for _, url, _ in rows):
            rows.append((_ONLINE, _copy_of(cache), str(int(time.time()))))
        _append(cache, "".join(f"\n{' '.join(row)}" for row in rows).encode())


class Receipts:
    def __init__(self, data: bytes) -> None:
        self._of = defaultdict[str, dict[str, str]](dict)  # by sha256: each URL's version
        self._latest: dict[str, str] = {}  # what each URL last gave
        self._online = "", ""
        for fields in map(str.split, data.decode("latin-1").split("\n")):
            if len(fields) != 3:
                continue
            sha256, url, version = fields
            if sha256 == _ONLINE:
                self._online = url, version
                continue
            if url == _FOLDER:  # the host that once gave it may be out of reach by now
                self._of.pop(sha256, None)
            elif version != _NO_VERSION or url not in self._of[sha256]:
                self._of[sha256][url] = version
            self._latest[url] = sha256

    @classmethod
    def read(cls, cache: Cache) -> Receipts:
        with suppress(OSError):
            return cls((cache.home / FILE).read_bytes())
        return cls(b"")

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._of

    def __iter__(self) -> Iterator[str]:
        return iter(self._of)

    def came_by_its_url(self, sha256: str) -> bool:
        """And not only from a mirror."""
        return bool(self._of.get(sha256, {}).keys() - {_MIRROR})

    def are_from(self, cache: Cache) -> bool:
        """Whether the last download was to this copy of the cache."""
        return self._online[0] == _copy_of(cache)

    def was_online(self, cache: Cache) -> bool:
        """Lately. Or else the cache may have been carried to where there is no network."""
        at = self._online[1]
        return self.are_from(cache) and at.isdigit() and abs(time.time() - int(at)) < _ONLINE_LASTS

    def has_moved(self, sha256: str) -> bool:
        """Whether each URL that gave it has since given another file."""
        return not any(self._still_gives(url, sha256) for url in self._of.get(sha256, ()))

    def fits(self, sha256: str, version: str) -> bool:
        """False if it came under another ETag or date."""
        known = set(self._of.get(sha256, {}).values()) - {_NO_VERSION}
        return not (known and version) or key_of(version) in known

    def about(self, hashes: Iterable[str]) -> bytes:
        return (
            " ".join([_ONLINE, *self._online]).encode()
            + "".join(
                f"\n{sha256} {url if self._still_gives(url, sha256) else _MOVED} {version}"
                for sha256 in hashes
                for url, version in self._of.get(sha256, {}).items()
            ).encode()
        )

    def _still_gives(self, url: str, sha256: str) -> bool:
        return url == _MIRROR or (url != _MOVED and self._latest[url] == sha256)


def shorten(cache: Cache, wanted: Collection[str], since: int) -> None:
    """Keep the receipts of `wanted`, and all that were written after the `size` was `since`."""
    with suppress(OSError), open(path := cache.home / FILE, "rb") as old:
        data = old.read(since)
        if not wanted:
            fs.remove(path)
        elif data.count(b"\n") > 4 * len(wanted) + _SPARE_LINES:
            with fs.atomic_file(path) as new:
                cache.open_to_group(path.with_name(os.path.basename(new.name)))
                new.write(Receipts(data).about(wanted))
        else:
            return
        _append(cache, old.read())


def size(cache: Cache) -> int:
    with suppress(OSError):
        return (cache.home / FILE).stat().st_size
    return 0


def _copy_of(cache: Cache) -> str:
    return str(os.stat(cache.home).st_ino)


def _key(route: Route) -> str:
    if route.url.startswith("file:"):
        return _FOLDER
    return _MIRROR if route.by_hash else key_of(without_login(route.url))


def _append(cache: Cache, data: bytes) -> None:
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | fs.BINARY | fs.NO_LINK
    while data:
        with open(os.open(path := cache.home / FILE, flags, 0o666), "wb", buffering=0) as stream:
            cache.open_to_group(path)
            stream.write(data)
            if os.fstat(stream.fileno()).st_nlink:  # or else `shorten` has just replaced it
                return
