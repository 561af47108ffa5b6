"""For tests that look at an engine, or disturb it, on every kind of endpoint."""

from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.docker.transport import Client


def observer(connection):
    return Client(connection.dial, connection.greet())


def capture(connection, *arguments, **options):
    """A command's output, through a connection that stays open."""
    engine = Engine(connection.endpoint)
    engine.connection = connection
    return engine.capture(*arguments, **options)
