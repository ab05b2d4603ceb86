"""A mirror that the user has named, as a way to other hosts: what it offers, and if it is up."""

from __future__ import annotations

import json
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dsfetch import fs, progress
from dsfetch.digest import key_of
from dsfetch.errors import UsageError
from dsfetch.text import without_login
from dsfetch.transfer.protocols.body import PULLING_HEADER
from dsfetch.transfer.protocols.client import Client, Control, Reply, Request
from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import encoded, host_of, short_name
from dsfetch.version import __version__

HOSTS_PATH, GET_PATH = "_url/hosts.json", "_url/get"
# Request headers: the process that asks; and what it wants, in words with commas between.
ASKER_HEADER, WANTS_HEADER = "x-dsfetch-asker", "x-dsfetch-wants"
WHOLE_FILE, NO_REDIRECTS, NEWEST, NO_STORE = "whole-file", "no-redirects", "newest", "no-store"
# Reply headers: it is the host's answer; it is not, and why; it is a copy of this age.
RELAYED_HEADER, REFUSED_HEADER = "x-dsfetch-relayed", "x-dsfetch-refused"
AGE_HEADER = "x-dsfetch-copy-age"
FORWARDED = ("accept", "range", "if-range", "if-none-match", "if-modified-since")  # and no others
TOKEN_CHALLENGE = 'Basic realm="dsfetch"'
MEMORY_FILE = "servers.json"

_FIRST_ANSWER_SECONDS, _ANSWER_SECONDS = 5, 10  # one that has been heard may only be busy
_QUIET_SECONDS = 2  # after which a server is asked whether it is still there
_JUST_ASKED = 0.2
_REMEMBERED_FOR, _NO_OFFER_REMEMBERED_FOR = 60, 600
_LONGEST_OFFER = 1 << 16
_NO_HOSTS = AllowedHosts(())


def this_process() -> str:
    """By this, a server knows a request that has come back to it."""
    return key_of(socket.gethostname(), os.getpid())


