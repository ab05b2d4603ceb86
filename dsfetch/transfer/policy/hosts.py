"""What is known of each host: in this run, and from earlier ones."""

from __future__ import annotations

import json
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from dsfetch import fs

_FAILURE_HALF_LIFE = 3600
_SPEED_HALF_LIFE = 3 * 24 * 3600
_USUAL_SPEED = 1e6  # assumed of a stranger, and what old measurements fade towards


def host_of(url: str) -> str:
    """A name and a port; nothing for a local file."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        return ""
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    return f"{parts.hostname}:{port}" if port else f"{parts.scheme}://{parts.hostname}"


class Host:
    def __init__(self, name: str, most: int, speed: float, failures: float) -> None:
        self.name = name
        self.speed = speed
        self.failures = failures
        self.used = False
        self.delivered = False
        self.silent = False
        self.timeouts = 0
        self.files_failed = 0
        self.down = ""  # why no file should try it again in this run
        self.cap = most
        self._most = most
        self._active = 0
        self._relax_at = 0.0
        self._relax_after = 4.0
        self._wanted_at = -1.0
        self._lock = threading.Lock()

    def take_slot(self, now: float, *, extra: bool) -> bool:
        """Reserve a connection. A file's first comes before another file's `extra` one."""
        with self._lock:
            if self.cap < self._most and now >= self._relax_at:
                self.cap += 1
                self._relax_after *= 2
                self._relax_at = now + self._relax_after
            if self._active >= self.cap or (extra and now - self._wanted_at < 0.2):
                self._wanted_at = self._wanted_at if extra else now
                return False
            self._active += 1
            self.used = True
            return True

    def free_slot(self) -> None:
        with self._lock:
            self._active -= 1

    def shrink(self, now: float) -> bool:
        """Allow only as many connections as are open now. False if none is."""
        with self._lock:
            self.cap = max(1, min(self.cap, self._active))
            self._relax_at = now + self._relax_after
            return self._active > 0

    def record_speed(self, speed: float) -> None:
        self.speed = (self.speed * speed**3) ** 0.25
        self.used = True

    def record_failure(self) -> None:
        self.failures = min(self.failures + 1, 8)
        self.used = True


class Hosts:
    def __init__(self, memory: Path, connections: int) -> None:
        self._path = memory
        self._connections = connections
        self._memory = _recall(memory)
        self._hosts: dict[str, Host] = {}

    def __getitem__(self, url: str) -> Host:
        name = host_of(url)
        speed, failures = self._memory.get(name, (_USUAL_SPEED, 0.0))
        return self._hosts.setdefault(name, Host(name, self._connections, speed, failures))

    def remembered(self, url: str) -> tuple[float, float] | None:
        """A host's speed and count of failures, both faded by age."""
        return self._memory.get(host_of(url))

    def save(self) -> None:
        used = [host for host in self._hosts.values() if host.used and host.name]
        if used:
            memory = _recall(self._path) | {host.name: (host.speed, host.failures) for host in used}
            body = json.dumps({"time": time.time(), "hosts": memory})
            with suppress(OSError):
                fs.write_atomically(self._path, body.encode(), durable=False)


def _recall(path: Path) -> dict[str, tuple[float, float]]:
    try:
        body = json.loads(path.read_bytes())
        age = max(0.0, time.time() - body["time"])
        trust = 0.5 ** (age / _SPEED_HALF_LIFE)
        return {
            name: (
                _USUAL_SPEED * (max(speed, 1) / _USUAL_SPEED) ** trust,
                failures * 0.5 ** (age / _FAILURE_HALF_LIFE),
            )
            for name, (speed, failures) in body["hosts"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
