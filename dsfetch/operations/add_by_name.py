"""`add NAME` with no sources: pinning a dataset that is already known."""

from __future__ import annotations

from dsfetch import progress
from dsfetch.access import OPEN
from dsfetch.catalog import editing
from dsfetch.catalog.index import INDEX_FILE, parse_index
from dsfetch.catalog.mirrors import Mirror
from dsfetch.fetching.pack_download import read_url
from dsfetch.gating import close_copies
from dsfetch.model import Entry, loose, split_name
from dsfetch.operations.add_report import AddReport, add_report
from dsfetch.redaction import without_secrets
from dsfetch.resolving.project import (
    editing_alone,
    fit_for_project,
    holder_here,
    in_project,
    project_file,
)
from dsfetch.session import Session
from dsfetch.text import without_login


def pin_by_name(session: Session, name: str, gated: bool) -> AddReport:
    with editing_alone(session):
        offered, mirror = ([], None) if name in session.registry else _from_a_mirror(session, name)
        if not offered:
            entry = session.registry.entry(name)
            if variant := session.registry.resolve(name).variant:  # the project's default
                entry = entry._replace(
                    variants={variant: entry.variants[variant], **entry.variants}
                )
            offered = [entry]
        old = in_project(session, offered[-1].name)
        if mirror or gated or in_project(session, offered[-1].full_name) is None:
            why = "is marked as gated" * gated
            offered = [fit_for_project(session, one._replace(listed_by=""), why) for one in offered]
            editing.save_datasets(project_file(session), offered, _url_to_save(session, mirror))
            session.reload()
            if gated:
                close_copies(session, holder_here(session, offered[-1].name, ""), OPEN)
    return add_report(session, offered[-1], old)


def _from_a_mirror(session: Session, text: str) -> tuple[list[Entry], Mirror | None]:
    """A dataset that only a named mirror's index knows. Adding it is how the user trusts it."""
    name, version, _ = split_name(text)
    for mirror in session.mirrors.for_listings:
        index = parse_index(read_url(session, mirror.url + INDEX_FILE), f"The index of {mirror.id}")
        offered = [
            entry
            for entry in index.entries
            if loose(entry.name) == loose(name)
            and version.casefold() in ("", entry.version.casefold())
        ]
        if offered:
            return offered, mirror
    return [], None


def _url_to_save(session: Session, mirror: Mirror | None) -> str:
    """So that a plain `get` finds the files. A mirror that the settings define needs no entry."""
    if mirror is None or any(known.url == mirror.url for known in session.mirrors.known):
        return ""
    if mirror.url != without_login(mirror.url):
        progress.warn("The mirror's login is not saved. Put it in ~/.netrc.")
    if without_secrets(mirror.url).secrets:
        progress.warn("The mirror's URL has a key, so it is not saved. Give it with --mirror.")
        return ""
    return without_login(mirror.url)
