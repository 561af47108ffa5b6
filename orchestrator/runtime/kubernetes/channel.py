"""A WebSocket to a pod. Each message begins with the number of its stream.

One thread does all the reading and writing, without blocking on the socket: a TLS socket is not safe in two threads,
and a command may want to print before it reads any more.
"""

import math
import os
import select
import socket
import ssl
import time
from collections import deque
from contextlib import suppress

import httpcore2
import httpx2 as httpx
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Ping

from orchestrator.runtime.interface import Write

_CHUNK = 1 << 16
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_TICK = 0.25
"""How soon a message goes out that a signal's handler has queued."""
_IDLE_SECONDS = 20
"""Load balancers drop a connection that has been silent for a minute or so."""


class Channel:
    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._protocol = Connection(ConnectionType.CLIENT)
        self._queue: deque[BytesMessage | Ping] = deque()
        self._unsent = memoryview(b"")
        self._message = bytearray()
        stream = response.extensions["network_stream"]
        with suppress(
            httpcore2.NetworkError, httpcore2.TimeoutException
        ):  # What came with the headers, if anything did.
            self._protocol.receive_data(stream.read(1 << 20, timeout=0))
        self._socket: socket.socket = stream.get_extra_info("socket")
        self._socket.setblocking(False)

    def send(self, stream: int, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK):
            self._queue.append(BytesMessage(bytes([stream]) + data[at : at + _CHUNK]))

    def carry(
        self,
        receive: Write,
        source: int | None,
        ending: tuple[int, bytes] | None,
        timeout: float | None = None,
        stop_key: bytes = b"",
    ) -> bool:
        """Until the other side hangs up (True) or the time is up (False).

        When `source` has no more, `ending` is sent. With none, that or `stop_key` hangs up.
        """
        active = time.monotonic()
        deadline = active + (math.inf if timeout is None else timeout)
        while self._deliver(receive):
            self._write()
            if (now := time.monotonic()) > deadline:
                return False
            if (data := self._read()) == b"":
                break
            if data:
                self._protocol.receive_data(data)
                active = now
            elif now - active > _IDLE_SECONDS:
                self._queue.append(Ping())
                active = now
            # TLS may hold more than it gave, so only an empty read allows a wait.
            if self._has_input(source, 0 if data else min(_TICK, deadline - now)):
                assert source is not None
                given = _take(source)
                if not ending and (not given or (stop_key and stop_key in given)):
                    break
                self.send(*((0, given) if given or not ending else ending))
                source = source if given else None
        return True

    def close(self) -> None:
        self._response.close()

    def _deliver(self, receive: Write) -> bool:
        """Whether more may come."""
        for event in self._protocol.events():
            if isinstance(event, CloseConnection):
                return False
            if isinstance(event, BytesMessage):
                self._message += event.data
                if event.message_finished:
                    message = bytes(self._message)
                    self._message.clear()
                    if message[1:]:
                        receive(message[0], message[1:])
        return True

    def _write(self) -> None:
        try:
            while self._unsent or self._queue:
                self._unsent = self._unsent or memoryview(self._protocol.send(self._queue.popleft()))
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except _NOT_NOW:
            pass
        except OSError:  # The command ended without reading it all. Its output is still to be had.
            self._unsent = memoryview(b"")
            self._queue.clear()

    def _read(self) -> bytes | None:
        """None when there is nothing yet."""
        try:
            return self._socket.recv(_CHUNK)
        except _NOT_NOW:
            return None
        except OSError:
            return b""

    def _has_input(self, source: int | None, seconds: float) -> bool:
        is_behind = bool(self._unsent or self._queue)
        reading = [self._socket.fileno(), *([] if source is None or is_behind else [source])]
        return source in select.select(reading, [self._socket] if is_behind else [], [], seconds)[0]


def _take(source: int) -> bytes:
    """A terminal that hung up and a socket that was reset end with an error."""
    try:
        return os.read(source, _CHUNK)
    except OSError:
        return b""
