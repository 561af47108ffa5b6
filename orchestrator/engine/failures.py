"""Says what the engine's refusals, and the exceptions of sockets, mean for the user."""

import errno
import json
import socket
import ssl
from http.client import HTTPException

from orchestrator.engine.endpoint import Endpoint
from orchestrator.errors import OrchError

_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


class Refusal(OrchError):
    def __init__(self, action: str, explanation: str) -> None:
        message = f"The engine could not {action}: {explanation}"
        super().__init__("engine-failed", message, "Run `orch doctor` to check the engine.")
        self.explanation = explanation


class Missing(Refusal):
    """The engine has no such object."""


def answered(action: str, status: int, content: bytes) -> OrchError:
    """The error for an answer that is no success. A proxy in front of the engine answers in plain text."""
    try:
        explanation = str(json.loads(content)["message"])
    except (ValueError, TypeError, KeyError):
        explanation = content.decode(errors="replace").strip() or f"HTTP {status}"
    return refusal(action, explanation.strip(), Missing if status == 404 else Refusal)


def translate(error: Exception, action: str, endpoint: Endpoint, complaint: str) -> OrchError | None:
    """None for an error that has nothing to do with the engine."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, HTTPException | ConnectionError | TimeoutError | ssl.SSLError) or number in _NO_ROUTE:
        return unreachable(error, action, endpoint, complaint)
    if number == errno.ENOSPC:
        return OrchError("disk-full", f"Could not {action}: this machine's disk is full.", "Free some space.")
    return None


def refusal(action: str, explanation: str, kind: type[Refusal] = Refusal) -> OrchError:
    return disk_full(action, explanation) or kind(action, explanation)


def disk_full(action: str, output: str) -> OrchError | None:
    if "no space left on device" not in output.lower():
        return None
    return OrchError(
        "disk-full",
        f"The engine could not {action}: it has no space left.",
        "Run `orch gc`, or free some space on the engine's disk (`docker system df` shows what uses it).",
        output=output,
    )


def unreachable(error: Exception, action: str, endpoint: Endpoint, complaint: str) -> OrchError:
    cause = error.__cause__ or error
    reason = complaint or getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    if endpoint.scheme == "ssh":
        repair = "Check that `ssh` logs in to that host without a prompt, and that `docker version` works there."
    elif endpoint.scheme == "unix" and isinstance(cause, PermissionError):
        reason = "permission denied"
        repair = "Give your user access to the engine (on Linux, join the `docker` group), or use a rootless one."
    elif endpoint.tls and not isinstance(cause, ConnectionRefusedError | TimeoutError | socket.gaierror):
        repair = f"Check that the engine speaks TLS, and that {endpoint.certificates} holds its certificates."
    else:
        repair = "Start Docker, or point DOCKER_HOST or DOCKER_CONTEXT at an engine that is running."
    message = f"Could not {action}: the engine at {endpoint.url} cannot be reached ({reason})."
    return OrchError("engine-unreachable", message, repair)
