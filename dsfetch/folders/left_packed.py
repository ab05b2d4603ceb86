"""Archives that lie packed in a dataset's folder, though its entry asks for them to be unpacked.

A 7z or RAR file lies so in a cache of format 1, or if the machine had no libarchive.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.access import access_to
from dsfetch.archives.compression import HEAD
from dsfetch.archives.kinds import libarchive_kind
from dsfetch.archives.safe_names import SafeNames
from dsfetch.archives.unpack import unpack
from dsfetch.errors import DsfetchError
from dsfetch.formats import foreign
from dsfetch.model import FileSpec
from dsfetch.store.locks import locked
from dsfetch.store.trees import Part, Tree


def unpack_in_place(
    tree: Tree,
    whole: str,
    parts: Sequence[FileSpec],
    new_names: Callable[[], SafeNames],
    keep_first: Sequence[str],
) -> None:
    """Unpack the archive called `whole` if it is still packed, or say why it stays so.

    The folder worked as it was, so nothing here is an error. The archive stays beside what it
    held, since a script may open it.
    """
    places = [posixpath.join(part.subfolder, part.name) for part in parts]
    try:
        if not _lone_hashes(tree, parts, places):
            return
        with open(tree.path / places[0], "rb") as stream:
            head = stream.read(HEAD)
        if libarchive_kind(head):
            with locked(tree.cache, tree.name, f"unpacking {whole}"):
                _unpack(tree, whole, parts, places, new_names(), keep_first)
        elif kind := foreign.by_content(head):
            progress.warn(f"{whole} is {kind.what}, and stays packed. {kind.hint}")
    except (DsfetchError, OSError) as exc:
        progress.warn(f"{whole} stays packed. {exc}")


def _lone_hashes(tree: Tree, parts: Sequence[FileSpec], places: list[str]) -> list[str]:
    """Each part's sha256, if each is whole and has given the folder nothing but itself."""
    names = [part.name for part in parts]
    single = {name: one for name in names if (one := tree.manifest(name))}
    found = single if len(single) == len(names) else {one.part: one for one in tree.manifests()}
    hashes = [
        one.sources[0]
        for name, place in zip(names, places, strict=True)
        if (one := found.get(name))
        and list(one.files) == [place]
        and one.sources == [one.files[place].sha256]
    ]
    return hashes if len(hashes) == len(names) and not tree.missing(names) else []


def _unpack(
    tree: Tree,
    whole: str,
    parts: Sequence[FileSpec],
    places: list[str],
    names: SafeNames,
    keep_first: Sequence[str],
) -> None:
    if not (sources := _lone_hashes(tree, parts, places)):  # another process has done it
        return
    first, paths = parts[0], [tree.path / place for place in places]
    access = access_to([tree.path, *paths])

    def place(name: str) -> str:
        return names(f"{first.subfolder}/{name}".strip("/"))

    with tree.cache.scratch(access) as scratch:
        (built := scratch / "tree").mkdir()
        hashes = unpack(paths, whole, built, place)
        _link(paths[0], built / places[0])
        part = Part(hashes | {places[0]: sources[0]}, sources)
        tree.add({first.name: part}, built, keep_first, access)
    tree.forget({first.name})  # its old record, if that was in a batch
    names.report(whole)
    progress.note(f"Unpacked {whole}.")


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # the disk has no links
        fs.clone(source, target)
        fs.make_read_only(target)
