"""Says what the engine's refusals, and the exceptions of docker-py and of sockets, mean for the user."""

import errno
import re
import socket
import ssl
from http.client import HTTPException

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.errors import (
    ExecutableNotFound,
    Missing,
    MountRefused,
    NameInUse,
    PortInUse,
    Refusal,
    RemovalInProgress,
    SubnetOverlap,
    disk_full,
)

_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


# The engine's status codes do not tell these apart. The first that matches counts.
_WORDS: dict[type[Refusal], str] = {
    ExecutableNotFound: "executable file not found",
    NameInUse: "is already in use|already exists",
    RemovalInProgress: "already in progress",
    SubnetOverlap: " overlap(s|ping) ",
    MountRefused: r"(?<![\w/-])mount(s|ing)?(?![\w/-])",
}
_PORT_TAKEN = "already allocated|address already in use|ports are not available"
_HOST_PORT = r"(?:\.\d+|\]| ):(\d+)"


def translate(error: Exception, action: str, endpoint: Endpoint, complaint: str) -> OrchError | None:
    """None for an error that has nothing to do with the engine."""
    from docker.errors import APIError, DockerException, NotFound
    from urllib3.exceptions import HTTPError

    if isinstance(error, APIError):
        explanation = (error.explanation or f"HTTP {error.status_code}").strip()
        return (Missing if isinstance(error, NotFound) else refusal)(action, explanation)
    if isinstance(error, DockerException):
        return Refusal(action, str(error))
    cause = _unwrapped(error)
    number = cause.errno if isinstance(cause, OSError) else None
    broken = HTTPError | HTTPException | ConnectionError | TimeoutError | ssl.SSLError
    if isinstance(cause, broken) or number in _NO_ROUTE:
        return unreachable(cause, action, endpoint, complaint)
    if number == errno.ENOSPC:
        return OrchError("disk-full", f"Could not {action}: this machine's disk is full.", "Free some space.")
    return None


def _unwrapped(error: BaseException) -> BaseException:
    """requests and urllib3 each wrap the error that tells what happened."""
    wrapped = [each for each in (*error.args, error.__cause__) if isinstance(each, BaseException)]
    is_wrapper = type(error).__module__.startswith(("requests.", "urllib3."))
    return _unwrapped(wrapped[0]) if wrapped and is_wrapper else error


def refusal(action: str, explanation: str) -> OrchError:
    """The error of the type that the engine's words call for. No other module reads them."""
    if full := disk_full(action, explanation):
        return full
    words = explanation.lower()
    port = re.search(_HOST_PORT, words)
    if port and re.search(_PORT_TAKEN, words):
        return PortInUse(action, explanation, int(port[1]))
    kind = next((kind for kind, pattern in _WORDS.items() if re.search(pattern, words)), Refusal)
    return kind(action, explanation)


def unreachable(error: BaseException, action: str, endpoint: Endpoint, complaint: str) -> OrchError:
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
