"""Sending files to clients that check nothing, so that none can finish a wrong one.

`run` and `serve` both go through this. Bytes may be sent before they are verified, but not the
last one. What was sent is written down first, and a client that got a wrong byte may not resume.
"""

from __future__ import annotations

import os
import re
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from dsfetch import fs, owner, progress
from dsfetch.access import OPEN, Access
from dsfetch.digest import Pin
from dsfetch.errors import DataError
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.store.stamps import NO_STAMP

_FOLDER = "sent"
_CHECK_LASTS = 3600 * 10**9  # nanoseconds
_FORGET_EVERY, _COARSE_CLOCK = 10 * 10**9, 2 * 10**9
_WRONG = -1  # in place of a checksum, once it has been compared
_OUR_AGENT = re.compile(r"\bdsfetch/")


class Arrival(Protocol):
    """A file that is not yet verified: one that is being pulled, or hashed."""

    ended_at: float | None

    @property
    def size(self) -> int | None: ...

    @property
    def access(self) -> Access: ...

    def read(self, at: int, most: int) -> tuple[bytes, object]:
        """What is there now; and a mark that changes when earlier bytes are thrown out."""

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""

    def blob(self) -> Blob | None:
        """After its end: the verified file."""


def is_dsfetch(agent: str) -> bool:
    """By the User-Agent header. Such a client checks each file itself."""
    return bool(_OUR_AGENT.search(agent))


class Rehash:
    """Hashing a stored file. If it is damaged, it is repaired from another copy in the cache."""

    access = OPEN

    def __init__(self, session: Session, blob: Blob, status: os.stat_result) -> None:
        self.ended_at: float | None = None
        self.began_at, self.size = time.time_ns(), status.st_size
        self.changed_at = status.st_ctime_ns
        self.is_damaged = self.is_stamped = self.has_failed = False
        self._session, self._blob = session, blob
        self._done = threading.Event()
        threading.Thread(target=self._run, name="dsfetch check", daemon=True).start()

    def read(self, at: int, most: int) -> tuple[bytes, object]:
        with suppress(OSError, DataError), self._blob.open() as stream:
            stream.seek(at)
            return stream.read(most), None
        return b"", None

    def wait(self, seconds: float) -> bool:
        return self._done.wait(seconds)

    def blob(self) -> Blob | None:
        pin, blobs = Pin("sha256", self._blob.sha256), self._session.blobs
        if self.is_still_damaged() and list(blobs.candidates(pin)) == [self._blob]:
            return None  # so that each request does not hash it again
        # Where the cache is read-only, the stamp still speaks for the damaged file.
        return blobs.find(pin, rehash=self.is_damaged or self.has_failed)

    def is_still_damaged(self) -> bool:
        with suppress(OSError):
            return self.is_damaged and os.stat(self._blob.location).st_ctime_ns == self.changed_at
        return False

    def _run(self) -> None:
        from dsfetch.fetching.blob_repair import Copies

        try:
            self.is_damaged = not self._session.blobs.check(self._blob, restamp=True)
            stamped_at = self._session.blobs.hashed_at(self._blob)
            self.is_stamped = stamped_at > self.began_at - _COARSE_CLOCK
            if self.is_damaged:
                is_repaired = Copies(self._session).restore(self._blob.sha256)
                outcome = "It was repaired from a copy" if is_repaired else "It is not sent"
                progress.warn(f"{self._blob.location} was damaged. {outcome}.")
        except Exception as exc:  # whatever it is, the file has not passed
            self.has_failed = True
            progress.warn(f"{self._blob.location} cannot be checked: {exc}.")
        finally:
            self.ended_at = time.monotonic()
            self._done.set()


class Prefix(NamedTuple):
    size: int = 0
    checksum: int = 0

    def then(self, data: bytes) -> Prefix:
        return Prefix(self.size + len(data), zlib.crc32(data, self.checksum))


NO_PREFIX = Prefix()


class _Sent(NamedTuple):
    """Unverified bytes that one reply has had."""

    client: str
    start: int
    stop: int
    checksum: int


