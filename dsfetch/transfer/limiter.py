"""One limit on the speed of all connections together."""

from __future__ import annotations

from dsfetch.digest import CHUNK

_BURST = 0.25  # seconds of unused allowance that may be caught up


class Limiter:
    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._free_at: float | None = None
        self.read_size = int(min(CHUNK, max(1024, rate / 20))) if rate else CHUNK

    def pause_after(self, count: int, now: float) -> float:
        """How long to pause after receiving `count` bytes. Call it from one thread at a time."""
        if not self._rate:
            return 0
        start = now if self._free_at is None else max(self._free_at, now - _BURST)
        self._free_at = start + count / self._rate
        return max(0.0, self._free_at - now)
