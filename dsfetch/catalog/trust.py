"""Whom dsfetch believes. Each mirror and entry says who named it; only this module judges that."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.errors import UsageError
from dsfetch.model import Entry, FileSpec, Provenance


def has_pin(file: FileSpec) -> bool:
    return bool(file.hashes) and file.pin.algorithm != FIRST_DOWNLOAD


def is_shipped(source: Provenance) -> bool:
    return source in (Provenance.MAIN, Provenance.WIDER)


def has_a_hubs_word(entry: Entry) -> bool:
    """On whether anyone may read it. An open list of a plain folder says nothing of its files."""
    is_a_folder = any(address.endswith("/") for address in entry.addresses)
    return entry.provenance is Provenance.HUB and not is_a_folder


def may_be_a_strangers(source: Provenance) -> bool:
    return source in (Provenance.PROJECT, Provenance.BUNDLE)


def unless_named_by_id(named_by: Provenance, *, pinned_only: bool) -> Provenance:
    """Who stands behind a mirror that is defined, or meant by a region, but not named by its id.

    A file on GitHub may be code. So choosing a region must not let its mirrors choose the bytes.
    """
    return Provenance.MAIN if pinned_only and named_by is Provenance.USER else named_by


def may_supply(named_by: Provenance, *, has_pin: bool, is_private: Callable[[], bool]) -> bool:
    """Whether a mirror may be asked for a file. The origin always may.

    `is_private` says whether the request has a private name or a secret.
    """
    return named_by is Provenance.USER or (has_pin and not is_private())


def may_list(named_by: Provenance) -> bool:
    """Whether a mirror may say which files a dataset has, and so choose their pins."""
    return named_by is Provenance.USER


def may_have_callers_login(named_by: Provenance) -> bool:
    """Whether a mirror gets the credentials of the caller's own client."""
    return named_by is Provenance.USER


def is_callers_own(source: Provenance) -> bool:
    """Whether an entry's own URLs get them: it is of her project or registry, or her address."""
    return source in (Provenance.PROJECT, Provenance.USER, Provenance.HUB)


def speaks_for_address(source: Provenance, *, offline: bool) -> bool:
    """Whether an entry may say what an address means. Online, only the hub's own listing may."""
    return offline or source is Provenance.HUB


def answers_for_url(source: Provenance, *, offline: bool) -> bool:
    """Whether an entry may say what a URL holds. A project's is seen only inside that project."""
    return offline or source is not Provenance.BUNDLE


def urls_answered(file: FileSpec, source: Provenance) -> tuple[str, ...]:
    """The URLs for which a file may be given. With no pin, it is only what its first URL gave.

    A hub's file with no hash may change at any time, so it answers for none.
    """
    if has_pin(file):
        return file.urls
    return file.urls[:1] if file.sha256_start or is_shipped(source) else ()


def may_know_by_name(source: Provenance) -> bool:
    """Whether an entry may say that a file is one that has no pin, by its name and a weak check.

    All entries share what a URL first gave. A stranger's could have a forged file taken for it.
    """
    return not may_be_a_strangers(source)


def check_source(entry: Entry, file: FileSpec, url: str) -> None:
    """A file on this machine, or in the user's buckets, is read only for an entry that knows it."""
    is_web = url.lower().startswith(("http://", "https://"))
    if may_be_a_strangers(entry.provenance) and not is_web and not has_pin(file):
        raise UsageError(
            f"{entry.full_name} asks for {url} as {file.name}, and gives no hash for it.",
            hint="An entry from a project or a bundle may not do that. If you want that file, "
            "pin it yourself: dsfetch add NAME PATH",
        )


def check_out(entry: Entry, out: Path, project_file: Path | None) -> None:
    """A project's `data` may be a link to another disk, but not to where programs find settings."""
    if not (may_be_a_strangers(entry.provenance) and project_file):
        return
    project, real = project_file.parent, out.resolve()
    if (
        out.is_relative_to(project)
        and not real.is_relative_to(project.resolve())
        and ".." not in out.parts
    ):
        home = Path.home().resolve()
        is_hidden = real.is_relative_to(home) and real.relative_to(home).as_posix().startswith(".")
        if is_hidden or home.is_relative_to(real):
            raise UsageError(
                f"{out} leads out of the project, through a link, to {real}.",
                hint="Nothing was written. If that is where you want the files, give it as --out.",
            )


def check_project_file(path: Path) -> None:
    """In a folder such as /tmp, anyone could have put it there."""
    if sys.platform == "win32" or not path.parent.stat().st_mode & stat.S_IWOTH:
        return
    for uid in {path.lstat().st_uid, path.stat().st_uid} - {os.geteuid(), 0}:
        import pwd

        try:
            owner = pwd.getpwuid(uid).pw_name
        except KeyError:
            owner = f"user {uid}"
        raise UsageError(
            f"{path} belongs to {owner}, and anyone can write to its folder. So it is not used.",
            hint="Work in another folder, or make an empty dsfetch.toml in yours. If you trust "
            f"it, its owner can run: chmod o-w {path.parent}",
        )
