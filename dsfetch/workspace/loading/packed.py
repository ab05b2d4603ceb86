"""Sources that are archives. They are unpacked in the cache once, and read as a folder."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from dsfetch import progress
from dsfetch.archives import tar_members, zip_members
from dsfetch.archives.compression import open_content
from dsfetch.archives.kinds import ARCHIVE_SUFFIX
from dsfetch.archives.members import Member
from dsfetch.archives.parts import parts_beside
from dsfetch.archives.safe_names import SafeNames
from dsfetch.archives.unpack import unpack
from dsfetch.digest import key_of
from dsfetch.errors import DataError
from dsfetch.formats.detect import detect
from dsfetch.formats.folders import listings
from dsfetch.formats.folders.as_rows import MEDIA_SUFFIXES
from dsfetch.formats.folders.file_set import (
    Contents,
    is_about,
    report_left_out,
    scan,
    without_clutter,
)
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.splits import split_in
from dsfetch.store import trees
from dsfetch.text import some
from dsfetch.workspace.loading import derived
from dsfetch.workspace.session import Session

ARCHIVE = re.compile(rf"(?i){ARCHIVE_SUFFIX}$")
_TABLES = (".csv", ".tsv", ".txt", ".jsonl")
_NOTES = (".json", ".xml", ".ipynb", ".py", ".html", ".pdf", ".yaml", ".yml", ".toml")


def expanded(
    session: Session, owner: str, given: Sequence[Path | Contents], options: ReadOptions
) -> list[Path | Contents]:
    """Archives stand for what is in them, if they are alone or beside the tables that label it."""
    found = None
    match given := [scan(one) if isinstance(one, Path) and one.is_dir() else one for one in given]:
        case [Path() as file] if ARCHIVE.search(file.name) or parts_beside(file)[1:]:
            found = unpacked(session, owner, file)
        case [Contents(root, names)]:
            found = _of_folder(session, owner, root, names, options)
        case [Path(parent=root), _, *_]:
            names = [one.name for one in given if isinstance(one, Path) and one.parent == root]
            if len(names) == len(given):
                found = _of_folder(session, owner, root, names, options)
    return [found] if found else list(given)


def unpacked(session: Session, owner: str, archive: Path) -> Contents:
    return _Packed(session, owner, archive.absolute(), {archive.absolute(): ""}).contents()


def _of_folder(
    session: Session, owner: str, root: Path, names: Sequence[str], options: ReadOptions
) -> Contents | None:
    if not all(ARCHIVE.search(name) or _may_lie_beside(name) for name in names):
        return None
    if not (archives := list(filter(ARCHIVE.search, names))):
        return None
    others = [name for name in names if not (ARCHIVE.search(name) or is_about(name))]
    tables, root = listings.tables_among(others, ()), root.absolute()
    places = {root / name: posixpath.dirname(name) for name in tables}
    for name in archives:  # a folder called x.zip is never taken for a class
        is_named = split_in(posixpath.basename(name)) or (archives[1:] and not tables)
        places[root / name] = ARCHIVE.sub("", name) if is_named else name
    if len(places) == 1:
        places = dict.fromkeys(places, "")
    packed = _Packed(session, owner, root, places)
    if others and not packed.find() and not _are_the_data(root, places, others, options):
        return None
    report_left_out(root, sorted(set(others).difference(tables)), "")
    if not tables and (unnamed := [name for name in archives if not split_in(name)])[1:]:
        progress.warn(
            f"Each of {some(unnamed, 3)} in {root} is read as a folder with its name. "
            "If they are parts of one folder, unpack them there."
        )
    return packed.contents()


def _may_lie_beside(name: str) -> bool:
    return name.lower().endswith(_TABLES + _NOTES) or is_about(name)


def _are_the_data(
    root: Path, places: Mapping[Path, str], others: list[str], options: ReadOptions
) -> bool:
    """A backup or some figures beside a table are not."""
    archives = (path for path in places if ARCHIVE.search(path.name))
    media = [f"{places[path]}/{name}" for path in archives for name in _media_in(path)]
    tables = listings.tables_among(others, ())
    is_split = any(split_in(path.name) for path in places)  # then a plain JSON file is about them
    jsons = [name for name in others if name.lower().endswith(".json")]
    rivals = tables + [name for name in jsons if split_in(name) or not is_split]
    return bool(media) and (
        all(_is_a_remark(root, name) for name in rivals)
        or any(listings.read(root, name, media, options) for name in tables)
    )


def _is_a_remark(root: Path, name: str) -> bool:
    """As `classes.txt` is, and `train.txt` is not."""
    is_text = name.lower().endswith(".txt") and not split_in(name)
    return is_text and detect(root / name) not in ("ctf", "cntk_legacy")


def _media_in(archive: Path) -> list[str]:
    """Nothing for a tar that starts with another kind of file, since listing means reading it."""
    found: list[str] = []
    is_tar = archive.suffix.lower() != ".zip"
    try:
        with progress.warnings_heard(mute=True):  # unpacking reports these
            for name in (posixpath.normpath(m.name) for m in _members(archive) if m.kind == "file"):
                if name.lower().endswith(MEDIA_SUFFIXES):
                    found.append(name)
                elif is_tar and not (found or _may_lie_beside(name)) and without_clutter([name]):
                    break
    except DataError as exc:
        progress.warn(exc.message)
    return without_clutter(found)


def _members(archive: Path) -> Iterator[Member]:
    if archive.suffix.lower() == ".zip":
        yield from zip_members.members([archive], archive)
    else:
        with open_content(archive) as stream:
            yield from tar_members.members(stream, archive)


class _Packed:
    """`places` gives the folder that each file goes into. A table is copied there."""

    def __init__(
        self, session: Session, owner: str, source: Path, places: Mapping[Path, str]
    ) -> None:
        self._session, self._owner, self._places = session, owner, places
        archives = [str(path) for path in places if not path.name.lower().endswith(_TABLES)]
        self._name = f"arrays/{owner}-{key_of('unpacked', str(source), archives)}"
        self._stamp = derived.stamp_of(part for path in places for part in parts_beside(path))
        self._title = re.sub(r"[^\w.-]|\.$", "_", source.name) or "_"  # for messages to name

    def find(self) -> trees.Tree | None:
        return trees.find(self._session.cache, self._name, [self._stamp])

    def contents(self) -> Contents:
        if (tree := self.find()) is None:
            derived.build(self._session, self._name, self._stamp, self._fill)
            tree = trees.Tree(self._session.cache, self._session.cache.home, self._name)
        names = (n.partition("/")[2] for manifest in tree.manifests() for n in manifest.files)
        title = next(iter(self._places)).name * (len(self._places) == 1)  # as test.zip
        return Contents(tree.path / self._title, without_clutter(sorted(names)), title)

    def _fill(self, tree: Path) -> dict[str, str]:
        (folder := tree / self._title).mkdir()
        safe, hashes = SafeNames(folder), dict[str, str]()

        def place(inside: str, name: str) -> str:
            return safe(f"{inside}/{name}".strip("/"))

        for path, inside in self._places.items():
            hashes |= unpack(parts_beside(path), path.name, folder, partial(place, inside))
        safe.report(self._owner)
        return {f"{self._title}/{name}": sha256 for name, sha256 in hashes.items()}
