"""What every service's module takes and gives."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from dsfetch.errors import DsfetchError, UnavailableError, UsageError
from dsfetch.model import FileSpec
from dsfetch.text import is_encoding
from dsfetch.transfer.protocols.host_messages import message_in

NO_LOGIN = "dsfetch has no login for it: download the files, and pin them with `dsfetch add`."
Problem = Literal["missing", "revision", "private", "gated"]


class Address(NamedTuple):
    service: Service
    repository: str  # in the service's own form
    revision: str = ""  # empty for the newest
    path: str = ""  # a file or a folder in it
    is_a_file_page: bool = False

    def __str__(self) -> str:
        """Without its path."""
        return self.service.spell(self)


class Listing(NamedTuple):
    address: Address  # with a revision that cannot change, where the service has one
    version: str  # empty if it has none
    files: list[FileSpec]
    homepage: str
    title: object = ""  # these two are as the service gives them
    licence: object = ""
    needs_login: bool = False
    facts: Mapping[str, Any] = {}  # the service's own description, for its own clients
    other_names: tuple[str, ...] = ()  # repositories that the service says are this one
    left_out: Sequence[str] = ()  # warnings of what it has, but cannot give


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    data: Any  # the JSON, if it sent any
    had_login: bool = False
    body: bytes = b""  # of a page
    url: str = ""  # where redirects have led, as the origin would spell it

    @property
    def message(self) -> str:
        """How the service explains a refusal."""
        return message_in(self.headers, self.data)

    @property
    def text(self) -> str:
        """Bytes that are not of the page's encoding stay apart, as in a file's name."""
        stated = re.search(r'charset="?([\w-]+)', self.headers.get("content-type", ""))
        encoding = stated[1] if stated and is_encoding(stated[1]) else "utf-8"
        return self.body.decode(encoding, "surrogateescape").removeprefix("\ufeff")


class ApiClient(Protocol):
    """Several threads may use one at once."""

    def json(self, url: str) -> Response:
        """A success with its JSON, or a refusal. Anything that may pass is tried again."""

    def public_json(self, url: str) -> Response:
        """The same, with no login."""

    def page(self, url: str, *, follow: bool = True) -> Response:
        """The same for a reply in any other form: HTML, XML or a small file."""

    def head(self, url: str, *, follow: bool = False) -> Response:
        """A HEAD request."""

    def headers(self, url: str, *, follow: bool) -> Response:
        """Ask for one byte of a file."""

    def needs_login(self, url: str) -> bool:
        """Whether a file that we may read is closed to others."""


@dataclass(frozen=True, slots=True, eq=False)
class Service:
    """Each service's module has one, as `SERVICE`."""

    name: str
    parse: Callable[[str], Address | None]  # with no network
    spell: Callable[[Address], str]  # `parse` reads it back
    resolve: Callable[[Address, ApiClient], Listing]
    form: str = ""  # how to write an address, if the service has a scheme to itself
    login: str = NO_LOGIN  # how to give it one
    example: str = ""  # a small public repository, for `mirror test`
    keeps_old_files: bool = True  # or else a new upload takes the place of the old one


class HubRefusalError(DsfetchError):
    """The service has answered, so asking again or elsewhere will not help."""

    problem: Problem


class RateLimitError(UnavailableError):
    """The service takes no more requests for now."""


class UnfinishedReplyError(UnavailableError):
    """The service was reached, so another machine would do no better."""


class _NotThereError(HubRefusalError, UsageError):
    pass


class _NotAllowedError(HubRefusalError, UnavailableError):
    pass


def quoted(address: Address, said: str) -> str:
    """The first line of a hint."""
    return f"{address.service.name} says: {said}\n" if said else ""


def refusal(
    problem: Problem, address: Address, *, had_login: bool = False, said: str = ""
) -> HubRefusalError:
    service, bare = address.service, address._replace(revision="")
    login = f"Check that your login is valid and may read it. {service.login}"
    message, hint = {
        "missing": (f"{bare} does not exist.", f"Check its name on {service.name}."),
        "revision": (
            f"{bare} has no revision {address.revision!r}.",
            "Check it, or leave it out to get the newest.",
        ),
        "private": (
            f"{bare} does not exist, or is private.",
            login if had_login else f"Check its name. If it is private: {service.login}",
        ),
        "gated": (
            f"{bare} is gated: its owner decides who may download it.",
            f"Ask for access on its page at {service.name}. {service.login}",
        ),
    }[problem]
    kind = _NotThereError if problem in ("missing", "revision") else _NotAllowedError
    if had_login or problem != "private":  # or the Hub would speak of a wrong password
        hint = quoted(address, said) + hint
    error = kind(message, hint=hint)
    error.problem = problem
    return error
