"""Whose password or token goes with a request. Each goes only to its own host."""

from __future__ import annotations

import base64
import netrc
import os
from functools import cached_property
from urllib.parse import unquote, urlsplit

from dsfetch import progress
from dsfetch.model import Route
from dsfetch.text import encoding_of
from dsfetch.transfer.policy.hosts import host_of
from dsfetch.transfer.protocols import cityscapes


class Credentials:
    def authorization(self, route: Route, url: str) -> str:
        """The header's value for `url`, which is the route's own or one that it redirected to."""
        own = urlsplit(route.url)
        if host_of(url) == host_of(route.url):
            if route.token:
                return f"Bearer {route.token}"
            if own.username:
                return _basic(unquote(own.username), unquote(own.password or ""))
        hostname = urlsplit(url).hostname or ""
        login = hostname != cityscapes.HOST and self.login_for(hostname)  # that one takes a form
        return _basic(*login) if login else ""

    def can_log_in(self, route: Route) -> bool:
        parts = urlsplit(route.url)
        return bool(route.token or parts.username or self.login_for(parts.hostname or ""))

    def login_for(self, hostname: str) -> tuple[str, str] | None:
        if hostname == cityscapes.HOST and (login := cityscapes.login_from_environment()):
            return login
        # The `default` entry is passed over: it would go to every mirror.
        entry = self._netrc.get(hostname)
        return (entry[0], entry[2]) if entry else None

    @cached_property
    def _netrc(self) -> dict[str, tuple[str, str, str]]:
        names = [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]
        for path in filter(os.path.isfile, map(os.path.expanduser, names)):
            try:
                return _read_netrc(path)
            except (netrc.NetrcParseError, OSError, UnicodeError):
                # The parser's own message may quote a password.
                progress.warn(f"{path} cannot be read as a netrc file, so it is ignored.")
        return {}


def _read_netrc(path: str) -> dict[str, tuple[str, str, str]]:
    with open(path, "rb") as stream:
        encoding = encoding_of(stream.read(4))
    parsed = netrc.netrc(os.devnull)
    with open(path, encoding=encoding) as text:  # netrc() itself trips on a BOM
        parsed._parse(path, text, False)  # type: ignore[attr-defined]
    return {host.lower(): entry for host, entry in parsed.hosts.items()}


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
