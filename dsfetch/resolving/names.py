"""Naming a dataset, and choosing among its files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from dsfetch import progress
from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.model import NOT_LISTED, Dataset, FileSpec, LongList, Provenance, loose
from dsfetch.resolving.lab_datasets import Purpose, resolve_name
from dsfetch.session import Session
from dsfetch.text import is_web, plural, quoted, some

if TYPE_CHECKING:
    from dsfetch.sources.address import Address

_Result = TypeVar("_Result")


class Choice(NamedTuple):
    splits: Sequence[str] = ()
    only: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def of(self, dataset: Dataset) -> Sequence[FileSpec]:
        """A pattern that is included also reaches optional files."""
        if self.include and not self.splits and not self.only:
            files = dataset.inside(dataset.files)
        else:
            files = dataset.select(self.splits, self.only)
        check_all_is_listed(dataset, files, self)
        return self.among(files, dataset.label)

    def among(self, files: Sequence[FileSpec], label: str) -> Sequence[FileSpec]:
        for pattern in self.include:
            if not any(_matches(name, [pattern]) for file in files for name in _names_of(file)):
                hint = f"It has: {some([file.name for file in files], 12)}."
                raise UsageError(f"No file of {label} matches {pattern!r}.", hint=hint)
        return [file for file in files if self.takes_file(file)] if any(self[2:]) else files

    def takes_file(self, file: FileSpec) -> bool:
        return self.takes(*_names_of(file))

    def takes(self, *names: str) -> bool:
        """`names` are those of one file."""
        is_included = not self.include or any(_matches(name, self.include) for name in names)
        is_excluded = self.exclude and any(_matches(name, self.exclude) for name in names)
        return is_included and not is_excluded

    def may_reach(self, closed: str) -> bool:
        """Whether a folder with no list may have a file that this takes."""
        if self.takes(name := f"{closed}/{NOT_LISTED}"):
            return True
        return not _matches(name, self.exclude) and any(_reaches(p, closed) for p in self.include)


def check_all_is_listed(
    dataset: Dataset, files: Iterable[FileSpec], choice: Choice | None = None
) -> None:
    """A part of a folder must not pass for the whole."""
    is_a_listing = dataset.asked or dataset.entry.provenance is Provenance.HUB
    names = (file.name.rpartition("/") for file in (files if is_a_listing else ()))
    folders = (folder for folder, _, last in names if last == NOT_LISTED)
    if closed := list(filter((choice or Choice()).may_reach, folders)):
        flags = " ".join(f"--exclude {quoted(folder)}" for folder in closed[:5])
        raise UnavailableError(
            f"{dataset.label} has {plural(len(closed), 'subfolder')} that the server does not "
            f"list: {some(closed, 5)}. {dataset.entry.notes}",
            hint=f"For the other files, give `get` or `add` this: {flags}\n"
            "If you have a login, put it in ~/.netrc, and add --update.",
        )


def address_in(text: object) -> Address | None:
    """A path that exists wins over a bare DOI."""
    if not isinstance(text, str) or "/" not in text or (":" not in text and os.path.exists(text)):
        return None
    from dsfetch.sources.services import parse_address
    from dsfetch.transfer.share_links import by_hand

    return None if by_hand(text) else parse_address(text)


def is_plain_url(text: object) -> bool:
    """Of one file, and not of something on a hub."""
    if may_be_a_folder(text):
        return not address_in(text)
    if not isinstance(text, str) or "://" not in text:
        return False
    from dsfetch.transfer.share_links import by_hand

    return bool(by_hand(text))


def may_be_a_folder(text: object) -> bool:
    return is_web(text) or (isinstance(text, str) and text.lower().startswith("s3://"))


def dataset_or_file(
    session: Session,
    text: str,
    as_dataset: Callable[[str], _Result],
    as_file: Callable[[], _Result],
) -> _Result:
    """`as_dataset` takes a name or an address. A URL may turn out to be either."""
    if not may_be_a_folder(text):
        return as_file() if is_plain_url(text) else as_dataset(text)
    from dsfetch.resolving.folder_urls import folder_or_file

    return folder_or_file(session, text, as_dataset, as_file)


def resolve(
    session: Session, text: str, needed: Choice | None = None, purpose: Purpose = Purpose.GET
) -> Dataset:
    """The dataset that a name or an address means. A new address takes the network.

    `needed` is for a caller that will use the files here, and not pass them on. If the network is
    out of reach, those go on the wanted list. Offline, copies stand in for those with no pin.
    """
    dataset = _resolve(session, text, needed, purpose)
    for warning in dataset.entry.left_out:
        progress.warn(warning)
    if needed is not None and session.settings.offline and _lacks_a_pin(dataset):
        from dsfetch.fetching.offline_copies import with_offline_copies

        return with_offline_copies(session, dataset)
    return dataset


def _lacks_a_pin(dataset: Dataset) -> bool:
    """A warm call must not read a long list."""
    is_short = not isinstance(dataset.files, LongList)
    return is_short and any(FIRST_DOWNLOAD in file.hashes for file in dataset.files)


def _resolve(session: Session, text: str, needed: Choice | None, purpose: Purpose) -> Dataset:
    if is_plain_url(text):
        from dsfetch.resolving.folder_urls import folder_at, known_folder, no_dataset_at
        from dsfetch.transfer.share_links import refuse_if_by_hand

        refuse_if_by_hand(text)
        if folder := known_folder(session, text) or folder_at(session, text):
            return _resolve(session, folder, needed, purpose)
        raise no_dataset_at(session, text, is_needed=needed is not None)
    if (address := address_in(text)) is None:
        try:
            return resolve_name(session, text, purpose)
        except UsageError as error:
            error.hint = _as_a_variant(text) or error.hint
            raise
    from dsfetch.resolving.addresses import dataset_at
    from dsfetch.sources.address import HubRefusalError, UnfinishedReplyError

    try:
        return dataset_at(session, address)
    except UnavailableError as error:
        from dsfetch.fetching.misses import NOTED, Misses

        if needed is not None and not isinstance(error, HubRefusalError | UnfinishedReplyError):
            patterns = () if needed.splits else [*needed.only, *needed.include]
            error.hint += f"\n{NOTED}" * Misses(session).of_address(address, patterns)
        raise


def cached_name(session: Session, text: str) -> str:
    """The name under which the cache has an address; with no revision, for all of its versions."""
    if is_web(text) or is_plain_url(text):
        from dsfetch.fetching.urls import cached_name_of
        from dsfetch.resolving.folder_urls import known_folder

        if not (folder := known_folder(session, text.removesuffix("/"))) and (
            is_plain_url(text) or str(address_in(text)).endswith("/")
        ):
            return cached_name_of(session, text)
        text = folder or text
    if (address := address_in(text)) is None:
        return text
    from dsfetch.resolving.addresses import entries_at

    own = sorted(entries_at(session, address), key=lambda e: e.provenance is not Provenance.HUB)
    if not own:
        raise UsageError(
            f"{address} is not in the cache.", hint="`dsfetch list --cached` shows what is."
        )
    if address.path:
        hint = "Leave out the path: this command takes a whole dataset."
        raise UsageError(f"{text} names only a part of {address}.", hint=hint)
    return own[0].full_name if address.revision else own[0].name


def _as_a_variant(name: str) -> str:
    """A hint, as for a model's weights."""
    from dsfetch.catalog.lookup.prebuilt import shipped_index

    rows = shipped_index().rows.items()
    found = [f"{n}:{v}" for n, row in rows for v in row["variants"] if loose(v) == loose(name)]
    return f"Did you mean {some(found, 3)}?" if found else ""


