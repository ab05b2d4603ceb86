"""A mirror's list of names. From it a client learns what a lab has, without the whole index.

The list has a few facts about each dataset, and a key for each of its versions. A key is the
sha256 of that version's entry, which is a file of its own.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from dsfetch.catalog import trust
from dsfetch.catalog.entry import dump_entry
from dsfetch.catalog.file_list import LONG_FROM
from dsfetch.catalog.index import Index
from dsfetch.catalog.lab_folder import Edition, Listing
from dsfetch.catalog.lookup.prebuilt import row_of, short_key, sites_in
from dsfetch.catalog.lookup.url_normalisation import url_key
from dsfetch.catalog.registry import shipped_entry
from dsfetch.catalog.tables import Table
from dsfetch.digest import is_hex
from dsfetch.errors import DataError
from dsfetch.model import Entry, Provenance, is_dataset_name, is_version

NAMES_PATH = "by-hash/names.json"
ENTRIES_PATH = "by-hash/entries/"
FORMAT_KEY, FORMAT = "dsfetch_names", 1


def name_files(index: Index) -> dict[str, bytes]:
    """By path: each entry, and last the list. Built-in datasets and hubs' listings are left out."""
    files: dict[str, bytes] = {}
    datasets: dict[str, Any] = {}
    for entry in reversed(index.entries):  # each name's current version comes first
        if entry.provenance is Provenance.HUB or is_built_in(entry):
            continue
        data = as_bytes(dump_entry(entry))
        files[ENTRIES_PATH + (key := hashlib.sha256(data).hexdigest())] = data
        is_current = entry.name not in datasets
        if is_current:
            datasets[entry.name] = {"row": row_of(entry), "versions": []}
        versions = datasets[entry.name]["versions"]
        versions.append({"version": entry.version, "key": key} | _urls_of(entry, versions))
    return files | {NAMES_PATH: as_bytes({FORMAT_KEY: FORMAT, "datasets": datasets})}


def parse_names(data: bytes) -> list[Listing]:
    try:
        table = Table(json.loads(data), "its list of names")
        if table.values[FORMAT_KEY] > FORMAT:
            raise DataError("Its list of names needs a newer dsfetch.", hint="Upgrade dsfetch.")
        return [_listing(*named) for named in table.named_tables("datasets")]
    except (ValueError, LookupError, TypeError, RecursionError) as exc:
        raise DataError("Its list of names is damaged.", hint="Write it again.") from exc


def _listing(name: str, table: Table) -> Listing:
    editions = [
        Edition(one.text("version"), one.text("key"), one.texts("sites"), one.texts("urls"))
        for one in table.tables("versions")
    ]
    are_sound = (is_hex(e.key, "sha256") and is_version(e.version or "none") for e in editions)
    if not (is_dataset_name(name) and editions and all(are_sound)):
        raise ValueError(name)
    facts = table.table("row")
    row: dict[str, Any] = {"name": name, "variants": list(facts.texts("variants"))}
    row |= {key: facts.text(key) for key in ("kind", "description", "licence")}
    row |= {key: facts.get(key, bool, False) for key in ("size_is_exact", "gated")}
    return Listing(name, row | {"size": facts.get("size", int, 0)}, editions)


def as_bytes(table: Any) -> bytes:
    """The order of keys is kept: the first variant is the default."""
    return json.dumps(table, separators=(",", ":")).encode()


def is_built_in(entry: Entry) -> bool:
    """Also a copy of one, in which files that had no pin may have got one."""
    if trust.is_shipped(entry.provenance):
        return True
    if entry.version or not (shipped := shipped_entry(entry.name)):
        return False
    known = {file.name: file for file in shipped.files}
    return all(
        file.name in known
        and (known[file.name].pin == file.pin or not trust.has_pin(known[file.name]))
        for file in entry.files
    )


def _urls_of(entry: Entry, newer: Iterable[dict[str, Any]]) -> dict[str, list[str]]:
    """Enough to tell which entries may pin a URL. Of long lists, only the current one counts."""
    pinned = [file for file in entry.files if file.urls and trust.has_pin(file)]
    if len(pinned) >= LONG_FROM:
        return {} if newer else {"sites": sorted(sites_in(pinned))}
    keys = {short_key(key) for file in pinned for key in map(url_key, file.urls) if key}
    keys.difference_update(*(version.get("urls", ()) for version in newer))
    return {"sites": sorted(sites_in(pinned)), "urls": sorted(keys)} if keys else {}
