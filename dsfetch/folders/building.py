"""Making a dataset's folder from its blobs."""

from __future__ import annotations

import errno
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dsfetch import fs, progress
from dsfetch.access import OPEN, access_to, restrict
from dsfetch.catalog.cache_keys import folder_name
from dsfetch.digest import Digest
from dsfetch.errors import DataError, LocalError, NoSpaceError, UnavailableError
from dsfetch.fetching.holding import hold, hold_if_possible, hold_path
from dsfetch.gating import folder_access
from dsfetch.model import UNREGISTERED, Dataset, FileSpec, LongList
from dsfetch.retention import holds
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL, Blob, StoredFile
from dsfetch.store.locks import locked
from dsfetch.store.trees import Part, Tree
from dsfetch.windows import long_path

if TYPE_CHECKING:
    from dsfetch.archives.safe_names import SafeNames
    from dsfetch.store.in_place import Place

# A larger file that can be downloaded again shares its bytes with its folder. Any other is copied,
# so that either copy can repair the other.
_LINK_FROM = 64 << 20
_MAY_STAY_PACKED = re.compile(r"(?i)\.(7z|rar|lz4|z)(\.0*1)?$")
_AddToTree = Callable[..., None]  # `Tree.add`, with what is the same for all of a dataset's parts


def ensure_folder(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Path:
    """The dataset's folder, with at least `files` in it, downloaded and unpacked as needed."""
    if place := place_for(session, dataset, files):
        from dsfetch.folders.in_place import check_no_other_files

        check_no_other_files(session, dataset, place)
        return place.folder
    return ensure_tree(session, dataset, files).path


def place_for(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Place | None:
    """The user's own folder, if the dataset is pinned in place. `files` are checked there."""
    if not session.cache.in_place_records(dataset.name):
        return None
    from dsfetch.folders.in_place import intact_place

    if place := intact_place(session, dataset, files):
        hold_if_possible(session, dataset)
    return place


def ensure_tree(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Tree:
    """The dataset's folder in a cache."""
    if found := _whole_long_list(session, dataset, files):
        return found
    name = folder_name(dataset)
    if found := session.find_tree(name, (file.name for file in files)):
        if found.root == session.cache.home:
            hold_if_possible(session, dataset)
            _unpack_what_is_left(session, found, dataset, files)
        return found
    from dsfetch.retention import leftovers

    tree = Tree(session.cache, session.cache.home, name)
    leftovers.reclaim(session.cache)
    try:
        _fill(session, tree, dataset, files)
    except (NoSpaceError, OSError) as exc:
        stored = {file.pin.hex[:32] for file in files if any(session.blobs.candidates(file.pin))}
        is_full = not isinstance(exc, OSError) or exc.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (is_full and leftovers.reclaim(session.cache, stored, is_urgent=True)):
            raise
        _fill(session, tree, dataset, files)
    _unpack_what_is_left(session, tree, dataset, files)
    return tree


def _whole_long_list(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Tree | None:
    """The complete folder, found without reading a long list of files."""
    if isinstance(files, LongList):
        for name in holds.trees_of(hold_path(session, dataset))[:1]:
            session.lease.add([name])
            tree = Tree(session.cache, session.cache.home, name)
            if tree.count_intact() == len(files):
                return tree
    return None


def _fill(session: Session, tree: Tree, dataset: Dataset, files: Sequence[FileSpec]) -> None:
    from dsfetch.retention import rescue
    from dsfetch.store.sharing import SharedFiles

    notes = progress.FirstFew(progress.note)
    archives = _archives_in_parts(dataset)
    # A blob can prove damaged, or be removed by another process, between the two steps.
    for attempt in range(4):
        files = _with_other_parts(_missing(tree, files), archives)
        # A small blob is hashed as it is copied. So at first, it is enough that it is there.
        ensure_blobs(session, dataset, [f for f in files if attempt or not _has_small(session, f)])
        hold(session, dataset)
        _copy_from_places(session, dataset, files)
        session.lease.add([tree.name])
        with locked(session.cache, tree.name, f"unpacking {dataset.name}"):
            files = _with_other_parts(_missing(tree, files), archives)
            rescue.before_restoring(tree, {file.name for file in files})
            names = _names_for(session, dataset)
            add = partial(tree.add, keep_first=dataset.entry.keep_first)
            if dataset.name != UNREGISTERED:  # those files are no versions of each other
                add = partial(add, share=SharedFiles(tree).share)
            files = _add_all(session, add, dataset, files, archives, names, notes)
            names.report(dataset.label)
        if not files:
            return
    raise LocalError(
        f"{files[0].name} disappears from {session.cache.home}, or changes there, each time.",
        hint="Check the disk, and that no other program cleans that folder.",
    )


def _copy_from_places(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> None:
    """A folder in the cache must not depend on files that another dataset pins in place."""
    if not session.cache.in_place_records():
        return
    blobs, access = session.blobs, folder_access(session, dataset.entry)
    with blobs.grouping():
        for file in files:
            if any(blobs.in_place(file.pin)) and (blob := blobs.find(file.pin)) and blob.may_change:
                digest = Digest(blob.path.stat().st_size, {"sha256": blob.sha256})
                blobs.commit_copy(blob.location, digest, access & blob.access())


def _has_small(session: Session, file: FileSpec) -> bool:
    return file.size is not None and file.size <= SMALL and any(session.blobs.candidates(file.pin))


def ensure_blobs(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> None:
    """Download those of `files` that the store lacks. They then stay until the lease ends."""
    session.lease.add([hold_path(session, dataset).name])
    if missing := [file for file in files if not stored_for_use(session, file)]:
        from dsfetch.fetching.downloads import download
        from dsfetch.resolving.modelscope_mirror import with_modelscope_copies

        if session.cache.in_place_records(dataset.name):
            from dsfetch.folders.in_place import refuse_if_lost

            refuse_if_lost(session, dataset, missing)
        hold(session, dataset)
        wanted = with_modelscope_copies(
            session, dataset.entry, [_usable_forms(file) for file in missing]
        )
        try:
            download(session, dataset, wanted)
        except DataError:
            from dsfetch.resolving.false_hashes import mend_listing

            mend_listing(session, dataset, missing)
            raise
        except UnavailableError:
            for blob in (blob for file in missing for blob in session.blobs.candidates(file.pin)):
                if not blob.may_change:
                    blob.open().close()  # if we may not read it, that is the cause to give
            raise


def stored_for_use(session: Session, file: FileSpec, *, rehash: bool = False) -> StoredFile | None:
    return session.blobs.stored(_usable_forms(file), rehash=rehash)


def _usable_forms(file: FileSpec) -> FileSpec:
    """Unpacked content never stands in for a file that is wanted as published."""
    return file if file.unpack else file._replace(contents=())


def _names_for(session: Session, dataset: Dataset) -> SafeNames:
    from dsfetch.archives.safe_names import SafeNames

    with session.cache.scratch() as scratch:
        names = SafeNames(scratch)
    for file in dataset.files:  # so that a file's name does not depend on which are asked for
        names(posixpath.join(file.subfolder, file.name))
    return names


def _missing(tree: Tree, files: Sequence[FileSpec]) -> list[FileSpec]:
    names = tree.missing(file.name for file in files)
    return [file for file in files if file.name in names]


def _archives_in_parts(dataset: Dataset) -> dict[str, list[FileSpec]]:
    from dsfetch.archives.parts import parts_by_archive

    files = {file.name: file for file in dataset.files if file.unpack}
    found = parts_by_archive(files).items()
    return {whole: [files[name] for name in names] for whole, names in found if names[1:]}


def _with_other_parts(files: list[FileSpec], archives: dict[str, list[FileSpec]]) -> list[FileSpec]:
    """One part of an archive is of no use without the others."""
    wanted = {file.name: file for file in files}
    for parts in archives.values():
        if any(part.name in wanted for part in parts):
            wanted |= {part.name: part for part in parts}
    return list(wanted.values())


def _add_all(
    session: Session,
    add: _AddToTree,
    dataset: Dataset,
    files: list[FileSpec],
    archives: dict[str, list[FileSpec]],
    names: SafeNames,
    notes: progress.FirstFew,
) -> list[FileSpec]:
    """Returns the files that could not be added, because their blobs have gone."""
    wanted = {whole: parts for whole, parts in archives.items() if parts[0] in files}
    in_parts = {part.name for parts in wanted.values() for part in parts}
    others = _add_small(session, add, dataset, [f for f in files if f.name not in in_parts], names)
    wanted |= {file.name: [file] for file in others}
    return [
        part
        for whole, parts in wanted.items()
        if not _add(session, add, dataset, whole, parts, names, notes)
        for part in parts
    ]


def _add_small(
    session: Session, add: _AddToTree, dataset: Dataset, files: list[FileSpec], names: SafeNames
) -> list[FileSpec]:
    """Copy in, in one step, the small files that need no unpacking. Returns the others."""
    parts: dict[str, Part] = {}
    access = folder_access(session, dataset.entry)
    session.cache.before_growing(sum(f.size for f in files if f.size and f.size <= SMALL))
    with (
        session.cache.scratch(access) as scratch,
        progress.bar("Copying", len(files), unit=" files") as advance,
    ):
        (built := scratch / "tree").mkdir()
        base, folders = os.path.join(built, ""), {""}
        for file in files:
            advance(1)
            if not (found := session.blobs.read_small(file.pin)) or _is_packed(file, found.data):
                continue
            if found.access is not OPEN and (narrower := access & found.access) != access:
                restrict(scratch, access := narrower, inside=False)
            path = names(posixpath.join(file.subfolder, file.name))
            # Two files at one path are left to `_add`, which explains that.
            with suppress(FileExistsError, NotADirectoryError):
                if (folder := path.rpartition("/")[0]) not in folders:
                    os.makedirs(long_path(base + folder), exist_ok=True)
                    folders.add(folder)
                fs.write_new(base + path, found.data, 0o444)
                parts[file.name] = Part({path: found.sha256}, [found.sha256])
        if parts:
            add(parts, built, access=access)
    return [file for file in files if file.name not in parts]


def _is_packed(file: FileSpec, data: bytes) -> bool:
    from dsfetch.archives.kinds import is_packed

    return file.unpack and is_packed(file.name, data[:512])


def _add(
    session: Session,
    add: _AddToTree,
    dataset: Dataset,
    whole: str,
    parts: list[FileSpec],
    names: SafeNames,
    notes: progress.FirstFew,
) -> bool:
    """Add one file, which is called `whole` and may be in several parts."""
    stored = [found for part in parts if (found := stored_for_use(session, part, rehash=True))]
    if len(stored) < len(parts):
        return False
    file, blobs = parts[0], [blob for one in stored for _, blob in one.pieces]

    def place(name: str) -> str:
        return names(f"{file.subfolder}/{name}".strip("/"))

    try:
        access = folder_access(session, dataset.entry) & access_to(blob.location for blob in blobs)
    except FileNotFoundError:
        return False
    with session.cache.scratch(access) as scratch:
        (built := scratch / "tree").mkdir()
        try:
            with open(blobs[0].path, "rb") as stream:
                head = stream.read(512)
            added: dict[str, Part] = {}
            if parts[1:] or (_is_packed(file, head) and not stored[0].content_only):
                known = sum(piece.size or 0 for part in parts for piece in part.contents)
                session.cache.before_growing(known or sum(b.path.stat().st_size for b in blobs))
                added = _unpacked(whole, parts, blobs, built, place)
            if added:
                notes.say(f"Unpacked {whole}.")
            else:
                for part, one in zip(parts, stored, strict=True):
                    hashes = {place(piece.name): blob.sha256 for piece, blob in one.pieces}
                    added[part.name] = Part(hashes, [blob.sha256 for _, blob in one.pieces])
                    for piece, blob in one.pieces:
                        target = Path(long_path(built / place(piece.name)))
                        _copy(
                            session,
                            blob,
                            target,
                            may_link=bool(part.urls) and not dataset.entry.gated,
                        )
        except FileNotFoundError:
            if all(blob.path.exists() for blob in blobs):
                raise
            return False
        for blob in blobs:
            blob.confirm()
        add(added, built, access=access)
    return True


def _unpacked(
    whole: str, parts: list[FileSpec], blobs: list[Blob], built: Path, place: Callable[[str], str]
) -> dict[str, Part]:
    """Nothing if this machine cannot unpack it. `_unpack_what_is_left` then says why."""
    from dsfetch.archives.libarchive_members import UnsupportedError
    from dsfetch.archives.unpack import unpack

    try:
        hashes = unpack([blob.path for blob in blobs], whole, built, place, parts[0].names_encoding)
    except UnsupportedError:
        fs.remove(built)
        built.mkdir()
        return {}
    first = Part(hashes, [blob.sha256 for blob in blobs])
    return {parts[0].name: first} | {part.name: Part({}) for part in parts[1:]}


def _unpack_what_is_left(
    session: Session, tree: Tree, dataset: Dataset, files: Sequence[FileSpec]
) -> None:
    left = {
        file.name: [file]
        for file in files
        if file.unpack
        and _MAY_STAY_PACKED.search(file.name)
        and os.path.isfile(tree.path / file.subfolder / file.name)
    }
    if not left:
        return
    from dsfetch.folders.left_packed import unpack_in_place

    for whole, parts in _archives_in_parts(dataset).items():
        if [part for part in parts if left.pop(part.name, None)]:
            left[whole] = parts
    new_names = partial(_names_for, session, dataset)
    for whole, parts in left.items():
        unpack_in_place(tree, whole, parts, new_names, dataset.entry.keep_first)


def _copy(session: Session, blob: Blob, target: Path, *, may_link: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    status = blob.path.stat()
    # With a second link, a write in one dataset's folder would spoil another's.
    may_link = may_link and blob.root == session.cache.home and status.st_nlink == 1
    if not fs.reflink(blob.path, target):
        if may_link and status.st_size >= _LINK_FROM:
            with suppress(OSError):
                os.link(blob.path, target)
                return
        session.cache.before_growing(status.st_size)
        fs.clone(blob.path, target)
    fs.make_read_only(target)
