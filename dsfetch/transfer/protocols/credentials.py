"""Whose password, token or cookie goes with a request. Each goes only to its own host."""

from __future__ import annotations

import base64
import io
import netrc
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from email.message import Message
from functools import cached_property
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request

from dsfetch import progress
from dsfetch.model import Route
from dsfetch.text import encoding_of
from dsfetch.transfer.protocols.client import Reply
from dsfetch.transfer.protocols.host_messages import message_in
from dsfetch.transfer.protocols.hub_logins import is_at_a_hub, login_headers
from dsfetch.transfer.protocols.logins import SITE_LOGINS
from dsfetch.transfer.urls import host_of, short_name


class _Netrc(netrc.netrc):
    def _parse(self, file: str, fp: Any, default_netrc: bool) -> None:
        """The library takes no BOM or UTF-16, and fails on many comments and on a last macro."""
        data = fp.buffer.read()
        lines = data.decode(encoding_of(data)).splitlines()
        text = "".join(f"{line}\n" for line in lines if not line.lstrip().startswith("#"))
        super()._parse(file, io.StringIO(text + "\n"), default_netrc)  # type: ignore[misc]


def _logins_in(path: str) -> dict[str, tuple[str, str]]:
    entries = _Netrc(path).hosts
    entries.pop("default", None)  # its password would go to every mirror
    return {host.lower(): (user, password) for host, (user, _, password) in entries.items()}


class Credentials:
    def __init__(self) -> None:
        # For such a URL, no saved login is used, but only its route's own. A server sets this.
        self.is_withheld: Callable[[str], bool] = lambda url: False
        self._refused: set[tuple[str, str]] = set()  # hosts, each with an Authorization
        self._lock = threading.Lock()

    def headers(self, route: Route, url: str) -> dict[str, str]:
        """For `url`, which is the route's own or one that it redirected to."""
        known = self._known_headers(route, url)
        return {} if self.is_refused(url, known.get("Authorization", "")) else known

    def is_refused(self, url: str, authorization: str) -> bool:
        return bool(self._refused) and (host_of(url), authorization) in self._refused

    def or_without_login(
        self, route: Route, url: str, first: Reply, send_without: Callable[[], Reply]
    ) -> Reply:
        """`first`, which is a 401, unless a hub has refused a login that the request does not need.

        With a token that has expired, a hub refuses even what is public.
        """
        if not is_at_a_hub(url):
            return first
        if not (login := self._known_headers(route, url).get("Authorization")):
            return first
        with ExitStack() as unused:
            unused.callback(first.close)
            second = send_without()
            if second.status in (401, 403):
                unused.pop_all()
                second.close()
                return first
        if second.status < 400 or second.status == 404:
            self._refuse(url, login, message_in(first.headers))
        return second

    def _refuse(self, url: str, login: str, why: str) -> None:
        with self._lock:
            if not self.is_refused(url, login):
                self._refused.add((host_of(url), login))
                progress.warn(
                    f"{short_name(host_of(url))} refuses your login ({why or 'HTTP 401'}), so "
                    "dsfetch goes on without it. For data that is not public, log in again."
                )

    def _known_headers(self, route: Route, url: str) -> dict[str, str]:
        own = self._authorization(route, url)
        hub = {} if (own and route.token) or self.is_withheld(url) else login_headers(url)
        return hub or ({"Authorization": own} if own else {})

    def _authorization(self, route: Route, url: str) -> str:
        if (route.token or "@" in route.url) and host_of(url) == host_of(route.url):
            own = urlsplit(route.url)
            if route.token:
                return f"Bearer {route.token}"
            if own.username:
                return _basic(unquote(own.username), unquote(own.password or ""))
        hostname = self._netrc and not self.is_withheld(url) and urlsplit(url).hostname
        # A site with a login form gets its password only in that form.
        login = hostname and hostname not in SITE_LOGINS and self._netrc.get(hostname)
        return _basic(*login) if login else ""

    def can_log_in(self, route: Route) -> bool:
        if self._refused and self._known_headers(route, route.url) != self.headers(
            route, route.url
        ):
            return False
        parts = urlsplit(route.url)
        is_saved = not self.is_withheld(route.url) and (
            login_headers(route.url) or self.login_for(parts.hostname or "")
        )
        return bool(route.token or parts.username or is_saved)

    def has_login_for(self, url: str) -> bool:
        return url.startswith(("http:", "https:")) and self.can_log_in(Route(url))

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
                return _logins_in(path)
            except (OSError, ValueError, netrc.NetrcParseError):  # its text may quote a password
                progress.warn(f"{path} cannot be read as a netrc file, so it is ignored.")
        return {}


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Cookies:
    def __init__(self, jar: CookieJar) -> None:
        self._jar = jar
        self._has_any = False  # most hosts set none, and a search of the jar is slow

    def take(self, url: str, values: Sequence[str]) -> None:
        headers = Message()
        for value in values:
            headers["Set-Cookie"] = value
        reply: Any = SimpleNamespace(info=lambda: headers)
        self._jar.extract_cookies(reply, Request(url))
        self._has_any = True

    def header_for(self, url: str) -> str:
        if not self._has_any:
            return ""
        self._jar.add_cookie_header(request := Request(url))
        return request.get_header("Cookie", "")
