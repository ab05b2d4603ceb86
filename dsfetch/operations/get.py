"""`get`: a dataset's folder, downloaded, verified and unpacked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from dsfetch import progress
from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError, local_errors
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, FileSpec
from dsfetch.store.holds import trees_of
from dsfetch.text import some
from dsfetch.workspace.arguments import as_list
from dsfetch.workspace.cache_keys import packed
from dsfetch.workspace.folders import ensure_folder
from dsfetch.workspace.keeping.holding import hold_path
from dsfetch.workspace.session import Session


class Selection(NamedTuple):
    dataset: Dataset
    files: Sequence[FileSpec]
    layout: str | None


@local_errors()
def get(
    name: str,
    *,
    split: str | Iterable[str] | None = None,
    only: str | Iterable[str] | None = None,
    unpack: bool = True,
    out: StrPath | None = None,
    layout: str | None = None,
    force: bool = False,
    **options: Unpack[Options],
) -> Path:
    """Download what is missing of a dataset, verify and unpack it, and return its folder.

    With `out`, copy it there too, in a framework's `layout` if one is named, and return `out`.
    """
    session = Session(options)
    selection = select(session, name, as_list(split), as_list(only), unpack, layout)
    return deliver(session, selection, out, force)


def select(
    session: Session,
    name: str,
    splits: list[str],
    only: list[str],
    unpack: bool,
    layout: str | None,
) -> Selection:
    dataset = session.registry.resolve(name)
    if "@" not in name and (others := session.registry.other_names(dataset)):
        source = session.registry.source(dataset.full_name)
        meaning = dataset.full_name if dataset.version else f"the one in {source}"
        progress.note(f"{dataset.name} means {meaning}. Also here: {some(others)}.")
    if dataset.full_name not in session.registry and not trees_of(hold_path(session, dataset)):
        progress.note(f"{dataset.label}: {dataset.notes}")  # the first time, for a wider entry
    if layout:
        from dsfetch.workspace import layouts

        dataset = layouts.dataset_for(session, dataset, layout)
    elif not unpack:
        dataset = packed(dataset)
    files = dataset.select(splits, only)
    if not files:
        raise UsageError(
            f"These options select no file of {dataset.label}.",
            hint=f"`dsfetch info {dataset.label}` lists them; choose with --split or --only.",
        )
    return Selection(dataset, files, layout)


def deliver(session: Session, selection: Selection, out: StrPath | None, force: bool) -> Path:
    dataset, files, layout = selection
    if out is None:
        if layout:
            raise UsageError("--layout needs --out.", hint="Give the folder that the script reads.")
        return ensure_folder(session, dataset, files)
    from dsfetch.workspace import layouts

    folder = Path(out).expanduser().absolute()
    layouts.export(session, dataset, files, folder, layout, force)
    return folder
