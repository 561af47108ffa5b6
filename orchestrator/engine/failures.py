"""Says what the exceptions of docker-py, requests and sockets mean for the user."""

import errno
import socket
import ssl
from collections.abc import Iterator

from orchestrator.engine.endpoint import Endpoint
from orchestrator.errors import OrchError


def translate(error: Exception, action: str, endpoint: Endpoint, complaint: str) -> OrchError | None:
    """None for an error that has nothing to do with the engine."""
    from http.client import HTTPException

    import docker.errors
    import requests
    import urllib3

    broken = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    unwrapped = (urllib3.exceptions.HTTPError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError)
    if isinstance(error, docker.errors.APIError):
        return refusal(action, str(error.explanation or error).strip())
    if isinstance(error, broken + unwrapped):
        return unreachable(error, action, endpoint, complaint)
    if isinstance(error, docker.errors.DockerException | requests.RequestException):
        return refusal(action, str(error))
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return OrchError("disk-full", f"Could not {action}: this machine's disk is full.", "Free some space.")
    return None


def refusal(action: str, explanation: str) -> OrchError:
    return disk_full(action, explanation) or OrchError(
        "engine-failed", f"The engine could not {action}: {explanation}", "Run `orch doctor` to check the engine."
    )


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
    *_, cause = _causes(error)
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


def _causes(error: BaseException) -> Iterator[BaseException]:
    """requests and urllib3 each wrap the error that tells what happened."""
    yield error
    wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
    if inner := wrapped[0] if wrapped else error.__cause__:
        yield from _causes(inner)
