"""`mirror sync --check`: hashing a mirror, and leaving a note for the sync that repairs it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress

from dsfetch import progress
from dsfetch.catalog.index import Index
from dsfetch.errors import DataError, DsfetchError
from dsfetch.mirror.destination import Destination
from dsfetch.mirror.upload import digest_at
from dsfetch.model import loose, split_name
from dsfetch.resolving.names import address_in

# Damage need not change a file's size or time, which is all that a sync looks at.
DAMAGE_NOTE = ".dsfetch-damaged"
_LISTED = 20


def check(target: Destination, index: Index, stored: Container[str], names: Sequence[str]) -> None:
    datasets_there = {loose(listed.dataset) for listed in index.files.values()}
    addresses = {text for entry in index.entries for text in entry.addresses}
    if absent := [
        name
        for name in names
        if loose(split_name(name)[0]) not in datasets_there
        and str(address_in(name)) not in addresses
    ]:
        message = f"{target.address} does not have {', '.join(absent)}."
        raise DataError(message, hint="Sync without --check.")
    problems, everything = {}, index.files | index.packs
    with progress.bar("Checking", sum(listed.size for listed in everything.values())) as advance:
        for path, listed in everything.items():
            if path not in stored:
                problems[path] = "is missing"
            elif digest_at(target, path).sha256 != listed.sha256:
                problems[path] = "does not match its sha256"
            advance(listed.size)
    if not problems:
        return
    hint = "Delete the damaged files there, then sync again with no --check."
    with suppress(OSError, DsfetchError):  # we may only be able to read it
        target.write(DAMAGE_NOTE, "\n".join(problems).encode())
        datasets = dict.fromkeys(everything[path].dataset for path in problems)
        hint = f"To repair it, sync again with no --check, where {', '.join(datasets)} can be had."
    lines = "".join(f"\n  {path} {problems[path]}" for path in list(problems)[:_LISTED])
    more = f"\n  and {len(problems) - _LISTED:,} more" * (len(problems) > _LISTED)
    raise DataError(f"{target.address} is damaged:{lines}{more}", hint=hint)


def noted_as_damaged(target: Destination, stored: Container[str]) -> set[str]:
    if DAMAGE_NOTE not in stored:
        return set()
    with target.open(DAMAGE_NOTE) as stream:
        return set(stream.read().decode(errors="replace").split("\n"))
