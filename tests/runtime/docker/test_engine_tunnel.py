import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest
from support.engines import second_engine
from support.observer import capture, observer

from orchestrator.core.settings import Settings
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.tunnel import Tunnel

pytestmark = pytest.mark.engine

# Echoes, unless the first thing it hears is "quit" or "deaf". It needs no Perl module, as the image has none.
SERVER = """
socket(S, 2, 1, 0); bind(S, pack("SnC4x8", 2, 7000, 127, 0, 0, 1)) or die; listen(S, 50);
$0 = "server"; exit if fork; $SIG{CHLD} = "IGNORE";
while (accept(C, S)) {
    next if fork;
    while (sysread(C, $_, 65536)) { /^quit/ and syswrite(C, "bye") and exit; /^deaf/ and sleep; syswrite(C, $_) }
    exit;
} continue { close C }
"""


@pytest.fixture
def container_name():
    return "server"


@pytest.fixture
def server(connection, container, processes):
    if "server" not in processes():
        assert capture(connection, container, ["bash", "-c", 'perl -e "$0" >/dev/null 2>&1', SERVER]).exit_code == 0


@pytest.fixture
def relays(processes):
    return lambda: [command for command in processes() if command != "server"]


@pytest.fixture
def tunnel(connection, container, server):
    with closing(Tunnel(connection, lambda: container, "127.0.0.1", 7000)) as tunnel:
        yield tunnel


def dial(tunnel):
    return socket.create_connection(("127.0.0.1", tunnel.port), timeout=30)


def echoed(tunnel, data):
    with dial(tunnel) as client, client.makefile("rb") as reader, ThreadPoolExecutor(1) as sender:
        sender.submit(client.sendall, data)
        return reader.read(len(data))


@pytest.mark.parametrize("connection", ["unix", "tcp", "tls", "ssh"], indirect=True)
def test_connections_are_carried_side_by_side_and_leave_no_relay(tunnel, relays, eventually):
    payloads = [random.Random(size).randbytes(size) for size in (1, 70_000, 5_000_000)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda data: echoed(tunnel, data), payloads)) == payloads
    eventually(lambda: not relays())


def test_the_servers_last_words_and_its_close_reach_the_client(tunnel, relays):
    with dial(tunnel) as client, client.makefile("rb") as reader:
        client.sendall(b"quit")
        assert reader.read() == b"bye"
        assert relays() == []


def test_a_refused_connection_is_closed_with_no_message_in_it(connection, container):
    with closing(Tunnel(connection, lambda: container, "127.0.0.1", 7001)) as tunnel, dial(tunnel) as client:
        assert client.recv(100) == b""


def test_the_container_is_looked_up_for_each_connection(connection, container, server):
    with closing(Tunnel(connection, [container, "gone"].pop, "127.0.0.1", 7000)) as tunnel:
        with dial(tunnel) as client:
            assert client.recv(100) == b""
        assert echoed(tunnel, b"back") == b"back"


def test_close_ends_open_and_stuck_connections(tunnel, relays):
    with dial(tunnel) as idle, dial(tunnel) as stuck:
        idle.sendall(b"x")
        assert idle.recv(1) == b"x"
        stuck.settimeout(0.5)
        with suppress(TimeoutError):
            stuck.sendall(b"deaf" * 20_000_000)
        tunnel.close()
        assert idle.recv(1) == b""
        assert relays() == []
    with pytest.raises(ConnectionRefusedError):
        dial(tunnel)


def test_the_preferred_port_is_taken_only_if_free(connection, tunnel):
    with closing(Tunnel(connection, str, "db", 5432, prefer=tunnel.port)) as second:
        assert second.port != tunnel.port
    with closing(Tunnel(connection, str, "db", 5432, prefer=second.port)) as third:
        assert third.port == second.port


def test_a_real_postgres_through_an_engine_that_publishes_nothing(eventually):
    image = Settings.load().images.get("postgres:17", "postgres:17")
    with second_engine() as engine, closing(Connection(engine.endpoint)) as connection:
        engine.load(image)
        database = observer(connection).create_container(image, environment={"POSTGRES_PASSWORD": "fixture"})["Id"]
        observer(connection).start(database)
        eventually(lambda: capture(connection, database, ["pg_isready", "-h", "127.0.0.1"]).exit_code == 0)
        with closing(Tunnel(connection, lambda: database, "127.0.0.1", 5432)) as tunnel:
            url = f"postgresql://postgres:fixture@127.0.0.1:{tunnel.port}/postgres"
            with psycopg.connect(url) as session:
                assert session.execute("select repeat('x', 3000000)").fetchone() == ("x" * 3_000_000,)
                with psycopg.connect(url) as second:
                    assert second.execute("select 1").fetchone() == (1,)
                eventually(lambda: str(observer(connection).top(database)).count("orch-tunnel") == 1)
                assert session.execute("select 2").fetchone() == (2,)
