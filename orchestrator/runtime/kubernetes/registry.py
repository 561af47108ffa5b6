"""One repository of an OCI registry. orch pushes from its own process, so an engine need not reach it."""

import base64
import hashlib
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any
from urllib.request import parse_http_list, parse_keqv_list

import httpx2 as httpx

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.core.settings import settings_path

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_ADDRESS = re.compile(r"(?:(https?)://)?([A-Za-z0-9.-]+(?::\d+)?)((?:/[a-z0-9]+(?:[._-]+[a-z0-9]+)*)*)/?")


class Registry:
    def __init__(self, address: str) -> None:
        """`HOST/PREFIX`. It is spoken to in the clear only on the loopback, or if it begins with `http://`."""
        self._how = f"Set ORCH_REGISTRY, or `registry` in {settings_path()}, to HOST/PREFIX"
        if not (found := _ADDRESS.fullmatch(address)):
            problem = f"{address.rpartition('@')[2]!r} is not a registry" if address else "No registry is named"
            raise OrchError("usage", f"{problem}, and the cluster's nodes pull from one.", f"{self._how}.")
        scheme, self._host, prefix = found.groups()
        self._is_near = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self._host)
        self.name = f"{self._host}{prefix}/cache"
        self._url = f"{scheme or ('http' if self._is_near else 'https')}://{self._host}/v2{prefix}/cache/"

    def manifest(self, tag: str) -> tuple[Json, str] | None:
        """With its digest."""
        response = self._ask("GET", f"manifests/{tag}", headers={"Accept": MANIFEST})
        return None if response.is_error else (response.json(), _digest(hashlib.sha256(response.content)))

    def put_manifest(self, tag: str, manifest: Json) -> None:
        document = {"schemaVersion": 2, "mediaType": MANIFEST, **manifest}
        self._ask("PUT", f"manifests/{tag}", json=document, headers={"Content-Type": MANIFEST})

    def has(self, blob: Json) -> bool:
        return self._ask("HEAD", f"blobs/{blob['digest']}").is_success

    def read(self, blob: Json, into: IO[bytes]) -> None:
        with self._translated(), self._client.stream("GET", f"blobs/{blob['digest']}") as response:
            into.writelines(response.raise_for_status().iter_bytes())
        into.seek(0)

    def write(self, file: IO[bytes], media_type: str) -> Json:
        """Returns the blob's descriptor."""
        blob = {"mediaType": media_type, "digest": checksum(file), "size": file.seek(0, os.SEEK_END)}
        if not self.has(blob):
            opened = self._ask("POST", "blobs/uploads/")
            url = opened.url.join(opened.headers["Location"]).copy_add_param("digest", blob["digest"])
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob["size"])}
            self._ask("PUT", url, content=_Rewinding(file), headers=headers)
        return blob

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> httpx.Client:
        timeout = httpx.Timeout(120, connect=10)
        options: Json = {"timeout": timeout, "follow_redirects": True, "trust_env": not self._is_near}
        return httpx.Client(base_url=self._url, auth=_Login(self._host), **options)

    def _ask(self, method: str, path: str | httpx.URL, **options: Any) -> httpx.Response:
        """Only a question may be answered with "not found"."""
        with self._translated():
            response = self._client.request(method, path, **options)
            is_absent = response.status_code == 404 and method in ("GET", "HEAD")
            return response if is_absent else response.raise_for_status()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            message = f"The registry {self.name} answered {status} to {error.request.method}."
            repair = f"Run `docker login {self._host}`." if status in (401, 403) else f"{self._how}, one that exists."
            raise OrchError("engine-failed", message, repair) from error
        except httpx.TransportError as error:
            message = f"The registry {self._host} does not answer: {error}"
            repair = f"{self._how}, with http:// in front if it has no TLS."
            raise OrchError("engine-unreachable", message, repair) from error


def checksum(file: IO[bytes]) -> str:
    file.seek(0)
    return _digest(hashlib.file_digest(file, "sha256"))  # type: ignore[call-overload]


def _digest(made: "hashlib._Hash") -> str:
    return f"sha256:{made.hexdigest()}"


class _Rewinding:
    """A body that can be sent again, after a login."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(1 << 20), b"")


class _Login(httpx.Auth):
    """Answers the registry's challenge with what `docker login` has stored, or a credential helper gives."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._header = ""

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        is_to_registry = request.url.netloc.decode() == self._host  # An upload may go to another's storage.
        if self._header and is_to_registry:
            request.headers["Authorization"] = self._header
        response = yield request
        if response.status_code != 401 or not is_to_registry:
            return
        scheme, _, rest = response.headers.get("WWW-Authenticate", "").partition(" ")
        header = self._stored()
        if scheme.lower() == "bearer":
            asked = parse_keqv_list(parse_http_list(rest))
            realm = asked.pop("realm")
            query: Json = {key: asked[key].split() for key in ("service", "scope") if key in asked}
            answer = yield httpx.Request(
                "GET", realm, params=query, headers={"Authorization": header} if header else {}
            )
            if answer.is_error:
                return
            answer.read()
            header = f"Bearer {answer.json().get('token') or answer.json()['access_token']}"
        if header:
            self._header = request.headers["Authorization"] = header
            yield request

    def _stored(self) -> str:
        from docker import auth
        from docker.errors import DockerException

        try:
            found = {
                key.lower(): each for key, each in (auth.load_config().resolve_authconfig(self._host) or {}).items()
            }
        except (DockerException, ValueError) as error:
            message = f"The login for {self._host} cannot be read: {error}"
            raise OrchError("engine-failed", message, f"Run `docker login {self._host}`.") from error
        pair = f"{found.get('username')}:{found.get('password')}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}" if found.get("username") else ""
