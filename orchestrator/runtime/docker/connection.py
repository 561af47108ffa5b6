"""A connection to one engine, for any number of threads. Nothing is sent until it is used."""

from __future__ import annotations

import math
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker import dialer
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.failures import translate
from orchestrator.runtime.docker.ssh import SshRelay

if TYPE_CHECKING:
    from orchestrator.runtime.docker.transport import Client

OLDEST_API = "1.41"
NEWEST_API = "1.51"
"""That of Engine 28, the newest that the tests run on. Later engines still answer in it."""
CI_WAIT_SECONDS = 60
GREETING_SECONDS = 30


class Connection:
    """Wherever a method takes an `action`, it completes the words "could not" in an error."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._relay: SshRelay | None = None
        self._relay_lock = threading.Lock()
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._is_podman = False

    def greet(self) -> str:
        """The version of the API that is spoken. The first call raises if there is no engine."""
        with self.api("connect") as api:
            return api.api_version

    @property
    def is_podman(self) -> bool:
        self.greet()
        return self._is_podman

    @contextmanager
    def api(self, action: str) -> Iterator[Client]:
        """docker-py's client, with its failures translated."""
        with self._lock:
            self._client = self._client or self._first_contact()
        with self.translated(action):
            yield self._client

    def dial(self) -> socket.socket:
        """A new socket to the engine, which the caller closes."""
        try:
            if self.endpoint.scheme != "ssh":
                return dialer.dial(self.endpoint)
            with self._relay_lock:
                self._relay = self._relay or SshRelay(self.endpoint.url)
                return self._relay.dial()
        except OSError as error:
            # Callers can then tell a missing socket from a missing file of their own.
            raise ConnectionError(error) from error

    @contextmanager
    def translated(self, action: str) -> Iterator[None]:
        """Turns the engine's failures into OrchError."""
        try:
            yield
        except Exception as error:
            complaint = self._relay.complaint() if self._relay else ""
            if failure := translate(error, action, self.endpoint, complaint):
                raise failure from error
            raise

    def close(self) -> None:
        """Lets go of all sockets and processes. A later use opens new ones."""
        if self._client:
            self._client.close()
        with self._relay_lock:
            if self._relay:
                self._relay.close()
                self._relay = None

    def _first_contact(self) -> Client:
        from orchestrator.runtime.docker.transport import Client

        client = Client(self.dial, OLDEST_API)
        deadline = time.monotonic() + _patience()
        while True:
            try:
                version = self._ask_version(client)
                break
            except OrchError as error:
                # Waiting does not mend a refused login, and a server may lock out whoever keeps trying.
                refused = any(words in error.message.lower() for words in ("permission denied", "host key"))
                if refused or error.code != "engine-unreachable" or time.monotonic() >= deadline:
                    raise
                time.sleep(0.25)
        if _numbers(version) < _numbers(OLDEST_API):
            raise OrchError(
                "engine-unreachable",
                f"The engine at {self.endpoint.url} speaks API {version}; orch needs {OLDEST_API}.",
                "Upgrade it to Docker 20.10 or later.",
            )
        client.speak(min(version, NEWEST_API, key=_numbers))
        return client

    def _ask_version(self, client: Client) -> str:
        """Not /version, for which the engine starts two programs."""
        with self.translated("connect"):
            response = client.get(f"{client.base_url}/_ping", timeout=GREETING_SECONDS)
        self._is_podman = "Libpod-Api-Version" in response.headers
        version = response.headers.get("Api-Version", "")
        if not re.fullmatch(r"[0-9]+\.[0-9]+", version):
            answer = " ".join(response.text.split())[:200]
            raise OrchError(
                "engine-unreachable",
                f"{self.endpoint.url} did not answer as an engine does: {response.status_code} {answer}",
                "Check DOCKER_HOST. If the engine speaks TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH.",
            )
        return version


def pieces(tar: IO[bytes]) -> Iterator[bytes]:
    """A body to send. Given a stream itself, requests guesses its length from the file behind it."""
    return iter(lambda: tar.read(1 << 18), b"")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _patience() -> float:
    """How long the first contact waits. A CI job starts beside its engine, not after it."""
    chosen = os.environ.get("ORCH_ENGINE_WAIT")
    if not chosen:
        return 0 if os.environ.get("CI", "").lower() in ("", "0", "false") else CI_WAIT_SECONDS
    with suppress(ValueError):
        if math.isfinite(seconds := float(chosen)):
            return seconds
    raise OrchError("usage", f"ORCH_ENGINE_WAIT is {chosen!r}, not a number.", "Set it to seconds, such as 60.")
