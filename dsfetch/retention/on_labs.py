"""Which stored files a lab can give again. They need no URL of their own."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.lab_folder import LabFolder
from dsfetch.catalog.tables import read_table
from dsfetch.errors import DsfetchError
from dsfetch.model import Entry, FileSpec


def pins_on_labs(labs: Iterable[LabFolder], name: str) -> dict[str, tuple[Entry, FileSpec]]:
    """Those of a name's entries that are known here, and that their lab listed at the last look."""
    pins: dict[str, tuple[Entry, FileSpec]] = {}
    for lab in labs:
        listing = lab.listing(name)
        for edition in listing.editions if listing else ():
            with suppress(DsfetchError, OSError):
                entry = parse_entry(name, read_table(lab.path(f"{edition.key}.toml")))
                pins |= {p.pin.key: (entry, f) for f in entry.files for p in (f, *f.contents)}
    return pins
