"""A mirror's or a bundle's index: its entries and its files. It never overrides a pin."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsfetch.catalog.entry import dump_entry, has_later_keys, parse_entry
from dsfetch.catalog.tables import Table
from dsfetch.digest import HEX_LENGTHS, is_hex
from dsfetch.errors import DataError, UsageError
from dsfetch.model import Dataset, inner_path

INDEX_FILE = "index.json"
SUMS_FILE = "SHA256SUMS"
FORMAT = 1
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
    datasets: dict[str, Dataset] = field(default_factory=dict)
    files: dict[str, Listed] = field(default_factory=dict)  # by path
    # These have keys of their own in the file, which older clients pass over.
    versions: dict[str, Dataset] = field(default_factory=dict)  # the others, by NAME@VERSION
    packs: dict[str, Listed] = field(default_factory=dict)

    @property
    def entries(self) -> list[Dataset]:
        """Each name's current version comes after its others."""
        return [*self.versions.values(), *self.datasets.values()]

    def add_entry(self, entry: Dataset, *, is_current: bool) -> None:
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
        self.versions.pop(entry.full_name, None)
        self.datasets[entry.name] = entry

    def to_json(self) -> bytes:
        current = dict(sorted(self.datasets.items()))
        later = {entry.full_name: entry for entry in current.values() if has_later_keys(entry)}
        body: dict[str, Any] = {
            "datasets": {n: dump_entry(e) for n, e in current.items() if e.full_name not in later},
            "files": {path: self.files[path]._asdict() for path in sorted(self.files)},
        }
        added = {
            "current": {name: entry.version for name, entry in current.items() if entry.version},
            "versions": {name: dump_entry(entry) for name, entry in self.versions.items()},
            "later": {name: dump_entry(entry) for name, entry in later.items()},
            "packs": {path: self.packs[path]._asdict() for path in sorted(self.packs)},
        }
        body |= {key: value for key, value in added.items() if value}
        return json.dumps({_KEY: FORMAT, "checksum": _checksum(body), **body}, indent=1).encode()

    def to_sums(self) -> bytes:
        return "".join(f"{self.files[p].sha256}  {p}\n" for p in sorted(self.files)).encode()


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
        datasets = {
            name: parse_entry(f"{name}@{current[name]}" if name in current else name, table)
            for name, table in whole.named_tables("datasets")
        }
        versions = {
            name: parse_entry(name, table) for name, table in whole.named_tables("versions")
        }
        later = (parse_entry(name, table) for name, table in whole.named_tables("later"))
        datasets |= {entry.name: entry for entry in later}
        return Index(datasets, files, versions, packs)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as exc:
        raise DataError(f"{source} is damaged: {exc}.", hint="Write it again.") from exc


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
