"""`run` as huggingface.co: any repository, file by file as the child asks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import wait
from functools import cached_property

import h11

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.lookup.url_normalisation import site_in
from dsfetch.errors import DsfetchError
from dsfetch.fetching.urls import listed_at
from dsfetch.model import split_name
from dsfetch.proxy.peer import Peer, Request, url_of
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recorder import Recorder, Start
from dsfetch.resolving.hf_repositories import Lookup, LookupPolicy, Repositories, Repository
from dsfetch.session import Session
from dsfetch.sources import hf_routes, huggingface
from dsfetch.sources.address import HubRefusalError
from dsfetch.transfer.protocols.network.dialer import Origin

_POLL = 0.1
_VIEWER = "datasets-server."  # before the name of the Hub, or of the endpoint in its place
# `datasets` asks here so that the download is counted.
_COUNTER = "https://s3.amazonaws.com/datasets.huggingface.co/datasets/datasets/"
_OFFLINE_VARIABLE = re.compile(
    r"\b(?:HF_HUB|HF_DATASETS|HF_EVALUATE|TRANSFORMERS)_OFFLINE(?==(?i:1|on|yes|true)\b)"
)


class Hub:
    def __init__(
        self,
        session: Session,
        pinned: PinnedFiles,
        record: str,
        note_miss: Callable[[Request], None],
    ) -> None:
        self._session, self._pinned, self._note_miss = session, pinned, note_miss
        self._offline = offline = session.settings.offline
        self._renewing = "" if offline else split_name(record)[0]
        # A replay must know which files are absent too, so a recording lists them all.
        policy = LookupPolicy(not offline, True, offline, self._renewing, file_by_file=not record)
        self._repositories = Repositories(session, policy)
        self._recorded: set[str] = set()
        self._warned: set[str] = set()
        self._uses_the_viewer = False

    def close(self) -> None:
        self._repositories.save()

    @staticmethod
    def owner_of(url: str) -> str:
        """The address of the repository that a URL belongs to. Empty if there is none."""
        address = hf_routes.repository_in(url) if _is_the_hub(url) else None
        return str(address) if address else ""

    @staticmethod
    def question_in(request: Request) -> hf_routes.Question | None:
        return hf_routes.question_in(request.path) if _is_the_hub(request.url) else None

    def without_refused_token(self, request: Request) -> Request:
        """With it, the Hub would refuse to tell even of a public repository."""
        token = request.headers.get("authorization", "")
        is_refused = token and self._session.credentials.is_refused(request.url, token)
        if is_refused and hf_routes.is_of_a_repository(request.url):
            return request.with_headers({"authorization": ""})
        return request

    def opens(self, origin: Origin) -> bool:
        """Whether a tunnel may carry a request that `answer` refuses, so that it must be read."""
        is_counter = _COUNTER.startswith(f"{url_of(origin)}/")
        return (is_counter or _is_the_viewer(origin)) and self._refuses_extras

    @staticmethod
    def explain_failure(command: str) -> None:
        """For a program that has failed. In their offline mode, its libraries ask us nothing."""
        settings = " ".join([*map("=".join, os.environ.items()), command])
        if names := sorted(set(_OFFLINE_VARIABLE.findall(settings))):
            progress.warn(
                f"With {' and '.join(names)} set, Hugging Face's libraries read only their own "
                f"cache, and never ask dsfetch. If the command lacked their files, unset "
                f"{'them' if names[1:] else 'it'}. To stay off the network, use: "
                "dsfetch run --offline"
            )

    def answer(self, client: Peer, request: Request, recorder: Recorder | None) -> None:
        """If this sends nothing, the request is for its real host."""
        is_the_hub = _is_the_hub(request.url)
        is_theirs = is_the_hub or _is_the_viewer(request.origin) or request.url.startswith(_COUNTER)
        if not is_theirs or self._pinned.leaves_alone(request):
            return
        if self._is_needless(request):
            _send(client, request, hf_routes.HubReply(404, {}, b""))
            return
        question = self.question_in(request)
        if question and question.route == "paths" and request.method == "POST":
            self._answer_paths(client, request, question, recorder)
            return
        if request.method not in ("GET", "HEAD"):
            if is_the_hub and "/commit/" in request.path:  # its own upload moves the branch
                self._repositories.forget()
            return
        if question is None or not question.is_of_the_listing:
            has_replied = self._replay(client, request, recorder)
            if has_replied or question is None or not self._offline:
                return
        self._use_token_of(request)
        try:
            repository = self._repository_for(client, question, is_recorded=bool(recorder))
        except DsfetchError as error:  # the Hub can say it best, to its own client
            progress.detail(error.message)
            return
        if repository is None or not self._may_answer(question, repository):
            return
        self._pinned.name_a_stranger(str(question.address), repository.entry)
        if recorder and not repository.is_part:
            self._record_listing(recorder, question, repository)
        if not repository.knows(question):
            self._note_miss(request)
        if isinstance(reply := repository.reply(question), Match):
            self._send_file(client, request, reply, repository, recorder)
        else:
            _send(client, request, reply)

    def _answer_paths(
        self,
        client: Peer,
        request: Request,
        question: hf_routes.Question,
        recorder: Recorder | None,
    ) -> None:
        """A POST goes to no mirror, and into no recording. So the listing answers, if it can."""
        if not self._refuses_extras:
            return
        self._use_token_of(request)
        try:
            repository = self._repository_for(client, question, is_recorded=bool(recorder))
        except DsfetchError as error:
            if isinstance(error, HubRefusalError):
                _send(client, request, hf_routes.refusal_reply(error.problem, error.message))
            return
        if repository is None:
            return
        if recorder and not repository.is_part:
            self._record_listing(recorder, question, repository)
        form = b"".join(event.data for event in client.body() if isinstance(event, h11.Data))
        reply = repository.reply(question._replace(paths=hf_routes.paths_in(form)))
        assert not isinstance(reply, Match)
        _send(client, request, reply)

    @cached_property
    def _refuses_extras(self) -> bool:
        """Where the Hub is out of reach; and in a recording, which is to act as its replay will."""
        mirrors = self._session.mirrors.named_by_user
        rewritten = (old for mirror in mirrors for old, _ in mirror.rewrite)
        if self._offline or self._renewing or any(map(_is_the_hub, rewritten)):
            return True
        session = self._session
        return bool(session.mirrors.servers) and session.gateways.offers(f"{huggingface.ORIGIN}/")

    def _is_needless(self, request: Request) -> bool:
        """The Hub's libraries ask for these in passing, and go on as well without an answer."""
        if _is_the_hub(request.url):
            is_telemetry = request.path.startswith("/api/telemetry/") and self._refuses_extras
            return is_telemetry or request.path == "/api/agent-harnesses"
        if not request.headers.get("user-agent", "").startswith("datasets/"):
            return False
        if request.url.startswith(_COUNTER):
            return request.method == "HEAD" and self._refuses_extras
        # In place of a dataset's script, older versions load the viewer's copy, and need its info.
        self._uses_the_viewer |= request.path.startswith("/parquet?")
        is_extra = request.path.startswith("/info?") and not self._uses_the_viewer
        return is_extra and self._refuses_extras

    def _replay(self, client: Peer, request: Request, recorder: Recorder | None) -> bool:
        """What we cannot work out from a listing may have been recorded as it is."""
        match = listed_at(self._session, request.url, request.headers, renewing=self._renewing)
        if not (match and match.file.headers and self._session.blobs.find(match.file.pin)):
            return False
        client.drop_body()
        if (blob := self._pinned.answer(client, request, match)) and recorder:
            recorder.add_stored(request.url, recorder.starts_of(request), match.file, blob)
        return True

    def _repository_for(
        self, client: Peer, question: hf_routes.Question, *, is_recorded: bool
    ) -> Repository | None:
        if repository := _awaited(client, self._repositories.find(question.address)):
            questions = [question._replace(route="info"), question] if is_recorded else [question]
            for one in questions:
                for lookup in self._repositories.look_closer(repository, one):
                    _awaited(client, lookup)
        return repository

    def _may_answer(self, question: hf_routes.Question, repository: Repository) -> bool:
        """Offline, a listing is still of use to one who wants more. A description may not be."""
        if not question.extras:
            return True
        if question.route == "info":
            return question.extras <= {fact.lower() for fact in repository.facts or ()}
        if question.address.repository not in self._warned:
            self._warned.add(question.address.repository)
            progress.warn(
                f"Offline, the listing of {question.address} has only names, sizes and hashes. The "
                "command asked for more, such as last commits. `run --record` keeps those too."
            )
        return True

    def _use_token_of(self, request: Request) -> None:
        """A script may give its token in code. We then use it too, for the host that it chose."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token:
            base = huggingface.ORIGIN if request.origin.host == "hf.co" else url_of(request.origin)
            self._session.mirrors.lend(base, token)

    def _send_file(
        self,
        client: Peer,
        request: Request,
        match: Match,
        repository: Repository,
        recorder: Recorder | None,
    ) -> None:
        session, file, is_gated = self._session, match.file, repository.entry.is_marked_gated
        is_here = session.blobs.find(file.pin)
        if not is_here and not self._offline and is_gated:
            routes = session.mirrors.with_no_pin(file.urls[0])
            if not any(map(session.credentials.can_log_in, routes)):
                return
        if not is_here and request.method == "GET" and not self._pinned.routes(request, match):
            return
        headers = hf_routes.file_headers(file, repository.address.revision)
        described = match._replace(file=file._replace(headers=tuple(headers.items())))
        client.drop_body()
        if (blob := self._pinned.answer(client, request, described)) and recorder and file.urls:
            # By the name that the program used for the repository.
            url = huggingface.file_url(repository.address, huggingface.true_name(file))
            recorder.add_stored(url, {Start(url, is_gated)}, file, blob)

    def _record_listing(
        self, recorder: Recorder, question: hf_routes.Question, repository: Repository
    ) -> None:
        """In the Hub's own form, so that a replay can read it as it reads the Hub."""
        if (text := str(question.address)) in self._recorded:
            return
        self._recorded.add(text)
        pinned, is_gated = repository.address, repository.entry.is_marked_gated
        files = repository.as_listed()
        info = hf_routes.info_reply(pinned, files, repository.facts or {})
        urls = map(huggingface.info_url, (question.address, pinned))
        recorder.add_json({Start(url, is_gated) for url in urls}, info.body)
        everything = hf_routes.Question("tree", pinned._replace(path=""), is_recursive=True)
        tree = hf_routes.tree_reply(everything, pinned.revision, files)
        recorder.add_json({Start(huggingface.tree_url(pinned), is_gated)}, tree.body)


def _is_the_hub(url: str) -> bool:
    return site_in(url) == site_in(huggingface.ORIGIN)


def _is_the_viewer(origin: Origin) -> bool:
    host = origin.host.removeprefix(_VIEWER)
    return host != origin.host and _is_the_hub(url_of(origin._replace(host=host)))


def _awaited(client: Peer, lookup: Lookup) -> Repository | None:
    while not wait([lookup], _POLL).done:
        client.show_life()
    return lookup.result()


def _send(client: Peer, request: Request, reply: hf_routes.HubReply) -> None:
    client.drop_body()
    client.start_reply(reply.status, reply.headers | {"Content-Length": str(len(reply.body))})
    client.send_data(b"" if request.method == "HEAD" else reply.body)
    client.send(h11.EndOfMessage())
