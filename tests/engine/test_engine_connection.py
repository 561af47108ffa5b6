import json
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.engines import CLEARED, make_certificates, second_engine

from orchestrator.errors import OrchError


def failure(connection):
    with pytest.raises(OrchError) as caught:
        _ = connection.api
    assert caught.value.code == "engine-unreachable"
    assert connection.endpoint.url in caught.value.message
    return caught.value


def in_python(script, *wrapper):
    prelude = "from orchestrator.engine.connection import *; connection = Connection(Endpoint.current())\n"
    return subprocess.run([*wrapper, sys.executable, "-c", prelude + script], capture_output=True, text=True)


@contextmanager
def answering(body):
    """A server that gives every request the same answer, for the engines that cannot be installed here."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield CLEARED | {"DOCKER_HOST": f"tcp://127.0.0.1:{server.server_port}"}, paths
        finally:
            server.shutdown()


def test_the_version_is_negotiated_once_and_each_thread_has_its_client(connect):
    with answering(b'{"ApiVersion": "1.52"}') as (variables, paths), ThreadPoolExecutor(1) as pool:
        connection = connect(variables)
        assert paths == []
        assert pool.submit(lambda: connection.api).result() is not connection.api
        connection.api.info()
    assert paths == ["/version", "/v1.52/info"]


@pytest.mark.parametrize(("body", "words"), [(b'{"ApiVersion": "1.9"}', "needs 1.41"), (b"<h1>Hi", "200 <h1>Hi")])
def test_an_old_engine_or_another_kind_of_server(connect, body, words):
    with answering(body) as (variables, _):
        assert words in failure(connect(variables)).message


def test_a_missing_socket(connect):
    assert "No such file" in failure(connect({"DOCKER_HOST": "unix:///no/such.sock"})).message


def test_a_socket_that_the_user_may_not_open(connection):
    script = (
        "import os, orchestrator.engine.transport; os.setuid(1234)\n"
        "try: connection.api\n"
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
        assert connection.api.ping()
    assert paths == []


def test_configured_proxies_are_offered_and_never_injected(connection, tmp_path, monkeypatch):
    proxies = {"default": {"httpProxy": "http://proxy.test:3128", "noProxy": "db"}, "tcp://other:2375": {}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    lower = {"http_proxy": "http://proxy.test:3128", "no_proxy": "db"}
    assert connection.proxies() == lower | {name.upper(): value for name, value in lower.items()}
    created = connection.api.create_container("toolbox:1", ["true"])
    assert "proxy" not in str(connection.api.inspect_container(created)["Config"]["Env"])
    connection.api.remove_container(created)


def test_tls_is_verified_unless_the_user_says_not(connect, tls_engine, tmp_path):
    make_certificates(tmp_path, tls_engine.address)
    for name in ("cert.pem", "key.pem"):
        shutil.copy(tls_engine.folder / "client" / name, tmp_path / "client")
    variables = tls_engine.variables | {"DOCKER_CERT_PATH": tmp_path / "client"}
    assert "certificate verify failed" in failure(connect(variables)).message
    assert connect(variables | {"DOCKER_TLS_VERIFY": "", "DOCKER_TLS": "1"}).api.ping()


def test_forgetting_tls_or_the_clients_certificate_says_so(connect, tls_engine, tmp_path):
    assert "DOCKER_TLS_VERIFY" in failure(connect(tls_engine.variables | {"DOCKER_TLS_VERIFY": ""})).repair
    shutil.copy(tls_engine.folder / "ca.pem", tmp_path)
    assert str(tmp_path) in failure(connect(tls_engine.variables | {"DOCKER_CERT_PATH": tmp_path})).repair


def test_ci_waits_for_the_engine_and_its_certificates_and_nothing_is_left_of_it(connect, tmp_path):
    with second_engine(tls=True, hide=[tmp_path]) as engine, ThreadPoolExecutor(1) as pool:
        engine.stop()
        variables = engine.variables | {"DOCKER_CERT_PATH": tmp_path / "client"}
        assert "refused" in failure(connect(variables)).message
        connection = connect(variables | {"CI": "true"})
        waiting = pool.submit(lambda: connection.api.ping())
        engine.start()
        assert not waiting.done()
        shutil.copytree(engine.folder / "client", tmp_path / "client")
        assert waiting.result()
        assert engine.run("ls", tmp_path) == ""
        engine.restart()
        assert connection.api.ping()
    assert not Path(f"/proc/{engine.pid}").exists()
    assert not engine.folder.exists()


def test_the_wait_is_a_number_and_ends(connect):
    variables = {"DOCKER_HOST": "unix:///no/such.sock", "CI": "true"}
    failure(connect(variables | {"ORCH_ENGINE_WAIT": "0.3"}))
    with pytest.raises(OrchError, match="ORCH_ENGINE_WAIT is 'soon'"):
        _ = connect(variables | {"ORCH_ENGINE_WAIT": "soon"}).api


def test_refusals_carry_the_engines_words_and_other_errors_pass(connection):
    with pytest.raises(OrchError, match=r"could not find it: .*absent") as caught, connection.translated("find it"):
        connection.api.inspect_network("absent")
    assert caught.value.code == "engine-failed"
    with pytest.raises(FileNotFoundError), connection.translated("send the file"):
        Path("/no/such/file").read_bytes()


@pytest.mark.parametrize("connection", ["unix", "tcp", "ssh"], indirect=True)
def test_the_loopback_of_an_engine_in_another_network_is_not_ours(connection):
    assert not connection.loopback_is_ours


def test_loopback_is_ours_beside_the_engine_but_not_through_a_mounted_socket(connection, plain_engine):
    script = "print(connection.loopback_is_ours)"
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
        assert connection.api.ping()
        with connection.dial() as second:
            second.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            assert b"200 OK" in second.recv(100)
            assert sum("[mux]" in line for line in clients()) == 1
        connection.close()
        eventually(lambda: not clients())
        monkeypatch.setenv("TMPDIR", folder)
        assert in_python("connection.api.ping()").returncode == 0
        eventually(lambda: not clients())
        assert list(Path(folder).iterdir()) == []


def test_what_ssh_says_is_in_the_error(ssh_variables, connect):
    host = ssh_variables["DOCKER_HOST"]
    refused = ssh_variables | {"DOCKER_HOST": host.replace("root@", "absent@"), "ORCH_ENGINE_WAIT": "600"}
    assert "Permission denied" in failure(connect(refused)).message
    no_engine = ssh_variables | {"DOCKER_HOST": f"{host}/no/such.sock", "ORCH_ENGINE_WAIT": "0"}
    assert "dial unix /no/such.sock" in failure(connect(no_engine)).message
