"""A plan: all that is needed to read each split, with nothing left to guess."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from dsfetch.notes import Note

if TYPE_CHECKING:
    from dsfetch.formats.entries.listed import Published
    from dsfetch.formats.file_sets import FileSet
    from dsfetch.formats.items import Items
    from dsfetch.formats.samples import Samples
    from dsfetch.formats.tables.dialect import Dialect


@dataclass(frozen=True)
class ItemFiles:
    """Each item is a file."""

    kind: Literal["pictures", "sounds", "texts"]
    files: FileSet
    encoding: str | None = None
    other_encoding: str = "utf-8"  # with no `encoding`: that of the texts that are not Unicode


@dataclass(frozen=True)
class Delimited:
    shards: Mapping[Path, Dialect]
    peers: Sequence[Mapping[Path, Dialect]] = ()  # the other splits, which get the same types


@dataclass(frozen=True)
class Text:
    """JSON, or a row for each line. Each shard has its encoding."""

    kind: Literal["json", "lines"]
    shards: Mapping[Path, str]
    peers: Sequence[Mapping[Path, str]] = ()


@dataclass(frozen=True)
class Parquet:
    shards: Mapping[Path, Mapping[str, str]]  # each with the columns that its folders' names give


class Shard(Protocol):
    """A full description of one file of images, as the modules of `formats` define them."""

    def open(self) -> Items | Samples: ...


@dataclass(frozen=True)
class ImageRecords:
    """Many images in each file."""

    shards: Sequence[Shard]


@dataclass(frozen=True)
class AsPublished:
    """As an entry's `read` table says."""

    source: Published
    label: str


@dataclass(frozen=True)
class Scenes:
    """Cityscapes' pictures and masks."""

    root: Path
    split: str


SplitPlan = ItemFiles | Delimited | Text | Parquet | ImageRecords | AsPublished | Scenes


@dataclass(frozen=True)
class Plan:
    splits: Mapping[str, SplitPlan | None]  # None for one that was not asked for, nor looked at
    notes: Sequence[Note] = field(default=())
