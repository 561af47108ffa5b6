"""Puts docker-py on top of our own sockets.

Its own adapters open a connection for each distinct URL, need paramiko for ssh://, and obey the host's proxy and CA
variables.
"""

import json
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import docker
from docker.utils.proxy import ProxyConfig
from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

TIMEOUT_SECONDS = 1800
"""The engine is silent while it commits or unpacks, which for a large image on a slow disk takes minutes."""


class Transport(HTTPAdapter):
    """One pool of open connections, which the clients of all threads share."""

    def __init__(self, dial: Callable[[], socket.socket]) -> None:
        class Dialed(HTTPConnection):
            def connect(self) -> None:
                self.sock = dial()
                self.sock.settimeout(TIMEOUT_SECONDS)

        super().__init__()
        self._pool = HTTPConnectionPool("localhost", maxsize=32, blocksize=1 << 18)
        self._pool.ConnectionCls = Dialed

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    def request_url(self, request: PreparedRequest, proxies: object) -> str:
        return request.path_url

    def close(self) -> None:
        self._pool.close()


class Client(docker.APIClient):
    def __init__(self, transport: Transport, version: str) -> None:
        super().__init__("unix:///unused", version=version, timeout=TIMEOUT_SECONDS)
        self.mount("http+docker://", transport)
        self.trust_env = False
        # docker-py would put the Docker config's proxies into every container and build.
        self._proxy_configs = ProxyConfig()


def post(client: Any, path: str, name: str, document: object) -> dict[str, Any]:
    """For a request with fields that docker-py does not offer. `name` goes where the path says `{0}`."""
    return dict(client._result(client._post_json(client._url(path, name), document), json=True))


def upload(client: Any, path: str, query: Mapping[str, object], tar: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Sends a tar without holding it in memory, and yields the messages of the answer."""
    response = client._post(client._url(path), params=query, data=tar, headers={"Content-Type": "application/x-tar"})
    client._raise_for_status(response)
    return map(json.loads, filter(None, response.content.splitlines()))
