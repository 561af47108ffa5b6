"""A connection to one engine, for any number of threads. Nothing is loaded or sent until it is used."""

from __future__ import annotations

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.engine.dialer import Dialer
from orchestrator.engine.endpoint import Endpoint, docker_config
from orchestrator.engine.failures import translate
from orchestrator.engine.loopback import shares_loopback
from orchestrator.errors import OrchError

if TYPE_CHECKING:
    import docker

    from orchestrator.engine.transport import Transport

OLDEST_API = "1.41"
CI_WAIT_SECONDS = 60
GREETING_SECONDS = 30
PROXY_KINDS = ("http", "https", "ftp", "no", "all")


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._dialer = Dialer(endpoint)
        self._lock = threading.RLock()
        self._threads = threading.local()
        self._transport: Transport | None = None
        self._version: dict[str, Any] | None = None

    @property
    def api(self) -> docker.APIClient:
        """The calling thread's client."""
        client: docker.APIClient | None = getattr(self._threads, "client", None)
        if client is None:
            client = self._threads.client = self._client(self.version["ApiVersion"])
        return client

    @property
    def version(self) -> dict[str, Any]:
        """The engine's /version document."""
        with self._lock:
            self._version = self._version or self._first_contact()
            return self._version

    @cached_property
    def loopback_is_ours(self) -> bool:
        """Whether a port that is published on the engine's 127.0.0.1 can be reached on ours."""
        if self.endpoint.scheme != "unix":
            return False
        _ = self.version  # Waits for an engine that is still starting.
        with self.translated("connect"), self.dial() as link:
            return shares_loopback(link)

    def dial(self) -> socket.socket:
        """A new socket to the engine, which the caller closes."""
        try:
            return self._dialer.dial()
        except OSError as error:
            # Callers can then tell a missing socket from a missing file of their own.
            raise ConnectionError(error) from error

    def proxies(self) -> dict[str, str]:
        """The proxy variables that the Docker config gives to containers on this engine."""
        engines = docker_config().get("proxies") or {}
        chosen = engines.get(self.endpoint.url) or engines.get("default") or {}
        found = {f"{kind}_proxy": str(value) for kind in PROXY_KINDS if (value := chosen.get(f"{kind}Proxy"))}
        return found | {name.upper(): value for name, value in found.items()}

    @contextmanager
    def translated(self, action: str) -> Iterator[None]:
        """Turns the engine's failures into OrchError. `action` completes the words "could not"."""
        try:
            yield
        except Exception as error:
            if failure := translate(error, action, self.endpoint, self._dialer.complaint()):
                raise failure from error
            raise

    def close(self) -> None:
        """Lets go of all sockets and processes. A later use opens new ones."""
        with self._lock:
            if self._transport:
                self._transport.close()
            self._transport, self._threads = None, threading.local()
            self._dialer.close()

    def _client(self, version: str) -> docker.APIClient:
        from orchestrator.engine.transport import Client, Transport

        with self._lock:
            self._transport = self._transport or Transport(self.dial)
            return Client(self._transport, version)

    def _first_contact(self) -> dict[str, Any]:
        deadline = time.monotonic() + _patience()
        while True:
            try:
                document = self._ask_version()
                break
            except OrchError as error:
                # Waiting does not mend a refused login, and a server may lock out whoever keeps trying.
                refused = any(words in error.message.lower() for words in ("permission denied", "host key"))
                if refused or error.code != "engine-unreachable" or time.monotonic() >= deadline:
                    raise
                time.sleep(0.25)
        if _numbers(document["ApiVersion"]) < _numbers(OLDEST_API):
            raise OrchError(
                "engine-unreachable",
                f"The engine at {self.endpoint.url} speaks API {document['ApiVersion']}; orch needs {OLDEST_API}.",
                "Upgrade it to Docker 20.10 or later.",
            )
        return document

    def _ask_version(self) -> dict[str, Any]:
        with self.translated("connect"):
            client = self._client(OLDEST_API)
            response = client.get(f"{client.base_url}/version", timeout=GREETING_SECONDS, allow_redirects=False)
        try:
            document = dict(response.json())
            _numbers(document["ApiVersion"])
        except (ValueError, TypeError, KeyError) as error:
            answer = " ".join(response.text.split())[:200]
            raise OrchError(
                "engine-unreachable",
                f"{self.endpoint.url} did not answer as an engine does: {response.status_code} {answer}",
                "Check DOCKER_HOST. If the engine speaks TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH.",
            ) from error
        return document


def _numbers(version: object) -> list[int]:
    return [int(part) for part in str(version).split(".")]


def _patience() -> float:
    """How long the first contact waits. A CI job starts beside its engine, not after it."""
    chosen = os.environ.get("ORCH_ENGINE_WAIT")
    if not chosen:
        return 0 if os.environ.get("CI", "").lower() in ("", "0", "false") else CI_WAIT_SECONDS
    try:
        if math.isfinite(seconds := float(chosen)):
            return seconds
    except ValueError:
        pass
    raise OrchError("usage", f"ORCH_ENGINE_WAIT is {chosen!r}, not a number.", "Set it to seconds, such as 60.")
