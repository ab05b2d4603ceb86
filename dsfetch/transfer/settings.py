"""The user's download options, checked and turned into the policy's numbers."""

from __future__ import annotations

import math
import os

from dsfetch.errors import UsageError
from dsfetch.text import parse_duration
from dsfetch.transfer.policy.tuning import DEFAULT_WAIT, Tuning

_JITTER = 0.2


def tuning_for(
    *,
    connections: int | None = None,
    retries: int | None = None,
    wait: float | str | None = None,
    timeout: float | str | None = None,
) -> Tuning:
    usual = Tuning()
    if connections is not None and not 1 <= connections <= usual.most_streams:
        raise UsageError(
            f"{connections} connections cannot be used.",
            hint=f"Choose from 1 to {usual.most_streams}.",
        )
    silence = usual.timeout if timeout is None else parse_duration(timeout)
    if not silence:
        raise UsageError("A timeout of 0 lets no request finish.", hint="Give it in seconds.")
    longest = DEFAULT_WAIT if wait is None else parse_duration(wait)
    return Tuning(
        # A count of retries, given alone, is not cut short by the default wait.
        wait=math.inf if wait is None and retries is not None else longest,
        longest_pause=longest,
        timeout=silence,
        retries=retries,
        connections=connections or usual.connections,
        jitter=1 + _JITTER * (os.urandom(1)[0] / 128 - 1),
    )
