"""What a dataset is. The catalog checks these on the way in; the rest trusts them.

They are named tuples because defining a dataclass would slow a warm load measurably.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, Pin
from dsfetch.errors import UsageError
from dsfetch.text import nearest, some

UNREGISTERED = "url"  # the dataset name under which `fetch` keeps its files
WHO_LISTED = "Its pins are from the listing by"  # how the `notes` of a hub's entry start
NOT_LISTED = "(not listed)"  # a file of this name stands for those of a folder that gave no list
_BY_STRENGTH = (*ALGORITHMS, FIRST_DOWNLOAD)


class Provenance(IntEnum):
    """Who named an entry or a mirror. Of two entries with one name, the earlier here wins."""

    PROJECT = 0
    USER = 1  # by a flag, a variable, or her own or her machine's settings
    MAIN = 2
    HUB = 3  # what a hub listed for an address
    BUNDLE = 4
    WIDER = 5
    LAB = 6  # what a mirror that the user named lists as its own


class HashStart(NamedTuple):
    """The first digits of a sha256, as in the names of PyTorch's weights.

    They find damage, and show which file was meant. They can be forged, so they are no pin.
    """

    hex: str
    may_be_false: bool = False  # no library checks it, so other bytes may be the real file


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
    vary: tuple[tuple[str, str], ...] = ()  # a recorded reply is for requests with these headers
    sha256_start: HashStart | None = None  # only where its first download pins it
    stamp: str = ""  # only there too: which version of the file at its URL is meant

    @property
    def pin(self) -> Pin:
        """The strongest hash, which alone decides whether bytes are this file."""
        name = next(filter(self.hashes.__contains__, _BY_STRENGTH))
        return Pin(name, self.hashes[name])

    def unpacked_only_if(self, may_unpack: bool) -> FileSpec:
        """An archive that stays packed needs no folder for its members."""
        return self._replace(unpack=False, subfolder="") if self.unpack and not may_unpack else self

    def is_ruled_out(self, sha256: str) -> bool:
        """Whether the start of its hash shows that these bytes are not the file."""
        start = self.sha256_start
        return start is not None and not start.may_be_false and not sha256.startswith(start.hex)

    def may_be(self, sha256: str, size: int) -> bool:
        """Whether a copy has the size and the start of the hash, where those are known."""
        return self.size in (None, size) and not self.is_ruled_out(sha256)

    @property
    def shows_damage(self) -> bool:
        """Whether a hash, or the start of one, will show that the bytes are wrong."""
        if self.sha256_start and not self.sha256_start.may_be_false:
            return True
        return bool(self.hashes) and self.pin.algorithm != FIRST_DOWNLOAD


def first_download_pin(
    url: str, size: int | None, start: HashStart | None = None, stamp: str = ""
) -> dict[str, str]:
    """It is made from the URL and the checks, so no entry can put other bytes under another's."""
    checks = f" start:{start.hex}" if start and not start.may_be_false else ""
    text = f"{url} {size}{checks}" + f" stamp:{stamp}" * bool(stamp)
    return {FIRST_DOWNLOAD: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]}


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


class Entry(NamedTuple):
    """What a TOML table, an index or a hub's listing says: every file, of every variant."""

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
    version: str = ""
    kind: str = ""  # such as image or text
    addresses: tuple[str, ...] = ()  # on a hub; the first is the most exact
    is_part: bool = False  # it has only some of the files that are at its address
    rest: Sequence[FileSpec] = ()  # the others, if they are known. They are listed, but not pinned
    gated: bool = False  # it is private, though it has no page for access
    provenance: Provenance = Provenance.USER
    listed_by: str = ""  # of a hub's entry: `origin`, or the endpoint that stood in its place
    left_out: tuple[str, ...] = ()  # warnings of what is at its address, but is not in its files

    @property
    def is_marked_gated(self) -> bool:
        """The cache may know more: see `gating`."""
        return self.gated or bool(self.manual)

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    def whole(self) -> Dataset:
        """All of its files, whichever variant has them."""
        return Dataset(self, self.files, self.splits, self.classes, self.read)

    def choose(self, variant: str = "") -> Dataset:
        """One variant; by default, its first."""
        if not variant and not self.variants:
            return self.whole()
        wanted = variant or next(iter(self.variants))
        name = _match(self.full_name, wanted, list(self.variants), "variant")
        chosen = self.variants[name]
        return Dataset(
            entry=self,
            files=tuple(file for file in self.files if not file.variants or name in file.variants),
            splits=tuple(dict.fromkeys((*self.splits, *chosen.read.get("splits", ())))),
            classes=self.classes if chosen.classes is None else chosen.classes,
            read={**self.read, **chosen.read},
            variant=name,
        )


class Dataset(NamedTuple):
    """A choice of an entry's files: one variant, the whole entry, or a path in an address."""

    entry: Entry
    files: Sequence[FileSpec]  # those of the variant. `select` and `inside` also apply `within`
    splits: tuple[str, ...]
    classes: tuple[str, ...]
    read: Mapping[str, Any]
    variant: str = ""
    asked: str = ""  # the address, if it was named by one
    within: str = ""  # the path in that address

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def label(self) -> str:
        """The shortest name that gives this dataset and variant on the command line."""
        if self.asked:
            return f"{self.asked}/{self.within}" if self.within else self.asked
        is_default = self.variant in ("", next(iter(self.entry.variants), ""))
        return self.entry.full_name if is_default else f"{self.entry.full_name}:{self.variant}"

    def split(self, name: str) -> str:
        """The registry's spelling of a split's name."""
        return _match(self.label, name, self.splits, "split")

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
        named = {_match(self.label, name, names, "file") for name in only}
        required = {split for file in self.files if not file.optional for split in file.splits}

        def serves(file: FileSpec) -> bool:
            if file.optional:  # only for a split that it alone can supply
                return bool(wanted.intersection(file.splits) - required)
            return bool(wanted.intersection(file.splits or wanted))

        return [file for file in self.files if file.name in named or serves(file)]


def _match(label: str, wanted: str, choices: Sequence[str], kind: str) -> str:
    if wanted in choices:
        return wanted
    for choice in choices:
        if loose(choice) == loose(str(wanted)):
            return choice
    listing = f"Its {kind}s: {some(choices, 24)}." if choices else f"It has no {kind}s."
    raise UsageError(
        f"{label} has no {kind} {wanted!r}.", hint=nearest(str(wanted), choices) + listing
    )


def unregistered(file: FileSpec) -> Dataset:
    """A file that is known only by its URL or its hash."""
    return Entry(UNREGISTERED, (file,)).whole()


class Route(NamedTuple):
    """One place that may hold a file."""

    url: str
    token: str = ""
    by_hash: str = ""  # for a dsfetch mirror, the URL that files named by their hash are under
    gets_callers_login: bool = True  # that of the caller's own HTTP client
    headers: tuple[tuple[str, str], ...] = ()  # a program's own. With these, none of our logins go
    is_private: bool = False  # a lab's server must not hear of it, as when a login has led to it
    opener: Any = None  # a `Scheme` to use in place of the scheduler's own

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
