"""What the user can do when a file could not be had."""

from __future__ import annotations

from dsfetch.catalog.trust import has_pin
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


def in_a_bundle(session: Session, file: FileSpec) -> str:
    """With no pin, a bundle's copy of a file is only its word, and has a name of its own."""
    found = session.pins.at_url(file.urls[0], offline=True) if file.urls else []
    for entry, copy, _ in () if has_pin(file) else found:
        if entry.provenance is Provenance.BUNDLE and session.blobs.find(copy.pin):
            command = f"dsfetch get {entry.full_name} --only {quoted(copy.name)}"
            return f"A bundle has a copy, which no pin here can check. To use it, run: {command}"
    return ""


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
    start = "Or save" if steps else "Save"
    shown = quoted(without_secrets(url).url)
    return [*steps, f"{start} it with a browser, then: dsfetch import FILE --url {shown}"]
