"""Sending a request through the lab's server if that offers its host, and directly if not.

To its caller, such a request is one to the host itself. So listings, downloads and `run` all get
this with no code of their own, and none of them asks the host as well.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from dsfetch import progress
from dsfetch.redaction import only_harmless
from dsfetch.transfer.protocols import gateway as words
from dsfetch.transfer.protocols.gateway import Gateway
from dsfetch.transfer.protocols.network.allowed_hosts import NotAllowed
from dsfetch.transfer.replies import Cause, Fault, Kind

_NO_WAY = (Kind.UNREACHABLE, Kind.SILENT)
_NEWS_LAST = 2  # seconds, after which a server is asked again when there is no other way


class _Head(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...


R = TypeVar("R", bound=_Head)


class Ways(NamedTuple, Generic[R]):
    """How to make one request."""

    through: Callable[[Gateway], R]  # with no login but the server's own
    direct: Callable[[], R]
    drop: Callable[[R], None]
    is_final: Callable[[R], bool]  # or else the host may tell us more than it told the server
    is_cancelled: Callable[[], bool]


class Gateways:
    """Any thread may use it."""

    def __init__(
        self, servers: Sequence[Gateway], *, may_go_direct: Callable[[str], bool], wants_news: bool
    ) -> None:
        self._servers, self._may_go_direct, self._wants_news = servers, may_go_direct, wants_news
        self._said: set[str] = set()
        self._notes = progress.FirstFew(progress.note)

    def __bool__(self) -> bool:
        return bool(self._servers)

    def offers(self, url: str) -> bool:
        """Even if the server is down for now."""
        return any(server.offer().allows(url) for server in self._servers)

    def is_down(self, url: str) -> bool:
        """As far as is known, for one of a server's own URLs."""
        return any(url.startswith(server.url) and not server.is_up() for server in self._servers)

    def domains(self) -> set[str]:
        return {domain for server in self._servers for domain in server.offer().domains}

    def at(self, url: str) -> Gateway | None:
        """The one whose own URL this is."""
        return next((server for server in self._servers if url.startswith(server.base)), None)

    def headers_for(self, server: Gateway, own: Mapping[str, str], wants: str) -> dict[str, str]:
        """For a request through it, from those that the host would get. Names are in lower case."""
        wanted = ",".join(filter(None, (wants, words.NEWEST if self._wants_news else "")))
        headers = {name: value for name, value in own.items() if name.lower() in words.FORWARDED}
        headers |= {words.WANTS_HEADER: wanted, **server.headers()}
        return {name.lower(): value for name, value in headers.items() if value}

    def exchange(self, url: str, ways: Ways[R]) -> R:
        refusals: dict[Gateway, str] = {}
        if (reply := self._through_any(url, ways, refusals)) is not None:
            return reply
        try:
            self.check_direct(url)
            return ways.direct()
        except Fault as fault:
            is_blocked = fault.kind in _NO_WAY or fault.cause in (
                Cause.PROXY_BLOCKS,
                Cause.NO_ANSWER,
            )
            if ways.is_cancelled() or not is_blocked:
                raise
            for server in (one for one in self._servers if one not in refusals):
                server.ask_again(time.monotonic() - _NEWS_LAST)  # it may be back, or allow more
            if (reply := self._through_any(url, ways, refusals)) is not None:
                return reply
            fault.steps = self.steps_for(url, refusals)
            raise

    def check_direct(self, url: str) -> None:
        """With --no-fallback, such a URL is a route only because a server offers it."""
        if not self._may_go_direct(url) and self.offers(url):
            reason = "with --no-fallback, only a mirror may be asked"
            raise Fault(Kind.UNREACHABLE, reason, cause=Cause.REFUSED)

    def steps_for(self, url: str, refusals: Mapping[Gateway, str] = {}) -> list[str]:
        """For a URL whose host cannot be reached from here: why no server has helped."""
        steps = []
        for server in self._servers:
            reason = refusals.get(server, "")
            if server.wants_a_token:
                reason = server.token_advice
            elif server.fault:
                reason = f"it is down ({server.fault.reason}). Tell its admin."
            elif server.hosts.patterns and not (reason or server.hosts.allows(url)):
                reason = NotAllowed(host := urlsplit(url).hostname or "", host).reason
            if reason:
                steps.append(f"The mirror {server.name} could not help: {reason}")
                server.remember(is_current=False)  # its admin may now change that
        return steps

    def _through_any(self, url: str, ways: Ways[R], refusals: dict[Gateway, str]) -> R | None:
        for server in self._servers:
            if server in refusals or not (server.offer().allows(url) and server.is_up()):
                continue
            asked_at = time.monotonic()
            try:
                reply = ways.through(server)
            except Fault:
                if not (ways.is_cancelled() or server.fault):
                    server.ask_again(asked_at)
                if ways.is_cancelled() or not server.fault:
                    raise
                continue
            is_relayed = words.RELAYED_HEADER in reply.headers
            if is_relayed and ways.is_final(reply):
                self._tell(server, url, reply.headers)
                return reply
            ways.drop(reply)
            if not (is_relayed or words.REFUSED_HEADER in reply.headers):
                server.ask_again(asked_at)  # something else answers at its address
            status = f"{'the host' if is_relayed else 'it'} answered HTTP {reply.status}."
            refusals[server] = reply.headers.get(words.REFUSED_HEADER, status)[:400]
            progress.detail(f"{server.name}: {refusals[server]}")
        return None

    def _tell(self, server: Gateway, url: str, headers: Mapping[str, str]) -> None:
        host = urlsplit(url).hostname
        message = f"Asking {host} through the mirror {server.name}."
        if age := headers.get(words.AGE_HEADER):
            shown = only_harmless(url).url
            message = f"{server.name} cannot reach {host}, so {shown} is its copy from {age} ago."
        if message not in self._said:
            self._said.add(message)
            self._notes.say(message)
