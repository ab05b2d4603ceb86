"""`add`: pinning a dataset in the project's dsfetch.toml."""

from __future__ import annotations

from collections.abc import Container, Iterable
from functools import reduce
from typing import NamedTuple, Unpack
from urllib.parse import quote

from dsfetch import progress
from dsfetch.access import OPEN, Access
from dsfetch.archives.kinds import unpacked_name
from dsfetch.arguments import as_list, existing_path
from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.project_state import ProjectState
from dsfetch.catalog.settings import PROJECT_FILE, Options
from dsfetch.errors import UsageError, local_errors
from dsfetch.fetching.holding import journal
from dsfetch.fetching.wanted_lines import Line
from dsfetch.folders.own_files import TakenIn, copy_in, difference, is_same
from dsfetch.folders.pinning import pinned_part
from dsfetch.folders.pinning_in_place import Pinning, forget_replaced
from dsfetch.fs import StrPath
from dsfetch.gating import close_copies
from dsfetch.model import Dataset, Entry, FileSpec, loose
from dsfetch.operations.add_by_name import pin_by_name
from dsfetch.operations.add_lists import read_listing
from dsfetch.operations.add_report import AddReport, add_report
from dsfetch.operations.add_urls import UrlFiles
from dsfetch.redaction import without_secrets
from dsfetch.resolving.names import Choice, address_in, dataset_or_file, may_be_a_folder, resolve
from dsfetch.resolving.project import (
    as_kept,
    checked_name,
    editing_alone,
    fit_for_project,
    holder_here,
    in_project,
    project_file,
    saving,
)
from dsfetch.session import Session
from dsfetch.sources import index_pages
from dsfetch.text import plural, quoted, some


class _Request(NamedTuple):
    name: str
    version: str
    base_url: str | None
    unpack: bool
    force: bool
    gated: bool
    is_exact: bool  # the given files are the whole dataset
    choice: Choice
    stay_packed: Container[str] = ()


@local_errors()
def add(
    name: str,
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    listing: StrPath | None = None,
    base_url: str | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    unpack: bool = True,
    replace: bool = False,
    force: bool = False,
    gated: bool = False,
    in_place: bool = False,
    **options: Unpack[Options],
) -> AddReport:
    """Pin files, folders, URLs, an address, or a list of URLs or checksums, in dsfetch.toml.

    The files of an existing entry are kept, unless `replace` is set or `name` is NAME@VERSION.
    With no sources, this pins a registered dataset, or one that a named mirror lists.
    `in_place` pins one folder, or files of one folder, where they lie, with no copy.
    """
    choice = Choice(include=as_list(include), exclude=as_list(exclude))
    if address_in(name):
        raise UsageError("An address needs a name.", hint=f"Run: dsfetch add NAME {quoted(name)}")
    given = as_list(sources)
    if in_place and (listing or not given or any("://" in s or address_in(s) for s in given)):
        hint = "Run: dsfetch add NAME PATH --in-place"
        raise UsageError("--in-place needs a PATH, and takes no URL, address or list.", hint=hint)
    with Session(options) as session:
        if not given and not listing:
            if any(choice):
                message = "--include and --exclude need a PATH or an address."
                raise UsageError(message, hint="Give one.")
            return pin_by_name(session, name, gated)
        bare, version = checked_name(name)
        if base_url and not is_url(base_url):
            message = f"{without_secrets(base_url).url!r} is not a URL."
            raise UsageError(message, hint="Correct --base-url.")
        request = _Request(
            bare, version, base_url, unpack, force, gated, replace or bool(version), choice
        )

        def as_dataset(text: str) -> AddReport:
            return _add_address(session, request, resolve(session, text))

        def as_files() -> AddReport:
            listed, lines = read_listing(session, listing) if listing else ([], [])
            return _add_own(session, request, given, listed, lines, in_place=in_place)

        is_alone = len(given) == 1 and not listing and not base_url
        if is_alone and (may_be_a_folder(given[0]) or address_in(given[0])):
            return dataset_or_file(session, given[0], as_dataset, as_files)
        if any(map(_is_a_whole_dataset, given)):
            hint = "Give each address a name of its own, with no other source."
            raise UsageError("An address is a whole dataset.", hint=hint)
        return as_files()


