"""A stand-in for a registry that wants a login, which the test cluster's does not."""

import base64
import io
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.core.errors import OrchError
from orchestrator.runtime.kubernetes.registry import Registry

LOGIN = base64.b64encode(b"me:canary-password").decode()


class Handler(BaseHTTPRequestHandler):
    """Each token is good for one request, so that an upload is challenged too."""

    def answer(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = self.headers.get("Authorization")
        if self.path.startswith("/token?"):
            server.accepted = "Bearer pass" if given == f"Basic {LOGIN}" and "scope=" in self.path else None
            return self.reply(200, b'{"token": "pass"}') if server.accepted else self.reply(401)
        if given is None or given != server.accepted:
            realm = f"http://127.0.0.1:{server.server_port}/token"
            challenge = f'{server.scheme} realm="{realm}",service="it",scope="repository:team/cache:pull,push"'
            return self.reply(401, **{"WWW-Authenticate": challenge})
        server.accepted = None if server.scheme == "Bearer" else given
        server.uploads += [body] if self.command == "PUT" else []
        return self.reply(404 if self.command == "HEAD" else 201, Location="/v2/team/cache/blobs/uploads/1?state=x")

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_it_logs_in_as_docker_would(scheme, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(scheme=scheme, accepted=f"Basic {LOGIN}", uploads=[])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        with closing(Registry(f"{host}/team")) as registry:
            with pytest.raises(OrchError) as raised:
                registry.write(io.BytesIO(b"layer"), "any")
            assert raised.value.repair == f"Run `docker login {host}`."

            (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": LOGIN}}}))
            assert registry.write(io.BytesIO(b"layer"), "any")["size"] == 5
        server.shutdown()
    assert server.uploads == [b"layer"]


@pytest.mark.parametrize("address", ["", "me:canary-password@host/team", "host/Team", "host team"])
def test_what_is_no_registry_is_refused(address):
    with pytest.raises(OrchError, match="registry") as raised:
        Registry(address)
    assert "canary" not in raised.value.message
