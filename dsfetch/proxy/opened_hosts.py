"""Whose https the proxy reads."""

from __future__ import annotations

from dsfetch.proxy.hub import Hub
from dsfetch.proxy.peer import Request, url_of
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.upstream import is_direct
from dsfetch.session import Session
from dsfetch.transfer.protocols.network.dialer import Origin

_FILE_DOMAINS = ("githubusercontent.com",)  # where GitHub's releases redirect to


class OpenedHosts:
    def __init__(self, session: Session, pinned: PinnedFiles, hub: Hub, *, opens_all: bool) -> None:
        offered = session.gateways.domains() if session.mirrors.servers else set()
        # The CA is good for these and their subdomains. None stands for every host.
        self.limit = (
            None if opens_all or "" in offered else {*pinned.hosts, *_FILE_DOMAINS, *offered}
        )
        self._session, self._pinned, self._hub = session, pinned, hub
        self._opens_all, self._offered = opens_all, offered
        self._redirected_to: set[Origin] = set()

    def opens(self, origin: Origin) -> bool:
        is_wanted = self._pinned.lists(origin) or self._hub.opens(origin)
        is_wanted = is_wanted or self._opens_all or origin in self._redirected_to
        is_wanted = is_wanted or self._is_offered(origin)
        return is_wanted and not (is_direct(origin) or self._pinned.skips(url_of(origin)))

    def admit(self, target: Request) -> bool:
        """Open a redirect's host, if the CA allows. False if that alone keeps us from helping."""
        origin, labels = target.origin, target.origin.host.split(".")
        domains = (".".join(labels[at:]) for at in range(len(labels)))
        if self.limit is None or not self.limit.isdisjoint(domains):
            self._redirected_to.add(origin)
            return True
        return origin.scheme == "http" or is_direct(origin) or self._pinned.skips(target.url)

    def _is_offered(self, origin: Origin) -> bool:
        """By the lab's server. What that has added since the start, the CA may not be good for."""
        if not (self._offered and self._session.gateways.offers(f"{url_of(origin)}/")):
            return False
        is_in_a_domain = any(f".{origin.host}".endswith(f".{one}") for one in self.limit or ())
        return (
            self.limit is None or is_in_a_domain or self._session.gateways.domains() <= self.limit
        )
