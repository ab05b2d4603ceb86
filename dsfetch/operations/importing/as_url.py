"""`import FILE --url URL`: the user says that this file is what that URL holds."""

from __future__ import annotations

from pathlib import Path

from dsfetch.access import OPEN
from dsfetch.catalog import trust
from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.error_replies import WrongReplyError, advice_on, in_place_of
from dsfetch.errors import DataError, UsageError
from dsfetch.fetching import remembered
from dsfetch.fetching.holding import hold, journal
from dsfetch.fetching.urls import as_dataset, file_at, listed_at, may_have_moved, name_in
from dsfetch.model import UNREGISTERED
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.redaction import has_a_secret, without_secrets
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.text import is_web
from dsfetch.transfer.urls import direct_link

_HEAD = 1 << 16
_UNFINISHED = (".crdownload", ".part", ".download", ".partial")  # as browsers name them


def import_as_url(session: Session, recogniser: Recogniser, path: Path, url: str) -> bool:
    """False if an entry pins that URL, so that the file has been taken in as that entry's."""
    url = direct_link(url.strip())
    _check(path, url)

    def check_content(head: bytes, size: int) -> None:
        if not size:
            raise DataError(f"{path} is empty.", hint="Wait until the browser has finished.")
        if what := in_place_of(name_in(url), head[:_HEAD], size, may_be_a_page=False):
            message = f"{path} is {what}, and not {name_in(url)}. Nothing was imported."
            raise WrongReplyError(message, hint=advice_on(what))

    if match := listed_at(session, url):
        with open(path, "rb") as stream:
            check_content(stream.read(_HEAD), path.stat().st_size)
        if _take_as_listed(recogniser, path, match):
            return False
        if not may_have_moved(match, url):
            raise DataError(
                f"{path} is not the file that {match.entry.full_name} pins at that URL.",
                hint="It may be damaged or cut off. Save it again, and compare it with: "
                f"dsfetch info {match.entry.full_name}",
            )
    access = session.cache.gated_access if has_a_secret(url) else OPEN
    with journal(session, Holder(UNREGISTERED)):
        digest, _ = session.blobs.commit_copy(path, None, access, check_content)
        file = file_at([url], digest.sha256, digest.size)
        hold(
            session,
            as_dataset(file, url),
            Holder(UNREGISTERED, remembered.key_for(url), remembered.IMPORTED),
        )
        remembered.save_typed(session, remembered.imported_copy(url, digest.sha256, digest.size))
    return True


def _check(path: Path, url: str) -> None:
    if not (is_web(url) and is_url(url)):
        shown = without_secrets(url).url.partition("?")[0]
        raise UsageError(f"{shown!r} is not a URL.", hint="Start it with https:// or http://.")
    if url.partition("?")[0].endswith("/") and "?" not in url:
        raise UsageError(
            f"{without_secrets(url).url} is a folder or a page.",
            hint="Give the URL of the file itself, as the script asks for it.",
        )
    if not path.is_file():
        raise UsageError(
            f"{path} is not a file, and --url names one file.",
            hint="Give the file as it was downloaded. If it was an archive, give the archive.",
        )
    if path.name.lower().endswith(_UNFINISHED) and not url.lower().endswith(_UNFINISHED):
        raise DataError(f"{path} is an unfinished download.", hint="Wait until it has finished.")


def _take_as_listed(recogniser: Recogniser, path: Path, match: Match) -> bool:
    if not trust.has_pin(match.file):
        return recogniser.take_as(str(path), match)
    recogniser.take_in(str(path), thorough=True)
    return any(find.match.piece.pin == match.file.pin for find in recogniser.finds)
