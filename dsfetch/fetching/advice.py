"""What the user can do when a file could not be had."""

from __future__ import annotations

from dsfetch.model import FileSpec, Provenance
from dsfetch.redaction import without_secrets
from dsfetch.session import Session
from dsfetch.text import quoted
from dsfetch.transfer.replies import Cause, Fault

_OUT_OF_REACH = {
    *(Cause.NO_NETWORK, Cause.NO_DNS, Cause.UNKNOWN_HOST, Cause.NO_ANSWER),
    *(Cause.PROXY_DOWN, Cause.PROXY_BLOCKS),
}


def is_out_of_reach(error: Exception | None) -> bool:
    """Whether a host could not be asked, so that another machine may do better."""
    causes = {error.cause} if isinstance(error, Fault) else getattr(error, "causes", ())
    return not _OUT_OF_REACH.isdisjoint(causes)


def way_to_a_copy(session: Session, file: FileSpec) -> str:
    """For a file with no pin, of which the cache has a copy that was not used."""
    from dsfetch.fetching.offline_copies import offline_copy

    if not (copy := offline_copy(session, file)):
        return ""
    found = f"The cache has a copy of {file.name}, which no pin here can check. To use it,"
    if not session.settings.offline:
        return f"{found} add --offline."
    own_name = copy.source or quoted(without_secrets(file.urls[0]).url)
    return f"{found} run: dsfetch get {own_name} --offline"


def ways_to_unpinned(session: Session, url: str) -> list[str]:
    """The steps, each of which may be enough. Offline, no mirror would help."""
    steps = []
    bundled = (
        m for m in session.pins.at_url(url, offline=True) if m.provenance is Provenance.BUNDLE
    )
    if not session.settings.offline and (match := next(bundled, None)):
        return [f"It is in {match.entry.full_name}, from a bundle. To use that, add --offline."]
    if mirrors := [] if session.settings.offline else session.mirrors.could_supply(url):
        best, *others = mirrors
        step = (
            f"To get it from a mirror, add: --mirror {best.id}\n"
            f"  That trusts {best.run_by or 'whoever runs it'}: with no pin to check, the mirror "
            "chooses the bytes, and they may be code."
        )
        if others:
            listed = (f"{one.id} ({one.run_by})" if one.run_by else one.id for one in others)
            step += f"\n  Others: {', '.join(listed)}."
        steps.append(step)
    shown = quoted(without_secrets(url).url)
    by_hand = f"To go on by hand, save it with a browser, then: dsfetch import FILE --url {shown}"
    return [*steps, by_hand]
