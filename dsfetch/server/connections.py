"""Accepting connections within the limit on open files. Silent ones give way to others."""

from __future__ import annotations

import asyncio
import errno
import socket
import sys
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiohttp import web

from dsfetch.errors import LocalError
from dsfetch.server import log

_BACKLOG = 4096
_MOST_FILES = 1 << 16
_FILES_EACH = 3  # its socket, the file that it is sent, and its share of those for pulls
_IDLE_SECONDS = 30  # for a whole request to arrive, however slowly its bytes come
_FIRST_CHANCE = 0.5  # seconds, even when others are waiting
_STUCK_SECONDS = 600  # for a client that has stopped reading
_PAUSE = 0.02


def raise_file_limit() -> int:
    """Returns how many files this process may now have open."""
    if sys.platform == "win32":
        return _MOST_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_MOST_FILES, 10_240):  # macOS may allow less than it says
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= allowed:
            return allowed
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return allowed
    return soft


def listen(host: str, port: int) -> list[socket.socket]:
    """On each address of `host`, at one port."""
    listeners: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
    except (OSError, UnicodeError) as exc:
        raise _cannot_listen(host, port, exc) from exc
    for family, _, _, _, (address, _, *rest) in dict.fromkeys(found):
        try:
            listener = socket.create_server((address, port, *rest), family=family, backlog=_BACKLOG)
        except OSError as exc:
            if len(found) > 1 and exc.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                continue  # such as ::1, where IPv6 is turned off
            raise _cannot_listen(host, port, exc) from exc
        if sys.platform == "linux":
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STUCK_SECONDS * 1000)
        listener.setblocking(False)
        listeners.append(listener)
        port = listener.getsockname()[1]
    if not listeners:
        raise _cannot_listen(host, port, "this machine has none of its addresses")
    return listeners


def _cannot_listen(host: str, port: int, cause: object) -> LocalError:
    message = f"Cannot listen on {host} port {port}: {cause}."
    return LocalError(message, hint="Choose another --port or --host.")


class Connections:
    """When there is no room, new ones wait in the system's queue, where they cost no file."""

    def __init__(self, file_limit: int) -> None:
        self._most = max(1, file_limit // _FILES_EACH)
        self._count = 0
        self._idle: OrderedDict[object, float] = OrderedDict()  # since when; the oldest first
        self._starting: set[asyncio.Task[Any]] = set()

    @property
    def is_full(self) -> bool:
        return self._count >= self._most

    async def serve(self, listeners: Sequence[socket.socket], server: web.Server) -> None:
        async with asyncio.TaskGroup() as tasks:
            for listener in listeners:
                tasks.create_task(self._accept(listener, server))
            while True:
                await asyncio.sleep(1)
                while self._close_oldest(_IDLE_SECONDS):
                    pass

    def mark_busy(self, connection: object) -> None:
        self._idle.pop(connection, None)

    def mark_idle(self, connection: object) -> None:
        self._idle[connection] = time.monotonic()
        self._idle.move_to_end(connection)

    def forget(self, connection: object) -> None:
        self._idle.pop(connection, None)
        self._count -= 1

    async def _accept(self, listener: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if self.is_full:
                await self._make_room()
                continue
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError:  # no descriptor is left, or the client has already gone
                await self._make_room()
                continue
            self._count += 1
            self._starting.add(task := loop.create_task(self._start(client, server)))
            task.add_done_callback(self._starting.discard)

    async def _start(self, client: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: _Connection(self, server), client)
        except OSError:
            client.close()
            self._count -= 1

    async def _make_room(self) -> None:
        await asyncio.sleep(0 if self._close_oldest(_FIRST_CHANCE) else _PAUSE)

    def _close_oldest(self, seconds: float) -> bool:
        """If it has been idle for that long."""
        connection, since = next(iter(self._idle.items()), (None, 0))
        if not isinstance(connection, _Connection) or time.monotonic() < since + seconds:
            return False
        del self._idle[connection]
        connection.force_close()
        return True


class _Connection(web.RequestHandler):
    def __init__(self, connections: Connections, server: web.Server) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self._connections = connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.mark_idle(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._connections.forget(self)
        super().connection_lost(exc)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: Any
    ) -> Any:
        self._connections.mark_busy(self)
        if self._connections.is_full:  # those that wait must get a turn
            resp.force_close()
        try:
            return await super().finish_response(request, resp, start_time)
        finally:
            if self.transport:
                self._connections.mark_idle(self)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        log.line(request.remote, "sent a malformed request")  # its text may hold a secret
        response = web.Response(status=400, text="This is not a valid HTTP request.\n")
        response.force_close()
        return response

    def log_exception(self, *args: Any, **keywords: Any) -> None:
        log.failure(keywords.get("exc_info"))
