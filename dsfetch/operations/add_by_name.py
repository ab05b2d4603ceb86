"""`add NAME` with no sources: pinning a dataset that is already known."""

from __future__ import annotations

from dsfetch import progress
from dsfetch.access import OPEN
from dsfetch.catalog import editing
from dsfetch.gating import close_copies
from dsfetch.model import Entry, Provenance, split_name
from dsfetch.operations.add_report import AddReport, add_report
from dsfetch.redaction import without_secrets
from dsfetch.resolving.lab_datasets import Offer, differs, offer_of, tell_how_to_ask, way_to_pin
from dsfetch.resolving.names import resolve
from dsfetch.resolving.project import (
    UNVERSIONED,
    as_kept,
    editing_alone,
    fit_for_project,
    holder_here,
    in_project,
    project_file,
)
from dsfetch.session import Session
from dsfetch.text import without_login


def pin_by_name(session: Session, text: str, gated: bool) -> AddReport:
    registry = session.registry
    with editing_alone(session):
        old = in_project(session, split_name(text)[0])
        if offer := _offer_to_take(session, text):
            entries = _entries_of(session, offer, text, old)
        else:
            dataset = registry.resolve(text) if text in registry else resolve(session, text)
            entries = [_with_default(dataset.entry, dataset.variant)]
            old = in_project(session, dataset.name)
        if offer or gated or in_project(session, entries[-1].full_name) is None:
            why = "is marked as gated" * gated
            entries = [fit_for_project(session, one._replace(listed_by=""), why) for one in entries]
            url = _url_to_save(session, offer.lab.url) if offer else ""
            editing.save_datasets(project_file(session), entries, url, whole=bool(offer))
            session.reload()
            if gated:
                close_copies(session, holder_here(session, entries[-1].name, ""), OPEN)
    return add_report(session, entries[-1], old)


def _with_default(entry: Entry, variant: str) -> Entry:
    """The variant that was named is the project's default."""
    if not variant:
        return entry
    return entry._replace(variants={variant: entry.variants[variant], **entry.variants})


def _offer_to_take(session: Session, text: str) -> Offer | None:
    """A lab's dataset, if that is what the project is to pin now."""
    registry, options = session.registry, session.settings.options
    name, version, _ = split_name(text)
    moves, pinned = bool(options.get("update")), in_project(session, name)
    # Only the flag can mean that a lab's dataset is wanted in place of a built-in one.
    is_insisted_on = bool(options.get("mirror")) and (moves or name not in registry)
    is_imported = name in registry and registry.provenance(name) is Provenance.BUNDLE
    is_free = registry.is_open_to_labs(name) and (moves or not is_imported)
    if moves and not registry.labs:
        tell_how_to_ask(session, name)
    if not (registry.labs and (pinned or is_insisted_on or is_free)):
        return None
    session.labs.look(is_needed=moves or name not in registry)
    for lab, reason in session.labs.failures().items() if name in registry else ():
        progress.warn(f"{lab.title} could not be asked for a newer {name}: {reason}.")
    if not (offer := offer_of(session, text)):
        return None
    if not (ours := in_project(session, text)):
        if registry.is_built_in(name) and not pinned:
            progress.warn(f"In this project, {name} now hides the built-in dataset of that name.")
        return offer
    has_passed_it = in_project(session, f"{name}@{offer.edition.version or UNVERSIONED}")
    if has_passed_it and ours.version not in offer.listing.versions:  # not yet published
        return None
    is_other = differs(session, ours, offer)
    if moves and (is_insisted_on or not registry.is_built_in(name)):
        return offer if is_other or (pinned and pinned.version != ours.version) else None
    if is_other:
        news = offer.label if ours.version != offer.edition.version else "other files for it"
        step = way_to_pin(session, offer.lab, offer.label if version else name)
        progress.warn(
            f"This project pins {ours.full_name}. {offer.lab.title} has {news}. "
            f"To move, run: {step}"
        )
    return None


def _entries_of(session: Session, offer: Offer, text: str, old: Entry | None) -> list[Entry]:
    """With the versions that the project lacks, unless one is named. The current one is last."""
    (lab, listing, edition), (_, version, variant) = offer, split_name(text)
    others = [
        session.labs.entry(lab, listing, one)
        for one in reversed(listing.editions)
        if not version and one != edition and not in_project(session, listing.label(one))
    ]
    entry = session.labs.entry(*offer)
    if old and not old.version and entry.version:
        others.append(as_kept(old))
        progress.note(f"The earlier pins are kept as {others[-1].full_name}.")
    if old and not variant and (default := next(iter(old.variants), "")) in entry.variants:
        variant = default
    return [*others, _with_default(entry, entry.choose(variant).variant)]


def _url_to_save(session: Session, url: str) -> str:
    """So that a plain `get` finds the files. A mirror that the settings define needs no entry."""
    if any(known.url == url for known in session.mirrors.known):
        return ""
    if url != without_login(url):
        progress.warn("The mirror's login is not saved. Put it in ~/.netrc.")
    if without_secrets(url).secrets:
        progress.warn("The mirror's URL has a key, so it is not saved. Give it with --mirror.")
        return ""
    return without_login(url)