class Relay:
    """Any thread may use it."""

    def __init__(self, session: Session, *, checks_all: bool) -> None:
        """`checks_all`: hash each file as it is first sent, even if another process just has."""
        self._session = session
        self._since = time.time_ns() if checks_all else 0
        self._checks: dict[str, Rehash] = {}
        self._forget_at = 0
        self._unwritten: dict[Path, _Sent] = {}  # where the cache cannot take them
        self._lock = threading.Lock()

    def check_of(self, blob: Blob, *, is_suspect: bool = False) -> Rehash | None:
        """None if it may be sent as it is: it has been hashed lately, and not changed since."""
        status, oldest = os.stat(blob.location), time.time_ns() - _CHECK_LASTS
        if status.st_size <= NO_STAMP and not is_suspect:  # it is hashed whenever it is found
            return None
        with self._lock:
            check = self._checks.get(blob.location)
            is_of_this_file = check and check.changed_at == status.st_ctime_ns
            if check and is_of_this_file and check.began_at > oldest and not check.has_failed:
                return check if check.ended_at is None or check.is_damaged else None
            self._checks.pop(blob.location, None)
            needed = max(status.st_ctime_ns, self._since, oldest)
            if not is_suspect and self._session.blobs.hashed_at(blob) >= needed:
                return None
            return self._checks.setdefault(blob.location, Rehash(self._session, blob, status))

    def forget_old_checks(self) -> None:
        """A stamp usually says the same. Where none can be written, a check lasts its hour."""
        now = time.time_ns()
        if now < self._forget_at:
            return
        self._forget_at = now + _FORGET_EVERY
        for location, check in list(self._checks.items()):
            is_over = check.is_damaged or check.is_stamped or check.began_at < now - _CHECK_LASTS
            if check.ended_at is not None and is_over and not check.is_still_damaged():
                with self._lock:
                    if self._checks.get(location) is check:
                        del self._checks[location]

    def damaged(self) -> list[str]:
        """The files that were found damaged, and are still there."""
        checks = list(self._checks.items())
        return [path for path, c in checks if c.ended_at is not None and c.is_still_damaged()]

    def follow(
        self, arrival: Arrival, pin: Pin, start: int, client: str | None, had: Prefix = NO_PREFIX
    ) -> Follower:
        """`client` is its address. None stands for one that checks files itself.

        `had` is what the client has been sent from `start` on, from another reply.
        """
        path = self._session.cache.home / _FOLDER / f"{pin.hex[:32]}.{owner.new_token()}"
        sent = _Sent(client or "", start, start + had.size, had.checksum)
        return Follower(self, arrival, pin, path, sent, client)

    def allows(self, client: str | None, pin: Pin, blob: Blob, start: int) -> bool:
        """Whether a client may have a verified file from `start` on.

        Not if it could add the right end to a wrong start that it has. One that resumes just
        where wrong bytes ended may be the same, at another address.
        """
        if client is None or not start:
            return True
        for path in self._records_of(pin):
            is_theirs = (sent := self._read(path)) and (sent.client == client or sent.stop == start)
            if is_theirs and sent and not self.settle(path, sent, blob):
                return False
        return True

    def has_sent_unverified(self, pin: Pin) -> bool:
        return bool(self._records_of(pin))

    def _records_of(self, pin: Pin) -> list[Path]:
        paths = {*fs.children(self._session.cache.home / _FOLDER), *self._unwritten}
        return [path for path in paths if path.name.startswith(pin.hex[:32])]

    def note(self, path: Path, sent: _Sent) -> None:
        try:
            self._session.cache.folder(_FOLDER)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | fs.BINARY, 0o666)
            try:  # in place and at one length, so that a kill leaves the old line or the new
                os.write(descriptor, " ".join(map(str, sent)).encode().ljust(128))
            finally:
                os.close(descriptor)
        except OSError:
            self._unwritten[path] = sent

    def settle(self, path: Path, sent: _Sent, blob: Blob) -> bool:
        """Whether the verified file has the bytes that were sent. If so, they are forgotten."""
        checksum = 0
        with open(blob.location, "rb") as stream:
            stream.seek(sent.start)
            for chunk in fs.take(stream, 0 if sent.checksum == _WRONG else sent.stop - sent.start):
                checksum = zlib.crc32(chunk, checksum)
        if checksum != sent.checksum:
            if sent.checksum != _WRONG and sent.client:
                self.note(path, sent._replace(checksum=_WRONG))
            return False
        self._unwritten.pop(path, None)
        with suppress(OSError):
            path.unlink()
        return True

    def _read(self, path: Path) -> _Sent | None:
        with suppress(OSError, ValueError, TypeError):
            client, *numbers = path.read_text("latin-1").split()
            return self._unwritten.get(path) or _Sent(client, *map(int, numbers))
        return self._unwritten.get(path)


class Follower:
    """Reads a file in order for one reply, before it is verified."""

    def __init__(
        self, relay: Relay, arrival: Arrival, pin: Pin, path: Path, sent: _Sent, client: str | None
    ) -> None:
        self._relay, self._arrival, self._pin, self._path = relay, arrival, pin, path
        self._sent, self._client = sent, client
        self._mark: object = None

    @property
    def at(self) -> int:
        return self._sent.stop

    def read(self, most: int) -> bytes:
        """What has arrived. Nothing once the bytes that were read so far are in doubt."""
        data, mark = self._arrival.read(self.at, max(0, most))
        if not data or (self._mark is not None and mark is not self._mark):
            return b""
        checksum, self._mark = zlib.crc32(data, self._sent.checksum), mark
        self._sent = self._sent._replace(stop=self.at + len(data), checksum=checksum)
        if self._client is not None:
            self._relay.note(self._path, self._sent)
        return data

    def verified(self) -> Blob | None:
        """After the arrival's end: the file, if this client may have the rest of it."""
        relay, blob = self._relay, self._arrival.blob()
        if blob is None or not relay.settle(self._path, self._sent, blob):
            return None
        return blob if relay.allows(self._client, self._pin, blob, self._sent.start) else None
