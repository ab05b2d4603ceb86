"""Whose https the proxy reads."""

from __future__ import annotations

from dsfetch.proxy.hub import Hub
from dsfetch.proxy.peer import Request, url_of
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.upstream import is_direct
from dsfetch.transfer.protocols.network.dialer import Origin

_FILE_DOMAINS = ("githubusercontent.com",)  # where GitHub's releases redirect to


class OpenedHosts:
    def __init__(self, pinned: PinnedFiles, hub: Hub, *, opens_all: bool) -> None:
        # The CA is good for these and their subdomains. None stands for every host.
        self.limit = None if opens_all else {*pinned.hosts, *_FILE_DOMAINS}
        self._pinned, self._hub = pinned, hub
        self._redirected_to: set[Origin] = set()

    def opens(self, origin: Origin) -> bool:
        is_wanted = self._pinned.lists(origin) or self._hub.opens(origin)
        is_wanted = is_wanted or self.limit is None or origin in self._redirected_to
        return is_wanted and not (is_direct(origin) or self._pinned.skips(url_of(origin)))

    def admit(self, target: Request) -> bool:
        """Open a redirect's host, if the CA allows. False if that alone keeps us from helping."""
        origin, labels = target.origin, target.origin.host.split(".")
        domains = (".".join(labels[at:]) for at in range(len(labels)))
        if self.limit is None or not self.limit.isdisjoint(domains):
            self._redirected_to.add(origin)
            return True
        return origin.scheme == "http" or is_direct(origin) or self._pinned.skips(target.url)
