"""The little that the downloader needs from an HTTP library."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from dsfetch.transfer.replies import Fault, Kind


class Control:
    """Lets another thread stop a request at any point, even while it connects or waits."""

    def __init__(
        self, on_slow_connect: Callable[[], None] = lambda: None, *, timeout: float = math.inf
    ) -> None:
        """`timeout` is for a caller that waits less long than the user's options say."""
        self.on_slow_connect = on_slow_connect
        self.timeout = timeout
        self.is_cancelled = False
        self._sleep: threading.Event | None = None
        self._lock = threading.Lock()
        self._wake: Callable[[], object] | None = None

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            if self._wake:
                self._wake()
            if self._sleep:
                self._sleep.set()

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Stop the request if the block takes longer. Its host then counts as silent."""
        timer = threading.Timer(seconds, self.cancel)
        timer.daemon = True
        timer.start()
        try:
            yield
        except Fault:
            if self.is_cancelled:
                raise Fault(Kind.SILENT, f"silent for {seconds} s") from None
            raise
        finally:
            timer.cancel()

    def sleep(self, seconds: float) -> None:
        self._sleep = self._sleep or threading.Event()
        if not self.is_cancelled:
            self._sleep.wait(seconds)

    def watch(self, wake: Callable[[], object] | None) -> None:
        """Say how to wake the thread from what it does next. Raises if it is too late."""
        with self._lock:
            self._wake = wake
        self.check()

    def release(self) -> bool:
        """Stop watching. True if the connection was left alone."""
        with self._lock:
            self._wake = None
            return not self.is_cancelled

    def check(self) -> None:
        if self.is_cancelled:
            raise Fault(Kind.TRANSIENT, "cancelled")


class Request(NamedTuple):
    url: str  # already percent-encoded
    headers: Callable[[], Mapping[str, str]]  # called as late as possible, once connected
    form: bytes | None = None  # makes it a POST
    foreign: bool = False  # the user did not name this host, so her client's logins stay behind
    is_head: bool = False

    @property
    def method(self) -> str:
        if self.is_head:
            return "HEAD"
        return "GET" if self.form is None else "POST"


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case, and values decoded as Latin-1
    read: Callable[[int], Iterator[bytes]]  # each chunk as soon as some bytes are there
    close: Callable[[], None]
    cookies: Sequence[str] = ()  # Set-Cookie values, unless the client keeps its own
    multiplexed: bool = False
    url: str = ""  # where redirects have led, if they were followed


Send = Callable[[str, Mapping[str, str] | None], Reply]  # takes a URL, and a form to post


class Client(Protocol):
    def send(self, request: Request, control: Control) -> Reply:
        """Make one request and follow no redirect. Network trouble raises a Fault."""

    def close(self) -> None:
        """Close its connections. It can be used again."""


def header_table(pairs: Iterable[tuple[str, str]]) -> tuple[dict[str, str], list[str]]:
    """A reply's headers, and its cookies."""
    headers: dict[str, str] = {}
    cookies = []
    for name, value in pairs:
        if (key := name.lower()) == "set-cookie":
            cookies.append(value)
        else:
            is_list = key in headers and key != "location"
            headers[key] = f"{headers[key]}, {value}" if is_list else value
    return headers, cookies
