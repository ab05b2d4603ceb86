"""A user's own files: finding them, comparing them with pins, and taking them in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.access import OPEN, Access, access_to
from dsfetch.catalog import project_state
from dsfetch.catalog.editing import LIST_FOLDER
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.digest import Digest, digest_file
from dsfetch.error_replies import advice_on, in_place_of
from dsfetch.errors import DataError, UsageError
from dsfetch.gating import why_gated
from dsfetch.model import Entry, FileSpec, inner_path
from dsfetch.resolving.names import Choice
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL
from dsfetch.text import plural, quoted, some

CLUTTER = {".git", ".DS_Store", "Thumbs.db", "__MACOSX", "__pycache__"}
CLUTTER |= {PROJECT_FILE, LIST_FOLDER, project_state.FOLDER}
# The files and folders in which programs keep logins.
_LOGINS = re.compile(
    r"(?i)(?:^|/)(\.env(?:\.(?!example|sample|template)[^/]+|rc)?|[^/]+\.env|kaggle\.json"
    r"|[._]netrc|\.(?:ssh|aws|azure|gnupg|kaggle|kube|docker|huggingface|modelscope)"
    r"|\.(?:git-credentials|npmrc|pypirc|pgpass|s3cfg|boto|htpasswd|wgetrc|curlrc)|rclone\.conf"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|(?:\w+_)?credentials\.json|client_secret[^/]*\.json"
    r"|service[-_]account[^/]*\.json|secrets\.(?:toml|ya?ml|json)|[^/]+\.(?:pem|p12|pfx|ppk))(?=/|$)"
)


class Difference(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]


def files_under(path: Path, empty: list[str] | None = None) -> Iterator[tuple[str, str]]:
    """Each file's name in a dataset, and its path. Empty folders are added to `empty`."""
    for name, found in (
        fs.walk_all(path, CLUTTER.__contains__, empty)
        if path.is_dir()
        else [(path.name, str(path))]
    ):
        if inner_path(name) != name or not name.isprintable():
            raise UsageError(
                f"{found} has a name that other systems cannot use.", hint="Rename it."
            )
        yield name, found


def login_in(name: str) -> str:
    """The part of a path that shows that it holds a login; nothing if none does."""
    found = _LOGINS.search(name)
    return found[1] if found else ""


def is_same(old: FileSpec, new: FileSpec) -> bool:
    shared = old.hashes.keys() & new.hashes.keys()
    return bool(shared) and all(old.hashes[name] == new.hashes[name] for name in shared)


def difference(old: Iterable[FileSpec], new: Iterable[FileSpec]) -> Difference:
    before, after = ({file.name: file for file in files} for files in (old, new))
    return Difference(
        sorted(after.keys() - before.keys()),
        sorted(
            name for name in before.keys() & after.keys() if not is_same(before[name], after[name])
        ),
        sorted(before.keys() - after.keys()),
    )


class TakenIn(NamedTuple):
    source: Path
    files: list[FileSpec]
    why_gated: str  # as `gating.why_gated` says it
    access: Access  # to the least readable of them


class Taken(NamedTuple):
    sha256: str
    size: int
    access: Access


# It gets a file's name, its path, and the access to its folders.
Take = Callable[[str, str, Access, progress.Advance], Taken]


def copy_in(
    session: Session, source: Path, old: Entry | None, choice: Choice, *, force: bool
) -> TakenIn:
    """Call this inside a `journal`. `force`: also take what looks like an error page."""
    large = {file.name: file.size for file in old.files if (file.size or 0) > SMALL} if old else {}

    def copy(name: str, path: str, around: Access, advance: progress.Advance) -> Taken:
        # A large file that seems unchanged is only read, and not copied again.
        is_known = name in large and large[name] == os.path.getsize(path)
        digest = digest_file(path) if is_known else None
        access = (around & access_to([path])).as_original() if digest else OPEN
        if not (digest and _is_stored(session, digest, access)):
            check = None if force else partial(check_is_data, path)
            digest, access = session.blobs.commit_copy(path, digest, around, check)
        advance(digest.size)
        return Taken(digest.sha256, digest.size, access)

    with session.blobs.grouping():
        return take_in(session, source, choice, copy)


def take_in(session: Session, source: Path, choice: Choice, take: Take) -> TakenIn:
    """Give `take` each file of `source` that is to be pinned."""
    files, empty, logins, why = [], list[str](), [], _why_its_folder_is_gated(session, source)
    is_a_folder, narrowest = source.is_dir(), OPEN

    @cache
    def access_of(folder: str) -> Access:
        """Folders above the one that was given do not count, or most homes would be private."""
        above = access_of(folder.rpartition("/")[0]) if folder else OPEN
        both = above & access_to([source / folder]) if is_a_folder else OPEN
        return OPEN if both == OPEN else both

    with progress.bar(f"Hashing {source}", None) as advance:
        for name, path in files_under(source, empty):
            if not choice.takes(name):
                continue
            if is_a_folder and (login := login_in(name)) and not _is_named(login, choice):
                logins.append(name)
                continue
            sha256, size, access = take(name, path, access_of(name.rpartition("/")[0]), advance)
            if access.gate and size:
                why, narrowest = why or f"is gated: only its owner can read {path}", access
            files.append(FileSpec(name, {"sha256": sha256}, size))
    if logins:
        progress.warn(
            f"Left out {plural(len(logins), 'file')} of {source} that may hold logins: "
            f'{some(logins, 6)}.\nTo pin one, add: --include "*" --include {quoted(logins[0])}'
        )
    if not files:
        raise UsageError(
            f"{source} holds no file{' that is chosen' * any(choice)}.", hint="Check the path."
        )
    if empty := [name for name in empty if choice.takes(f"{name}.keep")]:
        progress.warn(
            f"Left out {plural(len(empty), 'empty folder')} of {source}: {some(empty, 4)}.\n"
            "Without an empty class, later classes get other labels. To keep a folder, put a "
            "file called .keep in it."
        )
    return TakenIn(source, files, why, narrowest)


def _is_named(login: str, choice: Choice) -> bool:
    """A pattern such as `*` or `*.json` takes it only by chance."""
    suffix = "*" + os.path.splitext(login)[1]
    parts = (part for pattern in choice.include for part in pattern.replace("\\", "/").split("/"))
    return any(part == login or (part == suffix != "*.json" and len(suffix) > 1) for part in parts)


def _is_stored(session: Session, digest: Digest, access: Access) -> bool:
    session.blobs.before_storing([digest.sha256])
    return session.blobs.has_as_it_is(digest, access)


def check_is_data(path: str, head: bytes, size: int) -> None:
    if what := in_place_of(path, head, size, may_be_a_page=True):
        raise DataError(
            f"{path} is {what}, and not the data. Nothing was pinned.",
            hint=f"Download it again. {advice_on(what)}\n"
            "Or leave it out with --exclude, or pin it with --force.",
        )


def _why_its_folder_is_gated(session: Session, source: Path) -> str:
    """For a path in what `get` prints."""
    real = source.resolve()
    for folders in (root.resolve() / "datasets" for root in session.cache.roots):
        if real != folders and real.is_relative_to(folders):
            name = real.relative_to(folders).parts[0].rpartition("-")[0]
            entry = session.registry.readable(name) if session.registry.knows(name) else None
            if entry and why_gated(session, entry):
                return f"is gated, as {name} is"
    return ""