def _is_a_whole_dataset(text: str) -> bool:
    """Beside other sources, a web URL that ends in a slash is taken as a file's."""
    if (address := address_in(text)) is None or address.is_a_file_page:
        return False
    return address.service is not index_pages.SERVICE


def _add_address(session: Session, request: _Request, listed: Dataset) -> AddReport:
    """Nothing is downloaded, except a file whose host states no hash."""
    chosen = {file.name for file in request.choice.of(listed)}
    if not chosen:
        raise UsageError(f"These options select no file of {listed.label}.", hint="Change them.")
    with editing_alone(session):
        old = in_project(session, request.name)
        same = in_project(session, f"{request.name}@{request.version}") if request.version else old
        is_same_source = same and same.addresses[:1] == listed.entry.addresses[:1]
        if (
            same
            and not is_same_source
            and not (request.force or (request.is_exact and not request.version))
        ):
            hint = "Add --replace, or name a new version: NAME@VERSION"
            raise UsageError(f"{same.full_name} already pins other files.", hint=hint)
        before = same.files if same and is_same_source else ()
        chosen.update(file.name for file in (() if request.is_exact else before))
        entry = pinned_part(session, listed, chosen, before, unpack=request.unpack)
        changed = difference(before, entry.files).changed
        if changed and not (request.force or (request.is_exact and not request.version)):
            raise UsageError(
                f"{listed.label} now lists other bytes for {some(changed)} "
                f"than {request.name} pins.",
                hint=f"To take the new ones, add {'--force' if request.version else '--replace'}.",
            )
        gated = entry.gated or request.gated or bool(old and old.gated)
        entry = entry._replace(name=request.name, version=request.version, gated=gated)
        with saving(session, entry, old):
            return add_report(session, entry, old)


def _add_own(
    session: Session,
    request: _Request,
    sources: list[str],
    new: list[FileSpec],
    lines: list[Line],
    *,
    in_place: bool,
) -> AddReport:
    old = in_project(session, request.name)
    if old is None and request.name in session.registry:
        progress.warn(
            f"In this project, {request.name} now hides the registry's dataset of that name. "
            f"If these are its files, delete the entry from {PROJECT_FILE} and use "
            "`dsfetch import` instead."
        )
    new, taken = [file for file in new if request.choice.takes(file.name)], list[TakenIn]()
    pinning = None
    if in_place:
        pinning = Pinning(session, list(map(existing_path, sources)), force=request.force)
        taken = pinning.take(request.choice)
        new = [file for one in taken for file in one.files]
        request = request._replace(stay_packed=pinning.archives)
    full_name = f"{request.name}@{request.version}".removesuffix("@")
    from_urls = UrlFiles(session, full_name, old, request.choice, unpack=request.unpack)
    urls = dict.fromkeys(source for source in sources if is_url(source) or "://" in source)
    with journal(session, holder_here(session, request.name, request.version)):
        for path in () if in_place else [existing_path(one) for one in sources if one not in urls]:
            taken.append(copy_in(session, path, old, request.choice, force=request.force))
            new += taken[-1].files
        new += from_urls.of_typed(list(urls))
        if lines:
            is_again = bool(
                old and old.full_name == full_name and (old.version or not request.is_exact)
            )
            wants_news = request.force or session.settings.options.get("update")
            new += from_urls.of_list(lines, keeps_pins=is_again and not wants_news)
            request = request._replace(stay_packed=from_urls.stay_packed)
        if not new and (lines or urls):
            raise UsageError("These options select no file.", hint="Change them.")
        folders = [one for one in taken if one.source.is_dir()]
        with editing_alone(session):
            old, state = in_project(session, request.name), ProjectState(project_file(session))
            for folder in folders if old and not request.is_exact else ():
                _check_nothing_is_left_behind(state, request, old, folder, new)
            entry = _merged(session, request, old, new)
            reasons = [*(one.why_gated for one in taken), "is marked as gated" * request.gated]
            reasons.append(from_urls.why_gated)
            entry = fit_for_project(session, entry, next(filter(None, reasons), ""))
            replaced = in_project(session, entry.full_name)
            if pinning:
                pinning.check_is_all_of(entry)
            with saving(session, entry, old):
                if pinning:
                    pinning.save(entry)
                for folder in folders:
                    names = {file.name for file in folder.files}
                    if not request.is_exact:
                        names |= state.added_from(loose(request.name), folder.source) or set()
                    state.note_added(loose(request.name), folder.source, names)
            holder = holder_here(session, request.name, request.version)
            if replaced and (not in_place or any(difference(replaced.files, entry.files))):
                forget_replaced(session, replaced, holder)
            if entry.gated and old and not old.gated:
                access = reduce(Access.__and__, (one.access for one in taken), OPEN)
                close_copies(session, holder, access)
    from_urls.finish(holder)
    if pinning and old and old.full_name != entry.full_name:
        pinning.warn_if_lost(as_kept(old))
    return add_report(session, entry, old)


