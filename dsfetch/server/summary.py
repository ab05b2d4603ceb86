"""What a server says about itself when it starts."""

from __future__ import annotations

from collections import defaultdict

from dsfetch import progress
from dsfetch.model import Provenance, loose
from dsfetch.retention import holds
from dsfetch.server.changes import own_entries
from dsfetch.server.offer import Offer
from dsfetch.server.site import Rules
from dsfetch.text import human_size, some


def say_what_is_offered(offer: Offer, rules: Rules) -> None:
    session, own = offer.session, own_entries(offer)
    project = session.settings.project_file
    progress.note(f"Project: {project or 'none, in this folder or above it'}.")
    progress.note(f"Cache: {session.cache.home}. {_cap(offer, rules)}")
    names = [entry.full_name for entry in own if entry.provenance is not Provenance.HUB]
    parts = [some(names, 10)] if names else []
    if repositories := len(own) - len(names):
        parts.append(f"{repositories:,} from hubs")
    progress.note(f"Offering {'; '.join([*parts, 'the built-in datasets'])}.")
    listed = offer.entries().datasets
    own_names = session.registry.own_names()
    if gated := [name for name in own_names if offer.datasets.get(name) and name not in listed]:
        progress.note(f"Not offering what is gated: {some(gated)}. See --include-gated.")
    progress.note(_what_it_fetches(offer, rules))
    for place, left_out in _of_other_projects(offer).items():
        progress.warn(
            f"Not offering {some(sorted(left_out))}: the cache has that for {place}. "
            "To offer it, start the server where that project or registry is in use."
        )


def _cap(offer: Offer, rules: Rules) -> str:
    limit = "" if rules.max_pull is None else f" --max-pull is {human_size(rules.max_pull)}."
    if (cap := offer.session.cap.max_size) is not None:
        return f"Its max_size is {human_size(cap)}.{limit}"
    return f"It has no max_size, so nothing is dropped from it.{limit}"


def _what_it_fetches(offer: Offer, rules: Rules) -> str:
    if offer.session.settings.offline:
        return "Offline: it fetches nothing for clients."
    kinds = ["the files of these datasets"]
    if rules.any_repository:
        kinds.append("any public Hugging Face repository")
    if rules.allowed_hosts:
        kinds.append(f"any URL on {', '.join(rules.allowed_hosts)}")
    return f"It fetches for clients: {'; '.join(kinds)}."


def _of_other_projects(offer: Offer) -> dict[str, set[str]]:
    """By the project's file or the registry folder: the datasets that only it has names for."""
    known, found = set(map(loose, offer.datasets)), defaultdict(set)
    home = offer.session.cache.home
    for hold in holds.everything(home) if holds.holders(home) - known else ():
        if hold.holder.place and loose(hold.holder.dataset) not in known:
            found[hold.holder.place].add(hold.holder.dataset)
    return found
