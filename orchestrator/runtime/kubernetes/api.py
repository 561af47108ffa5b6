"""Requests to the API server, within one namespace, and what its refusals mean."""

import base64
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import httpx2 as httpx
from lightkube import ApiError, Client, ConfigError
from lightkube.resources.core_v1 import ConfigMap, Event, PersistentVolumeClaim, Pod, Secret
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.types import PatchType

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.runtime.errors import Missing, NameInUse, Refusal
from orchestrator.runtime.kubernetes import kubeconfig
from orchestrator.runtime.kubernetes.endpoint import ClusterEndpoint

T = TypeVar("T")
ANSWER_SECONDS = 30
ROLE_FILE = "compose-templates/kubernetes/role.yml"
_TYPES: dict[str, Any] = {
    "configmaps": ConfigMap,
    "events": Event,
    "networkpolicies": NetworkPolicy,
    "persistentvolumeclaims": PersistentVolumeClaim,
    "pods": Pod,
    "secrets": Secret,
}
_PAUSES = (0.2, 0.5, 1, 2)
"""Between tries, when the server is busy or has not yet credited the quota with a pod that has gone."""


class Api:
    def __init__(self, endpoint: ClusterEndpoint) -> None:
        self._endpoint = endpoint
        self._made: Client | None = None
        self._lock = threading.Lock()

    def get(self, plural: str, name: str) -> Json | None:
        with suppress(Missing):
            return self._ask(f"read {name}", lambda: dict(self._client.get(_TYPES[plural], name).to_dict()))
        return None

    def all(self, plural: str, labels: Mapping[str, Any] = {}, fields: Mapping[str, Any] = {}) -> list[Json]:
        def read() -> list[Json]:
            return [each.to_dict() for each in self._client.list(_TYPES[plural], labels={**labels}, fields={**fields})]

        return self._ask(f"list {plural}", read)

    def create(self, plural: str, document: Json) -> Json:
        action = f"create {document['metadata']['name']}"
        return self._ask(action, lambda: dict(self._client.create(_TYPES[plural].from_dict(document)).to_dict()))

    def amend(self, plural: str, document: Json, **metadata: Mapping[str, str | None]) -> None:
        """Sets labels and annotations of that very object. None takes one away."""
        name = document["metadata"]["name"]
        patch = {"metadata": {"uid": document["metadata"]["uid"], **metadata}}
        self._ask(f"change {name}", lambda: self._client.patch(_TYPES[plural], name, patch, patch_type=PatchType.MERGE))

    def delete(self, plural: str, document: Json, seconds: int | None = None) -> None:
        """By UID, which lightkube's own method cannot do."""
        name = document["metadata"]["name"]
        options = {"preconditions": {"uid": document["metadata"]["uid"]}, "gracePeriodSeconds": seconds}
        with suppress(Missing, NameInUse):
            self.send(f"remove {name}", "DELETE", self._path(plural, name), json=options)

    def observe(self, plural: str, document: Json) -> Iterator[Json]:
        """The object at each change, and every few seconds as it was. It ends when the object has gone."""
        uid = document["metadata"]["uid"]
        name = document["metadata"]["name"]
        while True:
            yield document
            since = document["metadata"]["resourceVersion"]
            query = {
                "watch": 1,
                "fieldSelector": f"metadata.name={name}",
                "resourceVersion": since,
                "timeoutSeconds": 5,
            }
            with self.stream(f"watch {name}", self._path(plural), query) as response:
                for event in map(json.loads, response.iter_lines()):
                    if event["type"] != "MODIFIED":
                        break
                    yield event["object"]
            found = self.get(plural, name)
            if not found or found["metadata"]["uid"] != uid:
                return
            document = found

    def events(self, document: Json) -> str:
        """The warnings about an object."""
        found = self.all("events", fields={"involvedObject.uid": document["metadata"]["uid"], "type": "Warning"})
        return "\n".join(each.get("message", "") for each in found)

    def logs(self, pod: str, query: Json) -> Iterator[bytes]:
        with self.stream("read logs", self._path("pods", pod, "log"), query, is_endless=query["follow"]) as response:
            yield from response.iter_bytes()

    def upgrade(self, action: str, pod: str, what: str, query: Json, protocol: str) -> httpx.Response:
        """Opens a WebSocket to a pod. The caller closes it."""
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            "Sec-WebSocket-Protocol": protocol,
        }
        return self.send(action, "GET", self._path("pods", pod, what), params=query, headers=headers, stream=True)

    @contextmanager
    def stream(self, action: str, path: str, query: Json, *, is_endless: bool = False) -> Iterator[httpx.Response]:
        timeout = httpx.Timeout(ANSWER_SECONDS, read=None if is_endless else ANSWER_SECONDS)
        response = self.send(action, "GET", path, params=query, timeout=timeout, stream=True)
        with closing(response), self._translated(action):
            yield response

    def send(self, action: str, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """For what lightkube has no method for. It goes through the same connections, with the same login."""

        def ask() -> httpx.Response:
            http: httpx.Client = self._client._client._client
            response = http.send(http.build_request(method, path, **options), stream=stream)
            if response.is_error:
                response.read()
                raise ApiError(response.request, response)
            return response

        return self._ask(action, ask)

    def close(self) -> None:
        with self._lock:
            if self._made:
                self._made.close()
            self._made = None

    @property
    def _client(self) -> Client:
        with self._lock:
            if not self._made:
                config = kubeconfig.of(self._endpoint)
                self._made = Client(config, self._endpoint.namespace, timeout=httpx.Timeout(ANSWER_SECONDS))
            return self._made

    def _path(self, plural: str, *rest: str) -> str:
        group = "apis/networking.k8s.io" if plural == "networkpolicies" else "api"
        return "/".join([group, "v1", "namespaces", self._endpoint.namespace, plural, *rest])

    def _ask(self, action: str, request: Callable[[], T]) -> T:
        with self._translated(action):
            for pause in _PAUSES:
                try:
                    return request()
                except ApiError as error:
                    if not (error.status.code == 429 or _is_quota(error)):
                        raise
                time.sleep(pause)
            return request()

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            raise _refusal(action, error) from error
        except (httpx.TransportError, ConfigError, OSError) as error:
            message = f"Could not {action}, as {self._endpoint.url} does not answer: {error}"
            raise OrchError("engine-unreachable", message, "Check that `kubectl get pods` works.") from error


def _is_quota(error: ApiError) -> bool:
    return any(sign in str(error) for sign in ("exceeded quota", "fulfilled on resourcequotas", "unknown for quota"))


def _refusal(action: str, error: ApiError) -> OrchError:
    said = str(error).strip()
    if _is_quota(error):
        message = f"The namespace's quota is full: {said}"
        return OrchError("no-room", message, "Free some with `orch stop` or `orch down`, then run the command again.")
    if error.status.code == 401:
        message = "The cluster refuses the kubeconfig's login."
        return OrchError("engine-unreachable", message, "Log in again, so that `kubectl get pods` works.")
    refusal = {404: Missing, 409: NameInUse}.get(error.status.code or 0, Refusal)(action, said)
    if " cannot " in said and " resource " in said:
        refusal.repair = f"Ask for the Role in orch's {ROLE_FILE}."
    elif "must specify" in said:
        refusal.repair = "Give the namespace a LimitRange with defaults, as its quota wants limits on every pod."
    return refusal
