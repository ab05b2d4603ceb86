"""`run` as huggingface.co: any repository, file by file as the child asks."""

from __future__ import annotations

import os
from concurrent.futures import wait

import h11

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.lookup.spellings import site_in
from dsfetch.errors import DsfetchError
from dsfetch.hubs import huggingface, stand_in
from dsfetch.model import split_name
from dsfetch.proxy.peer import Asked, Peer
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recorder import Recorder, Start
from dsfetch.transfer.protocols.hub_logins import login_headers
from dsfetch.workspace.hub.repositories import Outlook, Repositories, Repository
from dsfetch.workspace.session import Session

_POLL = 0.1


class Hub:
    def __init__(self, session: Session, pinned: PinnedFiles, record: str) -> None:
        self._session, self._pinned = session, pinned
        self._offline = offline = session.settings.offline
        renewing = "" if offline else split_name(record)[0]
        self._repositories = Repositories(session, Outlook(not offline, True, offline, renewing))
        self._recorded: set[str] = set()

    def answer(self, client: Peer, asked: Asked, recorder: Recorder | None) -> None:
        """If this sends nothing, the request is for the real Hub."""
        if site_in(asked.url) != site_in(huggingface.ORIGIN) or self._pinned.leaves_alone(asked):
            return
        if asked.method not in ("GET", "HEAD"):
            if "/commit/" in asked.path:  # the child's own upload moves the branch
                self._repositories.forget()
            return
        if asked.path == "/api/agent-harnesses":  # its client asks, and does not need an answer
            _send(client, asked, stand_in.HubReply(404, {}, b""))
        if not (question := stand_in.question_in(asked.path)):
            return
        _use_token_of(asked)
        lookup = self._repositories.find(question.address)
        while not wait([lookup], _POLL).done:
            client.show_life()
        try:
            repository = lookup.result()
        except DsfetchError as error:  # the Hub can say it best, to its own client
            progress.detail(error.message)
            return
        if repository is None:
            return
        self._pinned.name_a_stranger(str(question.address), repository.entry, repository.provenance)
        if recorder:
            self._record_listing(recorder, question, repository)
        if isinstance(reply := repository.reply(question), Match):
            self._send_file(client, asked, reply, repository, recorder)
        else:
            _send(client, asked, reply)

    def _send_file(
        self,
        client: Peer,
        asked: Asked,
        match: Match,
        repository: Repository,
        recorder: Recorder | None,
    ) -> None:
        file, is_gated = match.file, bool(repository.entry.manual)
        is_here = self._session.blobs.find(file.pin)
        if not is_here and not self._offline and is_gated and not login_headers(file.urls[0]):
            return
        if not is_here and asked.method == "GET" and not self._pinned.routes(asked, match):
            return
        headers = stand_in.file_headers(file, repository.address.revision)
        described = match._replace(file=file._replace(headers=tuple(headers.items())))
        client.drop_body()
        if (blob := self._pinned.answer(client, asked, described)) and recorder and file.urls:
            recorder.add_stored(file.urls[0], {Start(file.urls[0], is_gated)}, file, blob)

    def _record_listing(
        self, recorder: Recorder, question: stand_in.Question, repository: Repository
    ) -> None:
        """In the Hub's own form, so that a replay can read it as it reads the Hub."""
        if (text := str(question.address)) in self._recorded:
            return
        self._recorded.add(text)
        pinned, is_gated = repository.address, bool(repository.entry.manual)
        files = [match.file for match in repository.files.values()]
        info = stand_in.info_reply(pinned, files, repository.facts)
        urls = map(huggingface.info_url, (question.address, pinned))
        recorder.add_json({Start(url, is_gated) for url in urls}, info.body)
        everything = stand_in.Question("tree", pinned._replace(path=""), is_recursive=True)
        tree = stand_in.tree_reply(everything, pinned.revision, files)
        recorder.add_json({Start(huggingface.tree_url(pinned), is_gated)}, tree.body)


def _send(client: Peer, asked: Asked, reply: stand_in.HubReply) -> None:
    client.drop_body()
    client.start_reply(reply.status, reply.headers | {"Content-Length": str(len(reply.body))})
    client.send_data(b"" if asked.method == "HEAD" else reply.body)
    client.send(h11.EndOfMessage())


def _use_token_of(asked: Asked) -> None:
    """A script may give its token in code. This process serves only that script."""
    scheme, _, token = asked.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and token and asked.origin.host in ("huggingface.co", "hf.co"):
        os.environ["HF_TOKEN"] = token
