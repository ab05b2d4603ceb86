"""What the file after `add --from` is: a list of checksums, or a wanted list."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from dsfetch.arguments import existing_path
from dsfetch.catalog.checksums import parse_checksums
from dsfetch.errors import UsageError
from dsfetch.fetching.wanted_lines import Line, list_bytes, parse_list
from dsfetch.fs import StrPath
from dsfetch.model import FileSpec, split_name
from dsfetch.session import Session
from dsfetch.text import encoding_of

_STARTS_WITH_A_URL = re.compile(r'(?i)(?:^|[\r\n])[ \t\ufeff]*"?(?:[a-z][a-z0-9+]+:/|doi:10)')


def read_listing(session: Session, path: StrPath) -> tuple[list[FileSpec], list[Line]]:
    """One of the two is empty. `NAME HASH` could be either, and is taken as a checksum."""
    data, source = list_bytes(Path("-") if path == "-" else existing_path(path))
    if _STARTS_WITH_A_URL.search(data.decode(encoding_of(data), "replace")):
        return [], parse_list(data, source)
    try:
        return parse_checksums(data, source), []
    except UsageError:
        with suppress(UsageError):
            lines = parse_list(data, source)
            if any(one.address or split_name(one.what)[0] in session.registry for one in lines):
                return [], lines
        raise
