"""Why a request of the program's failed, and the steps that can work."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from dsfetch import progress
from dsfetch.catalog.lookup.url_normalisation import site_in
from dsfetch.errors import DsfetchError, LocalError
from dsfetch.fetching.advice import ways_to_unpinned
from dsfetch.fetching.urls import listed_at
from dsfetch.proxy import redaction
from dsfetch.proxy.hub import Hub
from dsfetch.proxy.peer import Request
from dsfetch.proxy.pinned import title_of
from dsfetch.proxy.summary import Failure, Summary
from dsfetch.redaction import is_redacted
from dsfetch.session import Session
from dsfetch.transfer import advice
from dsfetch.transfer.replies import Cause, Fault

if TYPE_CHECKING:
    from dsfetch.fetching.misses import Misses

UNREAD = "..."  # in place of the path of a URL whose https was not opened
FOR_GIT = (
    "A git clone cannot be resumed or kept. Download the repository as a zip file, or carry it as "
    "a `git bundle`."
)
_FOR_A_HIDDEN_URL = (
    "Parts of that URL are hidden here. Save the file with a browser, then give the script's own "
    "URL to: dsfetch import FILE --url URL"
)
_URL = re.compile(r"https?://\S+[^\s:]")
_DELETE = "Delete any part of it that the command has saved, and run the command again."


def is_git(url: str) -> bool:
    return "/info/refs?service=" in url or url.endswith("/git-upload-pack")


class Failures:
    def __init__(self, session: Session, summary: Summary) -> None:
        self._session, self._summary = session, summary

    def add(
        self, shown: str, error: Fault | DsfetchError | OSError, *, is_a_file: bool = True
    ) -> None:
        if isinstance(error, Fault):
            # Its general steps would hide the better ones for a blocked host.
            own = [] if error.cause is Cause.PASSING else advice.steps_for([error.cause])
            reason = error.reason
        elif isinstance(error, DsfetchError):
            reason = _URL.sub(lambda url: redaction.shown(url[0]), " ".join(error.message.split()))
            own = error.hint.splitlines()
        else:
            reason, own = str(error.strerror), ["Free some space, or choose another --cache."]
        is_local = isinstance(error, LocalError | OSError)
        ways = self.steps_for(shown) if (is_a_file or is_git(shown)) and not is_local else []
        is_ours_first = isinstance(error, Fault) and error.cause in advice.OF_THIS_MACHINE
        of_server = error.steps if isinstance(error, Fault) else []
        steps = [*of_server, *(own + ways if is_ours_first else ways + own)]
        self._note(shown, reason.rstrip("."), list(dict.fromkeys(steps)))

    def note_miss(self, request: Request) -> None:
        """Put what a request asked for on the wanted list, if a bundle could answer it."""
        from dsfetch.fetching.misses import NOTED

        if request.only_reads and not is_git(request.url) and self._is_noted(request):
            self._summary.about_wanted = NOTED

    def _is_noted(self, request: Request) -> bool:
        url, headers = request.url, request.headers
        question = Hub.question_in(request)
        if question and not (question.route == "info" and question.extras):
            return self._misses.of_hub_question(question, headers.get("user-agent", ""))
        if match := listed_at(self._session, url, headers):
            return self._misses.of_published(match.entry, match.file)
        shown = redaction.shown(url, redaction.secrets_in(url, headers))
        return self._misses.of_programs_url(url, shown)

    @cached_property
    def _misses(self) -> Misses:
        from dsfetch.fetching.misses import Misses

        return Misses(self._session)

    def has_changed(self, shown: str) -> None:
        self._note(shown, "it changed on its host during the download", [_DELETE])

    def got_wrong_bytes(self, shown: str) -> None:
        reason = "the command was sent a part of another version, or of a damaged copy"
        self._note(shown, reason, [_DELETE])

    def steps_for(self, url: str) -> list[str]:
        """For a host that does not answer. `url` is fit to be shown."""
        if is_git(url):
            return [FOR_GIT]
        session = self._session
        of_server = session.gateways.steps_for(url) if session.mirrors.servers else []
        return of_server + self._own_steps_for(url)

    def _own_steps_for(self, url: str) -> list[str]:
        if not url.endswith(UNREAD):
            is_whole = not (is_redacted(url) or "***" in url)
            return ways_to_unpinned(self._session, url) if is_whole else [_FOR_A_HIDDEN_URL]
        pins = self._session.pins
        if site_in(url) in pins.sites(offline=True) - pins.sites(offline=False):
            return ["A bundle has given files of that host. To use them, add --offline."]
        return ["To see the URL, and to let dsfetch help with it, add --any-url."]

    def what_it_is(self, url: str) -> str:
        """For a URL that is refused offline."""
        if not (match := listed_at(self._session, url)):
            return Hub.owner_of(url)
        remark = f"{match.file.name} of {title_of(match.entry)}"
        if self._session.blobs.stored(match.file):
            remark += ". Only its unpacked content is here. Import the file as it was published"
        return remark

    def _note(self, shown: str, reason: str, steps: list[str]) -> None:
        """Also at once, since the program may go on for hours."""
        self._summary.failed[shown] = Failure(reason, steps)
        if len(self._summary.failed) <= 3 or self._summary.tells_at_once:
            self._summary.say_once(progress.warn, f"dsfetch: cannot get {shown}: {reason}.")
        for step in steps if self._summary.tells_at_once else ():
            self._summary.say_once(progress.warn, step)