def _check_nothing_is_left_behind(
    state: ProjectState, request: _Request, old: Entry | None, folder: TakenIn, new: list[FileSpec]
) -> None:
    """A file that has moved to another class would otherwise be in both."""
    assert old
    given = {file.name for file in new}
    gone = [
        file for file in old.files if file.name not in given and request.choice.takes(file.name)
    ]
    if (earlier := state.added_from(loose(request.name), folder.source)) is not None:
        gone = [file for file in gone if file.name in earlier]
    else:  # a colleague may have added it, or it may have had another name
        marks = {mark for file in folder.files if file.size for mark in (file.name, file.pin)}
        if not any(file.name in marks or file.pin in marks for file in old.files):
            return
    if gone:
        raise UsageError(
            f"{old.name} pins {plural(len(gone), 'file')} that {folder.source} no longer gives: "
            f"{some([file.name for file in gone], 5)}.",
            hint="To pin exactly the paths that you give, add --replace. Or keep both, with a new "
            f"version: dsfetch add {old.name}@VERSION PATH...",
        )


def _merged(session: Session, request: _Request, old: Entry | None, new: list[FileSpec]) -> Entry:
    before = {file.name: file for file in old.files} if old else {}
    files = {} if request.is_exact else dict(before)
    names = {*files, *(file.name for file in new)}
    clashes = []
    for file in new:
        if request.base_url and not file.urls:
            file = file._replace(urls=(f"{request.base_url.removesuffix('/')}/{quote(file.name)}",))
        is_also_unpacked = (plain := unpacked_name(file.name)) != file.name and plain in names
        may_unpack = request.unpack and file.name not in request.stay_packed
        file = file._replace(unpack=True).unpacked_only_if(may_unpack and not is_also_unpacked)
        known = files.get(file.name) or before.get(file.name) or file
        known = known.unpacked_only_if(may_unpack)
        if is_same(known, file):
            known = known._replace(contents=known.contents or file.contents)
        if is_same(known, file) or (
            known.unpack and file.contents and known.contents == file.contents
        ):
            files[file.name] = known._replace(urls=tuple(dict.fromkeys(known.urls + file.urls)))
            continue
        clashes += [file.name] * (file.name in files)
        urls = file.urls or known.urls
        files[file.name] = known._replace(
            hashes=file.hashes, size=file.size, urls=urls, contents=file.contents
        )
    if clashes and not request.force:
        raise UsageError(
            f"{request.name} would pin two versions of {some(clashes)}.",
            hint="Add --force to keep the newer one, or --replace to pin only what you give. If "
            "two different files have the same name, add the folder that holds them.",
        )
    entry = (old or Entry(request.name, ()))._replace(
        files=tuple(files.values()), version=request.version, addresses=()
    )
    if request.version and (same := in_project(session, entry.full_name)):
        if any(difference(same.files, entry.files)) and not request.force:
            hint = "Choose a new version, or add --force to change this one."
            raise UsageError(f"{same.full_name} already pins other files.", hint=hint)
        entry = same._replace(files=entry.files)
    return entry
