"""Which runtime is meant. Nothing else outside `docker/` names an implementation."""

from collections.abc import Mapping

from orchestrator.core import records
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.interface import Runtime

__all__ = ["Endpoint", "connect", "remembered"]


def connect(endpoint: Endpoint | None = None) -> Runtime:
    """By default, the current one. Nothing is sent until it is used."""
    return Engine(endpoint or Endpoint.current())


def remembered(stored: Mapping[str, object] | None) -> Endpoint | None:
    """From a record, which may be damaged."""
    if not (isinstance(stored, dict) and isinstance(stored.get("url"), str)):
        return None
    return records.read(Endpoint, stored, "The record of an engine")
