"""docker-py on every kind of endpoint, for tests that look at an engine or disturb it without orch's own methods."""

from orchestrator.runtime.docker.transport import Client


def observer(connection):
    return Client(connection.dial, connection.greet())
