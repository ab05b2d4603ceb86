"""Sending a program's request through the lab's server, in place of to its host."""

from __future__ import annotations

from collections.abc import Callable

from dsfetch.fetching.http_caching import is_private
from dsfetch.proxy.peer import Peer, Request, headers_in
from dsfetch.proxy.upstream import Reply, Upstream
from dsfetch.redaction import login_headers_in
from dsfetch.transfer.protocols.gateway import NO_STORE, WHOLE_FILE, Gateway
from dsfetch.transfer.protocols.gateways import Gateways, Ways

_LEFT_TO_THE_HOST = ("if-match", "if-unmodified-since", "git-protocol")


def ask_through(
    gateways: Gateways,
    upstream: Upstream,
    client: Peer,
    request: Request,
    seconds: float | None,
    direct: Callable[[], Reply],
) -> Reply:
    """The reply reads as the host's own. `direct` asks the host, if no server does."""
    if any(name in request.headers for name in _LEFT_TO_THE_HOST):
        return direct()
    has_login = bool(login_headers_in(request.headers))

    def through(server: Gateway) -> Reply:
        # A program that resumes wants all the rest. Any other range is no reason to get it all.
        wants = WHOLE_FILE if request.headers.get("range", "-").endswith("-") else ""
        wants = NO_STORE if is_private(request.headers) else wants
        headers = gateways.headers_for(server, request.headers, wants)
        bare = request.with_headers(dict.fromkeys(request.headers, ""))
        onward = bare.sent_to(server.url_for(request.url)).with_headers(headers)
        with server.watching(upstream.cut):
            return upstream.ask(client, onward, seconds)

    def is_final(reply: Reply) -> bool:
        """Some hosts let in only certain programs, or only from certain pages."""
        return reply.status < 400 or not (has_login or reply.status in (403, 406))

    ways = Ways(through, direct, upstream.skip_body, is_final, lambda: upstream.is_interrupted)
    reply = gateways.exchange(request.url, ways)
    fields = [
        f for f in reply.head.headers.raw_items() if not f[0].lower().startswith(b"x-dsfetch")
    ]
    head = type(reply.head)(status_code=reply.status, reason=reply.head.reason, headers=fields)
    return reply._replace(head=head, headers=headers_in(head.headers))
