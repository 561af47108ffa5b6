import io
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.engines import CLEARED, make_certificates, second_engine

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.docker.images import pull
from orchestrator.runtime.specs import ContainerSpec


def answers(connection):
    with connection.api("describe itself") as api:
        return api.version()["ApiVersion"] == connection.greet()


@pytest.fixture
def engine_at(connect):
    with ExitStack() as stack:

        def engine_at(variables):
            engine = Engine(connect(variables).endpoint)
            stack.callback(engine.connection.close)
            return engine

        yield engine_at


def failure(connection):
    with pytest.raises(OrchError) as caught:
        connection.greet()
    assert caught.value.code == "engine-unreachable"
    assert connection.endpoint.url in caught.value.message
    return caught.value


def in_python(script, *wrapper):
    prelude = "from orchestrator.runtime.docker.connection import *; connection = Connection(Endpoint.current())\n"
    return subprocess.run([*wrapper, sys.executable, "-c", prelude + script], capture_output=True, text=True)


@contextmanager
def answering(body, version=b"", head=b"Server: test"):
    """A server that gives every request the same answer, for the engines that cannot be installed here."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nApi-Version: %b\r\nConnection: close\r\n" % version)
            self.wfile.write(b"\r\nOK" if version and self.path == "/_ping" else b"%b\r\n\r\n%b" % (head, body))

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield CLEARED | {"DOCKER_HOST": f"tcp://127.0.0.1:{server.server_port}"}, paths
        finally:
            server.shutdown()


@pytest.mark.parametrize(("offered", "spoken"), [(b"1.41", "1.41"), (b"1.52", "1.51"), (b"1.100", "1.51")])
def test_the_version_is_negotiated_once_for_all_threads_and_is_a_tested_one(connect, offered, spoken):
    with answering(b"{}", offered) as (variables, paths), ThreadPoolExecutor(1) as pool:
        connection = connect(variables)
        assert paths == []
        pool.submit(connection.greet).result()
        with connection.api("look") as api:
            api.inspect_image("a b?#")
    assert paths == ["/_ping", f"/v{spoken}/images/a%20b%3F%23/json"]


@pytest.mark.parametrize(("version", "words"), [(b"1.9", "needs 1.41"), (b"", "200 <h1>Hi")])
def test_an_old_engine_or_another_kind_of_server(connect, version, words):
    with answering(b"<h1>Hi", version) as (variables, _):
        assert words in failure(connect(variables)).message


def read_messages(engine):
    pull(engine.connection, "app:1", ignore)


def read_pieces(engine):
    with engine.get("app", "/data") as stream:
        shutil.copyfileobj(stream, io.BytesIO())


@pytest.mark.parametrize(
    ("head", "body"), [(b"Content-Length: 9", b"{}\n"), (b"Transfer-Encoding: chunked", b"3\r\n{}\n\r\n")]
)
@pytest.mark.parametrize("read", [read_messages, read_pieces])
def test_an_answer_that_is_cut_short_is_never_taken_for_whole(engine_at, head, body, read):
    with answering(body, b"1.41", head) as (variables, _), pytest.raises(OrchError, match="cannot be reached"):
        read(engine_at(variables))


def test_a_missing_socket(connect):
    assert "No such file" in failure(connect({"DOCKER_HOST": "unix:///no/such.sock"})).message


def test_a_socket_that_the_user_may_not_open(connection):
    script = (
        "import os, orchestrator.runtime.docker.transport; os.setuid(1234)\n"
        "try: connection.greet()\n"
        "except OrchError as error: print(error.message, error.repair)"
    )
    said = in_python(script).stdout
    assert "permission denied" in said
    assert "`docker` group" in said


@pytest.mark.parametrize("connection", ["tcp", "tls"], indirect=True)
def test_the_hosts_proxies_and_authorities_do_not_steer_it(connection, monkeypatch):
    with answering(b"") as (variables, paths):
        for name in ("http_proxy", "https_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, variables["DOCKER_HOST"].replace("tcp", "http"))
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
            monkeypatch.setenv(name, "/no/such.pem")
        assert answers(connection)
    assert paths == []


def test_configured_proxies_are_offered_and_never_injected(connection, tmp_path, monkeypatch):
    proxies = {"default": {"httpProxy": "http://proxy.test:3128", "noProxy": "db"}, "tcp://other:2375": {}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    lower = {"http_proxy": "http://proxy.test:3128", "no_proxy": "db"}
    assert Engine(connection.endpoint).proxies() == lower | {name.upper(): value for name, value in lower.items()}
    engine = Engine(connection.endpoint)
    with closing(engine.connection):
        created = engine.create_container("proxied", ContainerSpec("toolbox:1", command=["true"]))
        assert "proxy" not in str(engine.existing(created).spec.variables)
        engine.remove("container", created)


def test_tls_is_verified_unless_the_user_says_not(connect, tls_engine, tmp_path):
    make_certificates(tmp_path, tls_engine.address)
    for name in ("cert.pem", "key.pem"):
        shutil.copy(tls_engine.folder / "client" / name, tmp_path / "client")
    variables = tls_engine.variables | {"DOCKER_CERT_PATH": tmp_path / "client"}
    assert "certificate verify failed" in failure(connect(variables)).message
    assert answers(connect(variables | {"DOCKER_TLS_VERIFY": "", "DOCKER_TLS": "1"}))


def test_forgetting_tls_or_the_clients_certificate_says_so(connect, tls_engine, tmp_path):
    assert "DOCKER_TLS_VERIFY" in failure(connect(tls_engine.variables | {"DOCKER_TLS_VERIFY": ""})).repair
    shutil.copy(tls_engine.folder / "ca.pem", tmp_path)
    assert str(tmp_path) in failure(connect(tls_engine.variables | {"DOCKER_CERT_PATH": tmp_path})).repair


@pytest.mark.engine
def test_ci_waits_for_the_engine_and_its_certificates_and_nothing_is_left_of_it(connect, tmp_path):
    with second_engine(tls=True, hide=[tmp_path]) as engine, ThreadPoolExecutor(1) as pool:
        engine.stop()
        variables = engine.variables | {"DOCKER_CERT_PATH": tmp_path / "client"}
        assert "refused" in failure(connect(variables)).message
        connection = connect(variables | {"CI": "true"})
        waiting = pool.submit(answers, connection)
        engine.start()
        assert not waiting.done()
        shutil.copytree(engine.folder / "client", tmp_path / "client")
        assert waiting.result()
        assert engine.run("ls", tmp_path) == ""
        engine.restart()
        assert answers(connection)
    assert not Path(f"/proc/{engine.pid}").exists()
    assert not engine.folder.exists()


def test_the_wait_is_a_number_and_ends(connect):
    variables = {"DOCKER_HOST": "unix:///no/such.sock", "CI": "true"}
    failure(connect(variables | {"ORCH_ENGINE_WAIT": "0.3"}))
    with pytest.raises(OrchError, match="ORCH_ENGINE_WAIT is 'soon'"):
        connect(variables | {"ORCH_ENGINE_WAIT": "soon"}).greet()


def test_refusals_carry_the_engines_words_and_other_errors_pass(connection):
    with pytest.raises(OrchError, match=r"could not find it: .*absent") as caught, connection.api("find it") as api:
        api.inspect_network("absent")
    assert caught.value.code == "engine-failed"
    with pytest.raises(FileNotFoundError), connection.translated("send the file"):
        Path("/no/such/file").read_bytes()


@pytest.mark.parametrize("connection", ["unix", "tcp", "tls", "ssh"], indirect=True)
def test_a_refusal_that_comes_during_an_upload_is_heard(connection, engine_at):
    engine = engine_at({})
    with pytest.raises(OrchError, match="No such container"):
        engine.put("absent", "/", io.BytesIO(bytes(30_000_000)))
    assert answers(engine.connection)


def test_an_answer_that_is_left_unread_does_not_reach_the_next_request(container, engine_at):
    engine = engine_at({})
    with engine.get(container, "/bin") as stream:
        stream.read(10)
    assert answers(engine.connection)


@pytest.mark.parametrize("connection", ["unix", "tls", "ssh"], indirect=True)
def test_a_stream_of_unknown_length_goes_from_one_container_to_another(container, engine_at):
    engine = engine_at({})
    other = engine.create_container("receiver", ContainerSpec("toolbox:1", command=["true"]))
    with engine.get(container, "/bin") as stream:
        engine.put(other, "/etc", stream)
    copied = engine.read_file(other, "/etc/bin/bash")
    engine.remove("container", other)
    assert copied == Path(shutil.which("bash")).read_bytes()


def test_an_empty_login_in_the_docker_config_is_in_nobodys_way(connection, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {"registry.test": {"auth": ""}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert answers(connection)


@pytest.mark.parametrize("connection", ["unix", "tcp", "ssh"], indirect=True)
def test_the_loopback_of_an_engine_in_another_network_is_not_ours(connection):
    assert not Engine(connection.endpoint).loopback_is_ours


def test_loopback_is_ours_beside_the_engine_but_not_through_a_mounted_socket(connection, plain_engine):
    script = "from orchestrator.runtime.endpoints import connect; print(connect().loopback_is_ours)"
    beside = ["nsenter", f"--net=/proc/{plain_engine.pid}/ns/net"]
    assert in_python(script, *beside).stdout == "True\n"
    assert in_python(script, "unshare", "--pid", "--net", "--fork", "--mount-proc").stdout == "False\n"


def test_ssh_logs_in_once_and_leaves_nothing(ssh_variables, connect, monkeypatch, eventually):
    def clients():
        lines = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines()
        return [line for line in lines if folder in line]

    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        connection = connect(ssh_variables)
        assert answers(connection)
        with connection.dial() as second:
            second.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            assert b"200 OK" in second.recv(100)
            assert sum("[mux]" in line for line in clients()) == 1
        connection.close()
        eventually(lambda: not clients())
        monkeypatch.setenv("TMPDIR", folder)
        assert in_python("connection.greet()").returncode == 0
        eventually(lambda: not clients())
        assert list(Path(folder).iterdir()) == []


def test_what_ssh_says_is_in_the_error(ssh_variables, connect):
    host = ssh_variables["DOCKER_HOST"]
    refused = ssh_variables | {"DOCKER_HOST": host.replace("root@", "absent@"), "ORCH_ENGINE_WAIT": "600"}
    assert "Permission denied" in failure(connect(refused)).message
    no_engine = ssh_variables | {"DOCKER_HOST": f"{host}/no/such.sock", "ORCH_ENGINE_WAIT": "0"}
    assert "dial unix /no/such.sock" in failure(connect(no_engine)).message
