"""A bundle in volumes: what goes in each, and the label by which each can be imported alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.index import SMALL_INDEX, SUMS_FILE, Index
from dsfetch.digest import ALGORITHMS, HEX_LENGTHS, is_hex, is_key, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.mirror import tars
from dsfetch.model import is_dataset_name, is_version

LABEL, LABEL_COPY = "volume.json", "volume.copy.json"
MOST_VOLUMES = 99_999
_FORMAT, _KEY = 1, "dsfetch_volume"
_FAT32 = (1 << 32) - 1  # its largest file, which is what people mean by 4G
_LARGEST_FILE = 1 << 50
_LEAST_PIECE = 4096
_REPEATED_INDEX = 64 << 10  # a larger index is only in the first volume
_LABEL_HEAD = 512  # bytes, at most, of a label with no items


class Item(NamedTuple):
    """A file that a bundle carries, or one piece of it."""

    path: str
    sha256: str  # of the whole file
    size: int
    dataset: str
    is_gated: bool
    algorithms: tuple[str, ...]  # those that pins need beside sha256
    start: int
    stop: int
    piece_sha256: str = ""

    @property
    def is_piece(self) -> bool:
        return self.stop - self.start < self.size

    @property
    def member(self) -> str:
        """Pieces sort in their order, so that `cat` can join them."""
        return f"{self.path}.{self.start:015}" if self.is_piece else self.path

    @property
    def member_sha256(self) -> str:
        return self.piece_sha256 or self.sha256


class Label(NamedTuple):
    bundle: str  # a key, which all volumes of one bundle share
    number: int
    total: int
    has_index: bool
    incomplete: str  # as in the index
    items: list[Item]

    def to_json(self) -> bytes:
        return json.dumps({_KEY: _FORMAT, "checksum": key_of(*self), **self._asdict()}).encode()


def whole_name(member: str) -> str:
    """The file that a member is named as a piece of. Empty for any other name."""
    found = re.fullmatch(r"(.+)\.[0-9]{15}", member)
    return found[1] if found else ""


def items_of(index: Index) -> list[Item]:
    """Each file that an index lists, whole."""
    algorithms: dict[int, set[str]] = {}
    for listed in index.files.values():
        algorithms.setdefault(listed.size, set()).add(listed.algorithm)
    # The index tells the usual hashes by their length. Others are known only from the entries.
    for file in (file for entry in index.entries for file in entry.files):
        if "sha256" not in file.hashes and file.pin.algorithm in ALGORITHMS.keys() - HEX_LENGTHS:
            for size in algorithms if file.size is None else algorithms.keys() & {file.size}:
                algorithms[size].add(file.pin.algorithm)
    others = {size: tuple(sorted(names - {"sha256"})) for size, names in algorithms.items()}
    gated = {entry.name for entry in index.entries if entry.is_marked_gated}
    names = {name: entry.full_name for name, entry in index.datasets.items()}
    return [
        Item(
            path, sha256, size, names.get(dataset, dataset), dataset in gated, others[size], 0, size
        )
        for path, (sha256, size, dataset, _) in index.files.items()
    ]


def is_label(head: bytes) -> bool:
    return f'"{_KEY}"'.encode() in head


def parse_label(data: bytes, source: str) -> Label:
    try:
        body = json.loads(data)
        if body.pop(_KEY) > _FORMAT:
            raise UsageError(f"{source} has a newer format.", hint="Upgrade dsfetch.")
        stated, label = body.pop("checksum"), Label(**body)
        if stated != key_of(*label):
            raise ValueError("its checksum is wrong")
        if not is_key(label.bundle) or not _rise(1, label.number, label.total, MOST_VOLUMES):
            raise ValueError("its numbers are wrong")
        return label._replace(items=[_checked(Item(*row)) for row in body["items"]])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as exc:
        raise DataError(f"{source} is damaged: {exc}.", hint="Copy it again.") from exc


def _checked(item: Item) -> Item:
    name, at, version = item.dataset.partition("@")
    if not (
        isinstance(item.path, str)
        and _rise(0, item.start, item.stop, item.size, _LARGEST_FILE)
        and is_hex(item.sha256, "sha256")
        and is_hex(item.member_sha256, "sha256")
        and item.is_piece == bool(item.piece_sha256)
        and is_dataset_name(name)
        and (is_version(version) or not at)
        and ALGORITHMS.keys() >= set(item.algorithms)
    ):
        raise ValueError(f"it lists {item.path!r} wrongly")
    return item


def _rise(*numbers: int) -> bool:
    return all(type(number) is int for number in numbers) and list(numbers) == sorted(numbers)


def repeats_index(index_size: int, limit: int) -> bool:
    return index_size <= min(_REPEATED_INDEX, limit // 8)


def plan(items: list[Item], index_size: int, limit: int) -> list[list[Item]]:
    """What each volume of at most `limit` bytes holds. Only what fits in none is cut."""
    limit = _FAT32 if limit == _FAT32 + 1 else limit
    costs = [_overhead(item) for item in items]
    frame = _frame()
    index = tars.padded(index_size)
    smallest = frame + index + _piece_overhead(items, costs) + _LEAST_PIECE
    data = sum(costs) + sum(item.size for item in items)
    smallest += 2 * data // MOST_VOLUMES
    if limit < smallest:
        raise UsageError(
            f"Volumes of {limit:,} bytes are too small for this bundle and its index.",
            hint=f"The smallest that works is --volume {-(-smallest // 1024)}k.",
        )
    empty = limit - frame - (index if repeats_index(index_size, limit) else 0)
    volumes: list[list[Item]] = [[]]
    room = limit - frame - index
    for item, cost in zip(items, costs, strict=True):
        if (whole := cost + tars.padded(item.size)) <= empty:
            if whole > room:
                volumes.append([])
                room = empty
            volumes[-1].append(item)
            room -= whole
            continue
        cost, start = _overhead(_last_piece(item)), 0
        while start < item.size:
            if room - cost < _LEAST_PIECE:
                volumes.append([])
                room = empty
            stop = min(item.size, start + (room - cost) // tars.BLOCK * tars.BLOCK)
            volumes[-1].append(item._replace(start=start, stop=stop))
            room -= cost + tars.padded(stop - start)
            start = stop
    if len(volumes) > MOST_VOLUMES:
        raise UsageError(f"That makes {len(volumes):,} volumes.", hint="Give a larger --volume.")
    return volumes


def sums(lines: Iterable[tuple[str, str]]) -> bytes:
    """From each name and its sha256."""
    return "".join(f"{sha256}  {name}\n" for name, sha256 in lines).encode()


def _frame() -> int:
    """At most this much of a volume is neither an item's nor the index."""
    own = (LABEL, LABEL_COPY, SMALL_INDEX, SUMS_FILE)
    headers_and_padding = (2 * len(own) - 1) * tars.BLOCK
    listed = len(sums((name, "0" * 64) for name in own))
    return headers_and_padding + 2 * _LABEL_HEAD + listed + len(tars.END)


def _overhead(item: Item) -> int:
    """Its header, its line of SHA256SUMS, and its row in both labels."""
    line, row = sums([(item.member, item.sha256)]), json.dumps(item) + ", "
    return len(tars.header(item.member, item.size)) + len(line) + 2 * len(row)


def _last_piece(item: Item) -> Item:
    """No piece of it has a longer row."""
    return item._replace(start=item.size, piece_sha256=item.sha256)


def _piece_overhead(items: list[Item], costs: list[int]) -> int:
    large = (_last_piece(item) for item in items if item.size > _LEAST_PIECE)
    return max([0, *costs, *map(_overhead, large)])


def path_of(out: Path, number: int, total: int) -> Path:
    """`in.001.tar` for `in.tar`. With the number last, it would look like the work of `split`."""
    return out.with_name(f"{_stem(out)}.{number:0{max(3, len(str(total)))}}.tar")


def paths_at(out: Path) -> list[Path]:
    """The files that are named like volumes of `out`."""
    form = re.compile(re.escape(_stem(out)) + r"\.\d{3,5}\.tar")
    return [path for path in fs.children(out.parent) if form.fullmatch(path.name)]


def _stem(out: Path) -> str:
    return out.stem if out.suffix.lower() == ".tar" else out.name
