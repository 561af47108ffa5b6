"""orch against a second real engine that cannot see the worktree. One file, so that all share that engine."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest
import requests
from support.engines import CLEARED, INSIDE, over_ssh, second_engine
from support.observer import observer
from support.trees import ORCH, Tree, git, image, remove_labelled, statuses

import orchestrator
from orchestrator.core.settings import settings_path
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.images import import_image

pytestmark = pytest.mark.engine

BROWSER_CHECK = {
    "name": "browser",
    "browser": [
        {"goto": "/login"},
        {"fill": {"password": "fixture"}},
        {"click": "Sign in"},
        {"see": "first"},
        {"screenshot": "notes"},
    ],
}
PROJECT_TESTS = """
import os, psycopg, requests

def test_the_app_and_the_database_are_the_same_environment():
    requests.post(os.environ["APP_URL"] + "/notes", data={"text": "from pytest"}).raise_for_status()
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        assert ("from pytest",) in database.execute("select text from notes").fetchall()
"""


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The folder of checkouts, which the engine sees as empty."""
    return tmp_path_factory.mktemp("builds")


@pytest.fixture(scope="module")
def remote(builds, tmp_path_factory):
    with second_engine(hide=[builds]) as engine, pytest.MonkeyPatch.context() as patch:
        engine.load(image("postgres:17"), image("python:3.13-slim"))
        patch.setenv("ORCH_HOME", str(tmp_path_factory.mktemp("remote-home")))
        yield engine


@pytest.fixture
def api(remote):
    """The second engine, asked without orch. Each test must leave it as it found it, but for the snapshots."""
    with closing(Connection(remote.socket_endpoint)) as connection:
        yield observer(connection)
        left = [
            *observer(connection).containers(all=True),
            *(
                each
                for each in observer(connection).volumes()["Volumes"]
                if "orch.cache.key" not in (each["Labels"] or ())
            ),
            *observer(connection).networks(filters={"type": "custom"}),
        ]
        with mock.patch.dict(os.environ, remote.socket_variables):  # So that one failure does not fail the next test.
            remove_labelled(f"orch.home={os.environ['ORCH_HOME']}")
        assert left == []


@pytest.fixture(scope="module")
def checkout(builds):
    """As a CI job has it: one commit deep, on a detached HEAD."""
    origin = Tree.repository(builds / "origin")
    origin.write("test_project.py", PROJECT_TESTS)
    origin.edit(".gitignore", "\n", "\n.pytest_cache\n")
    origin.commit()
    git(builds, "init", "-q", "notes")
    git(builds / "notes", "fetch", "-q", "--depth=1", origin.path.as_uri(), "main")
    git(builds / "notes", "checkout", "-q", "--detach", "FETCH_HEAD")
    assert git(builds / "notes", "rev-parse", "--is-shallow-repository") == "true"
    return Tree(builds / "notes", "ci")


@pytest.fixture
def without_docker(tmp_path):
    """A PATH with every program but Docker's."""
    (tmp_path / "bin").mkdir()
    for folder in (Path(ORCH).parent, *map(Path, os.get_exec_path())):
        for program in folder.glob("*"):
            with suppress(FileExistsError):
                if not program.name.startswith("docker"):
                    (tmp_path / "bin" / program.name).symlink_to(program)
    assert not shutil.which("docker", path=tmp_path / "bin")
    return {"PATH": str(tmp_path / "bin")}


def notes_in(tree, env=None):
    return tree.orch("psql", tree.id, "--", "-Atc", "select text from notes order by id", env=env).stdout.splitlines()


def test_the_whole_life_cycle_over_tcp(remote, api, checkout, without_docker, tmp_path, request):
    env = remote.variables | without_docker | {"CI": "true"}
    request.addfinalizer(lambda: git(checkout.path, "checkout", "-q", "."))
    checkout.write("orch.yml", (checkout.path / "orch.yml").read_text() + f"  - {json.dumps(BROWSER_CHECK)}\n")
    assert remote.run("ls", "-A", checkout.path.parent) == ""

    receipt = checkout.up(env=env)
    assert set(statuses(receipt).values()) == {"passed"} and "browser" in statuses(receipt)
    assert (receipt["engine"], receipt["worktree"]["mode"], receipt["worktree"]["branch"]) == (
        remote.endpoint.url,
        "copy",
        None,
    )
    assert checkout.objects() == {}, "the first engine was used"

    published = [port for each in api.containers() for port in each["Ports"] if "PublicPort" in port]
    assert len(published) == 2 and {port["IP"] for port in published} == {"127.0.0.1"}
    for port in published:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((remote.address, port["PublicPort"]), 5)

    assert "1 passed" in checkout.orch("run", "--", "pytest", "-q", env=env).stdout
    checkout.orch("checkpoint", "tested", env=env)
    checkout.edit("app.py", '"Notes: "', '"Notes, edited: "')
    assert "changed" in checkout.health(env=env, code=17)["error"]["message"]
    git(checkout.path, "checkout", "-q", ".")  # From here on there is no browser check, which costs seconds.
    checkout.orch("reset", env=env)
    assert notes_in(checkout, env) == ["first"]
    checkout.orch("stop", env=env)
    checkout.orch("restore", "tested", "--data-only", env=env)
    assert notes_in(checkout, env) == ["first", "from pytest"]
    api.kill(next(each["Id"] for each in api.containers() if each["Labels"]["orch.role"] == "app"))
    assert checkout.json("repair", env=env)["status"] == "ready"

    checkout.orch("report", "--artifacts", str(tmp_path / "out"), env=env)
    assert (tmp_path / "out/screenshots/notes.png").read_bytes().startswith(b"\x89PNG")
    assert "notes is starting" in (tmp_path / "out/services/app.log").read_text()
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures") == "0"
    assert checkout.json("down", checkout.id, env=env)["status"] == "removed"


