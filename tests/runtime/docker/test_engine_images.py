import base64
import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.observer import observer
from support.toolbox import toolbox_tar

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.git import packing
from orchestrator.plan.dockerfile import substitute
from orchestrator.runtime.docker.images import build, import_image, pull, pull_progress
from orchestrator.runtime.specs import BuildSpec

LOGIN = base64.b64encode(b"reader:fixture").decode()


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def built(connection, dockerfile, tag, **changes):
    progress = changes.pop("progress", ignore)
    with packing.tar_of({"sub/Appfile": dockerfile.encode()}) as context:
        build(connection, BuildSpec(context, "sub/Appfile", tag, **changes), progress)
    return observer(connection).inspect_image(tag)["Config"]


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture
def registry(plain_engine, connection):
    """A private registry with `app:1`, and `torn:1`, whose layer does not match its digest."""
    files = {"/v2/": b"{}"}
    kind = "application/vnd.docker."
    for name in ("app", "torn"):
        layer = tar_of({name: b""})
        config = {"os": "linux", "architecture": observer(connection).version()["Arch"]}
        config = json.dumps(config | {"rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}).encode()
        blobs = {"container.image.v1+json": config, "image.rootfs.diff.tar.gzip": gzip.compress(layer)}
        first, *rest = (
            {"mediaType": kind + key, "size": len(blob), "digest": digest(blob)} for key, blob in blobs.items()
        )
        manifest = {"schemaVersion": 2, "mediaType": f"{kind}distribution.manifest.v2+json"}
        manifest = json.dumps(manifest | {"config": first, "layers": rest}).encode()
        files |= {f"/v2/{name}/manifests/{reference}": manifest for reference in ("1", digest(manifest))}
        files |= {f"/v2/{name}/blobs/{digest(blob)}": blob for blob in blobs.values()}
    files[f"/v2/torn/blobs/{rest[0]['digest']}"] = b"torn"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.headers["Authorization"] == f"Basic {LOGIN}"
            body = files.get(self.path, b"") if allowed else b""
            self.send_response(200 if body else 404 if allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Content-Type", f"{kind}distribution.manifest.v2+json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer((plain_engine.near_address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"{plain_engine.near_address}:{server.server_port}"
        server.shutdown()


def test_pull_uses_the_users_login_and_reports_each_kind_of_failure(connect, registry, tmp_path):
    def refusal(connection, name):
        with pytest.raises(OrchError, match=name) as caught:
            pull(connection, f"{registry}/{name}", ignore)
        assert caught.value.code == "runtime-missing"
        return caught.value.message

    assert "credentials" in refusal(connect({}), "app:1")
    (tmp_path / "config.json").write_text(json.dumps({"auths": {registry: {"auth": LOGIN}}}))
    connection, lines = connect({"DOCKER_CONFIG": tmp_path}), []
    pull(connection, f"{registry}/app:1", lines.append)
    assert observer(connection).images(f"{registry}/app:1")
    assert lines == [f"Pulling {registry}/app:1", f"Pulling {registry}/app:1: 1 of 1 layers, 0 MB"]
    assert "verification failed" in refusal(connection, "torn:1")


def test_a_large_pull_is_a_few_lines():
    chunks = [{"id": "a", "status": "Downloading", "progressDetail": {"current": n * 100_000}} for n in range(601)]
    messages = [{"id": layer, "status": "Pulling fs layer"} for layer in "ab"] + chunks
    lines = list(pull_progress([*messages, {"id": "a", "status": "Pull complete"}]))
    assert lines == ["0 of 2 layers, 25 MB", "0 of 2 layers, 50 MB", "1 of 2 layers, 60 MB"]


@pytest.mark.parametrize("connection", ["unix", "ssh"], indirect=True)
def test_import_from_a_file(connection, tmp_path):
    (tmp_path / "root.tar").write_bytes(toolbox_tar())
    made = import_image(connection, tmp_path / "root.tar", "localhost:5000/made:2", ['ENV A="b c"', 'CMD ["true"]'])
    image = observer(connection).inspect_image("localhost:5000/made:2")
    assert (image["Id"], image["Config"]["Env"], image["Config"]["Cmd"]) == (made, ["A=b c"], ["true"])


def test_import_of_something_that_is_no_tar(connection):
    with pytest.raises(OrchError, match="could not import junk:1") as caught:
        import_image(connection, b"junk" * 1000, "junk:1")
    assert caught.value.code == "engine-failed"


@pytest.mark.parametrize("connection", ["tls"], indirect=True)
def test_a_full_disk(connection):
    with pytest.raises(OrchError) as caught:
        import_image(connection, tar_of({"large": bytes(90_000_000)}), "large:1")
    assert caught.value.code == "disk-full"


def test_build(connection):
    text = "\ufeffFROM python:3 \\\r\n AS first\r\nARG WORD\r\nRUN echo said $WORD\r\nFROM first\r\nRUN exit 1\r\n"
    text, lines = substitute(text, {}, {"python:3": "toolbox:1"}), []
    options = {"args": {"WORD": "é"}, "target": "first", "labels": {"a": "b c"}, "progress": lines.append}
    assert built(connection, text, "built:1", **options)["Labels"] == {"a": "b c"}
    assert "said é" in lines


@pytest.mark.parametrize(
    ("dockerfile", "words"),
    [("FROM toolbox:1\nRUN echo broken $((6 * 7)) >&2; exit 3", "\nbroken 42\n"), ("FORM toolbox:1", "FORM")],
)
def test_a_failed_build_has_its_output_and_leaves_no_container(connection, dockerfile, words):
    before = observer(connection).containers(all=True, quiet=True)
    with pytest.raises(OrchError) as caught:
        built(connection, dockerfile, "failed:1")
    assert caught.value.code == "install-failed"
    assert words in caught.value.output
    assert observer(connection).containers(all=True, quiet=True) == before


def has_buildkit(docker):
    """Before version 23 it is built in, and since then a plugin."""
    variables = os.environ | {"DOCKER_BUILDKIT": "1"}
    return b"--secret" in subprocess.run([docker, "build", "--help"], capture_output=True, env=variables).stdout


@pytest.mark.parametrize("connection", ["tls"], indirect=True)
def test_buildkit_builds_on_this_engine_whatever_the_variables_say_now(connection, monkeypatch, tmp_path):
    installed = filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path()))
    docker = next(filter(has_buildkit, installed), None)
    assert docker, "this test needs a docker command that can use BuildKit"
    monkeypatch.setenv("PATH", f"{Path(docker).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/such.sock")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    text = "FROM toolbox:1\nARG CODE\nCOPY --chmod=700 sub/Appfile /\nRUN echo said $CODE; exit $CODE"
    assert built(connection, text, "kit:1", buildkit=True, args={"CODE": "0"}, labels={"a": "b"})["Labels"] == {
        "a": "b"
    }
    with pytest.raises(OrchError) as caught:
        built(connection, text, "kit:2", buildkit=True, args={"CODE": "5"})
    assert caught.value.code == "install-failed"
    assert "said 5" in caught.value.output


def test_buildkit_without_the_docker_command(connection, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OrchError, match="needs BuildKit") as caught:
        built(connection, "FROM toolbox:1", "kit:3", buildkit=True)
    assert caught.value.code == "runtime-missing"
