"""Opens a unix, TCP or TLS socket to an engine."""

import socket
import ssl
from contextlib import ExitStack
from urllib.parse import urlsplit

from orchestrator.runtime.docker.endpoint import Endpoint

CONNECT_SECONDS = 10


def dial(endpoint: Endpoint) -> socket.socket:
    with ExitStack() as on_failure:
        if endpoint.scheme == "unix":
            link = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            # With a timeout set, a full backlog is an error instead of a short wait.
            link.connect(endpoint.url.removeprefix("unix://"))
        else:
            parts = urlsplit(endpoint.url)
            address = (parts.hostname, parts.port or 2375)
            link = on_failure.enter_context(socket.create_connection(address, CONNECT_SECONDS))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if endpoint.tls:
                link = _tls_context(endpoint).wrap_socket(link, server_hostname=parts.hostname)
        on_failure.pop_all()
    return link


def _tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    """Made for each socket, as Docker-in-Docker writes its certificates anew whenever it starts."""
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
