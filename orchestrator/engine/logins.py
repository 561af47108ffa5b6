"""The user's registry credentials, as the headers of a pull or a build. docker-py knows where they are kept."""

from collections.abc import Iterator
from contextlib import contextmanager

from docker import auth
from docker.errors import DockerException

from orchestrator.engine.failures import Refusal


def for_pull(repository: str) -> dict[str, str]:
    with _explained():
        registry, _ = auth.resolve_repository_name(repository)
        return _header("X-Registry-Auth", auth.load_config().resolve_authconfig(registry))


def for_build() -> dict[str, str]:
    """All of them, since a build may pull from any registry."""
    with _explained():
        return _header("X-Registry-Config", auth.load_config().get_all_credentials())  # type: ignore[no-untyped-call]


def _header(name: str, credentials: object) -> dict[str, str]:
    return {name: auth.encode_header(credentials).decode()} if credentials else {}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except DockerException as error:
        raise Refusal("log in to the registry", str(error)) from error
