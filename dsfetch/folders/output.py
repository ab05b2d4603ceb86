"""Writing into the user's folders: whole files only, and over a different one only if forced."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsfetch import fs, owner
from dsfetch.access import Access, restrict
from dsfetch.errors import UsageError, writing_to
from dsfetch.text import some


@contextmanager
def staging_in(out: Path) -> Iterator[Path]:
    """A hidden folder in `out`, from which finished files are renamed into place."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file.", hint="Give --out a folder.")
    is_new = not out.exists()
    for stale in out.glob(".dsfetch-*.tmp"):
        if owner.is_running(stale.name) is False:
            fs.remove(stale)
    try:
        with writing_to(out), fs.staging_folder(out) as folder:
            yield folder
    except BaseException:
        if is_new:
            with suppress(OSError):
                out.rmdir()
        raise


@contextmanager
def one_file(out: Path, access: Access, *, force: bool) -> Iterator[BinaryIO]:
    if out.is_dir():
        raise UsageError(f"{out} is a folder.", hint="Give --out the name of a file.")
    with staging_in(out.parent) as staging:
        restrict(staging, access)
        with open(staging / out.name, "wb") as stream:
            restrict(stream.name, access)
            yield stream
        publish(staging, out.parent, force=force)


def changed_files(files: Mapping[str, Path], out: Path, *, force: bool) -> dict[str, Path]:
    """Those of `files` that `out` does not already hold. Raises before anything is replaced."""
    check_inside(out, files)
    changed, blocked = {}, []
    for name, source in files.items():
        target = out / name
        if not os.path.lexists(target):
            changed[name] = source
        elif not (target.is_file() and _same_bytes(source, target)):
            changed[name] = source
            blocked.append(str(target))
    if blocked and not force:
        raise UsageError(
            f"These files already exist, with other content: {some(blocked, 4)}.",
            hint="Add --force to replace them, or choose another --out.",
        )
    return changed


def check_inside(out: Path, names: Iterable[str]) -> None:
    """A cloned project may have a link in `out`, and an entry whose names pass through it."""
    real = os.path.realpath(out)
    for folder in sorted(set(map(os.path.dirname, names)) - {""}):
        if not Path(target := os.path.realpath(out / folder)).is_relative_to(real):
            raise UsageError(
                f"{out / folder} leads out of {out}, through a link, to {target}.",
                hint="Nothing was written. Remove the link, or choose another --out.",
            )


def remove_files(out: Path, names: Iterable[str]) -> None:
    """And the folders that this empties, since an empty folder would still count as a class."""
    for name in names:
        fs.remove(out / name)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (out / parent).rmdir()


def publish(staging: Path, out: Path, *, force: bool) -> None:
    """Move everything in `staging` to the same path under `out`."""
    files = {os.path.relpath(entry, staging): Path(entry) for entry in fs.walk(staging)}
    for name, source in changed_files(files, out, force=force).items():
        if source.stat().st_size >= 1 << 20:
            fs.sync_file(source)
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        fs.replace(source, out / name)


def publish_whole(staging: Path, out: Path, written: re.Pattern[str], *, force: bool) -> None:
    """The same, but each folder goes in one step, in place of the old. So old and new never mix.

    An old folder is replaced only if each file in it has a name that `written` matches.
    """
    made = fs.children(staging)
    files = {path.name: path for path in made if path.is_file()}
    folders = [path for path in made if path.is_dir() and not _same_files(path, out / path.name)]
    for old in (out / path.name for path in folders):
        names = _names_in(old)
        if (others := [name for name in names if not written.fullmatch(name)]) or old.is_file():
            raise UsageError(
                f"{old} holds files that dsfetch did not write: {some(others or [old.name], 3)}.",
                hint="Choose another --out, or move them away.",
            )
        if names and not force:
            hint = "Add --force to replace it, or choose another --out."
            raise UsageError(f"{old} already exists, with other content.", hint=hint)
    changed = changed_files(files, out, force=force)
    for entry in fs.walk(staging):
        if entry.stat().st_size >= 1 << 20:
            fs.sync_file(entry)
    for folder in folders:
        if os.path.lexists(old := out / folder.name):
            fs.replace(old, fs.temporary_name(folder))  # it goes with the staging folder
        fs.replace(folder, old)
    for name, source in changed.items():
        fs.replace(source, out / name)


def _names_in(folder: Path) -> list[str]:
    names = (Path(entry).relative_to(folder) for entry in fs.walk(folder))
    return [name.as_posix() for name in names if name.name not in (".DS_Store", "Thumbs.db")]


def _same_files(new: Path, old: Path) -> bool:
    names = _names_in(new)
    is_alike = names == [name for name in _names_in(old) if name != "lock.mdb"]
    return is_alike and all(_same_bytes(new / name, old / name) for name in names)


def _same_bytes(source: Path, target: Path) -> bool:
    filecmp.clear_cache()  # it would trust an earlier answer for the same size and time
    return filecmp.cmp(source, target, shallow=False)
