"""Reaches a container's port through the Engine, where the engine's loopback is not ours."""

import os
import socket
from collections.abc import Callable

from orchestrator.runtime.docker.commands import end, execute
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.listening import Listener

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


class Tunnel(Listener):
    """Carries each connection to `host` and `port` as the container `via()` sees them.

    That container needs bash, which cannot half-close a socket: a client that stops sending has ended its connection.
    """

    def __init__(self, connection: Connection, via: Callable[[], str], host: str, port: int, prefer: int = 0) -> None:
        relay = ["bash", "-c", RELAY, "orch-tunnel", host, str(port)]
        tag = os.urandom(8).hex()

        def carry(client: socket.socket) -> None:
            def write(stream: int, data: bytes) -> None:
                if stream == 1:
                    client.sendall(data)

            execute(connection, via(), relay, tag=tag, stdin=client.fileno(), write=write)

        super().__init__(carry, prefer, unstick=lambda: end(connection, via(), tag))
