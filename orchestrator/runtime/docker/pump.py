"""Carries bytes both ways over the socket of a running exec.

One thread does all the reading and writing, without blocking on the socket: a TLS socket is not safe in two threads,
and a command may want to print before it reads any more.
"""

import os
import selectors
import socket
import ssl
import sys
import threading
from contextlib import suppress

from orchestrator.runtime.docker.backlog import Backlog

CHUNK = 1 << 16
NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
END_OF_INPUT = b"\x04\x04"
"""Ctrl-D twice: the first only hands over a line that lacks its newline."""

# epoll refuses plain files, and the poll of macOS refuses terminals.
Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector


class Pump:
    def __init__(self, link: socket.socket, stdin: bytes | int | None, *, tty: bool) -> None:
        self._link, self._tty = link, tty
        self._source = stdin if isinstance(stdin, int) else None
        self._unsent = memoryview(stdin + (END_OF_INPUT if tty else b"") if isinstance(stdin, bytes) else b"")
        # With a terminal, the engine answers a half-close by dropping the output.
        self._owes_half_close = stdin is not None and not tty
        self._backlog = Backlog()
        self._changed = threading.Condition()
        self.ended = self._discarding = False
        self._overflow: Exception | None = None
        self.error: Exception | None = None
        """What ended the stream, unless the engine closed it in good order."""
        link.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="orch-exec", daemon=True)
        self._thread.start()

    def take(self, seconds: float | None) -> tuple[bytes, bool]:
        """Waits for output. Returns the next piece, and whether that is the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self.ended or self._overflow, seconds)
            if self._overflow:
                raise self._overflow
            data = self._backlog.take()
            return data, self.ended and not self._backlog

    def discard(self) -> None:
        """Takes no more input, and throws the output away."""
        self._discarding = True

    def stop(self) -> None:
        self.discard()
        self._shut(socket.SHUT_RDWR)
        self._thread.join()
        self._backlog.close()

    def _run(self) -> None:
        try:
            while True:
                self._send()
                if (data := self._receive()) == b"":
                    return
                if data:
                    self._keep(data)
                # TLS may hold more than it gave, so only an empty read allows a wait.
                self._wait(0 if data else None)
        except Exception as error:
            self.error = error
        finally:
            with self._changed:
                self.ended = True
                self._changed.notify_all()

    def _keep(self, data: bytes) -> None:
        with self._changed:
            try:
                if not self._discarding:
                    self._backlog.add(data)
            except Exception as error:  # Reading goes on, or the command could not be ended.
                self._overflow = error
                self.discard()
            self._changed.notify_all()

    def _wait(self, seconds: float | None) -> None:
        with Selector() as selector:
            selector.register(self._link, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0))
            if self._source is not None and not self._unsent and not self._discarding:
                selector.register(self._source, selectors.EVENT_READ)
            for key, _ in selector.select(seconds):
                if key.fd == self._source and not self._discarding:
                    self._read(key.fd)

    def _read(self, source: int) -> None:
        try:
            data = os.read(source, CHUNK)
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
        if self._owes_half_close and not self._unsent and self._source is None:
            self._owes_half_close = False
            self._shut(socket.SHUT_WR)

    def _receive(self) -> bytes | None:
        """None when there is nothing yet."""
        try:
            return self._link.recv(CHUNK)
        except NOT_NOW:
            return None

    def _shut(self, how: int) -> None:
        with suppress(OSError):
            # Not the TLS socket's own `shutdown`, after which it reads without decrypting.
            socket.socket.shutdown(self._link, how)
