"""The two-way stream of a running exec.

One thread does all the reading and writing, without blocking on the socket: a TLS socket is not safe in two threads,
and a command may want to print before it reads any more.
"""

import json
import os
import selectors
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.engine.connection import GREETING_SECONDS, Connection
from orchestrator.engine.failures import refusal, unreachable
from orchestrator.errors import OrchError

Write = Callable[[int, bytes], None]

CHUNK = 1 << 16
FRAME = struct.Struct(">BxxxI")
"""Without a terminal, each piece of output comes after its stream's number and its length."""
NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
END_OF_INPUT = b"\x04\x04"
"""Ctrl-D twice: the first only hands over a line that lacks its newline."""

# epoll refuses plain files, and the poll of macOS refuses terminals.
Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector


class Stream:
    def __init__(self, connection: Connection, action: str, *, tty: bool) -> None:
        self._connection, self._action, self._tty = connection, action, tty
        self._received = bytearray()
        self._unsent = memoryview(b"")
        self._source: int | None = None
        self._has_input = self._input_open = False
        with connection.translated(action):
            self._link = connection.dial()

    def start(self, exec_id: str) -> None:
        """Speaks HTTP by hand, as a buffered reader swallows output that comes with the headers (docker-py 3332)."""
        body = json.dumps({"Detach": False, "Tty": self._tty})
        request = (
            f"POST /v{self._connection.version['ApiVersion']}/exec/{exec_id}/start HTTP/1.1\r\n"
            "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        with self._connection.translated(self._action):
            self._link.settimeout(GREETING_SECONDS)
            self._link.sendall(request.encode())
            while b"\r\n\r\n" not in self._received:
                if not (data := self._link.recv(CHUNK)):
                    raise ConnectionError("it closed the connection")
                self._received += data
            head, _, rest = bytes(self._received).partition(b"\r\n\r\n")
            self._received[:] = rest
            if head.split()[1] not in (b"101", b"200"):
                answer = rest or head.splitlines()[0]
                raise refusal(self._action, answer.decode(errors="replace").strip())
        self._link.setblocking(False)

    def pump(self, stdin: bytes | int | None, write: Write, deadline: float | None) -> bool:
        """Carries input and output until the engine ends the stream (True) or the deadline passes (False)."""
        self._has_input = self._input_open = stdin is not None
        if isinstance(stdin, int):
            self._source = stdin
        elif stdin is not None:
            self._unsent = memoryview(stdin + END_OF_INPUT if self._tty else stdin)
        while True:
            self._send()
            data = self._receive()
            self._received += data or b""
            self._deliver(write)
            if data == b"":
                if self._received:
                    raise self.lost()
                return True
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return False
            # TLS may hold more than it gave, so only an empty read allows a wait.
            self._wait(0 if data else left)

    @contextmanager
    def discarded(self) -> Iterator[None]:
        """Throws the output away, and then hangs up. While any is unread, the engine ends no exec in that container."""

        def drain() -> None:
            with suppress(OSError):
                while socket.socket.recv(self._link, CHUNK):  # Below TLS, which is never used again.
                    pass

        self._link.setblocking(True)
        drainer = threading.Thread(target=drain, daemon=True)
        drainer.start()
        try:
            yield
        finally:
            with suppress(OSError):
                socket.socket.shutdown(self._link, socket.SHUT_RDWR)
            drainer.join()

    def lost(self) -> OrchError:
        cause = ConnectionError("the connection was lost while the command was running")
        return unreachable(cause, self._action, self._connection.endpoint, "")

    def close(self) -> None:
        self._link.close()

    def _wait(self, seconds: float | None) -> None:
        with Selector() as selector:
            selector.register(self._link, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0))
            if self._source is not None and not self._unsent:
                selector.register(self._source, selectors.EVENT_READ)
            ready = selector.select(None if seconds is None else min(seconds, 3600))
        if any(key.fd == self._source for key, _ in ready):
            self._read_source()

    def _read_source(self) -> None:
        assert self._source is not None
        try:
            data = os.read(self._source, CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""  # A terminal that hung up and a socket that was reset end with an error.
        if not data:
            self._source = None
        self._unsent = memoryview(data or (END_OF_INPUT if self._tty else b""))

    def _send(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[self._link.send(self._unsent[:CHUNK]) :]
        except NOT_NOW:
            return
        except OSError:
            # The command ended without reading it all. Its output is still to be had.
            self._unsent, self._source = memoryview(b""), None
        # With a terminal, the engine answers a half-close by dropping the output.
        if self._input_open and not self._unsent and self._source is None and not self._tty:
            self._input_open = False
            with suppress(OSError):
                # Not the TLS socket's own `shutdown`, after which it reads without decrypting.
                socket.socket.shutdown(self._link, socket.SHUT_WR)

    def _receive(self) -> bytes | None:
        """None when there is nothing yet."""
        try:
            return self._link.recv(CHUNK)
        except NOT_NOW:
            return None
        except OSError as error:
            if not self._has_input:
                raise self.lost() from error
            return b""  # Input left unread turns the close into a reset. The exec's state tells if it really ended.

    def _deliver(self, write: Write) -> None:
        if self._tty:
            if data := bytes(self._received):
                self._received.clear()
                write(1, data)
            return
        while len(self._received) >= FRAME.size:
            number, length = FRAME.unpack_from(self._received)
            if len(self._received) < (end := FRAME.size + length):
                return
            data = bytes(self._received[FRAME.size : end])
            del self._received[:end]
            write(1 if number == 1 else 2, data)
