"""Whose password or token goes with a request. Each goes only to its own host."""

from __future__ import annotations

import base64
import os
from functools import cached_property
from urllib.parse import unquote, urlsplit

from dsfetch import progress
from dsfetch.model import Route
from dsfetch.transfer.protocols.hub_logins import login_headers
from dsfetch.transfer.protocols.logins import SITE_LOGINS
from dsfetch.transfer.protocols.netrc import read_netrc
from dsfetch.transfer.urls import host_of


class Credentials:
    def headers(self, route: Route, url: str) -> dict[str, str]:
        """For `url`, which is the route's own or one that it redirected to."""
        own = self._authorization(route, url)
        hub = {} if own and route.token else login_headers(url)
        return hub or ({"Authorization": own} if own else {})

    def _authorization(self, route: Route, url: str) -> str:
        if (route.token or "@" in route.url) and host_of(url) == host_of(route.url):
            own = urlsplit(route.url)
            if route.token:
                return f"Bearer {route.token}"
            if own.username:
                return _basic(unquote(own.username), unquote(own.password or ""))
        hostname = self._netrc and urlsplit(url).hostname
        # A site with a login form gets its password only in that form.
        login = hostname and hostname not in SITE_LOGINS and self._netrc.get(hostname)
        return _basic(*login) if login else ""

    def can_log_in(self, route: Route) -> bool:
        parts = urlsplit(route.url)
        is_given = route.token or parts.username or login_headers(route.url)
        return bool(is_given or self.login_for(parts.hostname or ""))

    def login_for(self, hostname: str) -> tuple[str, str] | None:
        if site := SITE_LOGINS.get(hostname):
            user, password = (os.environ.get(name, "") for name in site.variables)
            if user and password:
                return user, password
        return self._netrc.get(hostname)

    @cached_property
    def _netrc(self) -> dict[str, tuple[str, str]]:
        names = [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]
        for path in filter(os.path.isfile, map(os.path.expanduser, names)):
            try:
                return read_netrc(path)
            except (OSError, ValueError):  # the error's own text may quote a password
                progress.warn(f"{path} cannot be read as a netrc file, so it is ignored.")
        return {}


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
