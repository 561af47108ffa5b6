"""HTTP over the dialer's sockets, for any number of threads.

It is `http.client`, since loading docker-py takes longer than all the requests of most commands.
"""

import select
import socket
import ssl
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from typing import IO


class Transport:
    def __init__(self, dial: Callable[[], socket.socket]) -> None:
        self._dial = dial
        self._idle: deque[socket.socket] = deque()

    @contextmanager
    def send(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] | None,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> Iterator[HTTPResponse]:
        """The socket is used again if the answer is read to its end."""
        connection = HTTPConnection("localhost", blocksize=1 << 18)
        connection.sock = self._take()
        try:
            connection.sock.settimeout(timeout)
            with suppress(ConnectionError, ssl.SSLEOFError):  # The engine may refuse before it has read it all.
                connection.request(method, target, body, headers)
            with connection.getresponse() as response:
                yield response
                if response.isclosed() and response.length:  # Read in pieces, it would pass for whole.
                    raise IncompleteRead(b"", response.length)
                if response.isclosed() and connection.sock:
                    self._idle.append(connection.sock)
                    connection.sock = None
        finally:
            connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> socket.socket:
        """An idle socket with something to read has been closed by the engine."""
        with suppress(IndexError):
            while True:
                link, watch = self._idle.pop(), select.poll()
                watch.register(link, select.POLLIN)
                if not watch.poll(0):
                    return link
                link.close()
        return self._dial()


def lines(response: HTTPResponse) -> Iterator[bytes]:
    """Each as soon as it has come. The response's own `readline` takes a lost connection for the end."""
    rest = b""
    while piece := response.read1(1 << 16):
        *whole, rest = (rest + piece).split(b"\n")
        yield from whole
    yield rest
