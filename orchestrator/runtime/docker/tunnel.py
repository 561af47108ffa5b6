"""Reaches a container's port through the Engine, where the engine's loopback is not ours."""

import os
import selectors
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.commands import end, execute
from orchestrator.runtime.docker.connection import Connection

# Whichever side closes first ends both copies. The shell collects them, as a Postgres that is PID 1 takes an orphan's
# death by signal for a crash of its own.
RELAY = """
exec 3<>"/dev/tcp/$1/$2" || exit
cat <&3 & from=$!
cat <&0 >&3 & to=$!
wait -n
kill $from $to
wait
"""


class Tunnel:
    """Listens on our 127.0.0.1, and carries each connection to `host` and `port` as the container `via()` sees them.

    That container needs bash, which cannot half-close a socket: a client that stops sending has ended its connection.
    """

    def __init__(self, connection: Connection, via: Callable[[], str], host: str, port: int, prefer: int = 0) -> None:
        self._connection, self._via = connection, via
        self._relay = ["bash", "-c", RELAY, "orch-tunnel", host, str(port)]
        self._tag = os.urandom(8).hex()
        try:
            self._listener = socket.create_server(("127.0.0.1", prefer))
        except OSError:
            self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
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
        if wait(carriers, timeout=1).not_done:  # A relay is stuck on a server that has stopped reading.
            with suppress(OrchError):
                end(self._connection, self._via(), self._tag)
            wait(carriers, timeout=5)

    def _accept(self) -> None:
        with self._listener, self._stopped, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError), self._lock:  # The client may have given up already.
                    client, _ = self._listener.accept()
                    self._clients[client] = concurrency.spawn(partial(self._carry, client))

    def _carry(self, client: socket.socket) -> None:
        def write(stream: int, data: bytes) -> None:
            if stream == 1:
                client.sendall(data)

        try:
            # The client sees any failure as a closed connection, as it would with a published port.
            with suppress(OrchError, OSError):
                client.setblocking(True)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                execute(self._connection, self._via(), self._relay, tag=self._tag, stdin=client.fileno(), write=write)
        finally:
            with self._lock:
                del self._clients[client]
                client.close()
