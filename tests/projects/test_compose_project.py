"""One unedited Compose file, run twice by orch and once by Docker Compose, all at the same time."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
import requests
from support.trees import NOTES, Tree, container_ids, engine, git, image, labelled

from orchestrator.contract.compose.project import compose_program

pytestmark = pytest.mark.engine

NAME = f"queued-notes-{os.urandom(4).hex()}"
OWN_LABEL = f"com.docker.compose.project={NAME}"
# All that the user's own run changes: it needs no registry or builder, and takes no fixed port of this machine.
OVERRIDE = """
x-code: &code {{image: "{python}", volumes: [".:/app:ro"]}}
services:
  web: {{<<: *code, build: !reset null, ports: !override ["127.0.0.1::8000"]}}
  migrate: {{<<: *code, build: !reset null}}
  postgres: {{image: "{postgres}", restart: "no", ports: !override ["127.0.0.1::5432"]}}
  queue: {{image: "{redis}", ports: !override ["127.0.0.1::6379"]}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in (NOTES, Path(__file__).with_name("queued_notes")):
        shutil.copytree(folder, source, dirs_exist_ok=True)
    (source / "compose.yaml").write_text((source / "compose.yaml").read_text().replace("NAME", NAME))
    return Tree.repository(tmp_path_factory.mktemp("compose") / "queued-notes", source)


@pytest.fixture(scope="module")
def compose(project):
    """Runs Docker Compose on the user's own project, which is up."""
    override = project.path.parent / "override.yaml"
    images = {name.partition(":")[0]: image(name) for name in ("python:3.13-slim", "postgres:17", "redis:8")}
    override.write_text(OVERRIDE.format(**images))
    program = [*compose_program(), f"--project-name={NAME}", "--file=compose.yaml", f"--file={override}"]

    def run(*arguments):
        done = subprocess.run([*program, *arguments], cwd=project.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    try:
        run("up", "--detach")
        yield run
    finally:
        run("down", "--volumes", "--timeout=0")


@pytest.fixture(scope="module")
def own(compose):
    """The user's own project before orch has run."""
    return state_of_own()


@pytest.fixture(scope="module")
def pair(project, own):
    """A mounted worktree, and a copy made from the very checkout that the user's own project runs from."""
    trees = [project.branch("queued-a"), Tree(project.path, "queued-b")]
    for tree in trees:
        tree.up()
    return trees


def state_of_own():
    found = labelled(OWN_LABEL)
    started = {name: inspect(key)["State"]["StartedAt"] for (kind, name), key in found.items() if kind == "container"}
    return found, started


def inspect(container):
    with engine() as api:
        return api.inspect_container(container)


def redis(url, command):
    """The first line of the answer."""
    where = urlsplit(url)
    with socket.create_connection((where.hostname, where.port), 30) as link, closing(link.makefile()) as replies:
        link.sendall(f"SELECT {where.path[1:]}\r\n{command}\r\n".encode())
        assert replies.readline().strip() == "+OK"
        return replies.readline().strip()


def page(tree):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(tree.json("env", tree.id)["APP_URL"] + "/login", {"password": "fixture"}).text


def await_notes(tree):
    deadline = time.monotonic() + 60
    while not (found := tree.notes()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def test_each_has_the_declared_database_and_the_chosen_services(pair):
    for tree in pair:
        assert set(container_ids(tree.health())) == {"app", "db", "migrate", "worker", "queue"}
        assert tree.sql("select concat_ws(', ', current_user, current_database(), name) from shelves") == [
            "writer, notebook, from the init script"
        ]
        assert git(tree.path, "status", "--porcelain", "--ignored") == ""


def test_a_job_sent_from_the_host_reaches_one_environment_only(pair, compose):
    first, second = pair
    variables = first.json("env", first.id)

    assert redis(variables["QUEUE_URL"], "RPUSH jobs hello") == ":1"

    assert await_notes(first) == ["hello by the worker"]
    with psycopg.connect(variables["DATABASE_URL"]) as connection:
        assert connection.execute("select text from notes").fetchall() == [("hello by the worker",)]
    assert page(first) == "Notes: hello by the worker"
    assert page(second) == "Notes: "
    count = ["psql", "--username=writer", "notebook", "-Atc", "select count(*) from notes"]
    assert compose("exec", "-T", "postgres", *count) == "0"


def test_limits_are_set_and_a_terminal_has_logs(pair):
    tree = pair[0]
    limits = {role: inspect(found)["HostConfig"] for role, found in container_ids(tree.health()).items()}

    assert (limits["app"]["Memory"], limits["app"]["NanoCpus"]) == (200 << 20, 750_000_000)
    assert (limits["db"]["Memory"], limits["worker"]["Memory"]) == (400 << 20, 0)
    assert tree.sh("test -t 1 < /dev/null || readlink /proc/1/fd/1").startswith("/dev/pts/")
    logs = tree.orch("logs", tree.id).stdout
    assert "notes is starting" in logs and "Applying 001_notes.sql" in logs


def test_a_second_up_changes_nothing(pair):
    tree = pair[1]
    before = {found: inspect(found)["State"]["StartedAt"] for found in container_ids(tree.health()).values()}

    assert {found: inspect(found)["State"]["StartedAt"] for found in container_ids(tree.up()).values()} == before


def test_an_edit_reaches_baked_code_and_the_data_stays(pair):
    edited, other = pair
    queue = edited.json("env", edited.id)["QUEUE_URL"]
    redis(queue, "SET kept yes")
    edited.add_note("kept")
    edited.edit("app.py", '"Notes: "', '"Notes, edited: "')
    edited.write("migrations/002_tags.sql", "create table tags as select 'new' as name")
    edited.edit("compose.yaml", "--appendonly yes", "--appendonly yes --loglevel warning")

    assert edited.health(code=17)["error"]["code"] == "not-ready"
    edited.up()

    assert page(edited).startswith("Notes, edited: ") and page(edited).endswith("kept")
    assert edited.sql("select name from tags") == ["new"]
    assert redis(queue, "EXISTS kept") == ":1"
    assert page(other) == "Notes: "


def test_a_one_shot_that_fails_is_named_with_its_output(pair):
    tree = pair[0]
    tree.edit("compose.yaml", "python manage.py migrate", """python -c "exit('no such table')" """)

    error = tree.up(code=15)["error"]

    assert "migrate" in error["message"]
    assert "no such table" in Path(error["log"]).read_text()


def test_down_leaves_nothing_and_the_users_own_project_is_as_it_was(pair, own, compose):
    listed = [json.loads(line)["Service"] for line in compose("ps", "--all", "--format=json").splitlines()]
    assert sorted(listed) == ["migrate", "postgres", "queue", "web"]
    containers = [found for tree in pair for (kind, _), found in tree.objects().items() if kind == "container"]
    volumes = {mount["Name"] for found in containers for mount in inspect(found)["Mounts"] if "Name" in mount}
    volumes = {name for name in volumes if not name.startswith("orch.")}  # The snapshots are the clone's.
    assert len(volumes) >= 2

    for tree in pair:
        tree.orch("down", tree.id)
        assert not tree.objects()

    with engine() as api:
        assert not volumes & {volume["Name"] for volume in api.volumes()["Volumes"]}
    assert state_of_own() == own
    assert compose("exec", "-T", "queue", "redis-cli", "ping") == "PONG"
