"""What the downloads of one run share: connections, the rate cap and knowledge of hosts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dsfetch import progress
from dsfetch.digest import Digest, key_of
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec, Route
from dsfetch.text import human_size, some
from dsfetch.transfer.disk.partial import Partial, find_saved
from dsfetch.transfer.download import Download, check_space
from dsfetch.transfer.policy.hosts import Hosts
from dsfetch.transfer.policy.pace import Limiter
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.stream import Context

DEFAULT_CONNECTIONS = 8
_MOST_CONNECTIONS = 64


class Engine:
    def __init__(
        self,
        folder: Path,
        *,
        connections: int | None = None,
        limit_rate: int | float | str | None = None,
        retries: int | None = None,
        space_check: bool = True,
        http2: bool = False,
        client: Any = None,
    ) -> None:
        """Partial files, bad copies and the memory of hosts are kept under `folder`."""
        if connections is not None and not 1 <= connections <= _MOST_CONNECTIONS:
            raise UsageError(
                f"{connections} connections cannot be used.",
                hint=f"Choose from 1 to {_MOST_CONNECTIONS}.",
            )
        self.cancel = threading.Event()
        self.hosts = Hosts(folder / "hosts.json", connections or DEFAULT_CONNECTIONS)
        self.in_progress: dict[str, Partial] = {}
        self._folder = folder
        self._limiter = Limiter(limit_rate)
        self.opener = Opener(client, http2, self._limiter.read_size)
        self._retries = retries
        self._space_check = space_check

    def close(self) -> None:
        self.hosts.save()
        self.opener.close()

    def check_space(self, files: Iterable[FileSpec], extra: int = 0) -> None:
        """Refuse before the transfer if the files, and `extra` bytes more, cannot fit."""
        if self._space_check:
            parent = self._partial_folder()
            needed = extra
            for file in files:
                saved = find_saved(parent, partial_key(file))
                needed += max(0, (file.size or 0) - (saved[0].held.total if saved else 0))
            check_space(parent, needed)

    def download(
        self,
        file: FileSpec,
        tiers: list[list[Route]],
        commit: Callable[[Path, Digest], object],
        advance: progress.Advance,
        try_instead: Callable[[Route], bool] | None = None,
    ) -> Digest | None:
        """Fetch and verify a file, then hand it to `commit`, which moves it away.

        `try_instead` is called with each dsfetch mirror that lacks the file. If it returns
        true, the file is no longer wanted, and the result is None.
        """
        sources = [
            Source(route, tier, self.hosts[route.url], file, self._retries)
            for tier, routes in enumerate(tiers)
            for route in routes
        ]
        # Not for later tiers: a dataset on a local mirror should not pay for importing HTTP code.
        for route in tiers[0]:
            self.opener.prepare(route.url)
        key = partial_key(file)
        partial = Partial(self._partial_folder(), key, file.size, file.hashes)
        try:
            if not file.hashes and not partial.version:
                partial.reset(file.size)  # nothing would show that the file has since changed
            if partial.held.total:
                progress.note(f"Resuming {file.name} at {human_size(partial.held.total)}.")
            advance(partial.held.total)
            self.in_progress[key] = partial
            context = Context(file, partial, self.opener, self._limiter, advance, threading.Event())
            digest = Download(
                context,
                sources,
                cancel=self.cancel,
                quarantine=self._folder / "quarantine" / f"{key}.bad",
                space_check=self._space_check,
                try_instead=try_instead,
            ).run()
            if digest:
                partial.save()  # so that a failed commit costs no second download
                partial.close()
                commit(partial.path, digest)
                _report(file, digest, sources)
        except BaseException:
            partial.release()
            raise
        finally:
            self.in_progress.pop(key, None)
        partial.remove()
        return digest

    def _partial_folder(self) -> Path:
        (self._folder / "partial").mkdir(exist_ok=True)
        return self._folder / "partial"


def partial_key(file: FileSpec) -> str:
    return file.pin.hex[:32] if file.hashes else key_of(file.urls)


def _report(file: FileSpec, digest: Digest, sources: list[Source]) -> None:
    used = [source.host.name for source in sources if source.delivered and not source.dead]
    names = [name.removesuffix(":443").removesuffix(":80") or "this machine" for name in used]
    origin = f" from {some(list(dict.fromkeys(names)))}" if names else ""
    progress.note(f"Got {file.name} ({human_size(digest.size)}){origin}.")
