"""A mirror's or a bundle's index: its entries and its files. It never overrides a pin."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsfetch import fs
from dsfetch.catalog.entry import dump_entry, parse_entry
from dsfetch.catalog.tables import Table
from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, HEX_LENGTHS, is_hex, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.model import Entry, FileSpec, Provenance, inner_path

INDEX_FILE = "index.json"
SMALL_INDEX = "index.json.gz"
SUMS_FILE = "SHA256SUMS"
FORMAT = 2
_KEY = "dsfetch_index"
# A compressed index may be a stranger's. Hashes do not compress, so real ones shrink far less.
_ALWAYS_INFLATED, _MOST_INFLATION = 16 << 20, 50
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
)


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
    # The rest is only in bundles.
    earlier: set[str] = field(default_factory=set)  # the pins that are left to an earlier bundle
    follows: dict[str, list[str]] = field(default_factory=dict)  # by name: its earlier editions
    incomplete: str = ""  # a key for the command that wrote it, if that could not get everything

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

    def to_json(self, *, indent: int | None = 1) -> bytes:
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
            # A digit for each piece of an entry, which takes far less room than its hash.
            "earlier": {
                entry.full_name: "".join(
                    "1" if piece.pin.hex[:64] in self.earlier else "0" for piece in _pieces(entry)
                )
                for entry in (self.entries if self.earlier else ())
            },
            "follows": self.follows,
            "incomplete": self.incomplete,
        }
        body |= {key: value for key, value in added.items() if value}
        return json.dumps(
            {_KEY: FORMAT, "checksum": _checksum(body), **body}, indent=indent
        ).encode()

    def to_sums(self) -> bytes:
        return "".join(f"{self.files[p].sha256}  {p}\n" for p in sorted(self.files)).encode()


class Summary(NamedTuple):
    """What a later bundle needs to know about an earlier one."""

    pins: set[str]  # as `Listed` has them: of its own files, and of those that it left out
    editions: dict[str, list[str]]  # by name: the current one, and those before it
    incomplete: str


def edition_of(entry: Entry) -> str:
    """Its version or, with none, a key for its files."""
    pins = ((f.name, "" if FIRST_DOWNLOAD in f.hashes else f.pin.hex) for f in entry.files)
    return _edition(entry.version, pins)


def _edition(version: str, pins: Iterable[tuple[str, str]]) -> str:
    return f"@{version}" if version else key_of(sorted(map(" ".join, pins)))


def _pieces(entry: Entry) -> Iterator[FileSpec]:
    return (piece for file in entry.files for piece in (file, *file.contents))


def state_of(entry: Entry) -> str:
    return key_of(sorted((file.name, file.pin) for file in entry.files))


def is_index(head: bytes) -> bool:
    return f'"{_KEY}"'.encode() in head


def compressed(data: bytes) -> bytes:
    """In a form that `parse_index` accepts, however well it compresses."""
    packed = gzip.compress(data, 1, mtime=0)  # higher levels gain little on hashes
    return packed if len(data) <= _most_inflated(packed) else gzip.compress(data, 0, mtime=0)


def _most_inflated(packed: bytes) -> int:
    return max(_ALWAYS_INFLATED, _MOST_INFLATION * len(packed))


@contextmanager
def _body_of(data: bytes, source: str) -> Iterator[dict[str, Any]]:
    """An index as JSON. Whatever in it is not as expected is a DataError."""
    try:
        if data.startswith(b"\x1f\x8b"):
            limit = _most_inflated(data)
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
                data = b"".join(fs.take(stream, limit + 1))  # type: ignore[arg-type]
            if len(data) > limit:
                raise ValueError("it unpacks to more than an index can")
        body = json.loads(data)
        if (version := body.pop(_KEY)) > FORMAT:
            raise UsageError(
                f"{source} has format {version}, but this dsfetch reads {FORMAT}.",
                hint="Upgrade dsfetch.",
            )
        yield body
    except _DAMAGE as exc:
        raise DataError(f"{source} is damaged: {exc}.", hint="Write it again.") from exc


def summarise(data: bytes, source: str) -> Summary:
    """Many times quicker than `parse_index`. A damaged hash only makes a file travel again."""

    def pin(file: dict[str, str]) -> str:
        return file.get("sha256") or next((file[name] for name in ALGORITHMS if name in file), "")

    with _body_of(data, source) as body:
        pins = {listed[key] for listed in body["files"].values() for key in ("sha256", "pin")}
        current, editions = body.get("current", {}), _follows(body)
        tables = dict(body.get("versions", {}))
        for name, table in (body["datasets"] | body.get("later", {})).items():
            tables[f"{name}@{current[name]}" if name in current else name] = table
            files = ((file["name"], pin(file)) for file in table["files"])
            editions.setdefault(name, []).append(_edition(current.get(name, ""), files))
        for name, digits in body.get("earlier", {}).items():
            pieces = (
                p for file in tables[name]["files"] for p in (file, *file.get("contents", ()))
            )
            pins.update(
                pin(p)[:64] for p, digit in zip(pieces, digits, strict=True) if digit == "1"
            )
        return Summary(pins, editions, body.get("incomplete", ""))


def _follows(body: dict[str, Any]) -> dict[str, list[str]]:
    return {name: list(map(str, own)) for name, own in body.get("follows", {}).items()}


def parse_index(data: bytes, source: str) -> Index:
    with _body_of(data, source) as body:
        stated = body.pop("checksum", None)
        # One flipped bit could otherwise become a wrong pin.
        if stated != _checksum(body):
            raise ValueError("its checksum is wrong")
        files = {path: Listed(**listed) for path, listed in body["files"].items()}
        packs = {path: Listed(**listed) for path, listed in body.get("packs", {}).items()}
        for path, listed in (files | packs).items():
            is_sound = is_hex(listed.sha256, "sha256") and is_hex(listed.pin, listed.algorithm)
            is_sound = is_sound and type(listed.size) is int and listed.size >= 0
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
        index = Index(datasets, files, versions, packs, replaced, follows=_follows(body))
        for entry in index.entries:
            if digits := body.get("earlier", {}).get(entry.full_name):
                marked = zip(_pieces(entry), digits, strict=True)
                index.earlier.update(piece.pin.hex[:64] for piece, digit in marked if digit == "1")
        return index


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
