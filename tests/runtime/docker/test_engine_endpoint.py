import json
import os
import subprocess
import sys
from dataclasses import asdict

import pytest

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker import endpoint
from orchestrator.runtime.docker.endpoint import Endpoint


@pytest.fixture(autouse=True)
def config(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "config.json"


def docker(*arguments):
    subprocess.run(["docker", *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("unix:///run/a b.sock", "unix:///run/a b.sock"),
        ("tcp://docker", "tcp://docker:2375"),
        ("docker:1234", "tcp://docker:1234"),
        ("tcp://:1234", "tcp://localhost:1234"),
        ("tcp://[::1]:1234/", "tcp://[::1]:1234"),
        ("ssh://deploy@builder:22/", "ssh://deploy@builder:22"),
    ],
)
def test_docker_host(monkeypatch, host, url):
    monkeypatch.setenv("DOCKER_HOST", host)
    assert Endpoint.current() == Endpoint(url)


@pytest.mark.parametrize(
    "host", ["npipe:////./pipe/docker", "tcp://docker:port", "ssh://", "ssh://a:hunter2@b", "unix://"]
)
def test_an_address_that_cannot_work(monkeypatch, host):
    monkeypatch.setenv("DOCKER_HOST", host)
    with pytest.raises(OrchError, match="cannot be used") as caught:
        Endpoint.current()
    assert "hunter2" not in caught.value.message


def test_tls_variables_survive_storage_and_a_change_of_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", "tcp://docker")
    monkeypatch.setenv("DOCKER_CERT_PATH", "not-there-yet")
    assert not Endpoint.current().tls
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    restored = Endpoint(**json.loads(json.dumps(asdict(Endpoint.current()))))
    assert restored == Endpoint("tcp://docker:2376", True, True, str(tmp_path / "not-there-yet"))


def test_contexts_in_order_of_precedence(monkeypatch):
    docker("context", "create", "first", "--docker", "host=unix:///first.sock")
    docker("context", "create", "second", "--docker", "host=unix:///second.sock")
    docker("context", "use", "first")
    assert Endpoint.current().url == "unix:///first.sock"
    monkeypatch.setenv("DOCKER_CONTEXT", "second")
    assert Endpoint.current().url == "unix:///second.sock"
    monkeypatch.setenv("DOCKER_HOST", "unix:///third.sock")
    assert Endpoint.current().url == "unix:///third.sock"


def test_a_context_with_tls_reaches_its_engine(tls_engine, connect):
    files = ",".join(f"{name}={tls_engine.endpoint.certificates}/{name}.pem" for name in ("ca", "cert", "key"))
    docker("context", "create", "remote", "--docker", f"host={tls_engine.endpoint.url},{files}")
    with connect({"DOCKER_CONTEXT": "remote"}).api("look") as api:
        assert api.inspect_image("toolbox:1")


def test_an_unknown_context_is_no_reason_to_use_another_engine(config):
    config.write_bytes(b'\xef\xbb\xbf{\r\n"currentContext": "typo"}\r\n')
    with pytest.raises(OrchError, match="'typo' does not exist"):
        Endpoint.current()


def test_a_broken_config_is_named(config):
    config.write_text("{")
    with pytest.raises(OrchError, match=r"config\.json cannot be used"):
        Endpoint.current()


def test_the_rootless_socket_serves_when_the_default_one_cannot(monkeypatch, tmp_path):
    default, rootless = tmp_path / "default.sock", tmp_path / "docker.sock"
    monkeypatch.setattr(endpoint, "DEFAULT_SOCKET", default)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert Endpoint.current().url == f"unix://{default}"
    rootless.touch()
    assert Endpoint.current().url == f"unix://{rootless}"
    default.touch()
    assert Endpoint.current().url == f"unix://{default}"


def test_docker_is_not_loaded_until_the_engine_is_asked():
    script = (
        "import sys; from orchestrator.runtime.docker import commands, connection, endpoint, images, tunnel;"
        "connection.Connection(endpoint.Endpoint.current()).close();"
        "print({'docker', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
