"""Our end of a tunnel: a port on 127.0.0.1, each of whose connections is carried on a thread."""

import selectors
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError


class Listener:
    def __init__(
        self, carry: Callable[[socket.socket], object], prefer: int, unstick: Callable[[], object] = lambda: None
    ) -> None:
        """`unstick` ends the carriers that go on after their clients have been cut off."""
        self._carry = carry
        self._unstick = unstick
        try:
            self._server = socket.create_server(("127.0.0.1", prefer))
        except OSError:
            self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self.port: int = self._server.getsockname()[1]
        self._clients: dict[socket.socket, Future[None]] = {}
        self._lock = threading.Lock()
        # Closing a listener does not wake the thread that waits on it.
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = concurrency.spawn(self._accept)

    def close(self) -> None:
        """Stops listening, and ends the connections that are open."""
        self._stop.close()
        self._acceptor.result()
        with self._lock:
            carriers = list(self._clients.values())
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        if wait(carriers, timeout=1).not_done:
            with suppress(OrchError):
                self._unstick()
            wait(carriers, timeout=5)

    def _accept(self) -> None:
        with self._server, self._stopped, selectors.DefaultSelector() as selector:
            selector.register(self._server, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._server for key, _ in selector.select()):
                with suppress(OSError), self._lock:  # The client may have given up already.
                    client, _ = self._server.accept()
                    self._clients[client] = concurrency.spawn(partial(self._serve, client))

    def _serve(self, client: socket.socket) -> None:
        try:
            # The client sees any failure as a closed connection, as it would with a published port.
            with suppress(OrchError, OSError):
                client.setblocking(True)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._carry(client)
        finally:
            with self._lock:
                del self._clients[client]
                client.close()
