"""Carrying bytes both ways between two sockets, unread, for as long as they stay open."""

from __future__ import annotations

import os
import selectors
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_STEP = 1 << 20
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def carry(
    client: Any,
    server: Any,
    *,
    to_client: bytes = b"",
    to_server: bytes = b"",
    on_answer: Callable[[], None] = lambda: None,
) -> None:
    """`to_client` and `to_server` have been read already. `on_answer`: the server has spoken."""
    for sock, early in ((client, to_client), (server, to_server)):
        sock.settimeout(None)
        if early:
            sock.sendall(early)
    if all(
        isinstance(s, socket.socket) and not isinstance(s, ssl.SSLSocket) for s in (client, server)
    ):
        upward = threading.Thread(target=_one_way, args=(client, server), daemon=True)
        upward.start()
        with suppress(OSError):
            server.recv(1, socket.MSG_PEEK)
        on_answer()
        _one_way(server, client)
        upward.join()
    else:
        on_answer()
        _both_ways(client, server)


def _one_way(source: socket.socket, target: socket.socket) -> None:
    try:
        _copy(source, target)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for sock in (source, target):  # which ends the other way too
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(1 << 16))
    while count := source.recv_into(buffer):
        target.sendall(buffer[:count])
        if count == len(buffer) and _splice(source, target):  # it is a large transfer
            return


def _splice(source: socket.socket, target: socket.socket) -> bool:
    """Copy the rest inside the kernel. False where the system cannot."""
    if sys.platform != "linux" or not hasattr(os, "splice"):
        return False
    import fcntl

    outlet, inlet = os.pipe()
    try:
        with suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _STEP)
        while count := os.splice(source.fileno(), inlet, _STEP):
            while count:
                count -= os.splice(outlet, target.fileno(), count)
    finally:
        os.close(outlet)
        os.close(inlet)
    return True


def _both_ways(one: Any, other: Any) -> None:
    """In one thread, since a TLS socket cannot be read and written by two."""
    partner, unsent = {one: other, other: one}, {one: b"", other: b""}
    for sock in partner:
        sock.setblocking(False)
    while True:
        has_moved = False
        for source, target in partner.items():
            with suppress(*_NOT_NOW):
                if not unsent[target]:
                    if not (data := source.recv(1 << 16)):
                        return
                    unsent[target] = data
                unsent[target] = unsent[target][target.send(unsent[target]) :]
                has_moved = True
        if not has_moved:
            with selectors.DefaultSelector() as selector:
                for sock in partner:
                    events = selectors.EVENT_WRITE * bool(unsent[sock])
                    if events := events | selectors.EVENT_READ * (not unsent[partner[sock]]):
                        selector.register(sock, events)
                selector.select()
