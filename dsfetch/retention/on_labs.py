"""Which stored files a lab can give again. They need no URL of their own."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.lab_folder import LabFolder
from dsfetch.catalog.tables import read_table
from dsfetch.errors import DsfetchError


def pins_on_labs(labs: Iterable[LabFolder], name: str) -> set[str]:
    """Those of a name's entries that are known here, and that their lab listed at the last look."""
    pins: set[str] = set()
    for lab in labs:
        listing = lab.listing(name)
        for edition in listing.editions if listing else ():
            with suppress(DsfetchError, OSError):
                files = parse_entry(name, read_table(lab.path(f"{edition.key}.toml"))).files
                pins.update(piece.pin.key for file in files for piece in (file, *file.contents))
    return pins
