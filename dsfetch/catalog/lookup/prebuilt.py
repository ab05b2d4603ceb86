"""The index of the shipped entries, which is built ahead so that few of them need to be parsed.

It says which entries may hold a key. The entries themselves decide, so keys can be short.
"""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from dsfetch.catalog.lookup.candidates import plain_name, traits_of
from dsfetch.catalog.lookup.url_normalisation import related_sites, site_in, url_key
from dsfetch.catalog.settings import SHIPPED
from dsfetch.model import Entry, FileSpec, LongList

PATH = SHIPPED / "registry" / "index.json"
SITES_PATH = PATH.with_name("sites.txt")  # apart, since `run` needs only these to start


class Prebuilt:
    def __init__(self, tables: dict[str, Any]) -> None:
        self.rows: dict[str, dict[str, Any]] = tables["rows"]  # for `list`, of the wider entries
        self._tables = tables

    @cached_property
    def traits(self) -> dict[str, set[str]]:
        """By algorithm."""
        return {name: set(words.split()) for name, words in self._tables["traits"].items()}

    def entries_with(self, key: str) -> list[str]:
        return self._by_key.get(short_key(key), [])

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, keys in self._tables["keys"].items():
            for key in keys.split():
                names.setdefault(key, []).append(name)
        return names


@cache
def shipped_index() -> Prebuilt:
    return Prebuilt(json.loads(PATH.read_bytes()))


def shipped_sites() -> set[str]:
    return set(SITES_PATH.read_text("utf-8").split())


def keys_of(file: FileSpec, *, is_wider: bool) -> Iterator[tuple[str, FileSpec]]:
    """The hashes and names by which a file and its contents are looked up."""
    for piece in (file, *file.contents):
        yield from ((value, piece) for value in piece.hashes.values())
        # In the wider registry, names such as train.csv are too common to mean anything.
        if piece.sha256_start or not is_wider:
            yield f"={plain_name(piece.name)}", piece


def sites_in(files: Iterable[FileSpec]) -> set[str]:
    urls = files.hosts() if isinstance(files, LongList) else (u for f in files for u in f.urls)
    starts = {"/".join(url.split("/")[:3]) for url in urls}
    return {site for start in starts for site in related_sites(site_in(start))} - {""}


def row_of(entry: Entry) -> dict[str, Any]:
    """What `list` says of an entry, whatever the cache holds. The size is a plain `get`'s."""
    if isinstance(files := entry.choose().select(), LongList):
        size, is_exact = files.size or 0, files.size is not None
    else:
        size, is_exact = sum(f.size or 0 for f in files), all(f.size is not None for f in files)
    return {
        "name": entry.name,
        "kind": entry.kind,
        "description": entry.description,
        "licence": entry.licence,
        "size": size,
        "size_is_exact": is_exact,
        "variants": list(entry.variants),
        "gated": entry.is_marked_gated,
    }


def build_sites(entries: Iterable[Entry]) -> str:
    sites = sites_in(file for entry in entries for file in entry.files)
    return "".join(f"{site}\n" for site in sorted(sites))


def build(main: list[Entry], wider: list[Entry]) -> str:
    """The text of the index, with a line for each entry so that changes are easy to review."""
    keys: defaultdict[str, set[str]] = defaultdict(set)
    traits: defaultdict[str, set[str]] = defaultdict(set)
    for is_wider, entries in ((False, main), (True, wider)):
        for name, file in ((entry.name, file) for entry in entries for file in entry.files):
            keys[name].update(key for key, _ in keys_of(file, is_wider=is_wider))
            keys[name].update(filter(None, map(url_key, file.urls)))
            for piece in (file, *file.contents):
                found = traits_of(piece, is_content=piece is not file, is_wider=is_wider)
                traits[piece.pin.algorithm].update(found)
    tables: dict[str, dict[str, Any]] = {
        "traits": {name: " ".join(sorted(traits[name])) for name in sorted(traits)},
        "keys": {name: " ".join(sorted(map(short_key, own))) for name, own in keys.items()},
        "rows": {entry.name: row_of(entry) for entry in wider},
    }
    parts = []
    for title, table in tables.items():
        lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in table.items())
        parts.append(f'"{title}": {{\n' + ",\n".join(lines) + "\n}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


def short_key(key: str) -> str:
    return f"{zlib.crc32(key.encode(errors='replace')):08x}"
