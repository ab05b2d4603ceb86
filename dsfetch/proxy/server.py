"""The proxy: a thread for each of the child's connections."""

from __future__ import annotations

import base64
import os
import socket
import threading
import time
from contextlib import suppress

from dsfetch.proxy.conversation import Conversation, Services

_USER = "dsfetch"
_CLOSING_SECONDS = 1


class LocalProxy:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        login = f"{_USER}:{os.urandom(16).hex()}"
        self.url = f"http://{login}@127.0.0.1:{self._listener.getsockname()[1]}"
        self._login = base64.b64encode(login.encode())
        self._open: dict[Conversation, threading.Thread] = {}
        self._is_closed = False
        threading.Thread(target=self._accept, name="dsfetch proxy", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        talking = dict(self._open)
        for conversation in talking:
            conversation.interrupt()
        self._services.pinned.close()
        for thread in talking.values():
            with suppress(RuntimeError):  # it has not started
                thread.join(max(0, deadline - time.monotonic()))

    def _accept(self) -> None:
        swept_at = time.monotonic()
        while not self._is_closed:
            if time.monotonic() > swept_at + 1:
                swept_at = time.monotonic()
                for conversation in list(self._open):
                    conversation.end_if_abandoned()
            try:
                conversation = Conversation(self._listener.accept()[0], self._services, self._login)
                thread = threading.Thread(target=self._talk, args=(conversation,), daemon=True)
                self._open[conversation] = thread
                thread.start()
            except (OSError, RuntimeError):  # no descriptor or thread is left, for now
                time.sleep(0.05)

    def _talk(self, conversation: Conversation) -> None:
        try:
            conversation.hold()
        finally:
            del self._open[conversation]
