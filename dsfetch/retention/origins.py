"""Asking whether a file can still be had, just before it is dropped."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import closing, suppress
from urllib.parse import urlsplit

from dsfetch.catalog.lab_folder import LabFolder
from dsfetch.catalog.mirrors import Mirrors
from dsfetch.errors import DsfetchError
from dsfetch.model import Entry, FileSpec, Route
from dsfetch.sources.api_client import cut_if_silent
from dsfetch.sources.labs import Labs
from dsfetch.store.blobs import SMALL
from dsfetch.transfer.protocols.body import decoded
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import local_path

_SILENCE = 5  # seconds


class Origins:
    """For one eviction. A host that is down is asked only once."""

    def __init__(self, mirrors: Mirrors, labs: Labs, opener: Opener, *, has_flag: bool) -> None:
        """`has_flag`: the mirrors were named for this command only."""
        self._mirrors, self._labs, self._opener, self._has_flag = mirrors, labs, opener, has_flag
        self._down: set[str] = set()

    def labs(self) -> list[LabFolder]:
        """Those that have just said what they offer."""
        return self._labs.answering()

    def is_in_a_folder(self, entry: Entry, file: FileSpec, sha256: str) -> bool:
        """Of a mirror in the settings, as on a NAS. One that a flag names may be a USB stick."""
        if self._has_flag or not any(m.url.startswith("file:") for m in self._mirrors.named):
            return False
        routes = (r for r in self._routes(entry, file) if r.by_hash.startswith("file:"))
        for route in routes:
            with suppress(OSError):
                has_its_size = file.size in (None, os.path.getsize(local_path(route.url)))
                if has_its_size and self._gives(route, file, sha256, None):
                    return True
        return False

    def is_on_a_host(
        self, entry: Entry, file: FileSpec, sha256: str, fits: Callable[[str], bool]
    ) -> bool:
        """A small file is hashed. A large one must have its size, and a version that `fits`."""
        routes = (r for r in self._routes(entry, file) if not r.url.startswith("file:"))
        return any(self._gives(route, file, sha256, fits) for route in routes)

    def _routes(self, entry: Entry, file: FileSpec) -> list[Route]:
        with suppress(DsfetchError):
            return [r for tier in self._mirrors.tiers(entry, file, fallback=True) for r in tier]
        return []

    def _gives(
        self, route: Route, file: FileSpec, sha256: str, fits: Callable[[str], bool] | None
    ) -> bool:
        """With no `fits`, all of it is read."""
        if (host := urlsplit(route.url).netloc) in self._down:
            return False
        try:
            with cut_if_silent(_SILENCE) as (control, on_data):
                scheme = self._opener.scheme_of(route.url)
                span = (0, 1) if fits and (file.size or 0) > SMALL else None
                body = scheme.open(route, file, lambda: span, control)
                with closing(body):
                    answer, hasher, size = body.answer, hashlib.sha256(), 0
                    if fits and (span or (answer.total or 0) > SMALL):
                        return file.size in (None, answer.total) and fits(answer.version)
                    for chunk in decoded(body.chunks, body.codings if answer.gzipped else ()):
                        on_data()
                        hasher.update(chunk)
                        if fits and (size := size + len(chunk)) > SMALL:
                            return False
                    return hasher.hexdigest() == sha256
        except Fault as fault:
            if fault.kind in (Kind.UNREACHABLE, Kind.SILENT):
                self._down.add(host)
        except (DsfetchError, OSError):
            pass
        return False
