"""Who the board answers. None of this needs an engine."""

import socket
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from support.trees import Tree


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/off.sock")
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))


def ask(method, url, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, headers=headers, allow_redirects=False)


def test_it_listens_on_loopback_alone_and_every_address_needs_the_token(served):
    address = urlsplit(served)
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert [each.ip for each in listening if each.port == address.port] == ["127.0.0.1"]
    origin = f"http://{address.netloc}"
    token = address.path.strip("/")
    for start in ("", f"/{token[:-1]}", f"/{token}x", "/é"):
        for rest in ("/", "/list", "/board.js", "/rows/a/report"):
            answer = ask("GET", origin + start + rest)
            assert (answer.status_code, token in answer.text) == (403, False)
        assert ask("POST", f"{origin}{start}/rows/a/stop", Origin=origin).status_code == 403
    answer = ask("GET", served)
    assert answer.status_code == 200
    assert "set-cookie" not in answer.headers, "the apps on this host's other ports would get it"
    assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    assert answer.headers["referrer-policy"] == "same-origin"


def test_another_host_name_or_origin_is_refused_even_with_the_token(served):
    address = urlsplit(served)
    own = f"http://{address.netloc}"
    for host in ("board.example.test", "127.0.0.1.example.test", f"app.localhost:{address.port}"):
        assert ask("GET", served, Host=host).status_code == 403
    assert ask("GET", served, Host="localhost:9000").status_code == 200
    for origin in ("null", "http://example.test", f"http://127.0.0.1:{address.port + 1}"):
        assert ask("GET", f"{served}list", Origin=origin).status_code == 403
        assert ask("POST", f"{served}rows/a/stop", Origin=origin).status_code == 403
    assert ask("POST", f"{served}rows/a/stop").status_code == 403
    assert ask("GET", f"{served}rows/a/stop").status_code == 405
    assert ask("POST", f"{served}rows/a/stop", Origin=own).status_code == 404


def test_an_engine_that_is_off_is_named_and_nothing_is_written(served, tmp_path):
    assert "engine-unreachable" in ask("GET", f"{served}list").text
    assert ask("GET", f"{served}panel?open=../..").status_code == 404
    assert not (tmp_path / "orch").exists()


def test_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"Port {port} cannot be used" in Tree(tmp_path, "").orch("ui", "--port", port, code=2).stderr