def _names_of(file: FileSpec) -> tuple[str, ...]:
    """`train.csv.zip` is also known by the name that it has once it is unpacked."""
    inner = file.name.removesuffix(".zip")
    is_one_zipped_file = file.unpack and inner != file.name and "." in inner.rpartition("/")[2]
    return (file.name, inner) if is_one_zipped_file else (file.name,)


def _as_a_glob(pattern: str) -> str:
    return pattern.replace("\\", "/").removeprefix("./").rstrip("/")


def _reaches(pattern: str, folder: str) -> bool:
    """A plain name is taken to mean what the listing shows by that name."""
    start, *after_a_wildcard = re.split(r"[*?[]", glob := _as_a_glob(pattern), maxsplit=1)
    is_open = "/" not in glob or f"{folder}/".startswith(start)
    return start.startswith(f"{folder}/") or bool(after_a_wildcard and is_open)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern may be of the whole path, of the file's own name, or of a folder above it."""
    parts = name.split("/")
    spellings = [parts[-1], *("/".join(parts[: depth + 1]) for depth in range(len(parts)))]
    return any(
        text == glob or fnmatchcase(text, glob) or fnmatchcase(text, glob.replace("**/", ""))
        for glob in map(_as_a_glob, patterns)
        for text in spellings
    )
