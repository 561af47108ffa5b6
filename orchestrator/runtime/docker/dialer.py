"""Opens sockets to an engine. Everything above this module is the same for every kind of endpoint."""

from __future__ import annotations

import socket
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from orchestrator.runtime.docker.endpoint import Endpoint

if TYPE_CHECKING:
    import ssl

    from orchestrator.runtime.docker.ssh import SshRelay

CONNECT_SECONDS = 10


class Dialer:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._relay: SshRelay | None = None
        self._lock = threading.Lock()

    def dial(self) -> socket.socket:
        if self._endpoint.scheme == "ssh":
            return self._ssh().dial()
        with ExitStack() as on_failure:
            if self._endpoint.scheme == "unix":
                link = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                # With a timeout set, a full backlog is an error instead of a short wait.
                link.connect(self._endpoint.url.removeprefix("unix://"))
            else:
                parts = urlsplit(self._endpoint.url)
                link = on_failure.enter_context(
                    socket.create_connection((parts.hostname, parts.port or 2375), CONNECT_SECONDS)
                )
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                if self._endpoint.tls:
                    link = _tls_context(self._endpoint).wrap_socket(link, server_hostname=parts.hostname)
            on_failure.pop_all()
        return link

    def complaint(self) -> str:
        """Why the link broke, where the socket's own error cannot tell."""
        return self._relay.complaint() if self._relay else ""

    def close(self) -> None:
        with self._lock:
            if self._relay:
                self._relay.close()
                self._relay = None

    def _ssh(self) -> SshRelay:
        from orchestrator.runtime.docker.ssh import SshRelay

        with self._lock:
            self._relay = self._relay or SshRelay(self._endpoint.url)
            return self._relay


def _tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    """Made for each socket, as Docker-in-Docker writes its certificates anew whenever it starts."""
    import ssl

    # Not `create_default_context`: from Python 3.13 it refuses the CA that Docker's own instructions make.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not endpoint.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority := endpoint.file("ca.pem"):
        context.load_verify_locations(authority)
    else:
        raise FileNotFoundError(f"there is no ca.pem in {endpoint.certificates}")
    if certificate := endpoint.file("cert.pem"):
        context.load_cert_chain(certificate, endpoint.file("key.pem"), password="")
    return context
