"""Sources that are archives. They are read as if they had been unpacked where they are."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsfetch import progress
from dsfetch.archives import tar_members, zip_members
from dsfetch.archives.compression import open_content
from dsfetch.archives.members import Member
from dsfetch.archives.parts import parts_beside
from dsfetch.archives.safe_names import SafeNames
from dsfetch.archives.unpack import unpack
from dsfetch.digest import key_of
from dsfetch.errors import DataError
from dsfetch.formats.folders.as_rows import AUDIO_SUFFIXES
from dsfetch.formats.folders.file_set import Contents, is_about, scan, without_clutter
from dsfetch.formats.images.pictures import SUFFIXES
from dsfetch.store import trees
from dsfetch.workspace.loading import derived
from dsfetch.workspace.session import Session

ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zst))$")


def expanded(
    session: Session, owner: str, given: Sequence[Path | Contents]
) -> list[Path | Contents]:
    """Archives stand for what is in them, unless they lie beside other data."""
    match given := [scan(one) if isinstance(one, Path) and one.is_dir() else one for one in given]:
        case [Path() as file] if ARCHIVE.search(file.name) or parts_beside(file)[1:]:
            return [unpacked(session, owner, file)]
        case [Contents(root, names)] if _are_packed(root, names):
            return [unpacked(session, owner, root, names)]
        case [Path(parent=root), _, *_]:
            names = [one.name for one in given if isinstance(one, Path) and one.parent == root]
            if len(names) == len(given) and _are_packed(root, names):
                return [unpacked(session, owner, root, names)]
    return list(given)


def _are_packed(root: Path, names: Sequence[str]) -> bool:
    """Archives alone, or archives of pictures or sounds beside the tables that may label them."""
    archives, has_tables = [], False
    for name in names:
        if ARCHIVE.search(name):
            archives.append(root / name)
        elif not is_about(name) and not (has_tables := _is_table(name)):
            return False
    return any(map(_holds_media, archives)) if has_tables else bool(archives)


def _is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".txt", ".jsonl"))


def _holds_media(archive: Path) -> bool:
    """By its first file of data, so that a backup beside a table is not unpacked for nothing."""

    def is_first_media(members: Iterable[Member]) -> bool:
        for name in (posixpath.normpath(m.name) for m in members if m.kind == "file"):
            if without_clutter([name]) and not is_about(name) and not _is_table(name):
                return name.lower().endswith((*SUFFIXES, *AUDIO_SUFFIXES))
        return False

    with suppress(DataError), progress.warnings_heard(mute=True):  # it is reported as left out
        if archive.suffix.lower() == ".zip":
            return is_first_media(zip_members.members([archive], archive))
        with open_content(archive) as stream:
            return is_first_media(tar_members.members(stream, archive))
    return False


def unpacked(session: Session, owner: str, source: Path, names: Sequence[str] = ()) -> Contents:
    """An archive, or these files of a folder, unpacked in the cache once."""
    source = source.absolute()
    places = _places(source, names) if names else {source: ""}
    title = re.sub(r"[^\w.-]|\.$", "_", source.name) or "_"  # so that messages name the source

    def fill(folder: Path) -> dict[str, str]:
        (folder := folder / title).mkdir()
        safe, hashes = SafeNames(folder), dict[str, str]()

        def place(inside: str, name: str) -> str:
            return safe(f"{inside}/{name}".strip("/"))

        for path, inside in places.items():
            hashes |= unpack(parts_beside(path), path.name, folder, partial(place, inside))
        safe.report(owner)
        return {f"{title}/{name}": sha256 for name, sha256 in hashes.items()}

    name = f"arrays/{owner}-{key_of('unpacked', str(source), list(map(str, places)))}"
    stamp = derived.stamp_of(part for path in places for part in parts_beside(path))
    if (tree := trees.find(session.cache, name, [stamp])) is None:
        derived.build(session, name, stamp, fill)
        tree = trees.Tree(session.cache, session.cache.home, name)
    inner = (n.partition("/")[2] for manifest in tree.manifests() for n in manifest.files)
    return Contents(tree.path / title, without_clutter(sorted(inner)))


def _places(root: Path, names: Sequence[str]) -> Mapping[Path, str]:
    """The folder that each goes into. An archive beside others gets one of its own."""
    names = [name for name in names if ARCHIVE.search(name) or not is_about(name)]
    if len(names) == 1:
        return {root / names[0]: ""}
    return {
        root / name: ARCHIVE.sub("", name) if ARCHIVE.search(name) else posixpath.dirname(name)
        for name in names
    }
