"""A connection to one engine, for any number of threads. Nothing is sent until it is used."""

import json
import math
import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from http.client import HTTPResponse
from typing import IO, Any
from urllib.parse import quote, urlencode

from orchestrator.engine.dialer import Dialer
from orchestrator.engine.endpoint import Endpoint, docker_config
from orchestrator.engine.failures import answered, translate
from orchestrator.engine.loopback import shares_loopback
from orchestrator.engine.transport import Transport
from orchestrator.errors import OrchError
from orchestrator.records import Json

OLDEST_API = "1.41"
CI_WAIT_SECONDS = 60
GREETING_SECONDS = 30
ANSWER_SECONDS = 1800
"""The engine is silent while it commits or unpacks, which for a large image on a slow disk takes minutes."""
PROXY_KINDS = ("http", "https", "ftp", "no", "all")


class Connection:
    """Wherever a method takes an `action`, it completes the words "could not" in an error."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._dialer = Dialer(endpoint)
        self._transport = Transport(self.dial)
        self._lock = threading.Lock()
        self._version = ""

    def greet(self) -> str:
        """The version of the engine's API. The first call raises if there is no engine."""
        with self._lock:
            self._version = self._version or self._first_contact()
            return self._version

    @contextmanager
    def open(
        self,
        action: str,
        method: str,
        path: str,
        body: Json | IO[bytes] | None = None,
        *,
        query: Mapping[str, object] = {},
        headers: Mapping[str, str] = {},
        timeout: float | None = ANSWER_SECONDS,
    ) -> Iterator[HTTPResponse]:
        """Sends a document or a tar, and yields the answer unread. In `query`, None is left out and a dict is JSON."""
        given = {name: value for name, value in query.items() if value is not None}
        encoded = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in given.items()}
        target = f"/v{self.greet()}{quote(path, safe='/:')}?{urlencode(encoded, doseq=True)}".removesuffix("?")
        content, kind = (json.dumps(body).encode(), "json") if isinstance(body, dict) else (body, "x-tar")
        headers = {"Content-Type": f"application/{kind}", **headers} if content else headers
        request = self._transport.send(method, target, content, headers, timeout)
        with self.translated(action), request as response:
            if response.status < 300 or response.status == 304:  # 304: it was already started, or stopped.
                yield response
                return
            error = answered(action, response.status, response.read())
        raise error

    def call(
        self, action: str, method: str, path: str, body: Json | IO[bytes] | None = None, /, **query: object
    ) -> Any:
        """The answer's document, if it has one."""
        with self.open(action, method, path, body, query=query) as response:
            return json.loads(response.read() or "null")

    @cached_property
    def loopback_is_ours(self) -> bool:
        """Whether a port that is published on the engine's 127.0.0.1 can be reached on ours."""
        if self.endpoint.scheme != "unix":
            return False
        self.greet()  # Waits for an engine that is still starting.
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
        """Turns the engine's failures into OrchError."""
        try:
            yield
        except Exception as error:
            if failure := translate(error, action, self.endpoint, self._dialer.complaint()):
                raise failure from error
            raise

    def close(self) -> None:
        """Lets go of all sockets and processes. A later use opens new ones."""
        self._transport.close()
        self._dialer.close()

    def _first_contact(self) -> str:
        deadline = time.monotonic() + _patience()
        while True:
            try:
                version = self._ask_version()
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
        return version

    def _ask_version(self) -> str:
        """Not /version, for which the engine starts two programs."""
        with self.translated("connect"), self._transport.send("GET", "/_ping", None, {}, GREETING_SECONDS) as response:
            version, said = response.getheader("Api-Version", ""), response.read(1000).decode(errors="replace")
        if not re.fullmatch(r"[0-9]+\.[0-9]+", version):
            answer = " ".join(said.split())[:200]
            raise OrchError(
                "engine-unreachable",
                f"{self.endpoint.url} did not answer as an engine does: {response.status} {answer}",
                "Check DOCKER_HOST. If the engine speaks TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH.",
            )
        return version


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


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
