"""Archives among a source's files. They are unpacked in the cache once, and read as folders."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from dsfetch import notes
from dsfetch.access import access_to
from dsfetch.archives import tar_members, zip_members
from dsfetch.archives.compression import open_content
from dsfetch.archives.members import Member
from dsfetch.archives.parts import parts_beside, parts_by_archive
from dsfetch.archives.safe_names import SafeNames
from dsfetch.archives.unpack import unpack
from dsfetch.catalog.cache_keys import LOADED_FILES
from dsfetch.digest import key_of
from dsfetch.reading import derived
from dsfetch.reading.files import Files, Records
from dsfetch.reading.kinds import ARCHIVE, DATA, Kind, by_kind, without_clutter
from dsfetch.session import Session

_BACKUP = re.compile(r"(?i)(?<![a-z])(backups?|bak|old)(?![a-z])")
_MOST_NESTED = 3
_MEMBERS_SEEN = 200


def opened(session: Session, owner: str, files: Files, encoding: str | None) -> Files:
    """`owner` is the dataset's name, for the cache. `encoding` is that of the members' names."""
    passed_over: set[str] = set()
    for _ in range(_MOST_NESTED):
        archives = {n: p for n, p in _archives_in(files).items() if n not in passed_over}
        loose = {posixpath.basename(name) for kind in DATA for name in files.kinds[kind]}
        if loose and archives:
            passed_over |= {
                name
                for name, parts in archives.items()
                if files.given.isdisjoint(parts) and not _may_add_data(files.path(parts[0]), loose)
            }
        if not (archives := {n: p for n, p in archives.items() if n not in passed_over}):
            break
        paths = {name: files.path(parts[0]) for name, parts in archives.items()}
        root, records = unpacked(session, owner, paths, encoding)
        inner = without_clutter(sorted(records))
        gone = {name for parts in archives.values() for name in parts}
        files = replace(
            files,
            names=[*(name for name in files.names if name not in gone), *inner],
            given=files.given - gone,
            elsewhere={**files.elsewhere, **{name: (root, name) for name in inner}},
            unpacked={**files.unpacked, root: records},
        )
    files.leave_out(passed_over, ", as archives that add no data")
    return replace(files, names=[name for name in files.names if name not in passed_over])


def _archives_in(files: Files) -> dict[str, list[str]]:
    """Each with the names of its parts."""
    found = {name: [name] for name in files.kinds[Kind.ARCHIVE]}
    return found | parts_by_archive([*files.kinds[Kind.UNKNOWN], *found])


def _may_add_data(archive: Path, loose: set[str]) -> bool:
    """Not a backup, nor code, nor one that has been unpacked beside itself."""
    if _BACKUP.search(archive.name):
        return False
    if not re.search(r"(?i)\.(zip|tar|tgz|tar\.\w+)$", archive.name) or parts_beside(archive)[1:]:
        return True
    with notes.collected():  # unpacking says these
        members = (one.name for one in _members(archive) if one.kind == "file")
        seen = [posixpath.normpath(name) for name in itertools.islice(members, _MEMBERS_SEEN)]
    kinds = by_kind(without_clutter(seen))
    inside = [posixpath.basename(name) for kind in (*DATA, Kind.ARCHIVE) for name in kinds[kind]]
    if not inside:
        return len(seen) == _MEMBERS_SEEN
    if not loose.issuperset(inside):
        return True
    # The splits of a dataset often have the same names, such as 0.jpg.
    starts = (archive.parent, archive.with_name(ARCHIVE.sub("", archive.name)))
    return not any(
        all((start / name).exists() for name in without_clutter(seen)) for start in starts
    )


def _members(archive: Path) -> Iterator[Member]:
    if archive.suffix.lower() == ".zip":
        yield from zip_members.members([archive], archive, "cp437")
    else:
        with open_content(archive) as stream:
            yield from tar_members.members(stream, archive)


def unpacked(
    session: Session, owner: str, archives: Mapping[str, Path], encoding: str | None = None
) -> tuple[Path, Records]:
    """A folder with each archive under its name, and the files there."""
    parts = {name: parts_beside(path) for name, path in archives.items()}
    sources = [part for own in parts.values() for part in own]
    needs_end = owner == LOADED_FILES  # with no pin, only its end mark shows that a tar is whole

    def fill(folder: Path) -> dict[str, str]:
        safe, hashes = SafeNames(folder), dict[str, str]()

        def place(archive: str, name: str) -> str:
            return safe(f"{archive}/{name}".strip("/"))

        for name, own in parts.items():
            label, placed = posixpath.basename(name), partial(place, name)
            one = partial(unpack, own, label, folder, placed, needs_end=needs_end)
            try:
                hashes |= one()
            except zip_members.UnclearNamesError:  # `encoding` may be meant for a table instead
                if not encoding:
                    raise
                hashes |= one(encoding)
        safe.report(owner)
        return hashes

    key = key_of("unpacked", {name: str(path) for name, path in archives.items()}, encoding)
    made = derived.OfUsersFiles(
        session, f"arrays/{owner}-{key}", partial(derived.stamp_of, sources)
    )
    tree = made.find() or made.build(access_to(sources), fill)
    return tree.path, {name: file for one in tree.manifests() for name, file in one.files.items()}
