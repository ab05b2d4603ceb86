"""What a dataset is. The catalog checks these on the way in; the rest trusts them.

They are named tuples because defining a dataclass would slow a warm load measurably.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, Pin
from dsfetch.errors import UsageError
from dsfetch.text import nearest, some

UNREGISTERED = "url"  # the dataset name under which `fetch` keeps its files
_BY_STRENGTH = (*ALGORITHMS, FIRST_DOWNLOAD)


class FileSpec(NamedTuple):
    name: str
    hashes: Mapping[str, str]
    size: int | None = None
    urls: tuple[str, ...] = ()
    unpack: bool = True
    subfolder: str = ""
    splits: tuple[str, ...] = ()  # empty: every split needs it
    variants: tuple[str, ...] = ()  # empty: every variant has it
    optional: bool = False
    contents: tuple[FileSpec, ...] = ()  # what it unpacks to, where those hashes are known
    headers: tuple[tuple[str, str], ...] = ()  # of a recorded reply, for `run` to send again
    names_encoding: str = ""  # of an archive's names, where it does not say

    @property
    def pin(self) -> Pin:
        """The strongest hash, which alone decides whether bytes are this file."""
        return next(Pin(name, self.hashes[name]) for name in _BY_STRENGTH if name in self.hashes)


class LongList(Sequence[FileSpec]):
    """Files that are listed in a side file, and read on first use. None of them is optional."""

    def __init__(
        self,
        sha256: str,
        count: int,
        size: int | None,
        read: Callable[[], list[FileSpec]],
        hosts: Callable[[], list[str]],
    ):
        self.hosts = hosts  # a URL on each host that the list names; much quicker than reading it
        self.sha256 = sha256
        self.size = size  # of all the files; None if one has no pinned size
        self._count = count
        self._read = cache(read)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __iter__(self) -> Iterator[FileSpec]:
        return iter(self._read())


class Variant(NamedTuple):
    classes: tuple[str, ...] | None
    read: Mapping[str, Any]


class Dataset(NamedTuple):
    name: str
    files: Sequence[FileSpec]  # a tuple, or a long list that is read on first use
    description: str = ""
    homepage: str = ""
    licence: str = ""
    citation: str = ""
    notes: str = ""
    manual: str = ""  # the page where a person gets access; set only for gated data
    splits: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    keep_first: tuple[str, ...] = ()  # paths that several archives may hold in different versions
    read: Mapping[str, Any] = {}
    variants: Mapping[str, Variant] = {}  # the first is the default
    variant: str = ""  # set once one is chosen
    version: str = ""
    kind: str = ""  # such as image or text
    addresses: tuple[str, ...] = ()  # on a hub; the first is the most exact
    is_part: bool = False  # it has only some of the files that are at its address
    asked: str = ""  # set where it was named by an address
    within: str = ""  # the path in that address

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def label(self) -> str:
        """The shortest name that gives this dataset and variant on the command line."""
        if self.asked:
            return f"{self.asked}/{self.within}" if self.within else self.asked
        is_default = self.variant in ("", next(iter(self.variants), ""))
        return self.full_name if is_default else f"{self.full_name}:{self.variant}"

    def choose(self, variant: str = "") -> Dataset:
        """This dataset narrowed to one variant; by default, its first."""
        if not variant and not self.variants:
            return self
        wanted = variant or next(iter(self.variants))
        name = self._match(wanted, list(self.variants), "variant")
        chosen = self.variants[name]
        return self._replace(
            variant=name,
            files=tuple(file for file in self.files if not file.variants or name in file.variants),
            classes=self.classes if chosen.classes is None else chosen.classes,
            splits=tuple(dict.fromkeys((*self.splits, *chosen.read.get("splits", ())))),
            read={**self.read, **chosen.read},
        )

    def split(self, name: str) -> str:
        """The registry's spelling of a split's name."""
        return self._match(name, self.splits, "split")

    def select(self, splits: Sequence[str] = (), only: Sequence[str] = ()) -> Sequence[FileSpec]:
        """The files for some splits plus those named; by default, all that are not optional."""
        return self.inside(self._select(splits, only))

    def inside(self, files: Sequence[FileSpec]) -> Sequence[FileSpec]:
        if not self.within:
            return files
        return [file for file in files if f"{file.name}/".startswith(f"{self.within}/")]

    def _select(self, splits: Sequence[str], only: Sequence[str]) -> Sequence[FileSpec]:
        if not splits and not only:
            if isinstance(self.files, LongList):
                return self.files
            return [file for file in self.files if not file.optional]
        wanted = {self.split(name) for name in splits}
        names = [file.name for file in self.files]
        named = {self._match(name, names, "file") for name in only}
        required = {split for file in self.files if not file.optional for split in file.splits}

        def serves(file: FileSpec) -> bool:
            if file.optional:  # only for a split that it alone can supply
                return bool(wanted.intersection(file.splits) - required)
            return bool(wanted.intersection(file.splits or wanted))

        return [file for file in self.files if file.name in named or serves(file)]

    def _match(self, wanted: str, choices: Sequence[str], kind: str) -> str:
        if wanted in choices:
            return wanted
        for choice in choices:
            if loose(choice) == loose(str(wanted)):
                return choice
        listing = f"Its {kind}s: {some(choices, 24)}." if choices else f"It has no {kind}s."
        raise UsageError(
            f"{self.label} has no {kind} {wanted!r}.", hint=nearest(str(wanted), choices) + listing
        )


class Route(NamedTuple):
    """One place that may hold a file."""

    url: str
    token: str = ""
    by_hash: str = ""  # for a dsfetch mirror, the URL that files named by their hash are under

    def __repr__(self) -> str:
        return "Route(...)"  # keeps credentials out of tracebacks and logs


def loose(name: str) -> str:
    """A name without the differences that people forget: case, `-` and `_`."""
    return name.casefold().replace("-", "").replace("_", "").replace(" ", "")


def is_dataset_name(name: str) -> bool:
    reserved = (UNREGISTERED, "by-hash", "index.json", "sha256sums", "healthz")
    return bool(re.fullmatch(r"\w([\w.-]{0,62}\w)?", name)) and name.lower() not in reserved


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"\w([\w.+-]{0,38}\w)?", text))


def split_name(text: str) -> tuple[str, str, str]:
    """The three parts of NAME@VERSION:VARIANT. Those that are not there are empty."""
    rest, _, variant = text.partition(":")
    name, _, version = rest.partition("@")
    return name, version, variant


def addresses_like(text: str) -> str:
    """A hint for OWNER/NAME, which may be meant as a dataset on a hub. Empty for other text."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
        return ""
    forms = ("hf://datasets/", "hf://", "modelscope://datasets/", "kaggle://datasets/")
    return "If it is on a hub, give its address:" + "".join(f"\n  {form}{text}" for form in forms)


def inner_path(name: str) -> str | None:
    """`name` as a clean relative path with `/`, or None if it would leave its folder."""
    name = name.replace("\\", "/")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    has_drive = bool(parts) and parts[0][1:2] == ":" and parts[0][0].isascii()
    if name.startswith("/") or has_drive or ".." in parts or "\0" in name:
        return None
    return "/".join(parts)
