"""What a lab's name means here.

The first use takes the lab's current version. After that the name keeps its meaning, so no
experiment changes its data in silence. A note tells of a newer one, and `--update` takes it.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.lab_folder import Edition, LabFolder, Listing, Taken
from dsfetch.errors import DsfetchError, UnavailableError, UsageError
from dsfetch.model import Dataset, Entry, Provenance, is_dataset_name, loose, split_name
from dsfetch.retention import holds
from dsfetch.session import Session
from dsfetch.text import quoted, some, without_login

_DAY = 86_400
_STALE_AFTER = 3 * _DAY
_UPDATE = "add --update (in Python, update=True)"


class Purpose(Enum):
    READ = auto()  # a name that is in use here needs no network
    GET = auto()  # the lab is asked for its news
    SHOW = auto()  # the same, and a name that is not yet in use stays free to move


class Offer(NamedTuple):
    lab: LabFolder
    listing: Listing
    edition: Edition

    @property
    def label(self) -> str:
        return self.listing.label(self.edition)


def resolve_name(session: Session, text: str, purpose: Purpose) -> Dataset:
    if not isinstance(text, str):
        raise TypeError(f"A dataset's name is a str, not a {type(text).__name__}.")
    registry, (name, version, _) = session.registry, split_name(text)
    wants_news = bool(session.settings.options.get("update"))
    is_known = registry.knows(text)
    is_open = registry.is_open_to_labs(name)
    if wants_news and not registry.labs:
        tell_how_to_ask(session, name)
    if not (is_dataset_name(name) and registry.labs):
        return registry.resolve(text)
    if is_known and not (is_open or wants_news):
        shows_a_pin = purpose is Purpose.SHOW and registry.provenance(text) is Provenance.PROJECT
        if not shows_a_pin:
            return registry.resolve(text)
    if not is_open:
        return _despite_the_labs(session, text)

    lab, taken = registry.taken(name) or (None, None)
    in_use = _in_use(taken, version)
    is_imported = is_known and registry.provenance(text) is not Provenance.LAB
    is_needed = wants_news or not (in_use or is_imported)
    if is_needed or purpose is not Purpose.READ:
        session.labs.look(is_needed=is_needed)
    # A name stays with its lab, even if another that the user has named gets it too.
    lab, listing = (lab, lab.listing(name)) if lab else registry.on_a_lab(name) or (None, None)
    edition = listing and listing.edition(version)
    if not (lab and listing and edition):
        if lab and in_use and not is_imported:
            _say_withdrawn(session, lab, text)
        elif not is_imported:
            raise _unknown(session, text, listing)
    elif is_needed:
        return _take(session, Offer(lab, listing, edition), text, purpose)
    elif is_imported:
        _tell_of_a_rival(session, Offer(lab, listing, edition), text, purpose)
    elif in_use and in_use.key != edition.key:
        _tell_of_news(Offer(lab, listing, edition), in_use)
    elif lab.age > _STALE_AFTER and not version and not session.settings.offline:
        progress.warn(
            f"{lab.title} last gave news of {listing.name} {lab.age / _DAY:.0f} days ago. To look "
            f"for a newer version, run: dsfetch info {listing.name}"
        )
    return registry.resolve(text)


def way_to_pin(session: Session, lab: LabFolder, name: str) -> str:
    """The command that pins a lab's dataset, in place of what its name means now."""
    needs_flag = session.registry.is_built_in(name) or session.settings.options.get("mirror")
    return f"dsfetch add {name}{f' --mirror {quoted(lab.title)}' * bool(needs_flag)} --update"


def tell_how_to_ask(session: Session, name: str) -> None:
    """For `--update` of a project's pin, where only the project names its mirrors."""
    project = session.settings.project
    urls = [table.text("url") for _, table in project.named_tables("mirrors")] if project else []
    if any(urls) and loose(name) in map(loose, session.registry.project_names()):
        url = quoted(without_login(urls[0])) if len(urls) == 1 else "URL"
        progress.warn(
            f"This project pins {name}, and its mirror is not asked for news unless you name it. "
            f"To move the pin, run: dsfetch add {name} --mirror {url} --update"
        )


def tell_of_hidden_names(session: Session, word: str = "") -> None:
    for lab in session.registry.labs:
        for listing in lab.listings():
            if session.registry.is_built_in(listing.name) and loose(word) in loose(listing.name):
                progress.note(
                    f"{lab.title} has its own {listing.name}, but that is a built-in name. To use "
                    f"it in a project, run: {way_to_pin(session, lab, listing.name)}"
                )


def _in_use(taken: Taken | None, version: str) -> Edition | None:
    wanted = version or (taken and taken.current)
    if not taken or wanted is None:
        return None
    editions = (Edition(*item) for item in taken.keys.items())
    return next((one for one in editions if one.version.casefold() == wanted.casefold()), None)


