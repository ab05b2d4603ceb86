"""What earlier runs learnt of each host, in the cache's hosts.json."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsfetch import fs
from dsfetch.transfer.policy.host import Reputation
from dsfetch.transfer.policy.tuning import Tuning

_FILE = "hosts.json"
_FAILURE_HALF_LIFE = 3600
_SPEED_HALF_LIFE = 3 * 24 * 3600


def recall(cache: Path) -> dict[str, Reputation]:
    """By host. Old measurements fade towards what is assumed of a host that was never used."""
    usual = Tuning().usual_speed
    try:
        body = json.loads((cache / _FILE).read_bytes())
        age = max(0.0, time.time() - body["time"])
        trust = 0.5 ** (age / _SPEED_HALF_LIFE)
        return {
            name: Reputation(
                usual * (max(speed, 1) / usual) ** trust,
                failures * 0.5 ** (age / _FAILURE_HALF_LIFE),
            )
            for name, (speed, failures) in body["hosts"].items()
            if math.isfinite(speed + failures)
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return {}


def remember(cache: Path, news: Mapping[str, Reputation]) -> None:
    if news:
        body = json.dumps({"time": time.time(), "hosts": recall(cache) | dict(news)})
        with suppress(OSError):
            fs.write_atomically(cache / _FILE, body.encode(), durable=False)
