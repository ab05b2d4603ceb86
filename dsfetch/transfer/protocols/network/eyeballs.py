"""Connecting to whichever of a host's addresses answers first (Happy Eyeballs, RFC 8305)."""

from __future__ import annotations

import errno
import itertools
import os
import selectors
import socket
import time
from contextlib import closing
from typing import Any

from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.client import Control

_HEAD_START = 0.25  # seconds that each address has before the next is tried too
_PENDING = (0, errno.EINPROGRESS, errno.EWOULDBLOCK, getattr(errno, "WSAEWOULDBLOCK", 0))


def connect(
    host: str, port: int, tuning: Tuning, control: Control, winners: dict[str, Any]
) -> socket.socket:
    """`winners` remembers the address that worked for each host. It is tried first."""
    addresses = _interleaved(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    addresses.sort(key=lambda address: address[4] != winners.get(host))
    error: OSError = TimeoutError()
    next_at = time.monotonic()
    deadline = next_at + min(tuning.connect_timeout, tuning.timeout)
    with closing(selectors.DefaultSelector()) as attempts:
        try:
            while (addresses or attempts.get_map()) and (now := time.monotonic()) < deadline:
                control.check()
                if addresses and (now >= next_at or not attempts.get_map()):
                    next_at = now + _HEAD_START
                    try:
                        _begin(addresses.pop(0), attempts)
                    except OSError as exc:
                        error = exc
                        continue
                if not (finished := attempts.select(tuning.long_round_trip)):
                    control.on_slow_connect()
                for key, _ in finished:
                    sock, address = key.data
                    attempts.unregister(sock)
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        winners[host] = address
                        return sock  # type: ignore[no-any-return]
                    sock.close()
                    error, next_at = OSError(code, os.strerror(code)), now
            raise TimeoutError if attempts.get_map() else error
        finally:
            for key in attempts.get_map().values():
                key.data[0].close()


def _begin(address: Any, attempts: selectors.BaseSelector) -> None:
    sock = socket.socket(*address[:3])
    try:
        sock.setblocking(False)
        if (code := sock.connect_ex(address[4])) not in _PENDING:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    attempts.register(sock, selectors.EVENT_WRITE, (sock, address[4]))


def _interleaved(addresses: list[Any]) -> list[Any]:
    """IPv6 and IPv4 in turn, since usually a whole family is broken."""
    first = [address for address in addresses if address[0] == addresses[0][0]]
    others = [address for address in addresses if address[0] != addresses[0][0]]
    return list(filter(None, itertools.chain(*itertools.zip_longest(first, others))))