def _take(session: Session, offer: Offer, text: str, purpose: Purpose) -> Dataset:
    (lab, listing, edition), (_, version, variant) = offer, split_name(text)
    wants_news, taken = bool(session.settings.options.get("update")), lab.taken(listing.name)
    before = _in_use(taken, version)
    if before and (fault := session.labs.faults.get(lab)):
        progress.warn(f"{lab.title} could not be asked for a newer {listing.name}: {fault.reason}.")
    same = _in_use(taken, edition.version) if edition.version and not wants_news else None
    if same and same.key != edition.key:  # it has been used by its full name
        _tell_of_news(offer, same)
        edition = same
    try:
        as_current = not version and (wants_news or purpose is not Purpose.SHOW)
        session.labs.take(lab, listing, edition, as_current=as_current)
    except UnavailableError as error:
        from dsfetch.fetching.misses import NOTED, Misses

        error.hint += f"\n{NOTED}" * Misses(session).of_name(offer.label)
        raise
    session.reload()
    if before and before.version != edition.version:
        progress.note(f"{listing.name} now means {offer.label}.")
    elif before and before.key != edition.key:
        progress.note(f"{offer.label} is now as {lab.title} lists it.")
    return session.registry.resolve(offer.label + f":{variant}" * bool(variant))


def _tell_of_news(offer: Offer, in_use: Edition) -> None:
    lab, ours = offer.lab.title, offer.listing.label(in_use)
    if offer.edition.version != in_use.version:
        progress.warn(
            f"This is {ours}, but {lab} has moved to {offer.label}. To follow, {_UPDATE}."
        )
    else:
        progress.warn(
            f"{lab} has changed {ours} since it was first used here. This is the earlier one. "
            f"To take the new one, {_UPDATE}."
        )


def _tell_of_a_rival(session: Session, offer: Offer, text: str, purpose: Purpose) -> None:
    """An imported dataset keeps its name until the user asks for the lab's."""
    ours = session.registry.entry(text)
    can_tell = purpose is not Purpose.READ or ours.version != offer.edition.version
    if can_tell and differs(session, ours, offer):
        progress.warn(
            f"This is the {ours.full_name} that was imported here. {offer.lab.title} has another, "
            f"{offer.label}. To take that one, {_UPDATE}."
        )


def _say_withdrawn(session: Session, lab: LabFolder, text: str) -> None:
    if not lab.names_file():
        return
    entry = session.registry.entry(text)
    message = f"{lab.title} no longer offers {entry.full_name}."
    if not any(loose(entry.name) in holds.holders(root) for root in session.cache.roots):
        raise UsageError(message, hint="`dsfetch list` shows what it has.")
    progress.warn(f"{message} The cache may have the only copy.")


def _unknown(session: Session, text: str, listing: Listing | None) -> DsfetchError:
    name, version, _ = split_name(text)
    error: DsfetchError = session.registry.unknown(text)
    if listing:
        versions = listing.versions
        hint = f"Its versions: {some(versions[::-1], 20)}." if versions else "It has no versions."
        error = UsageError(f"{listing.name} has no version {version!r}.", hint=hint)
    elif taken := session.registry.taken(name):
        kept = some([f"{name}@{version}" for version in taken[1].keys if version])
        hint = f"Known here: {kept}." if kept else "`dsfetch list` shows what it has."
        error = UsageError(f"{taken[0].title} no longer offers {name}.", hint=hint)
    for lab, reason in session.labs.failures().items():
        message = f"{error.message} {lab.title} could not be asked for its datasets: {reason}."
        error = UnavailableError(message, hint=error.hint)
    return error


def _despite_the_labs(session: Session, text: str) -> Dataset:
    """A name that no lab may change. If one has a dataset of that name, say how to pin it."""
    registry, (name, version, _) = session.registry, split_name(text)
    session.labs.look()
    if not (offer := offer_of(session, text)):
        return registry.resolve(text)
    command = way_to_pin(session, offer.lab, offer.label if version else name)
    step = f"To pin that in this project, run: {command}"
    try:
        dataset = registry.resolve(text)
    except UsageError as error:
        error.hint += f"\n{offer.lab.title} has {offer.label}. {step}"
        raise
    if differs(session, dataset.entry, offer):
        whose = "This project pins" if dataset.entry.provenance is Provenance.PROJECT else "This is"
        stays = ", and --update does not change that" * bool(session.settings.options.get("update"))
        progress.warn(
            f"{whose} {dataset.entry.full_name}{stays}. "
            f"{offer.lab.title} has another, {offer.label}. {step}"
        )
    return dataset


def offer_of(session: Session, text: str) -> Offer | None:
    """What the first lab with this name listed at the last look."""
    name, version, _ = split_name(text)
    found = session.registry.on_a_lab(name)
    return Offer(*found, edition) if found and (edition := found[1].edition(version)) else None


def differs(session: Session, ours: Entry, offer: Offer) -> bool:
    """In its version, its files or how they are read. False if the lab cannot say."""
    if ours.version != offer.edition.version:
        return True
    try:
        return _substance(ours) != _substance(session.labs.entry(*offer))
    except (DsfetchError, OSError):
        return False


def _substance(entry: Entry) -> object:
    files = sorted((file.name, file.pin, file.unpack, file.subfolder) for file in entry.files)
    return files, entry.classes, dict(entry.read), dict(entry.variants)
