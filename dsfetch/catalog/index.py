"""A mirror's or a bundle's index: its entries and its files. It never overrides a pin."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsfetch.catalog.entry import dump_entry, parse_entry
from dsfetch.catalog.tables import Table
from dsfetch.digest import HEX_LENGTHS, is_hex, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.model import Entry, Provenance, inner_path

INDEX_FILE = "index.json"
SUMS_FILE = "SHA256SUMS"
FORMAT = 2
_KEY = "dsfetch_index"


class Listed(NamedTuple):
    sha256: str
    size: int
    dataset: str
    pin: str  # the hex by which clients know it: the sha256, or another hash, cut to 64 digits

    @property
    def algorithm(self) -> str:
        return next((name for name in HEX_LENGTHS if is_hex(self.pin, name)), "sha256")


@dataclass
class Index:
    datasets: dict[str, Entry] = field(default_factory=dict)
    files: dict[str, Listed] = field(default_factory=dict)  # by path
    versions: dict[str, Entry] = field(default_factory=dict)  # the others, by NAME@VERSION
    packs: dict[str, Listed] = field(default_factory=dict)
    # By name: the states of a dataset with no version that have given way to others.
    replaced: dict[str, list[str]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        """Each name's current version comes after its others."""
        return [*self.versions.values(), *self.datasets.values()]

    def add_entry(self, entry: Entry, *, is_current: bool) -> None:
        for table in (self.datasets, self.versions) if entry.addresses else ():
            for key, old in table.items():  # a branch that has moved leaves its old commit
                if old.name == entry.name and old.addresses[:1] and old.version != entry.version:
                    kept = tuple(text for text in old.addresses if text not in entry.addresses[1:])
                    table[key] = old._replace(addresses=kept)
        current = self.datasets.get(entry.name)
        if current and not is_current and current.version != entry.version:
            self.versions[entry.full_name] = entry
            return
        if current and current.version:
            self.versions[current.full_name] = current
        elif current and (earlier := state_of(current)) != (now := state_of(entry)):
            states = [*self.replaced.get(entry.name, ()), earlier]
            self.replaced[entry.name] = [state for state in states if state != now]
        self.versions.pop(entry.full_name, None)
        self.datasets[entry.name] = entry

    def to_json(self) -> bytes:
        current = dict(sorted(self.datasets.items()))
        body: dict[str, Any] = {
            "datasets": {name: dump_entry(entry) for name, entry in current.items()},
            "files": {path: self.files[path]._asdict() for path in sorted(self.files)},
        }
        added = {
            "current": {name: entry.version for name, entry in current.items() if entry.version},
            "versions": {name: dump_entry(entry) for name, entry in self.versions.items()},
            "packs": {path: self.packs[path]._asdict() for path in sorted(self.packs)},
            "replaced": {name: states for name, states in self.replaced.items() if name in current},
        }
        body |= {key: value for key, value in added.items() if value}
        return json.dumps({_KEY: FORMAT, "checksum": _checksum(body), **body}, indent=1).encode()

    def to_sums(self) -> bytes:
        return "".join(f"{self.files[p].sha256}  {p}\n" for p in sorted(self.files)).encode()


def state_of(entry: Entry) -> str:
    return key_of(sorted((file.name, file.pin) for file in entry.files))


def is_index(head: bytes) -> bool:
    return f'"{_KEY}"'.encode() in head


def parse_index(data: bytes, source: str) -> Index:
    try:
        body = json.loads(data)
        version, stated = body.pop(_KEY), body.pop("checksum", None)
        if version > FORMAT:
            raise UsageError(
                f"{source} has format {version}, but this dsfetch reads {FORMAT}.",
                hint="Upgrade dsfetch.",
            )
        # One flipped bit could otherwise become a wrong pin.
        if stated != _checksum(body):
            raise ValueError("its checksum is wrong")
        files = {path: Listed(**listed) for path, listed in body["files"].items()}
        packs = {path: Listed(**listed) for path, listed in body.get("packs", {}).items()}
        for path, listed in (files | packs).items():
            is_sound = is_hex(listed.sha256, "sha256") and is_hex(listed.pin, listed.algorithm)
            if not path or inner_path(path) != path or not is_sound:
                raise ValueError(f"it lists {path!r} wrongly")
        whole, current = Table(body, source), body.get("current", {})

        def entries_in(key: str, current: Mapping[str, str] = {}) -> Iterator[Entry]:
            for name, table in whole.named_tables(key):
                full_name = f"{name}@{current[name]}" if name in current else name
                yield parse_entry(full_name, table, Provenance.BUNDLE)

        # Format 1 has some of the current entries under `later`.
        datasets = {e.name: e for e in (*entries_in("datasets", current), *entries_in("later"))}
        versions = {entry.full_name: entry for entry in entries_in("versions")}
        replaced = {name: list(states) for name, states in body.get("replaced", {}).items()}
        return Index(datasets, files, versions, packs, replaced)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as exc:
        raise DataError(f"{source} is damaged: {exc}.", hint="Write it again.") from exc


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
