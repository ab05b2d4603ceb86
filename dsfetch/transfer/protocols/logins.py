"""Sites that need a form to be filled in before they give a file, a line each.

Their addresses are fixed in code. No entry can change one, so a password can go nowhere else.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from dsfetch.digest import CHUNK
from dsfetch.transfer.protocols.body import check_status
from dsfetch.transfer.protocols.client import Send
from dsfetch.transfer.replies import Cause, Fault, Kind

HOST = "www.cityscapes-dataset.com"
BASE = f"https://{HOST}/"


class CityscapesAccount:
    def __init__(self, login: tuple[str, str]) -> None:
        self._login = login
        self._lock = threading.Lock()
        self._packages: dict[str, str] | None = None
        self._refusal = ""

    def url_of(self, name: str, send: Send) -> str:
        """Sign in, once, and find a package by its name."""
        with self._lock:
            if self._packages is None and not self._refusal:
                self._sign_in(send)
        if self._packages is None:
            raise Fault(Kind.REFUSED, self._refusal, cause=Cause.LOGIN)
        if name not in self._packages:
            raise Fault(Kind.REFUSED, "this account may not download that package")
        return f"{BASE}file-handling/?packageID={self._packages[name]}"

    def _sign_in(self, send: Send) -> None:
        self._read(send, "login")
        form = {"username": self._login[0], "password": self._login[1], "submit": "Login"}
        if self._read(send, "login", form) is not None:  # the form again, where success redirects
            self._refusal = "the login failed: wrong user name or password"
            return
        try:
            listing = json.loads(self._read(send, "downloads/?list") or "")
            self._packages = {item["name"]: str(int(item["packageID"])) for item in listing}
        except (ValueError, LookupError, TypeError) as exc:
            raise Fault(Kind.REFUSED, "its list of packages cannot be read") from exc

    def _read(self, send: Send, path: str, form: Mapping[str, str] | None = None) -> bytes | None:
        """A page, or None for a redirect."""
        reply = send(BASE + path, form)
        try:
            if 300 <= reply.status < 400:
                return None
            check_status(reply, requested_range=False)
            page = b""
            for chunk in reply.read(CHUNK):
                if len(page := page + chunk) > CHUNK:
                    break
            return page
        finally:
            reply.close()


class Account(Protocol):
    def url_of(self, name: str, send: Send) -> str:
        """Sign in if that is not yet done, and return the URL of the file called `name`."""


class SiteLogin(NamedTuple):
    variables: tuple[str, str]  # those that hold the user's name and password
    account: Callable[[tuple[str, str]], Account]


# By host name.
SITE_LOGINS = {
    HOST: SiteLogin(("CITYSCAPES_USERNAME", "CITYSCAPES_PASSWORD"), CityscapesAccount),
}
