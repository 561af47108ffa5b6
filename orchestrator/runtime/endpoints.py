"""Which runtime is meant. Nothing else outside `docker/` and `kubernetes/` names an implementation."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from orchestrator.core import records, settings
from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.endpoint import Endpoint as EngineEndpoint
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.kubernetes.endpoint import SCHEME, ClusterEndpoint

Endpoint = EngineEndpoint | ClusterEndpoint


def current() -> Endpoint:
    if settings.runtime() == "docker":
        return build_engine()
    _require_client()
    from orchestrator.runtime.kubernetes import kubeconfig

    return kubeconfig.current()


def build_engine() -> EngineEndpoint:
    return EngineEndpoint.current()


def has_build_engine() -> bool:
    """In CI orch waits for an engine that may be starting. One whose socket is not even there is not waited for."""
    url = build_engine().url
    return not url.startswith("unix://") or Path(url.removeprefix("unix://")).exists()


def connect(endpoint: Endpoint | None = None) -> Runtime:
    """By default, the current one. Nothing is sent until it is used."""
    endpoint = endpoint or current()
    if isinstance(endpoint, EngineEndpoint):
        from orchestrator.runtime.docker.engine import Engine

        return Engine(endpoint)
    _require_client()
    from orchestrator.runtime.kubernetes.namespace import Namespace

    return Namespace(endpoint, lambda: connect(build_engine()), has_build_engine)


def remembered(stored: Mapping[str, object] | None) -> Endpoint | None:
    """From a record, which may be damaged."""
    if not (isinstance(stored, dict) and isinstance(stored.get("url"), str)):
        return None
    if stored["url"].startswith(SCHEME):
        return records.read(ClusterEndpoint, stored, "The record of a cluster")
    return records.read(EngineEndpoint, stored, "The record of an engine")


def _require_client() -> None:
    if not find_spec("lightkube"):
        raise OrchError(
            "engine-unreachable",
            "orch was installed without its Kubernetes client.",
            "pip install 'worktree-orch[kubernetes]'",
        )
