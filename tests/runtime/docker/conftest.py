import time
from contextlib import closing

import pytest
from support.engines import over_ssh, second_engine
from support.observer import observer
from support.toolbox import toolbox_tar

from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.images import import_image


def with_toolbox(engine):
    with closing(Connection(engine.socket_endpoint)) as connection:
        import_image(connection, toolbox_tar(), "toolbox:1")
    return engine


@pytest.fixture(scope="package")
def plain_engine():
    with second_engine() as engine:
        yield with_toolbox(engine)


@pytest.fixture(scope="package")
def tls_engine():
    """Its disk is small enough to fill."""
    with second_engine(tls=True, disk_megabytes=64) as engine:
        yield with_toolbox(engine)


@pytest.fixture(scope="package")
def ssh_variables(plain_engine):
    with over_ssh(plain_engine) as variables:
        yield variables


@pytest.fixture
def connect(monkeypatch):
    """Connects as a user with these variables would."""
    connections = []

    def connect(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        connections.append(Connection(Endpoint.current()))
        return connections[-1]

    yield connect
    for connection in connections:
        connection.close()


@pytest.fixture
def connection(request, connect):
    """By the unix socket, unless the test is parametrized with another way."""
    way = getattr(request, "param", "unix")
    if way == "ssh":
        return connect(request.getfixturevalue("ssh_variables"))
    engine = request.getfixturevalue("tls_engine" if way == "tls" else "plain_engine")
    return connect(engine.socket_variables if way == "unix" else engine.variables)


@pytest.fixture
def container_name():
    return "shared"


@pytest.fixture
def container(connection, container_name):
    """The name of a running container, which the tests on one engine share."""
    api = observer(connection)
    if not api.containers(filters={"name": f"^{container_name}$"}):
        config = api.create_host_config(init=True, network_mode="none")
        api.start(api.create_container("toolbox:1", ["sleep", "infinity"], name=container_name, host_config=config))
    return container_name


@pytest.fixture
def processes(connection, container):
    """Lists the command lines in the container, but for its own two."""

    def processes():
        rows = observer(connection).top(container, "-o pid,args")["Processes"]
        return sorted(command for _, command in rows if not command.endswith("sleep infinity"))

    return processes


@pytest.fixture
def eventually():
    def eventually(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)

    return eventually
