"""Names for the files at many URLs, with the folders that tell them apart."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from dsfetch.digest import key_of
from dsfetch.fetching.urls import name_in
from dsfetch.redaction import without_secrets
from dsfetch.sources.listing import MOST_LEVELS
from dsfetch.transfer.share_links import is_microsoft_file
from dsfetch.transfer.urls import direct_link

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*/\\]')
_LONGEST_PART, _LONGEST_TAG = 120, 40
Folder = tuple[str, ...]


class ToName(NamedTuple):
    url: str
    stated: str = ""  # by its line
    given: str = ""  # by its host, if the URL has no name
    sha256: str = ""  # if it has arrived


class _Place(NamedTuple):
    host: str
    folder: Folder
    name: str
    query: str


def names_for(
    files: Sequence[ToName], pinned: Mapping[str, str], *, may_flatten: bool
) -> list[str]:
    """Two files get one name only if they are copies of each other.

    `pinned` has the names that URLs already have, which stay. New ones are put beside them.
    With `may_flatten`, no folder is kept unless one is needed.
    """
    places = [_place_of(file.url) for file in files]
    # Equal bytes at the same path of two hosts are one file, with a mirror.
    identities = [
        (file.sha256, place.query) if file.sha256 else (place, file.stated)
        for file, place in zip(files, places, strict=True)
    ]
    fixed = [file.stated or pinned.get(file.url, "") for file in files]
    flat = [own or file.given or name_in(file.url) for own, file in zip(fixed, files, strict=True)]
    if may_flatten and not any("/" in name for name in pinned.values()):
        folders = [(place.host, place.folder) for place in places]
        by_name = defaultdict(set)
        for name, (host, folder) in zip(flat, folders, strict=True):
            by_name[name, host].add(folder)
        if not _clashes(flat, identities) and all(len(own) == 1 for own in by_name.values()):
            return flat
    repeated = _clashes(flat, identities)
    names = [
        own or (name if file.given and name not in repeated else path)
        for file, own, name, path in zip(
            files, fixed, flat, _paths(files, places, pinned), strict=True
        )
    ]
    clashes, hosts = _clashes(names, identities), defaultdict(set)
    for name, place in zip(names, places, strict=True):
        hosts[name].add(place.host)
    if any(len(hosts[name]) > 1 for name in clashes):
        known = {place.host for place, own in zip(places, fixed, strict=True) if own}
        names = [
            name if own or (place.host in known and name not in clashes) else f"{place.host}/{name}"
            for name, own, place in zip(names, fixed, places, strict=True)
        ]
    return _told_apart(names, identities, places, fixed)


def _place_of(url: str) -> _Place:
    parts = urlsplit(without_secrets(direct_link(url)).url)
    path = posixpath.normpath(f"/{parts.path.lstrip('/')}")
    *folder, name = [_safe(unquote(part)) for part in path.split("/") if part] or ["download"]
    host = _safe((parts.hostname or "local") + f"_{parts.port}" * bool(parts.port))
    kept = () if is_microsoft_file(url) else tuple(folder[-MOST_LEVELS + 1 :])
    return _Place(host, kept, name, parts.query)


def _safe(part: str) -> str:
    short = _UNSAFE.sub("_", part).encode(errors="replace")[-_LONGEST_PART:]
    return short.decode(errors="ignore").strip().rstrip(". ") or "_"


def _paths(
    files: Sequence[ToName], places: Sequence[_Place], pinned: Mapping[str, str]
) -> Iterable[str]:
    """Each below the folder that its host's files have in common."""
    folders, earlier = defaultdict(list), _roots_in(pinned)
    for place in places:
        folders[place.host].append(place.folder)
    common = {host: _shared_depth(min(own), max(own)) for host, own in folders.items()}
    for file, place in zip(files, places, strict=True):
        root, inside = earlier.get(place.host, (None, ()))
        if root is not None and place.folder[: len(root)] == root:
            folder = inside + place.folder[len(root) :]
        else:
            folder = place.folder[common[place.host] :]
        yield "/".join((*folder, file.given or place.name))


def _shared_depth(first: Folder, last: Folder) -> int:
    pairs = enumerate(zip(first, last, strict=False))
    return next((depth for depth, (one, other) in pairs if one != other), len(first))


def _roots_in(pinned: Mapping[str, str]) -> dict[str, tuple[Folder | None, Folder]]:
    """For each host, a folder there and the folder of the dataset that stands for it."""
    counts: Counter[tuple[str, Folder, Folder]] = Counter()
    for url, name in pinned.items():
        place, inside = _place_of(url), tuple(name.split("/")[:-1])
        root = place.folder
        while root and inside and root[-1] == inside[-1]:
            root, inside = root[:-1], inside[:-1]
        counts[place.host, root, inside] += 1
    return {host: (root, inside) for (host, root, inside), _ in reversed(counts.most_common())}


def _clashes(names: Sequence[str], identities: Sequence[object]) -> set[str]:
    """The names that two different files want, or a file and a folder."""
    first: dict[str, object] = {}
    pairs = zip(names, identities, strict=True)
    found = {name for name, one in pairs if first.setdefault(name, one) != one}
    folders = {name.rpartition("/")[0] for name in first}
    folders |= {path[:at] for path in folders for at, mark in enumerate(path) if mark == "/"}
    return found | (folders & first.keys())


def _told_apart(
    names: list[str], identities: Sequence[object], places: Sequence[_Place], fixed: Sequence[str]
) -> list[str]:
    """By what is in each URL, and not by its place in the list."""
    clashes, taken = _clashes(names, identities), set(names)
    owners: dict[str, object] = {}
    for name, identity, own in zip(names, identities, fixed, strict=True):
        if own:
            owners.setdefault(name, identity)
    folders = _clashes(names, names)
    given: dict[tuple[str, object], str] = {}
    for at, (name, identity, place) in enumerate(zip(names, identities, places, strict=True)):
        if name not in clashes or (owners.get(name) == identity and name not in folders):
            continue
        if (name, identity) not in given:
            tag = _safe(unquote(place.query)).replace(".", "_")
            if not place.query or len(tag) > _LONGEST_TAG or _tagged(name, tag) in taken:
                tag = key_of(place)[:8]
            if _tagged(name, tag) in taken:
                tag = key_of(identity, at)
            taken.add(given.setdefault((name, identity), _tagged(name, tag)))
        names[at] = given[name, identity]
    return names


def _tagged(name: str, tag: str) -> str:
    """Before its suffixes, by which programs know the format."""
    return re.sub(r"(?<=[^/])(?=(\.[A-Za-z0-9]{1,8})*$)", lambda _: f"_{tag}", name, count=1)
