"""Whether a URL is a file's or a folder's. Its last slash gives only a first guess."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from dsfetch.errors import DsfetchError, UnavailableError, UsageError
from dsfetch.fetching import remembered
from dsfetch.fetching.urls import file_at, is_nameless, listed_at
from dsfetch.model import unregistered
from dsfetch.redaction import without_secrets
from dsfetch.resolving.addresses import BRIEFLY, entries_at, from_a_mirror
from dsfetch.session import Session
from dsfetch.sources import index_pages, s3
from dsfetch.sources.services import parse_address
from dsfetch.text import is_web, without_login
from dsfetch.transfer.advice import OF_A_FOLDER
from dsfetch.transfer.protocols.buckets import is_prefix
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.reports import DownloadError

_Result = TypeVar("_Result")


def folder_or_file(
    session: Session,
    url: str,
    as_dataset: Callable[[str], _Result],
    as_file: Callable[[], _Result],
) -> _Result:
    """For any web or S3 URL. `as_dataset` takes an address. A right guess costs no request."""
    if address := parse_address(url):
        if address.service is not index_pages.SERVICE or entries_at(session, address):
            return as_dataset(url)
        return _folder_first(session, url, as_dataset, as_file)
    if folder := known_folder(session, url):
        return as_dataset(folder)
    try:
        return as_file()
    except DsfetchError as error:
        is_unasked_object = session.settings.offline and not is_web(url)
        if is_unasked_object or _causes_of(error) & OF_A_FOLDER:
            folder = folder_at(session, url)
        elif isinstance(error, UnavailableError) and Cause.GONE not in _causes_of(error):
            folder = _folder_on_a_mirror(session, url)
        if not folder:
            raise
    return as_dataset(folder)


def known_folder(session: Session, url: str) -> str:
    """The URL with a last slash, if that is the address of an entry."""
    address = index_pages.parse(url + "/")
    return str(address) if address and entries_at(session, address) else ""


def folder_at(session: Session, url: str) -> str:
    """The URL with a last slash, if its host shows that it is a folder's."""
    if not (prefix := s3.parse(url + "/")):
        return _redirected_folder(session, url)
    # An object may have a prefix's name, so a known prefix decides only where nothing else can.
    is_offline = session.settings.offline
    return str(prefix) if (entries_at(session, prefix) if is_offline else is_prefix(url)) else ""


def no_dataset_at(session: Session, url: str, *, is_needed: bool) -> DsfetchError:
    """For a URL that is not known to be a folder's. Offline, only its name can rule that out."""
    from dsfetch.fetching.misses import NOTED, Misses, answers_offline

    shown, for_a_file = without_secrets(url).url, "`dsfetch get URL`. In Python: dsfetch.fetch(URL)"
    is_unasked = session.settings.offline and is_web(url) and not answers_offline(session, url)
    if not (is_unasked and is_nameless((file := file_at([url], None)).name)):
        message = f"{shown} is the URL of a file, and not a dataset."
        return UsageError(message, hint=f"Use {for_a_file}")
    is_noted = is_needed and Misses(session).of_files(unregistered(file), [file])
    hint = f"If it is a file and not a folder, use {for_a_file}" + f"\n{NOTED}" * is_noted
    return UnavailableError(f"{shown} is not known here, and you are offline.", hint=hint)


def _folder_on_a_mirror(session: Session, url: str) -> str:
    """Where its host cannot say, a mirror's index may."""
    address = index_pages.parse(url + "/") if is_nameless(file_at([url], None).name) else None
    return str(address) if address and from_a_mirror(session, address) else ""


def _redirected_folder(session: Session, url: str) -> str:
    bare = without_login(url)
    address = index_pages.parse(bare.removesuffix("/") + "/")
    if not address or (url == bare and url.endswith("/")):
        return ""
    try:
        ended_at = session.api_client(BRIEFLY).head(url, follow=True).url
    except UnavailableError:
        return ""
    if not index_pages.is_same_place(str(address), ended_at):
        return ""
    if bare != url:
        raise UsageError(
            f"{address} may be a folder, and a folder's URL cannot hold a login.",
            hint="Leave the login out of the URL, and put it in ~/.netrc.",
        )
    return str(address)


def _folder_first(
    session: Session,
    url: str,
    as_dataset: Callable[[str], _Result],
    as_file: Callable[[], _Result],
) -> _Result:
    if remembered.find(session, url) or listed_at(session, url):
        return as_file()
    try:
        return as_dataset(url)
    except index_pages.NotAFolderError as not_a_folder:
        try:
            return as_file()
        except DsfetchError as error:
            if _causes_of(error) & {*OF_A_FOLDER, Cause.FORBIDDEN}:
                raise not_a_folder from None
            raise


def _causes_of(error: DsfetchError) -> frozenset[Cause]:
    return error.__cause__.causes if isinstance(error.__cause__, DownloadError) else frozenset()
