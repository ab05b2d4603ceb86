"""The caches in use: one to write to, and any number that are only read."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dsfetch import fs, owner
from dsfetch.access import OPEN, Access, restrict
from dsfetch.digest import is_key
from dsfetch.errors import UsageError
from dsfetch.model import loose

FORMAT = 2
FORMAT_FILE = "FORMAT"
IN_PLACE = "in-place"  # the records of files that are pinned where they lie
IN_USE_FILE = ".in-use"  # in a scratch folder; its owner keeps it locked
# A folder with only these is as good as empty.
_CLUTTER = {"lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", "CACHEDIR.TAG", ".snapshot"}
_CLUTTER |= {".gitignore", ".gitkeep", ".keep"}
# Other code makes these on its way to a file, with the umask of whoever comes first.
_MADE_ON_THE_WAY = ("partial", "quarantine", "rescued", "manifests/datasets", "manifests/arrays")


class Cache:
    def __init__(self, home: Path, shared: Sequence[Path] = (), *, is_default: bool = False):
        self.home = home
        self.roots = (*filter(_is_open_to_us, shared), home)  # in search order
        self._is_default = is_default
        self._prepared = False
        self._group_bits = 0
        # Each takes a number of bytes. A session uses them to keep the cache under its max_size.
        self.before_growing: Callable[[int], None] = lambda size: None
        self.after_growing: Callable[[int], None] = lambda size: None
        _format_of(home)

    def folder(self, name: str) -> Path:
        """One of the writable cache's folders, ready for use."""
        if not self._prepared:
            self._prepare()
        path = self.home / name
        if not path.is_dir():
            if not (name and self.exists):  # it may have been emptied under a running server
                self._prepare()
            if name:
                self.folder(name.rpartition("/")[0])
            path.mkdir(exist_ok=True)
            self.open_to_group(path)
        return path

    @property
    def exists(self) -> bool:
        """False for a folder that dsfetch never wrote to: nothing in it is ours to delete."""
        return (self.home / FORMAT_FILE).exists()

    @property
    def is_writable(self) -> bool:
        """Also False where the modes forbid it, and only root's rights would allow it."""
        return self.exists and fs.may(self.home, os.W_OK) and bool(self._mode() & 0o222)

    @property
    def gated_access(self) -> Access:
        """For data that needed a login. A cache that was set up for a group shares it with them."""
        status = os.stat(self.folder(""))
        is_a_groups = status.st_mode & (stat.S_ISGID | stat.S_IWGRP)
        return Access(False, status.st_gid if is_a_groups else None, "login")

    def in_place_records(self, dataset: str = "") -> list[Path]:
        """Of one name, or of all. Those of the writable cache come first."""
        found: list[Path] = []
        for root in reversed(self.roots):
            with suppress(PermissionError):
                found += (
                    path
                    for path in fs.children(root / IN_PLACE)
                    if is_key(path.name.partition("-")[2])
                    if loose(dataset) in ("", path.name.partition("-")[0])
                )
        return found

    def open_to_group(self, path: Path) -> None:
        """For what holds no data. One member's umask must not lock the rest of a group out."""
        if self._group_bits:
            with suppress(OSError):
                mode = path.stat().st_mode
                wanted = self._group_bits & (0o070 if stat.S_ISDIR(mode) else 0o060)
                if wanted & ~mode:
                    path.chmod(stat.S_IMODE(mode) | wanted)

    @contextmanager
    def scratch(self, access: Access = OPEN) -> Iterator[Path]:
        """A folder of our own on the cache's disk, so that a rename can publish from it."""
        with fs.staging_folder(self.folder("staging")) as folder:
            restrict(folder, access)
            descriptor = owner.create_marked(folder / IN_USE_FILE)
            try:
                yield folder
            finally:
                os.close(descriptor)

    def _mode(self) -> int:
        return self.home.stat().st_mode

    def _prepare(self) -> None:
        if not (stated := _format_of(self.home)):
            self.check_usable()
            self.home.mkdir(parents=True, exist_ok=True)
        if self._is_default:
            _keep_to_its_owner(self.home)
        self._group_bits = self._mode() & 0o070 if self._mode() & stat.S_IWGRP else 0
        if stated < FORMAT:  # format 1 needs no change; the number keeps older releases out
            with fs.atomic_file(self.home / FORMAT_FILE) as stream:
                self.open_to_group(Path(stream.name))
                stream.write(b"%d\n" % FORMAT)
        self._prepared = True
        for name in _MADE_ON_THE_WAY if self._group_bits else ():
            self.folder(name)

    def check_usable(self) -> None:
        """A cache never takes over a folder that has other files."""
        found = () if self.exists else fs.children(self.home)
        names = [path.name for path in found if path.name not in _CLUTTER]
        theirs = [name for name in names if not name.startswith(".dsfetch-")]
        if theirs and not self.exists:  # another process may have made it a cache just now
            from dsfetch.text import quoted, some

            hint = f"Give the cache a folder of its own: --cache {quoted(self.home / 'dsfetch')}\n"
            if "blobs" in theirs:
                hint += f"If this is a cache, write {FORMAT} in {self.home / FORMAT_FILE}."
            else:
                hint += "To copy a dataset to a folder, use --out."
            raise UsageError(
                f"{self.home} is not a dsfetch cache, and is not empty: it has {some(theirs, 3)}.",
                hint=hint,
            )


def _is_open_to_us(root: Path) -> bool:
    """A cache that only saves a download must not stop every command when its owner closes it."""
    try:
        _format_of(root)
    except PermissionError:
        from dsfetch import progress

        progress.warn(f"You may not read the cache at {root}, so it is not used. Ask its owner.")
        return False
    return True


def _format_of(root: Path) -> int:
    """0 if it is not a cache."""
    try:
        stated = (root / FORMAT_FILE).read_bytes().strip()
    except (FileNotFoundError, NotADirectoryError):
        return 0
    if not stated.isdigit():
        raise UsageError(
            f"{root / FORMAT_FILE} does not hold a cache's format version.",
            hint=f"If this folder is a dsfetch cache, write {FORMAT} in that file. If not, choose "
            "another.",
        )
    if int(stated) > FORMAT:
        raise UsageError(
            f"The cache at {root} has format {int(stated)}, but this dsfetch reads {FORMAT}.",
            hint="Upgrade dsfetch, or choose another cache with --cache.",
        )
    return int(stated)


def _keep_to_its_owner(folder: Path) -> None:
    """On Windows, the user's own folders are already closed to others."""
    if sys.platform != "win32":
        status = folder.stat()
        if status.st_mode & 0o077 and not _is_plainly_shared(folder, status):
            with suppress(OSError):
                folder.chmod(stat.S_IMODE(status.st_mode) & ~0o077)


def _is_plainly_shared(folder: Path, status: os.stat_result) -> bool:
    """Whether someone has done more to it than a umask does."""
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_ISGID | stat.S_ISVTX):
        return True
    if sys.platform == "linux":
        with suppress(OSError):
            if "system.posix_acl_access" in os.listxattr(folder):
                return True
    if status.st_gid != os.getegid():
        return sys.platform == "linux" or status.st_gid != folder.parent.stat().st_gid
    # With umask 002, each user has a group of her own, so that bit shares nothing.
    with suppress(KeyError):
        if grp.getgrgid(status.st_gid).gr_name == pwd.getpwuid(status.st_uid).pw_name:
            return False
    return bool(status.st_mode & stat.S_IWGRP)
