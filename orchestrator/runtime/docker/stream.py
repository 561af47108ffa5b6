"""The Engine's protocol for the input and output of an exec."""

import json
import time

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.connection import GREETING_SECONDS, Connection
from orchestrator.runtime.docker.failures import refusal, unreachable
from orchestrator.runtime.docker.frames import Frames
from orchestrator.runtime.docker.pump import CHUNK, Pump
from orchestrator.runtime.interface import Write


class Stream:
    def __init__(self, connection: Connection, action: str, *, tty: bool) -> None:
        self._connection, self._action, self._tty = connection, action, tty
        self._frames, self._first = Frames(tty=tty), b""
        self._pump: Pump | None = None
        with connection.translated(action):
            self._link = connection.dial()

    def start(self, exec_id: str) -> None:
        self.upgrade(f"/exec/{exec_id}/start", json.dumps({"Detach": False, "Tty": self._tty}))

    def upgrade(self, path: str, body: str = "") -> None:
        """Speaks HTTP by hand, as a buffered reader swallows output that comes with the headers."""
        request = (
            f"POST /v{self._connection.greet()}{path} HTTP/1.1\r\n"
            "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        answer = b""
        with self._connection.translated(self._action):
            self._link.settimeout(GREETING_SECONDS)
            self._link.sendall(request.encode())
            while b"\r\n\r\n" not in answer:
                if not (data := self._link.recv(CHUNK)):
                    raise ConnectionError("it closed the connection")
                answer += data
        head, _, rest = answer.partition(b"\r\n\r\n")
        if head.split()[1:2] not in ([b"101"], [b"200"]):
            raise refusal(self._action, (rest or head).decode(errors="replace").strip())
        self._first = rest

    def carry(self, stdin: bytes | int | None, write: Write, timeout: float | None, *, detaches: bool = False) -> bool:
        """Carries input and output until the engine ends the stream (True) or the time is up (False).

        If it `detaches`, the end of the input ends the stream, and is not passed on to a terminal.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pump = self._pump = Pump(self._link, stdin, tty=self._tty and not detaches)
        self._deliver(self._first, write)
        while True:
            left = deadline - time.monotonic()
            data, ended = pump.take(min(left, 3600))
            self._deliver(data, write)
            if ended:
                break
            if left <= 0 and not pump.ended:
                return False
        # Input left unread turns the close into a reset. The exec's state then tells whether it really ended.
        if self._frames.unfinished or (pump.error and stdin is None):
            raise self.lost() from pump.error
        return True

    def discard(self) -> None:
        """Goes on reading, for nobody. While output is unread, the engine ends no exec in that container."""
        self._pump = self._pump or Pump(self._link, None, tty=self._tty)
        self._pump.discard()

    def lost(self) -> OrchError:
        cause = ConnectionError("the connection was lost while the command was running")
        return unreachable(cause, self._action, self._connection.endpoint, "")

    def close(self) -> None:
        if self._pump:
            self._pump.stop()
        self._link.close()

    def _deliver(self, data: bytes, write: Write) -> None:
        for stream, piece in self._frames.add(data):
            write(stream, piece)
