"""Naming a dataset, and choosing among its files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from dsfetch.errors import UnavailableError, UsageError
from dsfetch.model import Dataset, FileSpec, Provenance, loose
from dsfetch.resolving.lab_datasets import Purpose, resolve_name
from dsfetch.session import Session
from dsfetch.text import is_web, some

if TYPE_CHECKING:
    from dsfetch.sources.address import Address


class Choice(NamedTuple):
    splits: Sequence[str] = ()
    only: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def of(self, dataset: Dataset) -> Sequence[FileSpec]:
        """A pattern that is included also reaches optional files."""
        if self.include and not self.splits and not self.only:
            return self.among(dataset.inside(dataset.files), dataset.label)
        return self.among(dataset.select(self.splits, self.only), dataset.label)

    def among(self, files: Sequence[FileSpec], label: str) -> Sequence[FileSpec]:
        for pattern in self.include:
            if not any(_matches(file.name, [pattern]) for file in files):
                hint = f"It has: {some([file.name for file in files], 12)}."
                raise UsageError(f"No file of {label} matches {pattern!r}.", hint=hint)
        return [file for file in files if self.takes(file.name)] if any(self[2:]) else files

    def takes(self, name: str) -> bool:
        is_included = not self.include or _matches(name, self.include)
        return is_included and not (self.exclude and _matches(name, self.exclude))


def address_in(text: object) -> Address | None:
    """A path that exists wins over a bare DOI."""
    if not isinstance(text, str) or "/" not in text or (":" not in text and os.path.exists(text)):
        return None
    from dsfetch.sources.services import parse_address

    return parse_address(text)


def is_plain_url(text: object) -> bool:
    """Of one file, and not of something on a hub."""
    return is_web(text) and not address_in(text)


def resolve(
    session: Session, text: str, needed: Choice | None = None, purpose: Purpose = Purpose.GET
) -> Dataset:
    """The dataset that a name or an address means. A new address takes the network.

    If that is out of reach, the files that are `needed` go on the wanted list.
    """
    if is_plain_url(text):
        from dsfetch.redaction import without_secrets

        message = f"{without_secrets(text).url} is the URL of a file, and not a dataset."
        raise UsageError(message, hint="Use `dsfetch get URL`. In Python: dsfetch.fetch(URL)")
    if (address := address_in(text)) is None:
        try:
            return resolve_name(session, text, purpose)
        except UsageError as error:
            error.hint = _as_a_variant(text) or error.hint
            raise
    from dsfetch.resolving.addresses import dataset_at
    from dsfetch.sources.address import HubRefusalError

    try:
        return dataset_at(session, address)
    except UnavailableError as error:
        from dsfetch.fetching.misses import NOTED, Misses

        if needed is not None and not isinstance(error, HubRefusalError):
            patterns = () if needed.splits else [*needed.only, *needed.include]
            error.hint += f"\n{NOTED}" * Misses(session).of_address(address, patterns)
        raise


def cached_name(session: Session, text: str) -> str:
    """The name under which the cache has an address; with no revision, for all of its versions."""
    if is_plain_url(text):
        from dsfetch.fetching.urls import cached_name_of

        return cached_name_of(session, text)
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


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern may be of the whole path, of the file's own name, or of a folder above it."""
    parts = name.split("/")
    spellings = [parts[-1], *("/".join(parts[: depth + 1]) for depth in range(len(parts)))]
    globs = (pattern.replace("\\", "/").removeprefix("./").rstrip("/") for pattern in patterns)
    return any(
        text == glob or fnmatchcase(text, glob) or fnmatchcase(text, glob.replace("**/", ""))
        for glob in globs
        for text in spellings
    )
