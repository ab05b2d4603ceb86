"""`get`: a dataset's folder, downloaded, verified and unpacked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from dsfetch import progress
from dsfetch.arguments import as_list
from dsfetch.catalog.cache_keys import packed, variants_of
from dsfetch.catalog.settings import Options
from dsfetch.errors import ListingChangedError, UsageError, local_errors
from dsfetch.fetching.holding import hold_path
from dsfetch.folders.building import ensure_folder
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, FileSpec
from dsfetch.resolving.names import Choice, address_in, resolve
from dsfetch.retention.holds import trees_of
from dsfetch.session import Session
from dsfetch.text import some


class Selection(NamedTuple):
    dataset: Dataset
    files: Sequence[FileSpec]
    layout: str | None
    is_one_file: bool = False  # so its path is wanted, and not its folder


@local_errors()
def get(
    name: str,
    *,
    split: str | Iterable[str] | None = None,
    only: str | Iterable[str] | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    unpack: bool = True,
    out: StrPath | None = None,
    layout: str | None = None,
    force: bool = False,
    **options: Unpack[Options],
) -> Path:
    """Download what is missing of a dataset, verify and unpack it, and return its folder.

    `name` may be an address, such as hf://datasets/OWNER/NAME.
    With `out`, copy it there too, in a framework's `layout` if one is named, and return `out`.
    """
    choice = Choice(*map(as_list, (split, only, include, exclude)))
    with Session(options) as session:
        path = deliver(session, select(session, name, choice, unpack, layout), out, force)
        if out is None:
            session.lease.keep_until_exit()
    return path


def select(
    session: Session, name: str, choice: Choice, unpack: bool, layout: str | None
) -> Selection:
    dataset, address = resolve(session, name, choice), address_in(name)
    if not address:
        _say_which(session, name, dataset)
    if layout:
        from dsfetch.folders import export

        dataset = export.dataset_for(session, dataset, layout)
    elif not unpack:
        dataset = packed(dataset)
    files = choice.of(dataset)
    if not files:
        raise UsageError(
            f"These options select no file of {dataset.label}.",
            hint=f"`dsfetch info {dataset.label}` lists them; choose with --split or --include.",
        )
    is_one_file = bool(address and address.is_a_file_page and files[0].name == dataset.within)
    return Selection(dataset, files, layout, is_one_file)


def deliver(session: Session, selection: Selection, out: StrPath | None, force: bool) -> Path:
    try:
        return _deliver(session, selection, out, force)
    except ListingChangedError:  # only this dataset is begun again, and not those before it
        entry = session.registry.entry(selection.dataset.entry.full_name)
    names = {file.name for file in selection.files}
    dataset = selection.dataset._replace(entry=entry, files=entry.files)
    files = [file for file in entry.files if file.name in names]
    return _deliver(session, selection._replace(dataset=dataset, files=files), out, force)


def _deliver(session: Session, selection: Selection, out: StrPath | None, force: bool) -> Path:
    dataset, files, layout, is_one_file = selection
    if out is None:
        if layout:
            raise UsageError("--layout needs --out.", hint="Give the folder that the script reads.")
        folder = ensure_folder(session, dataset, files)
    else:
        from dsfetch.folders import export

        folder = Path(out).expanduser().absolute()
        export.export(session, dataset, files, folder, layout, force)
    return folder / files[0].name if is_one_file else folder


def _is_held(session: Session, name: str) -> bool:
    """Whether a cache keeps its files. Its entry stays after `rm`, so that shows nothing."""
    entry = session.registry.readable(name, with_files=False)
    forms = [entry.whole(), *variants_of(entry)] if entry else []
    holds = (hold_path(session, form).relative_to(session.cache.home) for form in forms)
    return any(os.path.exists(root / hold) for hold in holds for root in session.cache.roots)


def _say_which(session: Session, name: str, dataset: Dataset) -> None:
    known = [] if "@" in name else session.registry.other_names(dataset.entry)
    if others := [other for other in known if _is_held(session, other)]:
        source = session.registry.source(dataset.entry.full_name)
        meaning = dataset.entry.full_name if dataset.entry.version else f"the one in {source}"
        progress.note(f"{dataset.name} means {meaning}. Also here: {some(others)}.")
    if dataset.entry.full_name not in session.registry and not trees_of(
        hold_path(session, dataset)
    ):
        progress.note(
            f"{dataset.label}: {dataset.entry.notes}"
        )  # the first time, for a wider entry
