"""docker-py on the dialer's sockets. Its own adapters need paramiko for ssh://, and connect anew for each URL."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import docker
import requests
from docker.credentials.errors import StoreError
from docker.errors import DockerException
from docker.utils.json_stream import json_stream
from docker.utils.proxy import ProxyConfig
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

ANSWER_SECONDS = 1800
"""The engine is silent while it commits or unpacks, which for a large image on a slow disk takes minutes."""


class Client(docker.APIClient):
    """Threads can share one, as it keeps no state but its pool of sockets. It can be used again after `close`."""

    def __init__(self, dial: Callable[[], socket.socket], version: str) -> None:
        # APIClient's own set-up would apply the Docker config's proxies and headers, and fails on an empty login there.
        requests.Session.__init__(self)
        self.base_url = "http://localhost"
        self.timeout = ANSWER_SECONDS
        self.trust_env = False
        self.headers["Accept-Encoding"] = "identity"
        self.speak(version)
        self._general_configs: dict[str, object] = {}
        self._proxy_configs = ProxyConfig()
        self._auth_configs = self.credstore_env = None
        self.mount("http://", _adapter(dial))

    def speak(self, version: str) -> None:
        self._version = version

    def ask(self, method: str, path: str, name: str, **options: Any) -> requests.Response:
        """For what docker-py's methods do not offer. `name` goes where the path says `{0}`."""
        options.setdefault("timeout", self.timeout)
        response = self.request(method, self._url(path, name), **options)  # type: ignore[attr-defined]
        self._raise_for_status(response)  # type: ignore[attr-defined]
        return response

    def _set_auth_headers(self, headers: dict[str, str]) -> None:
        """A build's base images have been pulled before, so a broken credential helper need not fail it."""
        with suppress(DockerException, StoreError, ValueError):
            super()._set_auth_headers(headers)  # type: ignore[misc]

    def _stream_helper(self, response: requests.Response, decode: bool = True) -> Any:
        """In docker-py 7.2, a build that is refused at length passes for a success."""
        self._raise_for_status(response)  # type: ignore[attr-defined]
        return json_stream(response.iter_content(None))


def _adapter(dial: Callable[[], socket.socket]) -> HTTPAdapter:
    class Dialed(HTTPConnection):
        def connect(self) -> None:
            self.sock = dial()
            self.sock.settimeout(ANSWER_SECONDS)

        def request(self, *arguments: Any, **options: Any) -> None:
            with suppress(ssl.SSLEOFError):  # The engine may refuse before it has read it all.
                super().request(*arguments, **options)

    class Pool(HTTPConnectionPool):
        ConnectionCls = Dialed

    adapter = HTTPAdapter(pool_maxsize=32)
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    adapter.poolmanager.pools.dispose_func = Pool.close
    return adapter
