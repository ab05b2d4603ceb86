"""Sites that need a form to be filled in before they give a file, a line each.

Their addresses are fixed in code. No entry can change one, so a password can go nowhere else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from dsfetch.transfer.protocols import cityscapes
from dsfetch.transfer.protocols.client import Send


class Account(Protocol):
    def url_of(self, name: str, send: Send) -> str:
        """Sign in if that is not yet done, and return the URL of the file called `name`."""


class SiteLogin(NamedTuple):
    variables: tuple[str, str]  # those that hold the user's name and password
    account: Callable[[tuple[str, str]], Account]


# By host name.
SITE_LOGINS = {
    cityscapes.HOST: SiteLogin(
        ("CITYSCAPES_USERNAME", "CITYSCAPES_PASSWORD"), cityscapes.CityscapesAccount
    ),
}
