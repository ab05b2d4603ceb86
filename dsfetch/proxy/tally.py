"""What happened to the child's requests, said in a few lines at the end."""

from __future__ import annotations

from collections.abc import Callable

from dsfetch import progress
from dsfetch.text import plural, some, total_size

_MOST_LISTED = 10


class Tally:
    """Threads only add to its tables, which needs no lock."""

    def __init__(self) -> None:
        self.cached: dict[str, tuple[str, int]] = {}  # by sha256: a dataset and a size
        self.fetched: dict[str, tuple[str, int]] = {}
        self.passed_on: dict[str, None] = {}  # hosts
        self.refused: dict[str, None] = {}  # URLs
        self.failed: dict[str, None] = {}
        self._said: dict[str, object] = {}

    def say_once(self, say: Callable[[str], None], message: str) -> None:
        mine = object()
        if self._said.setdefault(message, mine) is mine:
            say(message)

    def report(self, command: str) -> None:
        cached = {key: value for key, value in self.cached.items() if key not in self.fetched}
        for title, files in (("from the cache", cached), ("fetched and verified", self.fetched)):
            if files:
                names = some(list(dict.fromkeys(name for name, _ in files.values())))
                size = total_size(size for _, size in files.values())
                progress.note(
                    f"dsfetch: {title}: {plural(len(files), 'file')} of {names} ({size})."
                )
        if self.passed_on:
            progress.note(f"dsfetch: passed on, not verified: {some(list(self.passed_on))}.")
        if self.failed:
            progress.warn(f"dsfetch could not get:{_listing(list(self.failed))}")
        if self.refused:
            progress.warn(
                f"dsfetch is offline, and refused:{_listing(list(self.refused))}\n"
                "On a machine with a network, run:\n"
                f"  dsfetch run --record NAME -- {command}\n"
                "  dsfetch bundle NAME --out NAME.tar\n"
                "Then run here: dsfetch import NAME.tar"
            )
        if not (cached or self.fetched or self.passed_on or self.failed or self.refused):
            progress.note("dsfetch: the command asked for no download.")


def _listing(urls: list[str]) -> str:
    for url in urls[_MOST_LISTED:]:
        progress.detail(url)
    rest = len(urls) - _MOST_LISTED
    more = f"\n  and {rest:,} more; -v lists them all" * (rest > 0)
    return "".join(f"\n  {url}" for url in urls[:_MOST_LISTED]) + more