def test_an_environment_remembers_the_engine_of_its_context(remote, api, checkout, tmp_path):
    config = {"DOCKER_CONFIG": str(tmp_path)}
    create = ["docker", "context", "create", "far", "--docker", f"host={remote.endpoint.url}"]
    subprocess.run(create, env=os.environ | config, check=True, capture_output=True)
    receipt = checkout.up(env=CLEARED | config | {"DOCKER_HOST": "", "DOCKER_CONTEXT": "far"})
    assert receipt["engine"] == remote.endpoint.url

    assert [(each["engine"], each["status"]) for each in checkout.json("ls")] == [(remote.endpoint.url, "ready")]
    assert checkout.orch("exec", "--", "hostname").stdout.strip() in {
        api.inspect_container(each)["Config"]["Hostname"] for each in api.containers()
    }
    with checkout.environment() as environment:
        url = environment.url()
        environment.reset()
        assert "Sign in" in requests.get(url, timeout=30).text, "the tunnel outlives the containers"
    checkout.orch("down", checkout.id)


def test_over_ssh(remote, api, checkout):
    with over_ssh(remote) as env:
        assert checkout.up(env=env)["engine"] == env["DOCKER_HOST"]
        assert notes_in(checkout, env) == ["first"]
        checkout.orch("down", checkout.id, env=env)


def test_a_ci_job_waits_for_a_tls_engine_that_is_still_starting(remote, api, checkout, request):
    request.addfinalizer(lambda: (remote.configure(tls=False), remote.restart()))
    remote.stop()
    remote.configure(tls=True)
    assert checkout.up(env=remote.variables, code=3)["error"]["code"] == "engine-unreachable"

    # Stands at the engine's port until orch has knocked, and so proves that the first try failed.
    door = "import socket; s = socket.create_server(('', 2376)); print(flush=True); s.accept()"
    with remote.spawn(sys.executable, "-c", door) as doorman:
        doorman.stdout.readline()
        env = os.environ | remote.variables | {"CI": "true"}
        with subprocess.Popen(
            [ORCH, "up", checkout.id, "--json"], cwd=checkout.path, env=env, stdout=subprocess.PIPE
        ) as job:
            doorman.wait(60)
            remote.start()
            receipt = json.load(job.stdout)
    assert (receipt["status"], receipt["engine"]) == ("ready", remote.endpoint.url)
    assert notes_in(checkout) == ["first"], "the certificates are remembered too"
    checkout.orch("down", checkout.id)


def test_from_a_container_with_the_socket_mounted(remote, api, checkout):
    """The job's container borrows this machine's programs. The checkout exists only inside it."""
    files = io.BytesIO()
    with tarfile.open(fileobj=files, mode="w") as tar:
        tar.add(checkout.path, "builds/notes")
        tar.add("/tmp", "tmp", recursive=False)
        if settings_path().exists():
            tar.add(settings_path(), "settings.json")
    with closing(Connection(remote.socket_endpoint)) as connection:
        import_image(connection, files.getvalue(), "job:1")
    borrowed = {"/usr", "/bin", "/lib", "/lib64", sys.prefix, sys.base_prefix, str(Path(orchestrator.__file__).parent)}
    borrowed.add(str(Path(requests.__file__).parents[1]))  # The packages may be shared with another environment.
    binds = [f"{path}:{path}:ro" for path in borrowed if Path(path).exists()]
    job = api.create_container(
        "job:1",
        ["sh", "-ec", "orch up job --json > /receipt; orch run -- pytest -q; orch down job; cat /receipt"],
        working_dir="/builds/notes",
        environment={
            "PATH": f"{Path(ORCH).parent}:/usr/bin:/bin",
            "ORCH_HOME": "/state",
            "ORCH_SETTINGS": "/settings.json",
        },
        host_config=api.create_host_config(
            binds=[*binds, f"{INSIDE}/docker.sock:/var/run/docker.sock"], network_mode="none"
        ),
    )
    api.start(job)
    code, output, errors = (
        api.wait(job)["StatusCode"],
        api.logs(job, stderr=False).decode(),
        api.logs(job, stdout=False).decode(),
    )
    api.remove_container(job)
    assert code == 0, output + errors
    assert "1 passed" in output
    receipt = json.loads(output[output.index("{\n") :])
    assert (receipt["status"], receipt["worktree"]["mode"]) == ("ready", "copy")
    assert any("engine's loopback" in limit for limit in receipt["limits"])
