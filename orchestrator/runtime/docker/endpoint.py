"""Which engine to speak to, chosen as the `docker` command chooses."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from orchestrator.core.errors import OrchError

DEFAULT_SOCKET = Path("/var/run/docker.sock")


@dataclass(frozen=True)
class Endpoint:
    url: str
    """`unix://PATH`, `tcp://HOST:PORT` or `ssh://[USER@]HOST[:PORT][/SOCKET]`."""
    tls: bool = False
    verify: bool = True
    """Whether the engine's certificate is checked."""
    certificates: str = ""
    """The folder of ca.pem, cert.pem and key.pem. Under Docker-in-Docker they appear only once the engine starts."""

    @classmethod
    def current(cls) -> "Endpoint":
        if host := os.environ.get("DOCKER_HOST", "").strip():
            verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
            folder = Path(os.environ.get("DOCKER_CERT_PATH") or config_folder())
            return _endpoint(host, folder if verify or os.environ.get("DOCKER_TLS") else None, verify=verify)
        context = os.environ.get("DOCKER_CONTEXT") or docker_config().get("currentContext")
        if context and context != "default":
            return _from_context(str(context))
        rootless = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}") / "docker.sock"
        usable = (path for path in (DEFAULT_SOCKET, rootless) if os.access(path, os.W_OK))
        return cls(f"unix://{next(usable, DEFAULT_SOCKET)}")

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0]

    def file(self, name: str) -> str | None:
        """The path of one of the TLS files, if it is there."""
        path = Path(self.certificates, name)
        return str(path) if self.certificates and path.exists() else None


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def docker_config() -> dict[str, Any]:
    """The user's config.json. One that is broken is an error, as it may name another engine than the default."""
    path = config_folder() / "config.json"
    try:
        return dict(json.loads(path.read_bytes().strip() or b"{}"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise OrchError("usage", f"{path} cannot be used: {error}", "Fix the file: it holds a JSON object.") from error


def _from_context(name: str) -> Endpoint:
    store, digest = config_folder() / "contexts", hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        entry = json.loads((store / "meta" / digest / "meta.json").read_bytes())["Endpoints"]["docker"]
        host, verify = str(entry["Host"]), not entry.get("SkipTLSVerify")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise OrchError(
            "engine-unreachable",
            f"The Docker context {name!r} does not exist in {store}, or cannot be read.",
            "Choose one that `docker context ls` lists, with DOCKER_CONTEXT or `docker context use`.",
        ) from error
    folder = store / "tls" / digest / "docker"
    return _endpoint(host, folder if folder.is_dir() or not verify else None, verify=verify)


def _endpoint(host: str, certificates: Path | None, *, verify: bool) -> Endpoint:
    """Spells the address in full, so that it means the same later and from another folder."""
    url = host if "://" in host else f"tcp://{host}"
    if path := url.startswith("unix://") and url.removeprefix("unix://"):
        return Endpoint(f"unix://{Path(path).absolute()}")
    try:
        parts = urlsplit(url)
        port = parts.port or (2376 if certificates else 2375)
        if parts.scheme not in ("tcp", "ssh") or (parts.scheme == "ssh" and not parts.hostname):
            raise ValueError("it is not of a kind that orch knows")
        if parts.password:
            raise ValueError("it holds a password")
    except ValueError as error:
        raise OrchError(
            "engine-unreachable",
            f"The engine's address {host.rpartition('@')[2]!r} cannot be used: {error}.",
            "Set DOCKER_HOST to unix://PATH, tcp://HOST:PORT or ssh://USER@HOST.",
        ) from error
    if parts.scheme == "ssh":
        return Endpoint(url.rstrip("/"))
    name = parts.hostname or "localhost"
    url = f"tcp://[{name}]:{port}" if ":" in name else f"tcp://{name}:{port}"
    return Endpoint(url, True, verify, str(certificates.absolute())) if certificates else Endpoint(url)