class Gateway:
    """Any thread may use it. A static mirror, or an older server, offers no hosts."""

    def __init__(
        self,
        url: str,
        login: Callable[[], Mapping[str, str]],
        client: Callable[[], Client],
        memory: Path | None,
    ) -> None:
        """`memory` is the file in which earlier runs have left what they learnt."""
        self.url, self.base, self.name = url, encoded(url), short_name(host_of(url))
        self.hosts = _NO_HOSTS  # as they last were, if it is down
        self.fault: Fault | None = None  # why it is down
        self.wants_a_token = False
        self._login, self._client, self._memory = login, client, memory
        self._is_known = self._has_answered = self._has_warned = self._is_watching = False
        self._asked_at = self._heard_at = -math.inf
        self._cuts: set[Callable[[], None]] = set()
        self._asking, self._lock = threading.Lock(), threading.Lock()
        self._recall()

    @property
    def is_static(self) -> bool:
        return self._is_known and not (self.fault or self.hosts.patterns)

    @property
    def token_advice(self) -> str:
        problem = "it refuses your token" if self._login() else "it wants a token"
        url = without_login(self.url).replace("://", "://guest:TOKEN@", 1)
        return f"{problem}. Ask its admin for one, and set DSFETCH_MIRROR={url}"

    def url_for(self, url: str) -> str:
        return f"{self.base}{GET_PATH}?url={quote(url, safe='')}"

    def headers(self) -> dict[str, str]:
        """For each request to it."""
        return {
            "user-agent": f"dsfetch/{__version__}",
            ASKER_HEADER: this_process(),
            **self._login(),
        }

    def send(self, request: Request, control: Control, *, may_cut: bool) -> Reply:
        """With `may_cut`, there is another way. So it is cut as soon as the server is down.

        So is a file that the server is still pulling, whose silence the scheduler would excuse.
        """
        if self.is_static:
            return self._client().send(request, control)
        own = Control(control.on_slow_connect, timeout=control.timeout)

        def cut() -> None:
            if may_cut:
                own.cancel()

        with ExitStack() as stack:
            control.watch(own.cancel)
            stack.callback(control.release)
            stack.enter_context(self.watching(cut))
            try:
                reply = self._client().send(request, own)
            except Fault as fault:
                if fault.kind is Kind.UNREACHABLE and not own.is_cancelled:
                    self._say_it_is_down(fault)
                raise
            stack.callback(reply.close)
            self._hear()
            self._notice_a_challenge(reply)
            may_cut |= PULLING_HEADER in reply.headers

            def read(size: int) -> Iterator[bytes]:
                for chunk in reply.read(size):
                    self._hear()
                    yield chunk

            return reply._replace(read=read, close=stack.pop_all().close)

    def offer(self) -> AllowedHosts:
        if not self._is_known:
            self.ask_again(unless_since=0)
        return self.hosts

    def is_up(self) -> bool:
        """While it is down, nobody waits for it. It is asked again in the background."""
        if self.fault:
            self._say_it_is_down()
            if not self._asking.locked() and time.monotonic() > self._asked_at + _JUST_ASKED:
                threading.Thread(target=self.ask_again, daemon=True).start()
        return not self.fault

    def ask_again(self, unless_since: float | None = None) -> None:
        """Threads that want this at one time share a request."""
        since = time.monotonic() if unless_since is None else unless_since
        with self._asking:
            if self._asked_at >= since:
                return
            try:
                self.hosts, self.fault = self._ask(), None
                self._hear()
            except Fault as fault:
                self.fault = fault
                self._say_it_is_down()
            self._asked_at, self._is_known = time.monotonic(), True
            # A refused connection is quickly found again, and the server may be back by then.
            self.remember(is_current=not self.fault or self.fault.kind is Kind.SILENT)

    def _say_it_is_down(self, fault: Fault | None = None) -> None:
        if fault := fault or self.fault:
            self._warn_once(f"is down ({fault.reason}). Going on without it.")

    def _notice_a_challenge(self, reply: Reply) -> None:
        """Or a user with an old token would go round the server, and never know."""
        if reply.status == 401 and reply.headers.get("www-authenticate") == TOKEN_CHALLENGE:
            self.wants_a_token = True
            self._warn_once(f"is not used: {self.token_advice}")

    def _warn_once(self, problem: str) -> None:
        with self._lock:
            has_warned, self._has_warned = self._has_warned, True
        if not has_warned:
            progress.warn(f"The mirror {self.name} {problem}")

    def _hear(self) -> None:
        self._heard_at, self._has_answered = time.monotonic(), True

    @contextmanager
    def watching(self, cut: Callable[[], None]) -> Iterator[None]:
        """Around a request. A server may wait long for its own source, but must be there."""
        with self._lock:
            if not self._cuts:
                self._heard_at = time.monotonic()
            self._cuts.add(cut)
            was_watching, self._is_watching = self._is_watching, True
        if not was_watching:
            threading.Thread(target=self._watch, name="dsfetch gateway", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._cuts.discard(cut)

    def _watch(self) -> None:
        while True:
            time.sleep(max(_JUST_ASKED, self._heard_at + _QUIET_SECONDS - time.monotonic()))
            with self._lock:
                self._is_watching = bool(self._cuts) and not self.is_static
                if not self._is_watching:
                    return
            if time.monotonic() >= self._heard_at + _QUIET_SECONDS:
                self.ask_again()
                with self._lock:
                    for cut in self._cuts if self.fault else ():
                        cut()
                self._heard_at = time.monotonic()

    def _ask(self) -> AllowedHosts:
        client, control, body = self._client(), Control(), b""
        seconds = _ANSWER_SECONDS if self._has_answered else _FIRST_ANSWER_SECONDS
        request = Request(self.base + HOSTS_PATH, self.headers)
        with control.within(seconds), closing(client.send(request, control)) as reply:
            for chunk in reply.read(_LONGEST_OFFER) if reply.status == 200 else ():
                if len(body := body + chunk) > _LONGEST_OFFER:
                    break
        if reply.status in (502, 503, 504):  # from a web server in front of it
            raise Fault(Kind.UNREACHABLE, f"HTTP {reply.status}")
        self.wants_a_token = reply.status == 401
        self._notice_a_challenge(reply)
        with suppress(ValueError, LookupError, TypeError, RecursionError, UsageError):
            return AllowedHosts(map(str, json.loads(body)["hosts"]))
        return _NO_HOSTS

    def remember(self, *, is_current: bool) -> None:
        """Unless `is_current`, the next run asks for itself."""
        lasts = _NO_OFFER_REMEMBERED_FOR if self.is_static else _REMEMBERED_FOR
        until = time.time() + lasts if is_current and not self.wants_a_token else 0
        own = {"hosts": self.hosts.patterns, "is_silent": bool(self.fault), "until": until}
        if self._memory:
            text = json.dumps({**_read(self._memory), key_of(self.base): own})
            with suppress(OSError):
                fs.write_atomically(self._memory, text.encode(), durable=False)

    def _recall(self) -> None:
        with suppress(LookupError, TypeError, UsageError):
            own = _read(self._memory)[key_of(self.base)]
            self.hosts = AllowedHosts(map(str, own["hosts"]))
            self._is_known = 0 < own["until"] - time.time() <= _NO_OFFER_REMEMBERED_FOR
            if self._is_known and own["is_silent"]:
                self.fault = Fault(Kind.SILENT, "it was silent a moment ago")


def _read(memory: Path | None) -> Mapping[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(memory.read_bytes())) if memory else {}
    return {}
